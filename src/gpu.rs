//! Memory on a GPU. It needs the Cargo feature `gpu`.
//!
//! A [`DeviceSlice`] is passed wherever a call takes what is [`Sendable`] or [`Fillable`], and to the collectives of
//! [`Communicator::on_device`](crate::Communicator::on_device). No call waits for the program's kernels, so synchronize
//! those that use a buffer before passing it.
//!
//! ```no_run
//! use weft::gpu::Gpu;
//!
//! # let world = weft::init()?;
//! let gpu = Gpu::new(0)?;
//! let (mine, mut sums) = (gpu.upload(&[1.0_f32, 2.0])?, gpu.zeroed::<f32>(2)?);
//! world.on_device().all_reduce_into(&mine, &mut sums, weft::Sum)?;
//! world.scope(|scope| {
//!     _ = scope.isend(world.next_rank(), &mine[..1])?;
//!     scope.irecv_into(world.prev_rank(), &mut sums[1..]).map(drop)
//! })?;
//! assert_eq!(sums.to_vec()?, [world.size() as f32, 1.0]);
//! # Ok::<(), weft::Error>(())
//! ```

use std::marker::PhantomData;
use std::ops::{Bound, Deref, DerefMut, Index, IndexMut, RangeBounds};
use std::{fmt, ptr};

use weft_comm::gpu::{Driver, load_driver};
use weft_comm::{Data, error};

pub use crate::collective::OnDevice;
use crate::element::{lend, lend_mut, zeroed_vec};
use crate::{Element, Fillable, Holds, Result, Sendable};

/// One of the GPUs that this process sees. Its memory is in the GPU's primary context, which CUDA's runtime uses too.
#[derive(Clone, Copy)]
pub struct Gpu {
    driver: &'static dyn Driver,
    ordinal: u32,
}

impl Gpu {
    /// How many GPUs this process sees. It loads the driver, and fails if there is none.
    pub fn count() -> Result<usize> {
        Ok(load_driver()?.gpus()?.len())
    }

    /// The GPU with the given number, from 0.
    pub fn new(ordinal: usize) -> Result<Self> {
        match Self::count()? {
            count if ordinal < count => {
                Ok(Self { driver: load_driver()?, ordinal: ordinal as u32 })
            }
            count => Err(error!(
                Arg,
                "there is no GPU {ordinal}, since this process sees {count}: check {}",
                load_driver()?.vendor().visibility_variable
            )),
        }
    }

    /// A copy of `elements` on this GPU.
    pub fn upload<T: Element>(&self, elements: &[T]) -> Result<DeviceBox<T>> {
        let address = self.driver.allocate(self.ordinal, size_of_val(elements).max(1))?;
        let mut copy = DeviceBox { gpu: *self, address, len: elements.len(), element: PhantomData };
        copy.copy_from_host(elements).map(|()| copy)
    }

    /// `len` elements on this GPU, all of whose bytes are zero.
    pub fn zeroed<T: Element>(&self, len: usize) -> Result<DeviceBox<T>> {
        self.upload(&zeroed_vec(len)?)
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gpu").field(&self.ordinal).finish()
    }
}

/// Owns a [`DeviceSlice`].
#[derive(Debug)]
pub struct DeviceBox<T> {
    gpu: Gpu,
    address: usize,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Element> Deref for DeviceBox<T> {
    type Target = DeviceSlice<T>;

    fn deref(&self) -> &DeviceSlice<T> {
        // SAFETY: the box owns those elements.
        unsafe { DeviceSlice::from_raw_parts(self.address, self.len) }
    }
}

impl<T: Element> DerefMut for DeviceBox<T> {
    fn deref_mut(&mut self) -> &mut DeviceSlice<T> {
        // SAFETY: the box owns those elements.
        unsafe { DeviceSlice::from_raw_parts_mut(self.address, self.len) }
    }
}

impl<T> Drop for DeviceBox<T> {
    fn drop(&mut self) {
        // SAFETY: the box owns the allocation, and no operation outlasts its borrow.
        unsafe { self.gpu.driver.free(self.gpu.ordinal, self.address) };
    }
}

/// Elements on a GPU. Like `[T]`, it is used by reference, and a range indexes it. The CPU cannot reach its elements.
#[repr(transparent)]
pub struct DeviceSlice<T> {
    element: PhantomData<T>,
    /// It has no size, so a reference only carries the address and the length.
    units: [()],
}

impl<T: Element> DeviceSlice<T> {
    /// Borrows `len` elements that another library has allocated at `address` on a GPU.
    ///
    /// # Safety
    /// `address` is not zero. The elements stay allocated during `'a`, and nothing writes them meanwhile.
    pub unsafe fn from_raw_parts<'a>(address: usize, len: usize) -> &'a Self {
        // SAFETY: a reference to no bytes may have any address but zero.
        unsafe { &*Self::pointer(address, len) }
    }

    /// As [`from_raw_parts`](Self::from_raw_parts), to write them.
    ///
    /// # Safety
    /// As there, and nothing else reads them either.
    pub unsafe fn from_raw_parts_mut<'a>(address: usize, len: usize) -> &'a mut Self {
        // SAFETY: as above.
        unsafe { &mut *Self::pointer(address, len) }
    }

    fn pointer(address: usize, len: usize) -> *mut Self {
        ptr::slice_from_raw_parts_mut(ptr::without_provenance_mut::<()>(address), len) as *mut Self
    }

    /// The address of its first element on the GPU, for a kernel.
    pub fn address(&self) -> usize {
        self.units.as_ptr().addr()
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.units.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.units.is_empty()
    }

    /// The elements before `middle`, and the rest.
    ///
    /// # Panics
    /// If `middle` is beyond the end.
    pub fn split_at_mut(&mut self, middle: usize) -> (&mut Self, &mut Self) {
        let [first, rest] = [self.part(..middle), self.part(middle..)];
        // SAFETY: the two parts share no element.
        unsafe { (&mut *first, &mut *rest) }
    }

    /// A copy in host memory.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut elements = zeroed_vec(self.len())?;
        // SAFETY: the copy ends before either borrow does.
        unsafe { lend_mut(&mut elements).buffer().copy_across(&self.lend().located()?) }?;
        Ok(elements)
    }

    /// Replaces its elements with `elements`, which must be as many.
    pub fn copy_from_host(&mut self, elements: &[T]) -> Result<()> {
        if elements.len() != self.len() {
            let (given, len) = (elements.len(), self.len());
            return Err(error!(Count, "{given} elements cannot replace {len}: pass as many"));
        }
        // SAFETY: the copy ends before either borrow does.
        unsafe { self.lend_mut().located()?.copy_across(&lend(elements).buffer()) }
    }

    pub(crate) fn elements(&self) -> *mut [T] {
        ptr::slice_from_raw_parts_mut(ptr::with_exposed_provenance_mut(self.address()), self.len())
    }

    fn part(&self, range: impl RangeBounds<usize>) -> *mut Self {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let len = self.units[(Bound::Included(start), range.end_bound().cloned())].len();
        Self::pointer(self.address() + start * size_of::<T>(), len)
    }
}

impl<T: Element, R: RangeBounds<usize>> Index<R> for DeviceSlice<T> {
    type Output = Self;

    fn index(&self, range: R) -> &Self {
        // SAFETY: it is a part of these elements.
        unsafe { &*self.part(range) }
    }
}

impl<T: Element, R: RangeBounds<usize>> IndexMut<R> for DeviceSlice<T> {
    fn index_mut(&mut self, range: R) -> &mut Self {
        // SAFETY: it is a part of these elements.
        unsafe { &mut *self.part(range) }
    }
}

impl<T: Element> fmt::Debug for DeviceSlice<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceSlice({:#x}, {})", self.address(), self.len())
    }
}

macro_rules! passed_as_buffers {
    ($($owner:ident)*) => {$(
        impl<T: Element> Holds<T> for $owner<T> {}

        impl<T: Element> Sendable for $owner<T> {
            unsafe fn lend(&self) -> Data {
                // SAFETY: the caller makes the same promise.
                unsafe { lend(self.elements()) }
            }
        }

        impl<T: Element> Fillable for $owner<T> {
            unsafe fn lend_mut(&mut self) -> Data {
                // SAFETY: the caller makes the same promise.
                unsafe { lend(self.elements()) }
            }
        }
    )*};
}

passed_as_buffers!(DeviceSlice DeviceBox);
