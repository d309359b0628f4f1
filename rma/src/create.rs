//! Making a window.
//!
//! The ranks exchange four things in turn: the sizes of their parts, a handle for each host's
//! shared mapping, who has mapped it, and their remote keys. The last is skipped if all parts are
//! mapped. Whether to use the NICs' atomics is settled in the first and the last.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::{io, ptr};

use serde::{Deserialize, Serialize};
use weft_core::{Error, Keys, Registration, Result, error};

use weft_transport::limits;
use weft_transport::shm::{Export, Mapping};

use crate::channel::WindowChannel;
use crate::control::ControlBlock;
use crate::nic_atomics::{NicAtomics, Preference, SendPart};
use crate::{Flavor, MappedPart, Shared, Target, Window};
use weft_comm::{Comm, Info};

/// Each rank's allocation begins on a new page, so that the rank's own first touch decides the NUMA
/// node.
const PAGE_BYTES: usize = 4 << 10;

/// What one rank brings to a window.
#[derive(Clone, Copy)]
pub enum WindowMemory {
    /// Memory that the program owns, as in `MPI_Win_create`.
    Given(*mut [u8]),
    /// This many bytes, which begin as zeros, as in `MPI_Win_allocate`.
    Allocated(usize),
    /// As `Allocated`, right after the bytes of the rank before. All ranks are on one host.
    Shared(usize),
    /// None until the program attaches some.
    Dynamic,
}

/// What each rank tells the others about its part.
#[derive(Serialize, Deserialize)]
struct PartInfo {
    flavor: Flavor,
    bytes: usize,
    unit_bytes: usize,
    host: u64,
    /// Whether the rank wants its part in one mapping with the others on its host.
    wants_mapping: bool,
    atomics: Preference,
    representation: u8,
}

/// Where the parts of some ranks lie in one mapping: all their control blocks first, and then their
/// memory.
struct MappingLayout {
    ranks: Vec<usize>,
    starts: Vec<usize>,
    bytes: usize,
}

impl WindowMemory {
    fn flavor(self) -> Flavor {
        match self {
            Self::Given(_) => Flavor::Created,
            Self::Allocated(_) => Flavor::Allocated,
            Self::Shared(_) => Flavor::Shared,
            Self::Dynamic => Flavor::Dynamic,
        }
    }

    fn bytes(self) -> usize {
        match self {
            Self::Given(memory) => memory.len(),
            Self::Allocated(bytes) | Self::Shared(bytes) => bytes,
            Self::Dynamic => 0,
        }
    }
}

impl Window {
    /// Makes a window of the `memory` of all ranks of `comm`. Displacements into this rank's part
    /// count `unit_bytes`. The `hints` can change its speed, but no result. If the call fails on any
    /// rank, it fails on all.
    ///
    /// # Safety
    /// Memory that is given stays valid until the window is dropped, and others may write it
    /// meanwhile.
    pub async unsafe fn new(
        comm: &Comm,
        memory: WindowMemory,
        unit_bytes: usize,
        hints: &Info,
    ) -> Result<Self> {
        comm.require_one_group()?;
        let (comm, flavor, rank) = (comm.dup(), memory.flavor(), comm.rank() as usize);
        let atomics = Preference::new(memory, unit_bytes, hints);
        let parts = Self::exchange_part_info(&comm, memory, unit_bytes, atomics).await?;
        let (mapped_here, _export) = Self::map_memory(&comm, &parts, flavor).await?;
        let are_mapped = comm
            .allgather_results(
                mapped_here.as_ref().map(|(it, _)| it.ranks.len() > 1).map_err(Clone::clone),
            )
            .await?;
        let (layout, mapping) = mapped_here?;

        let mut own = layout.mapped(rank, &mapping).expect("its own layout has this rank");
        if let WindowMemory::Given(given) = memory {
            own.start = given.cast();
        }
        let mapped = |other: usize| match flavor {
            Flavor::Dynamic => None,
            _ if other == rank => Some(own),
            _ => layout.mapped(other, &mapping).filter(|_| are_mapped[other]),
        };
        let mapped_parts = Vec::from_iter((0..parts.len()).map(mapped));
        // Having each other mapped is mutual and transitive, so all ranks agree on whether servers
        // are needed.
        let is_served = mapped_parts.iter().any(Option::is_none);

        let worker = comm.runtime().worker();
        let progress_thread = if is_served { worker.progress_thread() } else { Ok(None) };
        let registration = (is_served && memory.bytes() > 0).then(|| {
            let memory = ptr::slice_from_raw_parts_mut(own.start, memory.bytes());
            // SAFETY: the window deregisters the memory before it is unmapped or the caller's
            // promise ends.
            worker.with(|engine| unsafe { engine.register_memory(memory) })
        });
        let own_keys = registration.as_ref().map(Registration::keys).unwrap_or_default();
        let channel = WindowChannel { comm: comm.clone() };
        // On one host the CPUs are faster than any NIC. A link to another job would outlast its connection.
        let suits_nics = parts.iter().any(|it| it.host != parts[0].host) && !comm.spans_jobs();
        let wanted = Preference::combine(parts.iter().map(|it| it.atomics)).filter(|_| suits_nics);
        let (offer, atomic_region) = match wanted {
            Some(wanted) => {
                let part = SendPart(ptr::slice_from_raw_parts_mut(own.start, memory.bytes()));
                // SAFETY: as for the registration above.
                unsafe { NicAtomics::offer(&channel, wanted, part) }.await
            }
            None => (None, None),
        };
        let exchanged = match is_served {
            true => {
                comm.allgather_results(progress_thread.clone().map(|_| (own_keys, offer))).await
            }
            false => Ok(vec![(own_keys, None); parts.len()]),
        };
        let failure = exchanged.as_ref().err().cloned();
        let (keys, offers): (Vec<_>, Vec<_>) = exchanged.unwrap_or_default().into_iter().unzip();
        let nic_atomics = NicAtomics::agree(offers.into_iter());
        let target = |((part, mapped), keys): ((PartInfo, Option<MappedPart>), Keys)| {
            let PartInfo { bytes, unit_bytes, .. } = part;
            let mapped_for_atomics = mapped.filter(|_| nic_atomics.is_none());
            Target {
                bytes,
                unit_bytes,
                mapped,
                mapped_for_atomics,
                keys,
                target_access: AtomicU8::new(0),
            }
        };
        let shared = Arc::new(Shared {
            targets: parts.into_iter().zip(mapped_parts).zip(keys).map(target).collect(),
            channel,
            flavor,
            own,
            nic_atomics,
            attachments: Default::default(),
            outstanding: Default::default(),
            inbox: Default::default(),
            _mapping: mapping,
        });
        // The window is made even after a failure, since dropping it deregisters the memory.
        let window = Window {
            shared,
            epochs: Default::default(),
            registration,
            atomic_region,
            _progress_thread: progress_thread.unwrap_or_default(),
        };
        failure.map_or(Ok(()), Err)?;
        if is_served {
            window.shared.channel.worker().serve(Arc::clone(&window.shared).serve());
        }
        Ok(window)
    }

    async fn exchange_part_info(
        comm: &Comm,
        memory: WindowMemory,
        unit_bytes: usize,
        atomics: Preference,
    ) -> Result<Vec<PartInfo>> {
        let (maps, representation) =
            comm.worker().with(|it| (it.shares_memory(), it.representation().to_bits()));
        let wants_mapping = match memory {
            WindowMemory::Allocated(_) => maps,
            WindowMemory::Shared(_) => true,
            _ => false,
        };
        let (flavor, bytes, host) = (memory.flavor(), memory.bytes(), comm.host_id());
        let parts = comm
            .allgather_results(Ok(PartInfo {
                flavor,
                bytes,
                unit_bytes,
                host,
                wants_mapping,
                atomics,
                representation,
            }))
            .await?;
        if let Some(rank) = parts.iter().position(|it| it.flavor != parts[0].flavor) {
            return Err(error!(
                RmaFlavor,
                "rank {rank} makes another kind of window than rank 0: make the same call on all ranks"
            ));
        }
        if let Some(rank) = parts.iter().position(|it| it.representation != parts[0].representation)
        {
            let remedy = "make the window among hosts of one kind";
            return Err(error!(
                UnsupportedOperation,
                "rank {rank} stores numbers otherwise than rank 0: {remedy}"
            ));
        }
        match parts.iter().position(|it| it.host != parts[0].host) {
            Some(rank) if flavor == Flavor::Shared => Err(error!(
                RmaShared,
                "rank {rank} is not on the host of rank 0: split the communicator by MPI_COMM_TYPE_SHARED first"
            )),
            _ => Ok(parts),
        }
    }

    /// Maps the memory of all this host's ranks, or if that fails, of this rank alone. The outer
    /// error is on all ranks, and the inner one only here. The export must be kept until the next
    /// exchange has ended.
    async fn map_memory(
        comm: &Comm,
        parts: &[PartInfo],
        flavor: Flavor,
    ) -> Result<(Result<(MappingLayout, Mapping)>, Option<Export>)> {
        let rank = comm.rank() as usize;
        let alone = || {
            let layout = MappingLayout::new(vec![rank], parts, flavor)?;
            Mapping::private(layout.bytes)
                .map(|it| (layout, it))
                .map_err(|it| no_memory(parts[rank].bytes, it))
        };
        if parts.iter().all(|part| !part.wants_mapping) {
            return Ok((alone(), None));
        }
        let is_neighbour = |&it: &usize| {
            it == rank
                || parts[it].wants_mapping
                    && parts[rank].wants_mapping
                    && parts[it].host == parts[rank].host
        };
        let layout =
            MappingLayout::new((0..parts.len()).filter(is_neighbour).collect(), parts, flavor);
        let broker = comm.worker().with(|engine| engine.broker());
        let made = match &layout {
            Ok(layout) if layout.ranks.len() > 1 && layout.ranks[0] == rank => {
                match Mapping::shared(&broker, layout.bytes) {
                    Ok(made) => Ok(Some(made)),
                    Err(cause) if flavor == Flavor::Shared => Err(no_memory(layout.bytes, cause)),
                    // A resource limit that refuses one mapping for all ranks may still allow each
                    // rank its own.
                    Err(_) => Ok(None),
                }
            }
            layout => layout.as_ref().map(|_| None).map_err(Clone::clone),
        };
        let handle = made.as_ref().map(|it| it.as_ref().map(|it| it.1)).map_err(Clone::clone);
        let (handles, layout) = (comm.allgather_results(handle).await?, layout?);
        if let Some((mapping, _, export)) = made? {
            return Ok((Ok((layout, mapping)), Some(export)));
        }
        let is_lost = || comm.loss_of(layout.ranks[0] as u32).is_some();
        let attach = |handle| Mapping::attach(&broker, handle, is_lost);
        let mapped_here = match handles[layout.ranks[0]].map(attach) {
            Some(Ok(mapping)) => Ok((layout, mapping)),
            Some(Err(cause)) if flavor == Flavor::Shared => {
                Err(error!(RmaShared, "rank {rank} cannot map the memory of rank 0: {cause}"))
            }
            _ => alone(),
        };
        Ok((mapped_here, None))
    }
}

impl MappingLayout {
    fn new(ranks: Vec<usize>, parts: &[PartInfo], flavor: Flavor) -> Result<Self> {
        let mut end = (ranks.len() * size_of::<ControlBlock>()).next_multiple_of(PAGE_BYTES);
        let mut starts = Vec::with_capacity(ranks.len());
        for &rank in &ranks {
            starts.push(end);
            let bytes = match flavor {
                Flavor::Created | Flavor::Dynamic => Some(0),
                Flavor::Allocated => parts[rank].bytes.checked_next_multiple_of(PAGE_BYTES),
                Flavor::Shared => Some(parts[rank].bytes),
            };
            let next = bytes.and_then(|bytes| end.checked_add(bytes));
            end = next
                .ok_or_else(|| no_memory(parts[rank].bytes, io::ErrorKind::OutOfMemory.into()))?;
        }
        Ok(Self { ranks, starts, bytes: end })
    }

    fn mapped(&self, rank: usize, mapping: &Mapping) -> Option<MappedPart> {
        let at = self.ranks.binary_search(&rank).ok()?;
        let control = mapping.start().cast::<ControlBlock>().wrapping_add(at);
        Some(MappedPart { control, start: mapping.start().wrapping_add(self.starts[at]) })
    }
}

fn no_memory(bytes: usize, cause: io::Error) -> Error {
    let remedy = limits::remedy(&cause).map(|it| format!(", or {it}")).unwrap_or_default();
    error!(
        NoMem,
        "{bytes} bytes could not be allocated for the window: {cause}; ask for fewer{remedy}"
    )
}
