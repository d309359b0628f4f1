//! One-sided communication.

mod epoch;
mod locks;

use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::{fmt, ptr, slice};

use weft_comm::error;
pub use weft_comm::window::Lock;
use weft_comm::window::{self, Memory};

pub use self::epoch::{Epoch, Place};
pub use self::locks::Locks;
use crate::address::narrow_rank;
use crate::element::message_bytes;
use crate::{Comm, Communicator, Element, Group, Result};

/// Elements on each rank, which the others read and write without its help.
///
/// They can do so only during an epoch, which is a call that borrows the window: [`fence`],
/// [`exchange`] or [`passive`]. Between epochs a rank has its own elements to itself.
///
/// ```
/// # weft::with_ranks(3, |world| {
/// let mut window = world.window::<usize>(2)?;
/// window.local_mut()?[0] = world.rank();
/// let mine = world.rank();
/// window.fence(|epoch| epoch.put((world.next_rank(), 1), &mine))?;
/// assert_eq!(window.local()?, [world.rank(), world.prev_rank()]);
/// # Ok(()) })?;
/// # Ok::<(), weft::Error>(())
/// ```
///
/// They cannot be reached while another rank may be writing them:
///
/// ```compile_fail,E0502
/// # let mut window = weft::init().unwrap().window::<u8>(1).unwrap();
/// window.fence(|_| Ok(window.local()?[0]));
/// ```
///
/// An epoch whose body fails or panics does not wait for the other ranks, who may be waiting for this
/// one. They may then still be writing, so every later call fails, and the memory is never freed.
///
/// [`fence`]: Self::fence
/// [`exchange`]: Self::exchange
/// [`passive`]: Self::passive
pub struct Window<T: Element> {
    parts: ManuallyDrop<Parts<T>>,
    comm: Communicator,
    /// From the start of an epoch until all ranks are known to have ended it.
    is_exposed: bool,
}

/// The window goes before the memory that it exposes.
struct Parts<T> {
    inner: window::Window,
    /// What was given or attached, by its address.
    vectors: BTreeMap<usize, Vec<T>>,
}

impl Comm {
    /// A window with `len` zeros on this rank. Between the ranks of a host, its accesses are loads and
    /// stores. Every rank calls it.
    pub fn window<T: Element>(&self, len: usize) -> Result<Window<T>> {
        self.make_window("window", Memory::Allocated(bytes_of::<T>(len)), size_of::<T>(), None)
    }

    /// As [`window`](Self::window), for ranks that are all on one host. Each rank's elements follow
    /// those of the rank before, and [`memory_of`](Window::memory_of) finds them.
    pub fn shared_window<T: Element>(&self, len: usize) -> Result<Window<T>> {
        self.make_window("shared_window", Memory::Shared(bytes_of::<T>(len)), size_of::<T>(), None)
    }

    /// A window over `elements`, where they lie. Every rank calls it.
    pub fn window_over<T: Element>(&self, mut elements: Vec<T>) -> Result<Window<T>> {
        let memory = Memory::Given(memory_of(&mut elements));
        self.make_window("window_over", memory, size_of::<T>(), Some(elements))
    }

    /// A window with no elements, to which each rank may [`attach`](Window::attach) some. The index of a
    /// [`Place`] in it is an address, so its elements may have no padding. Every rank calls it.
    pub fn dynamic_window<T: Element>(&self) -> Result<Window<T>> {
        self.make_window("dynamic_window", Memory::Dynamic, 1, None)
    }

    fn make_window<T: Element>(
        &self,
        call: &'static str,
        memory: Memory,
        unit_bytes: usize,
        given: Option<Vec<T>>,
    ) -> Result<Window<T>> {
        const {
            assert!(
                size_of::<T>() > 0 && align_of::<T>() <= 4096,
                "a window's elements take room, within pages"
            )
        };
        // Otherwise one rank could read another's padding as a number.
        let kinds = self.all_gather(&[u64::from(T::HASH), size_of::<T>() as u64])?;
        self.call(call, || match kinds.iter().position(|it| *it != kinds[0]) {
            Some(rank) => {
                Err(error!(Type, "rank {rank} has other elements than rank 0: use one type"))
            }
            None if matches!(memory, Memory::Dynamic) && message_bytes::<T>() != size_of::<T>() => {
                Err(error!(Type, "the elements have padding: use a window that is not dynamic"))
            }
            None => Ok(()),
        })?;
        // SAFETY: the window owns what it is given, and lends it only between epochs.
        let inner = self.wait_for(call, unsafe { self.inner.window(memory, unit_bytes) })?;
        let vectors = given.map(|it| (it.as_ptr().addr(), it)).into_iter().collect();
        let comm = Communicator::new(inner.comm().clone());
        Ok(Window { parts: ManuallyDrop::new(Parts { inner, vectors }), comm, is_exposed: false })
    }
}

impl<T: Element> Window<T> {
    /// This rank's elements. Those of a dynamic window come back by [`detach`](Self::detach).
    pub fn local(&self) -> Result<&[T]> {
        let memory = self.own_memory("local")?;
        // SAFETY: no epoch is open, and none can begin during this borrow.
        Ok(unsafe { slice::from_raw_parts(memory.cast(), memory.len()) })
    }

    /// As [`local`](Self::local).
    pub fn local_mut(&mut self) -> Result<&mut [T]> {
        let memory = self.own_memory("local_mut")?;
        // SAFETY: as in `local`, and the borrow is exclusive.
        Ok(unsafe { &mut *memory })
    }

    /// The elements of `rank`, if this process can load and store them. It cannot be told when their
    /// owner or another rank does, so it is for the caller to order that, as by a barrier.
    pub fn memory_of(&self, rank: usize) -> Result<Option<*mut [T]>> {
        let part = self.comm.call("memory_of", || self.parts.inner.part(narrow_rank(rank)?))?;
        let elements =
            ptr::slice_from_raw_parts_mut(part.start.cast::<T>(), part.bytes / size_of::<T>());
        Ok((!elements.is_null()).then_some(elements))
    }

    /// Adds `elements`, which are not none, to a dynamic window, and returns the address of the first.
    pub fn attach(&mut self, mut elements: Vec<T>) -> Result<usize> {
        let memory = memory_of(&mut elements);
        // SAFETY: the window owns them until they are detached, between epochs.
        self.comm.call("attach", || unsafe { self.parts.inner.attach(memory) })?;
        self.parts.vectors.insert(memory.addr(), elements);
        Ok(memory.addr())
    }

    /// Takes back the elements that were attached at `address`.
    pub fn detach(&mut self, address: usize) -> Result<Vec<T>> {
        self.require_sole_use("detach")?;
        self.comm.call("detach", || self.parts.inner.detach(ptr::without_provenance(address)))?;
        Ok(self.parts.vectors.remove(&address).expect("it was attached"))
    }

    /// An epoch of all ranks, in which each may access any. All accesses are complete when it returns.
    pub fn fence<'env, R>(
        &'env mut self,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.epoch(
            "fence",
            async |window| window.fence(true).await,
            |inner, comm| Epoch::run(inner, comm, body),
            async |window| window.fence(false).await,
        )
    }

    /// An epoch in which `origins` may access this rank, and it may access `targets`. Only those ranks
    /// take part, and each must name this one in turn.
    pub fn exchange<'env, R>(
        &'env mut self,
        origins: &Group,
        targets: &Group,
        body: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.epoch(
            "exchange",
            async |window| {
                window.post(&origins.0, false)?;
                window.start_epoch(&targets.0, false).await
            },
            |inner, comm| Epoch::run(inner, comm, body),
            async |window| window.complete().await.and(window.wait().await),
        )
    }

    /// A time during which any rank may lock and access any other, whatever that is doing. Every rank
    /// calls it, and it returns once all have finished.
    ///
    /// ```
    /// # weft::with_ranks(4, |world| {
    /// let mut counter = world.window::<u64>(1)?;
    /// let ticket = counter.passive(|locks| {
    ///     locks.lock(0, weft::Lock::Shared, |epoch| epoch.fetch_and_op((0, 0), 1, weft::Sum))
    /// })?;
    /// assert_eq!(world.all_reduce(ticket, weft::Sum)?, 0 + 1 + 2 + 3);
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn passive<R>(&mut self, body: impl FnOnce(&Locks<'_, T>) -> Result<R>) -> Result<R> {
        let meet = async |window: &window::Window| window.fence(false).await;
        self.epoch("passive", meet, |inner, comm| body(&Locks::new(inner, comm)), meet)
    }

    /// Every rank that reaches this one's elements has passed `open` with it, and not yet `close`.
    fn epoch<'env, R>(
        &'env mut self,
        call: &'static str,
        open: impl AsyncFnOnce(&window::Window) -> Result<()>,
        body: impl FnOnce(&'env window::Window, &'env Communicator) -> Result<R>,
        close: impl AsyncFnOnce(&window::Window) -> Result<()>,
    ) -> Result<R> {
        self.require_sole_use(call)?;
        let Self { parts, comm, is_exposed } = self;
        *is_exposed = true;
        comm.wait_for(call, open(&parts.inner))?;
        let value = body(&parts.inner, comm)?;
        comm.wait_for(call, close(&parts.inner))?;
        *is_exposed = false;
        Ok(value)
    }

    fn own_memory(&self, call: &'static str) -> Result<*mut [T]> {
        self.require_sole_use(call)?;
        match self.parts.inner.part(self.comm.inner.rank())? {
            part if part.bytes == 0 => Ok(ptr::slice_from_raw_parts_mut(ptr::dangling_mut(), 0)),
            part => {
                Ok(ptr::slice_from_raw_parts_mut(part.start.cast(), part.bytes / size_of::<T>()))
            }
        }
    }

    fn require_sole_use(&self, call: &'static str) -> Result<()> {
        let failed = || {
            error!(
                RmaSync,
                "an epoch has failed, and other ranks may still be in it: make a new window"
            )
        };
        self.comm.call(call, || if self.is_exposed { Err(failed()) } else { Ok(()) })
    }
}

/// It takes no message: no rank can begin an epoch with this one without it.
impl<T: Element> Drop for Window<T> {
    fn drop(&mut self) {
        if !self.is_exposed {
            // SAFETY: they are not used again.
            unsafe { ManuallyDrop::drop(&mut self.parts) }
        }
    }
}

impl<T: Element> fmt::Debug for Window<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("flavor", &self.parts.inner.flavor()).finish_non_exhaustive()
    }
}

/// A length that overflows is refused as too much memory.
fn bytes_of<T>(len: usize) -> usize {
    len.saturating_mul(size_of::<T>())
}

fn memory_of<T>(elements: &mut Vec<T>) -> *mut [u8] {
    ptr::slice_from_raw_parts_mut(elements.as_mut_ptr().cast(), bytes_of::<T>(elements.len()))
}
