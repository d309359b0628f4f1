//! A thread's floating-point mode: how it rounds, and whether it flushes denormals to zero. The progress thread takes
//! the program's, so that a reduction gives the same bits whichever of them does it.

/// The control registers, in one word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FloatMode(pub u64);

std::cfg_select! {
    target_arch = "x86_64" => {
        use std::arch::asm;

        const SSE_TRAP_MASKS: u32 = 0x3f << 7;
        const X87_TRAP_MASKS: u16 = 0x3f;
        /// These bits record the exceptions that have happened, and are no part of the mode.
        const SSE_FLAGS: u32 = 0x3f;

        impl FloatMode {
            pub fn current() -> Self {
                let (mut sse, mut x87) = (0_u32, 0_u16);
                // SAFETY: each instruction only stores a register in its variable.
                unsafe {
                    asm!("stmxcsr [{}]", "fnstcw [{}]", in(reg) &raw mut sse, in(reg) &raw mut x87, options(nostack));
                }
                Self(u64::from(x87) << 32 | u64::from(sse & !SSE_FLAGS))
            }

            /// A trap would run the program's handler, or end the process, on a thread that the program does not know.
            pub fn set_without_traps(self) {
                let (sse, x87) = (self.0 as u32 | SSE_TRAP_MASKS, (self.0 >> 32) as u16 | X87_TRAP_MASKS);
                // SAFETY: the same code runs in this mode on the program's threads.
                unsafe {
                    asm!("ldmxcsr [{}]", "fldcw [{}]", in(reg) &raw const sse, in(reg) &raw const x87, options(nostack));
                }
            }
        }
    }
    target_arch = "aarch64" => {
        use std::arch::asm;

        const TRAP_ENABLES: u64 = 0x9f << 8;

        impl FloatMode {
            pub fn current() -> Self {
                let mode;
                // SAFETY: it only reads a register.
                unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack, nomem)) };
                Self(mode)
            }

            pub fn set_without_traps(self) {
                // SAFETY: the same code runs in this mode on the program's threads.
                unsafe { asm!("msr fpcr, {}", in(reg) self.0 & !TRAP_ENABLES, options(nostack)) };
            }
        }
    }
    _ => {
        #[link(name = "m")]
        unsafe extern "C" {
            safe fn fegetround() -> i32;
            fn fesetround(mode: i32) -> i32;
            safe fn fedisableexcept(exceptions: i32) -> i32;
        }

        impl FloatMode {
            pub fn current() -> Self {
                Self(fegetround() as u64)
            }

            pub fn set_without_traps(self) {
                fedisableexcept(-1);
                // SAFETY: the same code runs in this mode on the program's threads.
                unsafe { fesetround(self.0 as i32) };
            }
        }
    }
}
