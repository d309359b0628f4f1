//! A reliable-datagram (`FI_EP_RDM`) endpoint, with its fabric, domain, address vector and completion queue.

use std::ffi::c_void;
use std::mem::{self, MaybeUninit};
use std::os::fd::RawFd;
use std::ptr;

use weft_libfabric_sys::{self as sys, fi_addr_t};

use super::info::{Info, Medium};
use super::library::Errno;
use super::object::{Object, call};
use super::rules;
use super::tuning::{self, SHARED_RECEIVES};

/// No provider's address is longer.
const MAX_NAME_BYTES: usize = 256;
/// How often [`OfiEndpoint::drain_device`] reads. In one read, rxm takes 32 of the device's completions or
/// one failure, and a broken connection fails each of its 128 buffers.
const DRAIN_READS: usize = 256;

/// Identifies an operation until it completes. It points to scratch space that the provider may use.
pub type OperationContext = *mut sys::fi_context2;

/// The fields are in the order in which they must be closed.
pub struct OfiEndpoint {
    pub endpoint: Object<sys::fid_ep>,
    queue: Object<sys::fid_cq>,
    addresses: Object<sys::fid_av>,
    /// The registrations that last as long as the endpoint.
    own_registrations: Vec<MemoryRegion>,
    domain: Object<sys::fid_domain>,
    fabric: Object<sys::fid_fabric>,
    pub info: Info,
    /// The file descriptor that becomes readable after [`Self::arm`], if the provider has one.
    pub descriptor: Option<RawFd>,
    /// Whether rxm gives each connection its own receive queue. See [`SHARED_RECEIVES`].
    pub has_private_queues: bool,
}

/// Memory that is registered with the provider.
pub struct MemoryRegion(Object<sys::fid_mr>);

/// The `desc` argument for a local buffer: its registration's descriptor, or null if the provider needs none.
pub type MemoryDescriptor = *mut c_void;

/// The remote memory of a get or a put.
#[derive(Clone, Copy)]
pub struct RemoteMemory {
    pub peer: fi_addr_t,
    pub address: u64,
    pub key: u64,
}

/// An operation that failed. An inject has no context.
pub struct CompletionError {
    pub context: OperationContext,
    pub cause: Errno,
}

impl MemoryRegion {
    pub fn descriptor(&self) -> MemoryDescriptor {
        // SAFETY: the object is live.
        unsafe { (*self.0.as_ptr()).mem_desc }
    }

    pub fn key(&self) -> u64 {
        // SAFETY: the object is live.
        unsafe { (*self.0.as_ptr()).key }
    }
}

impl OfiEndpoint {
    pub fn open(info: Info) -> Result<Self, Errno> {
        let open = Self::open_as_tuned;
        if !(info.is_rxm() && info.medium() == Medium::Rdma) {
            return open(info);
        }
        let copy = info.try_clone()?;
        let (mut endpoint, has_private_queues) =
            match tuning::applying(&[SHARED_RECEIVES], || open(copy)) {
                Ok(endpoint) => (endpoint, tuning::user_forbids(SHARED_RECEIVES)),
                Err(cause) => {
                    weft_log::info!("libfabric cannot open a shared receive queue: {cause}");
                    (open(info)?, true)
                }
            };
        endpoint.has_private_queues = has_private_queues;
        Ok(endpoint)
    }

    fn open_as_tuned(info: Info) -> Result<Self, Errno> {
        let (library, raw, none) = (info.library, info.as_ptr(), ptr::null_mut());
        // SAFETY: each call opens the object that it is asked for, on parents that outlive it.
        unsafe {
            let fabric = Object::open(|it| {
                Errno::check((library.fi_fabric)(info.raw().fabric_attr, it, none))
            })?;
            let domain: Object<sys::fid_domain> =
                Object::open(|it| call!(fabric, ops.domain(raw, it, none)))?;
            let mut table = sys::fi_av_attr { type_: info.domain().av_type, ..Default::default() };
            let addresses = Object::open(|it| call!(domain, ops.av_open(&mut table, it, none)))?;
            let queue_with = |wait_obj| {
                // The size is left to the provider. cxi also queues events of its own there, and aborts if they
                // overflow.
                let format = sys::FI_CQ_FORMAT_MSG;
                let mut wanted = sys::fi_cq_attr { format, wait_obj, ..Default::default() };
                Object::open(|it| call!(domain, ops.cq_open(&mut wanted, it, none)))
            };
            let waitable = rules::wants_descriptor(&info.provider());
            let waitable = waitable.then(|| queue_with(sys::FI_WAIT_FD).ok()).flatten();
            let is_waitable = waitable.is_some();
            let queue = waitable.map_or_else(|| queue_with(sys::FI_WAIT_NONE), Ok)?;
            let endpoint = Object::open(|it| call!(domain, ops.endpoint(raw, it, none)))?;
            endpoint.bind(&addresses, 0)?;
            endpoint.bind(&queue, sys::FI_TRANSMIT | sys::FI_RECV)?;
            if let Err(cause) = endpoint.enable() {
                // libfabric 2.6's rxm has by now freed a part of the endpoint, which a close would free again.
                mem::forget((endpoint, queue, addresses, domain, fabric));
                return Err(cause);
            }
            let mut descriptor: RawFd = -1;
            let has_descriptor =
                is_waitable && queue.control(sys::FI_GETWAIT, (&raw mut descriptor).cast()).is_ok();
            let descriptor = has_descriptor.then_some(descriptor);
            Ok(Self {
                endpoint,
                queue,
                addresses,
                own_registrations: Vec::new(),
                domain,
                fabric,
                info,
                descriptor,
                has_private_queues: false,
            })
        }
    }

    /// The provider's address of this endpoint.
    pub fn name(&self) -> Result<Vec<u8>, Errno> {
        let (mut name, mut len) = ([0; MAX_NAME_BYTES], MAX_NAME_BYTES);
        // SAFETY: it writes at most `len` bytes.
        unsafe { call!(self.endpoint, cm.getname(name.as_mut_ptr().cast(), &mut len)) }?;
        Ok(name[..len].into())
    }

    /// Inserts a peer's address into the address vector. This sends nothing.
    pub fn insert(&self, name: &[u8]) -> Result<fi_addr_t, Errno> {
        // The provider reads as many bytes as its own addresses have, or up to a NUL.
        let (mut padded, mut peer) = ([0; MAX_NAME_BYTES + 1], 0);
        padded[..MAX_NAME_BYTES].iter_mut().zip(name).for_each(|(to, &byte)| *to = byte);
        // SAFETY: it reads one address from `padded`, and writes one number.
        let inserted = unsafe {
            call!(
                self.addresses,
                ops.insert(padded.as_ptr().cast(), 1, &mut peer, 0, ptr::null_mut())
            )
        };
        if inserted? != 1 {
            return Err(Errno(sys::FI_EADDRNOTAVAIL));
        }
        Ok(peer)
    }

    /// Removes a peer's address, which must be done only once. On rxm this closes the connection, and fails
    /// its operations.
    pub fn remove(&self, mut peer: fi_addr_t) -> Result<(), Errno> {
        self.drain_device();
        // SAFETY: it reads one number.
        unsafe { call!(self.addresses, ops.remove(&mut peer, 1, 0)) }.map(drop)
    }

    /// Makes the provider process the packets that the device has received. weft's own completions stay in
    /// the queue.
    ///
    /// This makes the crash described at [`SHARED_RECEIVES`] less likely. rxm's credits are packets too, and
    /// no poll shows them. So there is no way to tell when the device is drained, and this reads a fixed
    /// number of times.
    pub fn drain_device(&self) {
        if self.has_private_queues {
            for _ in 0..DRAIN_READS {
                // SAFETY: a read of no entries only advances the provider.
                _ = unsafe { call!(self.queue, ops.read(ptr::null_mut(), 0)) };
            }
        }
    }

    /// The address by which a peer refers to the start of `region`.
    pub fn remote_address(&self, region: *mut [u8]) -> u64 {
        if self.info.needs(sys::FI_MR_VIRT_ADDR) { region.expose_provenance() as u64 } else { 0 }
    }

    /// Registers `memory`. `key` is used only if the provider does not choose keys itself.
    ///
    /// # Safety
    /// `memory` stays mapped until the registration is dropped, which is before this endpoint is.
    pub unsafe fn register(
        &self,
        memory: *mut [u8],
        access: u32,
        key: u64,
    ) -> Result<MemoryRegion, Errno> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.register_on((memory, None), access, key) }
    }

    /// As [`register`](Self::register), for the memory of the host or of the GPU with the given ordinal.
    ///
    /// # Safety
    /// As there.
    pub unsafe fn register_on(
        &self,
        (memory, gpu): (*mut [u8], Option<u32>),
        access: u32,
        key: u64,
    ) -> Result<MemoryRegion, Errno> {
        let (start, len, none) = (memory.cast_const().cast(), memory.len(), ptr::null_mut());
        // SAFETY: the caller keeps the memory mapped, and zeros are valid attributes.
        let region = unsafe {
            Object::open(|it| match gpu {
                None => call!(self.domain, mr.reg(start, len, access.into(), 0, key, 0, it, none)),
                Some(gpu) => {
                    let block = sys::iovec { iov_base: start.cast_mut(), iov_len: len };
                    let mut wanted = sys::fi_mr_attr {
                        mr_iov: &block,
                        iov_count: 1,
                        access: access.into(),
                        requested_key: key,
                        iface: sys::FI_HMEM_CUDA,
                        ..std::mem::zeroed()
                    };
                    wanted.device.cuda = gpu.cast_signed();
                    call!(self.domain, mr.regattr(&wanted, 0, it))
                }
            })
        }?;
        if self.info.needs(sys::FI_MR_ENDPOINT) {
            region.bind(&self.endpoint, 0).and_then(|()| region.enable())?;
        }
        Ok(MemoryRegion(region))
    }

    /// Keeps `registration` until the endpoint has closed.
    pub fn keep(&mut self, registration: MemoryRegion) -> MemoryDescriptor {
        self.own_registrations.push(registration);
        self.own_registrations[self.own_registrations.len() - 1].descriptor()
    }

    /// Sends `packet`, whose memory may be reused at once. There is no completion unless the send fails.
    #[inline]
    pub fn inject(&self, packet: &[u8], to: fi_addr_t) -> Result<(), Errno> {
        // SAFETY: it reads the packet only during the call.
        unsafe { call!(self.endpoint, msg.inject(packet.as_ptr().cast(), packet.len(), to)) }
            .map(drop)
    }

    /// # Safety
    /// The packet and the context stay untouched until the completion.
    #[inline]
    pub unsafe fn send(
        &self,
        packet: *const [u8],
        descriptor: MemoryDescriptor,
        to: fi_addr_t,
        context: OperationContext,
    ) -> Result<(), Errno> {
        // SAFETY: the caller vouches for both.
        unsafe {
            call!(
                self.endpoint,
                msg.send(packet.cast(), packet.len(), descriptor, to, context.cast())
            )
        }
        .map(drop)
    }

    /// # Safety
    /// The room and the context stay untouched until the completion.
    #[inline]
    pub unsafe fn receive(
        &self,
        room: *mut [u8],
        descriptor: MemoryDescriptor,
        context: OperationContext,
    ) -> Result<(), Errno> {
        let (start, from) = (room.cast(), sys::ADDR_UNSPEC);
        // SAFETY: the caller vouches for both.
        unsafe {
            call!(self.endpoint, msg.recv(start, room.len(), descriptor, from, context.cast()))
        }
        .map(drop)
    }

    /// Only for a provider that needs no registration of local memory.
    ///
    /// # Safety
    /// The message and the context stay untouched until the completion.
    pub unsafe fn send_tagged(
        &self,
        message: *const [u8],
        to: fi_addr_t,
        tag: u64,
        context: OperationContext,
    ) -> Result<(), Errno> {
        let (start, len, none) = (message.cast(), message.len(), ptr::null_mut());
        // SAFETY: the caller vouches for both.
        unsafe { call!(self.endpoint, tagged.send(start, len, none, to, tag, context.cast())) }
            .map(drop)
    }

    /// # Safety
    /// As for [`send_tagged`](Self::send_tagged).
    pub unsafe fn receive_tagged(
        &self,
        room: *mut [u8],
        tag: u64,
        context: OperationContext,
    ) -> Result<(), Errno> {
        let (start, len, none, from) = (room.cast(), room.len(), ptr::null_mut(), sys::ADDR_UNSPEC);
        // SAFETY: the caller vouches for both.
        unsafe { call!(self.endpoint, tagged.recv(start, len, none, from, tag, 0, context.cast())) }
            .map(drop)
    }

    /// Fails the receive with `context`, if there is one that no message has matched.
    pub fn cancel(&self, context: OperationContext) {
        // SAFETY: the provider only compares the pointer.
        _ = unsafe { call!(self.endpoint, ops.cancel(context.cast())) };
    }

    /// Starts a get.
    ///
    /// # Safety
    /// The memory at both ends and the context stay valid until the completion.
    pub unsafe fn get(
        &self,
        (local, descriptor): (*mut [u8], MemoryDescriptor),
        RemoteMemory { peer, address, key }: RemoteMemory,
        context: OperationContext,
    ) -> Result<(), Errno> {
        let (start, len, context) = (local.cast(), local.len(), context.cast());
        // SAFETY: the caller vouches for the memory.
        unsafe {
            call!(self.endpoint, rma.read(start, len, descriptor, peer, address, key, context))
        }
        .map(drop)
    }

    /// Starts a put, which completes once its data is in place.
    ///
    /// # Safety
    /// As for [`get`](Self::get). Nothing else uses `scratch` for as long, and it is aligned for a pointer.
    pub unsafe fn put(
        &self,
        (local, descriptor): (*mut [u8], MemoryDescriptor),
        RemoteMemory { peer, address, key }: RemoteMemory,
        context: OperationContext,
        scratch: *mut [u8],
    ) -> Result<(), Errno> {
        // Under `FI_ASYNC_IOV`, which opx asks for, the provider may read these lists until the completion.
        type Lists = (sys::iovec, MemoryDescriptor, sys::fi_rma_iov);
        assert!(scratch.len() >= size_of::<Lists>());
        let ours = sys::iovec { iov_base: local.cast(), iov_len: local.len() };
        let theirs = sys::fi_rma_iov { addr: address, len: local.len(), key };
        let is_placed =
            rules::places_put_unasked(&self.info.provider(), self.info.limits().0, local.len());
        let flags = sys::FI_COMPLETION | if is_placed { 0 } else { sys::FI_DELIVERY_COMPLETE };
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let lists = scratch.cast::<Lists>();
            lists.write((ours, descriptor, theirs));
            let message = sys::fi_msg_rma {
                msg_iov: &raw const (*lists).0,
                desc: &raw mut (*lists).1,
                iov_count: 1,
                addr: peer,
                rma_iov: &raw const (*lists).2,
                rma_iov_count: 1,
                context: context.cast(),
                data: 0,
            };
            call!(self.endpoint, rma.writemsg(&message, flags.into())).map(drop)
        }
    }

    /// Advances the provider, and returns the completions that it has, or else one failure.
    #[inline]
    pub fn completions<'a>(
        &self,
        room: &'a mut [MaybeUninit<sys::fi_cq_msg_entry>],
    ) -> Result<&'a [sys::fi_cq_msg_entry], CompletionError> {
        // SAFETY: it fills as many entries as it says, of the format that the queue was opened with.
        unsafe {
            match call!(self.queue, ops.read(room.as_mut_ptr().cast(), room.len())) {
                Ok(count) => Ok(room[..count].assume_init_ref()),
                Err(Errno(sys::FI_EAGAIN | sys::FI_EINTR)) => Ok(&[]),
                Err(cause) => Err(self.failure(cause)),
            }
        }
    }

    #[cold]
    fn failure(&self, cause: Errno) -> CompletionError {
        // A newer libfabric has a longer entry, and reads its added fields as inputs. The second entry is
        // zeroed room for those.
        let mut entries = [sys::fi_cq_err_entry::default(); 2];
        // SAFETY: it writes one entry.
        match unsafe { call!(self.queue, ops.readerr(entries.as_mut_ptr(), 0)) } {
            Ok(1..) => CompletionError {
                context: entries[0].op_context.cast(),
                cause: Errno(entries[0].err.unsigned_abs()),
            },
            _ => CompletionError { context: ptr::null_mut(), cause },
        }
    }

    /// Asks for a wake-up on the descriptor. Returns false if there is work already.
    pub fn arm(&self) -> bool {
        // SAFETY: the queue is live, and is of this fabric.
        unsafe { call!(self.fabric, ops.trywait(&mut self.queue.fid().as_ptr(), 1)) }.is_ok()
    }
}

impl Drop for OfiEndpoint {
    fn drop(&mut self) {
        self.drain_device();
        // An endpoint does not close while registrations are bound to it.
        if self.info.needs(sys::FI_MR_ENDPOINT) {
            self.own_registrations.clear();
        }
    }
}
