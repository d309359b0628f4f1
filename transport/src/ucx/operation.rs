//! Tracks each operation that UCX does not complete at once, and reports its result.

use std::rc::Rc;

use weft_ucx_sys::{self as sys, ucs_status_t};

use super::callbacks::CallbackEvent;
use super::library::Outcome;
use super::packet::Outgoing;
use super::worker::{OperationId, RemoteKey};
use super::{LinkState, Ucx, UcxConnection, log};
use crate::network::locked;
use crate::network::wire::RegionKey;
use crate::{Direction, Error, Link, Mover, Result, Sink, Transfer};

/// How many operations may be in flight on a link, and on all links together. An idle link may
/// always start one, so that slow peers never hold up the others.
const LINK_OPERATIONS: usize = 64;
const ALL_OPERATIONS: usize = 1024;
/// A link refuses packets while UCX has queued this many bytes of them, since each queued packet costs a copy.
const LINK_QUEUED_BYTES: usize = 16 << 10;

/// An operation in flight, with whatever must stay alive until it ends.
pub enum UcxOperation {
    Connect,
    Send(Rc<Outgoing>),
    Transfer {
        direction: Direction,
        cookie: u64,
        key: Rc<RemoteKey>,
    },
    /// The flush after a put, which ends when the put's data is in place.
    FlushPut {
        cookie: u64,
    },
    /// A transfer that could not begin.
    Fail {
        cookie: u64,
        error: Error,
    },
    Close,
    Release,
}

impl Ucx {
    #[inline]
    pub(super) fn has_room(&self, connection: &UcxConnection) -> bool {
        connection.in_flight == 0
            || (connection.state != LinkState::Connecting
                && connection.in_flight < LINK_OPERATIONS
                && self.operations.len() < ALL_OPERATIONS)
    }

    #[inline]
    pub(super) fn has_room_for_packet(&self, connection: &UcxConnection) -> bool {
        connection.queued_bytes < LINK_QUEUED_BYTES && self.has_room(connection)
    }

    /// Keeps `operation` until a poll hands it to [`Self::finish`].
    pub(super) fn track(&mut self, link: Link, operation: UcxOperation, outcome: Outcome) {
        self.connections[link.0 as usize].in_flight += 1;
        self.worker.report_completion(outcome, self.operations.insert((link, operation)));
    }

    /// Starts an `operation` that ends when the peer has all that the link has carried so far.
    pub(super) fn flush_link(&mut self, link: Link, operation: UcxOperation) {
        let outcome = self.worker.flush(self.connection(link).endpoint);
        self.track(link, operation, outcome);
    }

    /// # Safety
    /// As for [`Transport::transfer`](crate::Transport::transfer).
    pub(super) unsafe fn begin_transfer(
        &mut self,
        link: Link,
        transfer: Transfer<'_>,
    ) -> Result<()> {
        let Transfer { direction, local, gpu, key, offset, cookie } = transfer;
        let &UcxConnection { endpoint, token, state, .. } = self.connection(link);
        if let LinkState::Lost(status) = state {
            return Err(self.unreachable(status));
        }
        let key = RegionKey::decode(key, token).ok_or_else(|| refused("its key is malformed"))?;
        let remote = key.locate(offset, local.len());
        let remote = remote.ok_or_else(|| refused("it passes the end of the peer's region"))?;
        let key = match &mut self.connections[link.0 as usize].latest_key {
            Some((packed, unpacked)) if packed == key.packed => Rc::clone(unpacked),
            latest => {
                // SAFETY: the checksum shows that this peer made the key.
                let unpacked = unsafe { self.worker.unpack(endpoint, key.packed) };
                let unpacked = Rc::new(unpacked.map_err(|cause| refused(&cause))?);
                // A key of shared memory keeps that memory mapped.
                if self.can.mover == Mover::Device {
                    *latest = Some((key.packed.into(), Rc::clone(&unpacked)));
                }
                unpacked
            }
        };
        // SAFETY: the caller keeps both sides valid, and the key is kept until the end.
        let start = || unsafe {
            self.worker.transfer(endpoint, direction, (local, gpu.is_some()), remote, &key)
        };
        match log::capture(start) {
            (Outcome::Ended(status), Some(cause)) if is_refusal(status) => Err(refused(&cause)),
            (outcome, _) => {
                self.track(link, UcxOperation::Transfer { direction, cookie, key }, outcome);
                Ok(())
            }
        }
    }

    /// Fails the transfers with a dead peer on this host. UCX will neither fail that peer's endpoint nor
    /// close it by force, so the transfers would never end.
    pub(super) fn fail_transfers(&mut self, link: Link) {
        let mut cookies = Vec::new();
        for (_, (_, operation)) in self.operations.iter_mut().filter(|(_, (of, _))| *of == link) {
            if let UcxOperation::Transfer { cookie, .. } | UcxOperation::FlushPut { cookie } =
                *operation
            {
                cookies.push(cookie);
                // UCX may still look at the key.
                std::mem::forget(std::mem::replace(operation, UcxOperation::Release));
            }
        }
        for cookie in cookies {
            let error = self.unreachable(sys::UCS_ERR_CANCELED);
            self.track(link, UcxOperation::Fail { cookie, error }, Outcome::Ended(sys::UCS_OK));
        }
    }

    pub(super) fn handle(&mut self, event: CallbackEvent, sink: &mut impl Sink) {
        match event {
            CallbackEvent::Packet { from, header, payload } => sink.packet(from, &header, &payload),
            CallbackEvent::Ended(id, status) => self.finish(id, status, sink),
            CallbackEvent::Broken(endpoint, status) => {
                let is_broken = |(_, it): &(_, &UcxConnection)| {
                    it.endpoint == endpoint && !it.state.has_ended()
                };
                if let Some((index, _)) = self.connections.iter().find(is_broken) {
                    self.lose(Link(index as u32), status, sink);
                }
            }
        }
    }

    fn finish(&mut self, id: OperationId, status: ucs_status_t, sink: &mut impl Sink) {
        let (link, operation) = self.operations.remove(id);
        self.connections[link.0 as usize].in_flight -= 1;
        match operation {
            UcxOperation::Send(packet) => {
                self.connections[link.0 as usize].queued_bytes -= packet.len();
                self.spare_packets.push(packet);
                if status != sys::UCS_OK {
                    self.lose(link, status, sink);
                }
            }
            UcxOperation::Transfer { direction, cookie, key } => {
                drop(key);
                let is_abandoned = self.connection(link).state == LinkState::Abandoned;
                if direction == Direction::Put && status == sys::UCS_OK && !is_abandoned {
                    self.flush_link(link, UcxOperation::FlushPut { cookie });
                } else {
                    self.report_transfer(link, cookie, status, sink);
                }
            }
            UcxOperation::FlushPut { cookie } => self.report_transfer(link, cookie, status, sink),
            UcxOperation::Fail { cookie, error } => sink.transferred(cookie, Err(error)),
            UcxOperation::Connect | UcxOperation::Close if status != sys::UCS_OK => {
                self.lose(link, status, sink)
            }
            UcxOperation::Connect => _ = self.advance(link, LinkState::Open),
            UcxOperation::Close => _ = self.advance(link, LinkState::Closed),
            UcxOperation::Release => {}
        }
        if let UcxConnection { state: LinkState::Released, in_flight: 0, .. } =
            self.connection(link)
        {
            self.connections.remove(link.0 as usize);
        }
    }

    fn report_transfer(
        &mut self,
        link: Link,
        cookie: u64,
        status: ucs_status_t,
        sink: &mut impl Sink,
    ) {
        let result = match self.connection(link).state {
            LinkState::Lost(cause) if status != sys::UCS_OK => Err(self.unreachable(cause)),
            _ if status == sys::UCS_OK => Ok(()),
            _ if is_refusal(status) => Err(refused(&self.worker.explain(status))),
            _ => {
                self.lose(link, status, sink);
                Err(self.unreachable(status))
            }
        };
        sink.transferred(cookie, result);
    }

    /// Reports the peer lost, once, unless the link has closed.
    fn lose(&mut self, link: Link, status: ucs_status_t, sink: &mut impl Sink) {
        if self.advance(link, LinkState::Lost(status)) {
            sink.lost(self.connection(link).peer, self.unreachable(status));
        }
    }

    /// Puts a link in `state`, unless it has ended. Returns whether it did.
    fn advance(&mut self, link: Link, state: LinkState) -> bool {
        let connection = &mut self.connections[link.0 as usize];
        let is_live = !connection.state.has_ended();
        if is_live {
            connection.state = state;
        }
        is_live
    }

    fn unreachable(&self, status: ucs_status_t) -> Error {
        Error::Unreachable(format!("the UCX connection failed: {}", self.worker.explain(status)))
    }
}

/// Whether `status` concerns one transfer only, and leaves the connection usable.
fn is_refusal(status: ucs_status_t) -> bool {
    matches!(
        status,
        sys::UCS_ERR_IO_ERROR
            | sys::UCS_ERR_NO_MEMORY
            | sys::UCS_ERR_INVALID_PARAM
            | sys::UCS_ERR_INVALID_ADDR
            | sys::UCS_ERR_UNSUPPORTED
            | sys::UCS_ERR_EXCEEDS_LIMIT
    )
}

fn refused(cause: &str) -> Error {
    locked::refusal(format!("UCX cannot make a transfer: {cause}"))
}
