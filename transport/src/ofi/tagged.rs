//! Tagged sends and receives, by which a message travels right behind the packet that announces it.

use std::ptr;

use memmap2::MmapMut;
use weft_libfabric_sys as sys;

use super::completion::OfiOperation;
use super::library::Errno;
use super::rules::TCP_TAGGED_BYTES;
use super::{LINK_OPERATIONS, Ofi, OfiConnection, SHARED_OPERATIONS};
use crate::network::wire::Token;
use crate::{Full, Header, Link, PeerId, Tagged, Transport};

/// The library's tag for message `number` from the sender whom the owner of `token` knows as `sender`.
fn tag(token: Token, sender: PeerId, number: u32) -> u64 {
    u64::from_le_bytes(token) ^ (u64::from(sender) << 32 | u64::from(number))
}

impl Ofi {
    /// # Safety
    /// As for [`Transport::send_tagged`].
    pub(super) unsafe fn start_tagged_send(
        &mut self,
        link: Link,
        (header, payload): (&Header, &[u8]),
        number: u32,
        Tagged { memory, cookie }: Tagged,
    ) -> Result<(), Full> {
        // The packet may take a slot too, and must not leave alone.
        let in_flight = self.connections[link.0 as usize].in_flight;
        if in_flight + 2 > LINK_OPERATIONS || self.operations.len() + 2 > SHARED_OPERATIONS {
            self.connections[link.0 as usize].loss.ok_or(Full)?;
        }
        self.send(link, header, payload.len(), |to| to.copy_from_slice(payload))?;
        let OfiConnection { address, known_as, token, loss, .. } =
            self.connections[link.0 as usize];
        let start = || {
            let (tag, context) =
                (tag(token, known_as, number), self.slots.context(self.vacant_slot()));
            // SAFETY: the caller keeps the memory valid, and the slot is taken until the completion.
            unsafe { self.endpoint.send_tagged(memory, address, tag, context) }
        };
        match loss.map_or_else(start, Err) {
            Ok(()) => self.track(link, OfiOperation::Tagged { cookie: Some(cookie) }),
            Err(cause) => self.fail_tagged(link, Some(cookie), cause),
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Transport::receive_tagged`].
    pub(super) unsafe fn start_tagged_receive(
        &mut self,
        link: Link,
        number: u32,
        into: Option<Tagged>,
    ) -> Result<(), Full> {
        let cookie = into.map(|it| it.cookie);
        let OfiConnection { peer, loss, .. } = self.connections[link.0 as usize];
        let started = match loss {
            Some(cause) => Err(cause),
            None => {
                let (tag, context) =
                    (tag(self.token, peer, number), self.slots.context(self.free_slot(link)?));
                let room = into.map_or_else(|| self.discard_room(), |it| Ok(it.memory));
                // SAFETY: the memory stays valid, and the slot is taken until the completion.
                room.and_then(|room| unsafe { self.endpoint.receive_tagged(room, tag, context) })
            }
        };
        match started {
            Ok(()) => self.track(link, OfiOperation::Tagged { cookie }),
            Err(Errno(sys::FI_EAGAIN)) if loss.is_none() => return Err(Full),
            Err(cause) => self.fail_tagged(link, cookie, cause),
        }
        Ok(())
    }

    /// The memory into which all discarded messages are received. Nothing reads it.
    fn discard_room(&mut self) -> Result<*mut [u8], Errno> {
        let len = TCP_TAGGED_BYTES;
        let room = match &mut self.discarded {
            Some(room) => room,
            none => none.insert(MmapMut::map_anon(len).map_err(|_| Errno(sys::FI_ENOMEM))?.into()),
        };
        Ok(ptr::slice_from_raw_parts_mut(room.as_mut_ptr(), len))
    }
}
