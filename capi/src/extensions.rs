//! The functions of other libraries that no standard has, and whose meaning is plain. `table/libraries/` names them.

use std::ffi::{c_int, c_void};

use crate::abi::{Handle, SUCCESS};
use crate::arguments::{Arg, Check};
use crate::call::call;
use crate::error::ErrorTarget;

/// The copy callback that copies the value: `MPIR_Dup_fn`, and `OMPI_C_MPI_COMM_DUP_FN` and its kin.
#[unsafe(no_mangle)]
unsafe extern "C" fn weft_copy_attribute(
    _object: Handle,
    _key: c_int,
    _extra_state: *mut c_void,
    value: *mut c_void,
    copy: *mut *mut c_void,
    is_wanted: *mut c_int,
) -> c_int {
    // SAFETY: a copy callback is given the addresses of these two variables.
    unsafe {
        copy.write(value);
        is_wanted.write(1);
    }
    SUCCESS
}

/// The copy callback that copies nothing: `OMPI_C_MPI_COMM_NULL_COPY_FN` and its kin.
#[unsafe(no_mangle)]
unsafe extern "C" fn weft_copy_no_attribute(
    _object: Handle,
    _key: c_int,
    _extra_state: *mut c_void,
    _value: *mut c_void,
    _copy: *mut *mut c_void,
    is_wanted: *mut c_int,
) -> c_int {
    // SAFETY: as above.
    unsafe { is_wanted.write(0) };
    SUCCESS
}

/// The delete callback that does nothing: `OMPI_C_MPI_COMM_NULL_DELETE_FN` and its kin.
#[unsafe(no_mangle)]
extern "C" fn weft_delete_no_attribute() -> c_int {
    SUCCESS
}

fn takes_memory_of(vendor: &str) -> bool {
    weft_comm::gpu::available_vendor().is_some_and(|it| it.name == vendor)
}

/// Implements `MPIX_Query_cuda_support`.
#[unsafe(no_mangle)]
extern "C" fn weft_takes_cuda_memory() -> c_int {
    takes_memory_of("cuda").into()
}

/// Implements `MPIX_Query_hip_support` and `MPIX_Query_rocm_support`.
#[unsafe(no_mangle)]
extern "C" fn weft_takes_hip_memory() -> c_int {
    takes_memory_of("hip").into()
}

/// Implements `MPIX_Query_ze_support`.
#[unsafe(no_mangle)]
extern "C" fn weft_takes_ze_memory() -> c_int {
    takes_memory_of("ze").into()
}

/// Implements MPICH's `MPIX_GPU_query_support`.
#[unsafe(no_mangle)]
unsafe extern "C" fn weft_query_device_memory(vendor: c_int, is_supported: *mut c_int) -> c_int {
    // In the order of `MPIX_GPU_SUPPORT_CUDA`, `_ZE` and `_HIP`.
    let name = usize::try_from(vendor).ok().and_then(|it| ["cuda", "ze", "hip"].get(it).copied());
    call("MPIX_GPU_query_support", ErrorTarget::None, || {
        // SAFETY: the program passes its variable.
        unsafe { Check::flag(Arg::new("is_supported", is_supported)) }?
            .set(name.is_some_and(takes_memory_of));
        Ok(())
    })
}
