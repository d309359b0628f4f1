//! `MPI_Status` in each ABI.

use std::ffi::c_int;

use weft_comm::Length;

/// The fields of a status, whose numbers are already the ABI's own.
pub trait Layout: Copy + Default + 'static {
    /// Sets all but `MPI_ERROR`, which most calls must leave alone.
    fn set(&mut self, source: c_int, tag: c_int, length: Length, cancelled: bool);
    fn set_error(&mut self, code: c_int);
    fn source(&self) -> c_int;
    fn tag(&self) -> c_int;
    fn error(&self) -> c_int;
    fn length(&self) -> Length;
    fn cancelled(&self) -> bool;
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct StandardStatus {
    source: c_int,
    tag: c_int,
    error: c_int,
    received: Received,
    _spare: [c_int; 3],
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct MpichStatus {
    received: Received,
    source: c_int,
    tag: c_int,
    error: c_int,
}

/// The private part. Programs built for MPICH may read it, so it is laid out as MPICH's is.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Received {
    low_bytes: u32,
    /// The rest of the count of bytes, above a bit that means cancelled.
    high_bytes_and_cancelled: u32,
}

const _: () = assert!(size_of::<StandardStatus>() == 32 && size_of::<MpichStatus>() == 20);

macro_rules! layout {
    ($Status:ty) => {
        impl Layout for $Status {
            #[inline(always)]
            fn set(&mut self, source: c_int, tag: c_int, length: Length, cancelled: bool) {
                (self.source, self.tag) = (source, tag);
                self.received = Received {
                    low_bytes: length.to_bits() as u32,
                    high_bytes_and_cancelled: ((length.to_bits() >> 32) as u32) << 1
                        | u32::from(cancelled),
                };
            }

            fn set_error(&mut self, code: c_int) {
                self.error = code;
            }

            fn source(&self) -> c_int {
                self.source
            }

            fn tag(&self) -> c_int {
                self.tag
            }

            fn error(&self) -> c_int {
                self.error
            }

            fn length(&self) -> Length {
                let Received { low_bytes, high_bytes_and_cancelled } = self.received;
                Length::from_bits(
                    u64::from(high_bytes_and_cancelled >> 1) << 32 | u64::from(low_bytes),
                )
            }

            fn cancelled(&self) -> bool {
                self.received.high_bytes_and_cancelled & 1 == 1
            }
        }
    };
}

layout!(StandardStatus);
layout!(MpichStatus);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mpich_status_has_mpichs_words() {
        let mut words = [-1_i32; 5];
        // SAFETY: a status is five ints.
        let status = unsafe { &mut *words.as_mut_ptr().cast::<MpichStatus>() };
        status.set(7, 8, Length::new((3 << 32) + 5), true);
        assert_eq!((status.length(), status.cancelled()), (Length::new((3 << 32) + 5), true));
        assert_eq!(words, [5, 0b111, 7, 8, -1]);
    }
}
