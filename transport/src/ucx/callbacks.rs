//! UCX's callbacks, and the state in which they queue their events.
//!
//! A callback can run inside any call to UCX. For example, a packet to oneself arrives during its send. So
//! callbacks touch only [`CallbackState`], and never the transport that is making the call.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr::NonNull;
use std::{mem, slice};

use weft_ucx_sys::{self as sys, Library, ucs_status_t};

use super::short_header::{Decoder, ShortHeader};
use super::worker::{OperationId, UcpEndpoint};
use crate::network::wire::Token;
use crate::{Header, PeerId, Sink};

/// An event for the next poll to handle.
pub enum CallbackEvent {
    /// A packet that arrived outside a poll, when there was no sink to take it.
    Packet {
        from: PeerId,
        header: Header,
        payload: Vec<u8>,
    },
    /// The operation with this id has ended.
    Ended(OperationId, ucs_status_t),
    Broken(UcpEndpoint, ucs_status_t),
}

/// The argument of every callback of one worker.
pub struct CallbackState {
    library: &'static Library,
    pub token: Token,
    pub decoder: RefCell<Decoder>,
    sink: Cell<Option<NonNull<dyn Sink>>>,
    events: RefCell<VecDeque<CallbackEvent>>,
}

impl CallbackState {
    pub fn new(library: &'static Library, token: Token) -> Self {
        let decoder = RefCell::new(Decoder::new(token));
        Self { library, token, decoder, sink: Cell::new(None), events: RefCell::default() }
    }

    pub fn push(&self, event: CallbackEvent) {
        self.events.borrow_mut().push_back(event);
    }

    #[inline]
    pub fn pop(&self) -> Option<CallbackEvent> {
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

    /// Takes in a packet that is not on the fast path.
    #[inline(never)]
    fn decode(&self, header: &[u8], payload: &[u8]) {
        let deliver =
            &mut |from, header: &Header, payload: &[u8]| self.deliver(from, header, payload);
        self.decoder.borrow_mut().decode(header, payload, deliver);
    }

    #[inline(always)]
    fn deliver(&self, from: PeerId, header: &Header, payload: &[u8]) {
        match self.sink.get() {
            // SAFETY: `delivering_to` holds the sink's only borrow, and a sink cannot call UCX.
            Some(mut sink) => unsafe { sink.as_mut() }.packet(from, header, payload),
            None => self.keep(from, header, payload),
        }
    }

    #[cold]
    fn keep(&self, from: PeerId, header: &Header, payload: &[u8]) {
        self.push(CallbackEvent::Packet { from, header: *header, payload: payload.to_vec() });
    }
}

pub unsafe extern "C" fn on_message(
    callbacks: *mut c_void,
    header: *const c_void,
    header_len: usize,
    payload: *mut c_void,
    len: usize,
    details: *const sys::ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: the callback state outlives its worker, and UCX lends the rest for this call.
    let (callbacks, mut header, mut payload) = unsafe {
        if (*details).recv_attr & u64::from(sys::UCP_AM_RECV_ATTR_FLAG_RNDV) != 0 {
            return sys::UCS_OK;
        }
        let bytes = |start: *const c_void, len| match len {
            0 => &[],
            len => slice::from_raw_parts(start.cast::<u8>(), len),
        };
        (&*callbacks.cast::<CallbackState>(), bytes(header, header_len), bytes(payload, len))
    };
    // A packet with no header of UCX's begins with its own.
    if header.is_empty() && payload.len() >= size_of::<ShortHeader>() {
        (header, payload) = payload.split_at(size_of::<ShortHeader>());
    }
    match header.try_into().ok().and_then(|short| callbacks.decoder.borrow().as_latest(short)) {
        Some((from, header)) => callbacks.deliver(from, &header, payload),
        None => callbacks.decode(header, payload),
    }
    sys::UCS_OK
}

pub unsafe extern "C" fn on_end(
    request: *mut c_void,
    status: ucs_status_t,
    callbacks: *mut c_void,
) {
    // SAFETY: the callback state outlives its worker, which wrote an operation id into each pending request.
    // This is the request's last use.
    unsafe {
        let callbacks = &*callbacks.cast::<CallbackState>();
        callbacks
            .push(CallbackEvent::Ended(request.cast::<OperationId>().read_unaligned(), status));
        callbacks.library.ucp_request_free(request);
    }
}

pub unsafe extern "C" fn on_error(
    callbacks: *mut c_void,
    handle: sys::ucp_ep_h,
    status: ucs_status_t,
) {
    // SAFETY: the callback state outlives its worker.
    unsafe { &*callbacks.cast::<CallbackState>() }
        .push(CallbackEvent::Broken(UcpEndpoint(handle), status));
}
