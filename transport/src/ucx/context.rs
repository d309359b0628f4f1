//! A UCX context: the open devices, and the memory registered with them.

use std::ffi::CString;
use std::{ptr, slice};

use slab::Slab;
use weft_ucx_sys::{self as sys, Library};

use super::library::{self, OLDEST, check};
use super::tuning::{self, Tuning};
use super::{log, worker};
use crate::network::locked::{self, LockedBudget};
use crate::network::wire;
use crate::{JobLayout, Region, Result};

pub const REMEDY: &str =
    "check the UCX_* variables against what `weft info` or `ucx_info -d` lists";

/// Owns one `ucp_context_h`.
pub struct UcpContext {
    pub library: &'static Library,
    pub handle: sys::ucp_context_h,
    /// The registered regions and the host memory that each locks, indexed by [`Region::id`].
    mappings: Slab<(sys::ucp_mem_h, usize)>,
    pub locked_budget: LockedBudget,
}

impl UcpContext {
    /// Opens the devices. Of two `tunings` of one setting, the later wins.
    pub fn open(
        library: &'static Library,
        layout: &JobLayout,
        tunings: &[Tuning<'_>],
    ) -> Result<Self> {
        let failed = |cause| library::unavailable(cause, REMEDY);
        let params = sys::ucp_params_t {
            field_mask: (sys::UCP_PARAM_FIELD_FEATURES
                | sys::UCP_PARAM_FIELD_REQUEST_SIZE
                | sys::UCP_PARAM_FIELD_ESTIMATED_NUM_EPS
                | sys::UCP_PARAM_FIELD_ESTIMATED_NUM_PPN)
                .into(),
            // In a large job UCX then takes a transport that needs no queue pair for each peer, such as DC.
            estimated_num_eps: layout.ranks,
            estimated_num_ppn: layout.ranks_on_host,
            features: (sys::UCP_FEATURE_AM | sys::UCP_FEATURE_RMA | sys::UCP_FEATURE_WAKEUP).into(),
            request_size: size_of::<worker::OperationId>(),
            ..Default::default()
        };
        let (mut config, mut handle) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: `config` is used only between its reading and its release.
        unsafe {
            check(library, || library.ucp_config_read(ptr::null(), ptr::null(), &mut config))
                .map_err(failed)?;
            for (at, &tuning) in tunings.iter().enumerate() {
                if tunings[at + 1..].iter().all(|later| later.0 != tuning.0) {
                    apply(library, config, tuning);
                }
            }
            let [major, minor, _] = OLDEST;
            let opened = check(library, || {
                library.ucp_init_version(major, minor, &params, config, &mut handle)
            });
            library.ucp_config_release(config);
            opened.map_err(failed)?;
        }
        Ok(Self { library, handle, mappings: Slab::new(), locked_budget: LockedBudget::default() })
    }

    /// Whether this build of UCX knows CUDA's memory.
    pub fn has_cuda(&self) -> bool {
        let mut found = sys::ucp_context_attr_t {
            field_mask: sys::UCP_ATTR_FIELD_MEMORY_TYPES.into(),
            ..Default::default()
        };
        // SAFETY: it writes only the field that is asked for.
        let status = unsafe { self.library.ucp_context_query(self.handle, &mut found) };
        status == sys::UCS_OK && found.memory_types & 1 << sys::UCS_MEMORY_TYPE_CUDA != 0
    }

    /// Registers `memory` and packs its key. UCX caches registrations, and intercepts `munmap` to invalidate
    /// them.
    ///
    /// # Safety
    /// `memory` stays mapped until the region is given to [`Self::deregister`].
    pub unsafe fn register(
        &mut self,
        memory: *mut [u8],
        memory_type: sys::ucs_memory_type_t,
        token: wire::Token,
    ) -> Result<Region> {
        let library = self.library;
        let locked_bytes = if memory_type == sys::UCS_MEMORY_TYPE_HOST { memory.len() } else { 0 };
        let refused =
            |cause| locked::refusal(format!("UCX cannot register {} bytes: {cause}", memory.len()));
        let params = sys::ucp_mem_map_params_t {
            field_mask: (sys::UCP_MEM_MAP_PARAM_FIELD_ADDRESS
                | sys::UCP_MEM_MAP_PARAM_FIELD_LENGTH
                | sys::UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE)
                .into(),
            address: memory.cast(),
            length: memory.len(),
            memory_type,
            ..Default::default()
        };
        let (mut mapping, mut packed, mut len) = (ptr::null_mut(), ptr::null_mut(), 0);
        // SAFETY: the caller keeps the memory mapped. UCX's key is copied before its release.
        unsafe {
            let map = || library.ucp_mem_map(self.handle, &params, &mut mapping);
            self.locked_budget.spend(locked_bytes, || check(library, map).map_err(refused))?;
            let packing = || library.ucp_rkey_pack(self.handle, mapping, &mut packed, &mut len);
            if let Err(cause) = check(library, packing) {
                library.ucp_mem_unmap(self.handle, mapping);
                self.locked_budget.refund(locked_bytes);
                return Err(refused(cause));
            }
            let key = wire::RegionKey {
                address: memory.expose_provenance() as u64,
                len: memory.len() as u64,
                packed: slice::from_raw_parts(packed.cast(), len),
            };
            let key = key.encode(token);
            library.ucp_rkey_buffer_release(packed);
            Ok(Region { id: self.mappings.insert((mapping, locked_bytes)) as u64, key })
        }
    }

    /// Ends a registration of this context.
    pub fn deregister(&mut self, region: Region) {
        let (mapping, len) = self.mappings.remove(region.id as usize);
        self.locked_budget.refund(len);
        // SAFETY: the mapping is live, and has just been forgotten.
        unsafe { self.library.ucp_mem_unmap(self.handle, mapping) };
    }
}

/// # Safety
/// `config` is a live configuration.
unsafe fn apply(library: &Library, config: *mut sys::ucp_config_t, (name, value): Tuning<'_>) {
    if tuning::user_has_set(&format!("UCX_{name}")) {
        return weft_log::info!("UCX_{name} is left as the user set it");
    }
    let [c_name, c_value] = [name, value].map(|text| CString::new(text).expect("it has no NUL"));
    // SAFETY: UCX copies both strings.
    let modify = || unsafe { library.ucp_config_modify(config, c_name.as_ptr(), c_value.as_ptr()) };
    match check(library, modify) {
        Ok(()) => weft_log::info!("using UCX_{name}={value}"),
        Err(cause) => weft_log::info!("this UCX does not take UCX_{name}={value}: {cause}"),
    }
}

impl Drop for UcpContext {
    fn drop(&mut self) {
        // SAFETY: the worker, which owns this context, has been destroyed.
        log::mute(|| unsafe {
            // UCX aborts on finding memory that is still registered.
            for (mapping, _) in self.mappings.drain() {
                self.library.ucp_mem_unmap(self.handle, mapping);
            }
            self.library.ucp_cleanup(self.handle);
        });
    }
}
