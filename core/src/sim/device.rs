//! A simulated device. The CPU faults if it touches the device's memory, and copies end late.

use std::cell::UnsafeCell;
use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use weft_gpu::{Allocation, Context, Copying, Device, Lane, Rows};
use weft_transport::sim::DEVICE_BIT;

use super::{Network, Process};
use crate::{Buffer, Data, Datatype, PeerId, Result, error};

const COPY_NS: u64 = 700;

/// A simulated rank's device.
pub struct SimulatedDevice {
    device: Arc<Device>,
    queue: Arc<Mutex<Queue>>,
}

/// Memory on a [`SimulatedDevice`].
pub struct DeviceMemory {
    bytes: Box<[UnsafeCell<u8>]>,
    allocation: Allocation,
}

struct Queue {
    rank: PeerId,
    network: Arc<Network>,
    /// Each with the time at which it ends.
    copies: VecDeque<(u64, Vec<Rows>)>,
    ended: u64,
    allocations: u64,
    /// The number of the first copy that fails. All later ones do too.
    first_failure: u64,
}

impl SimulatedDevice {
    /// A device for `process`.
    pub fn new(process: &Process) -> Self {
        let queue = Arc::new(Mutex::new(Queue {
            rank: process.rank,
            network: Arc::clone(&process.network),
            copies: VecDeque::new(),
            ended: 0,
            allocations: 0,
            first_failure: u64::MAX,
        }));
        let context = Box::new(SimulatedContext(Arc::clone(&queue)));
        Self { device: Device::in_address_space(context, 0, process.rank.into()), queue }
    }

    /// Memory that holds `bytes`. Other ranks can map two of every three allocations.
    pub fn allocate(&self, bytes: &[u8]) -> DeviceMemory {
        let bytes: Box<[_]> = bytes.iter().copied().map(UnsafeCell::new).collect();
        let start = bytes.as_ptr().expose_provenance() | DEVICE_BIT;
        let allocations = &mut self.queue.lock().allocations;
        *allocations += 1;
        let allocation = Allocation {
            device: Arc::clone(&self.device),
            addresses: start..start + bytes.len(),
            id: *allocations,
            is_open_ended: false,
            is_exportable: !allocations.is_multiple_of(3),
            is_managed: false,
        };
        DeviceMemory { bytes, allocation }
    }

    /// Makes every copy fail after the first `copies`.
    pub fn fail_after(&self, copies: u64) {
        self.queue.lock().first_failure = copies + 1;
    }
}

impl DeviceMemory {
    /// The `count` elements of `datatype` at its start.
    ///
    /// # Safety
    /// They lie within this memory, which outlives the operation that is given the buffer.
    pub unsafe fn buffer(&self, count: usize, datatype: Datatype) -> Buffer {
        let start = std::ptr::without_provenance(self.allocation.addresses.start);
        // SAFETY: the caller vouches for the elements, and only the device copies them.
        let data = unsafe { Data::from_raw(start, count, datatype) };
        data.expect("the elements exist").buffer().on_device(self.allocation.clone())
    }

    /// What the memory holds now. It is then spoilt, so that a late copy from it would show.
    pub fn take(&mut self) -> Vec<u8> {
        self.bytes.iter_mut().map(|byte| std::mem::replace(byte.get_mut(), 0xee)).collect()
    }
}

struct SimulatedContext(Arc<Mutex<Queue>>);

impl Context for SimulatedContext {
    unsafe fn start(&self, _: Lane, rows: &[Rows]) -> Result<Box<dyn Copying>> {
        let queue = &mut *self.0.lock();
        let delay_ns = COPY_NS * (queue.copies.len() as u64 + 1);
        queue.copies.push_back((queue.network.schedule_turn(queue.rank, delay_ns), rows.into()));
        let number = queue.ended + queue.copies.len() as u64;
        Ok(Box::new(SimulatedCopy { queue: Arc::clone(&self.0), number }))
    }

    fn make_current(&self, work: &mut dyn FnMut()) -> Result<()> {
        work();
        Ok(())
    }

    unsafe fn pin(&self, _: *mut [u8]) -> bool {
        true
    }

    unsafe fn unpin(&self, _: *mut u8) {}

    fn allocation_id(&self, _: usize) -> Option<u64> {
        None
    }

    fn export(&self, start: usize) -> Result<Vec<u8>> {
        Ok(start.to_ne_bytes().into())
    }

    fn import(&self, handle: &[u8]) -> Result<usize> {
        Ok(usize::from_ne_bytes(handle.try_into().expect("it was exported here")))
    }

    unsafe fn close(&self, _: usize) {}
}

struct SimulatedCopy {
    queue: Arc<Mutex<Queue>>,
    number: u64,
}

impl Copying for SimulatedCopy {
    /// Bytes move at the end of a copy, when a buffer released too early would do most harm.
    fn poll(&mut self) -> Option<Result<()>> {
        let queue = &mut *self.queue.lock();
        let now_ns = queue.network.now_ns();
        while let Some((_, rows)) = queue.copies.pop_front_if(|(end_ns, _)| *end_ns <= now_ns) {
            queue.ended += 1;
            for rows in rows.into_iter().filter(|_| queue.ended < queue.first_failure) {
                for ends in rows.each() {
                    let [from, to] = ends
                        .map(|it| std::ptr::with_exposed_provenance_mut::<u8>(it & !DEVICE_BIT));
                    // SAFETY: both ends were lent until now.
                    unsafe { to.copy_from_nonoverlapping(from, rows.len) };
                }
            }
        }
        (self.number <= queue.ended).then(|| match self.number < queue.first_failure {
            true => Ok(()),
            false => Err(error!(Other, "the simulated device has failed")),
        })
    }

    fn wait(&mut self) -> Result<()> {
        unreachable!("a simulated rank does not block")
    }
}
