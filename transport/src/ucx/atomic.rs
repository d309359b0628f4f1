//! An RDMA device's atomics, through UCT, which is UCX's lower layer.
//!
//! UCP's `ucp_atomic_op_nbx` does not suit. It uses a device only if that has all of its six operations, and
//! otherwise has the target's CPU do the work without saying so. It also needs a feature that is set when UCX
//! starts, which would add an atomic key to the registration of every long message.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_void};
use std::ops::RangeInclusive;
use std::ptr;
use std::rc::Rc;

use slab::Slab;
use weft_ucx_sys::{self as sys, Library, ucs_status_t};

use super::context::UcpContext;
use super::library::{self, check};
use super::{describe, log};
use crate::network::locked;
use crate::{
    Atomic, AtomicCapabilities, AtomicOp, Atomics, Error, Full, Key, Link, Region, Result,
};

/// UCT promises no stable ABI. These minor versions of UCX 1 lie between the two whose structures were
/// compared.
const VERSIONS: RangeInclusive<u32> = 13..=22;

/// UCT's transports that have atomics, best first. `rc_verbs` has only add and compare-and-swap, on 8 bytes.
const TRANSPORTS: [&str; 2] = ["rc_mlx5", "rc_verbs"];

/// The interface carries no messages, so its buffers can be few and small. Each name is tried with and without
/// the prefix `IB_`, since the versions differ in which they take.
const SETTINGS: [(&str, &CStr); 4] = [
    ("RX_QUEUE_LEN", c"64"),
    ("RX_BUFS_GROW", c"80"),
    ("TX_BUFS_GROW", c"80"),
    ("SEG_SIZE", c"512"),
];

/// Opens the atomics of the first RDMA device of `context` that has any.
pub fn open(context: &UcpContext) -> Option<Box<dyn Atomics>> {
    let [major, minor, _] = library::version(context.library);
    // A second registration of a window would count against a limit that is already shared out.
    if major != 1 || !VERSIONS.contains(&minor) || locked::limit().is_some() {
        return None;
    }
    let found = describe::resources(context).0;
    let candidates = TRANSPORTS.into_iter().flat_map(|name| {
        let devices = found.iter().filter(move |it| it.0 == name).flat_map(|it| &it.1);
        devices.map(move |device| (name, device))
    });
    let mut opened = candidates.filter_map(|(name, device)| {
        let opened = UctAtomics::open(context.library, name, device);
        opened.inspect_err(|cause| weft_log::info!("{device} offers no atomics: {cause}")).ok()
    });
    Some(Box::new(opened.next()?))
}

/// Owns one UCT interface, and all that it needs. A handle is null until it is open.
struct UctAtomics {
    library: &'static Library,
    transport: &'static str,
    device: String,
    component: sys::uct_component_h,
    domain: sys::uct_md_h,
    events: *mut sys::ucs_async_context_t,
    worker: sys::uct_worker_h,
    interface: sys::uct_iface_h,
    attributes: sys::uct_iface_attr_t,
    key_bytes: usize,
    regions: Slab<sys::uct_mem_h>,
    /// The endpoint of each link, and why it has failed, if it has.
    links: Vec<(sys::uct_ep_h, Option<Error>)>,
    in_flight: Vec<Rc<Operation>>,
    /// The operations that ended as they began.
    ended: Vec<(u64, Result<u64>)>,
}

// SAFETY: the worker is in serialized mode, which lets threads take turns. No `Rc` leaves this structure.
unsafe impl Send for UctAtomics {}

/// An operation in flight. It is in an `Rc` because UCT holds pointers to its cells, which a `Box` would not
/// allow.
struct Operation {
    link: Link,
    cookie: u64,
    bytes: usize,
    /// Its count falls to 0 when the operation ends.
    completion: Cell<sys::uct_completion_t>,
    /// The word's old value is in the first `bytes`.
    old: Cell<u64>,
}

/// The transport's name, and UCT's addresses of the device, the interface and the endpoint.
type Address<'a> = (&'a str, &'a [u8], &'a [u8], &'a [u8]);

/// Calls through an interface's table of operations, as the inline functions in UCT's header do.
macro_rules! call {
    ($atomics:expr, $operation:ident($($argument:expr),*)) => {
        (*$atomics.interface).ops.$operation.expect("a transport fills its table")($($argument),*)
    };
}

impl UctAtomics {
    fn open(
        library: &'static Library,
        transport: &'static str,
        device: &str,
    ) -> Result<Self, String> {
        let mut atomics = Self {
            library,
            transport,
            device: device.into(),
            component: ptr::null_mut(),
            domain: ptr::null_mut(),
            events: ptr::null_mut(),
            worker: ptr::null_mut(),
            interface: ptr::null_mut(),
            attributes: Default::default(),
            key_bytes: 0,
            regions: Slab::new(),
            links: Vec::new(),
            in_flight: Vec::new(),
            ended: Vec::new(),
        };
        atomics.open_domain()?;
        atomics.open_interface()?;
        if atomics.capabilities().is_empty() {
            return Err("the device has none".into());
        }
        Ok(atomics)
    }

    fn open_domain(&mut self) -> Result<(), String> {
        let library = self.library;
        // A memory domain has the name of its device, without the port.
        let name = c_string(self.device.split(':').next().unwrap_or_default());
        let (mut list, mut count, mut config) = (ptr::null_mut(), 0, ptr::null_mut());
        // A newer UCT has longer structures. Here and below, the second one is room for that.
        let mut attributes = [sys::uct_md_attr_t::default(); 2];
        // SAFETY: the list and the configuration are used only before their release. A component lasts as long
        // as the library.
        unsafe {
            check(library, || library.uct_query_components(&mut list, &mut count))?;
            let is_verbs = |&component: &sys::uct_component_h| {
                let field_mask = sys::UCT_COMPONENT_ATTR_FIELD_NAME.into();
                let mut found = sys::uct_component_attr_t { field_mask, ..Default::default() };
                library.uct_component_query(component, &mut found) == sys::UCS_OK
                    && CStr::from_ptr(found.name.as_ptr()) == c"ib"
            };
            let component = (0..count as usize).map(|at| *list.add(at)).find(is_verbs);
            library.uct_release_component_list(list);
            self.component = component.ok_or("UCX has no component for verbs")?;
            check(library, || {
                library.uct_md_config_read(self.component, ptr::null(), ptr::null(), &mut config)
            })?;
            let mut domain = ptr::null_mut();
            let opened = check(library, || {
                library.uct_md_open(self.component, name.as_ptr(), config, &mut domain)
            });
            library.uct_config_release(config.cast());
            self.domain = opened.map(|()| domain)?;
            check(library, || library.uct_md_query(domain, attributes.as_mut_ptr()))?;
        }
        self.key_bytes = attributes[0].rkey_packed_size;
        Ok(())
    }

    fn open_interface(&mut self) -> Result<(), String> {
        let (library, none) = (self.library, ptr::null());
        let (transport, device) = (c_string(self.transport), c_string(&self.device));
        let mut params = sys::uct_iface_params_t {
            field_mask: (sys::UCT_IFACE_PARAM_FIELD_OPEN_MODE
                | sys::UCT_IFACE_PARAM_FIELD_DEVICE
                | sys::UCT_IFACE_PARAM_FIELD_ERR_HANDLER)
                .into(),
            open_mode: sys::UCT_IFACE_OPEN_MODE_DEVICE.into(),
            err_handler: Some(on_broken_link),
            ..Default::default()
        };
        params.mode.device.tl_name = transport.as_ptr();
        params.mode.device.dev_name = device.as_ptr();
        let (mut config, mut interface) = (ptr::null_mut(), ptr::null_mut());
        let mut attributes = [sys::uct_iface_attr_t::default(); 2];
        // SAFETY: each object is opened on parents that outlive it. The configuration is used only before its
        // release.
        unsafe {
            let (locking, threads) =
                (sys::UCS_ASYNC_MODE_THREAD_SPINLOCK, sys::UCS_THREAD_MODE_SERIALIZED);
            check(library, || library.ucs_async_context_create(locking, &mut self.events))?;
            check(library, || library.uct_worker_create(self.events, threads, &mut self.worker))?;
            check(library, || {
                library.uct_md_iface_config_read(
                    self.domain,
                    transport.as_ptr(),
                    none,
                    none,
                    &mut config,
                )
            })?;
            for (name, value) in SETTINGS {
                for name in [c_string(name), c_string(&format!("IB_{name}"))] {
                    log::mute(|| {
                        library.uct_config_modify(config.cast(), name.as_ptr(), value.as_ptr())
                    });
                }
            }
            let opened = check(library, || {
                library.uct_iface_open(self.domain, self.worker, &params, config, &mut interface)
            });
            library.uct_config_release(config.cast());
            self.interface = opened.map(|()| interface)?;
            check(library, || library.uct_iface_query(interface, attributes.as_mut_ptr()))?;
        }
        self.attributes = attributes[0];
        Ok(())
    }

    /// Returns `UCS_INPROGRESS` if `operation` is in flight.
    ///
    /// # Safety
    /// As for [`Atomics::start`]. An `operation` in flight is kept until it has ended.
    unsafe fn post(&self, atomic: &Atomic, operation: &Operation) -> Result<ucs_status_t> {
        let (endpoint, failure) = self.links[operation.link.0 as usize].clone();
        failure.map_or(Ok(()), Err)?;
        let parts = atomic.key.split_first_chunk().filter(|(_, it)| it.len() == self.key_bytes);
        let (start, packed) = parts.ok_or_else(|| Error::Refused("its key is malformed".into()))?;
        let at = u64::from_le_bytes(*start).wrapping_add(atomic.offset as u64);
        let &Atomic { op, bytes, operand, expected, .. } = atomic;
        let (old, done) = (operation.old.as_ptr(), operation.completion.as_ptr());
        let (library, mut bundle) = (self.library, sys::uct_rkey_bundle_t::default());
        // SAFETY: the key has its full length, and the caller vouches for the rest. An unpacked key of verbs is
        // a plain number, so it can be released at once.
        unsafe {
            let unpack =
                || library.uct_rkey_unpack(self.component, packed.as_ptr().cast(), &mut bundle);
            check(library, unpack).map_err(Error::Refused)?;
            let (key, half, unpack) = (bundle.rkey, operand as u32, Some(on_read as _));
            let status = match (op, opcode(op), bytes) {
                (AtomicOp::CompareAndSwap, _, 4) => {
                    call!(
                        self,
                        ep_atomic_cswap32(
                            endpoint,
                            expected as u32,
                            half,
                            at,
                            key,
                            old.cast(),
                            done
                        )
                    )
                }
                (AtomicOp::CompareAndSwap, ..) => {
                    call!(self, ep_atomic_cswap64(endpoint, expected, operand, at, key, old, done))
                }
                (_, Some(code), 4) => {
                    call!(self, ep_atomic32_fetch(endpoint, code, half, old.cast(), at, key, done))
                }
                (_, Some(code), _) => {
                    call!(self, ep_atomic64_fetch(endpoint, code, operand, old, at, key, done))
                }
                (_, None, _) => {
                    call!(self, ep_get_bcopy(endpoint, unpack, old.cast(), bytes, at, key, done))
                }
            };
            library.uct_rkey_release(self.component, &bundle);
            Ok(status)
        }
    }

    /// The result of an operation that has ended with `status`. A failure breaks the link.
    fn result_of(&mut self, operation: &Operation, status: ucs_status_t) -> Result<u64> {
        if status != sys::UCS_OK {
            let cause = library::explain(self.library, status);
            let error =
                Error::Unreachable(format!("the UCX connection for atomics failed: {cause}"));
            return Err(self.links[operation.link.0 as usize].1.get_or_insert(error).clone());
        }
        let old = operation.old.get();
        let [a, b, c, d, ..] = old.to_ne_bytes();
        Ok(if operation.bytes == 4 { u32::from_ne_bytes([a, b, c, d]).into() } else { old })
    }
}

impl Atomics for UctAtomics {
    fn capabilities(&self) -> AtomicCapabilities {
        let can = &self.attributes.cap;
        AtomicCapabilities::new(|bytes, op| {
            let flags = if bytes == 4 { can.atomic32.fop_flags } else { can.atomic64.fop_flags };
            opcode(op).map_or(can.get.max_bcopy >= bytes, |code| flags & 1 << code != 0)
        })
    }

    fn carrier(&self) -> String {
        format!("UCX ({} on {})", self.transport, self.device)
    }

    unsafe fn register(&mut self, memory: *mut [u8]) -> Result<Region> {
        let (library, domain, access) = (self.library, self.domain, sys::UCT_MD_MEM_ACCESS_ALL);
        let (mut handle, mut packed) = (ptr::null_mut(), vec![0_u8; self.key_bytes]);
        // SAFETY: the caller keeps the memory mapped, and the key has the room that UCT has asked for.
        unsafe {
            let map =
                || library.uct_md_mem_reg(domain, memory.cast(), memory.len(), access, &mut handle);
            check(library, map).map_err(Error::Refused)?;
            let pack = || library.uct_md_mkey_pack(domain, handle, packed.as_mut_ptr().cast());
            if let Err(cause) = check(library, pack) {
                library.uct_md_mem_dereg(domain, handle);
                return Err(Error::Refused(cause));
            }
        }
        let start = (memory.expose_provenance() as u64).to_le_bytes();
        let key = Key::from_iter(start.into_iter().chain(packed));
        Ok(Region { id: self.regions.insert(handle) as u64, key })
    }

    fn deregister(&mut self, region: Region) {
        let handle = self.regions.remove(region.id as usize);
        // SAFETY: the registration is live, and has just been forgotten.
        unsafe { self.library.uct_md_mem_dereg(self.domain, handle) };
    }

    fn open(&mut self) -> Result<(Link, Vec<u8>)> {
        let (library, iface) = (self.library, self.interface);
        let field_mask = sys::UCT_EP_PARAM_FIELD_IFACE.into();
        let params = sys::uct_ep_params_t { field_mask, iface, ..Default::default() };
        let sys::uct_iface_attr_t { device_addr_len, iface_addr_len, ep_addr_len, .. } =
            self.attributes;
        let [mut device, mut interface, mut own] =
            [device_addr_len, iface_addr_len, ep_addr_len].map(|len| vec![0_u8; len]);
        let mut endpoint = ptr::null_mut();
        // SAFETY: the interface is live, and each address has the room that UCT has asked for.
        let opened = unsafe {
            check(library, || library.uct_ep_create(&params, &mut endpoint))
                .map_err(Error::Unreachable)?;
            self.links.push((endpoint, None));
            check(library, || library.uct_ep_get_address(endpoint, own.as_mut_ptr().cast()))
                .and(check(library, || {
                    library.uct_iface_get_address(iface, interface.as_mut_ptr().cast())
                }))
                .and(check(library, || {
                    library.uct_iface_get_device_address(iface, device.as_mut_ptr().cast())
                }))
        };
        opened.map_err(Error::Unreachable)?;
        let address: Address<'_> = (self.transport, &device, &interface, &own);
        let address = postcard::to_stdvec(&address).expect("an address is plain bytes");
        Ok((Link(self.links.len() as u32 - 1), address))
    }

    fn connect(&mut self, link: Link, address: &[u8]) -> Result<()> {
        let address = postcard::from_bytes::<Address<'_>>(address).ok();
        let (_, device, interface, endpoint) = address
            .filter(|it| it.0 == self.transport)
            .ok_or_else(|| Error::Unreachable(format!("it does not use {}", self.transport)))?;
        let (library, own, device) =
            (self.library, self.links[link.0 as usize].0, device.as_ptr().cast());
        let interface = if interface.is_empty() { ptr::null() } else { interface.as_ptr().cast() };
        // SAFETY: the same transport has made the addresses, in a rank of this job.
        let connected = unsafe {
            match library.uct_iface_is_reachable(self.interface, device, interface) {
                0 => Err(format!("{} has no route to its device", self.device)),
                _ => check(library, || {
                    library.uct_ep_connect_to_ep(own, device, endpoint.as_ptr().cast())
                }),
            }
        };
        connected.map_err(Error::Unreachable)
    }

    unsafe fn start(&mut self, link: Link, atomic: &Atomic, cookie: u64) -> Result<(), Full> {
        let completion =
            sys::uct_completion_t { func: Some(on_end), count: 1, status: sys::UCS_OK };
        let (bytes, completion, old) = (atomic.bytes, Cell::new(completion), Cell::new(0));
        let operation = Rc::new(Operation { link, cookie, bytes, completion, old });
        // SAFETY: the caller makes the same promise, and an operation in flight is kept below.
        match unsafe { self.post(atomic, &operation) } {
            Ok(sys::UCS_INPROGRESS) => self.in_flight.push(operation),
            Ok(sys::UCS_ERR_NO_RESOURCE) => return Err(Full),
            outcome => {
                let result = outcome.and_then(|status| self.result_of(&operation, status));
                self.ended.push((cookie, result));
            }
        }
        Ok(())
    }

    fn poll(&mut self, report: &mut dyn FnMut(u64, Result<u64>)) {
        self.ended.drain(..).for_each(|(cookie, result)| report(cookie, result));
        // SAFETY: the interface is live, and no callback calls this.
        log::mute(|| unsafe { call!(self, iface_progress(self.interface)) });
        // `rc_mlx5` does not count a failed operation as progress, so the completions are always looked at.
        let mut in_flight = std::mem::take(&mut self.in_flight);
        for operation in in_flight.extract_if(.., |it| it.completion.get().count == 0) {
            report(operation.cookie, self.result_of(&operation, operation.completion.get().status));
        }
        self.in_flight = in_flight;
    }
}

impl Drop for UctAtomics {
    fn drop(&mut self) {
        let library = self.library;
        // SAFETY: each object is closed once, before its parents. Closing an endpoint ends its operations, which
        // are dropped only after this.
        log::mute(|| unsafe {
            self.links.iter().for_each(|link| library.uct_ep_destroy(link.0));
            if !self.interface.is_null() {
                library.uct_iface_close(self.interface);
            }
            if !self.worker.is_null() {
                library.uct_worker_destroy(self.worker);
            }
            if !self.events.is_null() {
                library.ucs_async_context_destroy(self.events);
            }
            self.regions
                .drain()
                .for_each(|handle| _ = library.uct_md_mem_dereg(self.domain, handle));
            if !self.domain.is_null() {
                library.uct_md_close(self.domain);
            }
        });
    }
}

/// UCT's code for `op`. A load has none, since it is an RDMA READ.
fn opcode(op: AtomicOp) -> Option<sys::uct_atomic_op_t> {
    Some(match op {
        AtomicOp::Load => return None,
        AtomicOp::CompareAndSwap => sys::UCT_ATOMIC_OP_CSWAP,
        AtomicOp::Swap => sys::UCT_ATOMIC_OP_SWAP,
        AtomicOp::Add => sys::UCT_ATOMIC_OP_ADD,
        AtomicOp::And => sys::UCT_ATOMIC_OP_AND,
        AtomicOp::Or => sys::UCT_ATOMIC_OP_OR,
        AtomicOp::Xor => sys::UCT_ATOMIC_OP_XOR,
    })
}

fn c_string(text: &str) -> CString {
    CString::new(text).expect("it has no NUL")
}

unsafe extern "C" fn on_read(old: *mut c_void, data: *const c_void, len: usize) {
    // SAFETY: `old` is that of an operation in flight, which reads no more than it holds.
    unsafe { ptr::copy_nonoverlapping(data.cast::<u8>(), old.cast(), len) };
}

/// Does nothing, since a poll looks at the completions' counts.
extern "C" fn on_end(_: *mut sys::uct_completion_t) {}

/// Keeps UCT from aborting the process. The link's operations report the failure.
extern "C" fn on_broken_link(_: *mut c_void, _: sys::uct_ep_h, _: ucs_status_t) -> ucs_status_t {
    sys::UCS_OK
}
