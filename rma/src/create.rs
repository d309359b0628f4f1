//! Making a window. The ranks tell each other their sizes, then where their hosts' memory is,
//! then who has mapped it, and last, unless all have, their keys.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::{io, ptr};

use serde::{Deserialize, Serialize};
use weft_core::{Error, Keys, Registration, Result, error};

use weft_transport::limits;
use weft_transport::shm::{Export, Mapping};

use crate::control::Control;
use crate::line::Line;
use crate::{Flavor, Near, Shared, Target, Window};
use weft_comm::Comm;

/// Each rank's allocation begins a page, so that its own first touch decides where that lies.
const PAGE_BYTES: usize = 4 << 10;

/// What one rank brings to a window.
#[derive(Clone, Copy)]
pub enum WindowMemory {
    /// The program's own.
    Given(*mut [u8]),
    /// So many bytes, which begin as zeros.
    Allocated(usize),
    /// The same, right after those of the rank before. All ranks are on one host.
    Shared(usize),
    /// None yet.
    Dynamic,
}

#[derive(Serialize, Deserialize)]
struct Offer {
    flavor: Flavor,
    bytes: usize,
    unit_bytes: usize,
    /// Present if it would map its memory with the others on that host.
    host: Option<u64>,
    representation: u8,
}

/// Where the parts of some ranks lie in one mapping: all their controls, and then their memory.
struct Plan {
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
    /// Makes a window of all ranks' `memory`, in which this rank's displacements count `unit_bytes`.
    /// A failure on any rank is that of all.
    ///
    /// # Safety
    /// Memory that is given stays valid until the window is dropped, and others may write it meanwhile.
    pub async unsafe fn new(comm: &Comm, memory: WindowMemory, unit_bytes: usize) -> Result<Self> {
        comm.require_one_group()?;
        let (comm, flavor, rank) = (comm.dup(), memory.flavor(), comm.rank() as usize);
        let offers = Self::share_offers(&comm, memory, unit_bytes).await?;
        let (placed, _export) = Self::place(&comm, &offers, flavor).await?;
        let are_mapped = comm
            .allgather_results(
                placed.as_ref().map(|(it, _)| it.ranks.len() > 1).map_err(Clone::clone),
            )
            .await?;
        let (plan, mapping) = placed?;

        let mut own = plan.near(rank, &mapping).expect("its own plan has this rank");
        if let WindowMemory::Given(given) = memory {
            own.start = given.cast();
        }
        let near = |other: usize| match flavor {
            Flavor::Dynamic => None,
            _ if other == rank => Some(own),
            _ => plan.near(other, &mapping).filter(|_| are_mapped[other]),
        };
        let nears = Vec::from_iter((0..offers.len()).map(near));
        // Nearness is mutual and transitive, so all ranks agree on this.
        let is_served = nears.iter().any(Option::is_none);

        let worker = comm.runtime().worker();
        let progress_thread = if is_served { worker.progress_thread() } else { Ok(None) };
        let registration = (is_served && memory.bytes() > 0).then(|| {
            let memory = ptr::slice_from_raw_parts_mut(own.start, memory.bytes());
            // SAFETY: the window conceals it before the mapping goes, or the caller's promise ends.
            worker.with(|engine| unsafe { engine.register_memory(memory) })
        });
        let own_keys = registration.as_ref().map(Registration::keys).unwrap_or_default();
        let keys = match is_served {
            true => comm.allgather_results(progress_thread.clone().map(|_| own_keys)).await,
            false => Ok(vec![own_keys; offers.len()]),
        };
        let target = |((offer, near), keys): ((Offer, _), Keys)| {
            let Offer { bytes, unit_bytes, .. } = offer;
            Target { bytes, unit_bytes, near, keys, opening: AtomicU8::new(0) }
        };
        let failure = keys.as_ref().err().cloned();
        let shared = Arc::new(Shared {
            targets: offers
                .into_iter()
                .zip(nears)
                .zip(keys.unwrap_or_default())
                .map(target)
                .collect(),
            line: Line { comm },
            flavor,
            own,
            attachments: Default::default(),
            flights: Default::default(),
            inbox: Default::default(),
            _mapping: mapping,
        });
        // After a failure, its drop conceals the memory.
        let window = Window {
            shared,
            epochs: Default::default(),
            registration,
            _progress_thread: progress_thread.unwrap_or_default(),
        };
        failure.map_or(Ok(()), Err)?;
        if is_served {
            window.shared.line.worker().serve(Arc::clone(&window.shared).serve());
        }
        Ok(window)
    }

    async fn share_offers(
        comm: &Comm,
        memory: WindowMemory,
        unit_bytes: usize,
    ) -> Result<Vec<Offer>> {
        let (maps, representation) =
            comm.worker().with(|it| (it.shares_memory(), it.representation().to_bits()));
        let wants_mapping = match memory {
            WindowMemory::Allocated(_) => maps,
            WindowMemory::Shared(_) => true,
            _ => false,
        };
        let host = wants_mapping.then(|| comm.host_id());
        let (flavor, bytes) = (memory.flavor(), memory.bytes());
        let offers = comm
            .allgather_results(Ok(Offer { flavor, bytes, unit_bytes, host, representation }))
            .await?;
        if let Some(rank) = offers.iter().position(|it| it.flavor != offers[0].flavor) {
            return Err(error!(
                RmaFlavor,
                "rank {rank} makes another kind of window than rank 0: make the same call on all ranks"
            ));
        }
        if let Some(rank) =
            offers.iter().position(|it| it.representation != offers[0].representation)
        {
            let remedy = "make the window among hosts of one kind";
            return Err(error!(
                UnsupportedOperation,
                "rank {rank} stores numbers otherwise than rank 0: {remedy}"
            ));
        }
        match offers.iter().position(|it| it.host != offers[0].host) {
            Some(rank) if flavor == Flavor::Shared => Err(error!(
                RmaShared,
                "rank {rank} is not on the host of rank 0: split the communicator by MPI_COMM_TYPE_SHARED first"
            )),
            _ => Ok(offers),
        }
    }

    /// Maps the memory of this host's ranks, or failing that, of this one. The inner error is only this
    /// rank's. The export must be kept until all ranks have met again.
    async fn place(
        comm: &Comm,
        offers: &[Offer],
        flavor: Flavor,
    ) -> Result<(Result<(Plan, Mapping)>, Option<Export>)> {
        let rank = comm.rank() as usize;
        let alone = || {
            let plan = Plan::new(vec![rank], offers, flavor)?;
            Mapping::private(plan.bytes)
                .map(|it| (plan, it))
                .map_err(|it| no_memory(offers[rank].bytes, it))
        };
        if offers.iter().all(|offer| offer.host.is_none()) {
            return Ok((alone(), None));
        }
        let is_neighbour = |&it: &usize| {
            it == rank || offers[it].host.is_some() && offers[it].host == offers[rank].host
        };
        let plan = Plan::new((0..offers.len()).filter(is_neighbour).collect(), offers, flavor);
        let broker = comm.worker().with(|engine| engine.broker());
        let made = match &plan {
            Ok(plan) if plan.ranks.len() > 1 && plan.ranks[0] == rank => {
                match Mapping::shared(&broker, plan.bytes) {
                    Ok(made) => Ok(Some(made)),
                    Err(cause) if flavor == Flavor::Shared => Err(no_memory(plan.bytes, cause)),
                    // A limit that refuses the memory of all may still allow each rank its own.
                    Err(_) => Ok(None),
                }
            }
            plan => plan.as_ref().map(|_| None).map_err(Clone::clone),
        };
        let invitation = made.as_ref().map(|it| it.as_ref().map(|it| it.1)).map_err(Clone::clone);
        let (invitations, plan) = (comm.allgather_results(invitation).await?, plan?);
        if let Some((mapping, _, export)) = made? {
            return Ok((Ok((plan, mapping)), Some(export)));
        }
        let is_lost = || comm.loss_of(plan.ranks[0] as u32).is_some();
        let attach = |invitation| Mapping::attach(&broker, invitation, is_lost);
        let placed = match invitations[plan.ranks[0]].map(attach) {
            Some(Ok(mapping)) => Ok((plan, mapping)),
            Some(Err(cause)) if flavor == Flavor::Shared => {
                Err(error!(RmaShared, "rank {rank} cannot map the memory of rank 0: {cause}"))
            }
            _ => alone(),
        };
        Ok((placed, None))
    }
}

impl Plan {
    fn new(ranks: Vec<usize>, offers: &[Offer], flavor: Flavor) -> Result<Self> {
        let mut end = (ranks.len() * size_of::<Control>()).next_multiple_of(PAGE_BYTES);
        let mut starts = Vec::with_capacity(ranks.len());
        for &rank in &ranks {
            starts.push(end);
            let bytes = match flavor {
                Flavor::Created | Flavor::Dynamic => Some(0),
                Flavor::Allocated => offers[rank].bytes.checked_next_multiple_of(PAGE_BYTES),
                Flavor::Shared => Some(offers[rank].bytes),
            };
            let next = bytes.and_then(|bytes| end.checked_add(bytes));
            end = next
                .ok_or_else(|| no_memory(offers[rank].bytes, io::ErrorKind::OutOfMemory.into()))?;
        }
        Ok(Self { ranks, starts, bytes: end })
    }

    fn near(&self, rank: usize, mapping: &Mapping) -> Option<Near> {
        let at = self.ranks.binary_search(&rank).ok()?;
        let control = mapping.start().cast::<Control>().wrapping_add(at);
        Some(Near { control, start: mapping.start().wrapping_add(self.starts[at]) })
    }
}

fn no_memory(bytes: usize, cause: io::Error) -> Error {
    let remedy = limits::remedy(&cause).map(|it| format!(", or {it}")).unwrap_or_default();
    error!(
        NoMem,
        "{bytes} bytes could not be allocated for the window: {cause}; ask for fewer{remedy}"
    )
}
