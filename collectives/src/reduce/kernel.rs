//! The loops of the predefined operations, compiled for each instruction set worth having.

use std::ffi::{c_long, c_ulong};

use weft_core::datatype::{Family, Predefined, Scalar};

use super::Builtin;
use super::number::{Arithmetic, Complex, F16, F128, Integer, LongDouble, Real};

/// Combines `bytes` of elements at `left` and at `right` into `result`, which may be either.
/// None need be aligned.
pub type Kernel = unsafe fn(left: *const u8, right: *const u8, result: *mut u8, bytes: usize);

/// Elements are taken this many at a time, all read before any is written. That is what lets the
/// compiler use vectors though the buffers may be the same.
const BATCH: usize = 16;

#[inline(always)]
unsafe fn apply<T: Copy>(
    (left, right, result): (*const u8, *const u8, *mut u8),
    bytes: usize,
    op: impl Fn(T, T) -> T,
) {
    let (left, right, result) = (left.cast::<T>(), right.cast::<T>(), result.cast::<T>());
    let count = bytes / size_of::<T>();
    let batched = if size_of::<T>() <= 16 { count - count % BATCH } else { 0 };
    // SAFETY: the caller vouches for `count` elements at each address, and any bits are a `T`.
    unsafe {
        for at in (0..batched).step_by(BATCH) {
            let mut batch = left.add(at).cast::<[T; BATCH]>().read_unaligned();
            let other = right.add(at).cast::<[T; BATCH]>().read_unaligned();
            for (value, other) in batch.iter_mut().zip(other) {
                *value = op(*value, other);
            }
            result.add(at).cast::<[T; BATCH]>().write_unaligned(batch);
        }
        for at in batched..count {
            let value = op(left.add(at).read_unaligned(), right.add(at).read_unaligned());
            result.add(at).write_unaligned(value);
        }
    }
}

/// The [`Kernel`] for a function of two `$T`, where `$T` is the caller's type parameter.
macro_rules! kernel {
    ($T:ident: $Bound:ident, $op:expr) => {{
        unsafe fn plain<$T: $Bound>(left: *const u8, right: *const u8, to: *mut u8, bytes: usize) {
            // SAFETY: a kernel's caller makes the same promise.
            unsafe { apply::<$T>((left, right, to), bytes, $op) }
        }
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2")]
        unsafe fn avx2<$T: $Bound>(left: *const u8, right: *const u8, to: *mut u8, bytes: usize) {
            // SAFETY: as above.
            unsafe { apply::<$T>((left, right, to), bytes, $op) }
        }
        #[cfg(target_arch = "x86_64")]
        if $T::IS_NATIVE && is_x86_feature_detected!("avx2") {
            return Some(avx2::<$T> as Kernel);
        }
        Some(plain::<$T> as Kernel)
    }};
}

/// `None` if `op` is not defined for `element`.
pub fn find(op: Builtin, element: Predefined) -> Option<Kernel> {
    use Builtin::{BitAnd, BitOr, BitXor, LogicalAnd, LogicalOr, LogicalXor};
    let family = element.family();
    match family {
        Family::Opaque => return None,
        Family::Byte if !matches!(op, BitAnd | BitOr | BitXor) => return None,
        Family::Logical if !matches!(op, LogicalAnd | LogicalOr | LogicalXor) => return None,
        _ => {}
    }
    match element.scalar() {
        Scalar::I8 => integer::<i8>(op),
        Scalar::I16 => integer::<i16>(op),
        Scalar::I32 | Scalar::WideChar => integer::<i32>(op),
        Scalar::I64 => integer::<i64>(op),
        Scalar::I128 => integer::<i128>(op),
        Scalar::U8 => integer::<u8>(op),
        Scalar::U16 => integer::<u16>(op),
        Scalar::U32 => integer::<u32>(op),
        Scalar::U64 => integer::<u64>(op),
        Scalar::Long => integer::<c_long>(op),
        Scalar::ULong => integer::<c_ulong>(op),
        Scalar::F16 => float::<F16>(op, family),
        Scalar::F32 => float::<f32>(op, family),
        Scalar::F64 => float::<f64>(op, family),
        Scalar::F128 => float::<F128>(op, family),
        Scalar::LongDouble => float::<LongDouble>(op, family),
    }
}

fn integer<T: Integer>(op: Builtin) -> Option<Kernel> {
    match op {
        Builtin::BitAnd => kernel!(T: Integer, |a, b| a & b),
        Builtin::BitOr => kernel!(T: Integer, |a, b| a | b),
        Builtin::BitXor => kernel!(T: Integer, |a, b| a ^ b),
        Builtin::LogicalAnd => kernel!(T: Integer, |a, b| T::from(a.is_true() & b.is_true())),
        Builtin::LogicalOr => kernel!(T: Integer, |a, b| T::from(a.is_true() | b.is_true())),
        Builtin::LogicalXor => kernel!(T: Integer, |a, b| T::from(a.is_true() ^ b.is_true())),
        _ => real::<T>(op),
    }
}

fn float<T: Real>(op: Builtin, family: Family) -> Option<Kernel> {
    if family == Family::Complex { arithmetic::<Complex<T>>(op) } else { real::<T>(op) }
}

fn real<T: Real>(op: Builtin) -> Option<Kernel> {
    match op {
        Builtin::Min => kernel!(T: Real, |a, b| if b < a { b } else { a }),
        Builtin::Max => kernel!(T: Real, |a, b| if b > a { b } else { a }),
        _ => arithmetic::<T>(op),
    }
}

fn arithmetic<T: Arithmetic>(op: Builtin) -> Option<Kernel> {
    match op {
        Builtin::Sum => kernel!(T: Arithmetic, T::plus),
        Builtin::Prod => kernel!(T: Arithmetic, T::times),
        _ => None,
    }
}
