//! Host memory for a device's copies.
//!
//! The memory is weft's own, and the driver only locks it. Memory that the driver had allocated would vanish if the
//! program reset its device.

use std::sync::Arc;

use memmap2::{MmapOptions, MmapRaw};
use parking_lot::Mutex;
use weft_error::{Result, error};

use crate::Device;

const LEAST_BYTES: usize = 4 << 10;
/// The blocks of messages are no longer than this.
const SHORT_BYTES: usize = 2 << 20;
/// A longer block is not kept.
const MOST_KEPT_BYTES: usize = 128 << 20;
/// What short and long blocks may each keep, so that a long collective cannot take the messages' room.
const MOST_SPARE_BYTES: [usize; 2] = [64 << 20, 256 << 20];

/// The pinned blocks that are not in use. The length of each is a power of two.
#[derive(Default)]
pub(crate) struct Spares([Mutex<SpareBlocks>; 2]);

#[derive(Default)]
struct SpareBlocks {
    by_power: [Vec<MmapRaw>; MOST_KEPT_BYTES.ilog2() as usize + 1],
    bytes: usize,
}

/// A block of host memory with unspecified contents. It must outlive the copies that use it.
pub struct Pinned {
    /// `None` only while it is dropped.
    memory: Option<MmapRaw>,
    /// `None` if the memory could not be pinned. Its copies then block, and are slower.
    device: Option<Arc<Device>>,
}

impl Pinned {
    /// A block of `bytes` or more.
    pub fn new(device: &Arc<Device>, bytes: usize) -> Result<Self> {
        let is_kept = bytes <= MOST_KEPT_BYTES;
        let len = if is_kept { bytes.max(LEAST_BYTES).next_power_of_two() } else { bytes };
        if let Some(memory) = is_kept.then(|| device.spares.take(len)).flatten() {
            return Ok(Self { memory: Some(memory), device: Some(Arc::clone(device)) });
        }
        let memory = MmapRaw::from(MmapOptions::new().len(len).map_anon().map_err(|cause| {
            let remedy = "move the data in smaller parts";
            error!(NoMem, "no host memory is left to stage {bytes} bytes: {cause}; {remedy}")
        })?);
        let whole = std::ptr::slice_from_raw_parts_mut(memory.as_mut_ptr(), len);
        // SAFETY: the block is unpinned before it is unmapped.
        let is_pinned = unsafe { device.context.pin(whole) };
        Ok(Self { memory: Some(memory), device: is_pinned.then(|| Arc::clone(device)) })
    }

    /// Its first byte.
    pub fn start(&self) -> *mut u8 {
        self.memory.as_ref().expect("it is not being dropped").as_mut_ptr()
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let Some((memory, device)) = self.memory.take().zip(self.device.as_ref()) else { return };
        for surplus in device.spares.keep(memory) {
            // SAFETY: it was pinned, and its copies have ended.
            unsafe { device.context.unpin(surplus.as_mut_ptr()) };
        }
    }
}

impl Spares {
    fn take(&self, len: usize) -> Option<MmapRaw> {
        let spares = &mut *self.0[usize::from(len > SHORT_BYTES)].lock();
        spares.by_power[len.ilog2() as usize].pop().inspect(|_| spares.bytes -= len)
    }

    /// Returns the blocks for which there is then no room. Those of other lengths go first, as they are used no more.
    fn keep(&self, memory: MmapRaw) -> Vec<MmapRaw> {
        if memory.len() > MOST_KEPT_BYTES {
            return vec![memory];
        }
        let (class, own) = (usize::from(memory.len() > SHORT_BYTES), memory.len().ilog2() as usize);
        let (spares, mut surplus) = (&mut *self.0[class].lock(), Vec::new());
        spares.bytes += memory.len();
        spares.by_power[own].push(memory);
        while spares.bytes > MOST_SPARE_BYTES[class] {
            let is_other = |&power: &usize| power != own && !spares.by_power[power].is_empty();
            let power = (0..spares.by_power.len()).rfind(is_other).unwrap_or(own);
            surplus.extend(spares.by_power[power].pop());
            spares.bytes -= 1 << power;
        }
        surplus
    }
}

/// Keeps memory pinned that something else owns.
pub struct Pin {
    start: usize,
    device: Arc<Device>,
}

impl Pin {
    /// `None` if the driver refuses.
    ///
    /// # Safety
    /// `memory` outlives the result, and that outlives the copies which use the memory.
    pub unsafe fn new(device: &Arc<Device>, memory: *mut [u8]) -> Option<Self> {
        // SAFETY: the caller makes the same promise.
        let is_pinned = unsafe { device.context.pin(memory) };
        is_pinned.then(|| Self { start: memory.expose_provenance(), device: Arc::clone(device) })
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        // SAFETY: it was pinned, and its copies have ended.
        unsafe { self.device.context.unpin(std::ptr::with_exposed_provenance_mut(self.start)) };
    }
}
