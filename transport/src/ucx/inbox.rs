//! Where UCX's callbacks leave what they are told.
//!
//! A callback can run inside any call to UCX: a packet to oneself, for one, arrives during its
//! send. So callbacks touch only the inbox, and never the transport that is making the call.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::{mem, slice};

use weft_ucx_sys::{self as sys, Library, ucs_status_t};

use super::worker::{Endpoint, Ticket};
use crate::network::wire::{Envelope, Token};
use crate::{Header, PeerId, Sink};

/// Something for the next poll to deal with.
pub enum Event {
    /// A packet that came while no sink was waiting.
    Packet {
        from: PeerId,
        header: Header,
        payload: Vec<u8>,
    },
    /// The operation with this ticket has ended.
    Ended(Ticket, ucs_status_t),
    Broken(Endpoint, ucs_status_t),
}

/// The argument of every callback of one worker.
pub struct Inbox {
    library: &'static Library,
    pub token: Token,
    sink: Cell<Option<NonNull<dyn Sink>>>,
    events: RefCell<VecDeque<Event>>,
}

impl Inbox {
    pub fn new(library: &'static Library, token: Token) -> Self {
        Self { library, token, sink: Cell::new(None), events: RefCell::default() }
    }

    pub fn push(&self, event: Event) {
        self.events.borrow_mut().push_back(event);
    }

    #[inline]
    pub fn pop(&self) -> Option<Event> {
        self.events.borrow_mut().pop_front()
    }

    pub fn is_empty(&self) -> bool {
        self.events.borrow().is_empty()
    }

    /// While `progress` runs, packets go from UCX's buffers straight to `sink`.
    #[inline]
    pub fn delivering_to(&self, sink: &mut dyn Sink, progress: impl FnOnce() -> bool) -> bool {
        // SAFETY: only the lifetime changes, and the pointer is withdrawn before the borrow ends.
        // Nothing unwinds past that: a panic in a callback aborts.
        let sink: NonNull<dyn Sink> = unsafe { mem::transmute(NonNull::from(sink)) };
        self.sink.set(Some(sink));
        let busy = progress();
        self.sink.set(None);
        busy
    }

    fn deliver(&self, envelope: &Envelope, payload: &[u8]) {
        let (from, header) = (PeerId::from_le_bytes(envelope.from), &envelope.header);
        match self.sink.get() {
            // SAFETY: `delivering_to` holds the sink's only borrow, and a sink cannot call UCX.
            Some(mut sink) => unsafe { sink.as_mut() }.packet(from, header, payload),
            None => self.keep(from, header, payload),
        }
    }

    #[cold]
    fn keep(&self, from: PeerId, header: &Header, payload: &[u8]) {
        self.push(Event::Packet { from, header: *header, payload: payload.to_vec() });
    }
}

pub unsafe extern "C" fn on_message(
    inbox: *mut c_void,
    header: *const c_void,
    header_len: usize,
    payload: *mut c_void,
    len: usize,
    details: *const sys::ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: the inbox outlives its worker, and UCX lends the rest for this call. An envelope
    // needs no alignment, and any bytes are one.
    unsafe {
        let inbox = &*inbox.cast::<Inbox>();
        let has_bytes = (*details).recv_attr & u64::from(sys::UCP_AM_RECV_ATTR_FLAG_RNDV) == 0;
        if has_bytes && header_len == size_of::<Envelope>() {
            let envelope = &*header.cast::<Envelope>();
            if envelope.token == inbox.token {
                let payload =
                    if len > 0 { slice::from_raw_parts(payload.cast(), len) } else { &[] };
                inbox.deliver(envelope, payload);
            }
        }
    }
    sys::UCS_OK
}

pub unsafe extern "C" fn on_end(request: *mut c_void, status: ucs_status_t, inbox: *mut c_void) {
    // SAFETY: the inbox outlives its worker, which wrote a ticket into each pending request.
    // This is the request's last use.
    unsafe {
        let inbox = &*inbox.cast::<Inbox>();
        inbox.push(Event::Ended(request.cast::<Ticket>().read_unaligned(), status));
        inbox.library.ucp_request_free(request);
    }
}

pub unsafe extern "C" fn on_error(inbox: *mut c_void, handle: sys::ucp_ep_h, status: ucs_status_t) {
    // SAFETY: the inbox outlives its worker.
    unsafe { &*inbox.cast::<Inbox>() }.push(Event::Broken(Endpoint(handle), status));
}
