//! The origin's side of an operation whose target is not mapped: its path, and its messages to a server.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use serde::{Deserialize, Serialize};
use weft_comm::metadata::decode;
use weft_core::datatype::Stripe;
use weft_core::{
    Buffer, Direction, Engine, Keys, Promise, Rank, Request, Result, Status, Tag, error,
};

use crate::channel::WindowTag;
use crate::control::LockKind;
use crate::stream::{Access, LEAST_PACKET_BYTES, Neighbor, Streams, abandoned};
use crate::targets::{Description, Path, Target};
use crate::update::{Change, TargetUpdate};
use crate::{Completed, Flavor, Shared, TargetBuffer};

/// An operation is cut into packets, each with no more bytes of data and no more stripes than
/// these.
const MOST_BYTES: usize = 32 << 10;
const MOST_STRIPES: usize = 1024;
/// A stripe is four numbers, each of which takes up to 10 bytes in a packet.
pub const LONGEST_PACKET_BYTES: usize = MOST_BYTES + 40 * (MOST_STRIPES + 2);
/// A server starts with a receive buffer of this size, which keeps a window small. An origin sends
/// an empty packet before its first longer one, and the server then enlarges the buffer.
pub const SHORT_PACKET_BYTES: usize = 256;
const PACKETS_IN_FLIGHT: usize = 4;
/// Room for the reply to a `Locate` or a `Describe`. No transport's keys take as much.
const LONGEST_LOCATION_BYTES: usize = 4 << 10;

/// What an origin asks of a server. Offsets count from the start of the target's part, or in a
/// dynamic window, are addresses.
#[derive(Serialize, Deserialize)]
pub enum RmaPacket {
    /// Applies the update to the stripes. The operand follows in the same message.
    Apply(TargetUpdate, Vec<Stripe>),
    /// Asks whether the stripes are attached.
    Check(Vec<Stripe>),
    /// Asks which attachment holds these bytes. The reply is a [`RemoteAddress`].
    Locate(Range<usize>),
    /// Asks for the [`Description`] of the target's part.
    Describe,
    /// Asks for the other end of a link for the NIC's atomics. The reply is its address, if it has one.
    Connect(Vec<u8>),
    Lock(LockKind),
    Unlock(LockKind),
    /// Says that an origin has released the lock through its mapping. There is no reply.
    Recheck,
}

/// The remote keys of registered memory, and an offset in that memory.
pub type RemoteAddress = (Keys, usize);

/// What may have to come before an operation.
pub struct Preliminaries {
    /// Whether the epoch takes each target's lock at the first access.
    pub lock: bool,
    /// The elements, if the target's size was unknown. The access's offset then counts from the first of them.
    pub offset_of: Option<TargetBuffer>,
}

/// A packet that awaits its reply, with the bytes that its send reads.
struct SentPacket {
    _bytes: Vec<u8>,
    sending: Request,
    reply: Request,
}

impl RmaPacket {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a vector takes any bytes")
    }
}

impl Access {
    /// Where `bytes` of the operation lie at the target. `None` if that takes too many stripes for
    /// one packet.
    fn stripes(&self, bytes: Range<usize>) -> Option<Vec<Stripe>> {
        let Some(datatype) = &self.gaps else {
            let offset = self.offset.wrapping_add_unsigned(bytes.start);
            return Some(vec![Stripe { offset, len: bytes.len(), stride: 0, count: 1 }]);
        };
        let mut stripes = Vec::new();
        datatype.walk(bytes, |stripe| {
            if stripes.len() <= MOST_STRIPES {
                stripes.push(Stripe { offset: stripe.offset.wrapping_add(self.offset), ..stripe });
            }
        });
        (stripes.len() <= MOST_STRIPES).then_some(stripes)
    }

    /// The operation's bytes, cut into pieces that fit in one packet each.
    fn pieces(&self) -> impl Iterator<Item = (Range<usize>, Vec<Stripe>)> {
        let (grain, mut start, mut most) = (self.update.grain_bytes(), 0, MOST_BYTES);
        std::iter::from_fn(move || {
            while start < self.bytes {
                let piece = start..self.bytes.min(start + most / grain * grain);
                match self.stripes(piece.clone()) {
                    Some(stripes) => {
                        start = piece.end;
                        return Some((piece, stripes));
                    }
                    None => most /= 2,
                }
            }
            None
        })
    }

    /// The origin's buffer and the target's offset, if a transport's get or put could make the
    /// access. The access must stay where it is while the buffer is used.
    fn as_transfer(&self) -> Option<(Direction, Buffer, usize)> {
        let (direction, local) = match (self.update.element, self.update.change) {
            _ if self.gaps.is_some() => return None,
            (Some(_), _) => return None,
            // SAFETY: a put only reads, and the caller keeps the access in place.
            (None, Change::Replace) => (Direction::Put, unsafe { self.operand.buffer() }),
            (None, _) => (Direction::Get, self.fetched.slice(0..self.bytes)),
        };
        local.memory().map(|_| (direction, local, self.offset.cast_unsigned()))
    }
}

impl Shared {
    /// Starts `access`, and returns its request if the caller wants one that ends when the access has so completed.
    #[inline]
    pub(crate) fn start_remote(
        self: &Arc<Self>,
        (rank, target): (Rank, &Target),
        access: Access,
        needs: Preliminaries,
        request: Option<Completed>,
    ) -> Request {
        let is_ready = needs.offset_of.is_none() && (!needs.lock || target.is_locked());
        let streams = match self.path_to(rank, target) {
            Path::Stream => true,
            Path::TransfersFirst => access.as_transfer().is_none(),
            Path::Server => false,
        };
        if streams && is_ready && self.outstanding.is_empty() {
            let (request, accesses) = self.push(rank, access, request);
            self.limit_streams(accesses);
            return request;
        }
        let (window, lends) = (Arc::clone(self), access.lends());
        let is_observed = request.is_some_and(|it| it == Completed::AtTarget || lends);
        let running = self.spawn_operation(rank, (is_observed, lends), async move {
            let mut turn = None;
            let outcome = window.run_in_turn(rank, access, needs, &mut turn).await;
            window.end_turn(&mut turn);
            outcome
        });
        if is_observed {
            return running;
        }
        self.channel.comm.runtime().detach(running);
        Request::DONE
    }

    #[inline]
    fn path_to(&self, rank: Rank, target: &Target) -> Path {
        *target.path.get_or_init(|| {
            if self.flavor == Flavor::Dynamic || self.nic_atomics.is_some() || self.is_on_devices {
                return Path::Server;
            }
            let (peer, keys) =
                (self.channel.peer(rank), target.description.get().map(|it| &it.keys));
            let open = |streams: &mut Streams, engine: &mut Engine| {
                let reach = engine
                    .reach(peer, keys)
                    .ok()
                    .filter(|it| it.packet_bytes >= LEAST_PACKET_BYTES)?;
                let near = reach.cross_memory.zip(target.control).and_then(
                    |((process, start), control)| {
                        let claim_index = self.index_in_mapping;
                        let claim =
                            control.claims.cast::<AtomicU32>().wrapping_add(claim_index as usize);
                        let near =
                            Neighbor { process, start, control: control.block, claim, claim_index };
                        (control.claims.len() > claim_index as usize).then_some(near)
                    },
                );
                let has_transfers = reach.has_transfers && near.is_none();
                streams.open((rank, peer), reach.packet_bytes, near);
                Some(if has_transfers { Path::TransfersFirst } else { Path::Stream })
            };
            let opened = self
                .channel
                .with_streams(|streams, engine| (open(streams, engine), Default::default()));
            opened.flatten().unwrap_or(Path::Server)
        })
    }

    /// Appends `access` to the open stream to `rank`. Returns its request, and how many accesses the streams hold.
    #[inline]
    fn push(&self, rank: Rank, access: Access, request: Option<Completed>) -> (Request, usize) {
        let peer = self.channel.peer(rank);
        let pushed = self.channel.with_streams(|streams, engine| {
            let (request, advance) = streams.push(engine, peer, access, request);
            ((request, streams.accesses()), advance)
        });
        // A task may outlive a window that is dropped after an error.
        pushed.unwrap_or((Request::DONE, 0))
    }

    fn end_turn(&self, turn: &mut Option<Promise>) {
        if let Some(turn) = turn.take() {
            self.channel.worker().keep(turn);
        }
    }

    /// An operation that may go in packets asks for its `turn` before it first waits, which keeps its order.
    async fn run_in_turn(
        &self,
        rank: Rank,
        mut operation: Access,
        needs: Preliminaries,
        turn: &mut Option<Promise>,
    ) -> Result<()> {
        let target = self.targets.get(rank);
        let path = self.path_to(rank, target);
        let transfers = path != Path::Stream && operation.as_transfer().is_some();
        let nic = self.nic_atomics.as_ref().filter(|_| operation.update.element.is_some());
        let needs_keys = nic.is_some() || self.flavor != Flavor::Dynamic && transfers;
        let lacks_description =
            || (needs_keys || needs.offset_of.is_some()) && target.description.get().is_none();
        let lacks_lock = || needs.lock && !target.is_locked();
        if lacks_description() || lacks_lock() {
            *turn = Some(self.take_turn(rank).await);
            if lacks_lock() {
                self.take_deferred_lock(rank).await?;
            }
            if lacks_description() {
                _ = target.description.set(self.describe(rank).await?);
            }
        }
        if let Some((elements, size)) = needs.offset_of.zip(target.known_size()) {
            operation.offset = operation.offset.wrapping_add(self.offset_of(&elements, size)?);
        }
        if let Some(transfer) = operation.as_transfer().filter(|_| transfers) {
            self.end_turn(turn);
            if self.transfer(rank, transfer).await {
                return Ok(());
            }
        }
        if turn.is_none() {
            *turn = Some(self.take_turn(rank).await);
        }
        if path != Path::Server {
            let (request, _) = self.push(rank, operation, Some(Completed::AtTarget));
            self.end_turn(turn);
            return self.channel.worker().completion(request).await.result().map(drop);
        }
        let Some(nic) = nic else {
            return self.send_operation(rank, operation, || self.end_turn(turn)).await;
        };
        // The NIC and the server keep no order between them, so the turn lasts until the access is complete.
        match self.try_nic(nic, rank, &operation).await {
            Some(outcome) => outcome,
            None => self.send_operation(rank, operation, || {}).await,
        }
    }

    /// Asks `target` about its part. The caller holds the turn to send to it.
    async fn describe(&self, target: Rank) -> Result<Description> {
        let mut reply = vec![0; LONGEST_LOCATION_BYTES];
        // SAFETY: no future is dropped with a transfer in flight.
        let room = unsafe { Buffer::from_raw(reply.as_mut_ptr(), reply.len()) };
        self.send_all(target, std::iter::once((RmaPacket::Describe.encode(), room)), || {}).await?;
        decode(&reply)
    }

    /// The description of `target`, which this rank has by now.
    pub(crate) fn description(&self, target: Rank) -> &Description {
        self.targets.get(target).description.get().expect("an operation first asks for it")
    }

    /// Has the target's server make `operation`. The caller holds the turn to send to it.
    async fn send_operation(
        &self,
        target: Rank,
        operation: Access,
        on_all_sent: impl FnOnce(),
    ) -> Result<()> {
        // Only the target knows what a dynamic window holds. An operation of several packets asks
        // it first, so that a mistake changes nothing.
        let needs_range_check =
            self.flavor == Flavor::Dynamic && operation.pieces().nth(1).is_some();
        let mut is_accepted = Ok(true);
        if needs_range_check {
            let checks = operation
                .pieces()
                .map(|(_, stripes)| (RmaPacket::Check(stripes).encode(), Buffer::EMPTY));
            is_accepted = self.send_all(target, checks, || {}).await;
        }
        let packet = |(piece, stripes): (Range<usize>, _)| {
            let (mut bytes, operand) = (
                RmaPacket::Apply(operation.update, stripes).encode(),
                // SAFETY: the operand is only read, and the access stays where it is.
                unsafe { operation.operand.buffer() }.slice_unless_empty(piece.clone()),
            );
            let head = bytes.len();
            bytes.resize(head + operand.len(), 0);
            operand.read(0, &mut bytes[head..]);
            (bytes, operation.fetched.slice_unless_empty(piece))
        };
        let packets = operation.pieces().take_while(|_| is_accepted == Ok(true)).map(packet);
        let is_applied = self.send_all(target, packets, on_all_sent).await;
        if is_accepted? && is_applied? {
            return Ok(());
        }
        let Access { bytes, offset, .. } = operation;
        Err(error!(
            RmaRange,
            "the access to {bytes} bytes at address {offset:#x} is outside the memory that rank {target} \
             has attached: check the address and the count"
        ))
    }

    /// Tries the transport's get or put, and returns whether that succeeded.
    async fn transfer(
        &self,
        target: Rank,
        (direction, local, offset): (Direction, Buffer, usize),
    ) -> bool {
        let located;
        let (keys, offset) = match self.flavor {
            // Sending the data in one packet takes no longer than asking for the keys.
            Flavor::Dynamic if local.len() <= MOST_BYTES => return false,
            Flavor::Dynamic => {
                located = self.locate(target, offset..offset.saturating_add(local.len())).await;
                let Some((keys, offset)) = &located else { return false };
                (keys, *offset)
            }
            _ => (&self.description(target).keys, offset),
        };
        let (worker, peer) = (self.channel.worker(), self.channel.peer(target));
        // SAFETY: the range was checked, and no rank frees or detaches memory during an access.
        let request =
            worker.with(|it| unsafe { it.start_rma(direction, local, (peer, keys), offset) });
        worker.completion(request).await.error.is_none()
    }

    async fn locate(&self, target: Rank, bytes: Range<usize>) -> Option<RemoteAddress> {
        let mut reply = vec![0; LONGEST_LOCATION_BYTES];
        // SAFETY: no future is dropped with a transfer in flight.
        let room = unsafe { Buffer::from_raw(reply.as_mut_ptr(), reply.len()) };
        let is_found = self.request(target, RmaPacket::Locate(bytes), room).await.ok()?;
        is_found.then(|| postcard::from_bytes(&reply).ok())?
    }

    /// Sends one packet in its turn, and returns whether the server accepted it.
    pub(crate) async fn request(
        &self,
        target: Rank,
        packet: RmaPacket,
        reply: Buffer,
    ) -> Result<bool> {
        let turn = self.take_turn(target).await;
        let packets = std::iter::once((packet.encode(), reply));
        self.send_all(target, packets, || self.channel.worker().keep(turn)).await
    }

    /// Sends `packets`, each with a buffer for its reply, and returns whether the server accepted
    /// all.
    pub(crate) async fn send_all(
        &self,
        target: Rank,
        packets: impl Iterator<Item = (Vec<u8>, Buffer)>,
        on_all_sent: impl FnOnce(),
    ) -> Result<bool> {
        let (mut unanswered, mut outcome) = (VecDeque::new(), Ok(true));
        let worker = self.channel.worker();
        let await_reply = async |SentPacket { _bytes, sending, reply }, so_far: Result<bool>| {
            let (sent, replied) =
                (worker.completion(sending).await, worker.completion(reply).await);
            let Status { tag, .. } = sent.result().and(replied.result())?;
            if tag == WindowTag::Abandoned as Tag {
                return Err(abandoned(target));
            } else if tag == WindowTag::DeviceFailed as Tag {
                let remedy = "see the warning of that rank";
                return Err(error!(
                    Other,
                    "rank {target} could not reach its window on the GPU: {remedy}"
                ));
            }
            Ok(so_far? && tag == WindowTag::Done as Tag)
        };
        for (bytes, room) in packets {
            if bytes.len() > SHORT_PACKET_BYTES && self.outstanding.is_first_long_packet_to(target)
            {
                self.channel.signal(target, WindowTag::Packet);
            }
            let reply = self.channel.receive(target, WindowTag::Done, room);
            // SAFETY: the bytes are kept until the send has completed.
            let data = unsafe { Buffer::from_raw(bytes.as_ptr(), bytes.len()) };
            let sending = self.channel.send(target, WindowTag::Packet, data);
            unanswered.push_back(SentPacket { _bytes: bytes, sending, reply });
            if unanswered.len() == PACKETS_IN_FLIGHT
                && let Some(oldest) = unanswered.pop_front()
            {
                outcome = await_reply(oldest, outcome).await;
            }
        }
        on_all_sent();
        for sent in unanswered {
            outcome = await_reply(sent, outcome).await;
        }
        outcome
    }
}
