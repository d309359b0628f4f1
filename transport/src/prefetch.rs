//! A hint that starts a cache line on its way. Where the CPU has no such hint, it does nothing.

/// The line at `place` is soon to be written.
#[inline(always)]
pub fn for_writing<T>(place: *const T) {
    // SAFETY: a prefetch has no effect that a program can see, at any address.
    unsafe {
        std::cfg_select! {
            target_arch = "x86_64" => {
                std::arch::asm!("prefetchw [{}]", in(reg) place, options(nostack, readonly, preserves_flags));
            }
            target_arch = "aarch64" => {
                std::arch::asm!("prfm pstl1keep, [{}]", in(reg) place, options(nostack, readonly, preserves_flags));
            }
            _ => {}
        }
    }
}
