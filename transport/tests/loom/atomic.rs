//! Atomics that lie in real shared memory, and that loom sees.
//!
//! Each holds the number of one of loom's, so that it is the same through every mapping.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, Relaxed, SeqCst};
use std::sync::atomic::{self as real};

use loom::sync::atomic::{AtomicU64 as Model, fence};

const ENOUGH: usize = 1024;

thread_local! {
    /// Loom's threads all run on one of the system's. With how many have been given out.
    static MODELS: RefCell<(Rc<[Model]>, usize)> = RefCell::default();
    /// How often any of these atomics has been accessed.
    pub static ACCESSES: Cell<usize> = const { Cell::new(0) };
}

/// Begins a run. They are made here, since loom takes the making of one for a write.
pub fn reset() {
    MODELS.set(((0..ENOUGH).map(|_| Model::new(0)).collect(), 0));
}

/// Loom orders fences in one total order, but not the accesses that ask for that.
fn with_model<T>(number: usize, order: Ordering, access: impl FnOnce(&Model) -> T) -> T {
    let models = MODELS.with_borrow(|(models, _)| Rc::clone(models));
    ACCESSES.set(ACCESSES.get() + 1);
    (order == SeqCst).then(|| fence(SeqCst));
    access(&models[number - 1])
}

macro_rules! atomic {
    ($Atomic:ident, $Value:ty) => {
        #[repr(transparent)]
        pub struct $Atomic(real::$Atomic);

        impl $Atomic {
            fn with<T>(&self, order: Ordering, access: impl FnOnce(&Model) -> T) -> T {
                if self.0.load(Relaxed) == 0 {
                    let number = MODELS.with_borrow_mut(|(_, given)| {
                        *given += 1;
                        *given
                    });
                    self.0.store(number as $Value, Relaxed);
                }
                with_model(self.0.load(Relaxed) as usize, order, access)
            }

            pub fn load(&self, order: Ordering) -> $Value {
                self.with(order, |it| it.load(order)) as $Value
            }

            pub fn store(&self, value: $Value, order: Ordering) {
                self.with(order, |it| it.store(value.into(), order));
            }

            pub fn swap(&self, value: $Value, order: Ordering) -> $Value {
                self.with(order, |it| it.swap(value.into(), order)) as $Value
            }

            pub fn fetch_or(&self, bits: $Value, order: Ordering) -> $Value {
                self.with(order, |it| it.fetch_or(bits.into(), order)) as $Value
            }

            pub fn fetch_and(&self, bits: $Value, order: Ordering) -> $Value {
                self.with(order, |it| it.fetch_and(bits.into(), order)) as $Value
            }

            pub fn compare_exchange(
                &self,
                old: $Value,
                new: $Value,
                set: Ordering,
                get: Ordering,
            ) -> Result<$Value, $Value> {
                let found =
                    self.with(set, |it| it.compare_exchange(old.into(), new.into(), set, get));
                found.map(|it| it as $Value).map_err(|it| it as $Value)
            }

            pub fn fetch_update(
                &self,
                set: Ordering,
                get: Ordering,
                update: impl Fn($Value) -> Option<$Value>,
            ) -> Result<$Value, $Value> {
                // `update` may use other atomics, so it runs outside loom's own call.
                let mut old = self.load(get);
                loop {
                    match self.compare_exchange(old, update(old).ok_or(old)?, set, get) {
                        Ok(_) => return Ok(old),
                        Err(newer) => old = newer,
                    }
                }
            }
        }
    };
}

atomic!(AtomicU32, u32);
atomic!(AtomicU64, u64);
