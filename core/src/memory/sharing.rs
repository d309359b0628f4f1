//! The device memory and the pinned blocks that a worker shares with the other processes of its host.
//!
//! Mapping either takes about a millisecond, so mappings are kept. A peer's allocation is known by its id, which a later
//! allocation at the same address does not have. But a mapping also keeps the memory of an allocation that has been freed.
//! So an exporter looks for freed ones whenever it exports a new one, and its offers name the latest of those. A peer
//! that has missed some closes all that it has mapped.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Deref;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weft_gpu::{Allocation, Device, Pin};
use weft_transport::shm::{Broker, Export, Mapping, MappingHandle};

use super::Buffer;
use crate::PeerId;

/// With more exports than this, all are withdrawn.
const MOST_EXPORTS: usize = 1024;
/// An offer names so many withdrawn exports.
const MOST_NAMED: usize = 16;
/// A NIC that has refused device memory so often in a row is not asked again.
const MOST_REFUSALS: usize = 8;
/// The length of a shared block.
pub const SHARED_BLOCK_BYTES: usize = 2 << 20;
/// Each takes a descriptor.
const MOST_SHARED_BLOCKS: usize = 32;

#[derive(Default)]
pub struct Sharing {
    /// By id. The handle is `None` if the driver has refused one.
    exports: BTreeMap<u64, (Allocation, Option<Vec<u8>>)>,
    withdrawn: Withdrawn,
    peers: HashMap<PeerId, Imports>,
    free_blocks: Arc<Mutex<Vec<OwnBlock>>>,
    blocks: usize,
    pub nic: NicRefusals,
}

/// The exports that have been withdrawn: how many, and the ids of the latest, newest first.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Withdrawn {
    count: usize,
    latest: VecDeque<u64>,
}

/// The device memory that the NIC has refused.
#[derive(Default)]
pub struct NicRefusals {
    allocations: HashSet<u64>,
    in_a_row: usize,
}

impl NicRefusals {
    pub fn is_worth_asking(&self) -> bool {
        self.in_a_row < MOST_REFUSALS
    }

    pub fn has_refused(&self, allocation: &Allocation) -> bool {
        self.allocations.contains(&allocation.id)
    }

    /// Notes how a use of device memory has ended. `None` stands for a peer's.
    pub fn note(&mut self, allocation: Option<&Allocation>, is_accepted: bool) {
        self.in_a_row = if is_accepted { 0 } else { self.in_a_row + 1 };
        if self.allocations.len() >= MOST_EXPORTS {
            self.allocations.clear();
        }
        self.allocations.extend(allocation.filter(|_| !is_accepted).map(|it| it.id));
    }
}

/// Where a buffer with no gaps lies on its process's device.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    address_space: u64,
    address: usize,
    withdrawn: Withdrawn,
    /// The id, the start and the handle of its allocation, if another process can map that.
    export: Option<(u64, usize, Vec<u8>)>,
}

/// What has been mapped of one peer. `None` stands for a refusal, which is not asked for again.
#[derive(Default)]
struct Imports {
    /// How many of the peer's exports are known to be withdrawn.
    withdrawn: usize,
    /// By the allocation's id, and the address of the device that has mapped it.
    allocations: HashMap<(u64, usize), Option<Arc<Import>>>,
    blocks: HashMap<usize, Option<Arc<PinnedMapping>>>,
}

/// A peer's allocation, mapped until this is dropped.
pub struct Import {
    device: Arc<Device>,
    start: usize,
}

impl Drop for Import {
    fn drop(&mut self) {
        // SAFETY: each copy holds the import until it has ended.
        unsafe { self.device.context.close(self.start) };
    }
}

/// Shared memory, pinned if a device is to copy it.
pub struct PinnedMapping {
    /// It is dropped first.
    pin: Mutex<Option<Pin>>,
    mapping: Mapping,
}

impl PinnedMapping {
    fn new(mapping: Mapping) -> Self {
        Self { pin: Mutex::default(), mapping }
    }

    pub fn start(&self) -> *mut u8 {
        self.mapping.start()
    }

    pub fn bytes(&self) -> usize {
        self.mapping.bytes()
    }

    /// Pins it, unless it is pinned. That holds for every device.
    pub fn pin_for(&self, device: &Arc<Device>) {
        let (mut pin, memory) =
            (self.pin.lock(), std::ptr::slice_from_raw_parts_mut(self.start(), self.bytes()));
        if pin.is_none() {
            // SAFETY: the pin is dropped before the mapping, and each copy holds both.
            *pin = unsafe { Pin::new(device, memory) };
        }
    }
}

/// How a peer maps a [`SharedBlock`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct BlockHandle {
    index: usize,
    mapping: MappingHandle,
}

struct OwnBlock {
    memory: PinnedMapping,
    handle: BlockHandle,
    _export: Export,
}

/// A pinned block that the processes of this host can map. It serves another message once it is dropped.
pub struct SharedBlock {
    /// `None` only while it is dropped.
    block: Option<OwnBlock>,
    free_blocks: Arc<Mutex<Vec<OwnBlock>>>,
}

impl SharedBlock {
    pub fn handle(&self) -> BlockHandle {
        self.block.as_ref().expect("it is not being dropped").handle
    }
}

impl Deref for SharedBlock {
    type Target = PinnedMapping;

    fn deref(&self) -> &PinnedMapping {
        &self.block.as_ref().expect("it is not being dropped").memory
    }
}

impl Drop for SharedBlock {
    fn drop(&mut self) {
        self.free_blocks.lock().extend(self.block.take());
    }
}

impl Sharing {
    /// `None` unless `data` is on a device, and has no gaps.
    pub fn offer(&mut self, data: &Buffer) -> Option<Offer> {
        let (address, allocation) = (data.device_memory()?.addr(), data.allocation()?);
        let handle = allocation.is_exportable.then(|| self.export(allocation)).flatten();
        let export = handle.map(|handle| (allocation.id, allocation.addresses.start, handle));
        let address_space = allocation.device.address_space;
        Some(Offer { address_space, address, withdrawn: self.withdrawn.clone(), export })
    }

    fn export(&mut self, allocation: &Allocation) -> Option<Vec<u8>> {
        if let Some((_, handle)) = self.exports.get(&allocation.id) {
            return handle.clone();
        }
        let is_full = self.exports.len() >= MOST_EXPORTS;
        let is_withdrawn = |&id: &u64, (it, _): &mut (Allocation, _)| {
            is_full || it.device.context.allocation_id(it.addresses.start) != Some(id)
        };
        for (id, _) in self.exports.extract_if(.., is_withdrawn) {
            self.withdrawn.count += 1;
            self.withdrawn.latest.push_front(id);
            self.withdrawn.latest.truncate(MOST_NAMED);
        }
        let handle = allocation.device.context.export(allocation.addresses.start);
        let handle = handle.inspect_err(note_refusal).ok();
        self.exports.insert(allocation.id, (allocation.clone(), handle.clone()));
        handle
    }

    /// The address at which `device` finds what `peer` offers, and what keeps it there.
    pub fn open(
        &mut self,
        peer: PeerId,
        offer: &Offer,
        device: &Arc<Device>,
    ) -> Option<(usize, Option<Arc<Import>>)> {
        if offer.address_space == device.address_space {
            return Some((offer.address, None));
        }
        let imports = self.peers.entry(peer).or_default();
        let Withdrawn { count, latest } = &offer.withdrawn;
        if let news @ 1.. = count.saturating_sub(imports.withdrawn) {
            imports.withdrawn = *count;
            imports.allocations.retain(|(id, _), _| news <= latest.len() && !latest.contains(id));
        }
        let (id, start, handle) = offer.export.as_ref()?;
        let open = || {
            let start = device.context.import(handle).inspect_err(note_refusal).ok()?;
            Some(Arc::new(Import { device: Arc::clone(device), start }))
        };
        let import = imports.allocations.entry((*id, Arc::as_ptr(device).addr()));
        let import = import.or_insert_with(open).clone()?;
        Some((import.start + offer.address.checked_sub(*start)?, Some(import)))
    }

    /// `None` if all are in use, or no more can be made.
    pub fn take_block(&mut self, broker: &Broker, device: &Arc<Device>) -> Option<SharedBlock> {
        let free = self.free_blocks.lock().pop();
        let block = free.or_else(|| {
            let index = Some(self.blocks).filter(|&it| it < MOST_SHARED_BLOCKS)?;
            let (memory, mapping, _export) = Mapping::shared(broker, SHARED_BLOCK_BYTES).ok()?;
            self.blocks += 1;
            let (memory, handle) = (PinnedMapping::new(memory), BlockHandle { index, mapping });
            Some(OwnBlock { memory, handle, _export })
        })?;
        block.memory.pin_for(device);
        Some(SharedBlock { block: Some(block), free_blocks: Arc::clone(&self.free_blocks) })
    }

    /// Maps a block of `peer`'s. It gives up on a peer that does not answer, since this runs inside the engine.
    pub fn attach(
        &mut self,
        broker: &Broker,
        peer: PeerId,
        handle: BlockHandle,
    ) -> Option<Arc<PinnedMapping>> {
        let attach = || {
            let mapping = Mapping::attach(broker, handle.mapping, || true).ok()?;
            Some(Arc::new(PinnedMapping::new(mapping)))
        };
        self.peers
            .entry(peer)
            .or_default()
            .blocks
            .entry(handle.index)
            .or_insert_with(attach)
            .clone()
    }

    pub fn forget(&mut self, peer: PeerId) {
        self.peers.remove(&peer);
    }
}

fn note_refusal(error: &crate::Error) {
    weft_log::info!("device memory is not shared, and goes through the host: {error}");
}
