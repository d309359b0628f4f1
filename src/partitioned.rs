//! Sends and receives whose buffers are filled, and used, a part at a time.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, slice};

use weft_comm::{ANY_SOURCE, ANY_TAG, Data, Mode, Partitions, error};

use crate::element::lend_vec;
use crate::{Communicator, Destination, Element, Result, Source};

/// A send that is made again and again, and whose equal parts leave one by one. Each part may be filled by another thread.
///
/// ```
/// # weft::with_ranks(2, |world| {
/// if world.rank() == 0 {
///     let mut send = world.partitioned_send(1, vec![0_usize; 6], 3)?;
///     send.round(|parts| std::thread::scope(|threads| {
///         for (index, mut part) in parts.into_iter().enumerate() {
///             threads.spawn(move || {
///                 part.fill(index);
///                 part.send()
///             });
///         }
///     }))?;
/// } else {
///     let mut receive = world.partitioned_recv(0, vec![9_usize; 6], 2)?;
///     receive.round(|parts| {
///         while parts.get(1)?.is_none() {}
///         assert_eq!(parts.get(1)?, Some(&[1, 2, 2][..]));
///         Ok::<(), weft::Error>(())
///     })??;
///     assert_eq!(receive.data()?, [0, 0, 1, 1, 2, 2]);
/// }
/// # Ok(()) })?;
/// # Ok::<(), weft::Error>(())
/// ```
pub struct PartitionedSend<T: Element>(Partitioned<T>);

/// The receive of a [`PartitionedSend`]. Its buffer is as long, but may have another number of parts.
pub struct PartitionedRecv<T: Element>(Partitioned<T>);

/// A part of the buffer of a [`PartitionedSend`], which dereferences to its elements.
pub struct Partition<'a, T> {
    /// Not a reference, which would still forbid the engine's read during [`send`](Self::send).
    elements: NonNull<[T]>,
    index: usize,
    is_sent: &'a AtomicBool,
    comm: &'a Communicator,
    partitions: &'a Partitions,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it stands for a `&mut [T]`.
unsafe impl<T: Send> Send for Partition<'_, T> {}
// SAFETY: likewise.
unsafe impl<T: Sync> Sync for Partition<'_, T> {}

/// The parts of a [`PartitionedRecv`], while they arrive.
pub struct Arrivals<'a, T: Element>(&'a Partitioned<T>);

struct Partitioned<T: Element> {
    comm: Communicator,
    operation: weft_comm::Persistent,
    buffer: Vec<T>,
    parts: usize,
}

impl Communicator {
    /// Sets up a send of `data` in so many equal `parts`.
    pub fn partitioned_send<T: Element>(
        &self,
        to: impl Into<Destination>,
        data: Vec<T>,
        parts: usize,
    ) -> Result<PartitionedSend<T>> {
        let set_up = |data| match to.into().resolve()? {
            (to, tag, Mode::Standard) => self.inner.psend_init((data, parts), to, tag),
            _ => Err(error!(
                Arg,
                "a partitioned send is neither synchronous nor buffered: pass a plain destination"
            )),
        };
        self.partitioned("partitioned_send", data, parts, set_up).map(PartitionedSend)
    }

    /// Sets up a receive into `buffer` in so many equal `parts`.
    pub fn partitioned_recv<T: Element>(
        &self,
        from: impl Into<Source>,
        buffer: Vec<T>,
        parts: usize,
    ) -> Result<PartitionedRecv<T>> {
        let set_up = |data| match from.into().resolve()? {
            (ANY_SOURCE, _) | (_, ANY_TAG) => {
                Err(error!(Arg, "a partitioned receive takes no `Any`: name the rank and the tag"))
            }
            (from, tag) => self.inner.precv_init((data, parts), from, tag),
        };
        self.partitioned("partitioned_recv", buffer, parts, set_up).map(PartitionedRecv)
    }

    fn partitioned<T: Element>(
        &self,
        call: &'static str,
        mut buffer: Vec<T>,
        parts: usize,
        set_up: impl FnOnce(Data) -> Result<weft_comm::Persistent>,
    ) -> Result<Partitioned<T>> {
        self.call(call, || {
            let len = buffer.len();
            if !(1..=len).contains(&parts)
                || !len.is_multiple_of(parts)
                || i32::try_from(parts).is_err()
            {
                return Err(error!(
                    Count,
                    "{len} elements do not make {parts} equal parts: pass a divisor of the length"
                ));
            }
            // SAFETY: a vector's elements do not move with it, and no part is reached or freed while it is in flight.
            let operation = set_up(unsafe { lend_vec(&mut buffer) })?;
            Ok(Partitioned { comm: self.clone(), operation, buffer, parts })
        })
    }
}

impl<T: Element> Partitioned<T> {
    fn partitions(&self) -> &Partitions {
        self.operation.partitions().expect("it is partitioned")
    }

    /// Where the part `index` starts in the buffer, and its length.
    fn range(&self, index: usize) -> (usize, usize) {
        let len = self.buffer.len() / self.parts;
        (index * len, len)
    }

    fn start(&mut self) -> Result<()> {
        self.comm.call("round", || self.operation.start())
    }

    fn wait(&mut self) -> Result<()> {
        self.comm.call("round", || self.operation.wait(self.comm.runtime()).result().map(drop))
    }
}

impl<T: Element> PartitionedSend<T> {
    /// Sends the buffer once. `fill` gets its parts, with what they held before. Those that it has not
    /// [sent](Partition::send) leave when it returns, and then this waits for all.
    pub fn round<R>(&mut self, fill: impl FnOnce(Vec<Partition<'_, T>>) -> R) -> Result<R> {
        self.0.start()?;
        let (start, this) = (self.0.buffer.as_mut_ptr(), &self.0);
        let sent = Vec::from_iter((0..this.parts).map(|_| AtomicBool::new(false)));
        let part = |(index, is_sent)| {
            let (first, len) = this.range(index);
            // SAFETY: the parts do not overlap, and the engine reads one only once its `Partition` is given up.
            let elements = unsafe { slice::from_raw_parts_mut(start.add(first), len) }.into();
            Partition {
                elements,
                index,
                is_sent,
                comm: &this.comm,
                partitions: this.partitions(),
                borrow: PhantomData,
            }
        };
        let value = fill(sent.iter().enumerate().map(part).collect());
        let left = Vec::from_iter((0..this.parts).filter(|&index| !sent[index].load(Relaxed)));
        this.comm.call("round", || this.partitions().send(&left))?;
        self.0.wait().map(|()| value)
    }
}

impl<T> Partition<'_, T> {
    /// Lets this part leave.
    pub fn send(self) -> Result<()> {
        let Self { index, is_sent, comm, partitions, .. } = self;
        is_sent.store(true, Relaxed);
        comm.call("send", || partitions.send(&[index]))
    }
}

impl<T> Deref for Partition<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the part is this one's alone, for as long as it lives.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> DerefMut for Partition<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { self.elements.as_mut() }
    }
}

impl<T: Element> PartitionedRecv<T> {
    /// Receives the buffer once. `work` may use the parts that have arrived, and then this waits for the rest.
    pub fn round<R>(&mut self, work: impl FnOnce(&Arrivals<'_, T>) -> R) -> Result<R> {
        self.0.start()?;
        let value = work(&Arrivals(&self.0));
        self.0.wait().map(|()| value)
    }

    /// What the latest round has received. Fails if a panic has cut that round short.
    pub fn data(&self) -> Result<&[T]> {
        self.0
            .comm
            .call("data", || self.0.operation.require_inactive())
            .map(|()| &self.0.buffer[..])
    }
}

impl<T: Element> Arrivals<'_, T> {
    /// The part `index`, if it has arrived. It advances all operations.
    pub fn get(&self, index: usize) -> Result<Option<&[T]>> {
        let has_arrived =
            self.0.comm.call("is_ready", || self.0.partitions().has_arrived(index))?;
        let (first, len) = self.0.range(index);
        // SAFETY: the index was checked, and the engine writes no more to a part that has arrived.
        Ok(has_arrived
            .then(|| unsafe { slice::from_raw_parts(self.0.buffer.as_ptr().add(first), len) }))
    }
}

/// It is active here only after a panic in a round.
impl<T: Element> Drop for Partitioned<T> {
    fn drop(&mut self) {
        if let Some(request) = self.operation.take_active() {
            self.comm.runtime().detach_with(request, mem::take(&mut self.buffer));
        }
    }
}
