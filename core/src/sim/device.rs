//! A simulated device. The CPU faults if it touches the device's memory, and copies end late.

use std::cell::UnsafeCell;
use std::collections::VecDeque;
use std::sync::Arc;

use super::Network;
use crate::memory::{Device, DeviceCopy};
use crate::{Buffer, Data, Datatype, PeerId};

/// A device address is a host address with this bit set, which no mapping has.
const DEVICE_BIT: usize = 1 << 55;
const COPY_NS: u64 = 700;

/// Memory on a simulated rank's device.
pub struct DeviceMemory(Box<[UnsafeCell<u8>]>);

impl DeviceMemory {
    /// Memory that holds `bytes`.
    pub fn new(bytes: &[u8]) -> Self {
        Self(bytes.iter().copied().map(UnsafeCell::new).collect())
    }

    /// The `count` elements of `datatype` at its start.
    ///
    /// # Safety
    /// They lie within this memory, which outlives the operation that is given the buffer.
    pub unsafe fn buffer(&self, count: usize, datatype: Datatype) -> Buffer {
        let start = UnsafeCell::raw_get(self.0.as_ptr()).map_addr(|address| address | DEVICE_BIT);
        // SAFETY: the caller vouches for the elements, and only the device copies them.
        let data = unsafe { Data::from_raw(start, count, datatype) };
        data.expect("the elements exist").buffer().on_device()
    }

    /// What the memory holds now. It is then spoilt, so that a late copy from it would show.
    pub fn take(&mut self) -> Vec<u8> {
        self.0.iter_mut().map(|byte| std::mem::replace(byte.get_mut(), 0xee)).collect()
    }
}

pub(super) struct SimulatedDevice {
    rank: PeerId,
    network: Arc<Network>,
    /// Each with the time at which it ends.
    copies: VecDeque<(u64, DeviceCopy)>,
    ended: u64,
}

// SAFETY: whoever started a copy vouched for its memory, on whichever thread makes progress.
unsafe impl Send for SimulatedDevice {}

impl SimulatedDevice {
    pub fn new(rank: PeerId, network: Arc<Network>) -> Self {
        Self { rank, network, copies: VecDeque::new(), ended: 0 }
    }
}

impl Device for SimulatedDevice {
    unsafe fn start(&mut self, copy: DeviceCopy) {
        let delay_ns = COPY_NS * (self.copies.len() as u64 + 1);
        self.copies.push_back((self.network.schedule_turn(self.rank, delay_ns), copy));
    }

    /// Bytes move at the end of a copy, when a buffer released too early would do most harm.
    fn ended(&mut self) -> u64 {
        let now_ns = self.network.now_ns();
        while let Some((_, copy)) = self.copies.pop_front_if(|(end_ns, _)| *end_ns <= now_ns) {
            let (base, mut host) = (copy.base.map_addr(|address| address & !DEVICE_BIT), copy.host);
            for (offset, len) in
                copy.stripes.iter().flat_map(|it| it.offsets().map(|at| (at, it.len)))
            {
                let device = base.wrapping_offset(offset);
                let (from, to) = if copy.is_to_host { (device, host) } else { (host, device) };
                // SAFETY: both ends were lent until now.
                unsafe { to.copy_from_nonoverlapping(from, len) };
                host = host.wrapping_add(len);
            }
            self.ended += 1;
        }
        self.ended
    }
}
