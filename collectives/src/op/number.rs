//! The arithmetic of each kind of number, as C does it.

use std::cmp::Ordering;
use std::marker::PhantomData;
use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Sub};

use rustc_apfloat::{Float, ieee};

/// A type that can be added and multiplied. Every bit pattern must be a valid value.
pub trait Arithmetic: Copy {
    /// Whether the CPU has vector instructions for this type.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    const IS_NATIVE: bool = true;

    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

pub trait Real: Arithmetic + PartialOrd {
    fn minus(self, other: Self) -> Self;
}

pub trait Integer:
    Real + From<bool> + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self>
{
    #[inline(always)]
    fn is_true(self) -> bool {
        self != Self::from(false)
    }
}

macro_rules! native {
    ($($T:ty),*: $plus:ident, $minus:ident, $times:ident) => {$(
        impl Arithmetic for $T {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.$plus(other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                self.$times(other)
            }
        }

        impl Real for $T {
            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                self.$minus(other)
            }
        }
    )*};
}

macro_rules! integers {
    ($($T:ty),*) => {
        native!($($T),*: wrapping_add, wrapping_sub, wrapping_mul);
        $(impl Integer for $T {})*
    };
}

integers!(i8, i16, i32, i64, i128, u8, u16, u32, u64);
native!(f32, f64: add, sub, mul);

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Complex<T>(T, T);

impl<T: Real> Arithmetic for Complex<T> {
    const IS_NATIVE: bool = T::IS_NATIVE;

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self(self.0.plus(other.0), self.1.plus(other.1))
    }

    #[inline(always)]
    fn times(self, Self(re, im): Self) -> Self {
        Self(self.0.times(re).minus(self.1.times(im)), self.0.times(im).plus(self.1.times(re)))
    }
}

/// A float of format `F`, which stable Rust lacks, stored in a `Bits` and computed in software.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Soft<F, Bits>(Bits, PhantomData<F>);

pub type F16 = Soft<ieee::Half, u16>;
pub type F128 = Soft<ieee::Quad, u128>;
#[cfg(target_arch = "x86_64")]
pub type LongDouble = Soft<ieee::X87DoubleExtended, u128>;
#[cfg(not(target_arch = "x86_64"))]
pub type LongDouble = F128;

pub trait Storage: Copy + Into<u128> + TryFrom<u128> {}
impl Storage for u16 {}
impl Storage for u128 {}

impl<F: Float, Bits: Storage> Soft<F, Bits> {
    fn load(self) -> F {
        // The padding bits of a long double may hold anything, so mask them off.
        F::from_bits(self.0.into() & (u128::MAX >> (128 - F::BITS)))
    }

    fn store(value: F) -> Self {
        Self(value.to_bits().try_into().ok().expect("a format fits its storage"), PhantomData)
    }
}

impl<F: Float, Bits: Storage> PartialEq for Soft<F, Bits> {
    fn eq(&self, other: &Self) -> bool {
        self.load() == other.load()
    }
}

impl<F: Float, Bits: Storage> PartialOrd for Soft<F, Bits> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.load().partial_cmp(&other.load())
    }
}

impl<F: Float, Bits: Storage> Arithmetic for Soft<F, Bits> {
    const IS_NATIVE: bool = false;

    #[inline(never)]
    fn plus(self, other: Self) -> Self {
        Self::store((self.load() + other.load()).value)
    }

    #[inline(never)]
    fn times(self, other: Self) -> Self {
        Self::store((self.load() * other.load()).value)
    }
}

impl<F: Float, Bits: Storage> Real for Soft<F, Bits> {
    #[inline(never)]
    fn minus(self, other: Self) -> Self {
        Self::store((self.load() - other.load()).value)
    }
}
