//! A UCX worker and the calls on its endpoints.

use std::ffi::c_void;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::{ptr, slice};

use weft_ucx_sys::{self as sys, Library, ucs_status_t};

use super::callbacks::{self, CallbackEvent, CallbackState};
use super::context::{REMEDY, UcpContext};
use super::library::{self, Outcome, check};
use super::log;
use super::packet::{self, Outgoing};
use crate::network::wire::Token;
use crate::{Direction, Result};

/// weft has one kind of active message.
const MESSAGE_ID: u32 = 0;

/// Identifies an operation in flight. It is stored in UCX's request, and comes back in
/// [`CallbackEvent::Ended`].
pub type OperationId = usize;

/// A connection. Even if it breaks, it stays valid until it is closed or its worker is destroyed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct UcpEndpoint(pub sys::ucp_ep_h);

/// A peer's key, unpacked for one endpoint. It is dropped before the worker.
pub struct RemoteKey {
    library: &'static Library,
    handle: sys::ucp_rkey_h,
}

impl Drop for RemoteKey {
    fn drop(&mut self) {
        // SAFETY: the handle is ours alone. Its transfer has ended.
        unsafe { self.library.ucp_rkey_destroy(self.handle) };
    }
}

/// Owns one `ucp_worker_h`, with a context of its own.
pub struct UcpWorker {
    library: &'static Library,
    handle: sys::ucp_worker_h,
    /// The parameters of every request. They name [`callbacks::on_end`] as the callback.
    request: sys::ucp_request_param_t,
    /// As `request`, for an [`Outgoing`]. It forbids UCX to use its own rendezvous protocol.
    packet_request: sys::ucp_request_param_t,
    /// The parameters of a send that must end at once.
    short_request: sys::ucp_request_param_t,
    /// An `Rc` because UCX holds pointers to it, which a `Box` would not allow.
    pub callbacks: Rc<CallbackState>,
    pub context: UcpContext,
}

impl UcpWorker {
    pub fn new(context: UcpContext, token: Token) -> Result<Self> {
        let library = context.library;
        let failed = |cause| library::unavailable(cause, REMEDY);
        let params = sys::ucp_worker_params_t {
            field_mask: sys::UCP_WORKER_PARAM_FIELD_THREAD_MODE.into(),
            thread_mode: sys::UCS_THREAD_MODE_SERIALIZED,
            ..Default::default()
        };
        let mut handle = ptr::null_mut();
        // SAFETY: the context is live.
        let create = || unsafe { library.ucp_worker_create(context.handle, &params, &mut handle) };
        check(library, create).map_err(failed)?;

        let callbacks = Rc::new(CallbackState::new(library, token));
        let mut request = sys::ucp_request_param_t {
            op_attr_mask: sys::UCP_OP_ATTR_FIELD_CALLBACK
                | sys::UCP_OP_ATTR_FIELD_USER_DATA
                | sys::UCP_OP_ATTR_FIELD_MEMORY_TYPE,
            user_data: Rc::as_ptr(&callbacks).cast_mut().cast(),
            memory_type: sys::UCS_MEMORY_TYPE_HOST,
            ..Default::default()
        };
        request.cb.send = Some(callbacks::on_end);
        let short_request = sys::ucp_request_param_t {
            op_attr_mask: sys::UCP_OP_ATTR_FIELD_MEMORY_TYPE | sys::UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL,
            ..request
        };
        let mut packet_request = sys::ucp_request_param_t {
            op_attr_mask: request.op_attr_mask
                | sys::UCP_OP_ATTR_FIELD_FLAGS
                | sys::UCP_OP_ATTR_FIELD_DATATYPE,
            flags: sys::UCP_AM_SEND_FLAG_EAGER,
            ..request
        };
        // SAFETY: UCX copies the table of callbacks.
        let created = check(library, || unsafe {
            library.ucp_dt_create_generic(
                &packet::DATATYPE,
                ptr::null_mut(),
                &mut packet_request.datatype,
            )
        });
        let worker =
            Self { library, handle, request, packet_request, short_request, callbacks, context };
        created.and_then(|()| worker.listen()).map_err(failed)?;
        Ok(worker)
    }

    fn listen(&self) -> Result<(), String> {
        let handler = sys::ucp_am_handler_param_t {
            field_mask: (sys::UCP_AM_HANDLER_PARAM_FIELD_ID
                | sys::UCP_AM_HANDLER_PARAM_FIELD_FLAGS
                | sys::UCP_AM_HANDLER_PARAM_FIELD_CB
                | sys::UCP_AM_HANDLER_PARAM_FIELD_ARG)
                .into(),
            id: MESSAGE_ID,
            flags: sys::UCP_AM_FLAG_WHOLE_MSG,
            cb: Some(callbacks::on_message),
            arg: self.callback_argument(),
        };
        // SAFETY: the callback state outlives the worker.
        check(self.library, || unsafe {
            self.library.ucp_worker_set_am_recv_handler(self.handle, &handler)
        })
    }

    fn callback_argument(&self) -> *mut c_void {
        self.request.user_data
    }

    /// UCX's address of this worker.
    pub fn address(&self) -> Result<Vec<u8>, String> {
        let library = self.library;
        let (mut packed, mut len) = (ptr::null_mut(), 0);
        // SAFETY: the address is copied before its release.
        unsafe {
            check(library, || library.ucp_worker_get_address(self.handle, &mut packed, &mut len))?;
            let address = slice::from_raw_parts(packed.cast(), len).to_vec();
            library.ucp_worker_release_address(self.handle, packed);
            Ok(address)
        }
    }

    /// The file descriptor that becomes readable after [`Self::arm`]. The worker owns it.
    pub fn descriptor(&self) -> Result<RawFd, String> {
        let mut fd = -1;
        // SAFETY: it only writes the descriptor.
        check(self.library, || unsafe { self.library.ucp_worker_get_efd(self.handle, &mut fd) })?;
        Ok(fd)
    }

    /// # Safety
    /// `address` came whole from [`Self::address`].
    pub unsafe fn connect(
        &self,
        address: &[u8],
        errors: sys::ucp_err_handling_mode_t,
    ) -> Result<UcpEndpoint, String> {
        let params = sys::ucp_ep_params_t {
            field_mask: (sys::UCP_EP_PARAM_FIELD_REMOTE_ADDRESS
                | sys::UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE
                | sys::UCP_EP_PARAM_FIELD_ERR_HANDLER)
                .into(),
            address: address.as_ptr().cast(),
            err_mode: errors,
            err_handler: sys::ucp_err_handler_t {
                cb: Some(callbacks::on_error),
                arg: self.callback_argument(),
            },
            ..Default::default()
        };
        let mut handle = ptr::null_mut();
        // SAFETY: the caller vouches for the address, and the callback state outlives the worker.
        let create = || unsafe { self.library.ucp_ep_create(self.handle, &params, &mut handle) };
        check(self.library, create).map(|()| UcpEndpoint(handle))
    }

    /// Sends a packet by UCX's `short` protocol. `UCS_ERR_NO_RESOURCE` says that it is too long, or that there is no room.
    #[inline(always)]
    pub fn send_short(&self, to: UcpEndpoint, header: &[u8], payload: &[u8]) -> ucs_status_t {
        let (header, header_len) = (header.as_ptr().cast(), header.len());
        let (payload, len) = (payload.as_ptr().cast(), payload.len());
        // SAFETY: such a send ends within the call, and so returns a status.
        let status = unsafe {
            self.library.ucp_am_send_nbx(
                to.0,
                MESSAGE_ID,
                header,
                header_len,
                payload,
                len,
                &self.short_request,
            )
        };
        status as isize as ucs_status_t
    }

    /// Sends the payload of `packet`, with `header`.
    ///
    /// # Safety
    /// Both stay valid until the send has ended.
    #[inline]
    pub unsafe fn send(&self, to: UcpEndpoint, header: &[u8], packet: *const Outgoing) -> Outcome {
        let (header, header_len) = (header.as_ptr().cast(), header.len());
        // SAFETY: the caller keeps both alive.
        Outcome::from(unsafe {
            self.library.ucp_am_send_nbx(
                to.0,
                MESSAGE_ID,
                header,
                header_len,
                packet.cast(),
                1,
                &self.packet_request,
            )
        })
    }

    /// # Safety
    /// `packed` is a whole key that the endpoint's peer made.
    pub unsafe fn unpack(&self, owner: UcpEndpoint, packed: &[u8]) -> Result<RemoteKey, String> {
        let (library, mut handle) = (self.library, ptr::null_mut());
        // SAFETY: the caller vouches for the key.
        check(library, || unsafe {
            library.ucp_ep_rkey_unpack(owner.0, packed.as_ptr().cast(), &mut handle)
        })?;
        Ok(RemoteKey { library, handle })
    }

    /// Starts a get or a put. The end of a put says only that `local` is free again.
    ///
    /// # Safety
    /// `local`, `key` and the peer's memory at `remote` stay valid until the transfer has ended.
    pub unsafe fn transfer(
        &self,
        peer: UcpEndpoint,
        direction: Direction,
        (local, is_on_device): (*mut [u8], bool),
        remote: u64,
        key: &RemoteKey,
    ) -> Outcome {
        let on_device = is_on_device.then_some(sys::ucp_request_param_t {
            op_attr_mask: self.request.op_attr_mask | sys::UCP_OP_ATTR_FIELD_MEMORY_TYPE,
            memory_type: sys::UCS_MEMORY_TYPE_CUDA,
            ..self.request
        });
        let (library, request) = (self.library, on_device.as_ref().unwrap_or(&self.request));
        let (start, len, key) = (local.cast::<c_void>(), local.len(), key.handle);
        // SAFETY: the caller keeps all three valid.
        Outcome::from(unsafe {
            match direction {
                Direction::Get => library.ucp_get_nbx(peer.0, start, len, remote, key, request),
                Direction::Put => library.ucp_put_nbx(peer.0, start, len, remote, key, request),
            }
        })
    }

    /// Starts an operation that ends when all earlier ones have ended at the peer too.
    pub fn flush(&self, peer: UcpEndpoint) -> Outcome {
        // SAFETY: an endpoint lasts as long as its worker.
        Outcome::from(unsafe { self.library.ucp_ep_flush_nbx(peer.0, &self.request) })
    }

    /// Starts to close an endpoint. Its pending operations are flushed first, unless it `is_broken`.
    ///
    /// # Safety
    /// This is the endpoint's last use.
    pub unsafe fn close(&self, peer: UcpEndpoint, is_broken: bool) -> Outcome {
        let flags = if is_broken { sys::UCP_EP_CLOSE_FLAG_FORCE } else { 0 };
        let op_attr_mask = self.request.op_attr_mask | sys::UCP_OP_ATTR_FIELD_FLAGS;
        let request = sys::ucp_request_param_t { op_attr_mask, flags, ..self.request };
        // SAFETY: the caller uses it no more.
        Outcome::from(log::mute(|| unsafe { self.library.ucp_ep_close_nbx(peer.0, &request) }))
    }

    /// Arranges for the end of the call that has just returned `outcome` to be reported as a
    /// [`CallbackEvent::Ended`] with `id`.
    pub fn report_completion(&self, outcome: Outcome, id: OperationId) {
        match outcome {
            Outcome::Ended(status) => self.callbacks.push(CallbackEvent::Ended(id, status)),
            // SAFETY: the context reserves room for an operation id in every request, and this request is
            // live: UCX has not run since it was returned.
            Outcome::Pending(request) => unsafe {
                request.cast::<OperationId>().write_unaligned(id)
            },
        }
    }

    /// Returns whether UCX had anything to do.
    #[inline]
    pub fn progress(&self) -> bool {
        // SAFETY: the worker is live, and no callback calls this.
        unsafe { self.library.ucp_worker_progress(self.handle) != 0 }
    }

    /// Asks for a wake-up. Returns false if there is work already.
    pub fn arm(&self) -> bool {
        // SAFETY: the worker is live.
        !self.progress() && unsafe { self.library.ucp_worker_arm(self.handle) } != sys::UCS_ERR_BUSY
    }

    pub fn explain(&self, status: ucs_status_t) -> String {
        library::explain(self.library, status)
    }
}

impl Drop for UcpWorker {
    /// Destroys the endpoints too, and waits for no peer.
    fn drop(&mut self) {
        // SAFETY: this is the handle's only owner. The callback state and the context are dropped after this.
        log::mute(|| unsafe {
            self.library.ucp_worker_destroy(self.handle);
            self.library.ucp_dt_destroy(self.packet_request.datatype);
        });
    }
}
