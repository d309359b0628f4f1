//! The loops of the predefined reduction operations. On x86-64 they are also compiled for AVX2. On Arm they use
//! NEON, which every CPU has.

use std::ffi::{c_long, c_ulong};

use weft_core::Kernel;
use weft_core::datatype::{Family, Pair, Predefined, Scalar};

use super::Builtin;
use super::number::{Arithmetic, Complex, F16, F128, Integer, LongDouble, Real};

/// How many elements are processed at a time. A batch is read whole before it is written, which lets the
/// compiler vectorize the loop even though the buffers may alias.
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
            // With `zip`, only a build with link-time optimization would vectorize this.
            for (index, value) in batch.iter_mut().enumerate() {
                *value = op(*value, other[index]);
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

/// The kernel for `op` on `element`, or `None` if the operation is not defined for that type.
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

/// The kernel for `op` on a pair type, or `None` unless `op` is `MPI_MINLOC` or `MPI_MAXLOC`.
pub fn find_for_pair(op: Builtin, pair: Pair) -> Option<Kernel> {
    match pair {
        Pair::FloatInt => located::<f32, i32>(op),
        Pair::DoubleInt => located::<f64, i32>(op),
        Pair::LongDoubleInt => located::<LongDouble, i32>(op),
        Pair::ShortInt => located::<i16, i32>(op),
        Pair::TwoInt | Pair::TwoInteger => located::<i32, i32>(op),
        Pair::LongInt => located::<c_long, i32>(op),
        Pair::TwoReal => located::<f32, f32>(op),
        Pair::TwoDoublePrecision => located::<f64, f64>(op),
    }
}

fn located<Value: Real, Index: Real>(op: Builtin) -> Option<Kernel> {
    match op {
        Builtin::MinLoc => Some(best::<Value, Index, true>),
        Builtin::MaxLoc => Some(best::<Value, Index, false>),
        _ => None,
    }
}

/// Keeps the pair with the least or the greatest value. Of equal values, the lower index wins. Padding is not
/// written.
unsafe fn best<Value: Real, Index: Real, const IS_LEAST: bool>(
    left: *const u8,
    right: *const u8,
    result: *mut u8,
    bytes: usize,
) {
    #[repr(C)]
    struct Located<Value, Index>(Value, Index);

    let index_offset = std::mem::offset_of!(Located<Value, Index>, 1);
    for value in (0..bytes).step_by(size_of::<Located<Value, Index>>()) {
        let index = value + index_offset;
        // SAFETY: the caller vouches for the two members of each pair, and any bits are a number.
        unsafe {
            let [a, b] = [left, right].map(|pairs| {
                let value = pairs.add(value).cast::<Value>().read_unaligned();
                (value, pairs.add(index).cast::<Index>().read_unaligned())
            });
            let is_better = if IS_LEAST { b.0 < a.0 } else { b.0 > a.0 };
            let best = if is_better || (b.0 == a.0 && b.1 < a.1) { b } else { a };
            result.add(value).cast::<Value>().write_unaligned(best.0);
            result.add(index).cast::<Index>().write_unaligned(best.1);
        }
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
