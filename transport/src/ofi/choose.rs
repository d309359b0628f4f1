//! Chooses a libfabric provider and device, and lists them for `weft info`.

use std::net::IpAddr;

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

/// All that libfabric offers, best first.
pub fn ranked(library: &'static Library, between_hosts: Option<&NicChoice>) -> Result<Vec<Info>> {
    let none = |cause| format!("libfabric has no provider of reliable messages and RMA: {cause}");
    let mut infos = Info::all(library).map_err(|it| library::unavailable(none(it), REMEDY))?;
    if between_hosts.is_some() {
        infos.retain(|info| !matches!(&*info.provider(), "shm" | "sm2"));
    }
    let offers = Vec::from_iter(infos.iter().map(Offer::of));
    let mut infos = Vec::from_iter(infos.into_iter().enumerate());
    infos.sort_by_cached_key(|(index, info)| {
        offers[*index].preference(&offers, between_hosts, &|nic| is_on(info, nic))
    });
    Ok(infos.into_iter().map(|(_, info)| info).collect())
}

/// What the choice needs to know of an [`Info`].
struct Offer {
    provider: String,
    medium: Medium,
    address: Option<IpAddr>,
}

impl Offer {
    fn of(info: &Info) -> Self {
        Self { provider: info.provider(), medium: info.medium(), address: info.source_ip() }
    }

    /// A key for sorting `all` of libfabric's offers, in which the preferred one is lowest. `is_on` says
    /// whether this one is on a NIC.
    fn preference(
        &self,
        all: &[Self],
        between_hosts: Option<&NicChoice>,
        is_on: &dyn Fn(&str) -> bool,
    ) -> impl Ord + use<> {
        let unadvised = NicChoice::default();
        let nics = between_hosts.unwrap_or(&unadvised);
        let is_unusable = nics.why_no_rdma.is_some() && self.medium < Medium::Tcp;
        let is_native = nics.native.is_some_and(|it| it.providers().contains(&&*self.provider));
        // The first endpoint may be the only one, so it keeps to the subnet that all ranks have.
        let common = nics.rdma.iter().map(|port| &port.subnet).min();
        let ports = nics.rdma.iter().filter(|port| Some(&port.subnet) == common);
        let place = ports.map(|port| &port.name).chain(&nics.interface).position(|it| is_on(it));
        // The provider counts before the port, so that ranks whose own ports differ agree on the provider.
        let provider = all.iter().position(|it| it.provider == self.provider);
        // On one host, prefer loopback, so that no port is open to the network.
        let is_misplaced = is_on("lo") == between_hosts.is_some();
        let is_link_local =
            matches!(self.address, Some(IpAddr::V6(it)) if it.is_unicast_link_local());
        let is_unprobed = self.medium == Medium::Tcp && self.address != nics.address;
        // verbs also lists a RoCE device with no IP address, and then cannot open it.
        let family = self.address.map_or(2, |it| u8::from(it.is_ipv6()));
        let address = (is_link_local, is_unprobed, family);
        (
            is_unusable,
            !is_native,
            self.medium,
            place.is_none(),
            is_misplaced,
            provider,
            place,
            address,
        )
    }
}

/// Whether `info` is for `nic`.
pub fn is_on(info: &Info, nic: &str) -> bool {
    is_device_of(&info.device(), nic) && super::port::agrees(info, nic)
}

/// Whether libfabric's `device` is `nic`. libfabric names an RDMA device without its port, and may append the
/// endpoint type.
fn is_device_of(device: &str, nic: &str) -> bool {
    let kind = device.strip_prefix(without_port(nic));
    kind.is_some_and(|kind| matches!(kind, "" | "-rdm" | "-dgram"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nic::{NativeFabric, RdmaPort};

    /// The preferred one of `offers`, each of which is a provider, a device and perhaps an address.
    fn best<'a>(offers: &[&'a str], nics: &NicChoice) -> &'a str {
        let offer = |text: &&str| {
            let words = Vec::from_iter(text.split(' '));
            let medium = if words[0] == "tcp" { Medium::Tcp } else { Medium::Rdma };
            let address = words.get(2).map(|it| it.parse().unwrap());
            Offer { provider: words[0].into(), medium, address }
        };
        let all = Vec::from_iter(offers.iter().map(offer));
        let is_on = |at: usize, nic: &str| is_device_of(offers[at].split(' ').nth(1).unwrap(), nic);
        let preference = |&at: &usize| all[at].preference(&all, Some(nics), &|nic| is_on(at, nic));
        offers[(0..all.len()).min_by_key(preference).unwrap()]
    }

    fn ports(names: &[&str], native: Option<NativeFabric>) -> NicChoice {
        let port =
            |&name: &&str| RdmaPort { name: name.into(), subnet: String::new(), is_nearest: true };
        NicChoice { rdma: names.iter().map(port).collect(), native, ..NicChoice::default() }
    }

    #[test]
    fn a_fabric_gets_its_own_provider_on_the_ranks_own_nic() {
        let aws = ["efa rdmap1s0-rdm", "efa rdmap16s0-rdm", "tcp ens5 10.0.0.1"];
        assert_eq!(
            best(&aws, &ports(&["rdmap16s0:1", "rdmap1s0:1"], Some(NativeFabric::Efa))),
            aws[1]
        );
        let cray = ["verbs;ofi_rxm rxe0 10.0.0.1", "cxi cxi0", "cxi cxi1", "tcp hsn0 10.0.0.1"];
        assert_eq!(best(&cray, &ports(&["cxi1", "cxi0"], Some(NativeFabric::Slingshot))), cray[2]);
        // The opx of libfabric 1.17 does not number its device.
        for own in ["opx hfi1", "opx hfi1_0", "psm2 hfi1_0"] {
            let offers = ["verbs;ofi_rxm hfi1_0 10.0.0.1", own];
            assert_eq!(best(&offers, &ports(&["hfi1_0:1"], Some(NativeFabric::OmniPath))), own);
        }
    }

    #[test]
    fn ranks_agree_on_the_provider_though_it_lacks_the_port_of_one() {
        let offers = ["verbs;ofi_rxm mlx5_0 10.0.0.1", "psm3 mlx5_0", "psm3 mlx5_1"];
        assert_eq!(best(&offers, &ports(&["mlx5_1:1", "mlx5_0:1"], None)), offers[0]);
    }

    #[test]
    fn address_is_the_one_that_reaches_or_else_ipv4_and_link_local_comes_last() {
        let offers =
            ["tcp lo 127.0.0.1", "tcp eth0 fe80::1", "tcp eth0 fd00::1", "tcp eth0 10.0.0.1"];
        let by_ipv6 = NicChoice { address: "fd00::1".parse().ok(), ..NicChoice::default() };
        assert_eq!(best(&offers, &by_ipv6), offers[2]);
        assert_eq!(best(&offers, &NicChoice::default()), offers[3]);
        assert_eq!(best(&offers[..3], &NicChoice::default()), offers[2]);
        let offers = ["verbs;ofi_rxm rxe0", "verbs;ofi_rxm rxe0 fd00::1"];
        assert_eq!(best(&offers, &NicChoice::default()), offers[1]);
    }
}
