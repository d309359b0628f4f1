//! Sends packets as active messages, with no copy of weft's own unless UCX has to queue one.
//!
//! UCX borrows a send's buffer until the send has ended, and a packet's payload is lent only for the call. So a packet
//! is first offered as a *short* send, which ends at once or fails. Otherwise it goes as a *generic datatype*, whose
//! callback copies the payload into UCX's buffer. If UCX queues that send, the callback is pointed at a copy.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::mem::{self, MaybeUninit};
use std::ptr;
use std::rc::Rc;

use weft_ucx_sys as sys;

use super::library::Outcome;
use super::operation::UcxOperation;
use super::short_header::{Encoded, SHORT_BYTES};
use super::{LinkState, Ucx};
use crate::{Full, Header, Link};

/// A payload of up to this size is joined to its header, since a copy costs less than UCX's handling of two parts.
const JOINED_BYTES: usize = 64;

/// A packet as UCX sees it. It is shared, because UCX holds pointers to it, which a `Box` would not allow.
#[derive(Default)]
pub struct Outgoing {
    header: Cell<Encoded>,
    /// The payload, which is the caller's or lies in `copy`.
    payload: Cell<(*const u8, usize)>,
    copy: RefCell<Vec<u8>>,
}

/// The generic datatype, whose buffer is an [`Outgoing`].
pub const DATATYPE: sys::ucp_generic_dt_ops_t = sys::ucp_generic_dt_ops_t {
    start_pack: Some(start_pack),
    start_unpack: None,
    packed_size: Some(packed_size),
    pack: Some(pack),
    unpack: None,
    finish: Some(finish),
};

extern "C" fn start_pack(_: *mut c_void, packet: *const c_void, _: usize) -> *mut c_void {
    packet.cast_mut()
}

unsafe extern "C" fn packed_size(packet: *mut c_void) -> usize {
    // SAFETY: a packet is kept until its send has ended.
    unsafe { &*packet.cast::<Outgoing>() }.payload.get().1
}

unsafe extern "C" fn pack(
    packet: *mut c_void,
    offset: usize,
    to: *mut c_void,
    room: usize,
) -> usize {
    // SAFETY: a packet and its payload are kept until its send has ended, and UCX has `room` bytes at `to`.
    unsafe {
        let (payload, len) = (*packet.cast::<Outgoing>()).payload.get();
        let len = room.min(len - offset);
        ptr::copy_nonoverlapping(payload.add(offset), to.cast(), len);
        len
    }
}

extern "C" fn finish(_: *mut c_void) {}

impl Outgoing {
    pub fn len(&self) -> usize {
        self.payload.get().1
    }

    /// Has `fill` write a payload of `len` bytes that the packet owns.
    fn own(&self, len: usize, fill: impl FnOnce(&mut [u8])) {
        let mut copy = self.copy.borrow_mut();
        if copy.len() < len {
            copy.resize(len, 0);
        }
        fill(&mut copy[..len]);
        self.payload.set((copy.as_ptr(), len));
    }
}

impl Ucx {
    /// The fast path: a few bytes, for the envelope that the link last carried. Returns whether they have left.
    #[inline(always)]
    pub(super) fn send_joined(&mut self, link: Link, header: &Header, payload: &[u8]) -> bool {
        let connection = self.connection(link);
        let is_short = payload.len() <= JOINED_BYTES && payload.len() < self.short_bytes;
        let Some(header) = connection.encoder.as_latest(header) else { return false };
        if !is_short || connection.state != LinkState::Open {
            return false;
        }
        let mut packet = [MaybeUninit::uninit(); SHORT_BYTES + JOINED_BYTES];
        packet[..SHORT_BYTES].write_copy_of_slice(&header);
        match payload.first_chunk::<8>().filter(|_| payload.len() == 8) {
            Some(word) => _ = packet[SHORT_BYTES..][..8].write_copy_of_slice(word),
            None => _ = packet[SHORT_BYTES..][..payload.len()].write_copy_of_slice(payload),
        }
        // SAFETY: those bytes have just been written.
        let packet = unsafe { packet[..SHORT_BYTES + payload.len()].assume_init_ref() };
        self.worker.send_short(connection.endpoint, &[], packet) == sys::UCS_OK
    }

    /// Sends a packet whose payload UCX may copy from where it is.
    #[inline(never)]
    pub(super) fn send_lent(
        &mut self,
        link: Link,
        header: &Header,
        payload: &[u8],
    ) -> Result<(), Full> {
        if !self.takes_packet(link)? {
            return Ok(());
        }
        self.outgoing.payload.set((payload.as_ptr(), payload.len()));
        // SAFETY: the payload is valid for this call, and is copied before that ends if UCX still needs it.
        if let Some(outcome) = unsafe { self.send_outgoing(link, header) }? {
            self.outgoing.own(payload.len(), |to| to.copy_from_slice(payload));
            self.track_send(link, outcome);
        }
        Ok(())
    }

    /// Sends a packet whose payload has to be gathered first.
    #[inline(never)]
    pub(super) fn send_gathered(
        &mut self,
        link: Link,
        header: &Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Full> {
        if !self.takes_packet(link)? {
            return Ok(());
        }
        self.outgoing.own(len, fill);
        // SAFETY: the packet owns its payload.
        if let Some(outcome) = unsafe { self.send_outgoing(link, header) }? {
            self.track_send(link, outcome);
        }
        Ok(())
    }

    /// False if packets on `link` are dropped.
    #[inline]
    fn takes_packet(&self, link: Link) -> Result<bool, Full> {
        let connection = self.connection(link);
        match connection.state.has_ended() {
            true => Ok(false),
            false => self.has_room_for_packet(connection).then_some(true).ok_or(Full),
        }
    }

    /// Sends `self.outgoing`. Returns the outcome unless the packet has left.
    ///
    /// # Safety
    /// The packet's payload is valid until the send has ended, and an outcome is given to [`Self::track_send`].
    #[inline]
    unsafe fn send_outgoing(
        &mut self,
        link: Link,
        header: &Header,
    ) -> Result<Option<Outcome>, Full> {
        let connection = &mut self.connections[link.0 as usize];
        let (start, len) = self.outgoing.payload.get();
        debug_assert!(len <= self.can.packet_bytes);
        // SAFETY: no send uses this packet, so nothing else refers to its header. The caller vouches for the payload.
        let (encoded, payload) = unsafe {
            (&mut *self.outgoing.header.as_ptr(), std::slice::from_raw_parts(start, len))
        };
        connection.encoder.encode(header, len, encoded);
        let (endpoint, encoded) = (connection.endpoint, &*encoded);
        let status = match len < self.short_bytes {
            true => self.worker.send_short(endpoint, encoded.bytes(), payload),
            false => sys::UCS_ERR_NO_RESOURCE,
        };
        let outcome = match status {
            sys::UCS_ERR_NO_RESOURCE if self.short_bytes > self.can.packet_bytes => {
                return Err(Full);
            }
            // SAFETY: the caller has the packet kept until the send has ended.
            sys::UCS_ERR_NO_RESOURCE => unsafe {
                self.worker.send(endpoint, encoded.bytes(), Rc::as_ptr(&self.outgoing))
            },
            status => Outcome::Ended(status),
        };
        connection.encoder.note_sent(header, encoded);
        Ok(Some(outcome).filter(|it| !matches!(it, Outcome::Ended(sys::UCS_OK))))
    }

    /// Keeps `self.outgoing` until its send has ended.
    #[cold]
    fn track_send(&mut self, link: Link, outcome: Outcome) {
        let sent = mem::replace(&mut self.outgoing, self.spare_packets.pop().unwrap_or_default());
        self.connections[link.0 as usize].queued_bytes += sent.len();
        self.track(link, UcxOperation::Send(sent), outcome);
    }
}
