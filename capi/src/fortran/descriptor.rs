//! What a compiler passes for an array of assumed rank: the standard's `CFI_cdesc_t`, or from gfortran to a
//! procedure that is not `BIND(C)`, its own descriptor. Both start with the address of the first element.

use std::ffi::c_void;
use std::mem::offset_of;

use crate::objects::sections::{Dimension, Section};

/// The descriptor of gfortran 8 and later.
#[repr(C)]
struct Gfortran {
    start: *mut u8,
    offset: isize,
    element_bytes: usize,
    version: i32,
    rank: u8,
    type_and_attribute: [u8; 3],
    /// The bytes in a stride of one.
    span: isize,
    dimensions: [GfortranDimension; 0],
}

#[repr(C)]
struct GfortranDimension {
    stride: isize,
    lower: isize,
    upper: isize,
}

#[repr(C)]
struct Standard {
    start: *mut u8,
    element_bytes: usize,
    version: i32,
    rank: u8,
    type_and_attribute: [u8; 3],
    dimensions: [StandardDimension; 0],
}

#[repr(C)]
struct StandardDimension {
    lower: isize,
    extent: isize,
    stride_bytes: isize,
}

#[inline(always)]
pub unsafe fn address(descriptor: *mut c_void) -> *mut c_void {
    unsafe { descriptor.cast::<*mut c_void>().read() }
}

/// Tells the two descriptors apart. The standard's type and attribute are never both zero. At that offset gfortran's
/// own has the high bytes of an element's size, which are zero below a terabyte.
#[inline(always)]
unsafe fn is_standard(descriptor: *mut c_void) -> bool {
    // The caller has just stored these bytes one by one, and a wider load would stall on those stores.
    let byte = |at| unsafe {
        descriptor.add(offset_of!(Standard, type_and_attribute) + at).cast::<u8>().read_volatile()
    };
    byte(0) | byte(1) | byte(2) != 0
}

/// The quick test for the commonest buffers: a scalar, or a vector with no gaps.
#[inline(always)]
pub unsafe fn is_plain(descriptor: *mut c_void) -> bool {
    unsafe {
        if is_standard(descriptor) {
            let it = descriptor.cast::<Standard>();
            let first = it.add(1).cast::<StandardDimension>();
            return (*it).rank == 0
                || (*it).rank == 1 && (*first).stride_bytes == (*it).element_bytes as isize;
        }
        let it = descriptor.cast::<Gfortran>();
        let first = it.add(1).cast::<GfortranDimension>();
        (*it).rank == 0
            || (*it).rank == 1 && (*first).stride == 1 && (*it).span == (*it).element_bytes as isize
    }
}

pub unsafe fn element_bytes(descriptor: *mut c_void) -> usize {
    unsafe {
        match is_standard(descriptor) {
            true => (*descriptor.cast::<Standard>()).element_bytes,
            false => (*descriptor.cast::<Gfortran>()).element_bytes,
        }
    }
}

/// `None` if the array has no gaps. An assumed-size array has none, and shows as a negative extent.
pub unsafe fn section(descriptor: *mut c_void) -> Option<Section> {
    // Programs pass an array that is not allocated where only the root needs one. Its bounds are undefined.
    if unsafe { address(descriptor) }.is_null() {
        return None;
    }
    let dimension =
        |extent: isize, stride_bytes| Dimension { steps: extent.max(0) as usize, stride_bytes };
    unsafe {
        if is_standard(descriptor) {
            let it = descriptor.cast::<Standard>();
            let all = std::slice::from_raw_parts(
                it.add(1).cast::<StandardDimension>(),
                (*it).rank.into(),
            );
            let all = all.iter().map(|each| dimension(each.extent, each.stride_bytes));
            return Section::new((*it).start, (*it).element_bytes, all);
        }
        let it = descriptor.cast::<Gfortran>();
        let all =
            std::slice::from_raw_parts(it.add(1).cast::<GfortranDimension>(), (*it).rank.into());
        let span = || (*it).span.max((*it).element_bytes as isize);
        let all =
            all.iter().map(|each| dimension(each.upper - each.lower + 1, each.stride * span()));
        Section::new((*it).start, (*it).element_bytes, all)
    }
}
