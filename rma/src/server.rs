//! The target's *server*: a task that answers for its lock and its keys, and makes the accesses that no stream takes.

use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use weft_comm::metadata::encode;
use weft_core::datatype::Stripe;
use weft_core::{ANY_SOURCE, Buffer, Request, Result, Status};

use crate::channel::WindowTag;
use crate::lock_queue::LockQueue;
use crate::remote::{LONGEST_PACKET_BYTES, RmaPacket, SHORT_PACKET_BYTES};
use crate::update::TargetUpdate;
use crate::{Flavor, Races, Shared, apply};

/// The server's receive for the next packet, kept where dropping the window can cancel it.
pub struct Inbox {
    receive: Request,
    is_closed: bool,
}

impl Default for Inbox {
    fn default() -> Self {
        Self { receive: Request::DONE, is_closed: false }
    }
}

impl Shared {
    pub(crate) async fn serve(self: Arc<Self>) {
        let (mut room, mut locks) = (vec![0; SHORT_PACKET_BYTES], LockQueue::new(&self));
        while let Some(Status { source, length, .. }) =
            self.next_packet(&mut room, &mut locks).await
        {
            if length.bytes() == 0 {
                room.resize(LONGEST_PACKET_BYTES, 0);
                continue;
            }
            let (packet, operand) = postcard::take_from_bytes(&room[..length.bytes()])
                .expect("an origin sends packets");
            let reply = match packet {
                RmaPacket::Apply(update, stripes) => match &self.nic_atomics {
                    Some(nic) => Some(self.apply_by_nic(nic, update, &stripes, operand).await),
                    None if !self.holds_all(&stripes) => None,
                    None if self.has_device_memory.load(Relaxed) => {
                        match Box::pin(self.apply_on_device(update, &stripes, operand)).await {
                            Ok(Some(fetched)) => Some(Ok(fetched)),
                            Ok(None) => Some(self.apply(update, &stripes, operand)),
                            Err(error) => {
                                weft_log::warn!(
                                    "an access of rank {source} to a window has failed: {error}"
                                );
                                _ = self
                                    .channel
                                    .send_bytes(source, WindowTag::DeviceFailed, Vec::new())
                                    .await;
                                continue;
                            }
                        }
                    }
                    None => Some(self.apply(update, &stripes, operand)),
                },
                RmaPacket::Connect(address) => {
                    let own = self.channel.worker().with(|it| it.accept_atomic_link(&address));
                    postcard::to_stdvec(&own).ok().map(Ok)
                }
                RmaPacket::Describe => Some(Ok(encode(self.description(self.channel.comm.rank())))),
                RmaPacket::Check(stripes) => self.holds_all(&stripes).then(Vec::new).map(Ok),
                RmaPacket::Locate(bytes) => {
                    let location = self.attachments.locate(bytes);
                    location.and_then(|it| postcard::to_stdvec(&it).ok()).map(Ok)
                }
                RmaPacket::Unlock(lock) => {
                    locks.release(source, lock);
                    Some(Ok(Vec::new()))
                }
                RmaPacket::Lock(lock) => {
                    locks.request(source, lock);
                    continue;
                }
                RmaPacket::Recheck => {
                    locks.answer_waiters();
                    continue;
                }
            };
            let (kind, reply) = match reply {
                Some(Ok(reply)) => (WindowTag::Done, reply),
                Some(Err(_)) => (WindowTag::Abandoned, Vec::new()),
                None => (WindowTag::OutOfRange, Vec::new()),
            };
            // If the origin is lost, the others must still be served.
            _ = self.channel.send_bytes(source, kind, reply).await;
        }
    }

    /// Receives the next packet. `None` once the window or the job has ended.
    async fn next_packet(&self, room: &mut [u8], locks: &mut LockQueue<'_>) -> Option<Status> {
        loop {
            {
                let mut inbox = self.inbox.lock();
                if inbox.is_closed {
                    return None;
                }
                // SAFETY: the receive has completed before this returns.
                let room = unsafe { Buffer::from_raw(room.as_mut_ptr(), room.len()) };
                inbox.receive = self.channel.receive(ANY_SOURCE, WindowTag::Packet, room);
            }
            // A later loss fails the receive, which was posted first, and so brings the loop here
            // again.
            locks.handle_losses();
            let received = poll_fn(|it| {
                self.channel.worker().poll_completion(&mut self.inbox.lock().receive, it)
            });
            match received.await.result() {
                Ok(status) if !status.is_cancelled() => return Some(status),
                // An origin was lost, perhaps in the middle of its packet.
                Err(_) if self.channel.has_origins_left() => {}
                _ => {
                    locks.handle_losses();
                    return None;
                }
            }
        }
    }

    pub(crate) fn close_inbox(&self) {
        let mut inbox = self.inbox.lock();
        inbox.is_closed = true;
        self.channel.comm.runtime().cancel(&inbox.receive);
    }

    /// Whether the stripes lie in the window. The origin has checked that, unless the window is
    /// dynamic.
    fn holds_all(&self, stripes: &[Stripe]) -> bool {
        self.flavor != Flavor::Dynamic
            || self.attachments.holds_all(
                blocks(stripes).map(|(at, it)| {
                    at.cast_unsigned()..at.cast_unsigned().saturating_add(it.len())
                }),
            )
    }

    /// The address that the offsets in a packet count from.
    pub(crate) fn origin_of_offsets(&self) -> *mut u8 {
        if self.flavor == Flavor::Dynamic { std::ptr::null_mut() } else { self.own.start }
    }

    /// Applies `update` to the stripes, and returns the bytes that it has fetched.
    pub(crate) fn apply(
        &self,
        update: TargetUpdate,
        stripes: &[Stripe],
        operand: &[u8],
    ) -> Result<Vec<u8>> {
        let start = self.origin_of_offsets();
        let bytes = stripes.iter().map(|stripe| stripe.len * stripe.count).sum();
        let mut fetched = vec![0; if update.fetches { bytes } else { 0 }];
        let (how, elements) = ((update, Races::Tolerated), (start, stripes.iter().copied(), bytes));
        // SAFETY: the stripes lie in the window, and the origin has an epoch open.
        let work =
            || unsafe { apply::to_stripes(how, elements, operand, &mut fetched, &mut Vec::new()) };
        if update.element.is_some() {
            self.own.control().atomically(&self.channel, work)?
        } else {
            work()
        }
        Ok(fetched)
    }
}

/// The offset of each block in the window, and the block's range among the packed bytes.
fn blocks(stripes: &[Stripe]) -> impl Iterator<Item = (isize, Range<usize>)> {
    let blocks =
        stripes.iter().flat_map(|stripe| stripe.offsets().map(|offset| (offset, stripe.len)));
    blocks.scan(0, |end, (offset, len)| {
        *end += len;
        Some((offset, *end - len..*end))
    })
}
