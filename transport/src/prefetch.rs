//! Prefetch instructions. On a CPU that has none, these functions do nothing.

macro_rules! hint {
    ($(#[$doc:meta])* $name:ident, $x86_64:literal, $aarch64:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub fn $name<T>(place: *const T) {
            // SAFETY: a prefetch has no effect that a program can see, at any address.
            unsafe {
                std::cfg_select! {
                    target_arch = "x86_64" => {
                        std::arch::asm!($x86_64, in(reg) place, options(nostack, readonly, preserves_flags));
                    }
                    target_arch = "aarch64" => {
                        std::arch::asm!($aarch64, in(reg) place, options(nostack, readonly, preserves_flags));
                    }
                    _ => {}
                }
            }
        }
    };
}

hint!(
/// The line at `place` is soon to be read.
for_reading, "prefetcht0 [{}]", "prfm pldl1keep, [{}]");
hint!(
/// The line at `place` is soon to be read, and should then make way for others.
for_reading_once, "prefetchnta [{}]", "prfm pldl1strm, [{}]");
hint!(
/// The line at `place` is soon to be written.
for_writing, "prefetchw [{}]", "prfm pstl1keep, [{}]");
