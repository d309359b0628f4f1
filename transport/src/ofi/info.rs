//! The results of `fi_getinfo`: the providers and devices that libfabric offers, and how they rank.

use std::ffi::{CStr, c_char};
use std::net::IpAddr;
use std::path::Path;
use std::ptr::{self, NonNull};

use weft_libfabric_sys::{self as sys, Library};

use super::library::Errno;
use super::rules;

/// The mode bits that weft can satisfy. `fi_getinfo` leaves out a provider that needs others.
const MODES: u64 = sys::FI_CONTEXT | sys::FI_CONTEXT2 | sys::FI_ASYNC_IOV;
const MR_MODES: u32 = sys::FI_MR_LOCAL
    | sys::FI_MR_VIRT_ADDR
    | sys::FI_MR_ALLOCATED
    | sys::FI_MR_PROV_KEY
    | sys::FI_MR_ENDPOINT;

/// Owns one `fi_info`: a provider on a device, with its modes and limits.
pub struct Info {
    pub library: &'static Library,
    info: NonNull<sys::fi_info>,
}

/// What carries a provider's bytes, in order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Medium {
    Rdma,
    /// An RDMA device's datagrams, made reliable in software.
    RdmaDatagrams,
    Tcp,
    /// Providers that are slower than TCP, and `shm`, which can leave files behind.
    LastResort,
}

impl Info {
    /// Every provider and device that can carry weft's packets, gets and puts, under the user's `FI_*`
    /// settings.
    pub fn all(library: &'static Library) -> Result<Vec<Self>, Errno> {
        let hints = Self::copy(library, ptr::null())?;
        // SAFETY: a new `fi_info` has all its parts. The list is read only before it is freed.
        unsafe {
            let wanted = &mut *hints.info.as_ptr();
            (wanted.caps, wanted.mode) =
                ((sys::FI_MSG | sys::FI_TAGGED | sys::FI_RMA).into(), MODES);
            (*wanted.ep_attr).type_ = sys::FI_EP_RDM;
            let domain = &mut *wanted.domain_attr;
            (domain.threading, domain.resource_mgmt) = (sys::FI_THREAD_DOMAIN, sys::FI_RM_ENABLED);
            domain.mr_mode = MR_MODES.cast_signed();

            let mut list = ptr::null_mut();
            Errno::check((library.fi_getinfo)(
                rules::api_version((library.fi_version)()),
                ptr::null(),
                ptr::null(),
                0,
                wanted,
                &mut list,
            ))?;
            let each = std::iter::successors(list.as_ref(), |info| info.next.as_ref());
            let each = each.filter(|info| rules::is_usable(&text((*info.fabric_attr).name)));
            let infos = each.map(|info| Self::copy(library, info)).collect();
            (library.fi_freeinfo)(list);
            infos
        }
    }

    fn copy(library: &'static Library, info: *const sys::fi_info) -> Result<Self, Errno> {
        // SAFETY: it copies one live entry, or for null, makes an empty one.
        let info = NonNull::new(unsafe { (library.fi_dupinfo)(info) });
        info.map(|info| Self { library, info }).ok_or(Errno(sys::FI_ENOMEM))
    }

    /// The same provider and device, if it can also reach device memory.
    pub fn with_device_memory(&self) -> Option<Self> {
        let (library, hints, mut list) = (self.library, self.try_clone().ok()?, ptr::null_mut());
        // SAFETY: the copy is ours, and has all its parts. The list is read only before it is freed.
        unsafe {
            let wanted = &mut *hints.as_ptr();
            wanted.caps |= sys::FI_HMEM;
            ((*wanted.tx_attr).caps, (*wanted.rx_attr).caps) = (0, 0);
            (*wanted.tx_attr).inject_size = 0;
            (*wanted.domain_attr).mr_mode |= sys::FI_MR_HMEM.cast_signed();
            let (version, none) = (rules::api_version((library.fi_version)()), ptr::null());
            Errno::check((library.fi_getinfo)(version, none, none, 0, wanted, &mut list)).ok()?;
            let first = Self::copy(library, list);
            (library.fi_freeinfo)(list);
            first.ok().filter(Self::has_device_memory)
        }
    }

    pub fn has_device_memory(&self) -> bool {
        self.raw().caps & sys::FI_HMEM != 0 && self.medium() == Medium::Rdma
    }

    pub fn try_clone(&self) -> Result<Self, Errno> {
        Self::copy(self.library, self.as_ptr())
    }

    pub fn raw(&self) -> &sys::fi_info {
        // SAFETY: we own it, and never change it.
        unsafe { self.info.as_ref() }
    }

    pub fn as_ptr(&self) -> *mut sys::fi_info {
        self.info.as_ptr()
    }

    pub fn domain(&self) -> &sys::fi_domain_attr {
        // SAFETY: an answer of `fi_getinfo` has all its parts.
        unsafe { &*self.raw().domain_attr }
    }

    /// The provider's name, such as `verbs;ofi_rxm`.
    pub fn provider(&self) -> String {
        // SAFETY: as above.
        text(unsafe { (*self.raw().fabric_attr).prov_name })
    }

    /// The device's name, such as `mlx5_0` or `eth0`.
    pub fn device(&self) -> String {
        text(self.domain().name)
    }

    /// The most bytes that an inject may carry, and the most that any one operation may.
    pub fn limits(&self) -> (usize, usize) {
        // SAFETY: as above.
        unsafe { ((*self.raw().tx_attr).inject_size, (*self.raw().ep_attr).max_msg_size) }
    }

    /// Whether the provider requires the given `FI_MR_*` mode.
    pub fn needs(&self, mr_mode: u32) -> bool {
        self.domain().mr_mode.cast_unsigned() & mr_mode != 0
    }

    /// The size of a memory region's key, if weft is to choose the keys.
    pub fn own_key_bytes(&self) -> Option<usize> {
        (!self.needs(sys::FI_MR_PROV_KEY)).then_some(self.domain().mr_key_size)
    }

    /// The IP address that an endpoint would have, if the provider uses such addresses.
    pub fn source_ip(&self) -> Option<IpAddr> {
        let sys::fi_info { src_addr, src_addrlen, addr_format, .. } = *self.raw();
        let start = NonNull::new(src_addr.cast::<u8>())?;
        // SAFETY: the entry owns an address of that length.
        let bytes = unsafe { NonNull::slice_from_raw_parts(start, src_addrlen).as_ref() };
        matches!(addr_format, sys::FI_SOCKADDR_IN | sys::FI_SOCKADDR_IN6).then(|| ip_in(bytes))?
    }

    pub fn medium(&self) -> Medium {
        medium_of(&self.provider(), Path::new("/sys/class/net").join(self.device()).exists())
    }

    /// Whether the provider is layered on rxm, which closes a peer's connection when its address is removed.
    pub fn is_rxm(&self) -> bool {
        self.provider().ends_with("ofi_rxm")
    }

    /// Whether the provider keeps a connection, with its own queue, for each peer.
    pub fn has_connections(&self) -> bool {
        self.is_rxm() || self.medium() == Medium::Tcp
    }

    pub fn is_ipv6(&self) -> bool {
        self.raw().addr_format == sys::FI_SOCKADDR_IN6
    }

    /// The provider and address family, which two endpoints must share in order to talk.
    pub fn wire_protocol(&self) -> String {
        self.provider() + if self.is_ipv6() { " over IPv6" } else { "" }
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: this is the entry's only owner, and its `next` is null, so nothing else is freed.
        unsafe { (self.library.fi_freeinfo)(self.info.as_ptr()) }
    }
}

/// The IP address in a `sockaddr_in` or `sockaddr_in6`.
pub fn ip_in(name: &[u8]) -> Option<IpAddr> {
    match u16::from_ne_bytes(*name.first_chunk()?).into() {
        libc::AF_INET => name.get(4..)?.first_chunk::<4>().copied().map(IpAddr::from),
        libc::AF_INET6 => name.get(8..)?.first_chunk::<16>().copied().map(IpAddr::from),
        _ => None,
    }
}

fn text(string: *const c_char) -> String {
    // SAFETY: each of libfabric's strings is null or a C string.
    let string = NonNull::new(string.cast_mut()).map(|it| unsafe { CStr::from_ptr(it.as_ptr()) });
    string.unwrap_or_default().to_string_lossy().into_owned()
}

fn medium_of(provider: &str, is_on_an_interface: bool) -> Medium {
    match provider.split_once(';').unwrap_or((provider, "")) {
        ("tcp", _) => Medium::Tcp,
        ("net" | "sockets" | "udp" | "shm" | "sm2", _) => Medium::LastResort,
        // An RDMA provider that is on a network interface is using its fallback over sockets.
        _ if is_on_an_interface => Medium::LastResort,
        (_, "ofi_rxd") => Medium::RdmaDatagrams,
        _ => Medium::Rdma,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rdma_comes_before_tcp_and_that_before_other_sockets() {
        let on_devices = ["verbs;ofi_rxm", "verbs;ofi_rxd"].map(|it| medium_of(it, false));
        let on_interfaces = ["tcp;ofi_rxm", "psm3"].map(|it| medium_of(it, true));
        assert!([on_devices, on_interfaces].concat().is_sorted_by(|a, b| a < b));
        assert_eq!(
            ["efa", "shm"].map(|it| medium_of(it, false)),
            [Medium::Rdma, Medium::LastResort]
        );
    }
}
