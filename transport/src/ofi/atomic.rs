//! A NIC's atomics through libfabric, on a second endpoint. So `FI_ATOMIC` has no part in the choice of a
//! provider, and changes nothing for packets.
//!
//! Of the providers of reliable datagrams, only `cxi` has its NIC perform atomics. The others send a message, and
//! the target's CPU does the work. That includes `verbs`, which is reached through `ofi_rxm`.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr;
use std::rc::Rc;

use slab::Slab;
use weft_libfabric_sys as sys;

use super::Ofi;
use super::endpoint::{
    MemoryDescriptor, MemoryRegion, OfiEndpoint, OperationContext, RemoteMemory,
};
use super::keys::KeyMaker;
use super::library::Errno;
use super::object::call;
use crate::network::locked;
use crate::{
    Atomic, AtomicCapabilities, AtomicOp, Atomics, Error, Full, Key, Link, Region, Result,
};

/// How many operations may be in flight.
const SLOTS: usize = 128;

/// The fields are in the order in which they must be dropped.
struct OfiAtomics {
    regions: Slab<MemoryRegion>,
    endpoint: OfiEndpoint,
    /// An `Rc` because the provider holds pointers into it, which a `Box` would not allow.
    slots: Rc<[UnsafeCell<Slot>; SLOTS]>,
    slots_descriptor: MemoryDescriptor,
    keys: KeyMaker,
    /// The cookie and the word size of each operation in flight, by slot.
    in_flight: Slab<(u64, usize)>,
    /// The other end of each link.
    links: Vec<sys::fi_addr_t>,
    /// The operations that could not begin.
    failed: Vec<(u64, Error)>,
}

// SAFETY: the domain's threading mode lets threads take turns. The `Rc` is never cloned.
unsafe impl Send for OfiAtomics {}

/// What the provider reads and writes during one operation. A word is in the first bytes of its field.
#[derive(Default)]
#[repr(C)]
struct Slot {
    context: sys::fi_context2,
    operand: u64,
    expected: u64,
    old: u64,
}

impl Ofi {
    /// The atomics, if the NIC performs them.
    pub(super) fn device_atomics(&self) -> Option<Box<dyn Atomics>> {
        // A second registration of a window would count against a limit that is already shared out.
        let is_offered = self.endpoint.info.provider() == "cxi" && locked::limit().is_none();
        let log = |cause: &_| weft_log::info!("the NIC offers no atomics: {cause}");
        is_offered.then(|| self.provider_atomics().inspect_err(log).ok())?
    }

    /// The provider's atomics, even if it emulates them, in which case their target must poll. This lets them be
    /// tested without the hardware.
    pub fn provider_atomics(&self) -> Result<Box<dyn Atomics>> {
        let opened = OfiAtomics::new(&self.endpoint).map_err(refused)?;
        Ok(Box::new(opened))
    }
}

impl OfiAtomics {
    /// Opens an endpoint on the provider and the device of `first`.
    fn new(first: &OfiEndpoint) -> Result<Self, Errno> {
        let (info, atomic) = (first.info.try_clone()?, u64::from(sys::FI_ATOMIC));
        // SAFETY: the copy is ours alone, and has all its parts.
        unsafe {
            let raw = &mut *info.as_ptr();
            raw.caps |= atomic;
            (*raw.tx_attr).caps |= atomic;
            (*raw.rx_attr).caps |= atomic;
        }
        let slots = Rc::new(std::array::from_fn(|_| UnsafeCell::default()));
        let (mut endpoint, mut slots_descriptor) = (OfiEndpoint::open(info)?, ptr::null_mut());
        let mut keys = KeyMaker::new(endpoint.info.own_key_bytes());
        if endpoint.info.needs(sys::FI_MR_LOCAL) {
            let key = keys.key_for(0)?;
            let memory = ptr::slice_from_raw_parts_mut(
                Rc::as_ptr(&slots).cast_mut().cast(),
                size_of_val(&*slots),
            );
            // SAFETY: the slots are dropped after the endpoint, which keeps the registration.
            let registration =
                unsafe { endpoint.register(memory, sys::FI_READ | sys::FI_WRITE, key) };
            slots_descriptor = endpoint.keep(registration?);
        }
        let (regions, in_flight, links, failed) = Default::default();
        Ok(Self { regions, endpoint, slots, slots_descriptor, keys, in_flight, links, failed })
    }

    /// # Safety
    /// As for [`Atomics::start`]. `slot` is free, and is left alone until the completion.
    unsafe fn post(&self, link: Link, atomic: &Atomic, slot: *mut Slot) -> Result<(), Errno> {
        let [start, key] = bytemuck::try_pod_read_unaligned::<[u64; 2]>(&atomic.key)
            .map_err(|_| Errno(sys::FI_EINVAL))?
            .map(u64::from_le);
        let (peer, address) =
            (self.links[link.0 as usize], start.wrapping_add(atomic.offset as u64));
        let theirs = sys::fi_rma_ioc { addr: address, count: 1, key };
        let [operand, expected] =
            [atomic.operand, atomic.expected].map(|it| it << padding_bits(atomic.bytes));
        // The NIC otherwise keeps the word in its own cache, where the target's CPU does not see it.
        let flags = (sys::FI_COMPLETION | sys::FI_DELIVERY_COMPLETE).into();
        // SAFETY: the caller vouches for the slot and the word. The lists are read only in the call.
        unsafe {
            slot.write(Slot { operand, expected, ..Slot::default() });
            let Some(op) = opcode(atomic.op) else {
                let old =
                    ptr::slice_from_raw_parts_mut((&raw mut (*slot).old).cast(), atomic.bytes);
                let word = RemoteMemory { peer, address, key };
                return self.endpoint.get((old, self.slots_descriptor), word, slot.cast());
            };
            let fields =
                [&raw mut (*slot).operand, &raw mut (*slot).expected, &raw mut (*slot).old];
            let [operand, expected, mut old] =
                fields.map(|it| sys::fi_ioc { addr: it.cast(), count: 1 });
            let mut descriptor = self.slots_descriptor;
            let desc = &raw mut descriptor;
            let message = sys::fi_msg_atomic {
                msg_iov: &operand,
                desc,
                iov_count: 1,
                addr: peer,
                rma_iov: &theirs,
                rma_iov_count: 1,
                datatype: datatype(atomic.bytes),
                op,
                context: slot.cast(),
                data: 0,
            };
            let endpoint = &self.endpoint.endpoint;
            let started = match atomic.op {
                AtomicOp::CompareAndSwap => {
                    call!(
                        endpoint,
                        atomic.compwritemsg(&message, &expected, desc, 1, &mut old, desc, 1, flags)
                    )
                }
                _ => call!(endpoint, atomic.readwritemsg(&message, &mut old, desc, 1, flags)),
            };
            started.map(drop)
        }
    }

    /// Frees the slot that has `context`, and returns its operation's cookie and its word's old value.
    fn finish(&mut self, context: OperationContext) -> Option<(u64, u64)> {
        let index = context.addr().wrapping_sub(self.slots.as_ptr().addr()) / size_of::<Slot>();
        let (cookie, bytes) = self.in_flight.try_remove(index)?;
        // SAFETY: the provider has finished with the slot.
        Some((cookie, unsafe { (*self.slots[index].get()).old } >> padding_bits(bytes)))
    }
}

impl Atomics for OfiAtomics {
    fn capabilities(&self) -> AtomicCapabilities {
        AtomicCapabilities::new(|bytes, op| {
            let (endpoint, datatype, mut count) = (&self.endpoint.endpoint, datatype(bytes), 0);
            // SAFETY: the calls only write the count.
            let is_valid = unsafe {
                match opcode(op) {
                    None => return true,
                    Some(op @ sys::FI_CSWAP) => {
                        call!(endpoint, atomic.compwritevalid(datatype, op, &mut count))
                    }
                    Some(op) => call!(endpoint, atomic.readwritevalid(datatype, op, &mut count)),
                }
            };
            is_valid.is_ok() && count > 0
        })
    }

    fn carrier(&self) -> String {
        format!("libfabric ({} on {})", self.endpoint.info.provider(), self.endpoint.info.device())
    }

    unsafe fn register(&mut self, memory: *mut [u8]) -> Result<Region> {
        let access = sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE;
        // The slots have the number 0.
        let key = self.keys.key_for(1 + self.regions.vacant_key()).map_err(refused)?;
        // SAFETY: the caller keeps the memory mapped.
        let registration =
            unsafe { self.endpoint.register(memory, access, key) }.map_err(refused)?;
        let key = [self.endpoint.remote_address(memory), registration.key()].map(u64::to_le_bytes);
        Ok(Region {
            id: self.regions.insert(registration) as u64,
            key: Key::from_slice(key.as_flattened()),
        })
    }

    fn deregister(&mut self, region: Region) {
        self.regions.remove(region.id as usize);
    }

    fn open(&mut self) -> Result<(Link, Vec<u8>)> {
        let name = self.endpoint.name().map_err(refused)?;
        self.links.push(sys::ADDR_UNSPEC);
        let address = postcard::to_stdvec(&name).expect("an address is plain bytes");
        Ok((Link(self.links.len() as u32 - 1), address))
    }

    fn connect(&mut self, link: Link, address: &[u8]) -> Result<()> {
        let name = postcard::from_bytes(address).map_err(|_| Errno(sys::FI_EINVAL));
        self.links[link.0 as usize] =
            name.and_then(|it| self.endpoint.insert(it)).map_err(unreachable)?;
        Ok(())
    }

    unsafe fn start(&mut self, link: Link, atomic: &Atomic, cookie: u64) -> Result<(), Full> {
        let slot = self.slots.get(self.in_flight.vacant_key()).ok_or(Full)?;
        // SAFETY: the caller makes the same promise, and the slot is taken until its completion.
        match unsafe { self.post(link, atomic, slot.get()) } {
            Ok(()) => _ = self.in_flight.insert((cookie, atomic.bytes)),
            Err(Errno(sys::FI_EAGAIN)) => return Err(Full),
            Err(cause) => self.failed.push((cookie, refused(cause))),
        }
        Ok(())
    }

    fn poll(&mut self, report: &mut dyn FnMut(u64, Result<u64>)) {
        self.failed.drain(..).for_each(|(cookie, error)| report(cookie, Err(error)));
        match self.endpoint.completions(&mut [MaybeUninit::uninit(); 8]) {
            Ok(entries) => {
                let ended = entries.iter().filter_map(|entry| self.finish(entry.op_context.cast()));
                ended.for_each(|(cookie, old)| report(cookie, Ok(old)));
            }
            Err(failure) => {
                if let Some((cookie, _)) = self.finish(failure.context) {
                    report(cookie, Err(unreachable(failure.cause)));
                }
            }
        }
    }
}

/// How far to shift a number so that a word of `bytes` lies in its first bytes.
fn padding_bits(bytes: usize) -> usize {
    if cfg!(target_endian = "big") { 8 * (8 - bytes) } else { 0 }
}

fn datatype(bytes: usize) -> sys::fi_datatype {
    if bytes == 4 { sys::FI_UINT32 } else { sys::FI_UINT64 }
}

/// libfabric's code for `op`. A load is a get instead, since cxi makes `FI_ATOMIC_READ` by adding 0, which writes.
fn opcode(op: AtomicOp) -> Option<sys::fi_op> {
    Some(match op {
        AtomicOp::Load => return None,
        AtomicOp::CompareAndSwap => sys::FI_CSWAP,
        AtomicOp::Swap => sys::FI_ATOMIC_WRITE,
        AtomicOp::Add => sys::FI_SUM,
        AtomicOp::And => sys::FI_BAND,
        AtomicOp::Or => sys::FI_BOR,
        AtomicOp::Xor => sys::FI_BXOR,
    })
}

fn refused(cause: Errno) -> Error {
    Error::Refused(format!("libfabric refuses atomics: {cause}"))
}

fn unreachable(cause: Errno) -> Error {
    Error::Unreachable(format!("the libfabric connection for atomics failed: {cause}"))
}
