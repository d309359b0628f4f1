//! Choosing a rank's NICs, in a job that spans hosts.
//!
//! The first rank of each host lists the host's NICs. Every rank then probes the routes to the
//! hosts before and after its own, so the work does not grow with the job.

use std::os::fd::OwnedFd;

use weft_core::Result;
use weft_pmi::Manager;
use weft_settings::Settings;
use weft_topology::{CpuSet, DeviceLocality, host_name};
use weft_transport::nic::{HostNics, Nic, NicChoice};

use crate::managed::startup_fence;
use crate::other;

const SURVEY_KEY: &str = "nics";
/// The key for the CPUs near each candidate NIC. Its list is empty if hwloc cannot tell.
const VICINITIES_KEY: &str = "nic-cpus";

/// Chooses this rank's NICs. All ranks call it, and keep the returned socket until their next
/// fence.
pub fn advise(manager: &Manager, settings: &Settings) -> Result<(NicChoice, Option<OwnedFd>)> {
    let hosts = manager.hosts();
    let host = hosts.host_of(manager.rank());
    let (here, count) = (hosts.first_on(host), hosts.host_count());
    let socket = if here == manager.rank() { publish(manager)? } else { None };
    startup_fence(manager)?;

    let get = |rank, key| manager.get(rank, key).map_err(other);
    let survey = |rank| postcard::from_bytes::<HostNics>(&get(rank, SURVEY_KEY)?).map_err(other);
    if let Some(device) = &settings.device {
        return Ok((survey(here)?.choose_named(device), socket));
    }
    let neighbours = [host + 1, host + count - 1].map(|host| hosts.first_on(host % count));
    let theirs = neighbours.into_iter().take(count as usize - 1).map(survey);
    let (ours, theirs) = (survey(here)?, theirs.collect::<Result<Vec<_>>>()?);
    let (vicinities, binding) =
        (get(here, VICINITIES_KEY)?, CpuSet::of_this_thread().unwrap_or_default());
    let vicinities: Vec<DeviceLocality> = postcard::from_bytes(&vicinities).map_err(other)?;
    let from_cpus = || vicinities.iter().map(|it| it.distance(&binding)).collect();
    let distances = from_gpu(settings, &ours).unwrap_or_else(from_cpus);
    let distance = |nic: &Nic| {
        let found = ours.tied_nics().zip(&distances).find(|(tied, _)| *tied == nic);
        found.map_or(DeviceLocality::FAR, |(_, &distance)| distance)
    };
    let local_rank = hosts.ranks_on(host).take_while(|&rank| rank != manager.rank()).count();
    let advice = ours.choose(&theirs, local_rank, distance);
    tracing::debug!(?ours, ?advice, "chose among the NICs");
    Ok((advice, socket))
}

/// How far each of the tied NICs is from the rank's GPU, if it has been given one.
fn from_gpu(settings: &Settings, nics: &HostNics) -> Option<Vec<usize>> {
    let tied_nics = Vec::from_iter(nics.tied_nics().map(Nic::device));
    let gpu = &settings.near_gpu.as_ref().filter(|_| !tied_nics.is_empty())?.0;
    let note = |_: &_| {
        tracing::warn!(
            "the NIC is chosen near the CPUs, since hwloc finds no GPU at WEFT_NEAR_GPU={gpu}"
        )
    };
    DeviceLocality::levels_from(gpu, &tied_nics).inspect_err(note).ok()
}

fn publish(manager: &Manager) -> Result<Option<OwnedFd>> {
    let (survey, socket) = HostNics::discover(host_name());
    let tied_nics: Vec<_> = survey.tied_nics().map(Nic::device).collect();
    let vicinities =
        if tied_nics.is_empty() { Ok(Vec::new()) } else { DeviceLocality::of_each(&tied_nics) };
    let vicinities = vicinities.inspect_err(|error| tracing::warn!("{error}")).unwrap_or_default();
    manager.put(SURVEY_KEY, &postcard::to_stdvec(&survey).map_err(other)?).map_err(other)?;
    manager
        .put(VICINITIES_KEY, &postcard::to_stdvec(&vicinities).map_err(other)?)
        .map_err(other)?;
    Ok(socket)
}
