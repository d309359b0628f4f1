//! Making a window.
//!
//! All ranks first check that they make the same window. The ranks of each host then exchange three things in
//! turn: the sizes of their parts, a handle for their shared mapping, and who has mapped it. Unless all parts are
//! mapped, they exchange their remote keys too, and all ranks settle whether to use the NICs' atomics. A rank learns
//! nothing here about any one rank of another host.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::{io, ptr};

use serde::{Deserialize, Serialize};
use weft_collectives::{Coll, Subgroup};
use weft_core::{Error, Registration, Result, error};

use weft_transport::limits;
use weft_transport::shm::{Export, Mapping};

use crate::channel::WindowChannel;
use crate::control::ControlBlock;
use crate::nic_atomics::{NicAtomics, Preference, SendPart};
use crate::on_device::is_on_device;
use crate::stream::{Streams, Surroundings};
use crate::targets::{Description, PartSize, Target, Targets};
use crate::{Flavor, MappedControl, MappedPart, Shared, Window};
use weft_comm::summary::{Common, allgather_results, summarize_results};
use weft_comm::{Comm, Info};

/// Each rank's allocation begins on a new page, so that the rank's own first touch decides the NUMA
/// node. On Arm, Linux may have pages of up to 64 KiB.
const PAGE_BYTES: usize = if cfg!(target_arch = "aarch64") { 64 << 10 } else { 4 << 10 };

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

/// What all ranks learn of each other.
#[derive(Serialize, Deserialize)]
struct Overview {
    flavor: Common<Flavor>,
    representation: Common<u8>,
    host: Common<u64>,
    size: Common<PartSize>,
    atomics: Preference,
    is_on_devices: bool,
}

/// What each rank tells the others of its host about its part.
#[derive(Serialize, Deserialize)]
struct PartInfo {
    bytes: usize,
    /// The rank's host, if it wants its part in one mapping with the others there. In a window that spans jobs, the
    /// ranks of all hosts tell each other.
    mapping_host: Option<u64>,
}

/// Where the parts of some ranks lie in one mapping: all their control blocks first, then their streams' claims,
/// and then their memory. The ranks are numbered among those of the host.
struct MappingLayout {
    ranks: Vec<usize>,
    claims_per_rank: usize,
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
        let (comm, flavor) = (comm.dup(), memory.flavor());
        let (all, near) = (comm.next_coll(), Subgroup::near(comm.team()));
        let (host, rank) = (all.among(&near), near.rank);
        let size = PartSize { bytes: memory.bytes(), unit_bytes };
        let located = match memory {
            WindowMemory::Given(memory) => is_on_device(memory),
            _ => Ok(false),
        };
        let is_on_device = located == Ok(true);
        let atomics =
            if is_on_device { Preference::Cpu } else { Preference::new(memory, unit_bytes, hints) };
        let overview = Overview::exchange((&comm, &all), flavor, size, atomics, located).await?;

        let wants_mapping = match flavor {
            Flavor::Allocated | Flavor::Created => {
                comm.worker().with(|engine| engine.shares_memory())
            }
            _ => flavor == Flavor::Shared,
        };
        let part =
            PartInfo { bytes: size.bytes, mapping_host: wants_mapping.then(|| comm.host_id()) };
        let parts = allgather_results(&host, Ok(part)).await?;
        let (mapped_here, _export) = Self::map_memory(&comm, (&host, &near), &parts, flavor).await;
        let is_mapped =
            mapped_here.as_ref().map(|(it, _)| (it.ranks.len() > 1, size)).map_err(Clone::clone);
        let mut on_host = allgather_results(&host, is_mapped).await;
        if near.size < all.size() {
            let outcome = on_host.as_ref().map(|_| ()).map_err(Clone::clone);
            on_host = summarize_results(&all, outcome, |(), ()| ()).await.and(on_host);
        }
        let (on_host, (layout, mapping)) = (on_host?, mapped_here?);

        let mut own = layout.mapped(rank, &mapping).expect("its own layout has this rank");
        if let WindowMemory::Given(given) = memory {
            own.start = given.cast();
        }
        let mapped = |other: usize| match flavor {
            Flavor::Dynamic => None,
            _ if other == rank => Some(own).filter(|_| !is_on_device),
            Flavor::Created => None,
            _ => layout.mapped(other, &mapping).filter(|_| on_host[other].0),
        };
        let control = |other: usize| {
            let is_shared = flavor != Flavor::Dynamic && (other == rank || on_host[other].0);
            layout.control(other, &mapping).filter(|_| is_shared)
        };
        let mapped_parts = Vec::from_iter((0..parts.len()).map(mapped));
        // Having each other mapped is mutual and transitive, so all ranks agree on whether servers
        // are needed.
        let is_served = near.size < all.size()
            || overview.is_on_devices
            || mapped_parts.iter().any(Option::is_none);

        let worker = comm.runtime().worker();
        let progress_thread = if is_served { worker.progress_thread() } else { Ok(None) };
        let registration = (is_served && memory.bytes() > 0 && !is_on_device).then(|| {
            let memory = ptr::slice_from_raw_parts_mut(own.start, memory.bytes());
            // SAFETY: the window deregisters the memory before it is unmapped or the caller's
            // promise ends.
            worker.with(|engine| unsafe { engine.register_memory(memory) })
        });
        let keys = registration.as_ref().map(Registration::keys).unwrap_or_default();
        let channel = WindowChannel { comm: comm.clone() };
        // On one host the CPUs are faster than any NIC. A link to another job would outlast its connection.
        let suits_nics = overview.host.other.is_some() && !comm.spans_jobs();
        let wanted = overview.atomics.word_sizes().filter(|_| suits_nics);
        let (offer, atomic_region) = match wanted {
            Some(wanted) => {
                let part = SendPart(ptr::slice_from_raw_parts_mut(own.start, memory.bytes()));
                // SAFETY: as for the registration above.
                unsafe { NicAtomics::offer(&channel, wanted, part) }.await
            }
            None => (None, None),
        };
        // A packet may come as soon as any rank has left the last exchange.
        if is_served {
            let streams = Streams::new(Surroundings {
                context: channel.stream_context(),
                rank: comm.rank(),
                peers: comm.peers().clone(),
                own,
                claims: layout
                    .control(rank, &mapping)
                    .expect("its own layout has this rank")
                    .claims,
                is_oversubscribed: worker.is_oversubscribed(),
            });
            worker.with(|engine| engine.add_service(channel.stream_context(), Box::new(streams)));
        }
        let (offer, atomic_key) = offer.unzip();
        let description = Description { size, keys, atomic_key: atomic_key.unwrap_or_default() };
        let exchanged = match is_served {
            true => {
                let descriptions = allgather_results(&host, Ok(description)).await;
                let offer = descriptions
                    .as_ref()
                    .map_err(Clone::clone)
                    .and(progress_thread.clone())
                    .map(|_| offer);
                let agreed = summarize_results(&all, offer, NicAtomics::agree).await;
                agreed.and_then(|it| Ok((descriptions?, it)))
            }
            false => Ok(Default::default()),
        };
        let failure = exchanged.as_ref().err().cloned();
        let (descriptions, nic_atomics) = exchanged.unwrap_or_default();
        let mut descriptions = descriptions.into_iter();
        let target = |(other, mapped): (usize, Option<MappedPart>)| {
            let target = Target {
                size: on_host[other].1,
                has_size: true,
                mapped,
                control: control(other),
                mapped_for_atomics: mapped.filter(|_| nic_atomics.is_none()),
                description: descriptions.next().map(Into::into).unwrap_or_default(),
                ..Target::default()
            };
            (near.team_rank(other), target)
        };
        let targets = mapped_parts.into_iter().enumerate().map(target).collect();
        let shared = Arc::new(Shared {
            targets: Targets::new(targets, overview.size.value()),
            all_locks: Default::default(),
            awaited_locks: Default::default(),
            channel,
            flavor,
            own,
            is_served,
            is_on_devices: overview.is_on_devices,
            has_device_memory: is_on_device.into(),
            index_in_mapping: layout.ranks.partition_point(|&it| it < rank) as u32,
            nic_atomics,
            attachments: Default::default(),
            outstanding: Default::default(),
            inbox: Default::default(),
            _mapping: mapping,
        });
        shared.channel.comm.explain_by(Arc::downgrade(&shared) as _);
        // The window is made even after a failure, since dropping it deregisters the memory.
        let window = Window {
            is_instrumented: shared.channel.comm.is_instrumented(),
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

    /// Maps the memory of all this host's ranks, or if that fails, of this rank alone. An
    /// error may be only here. The export must be kept until the next
    /// exchange has ended.
    async fn map_memory(
        comm: &Comm,
        (host, near): (&Coll<'_>, &Subgroup),
        parts: &[PartInfo],
        flavor: Flavor,
    ) -> (Result<(MappingLayout, Mapping)>, Option<Export>) {
        let rank = near.rank;
        let alone = || {
            let layout = MappingLayout::new(vec![rank], parts, flavor)?;
            Mapping::private(layout.bytes)
                .map(|it| (layout, it))
                .map_err(|it| no_memory(parts[rank].bytes, it))
        };
        if parts.iter().all(|part| part.mapping_host.is_none()) {
            return (alone(), None);
        }
        let is_neighbour = |&it: &usize| {
            it == rank
                || parts[it].mapping_host.is_some()
                    && parts[it].mapping_host == parts[rank].mapping_host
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
        let (handles, layout) = match (allgather_results(host, handle).await, layout) {
            (Ok(handles), Ok(layout)) => (handles, layout),
            (Err(error), _) | (_, Err(error)) => return (Err(error), None),
        };
        if let Ok(Some((mapping, _, export))) = made {
            return (Ok((layout, mapping)), Some(export));
        }
        let is_lost = || comm.loss_of(near.team_rank(layout.ranks[0])).is_some();
        let attach = |handle| Mapping::attach(&broker, handle, is_lost);
        let mapped_here = match handles[layout.ranks[0]].map(attach) {
            Some(Ok(mapping)) => Ok((layout, mapping)),
            Some(Err(cause)) if flavor == Flavor::Shared => {
                Err(error!(RmaShared, "rank {rank} cannot map the memory of rank 0: {cause}"))
            }
            _ => alone(),
        };
        (mapped_here, None)
    }
}

impl Overview {
    /// Fails if the ranks cannot make one window together.
    async fn exchange(
        (comm, coll): (&Comm, &Coll<'_>),
        flavor: Flavor,
        size: PartSize,
        atomics: Preference,
        is_on_device: Result<bool>,
    ) -> Result<Self> {
        let rank = comm.rank();
        let own = is_on_device.map(|is_on_devices| Self {
            flavor: Common::new(rank, flavor),
            representation: Common::new(
                rank,
                comm.worker().with(|it| it.representation().to_bits()),
            ),
            host: Common::new(rank, comm.host_id()),
            size: Common::new(rank, size),
            atomics,
            is_on_devices,
        });
        let all = summarize_results(coll, own, Self::merge).await?;
        if let Some((rank, _)) = all.flavor.other {
            return Err(error!(
                RmaFlavor,
                "rank {rank} makes another kind of window than rank 0: make the same call on all ranks"
            ));
        }
        if let Some((rank, _)) = all.representation.other {
            let remedy = "make the window among hosts of one kind";
            return Err(error!(
                UnsupportedOperation,
                "rank {rank} stores numbers otherwise than rank 0: {remedy}"
            ));
        }
        match all.host.other {
            Some((rank, _)) if flavor == Flavor::Shared => Err(error!(
                RmaShared,
                "rank {rank} is not on the host of rank 0: split the communicator by MPI_COMM_TYPE_SHARED first"
            )),
            _ => Ok(all),
        }
    }

    fn merge(self, upper: Self) -> Self {
        Self {
            flavor: self.flavor.merge(upper.flavor),
            representation: self.representation.merge(upper.representation),
            host: self.host.merge(upper.host),
            size: self.size.merge(upper.size),
            atomics: self.atomics.merge(upper.atomics),
            is_on_devices: self.is_on_devices || upper.is_on_devices,
        }
    }
}

impl MappingLayout {
    fn new(ranks: Vec<usize>, parts: &[PartInfo], flavor: Flavor) -> Result<Self> {
        // Only a created window has ranks that share a mapping and yet need streams to each other.
        let claims_per_rank = match flavor {
            Flavor::Created => {
                ranks.len().next_multiple_of(size_of::<ControlBlock>() / size_of::<AtomicU32>())
            }
            _ => 0,
        };
        let bytes_per_rank = size_of::<ControlBlock>() + claims_per_rank * size_of::<AtomicU32>();
        let mut end = (ranks.len() * bytes_per_rank).next_multiple_of(PAGE_BYTES);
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
        Ok(Self { ranks, claims_per_rank, starts, bytes: end })
    }

    fn control(&self, rank: usize, mapping: &Mapping) -> Option<MappedControl> {
        let (at, blocks) =
            (self.ranks.binary_search(&rank).ok()?, mapping.start().cast::<ControlBlock>());
        let claims = blocks
            .wrapping_add(self.ranks.len())
            .cast::<AtomicU32>()
            .wrapping_add(at * self.claims_per_rank);
        Some(MappedControl {
            block: blocks.wrapping_add(at),
            claims: ptr::slice_from_raw_parts(claims, self.claims_per_rank),
        })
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
