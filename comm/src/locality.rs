//! Where on its host a process is, and where its neighbours are.

use bytemuck::{Pod, Zeroable};
use weft_collectives::bcast::Bcast;
use weft_collectives::gather::Gather;
use weft_collectives::{Blocks, Coll, Collective, Root, Sizes};
use weft_core::{Data, Datatype, Result};
use weft_topology::{Binding, Level, Machine, Place};

use crate::context::Contexts;
use crate::{Comm, Runtime};

/// Fewer ranks on a host have only one way to be arranged.
const FEWEST_TO_SURVEY: usize = 3;

/// What a host's first rank finds out for one of the others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Finding {
    place: Place,
    is_oversubscribed: u16,
}

impl Runtime {
    /// Whether this process is bound inside one part at `level`.
    pub fn is_inside_one(&self, level: Level) -> bool {
        self.place_at(level, false).is_some()
    }

    /// A number that is equal on just those processes that are bound inside one part at `level`,
    /// or `None` if this one may run in several. Every process is inside a host.
    pub(crate) fn place_at(&self, level: Level, among_jobs: bool) -> Option<u64> {
        let part = match level {
            Level::Host => 0,
            _ => self
                .place
                .get_or_init(|| locate(&[Binding::current()], Machine::load)[0])
                .at(level)?,
        };
        let host = match among_jobs {
            true => crate::host_identity(),
            false => self.coll_config.locality.hosts().host_of(self.rank).into(),
        };
        Some(host << u16::BITS | u64::from(part))
    }
}

impl Comm {
    /// Tells the ranks of each host where they all are. Only the first loads the `machine`, and its
    /// word on whether the host `is_oversubscribed` holds for all, since they must choose algorithms alike.
    pub async fn survey(
        &self,
        mut binding: Binding,
        is_oversubscribed: bool,
        machine: impl FnOnce() -> weft_topology::Result<Machine>,
    ) -> Result<()> {
        let (runtime, locality) = (self.runtime(), &self.runtime().coll_config.locality);
        let ranks: Vec<_> =
            locality.hosts().ranks_on(locality.hosts().host_of(runtime.rank)).collect();
        if ranks.len() < FEWEST_TO_SURVEY {
            return Ok(());
        }
        let team = self.team_on(Contexts::SURVEY.collectives()).only(ranks.clone());
        let (coll, root) = (Coll::new(&runtime.worker, &team, 0), Root::Rank(0));

        let mut bindings = vec![binding; ranks.len()];
        // SAFETY: the gather ends before either is touched again.
        let (mine, all) =
            unsafe { (lend(std::slice::from_mut(&mut binding)), lend(&mut bindings)) };
        let all = Blocks::equal(all, ranks.len(), size_of::<Binding>());
        Gather { mine, all, root, sizes: Sizes::Equal }.intra(&coll).await?;

        let places = match bindings.iter().all(|other| *other == binding) {
            true => vec![Place::UNKNOWN; ranks.len()],
            false => locate(&bindings, machine),
        };
        let finding = |place| Finding { place, is_oversubscribed: is_oversubscribed.into() };
        let mut findings: Vec<_> = places.into_iter().map(finding).collect();
        // SAFETY: the broadcast ends before they are touched again.
        Bcast { data: unsafe { lend(&mut findings) }, root }.intra(&coll).await?;

        if findings[coll.rank()].place != Place::UNKNOWN {
            _ = runtime.place.set(findings[coll.rank()].place);
        }
        let places = ranks.into_iter().zip(findings.iter().map(|finding| finding.place));
        locality.learn(places, findings[0].is_oversubscribed != 0);
        Ok(())
    }
}

/// # Safety
/// As for [`Data::from_raw`].
unsafe fn lend(values: &mut [impl Pod]) -> Data {
    let bytes = size_of_val(values);
    // SAFETY: the caller makes the same promise.
    unsafe { Data::from_raw(values.as_mut_ptr().cast(), bytes, Datatype::BYTE) }
        .expect("they exist")
}

/// A job runs well enough without knowing, so hwloc's failure is only a warning.
fn locate(
    bindings: &[Binding],
    machine: impl FnOnce() -> weft_topology::Result<Machine>,
) -> Vec<Place> {
    let machine = machine().inspect_err(|error| weft_log::warn!("{error}"));
    let place_of = |binding| machine.as_ref().map_or(Place::UNKNOWN, |it| it.place_of(binding));
    bindings.iter().map(place_of).collect()
}
