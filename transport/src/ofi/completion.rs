//! Handles libfabric's completions and failures, and the loss of a peer.

use std::time::Instant;

use weft_libfabric_sys as sys;

use super::endpoint::{CompletionError, MemoryRegion};
use super::library::Errno;
use super::{Ofi, OfiConnection, RECEIVES};
use crate::network::locked;
use crate::network::wire::PacketHeader;
use crate::{Error, Link, PeerId, Sink};

/// The operation in flight in a slot. Receives have slots of their own, and are not listed here.
pub enum OfiOperation {
    Send,
    Transfer {
        cookie: u64,
        /// The registration of the local buffer, if the provider needs one.
        _registration: Option<MemoryRegion>,
    },
    /// A tagged send or receive. A receive that discards its message has no cookie.
    Tagged {
        cookie: Option<u64>,
    },
    /// An operation whose peer is lost. The provider may or may not still complete it.
    Abandoned,
}

/// A failure that the next poll passes to the sink.
pub enum PendingReport {
    Transfer(u64, Error),
    Loss(PeerId, Error),
}

impl Ofi {
    #[inline]
    pub(super) fn complete(&mut self, entry: &sys::fi_cq_msg_entry, sink: &mut impl Sink) {
        match self.slots.index_of(entry.op_context.cast()) {
            Some(slot @ ..RECEIVES) => {
                // SAFETY: the provider has finished with the slot, and gets it back only below.
                let packet = unsafe { &*self.slots.packet(slot, entry.len) };
                if let Some((packet_header, payload)) =
                    packet.split_at_checked(size_of::<PacketHeader>())
                    && let PacketHeader { token, from, header } =
                        bytemuck::from_bytes(packet_header)
                    && *token == self.token
                {
                    sink.packet(PeerId::from_le_bytes(*from), header, payload);
                }
                self.unposted.push(slot);
            }
            Some(slot) => {
                if let (
                    _,
                    OfiOperation::Transfer { cookie, .. }
                    | OfiOperation::Tagged { cookie: Some(cookie) },
                ) = self.release_slot(slot)
                {
                    sink.transferred(cookie, Ok(()));
                }
            }
            // A keepalive has no slot. Nor has an inject, for which some providers report a completion.
            None => _ = self.end_probe(entry.op_context.cast(), Ok(())),
        }
    }

    #[cold]
    pub(super) fn fail(&mut self, CompletionError { context, cause }: CompletionError) {
        match self.slots.index_of(context) {
            // A failed receive is just posted again. A packet that is too long did not come from a peer, and
            // any other failure is reported to the packet's sender.
            Some(slot @ ..RECEIVES) => self.unposted.push(slot),
            Some(slot) => match self.release_slot(slot) {
                (link, OfiOperation::Send) => self.lose(link, cause),
                (_, OfiOperation::Abandoned) => {}
                (link, OfiOperation::Tagged { cookie }) => self.fail_tagged(link, cookie, cause),
                (link, OfiOperation::Transfer { cookie, .. }) => {
                    self.fail_transfer(link, cookie, cause)
                }
            },
            None if self.end_probe(context, Err(cause)) => {}
            None => self.failed_injects.note_failure(cause, Instant::now()),
        }
    }

    #[cold]
    pub(super) fn fail_transfer(&mut self, link: Link, cookie: u64, cause: Errno) {
        let error = if is_refusal(cause) {
            locked::refusal(format!("libfabric cannot make a transfer: {cause}"))
        } else {
            self.lose(link, cause);
            unreachable(cause)
        };
        self.reports.push(PendingReport::Transfer(cookie, error));
    }

    /// The peer waits for a tagged message, or believes that it has arrived. So any failure is a loss.
    #[cold]
    pub(super) fn fail_tagged(&mut self, link: Link, cookie: Option<u64>, cause: Errno) {
        self.lose(link, cause);
        self.reports.extend(cookie.map(|it| PendingReport::Transfer(it, unreachable(cause))));
    }

    #[cold]
    pub(super) fn fail_to_start(&mut self, link: Link, cause: Errno) {
        self.connections[link.0 as usize].has_connected = false;
        self.lose(link, cause);
    }

    /// Reports the peer lost, once.
    ///
    /// Reporting the loss frees the buffers that the peer was to read, so the connection is closed first. A
    /// transfer still ends only when the provider completes it, since until then the device may touch its
    /// memory.
    #[cold]
    pub(super) fn lose(&mut self, link: Link, cause: Errno) {
        let Some(connection @ OfiConnection { loss: None, .. }) =
            self.connections.get_mut(link.0 as usize)
        else {
            return;
        };
        connection.loss = Some(cause);
        self.failed_injects.note_closed_link(Instant::now());
        self.reports.push(PendingReport::Loss(connection.peer, unreachable(cause)));
        // The shm provider never completes the transfers of a dead peer. But it copies nothing for a peer
        // whose address has been removed, so those transfers can be failed here.
        let is_shm = self.endpoint.info.provider() == "shm";
        let is_removed =
            (is_shm || self.endpoint.info.is_rxm()) && self.remove_address(link).is_ok();
        for (index, (_, operation)) in self.operations.iter_mut().filter(|(_, (of, _))| *of == link)
        {
            match *operation {
                OfiOperation::Transfer { cookie, .. } if is_shm && is_removed => {
                    self.reports.push(PendingReport::Transfer(cookie, unreachable(cause)));
                }
                OfiOperation::Transfer { .. } => continue,
                // A receive whose message has not begun to arrive would never end.
                OfiOperation::Tagged { .. } => {
                    self.endpoint.cancel(self.slots.context(RECEIVES + index));
                    continue;
                }
                _ => {}
            }
            *operation = OfiOperation::Abandoned;
        }
    }

    #[cold]
    pub(super) fn lose_all(&mut self, cause: Errno) {
        let links: Vec<_> = self.connections.iter().map(|(index, _)| Link(index as u32)).collect();
        links.into_iter().for_each(|link| self.lose(link, cause));
    }

    pub(super) fn remove_if_done(&mut self, link: Link) {
        if let OfiConnection { is_released: true, in_flight: 0, .. } =
            self.connections[link.0 as usize]
        {
            _ = self.remove_address(link);
            self.failed_injects.note_closed_link(Instant::now());
            self.connections.remove(link.0 as usize);
        }
    }

    #[cold]
    fn remove_address(&mut self, link: Link) -> Result<(), Errno> {
        let connection = &mut self.connections[link.0 as usize];
        // rxm crashes on removing an address to which it has failed to connect. Such an address has no
        // connection to close.
        if !connection.is_removed && (connection.has_connected || !self.endpoint.info.is_rxm()) {
            self.endpoint.remove(connection.address)?;
            connection.is_removed = true;
        }
        Ok(())
    }

    fn release_slot(&mut self, slot: usize) -> (Link, OfiOperation) {
        let (link, operation) = self.operations.remove(slot - RECEIVES);
        self.note_end(link);
        (link, operation)
    }

    /// An operation on `link` has ended.
    pub(super) fn note_end(&mut self, link: Link) {
        let connection = &mut self.connections[link.0 as usize];
        connection.in_flight -= 1;
        connection.liveness.reset();
        self.remove_if_done(link);
    }
}

/// Whether `cause` concerns one transfer only, and leaves the connection usable.
fn is_refusal(Errno(cause): Errno) -> bool {
    matches!(
        cause,
        sys::FI_ENOMEM
            | sys::FI_EINVAL
            | sys::FI_EACCES
            | sys::FI_EPERM
            | sys::FI_EFAULT
            | sys::FI_ENOSYS
            | sys::FI_EOPNOTSUPP
            | sys::FI_EMSGSIZE
            | sys::FI_ENOKEY
    )
}

fn unreachable(cause: Errno) -> Error {
    Error::Unreachable(format!("the libfabric connection failed: {cause}"))
}
