//! Memory that the ranks of a host read and write directly, with no message.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weft_transport::limits;
use weft_transport::shm::{Export, Mapping, MappingHandle};

use crate::datatype::Representation;
use crate::sim::Lines;
use crate::{PeerId, Worker};

/// Under `ulimit -v`, one mapping may take the limit divided by this, so that the program keeps most of it.
const PARTS_OF_ADDRESS_SPACE: u64 = 256;

/// Zeroed memory that several ranks have mapped. It lasts until the last has dropped it.
pub struct HostMemory {
    mapping: Arc<Mapping>,
    export: Option<Export>,
    pub(crate) lines: Option<Arc<Lines>>,
}

/// What another rank of the host needs to [attach](HostMemory::attach) the memory.
#[derive(Serialize, Deserialize)]
struct Handle {
    /// Ranks that store numbers in different ways cannot read each other's.
    representation: u8,
    source: Source,
}

#[derive(Serialize, Deserialize)]
enum Source {
    Process(MappingHandle),
    Simulation(u64),
}

impl HostMemory {
    /// Room for a handle. Zeros are no handle.
    pub const HANDLE_BYTES: usize = 128;

    /// Makes `len` bytes, and writes their `handle`. `None` if the process cannot have them.
    pub fn create(
        worker: &Worker,
        len: usize,
        handle: &mut [u8; Self::HANDLE_BYTES],
    ) -> Option<Self> {
        let (memory, source) = match worker.simulated_cpu() {
            Some(cpu) => {
                let (mapping, lines, key) = cpu.create(len)?;
                (Self { mapping, export: None, lines }, Source::Simulation(key))
            }
            None if !fits_address_space(len) => return None,
            None => {
                let shared = Mapping::shared(&worker.with(|engine| engine.broker()), len);
                let (mapping, handle, export) = shared.ok()?;
                (Self::native(mapping, Some(export)), Source::Process(handle))
            }
        };
        let representation = worker.with(|engine| engine.representation().to_bits());
        postcard::to_slice(&Some(Handle { representation, source }), handle)
            .expect("a handle is short");
        Some(memory)
    }

    /// Maps the `len` bytes that `owner` has made. `None` if that is not possible.
    pub fn attach(worker: &Worker, owner: PeerId, len: usize, handle: &[u8]) -> Option<Self> {
        let handle: Handle = postcard::from_bytes::<Option<_>>(handle).ok()??;
        let (broker, own): (_, Representation) =
            worker.with(|engine| (engine.broker(), engine.representation()));
        let memory = match handle.source {
            _ if handle.representation != own.to_bits() => return None,
            Source::Simulation(key) => {
                let (mapping, lines) = worker.simulated_cpu()?.attach(key)?;
                Self { mapping, export: None, lines }
            }
            Source::Process(_) if !fits_address_space(len) => return None,
            Source::Process(handle) => {
                let is_lost = || worker.with(|engine| engine.loss_of(Some(owner)).is_some());
                Self::native(Mapping::attach(&broker, handle, is_lost).ok()?, None)
            }
        };
        (memory.mapping.bytes() == len).then_some(memory)
    }

    fn native(mapping: Mapping, export: Option<Export>) -> Self {
        mapping.leave_out_of_dumps();
        Self { mapping: Arc::new(mapping), export, lines: None }
    }

    /// Lets no further rank attach, and frees the descriptor that served them.
    pub fn stop_sharing(&mut self) {
        self.export = None;
    }

    /// The memory's first byte, which starts a page.
    #[inline(always)]
    pub fn start(&self) -> *mut u8 {
        self.mapping.start()
    }
}

fn fits_address_space(len: usize) -> bool {
    limits::address_space_bytes().is_none_or(|limit| len as u64 <= limit / PARTS_OF_ADDRESS_SPACE)
}
