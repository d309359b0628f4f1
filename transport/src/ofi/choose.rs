//! Chooses a libfabric provider and device, and lists them for `weft info`.

use weft_libfabric_sys::Library;

use super::info::{Info, Medium};
use super::library::{self, Errno};
use crate::Result;
use crate::network::locked;
use crate::nic::{NicChoice, without_port};

const REMEDY: &str = "check WEFT_DEVICE and the FI_* variables against what `weft info` lists";

/// The libfabric that this process loads, and what it can use here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    /// The library's version, such as `1.17`.
    pub version: String,
    /// Each provider with its devices, in the order in which a job that spans hosts tries them.
    pub providers: Vec<(String, Vec<String>)>,
}

/// Loads libfabric and looks for devices. It opens none.
pub fn describe() -> Result<Description> {
    let library = library::get()?;
    let mut providers = Vec::<(String, Vec<String>)>::new();
    for info in library::keeping_signals(|| ranked(library, Some(&NicChoice::default())))? {
        match providers.iter_mut().find(|(name, _)| *name == info.provider()) {
            Some((_, devices)) if devices.contains(&info.device()) => {}
            Some((_, devices)) => devices.push(info.device()),
            None => providers.push((info.provider(), vec![info.device()])),
        }
    }
    Ok(Description { version: library::version(library), providers })
}

/// Tries `open` on each provider and device, best first, until one works. If `device` is given, only that
/// device is tried. Also returns why a better choice was not used, if there was one.
pub fn first_that_opens<T>(
    library: &'static Library,
    device: Option<&str>,
    between_hosts: Option<&NicChoice>,
    open: impl Fn(Info) -> Result<T, Errno>,
) -> Result<(T, Option<String>)> {
    let mut infos = ranked(library, between_hosts)?;
    if let Some(wanted) = device {
        infos.retain(|info| is_on(info, wanted));
    }
    let mut first_failure = None;
    for info in infos {
        let what = format!("{} on {}", info.provider(), info.device());
        let failure = match open(info) {
            Ok(opened) => {
                let why_no_rdma =
                    between_hosts.and_then(|nic_choice| nic_choice.why_no_rdma.clone());
                return Ok((opened, why_no_rdma.or(first_failure)));
            }
            Err(cause) => format!("libfabric cannot open {what}: {cause}"),
        };
        // Falling back to a slower provider would hide a limit that the user can easily raise.
        if locked::remedy(&failure).is_some() {
            return Err(library::unavailable(failure, REMEDY));
        }
        weft_log::info!("{failure}");
        first_failure.get_or_insert(failure);
    }
    let none = || format!("libfabric has no provider for the device {:?}", device.unwrap_or("any"));
    Err(library::unavailable(first_failure.unwrap_or_else(none), REMEDY))
}

fn ranked(library: &'static Library, between_hosts: Option<&NicChoice>) -> Result<Vec<Info>> {
    let none = |cause| format!("libfabric has no provider of reliable messages and RMA: {cause}");
    let mut infos = Info::all(library).map_err(|it| library::unavailable(none(it), REMEDY))?;
    let Some(nic_choice) = between_hosts else {
        // On one host, prefer loopback, so that no port is open to the network.
        infos.sort_by_cached_key(|info| (info.medium(), !is_on(info, "lo"), info.is_ipv6()));
        return Ok(infos);
    };
    infos.retain(|info| !matches!(&*info.provider(), "shm" | "sm2"));
    infos.sort_by_cached_key(|info| {
        let is_unusable = nic_choice.why_no_rdma.is_some() && info.medium() < Medium::Tcp;
        // An endpoint on one device must keep to the subnet that all ranks have.
        let common = nic_choice.rdma.iter().map(|port| &port.subnet).min();
        let ports = nic_choice.rdma.iter().filter(|port| Some(&port.subnet) == common);
        let mut chosen = ports.map(|port| &port.name).chain(&nic_choice.interface);
        let place = chosen.position(|it| is_on(info, it)).unwrap_or(usize::MAX);
        (is_unusable, info.medium(), place, is_on(info, "lo"), info.is_ipv6())
    });
    Ok(infos)
}

/// Whether `info` is for `nic`. libfabric names an RDMA device without its port, and may append the endpoint
/// type.
pub fn is_on(info: &Info, nic: &str) -> bool {
    let device = info.device();
    let kind = device.strip_prefix(without_port(nic));
    kind.is_some_and(|kind| matches!(kind, "" | "-rdm" | "-dgram"))
        && super::port::agrees(info, nic)
}
