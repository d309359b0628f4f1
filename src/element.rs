//! The Rust types that messages are made of.

use std::sync::Arc;

use weft_comm::{Data, Datatype, Predefined, TypeHash, error};

use crate::{Flag, Result};

/// A type that can be an element of a message: a number, an array of elements, or a struct of them
/// that derives this trait. A struct's padding is not sent.
///
/// ```
/// #[derive(Clone, Copy, Debug, PartialEq, weft::Element)]
/// struct Particle {
///     position: [f64; 3],
///     charge: i8,
/// }
///
/// # weft::with_ranks(2, |world| {
/// let all = world.all_gather(&Particle { position: [0.5; 3], charge: world.rank() as i8 })?;
/// assert_eq!(all[1], Particle { position: [0.5; 3], charge: 1 });
/// # Ok(()) })?;
/// # Ok::<(), weft::Error>(())
/// ```
///
/// A field that has bytes which are no value, or that points to memory, is refused:
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, weft::Element)]
/// struct Flagged(f64, bool);
/// ```
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, weft::Element)]
/// struct Named(&'static u8);
/// ```
///
/// So is an enum:
///
/// ```compile_fail
/// #[derive(Clone, Copy, weft::Element)]
/// enum Spin { Up, Down }
/// ```
///
/// # Safety
/// Any bytes are a value of the type, and its hidden items describe its layout.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an element of a message",
    note = "`all_reduce` and `scan` take their data by value. For a `&mut`, call `all_reduce_in_place`",
    note = "a struct of numbers needs `#[derive(weft::Element)]`, and `weft::Flag` stands for a `bool` in it",
    note = "send a string, an enum or any other serde value with `send_value` or `broadcast_value`"
)]
pub unsafe trait Element: Copy + Send + Sync + 'static {
    /// What an array is made of, however nested; else the type itself.
    type Unit: Element;

    /// Tells units of different types apart. The hash is never 0.
    #[doc(hidden)]
    const HASH: u32;

    /// The layout of a unit.
    #[doc(hidden)]
    fn datatype() -> Datatype;
}

macro_rules! numbers {
    ($($T:ty => $predefined:ident,)*) => {$(
        // SAFETY: any bytes are a number, and the predefined type has its size.
        unsafe impl Element for $T {
            type Unit = Self;

            const HASH: u32 = Predefined::$predefined as u32 + 1;

            #[inline]
            fn datatype() -> Datatype {
                const { assert!(Predefined::$predefined.size() == size_of::<$T>()) };
                Datatype::new(Predefined::$predefined)
            }
        }
    )*};
}
#[cfg(any(feature = "half", feature = "num-complex"))]
pub(crate) use numbers;

numbers! {
    i8 => Int8,
    i16 => Int16,
    i32 => Int32,
    i64 => Int64,
    i128 => Integer16,
    isize => Int64,
    u8 => Uint8,
    u16 => Uint16,
    u32 => Uint32,
    u64 => Uint64,
    usize => Uint64,
    f32 => Float,
    f64 => Double,
}

// SAFETY: an array is its elements with nothing between them.
unsafe impl<T: Element, const N: usize> Element for [T; N] {
    type Unit = T::Unit;

    const HASH: u32 = T::HASH;

    #[inline]
    fn datatype() -> Datatype {
        T::datatype()
    }
}

/// Consecutive elements: one [`Element`], or a slice or vector of them.
pub trait Elements {
    /// The type of the elements.
    type Element: Element;

    /// The elements.
    fn as_elements(&self) -> &[Self::Element];

    /// The elements.
    fn as_elements_mut(&mut self) -> &mut [Self::Element];
}

impl<T: Element> Elements for T {
    type Element = T;

    fn as_elements(&self) -> &[T] {
        std::slice::from_ref(self)
    }

    fn as_elements_mut(&mut self) -> &mut [T] {
        std::slice::from_mut(self)
    }
}

macro_rules! sequences {
    ($($Sequence:ty),*) => {$(
        impl<T: Element> Holds<T> for $Sequence {}

        impl<T: Element> Elements for $Sequence {
            type Element = T;

            fn as_elements(&self) -> &[T] {
                self
            }

            fn as_elements_mut(&mut self) -> &mut [T] {
                self
            }
        }
    )*};
}

sequences!([T], Vec<T>, Box<[T]>);

/// What can be sent: [`Elements`], or a [`View`](crate::View) of some.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent as it is",
    note = "pass a reference to an element, or to a slice or vector of them. A struct needs `#[derive(weft::Element)]`",
    note = "send a string, an enum or any other serde value with `send_value`"
)]
pub trait Sendable {
    /// # Safety
    /// `self` stays borrowed until the operation that is given the data completes.
    #[doc(hidden)]
    unsafe fn lend(&self) -> Data;
}

/// What can be received into: [`Elements`], or a [`View`](crate::View) of some that are mutable.
pub trait Fillable {
    /// # Safety
    /// `self` stays borrowed until the operation that is given the data completes.
    #[doc(hidden)]
    unsafe fn lend_mut(&mut self) -> Data;
}

#[diagnostic::do_not_recommend]
impl<B: Elements + ?Sized> Sendable for B {
    #[inline]
    unsafe fn lend(&self) -> Data {
        // SAFETY: the caller makes the same promise.
        unsafe { lend(self.as_elements()) }
    }
}

impl<B: Elements + ?Sized> Fillable for B {
    #[inline]
    unsafe fn lend_mut(&mut self) -> Data {
        // SAFETY: the caller makes the same promise.
        unsafe { lend_mut(self.as_elements_mut()) }
    }
}

/// Data whose elements are of type `T`: one, an array, slice or vector of them, or a
/// [`View`](crate::View) of some.
pub trait Holds<T> {}

impl<T: Element> Holds<T> for T {}
impl<T: Element, const N: usize> Holds<T> for [T; N] {}

/// What a receive can return: one [`Element`] or `bool`, or a vector of as many as were sent, or an `Arc` of them.
#[diagnostic::on_unimplemented(
    message = "a receive cannot return `{Self}`",
    note = "receive an element or a `Vec` of them. To fill a buffer, call `recv_into`, and for a serde value, `recv_value`"
)]
pub trait Receivable: Sized {
    /// What the message is received into.
    #[doc(hidden)]
    type Room: Room;

    #[doc(hidden)]
    fn from_room(room: Self::Room) -> Self;
}

#[diagnostic::do_not_recommend]
impl<R: Room> Receivable for R {
    type Room = Self;

    #[inline]
    fn from_room(room: Self) -> Self {
        room
    }
}

impl<T: Element> Receivable for Arc<[T]> {
    type Room = Vec<T>;

    fn from_room(room: Vec<T>) -> Self {
        room.into()
    }
}

impl Receivable for bool {
    type Room = Flag;

    fn from_room(room: Flag) -> Self {
        room.into()
    }
}

impl Receivable for Vec<bool> {
    type Room = Vec<Flag>;

    fn from_room(room: Vec<Flag>) -> Self {
        room.into_iter().map(bool::from).collect()
    }
}

/// Other crates cannot name this trait, since the receive fast path makes one inside the engine, where no user's code
/// may run.
pub trait Room: Elements + Sized {
    /// A value with room for exactly `count` elements.
    fn with_count(count: usize) -> Result<Self>;
}

impl<T: Element> Room for T {
    fn with_count(count: usize) -> Result<Self> {
        match count {
            1 => Ok(zeroed()),
            _ => Err(error!(Count, "the message has {count} elements, not one: receive a Vec")),
        }
    }
}

impl<T: Element> Room for Vec<T> {
    fn with_count(count: usize) -> Result<Self> {
        zeroed_vec(count)
    }
}

pub(crate) fn zeroed_vec<T: Element>(count: usize) -> Result<Vec<T>> {
    let mut elements = Vec::new();
    (elements.try_reserve_exact(count))
        .map_err(|_| error!(NoMem, "no memory is left for {count} elements"))?;
    elements.resize(count, zeroed());
    Ok(elements)
}

fn zeroed<T: Element>() -> T {
    // SAFETY: any bytes are an element.
    unsafe { std::mem::zeroed() }
}

#[inline]
pub(crate) fn hash_of<T: Element>() -> TypeHash {
    TypeHash(T::HASH)
}

/// How many bytes a `T` takes in a message.
#[inline]
pub(crate) fn message_bytes<T: Element>() -> usize {
    units_in::<T>() * T::datatype().size()
}

#[inline]
pub(crate) const fn units_in<T: Element>() -> usize {
    match size_of::<T::Unit>() {
        0 => 0,
        unit => size_of::<T>() / unit,
    }
}

/// The layout of a whole `T`.
pub(crate) fn whole_datatype<T: Element>() -> Datatype {
    match units_in::<T>() {
        1 => T::datatype(),
        units => T::datatype().contiguous(units).expect("a Rust type fits in memory"),
    }
}

/// Lends `elements` to an operation.
///
/// # Safety
/// The elements stay in place until the operation completes. If the operation writes them, the pointer came from an
/// exclusive borrow and nothing else touches them meanwhile. Otherwise nothing writes them.
#[inline]
pub(crate) unsafe fn lend<T: Element>(elements: *const [T]) -> Data {
    // SAFETY: the caller makes the same promise.
    let data =
        unsafe { Data::from_raw(elements.cast(), elements.len() * units_in::<T>(), T::datatype()) };
    data.expect("a slice exists").typed(hash_of::<T>())
}

/// [`lend`] for an operation that writes.
///
/// # Safety
/// As for [`lend`].
#[inline]
pub(crate) unsafe fn lend_mut<T: Element>(elements: &mut [T]) -> Data {
    // SAFETY: the caller makes the same promise.
    unsafe { lend(std::ptr::from_mut(elements)) }
}

/// [`lend_mut`] for a vector that is kept. Unlike a pointer from a slice of the vector, this pointer stays valid
/// when the vector is borrowed between two operations.
///
/// # Safety
/// As for [`lend`].
#[inline]
pub(crate) unsafe fn lend_vec<T: Element>(elements: &mut Vec<T>) -> Data {
    // SAFETY: the caller makes the same promise.
    unsafe { lend(std::ptr::slice_from_raw_parts(elements.as_mut_ptr(), elements.len())) }
}
