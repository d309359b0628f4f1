//! What the rendezvous protocols share. A long send completes only after it is matched.
//!
//! ```text
//!   sender               receiver
//!   RTS -------------->  request to send: the envelope, the length, and a key to the sender's buffer
//!                        matches it, and has `select` choose a protocol
//!         ...            the protocol moves the bytes
//!   <------------- FIN   if the sender cannot tell by itself that its buffer is free
//! ```
//!
//! Each protocol has a `Receiver` and, if the sender has a part, a `Sender`. This file keeps them in tables,
//! advances them when there is work, and ends their requests. If the peer is lost, a request fails as soon as none
//! of its transfers is in flight.

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use weft_transport::{Direction, Full, Key, Region, Route, Tagged};

use super::channel::{Channel, channel};
use super::select::{DeviceMatch, DeviceProtocol, Match, Protocol, RtsPlan, Source};
use super::transfer::Transfers;
use super::tuner::Trial;
use super::wire::encode;
use super::{
    Header, Kind, Malformed, MessageId, QueuedSend, rndv_get, rndv_ipc, rndv_pipeline, rndv_split,
    rndv_staged, rndv_tagged,
};
use crate::datatype::Representation;
use crate::engine::Work;
use crate::matching::{Body, MessageHead, PostedReceive};
use crate::memory::Destination;
use crate::worker::request::{Location, RequestId};
use crate::{Buffer, Caller, Completion, Engine, Envelope, Error, MemoryKind, PeerId, error};

/// A table that has held more messages than this gives its memory back when it empties.
const MOST_SPARE_ENTRIES: usize = 1 << 12;
/// An RTS of up to this size is built on the stack.
const USUAL_RTS_BYTES: usize = 128;

/// The payload of an RTS. The key comes last, and takes all that is left.
#[derive(Serialize, Deserialize)]
pub struct Rts {
    pub len: usize,
    /// Present if the receiver may get the bytes itself.
    #[serde(skip)]
    key: Option<Key>,
    source: Source,
    /// Whether the fragments follow unasked: see [`rndv_pipeline`].
    has_prefix: bool,
    /// Whether the sender expects to be computing, and so to be of no help.
    sender_computes: bool,
    /// Whether a tagged prefix follows: see [`rndv_tagged`].
    has_tagged: bool,
}

/// What one step of a sender has come to.
pub enum SendStep {
    /// It needs a packet from the peer, or the end of a transfer.
    Waits,
    /// It has more to send at once, and lets other work go first.
    HasMore,
    Done,
}

/// What one step of a receiver has come to.
pub enum ReceiveStep {
    /// It needs a packet from the peer, or the end of a transfer.
    Waits,
    /// A transfer was refused, so the receiver starts again with a simpler protocol.
    FallsBack,
    Done,
}

/// What the protocol of a send works on.
pub struct Outbound {
    pub id: MessageId,
    pub request: RequestId,
    pub data: Buffer,
    /// Whether the send's caller does nothing but wait for it.
    pub is_awaited: bool,
}

/// What the protocol of a receive works on.
pub struct Inbound {
    pub id: MessageId,
    pub request: RequestId,
    pub destination: Destination,
    /// The registration of the receive's buffer, if the sender puts into it.
    pub region: Option<(Route, Region)>,
}

pub struct RendezvousSend {
    pub message: Outbound,
    pub state: SendState,
    envelope: Envelope,
    region: Option<(Route, Region)>,
    /// Whether the library is still sending the buffer as a tagged prefix, whatever the receiver has answered.
    is_lent: bool,
    /// Present if it began with a prefix of either kind: whether the receiver has kept that.
    pub is_prefix_kept: Option<bool>,
    /// Present if the receiver has asked for blocks.
    pub staged: Option<Box<rndv_staged::Sender>>,
}

pub enum SendState {
    /// The next step is the receiver's. A get needs nothing else of the sender.
    Waiting,
    Split(rndv_split::Sender),
    Pipeline(rndv_pipeline::Sender),
    Ended(Completion),
}

pub struct RendezvousReceive {
    pub message: Inbound,
    pub state: ReceiveState,
    head: MessageHead,
    pub trial: Option<Trial>,
    /// Present if either buffer is on a device, once a protocol has been chosen.
    devices: Option<Box<DeviceMatch>>,
}

pub enum ReceiveState {
    /// No protocol has been chosen yet.
    Matched {
        key: Option<Key>,
        source: Source,
        sender_computes: bool,
    },
    Get(rndv_get::Receiver),
    Split(rndv_split::Receiver),
    Pipeline(rndv_pipeline::Receiver),
    Tagged(rndv_tagged::Receiver),
    Ipc(rndv_ipc::Receiver),
    Staged(Box<rndv_staged::Receiver>),
}

impl SendState {
    fn transfers(&mut self) -> Option<&mut Transfers> {
        match self {
            Self::Split(sender) => Some(&mut sender.puts),
            Self::Waiting | Self::Pipeline(_) | Self::Ended(_) => None,
        }
    }

    /// Whether the sender is waiting for the receiver to choose a protocol, or to end the message.
    pub fn awaits_answer(&self) -> bool {
        match self {
            Self::Waiting => true,
            Self::Pipeline(sender) => sender.awaits_answer(),
            Self::Split(_) | Self::Ended(_) => false,
        }
    }
}

impl ReceiveState {
    fn transfers(&mut self) -> Option<&mut Transfers> {
        match self {
            Self::Get(receiver) => Some(&mut receiver.gets),
            Self::Split(receiver) => Some(&mut receiver.gets),
            Self::Tagged(receiver) => receiver.posted.as_mut(),
            Self::Staged(receiver) => receiver.transfers(),
            Self::Matched { .. } | Self::Pipeline(_) | Self::Ipc(_) => None,
        }
    }
}

/// The sends whose RTS has left, and the receives that have matched one.
#[derive(Default)]
pub struct RendezvousTable {
    pub(super) sends: HashMap<MessageId, RendezvousSend>,
    pub(super) receives: HashMap<MessageId, RendezvousReceive>,
    pub(super) tagged: rndv_tagged::Unclaimed,
}

impl RendezvousTable {
    pub fn is_empty(&self) -> bool {
        self.sends.is_empty() && self.receives.is_empty()
    }

    pub fn is_receiving(&self) -> bool {
        !self.receives.is_empty()
    }

    fn is_sending(&self) -> bool {
        self.sends.values().any(|send| !matches!(send.state, SendState::Ended(_)))
    }

    /// Whether all that is under way is sends that wait for their receivers.
    pub fn only_awaits_matches(&self) -> bool {
        self.receives.is_empty() && self.sends.values().all(|send| send.state.awaits_answer())
    }

    pub fn involves(&self, peer: PeerId) -> bool {
        self.sends.keys().chain(self.receives.keys()).any(|id| id.peer == peer)
    }

    /// The sends to `peer` and the receives from it, sorted so that a simulation replays alike.
    pub fn messages_with(&self, peer: PeerId) -> (Vec<MessageId>, Vec<MessageId>) {
        let sorted = |ids: &mut dyn Iterator<Item = &MessageId>| {
            let mut ids = Vec::from_iter(ids.copied().filter(|id| id.peer == peer));
            ids.sort_unstable();
            ids
        };
        (sorted(&mut self.sends.keys()), sorted(&mut self.receives.keys()))
    }

    pub fn envelope_of(&self, send: MessageId) -> Option<Envelope> {
        self.sends.get(&send).map(|send| send.envelope)
    }

    /// The send that an answer is about. It must be waiting for one, and have at least `len` bytes.
    pub(super) fn answered(
        &mut self,
        id: MessageId,
        len: usize,
    ) -> Result<&mut RendezvousSend, Malformed> {
        let fits = |send: &&mut RendezvousSend| {
            send.state.awaits_answer() && len <= send.message.data.len()
        };
        self.sends.get_mut(&id).filter(fits).ok_or(Malformed)
    }
}

fn remove<T>(table: &mut HashMap<MessageId, T>, id: MessageId) -> T {
    let removed = table.remove(&id).expect("it has just been advanced");
    if table.capacity() > MOST_SPARE_ENTRIES && table.is_empty() {
        table.shrink_to_fit();
    }
    removed
}

pub(super) fn send_rts(
    channel: &mut Channel<'_>,
    QueuedSend { request, send, region, .. }: &mut QueuedSend,
    plan: RtsPlan,
    ours: Representation,
) -> Result<(), Full> {
    if matches!(plan, RtsPlan::Registers { .. } | RtsPlan::SendsPrefix { registers: true, .. })
        && region.is_none()
    {
        // SAFETY: the buffer is lent until the send completes, and the region ends with the send.
        *region = unsafe { channel.register(&send.data, Direction::Get) };
    }
    let offer = (plan == RtsPlan::Offers).then(|| channel.staging.sharing().offer(&send.data));
    let offer = offer.flatten().map(|offer| encode(&offer));
    let rts = Rts {
        len: send.data.len(),
        key: None,
        source: match send.data.kind() {
            MemoryKind::Host => Source::Host,
            MemoryKind::Device if offer.is_some() => Source::Offered,
            MemoryKind::Device => Source::Device,
        },
        has_prefix: matches!(plan, RtsPlan::SendsPrefix { .. }),
        has_tagged: plan == RtsPlan::SendsTagged,
        sender_computes: matches!(
            plan,
            RtsPlan::Registers { computes: true } | RtsPlan::SendsPrefix { computes: true, .. }
        ),
    };
    let mut payload = SmallVec::<[u8; USUAL_RTS_BYTES]>::from_slice(&encode(&rts));
    payload.extend_from_slice(region.as_ref().map_or(&[], |(_, region)| &region.key));
    offer.iter().for_each(|offer| payload.extend_from_slice(offer));
    let header = Header::message(Kind::RTS, send.envelope, send.element, ours);
    match send.data.memory().filter(|_| rts.has_tagged) {
        // SAFETY: the send does not complete while its buffer is lent.
        Some(memory) => unsafe {
            channel.send_tagged(header, &payload, Tagged { memory, cookie: request.0.into() })
        },
        None => channel.send_bytes(header, &payload),
    }
}

/// The sender's side.
impl Engine {
    /// Keeps a send whose RTS has left.
    pub(super) fn await_rts_answer(&mut self, id: MessageId, queued: QueuedSend, plan: RtsPlan) {
        let QueuedSend { request, send, region, caller } = queued;
        let state = match plan {
            RtsPlan::SendsPrefix { .. } => {
                SendState::Pipeline(rndv_pipeline::Sender::of_prefix(send.data.len()))
            }
            RtsPlan::Waits | RtsPlan::Registers { .. } | RtsPlan::SendsTagged | RtsPlan::Offers => {
                SendState::Waiting
            }
        };
        let (sends_now, is_lent) =
            (matches!(state, SendState::Pipeline(_)), plan == RtsPlan::SendsTagged);
        let is_prefix_kept = (sends_now || is_lent).then(|| {
            self.peers.get_or_add(id.peer).prefixes.note_start(send.data.len());
            false
        });
        let (is_awaited, envelope) = (caller == Caller::Waits, send.envelope);
        let message = Outbound { id, request, data: send.data, is_awaited };
        let send = RendezvousSend {
            message,
            state,
            envelope,
            region,
            is_lent,
            is_prefix_kept,
            staged: None,
        };
        self.rendezvous.sends.insert(id, send);
        self.requests.relocate(request, Location::RendezvousSend(id));
        if sends_now && self.advance_send(id).is_err() {
            self.work.push(Work::Send(id));
        }
    }

    pub(crate) fn advance_send(&mut self, id: MessageId) -> Result<(), Full> {
        let Some(RendezvousSend { message, state, staged, is_lent: false, .. }) =
            self.rendezvous.sends.get_mut(&id)
        else {
            return Ok(());
        };
        let completion = match (&mut *state, channel!(self, id.peer)) {
            (SendState::Ended(completion), _) => completion.clone(),
            (SendState::Waiting, Some(mut channel)) => {
                return staged.as_mut().map_or(Ok(()), |it| it.advance(message, &mut channel));
            }
            (SendState::Split(sender), Some(mut channel)) => {
                match sender.advance(message, &mut channel)? {
                    SendStep::Done if sender.has_put_all() => Completion::EMPTY,
                    SendStep::Done => {
                        *state = SendState::Waiting;
                        return Ok(());
                    }
                    SendStep::Waits | SendStep::HasMore => return Ok(()),
                }
            }
            (SendState::Pipeline(sender), Some(mut channel)) => {
                match sender.advance(message, &mut channel)? {
                    SendStep::Done => Completion::EMPTY,
                    SendStep::HasMore => {
                        self.work.push(Work::Send(id));
                        return Ok(());
                    }
                    SendStep::Waits => return Ok(()),
                }
            }
            (state, None) => match state.transfers().is_some_and(|it| it.are_in_flight()) {
                true => return Ok(()),
                false => self.loss_of_peer(id).into(),
            },
        };
        let RendezvousSend { message, region, is_prefix_kept, staged, .. } =
            remove(&mut self.rendezvous.sends, id);
        if let Some(sender) = staged {
            self.end_staged_send(&message, *sender);
        }
        if let Some((is_kept, peer)) = is_prefix_kept.zip(self.peers.get_mut(id.peer)) {
            peer.prefixes.note_end(message.data.len(), is_kept);
        }
        self.deregister(region);
        self.complete(message.request, completion);
        Ok(())
    }

    pub(super) fn on_fin(&mut self, id: MessageId) -> Result<(), Malformed> {
        self.end_waiting_send(id, Completion::EMPTY)
    }

    /// Ends a send that is waiting for its receiver.
    pub(super) fn end_waiting_send(
        &mut self,
        id: MessageId,
        completion: Completion,
    ) -> Result<(), Malformed> {
        self.rendezvous.answered(id, 0)?.state = SendState::Ended(completion);
        self.work.push(Work::Send(id));
        Ok(())
    }

    pub(super) fn on_send_transferred(&mut self, id: MessageId, succeeded: bool) {
        let send = self.rendezvous.sends.get_mut(&id).expect("a send outlives its transfers");
        if !std::mem::take(&mut send.is_lent) {
            let puts = send.state.transfers();
            puts.expect("a send keeps its protocol until its puts end").on_transferred(succeeded);
        }
        self.work.push(Work::Send(id));
    }
}

/// The receiver's side.
impl Engine {
    pub(super) fn on_rts(
        &mut self,
        id: MessageId,
        header: &Header,
        payload: &[u8],
    ) -> Result<(), Malformed> {
        let (rts, key) = postcard::take_from_bytes(payload).map_err(|_| Malformed)?;
        let rts = Rts { key: (!key.is_empty()).then(|| Key::from_slice(key)), ..rts };
        let head = MessageHead::of(id, header, self.representation);
        if rts.has_tagged {
            self.on_tagged(id);
        }
        match self.match_posted(&head, rts.len) {
            Some(PostedReceive { request, data, .. }) => self.accept_rts(head, rts, request, data),
            None => self.add_unexpected(head, Body::Rts(rts))?,
        }
        Ok(())
    }

    /// Begins to receive into `data` a message whose RTS has been matched.
    pub(crate) fn accept_rts(
        &mut self,
        head: MessageHead,
        rts: Rts,
        request: RequestId,
        data: Buffer,
    ) {
        let id = head.id;
        crate::events::note(crate::events::Kind::Matched, head.envelope, rts.len);
        if let Some(peer) = self.peers.get_mut(id.peer) {
            peer.received.rendezvous += rts.len as u64;
        }
        let destination = self.store().destination(&head, rts.len, data);
        let keeps_tagged = rts.has_tagged
            && destination.len() == rts.len
            && destination.allows_transfers()
            && self.rendezvous.tagged.claim(id);
        // Any packet since the RTS may have been a part of the prefix, which was dropped for want of a receive.
        let peer = self.peers.get(id.peer).filter(|peer| peer.accepted == id.number + 1);
        let (state, trial) = match peer.filter(|_| rts.has_prefix && destination.len() == rts.len) {
            Some(peer) => {
                self.stats.counters.prefixes_kept += 1;
                // The answer leaves before the prefix is copied, so that the sender need not wait for that.
                self.work.is_awaited = true;
                let found = Match {
                    len: rts.len,
                    allows_transfers: destination.allows_transfers(),
                    is_sending_too: self.rendezvous.is_sending(),
                    sender_computes: false,
                };
                let judged = peer.endpoint.map(|it| self.selection.judge_prefix(found, &it.can));
                let (wants_prefixes, trial) = judged.unwrap_or((true, None));
                (ReceiveState::Pipeline(rndv_pipeline::Receiver::new(Some(wants_prefixes))), trial)
            }
            None if keeps_tagged => {
                self.stats.counters.prefixes_kept += 1;
                (ReceiveState::Tagged(rndv_tagged::Receiver::default()), None)
            }
            None => {
                let Rts { key, source, sender_computes, .. } = rts;
                (ReceiveState::Matched { key, source, sender_computes }, None)
            }
        };
        let message = Inbound { id, request, destination, region: None };
        let receive = RendezvousReceive { message, state, head, trial, devices: None };
        self.rendezvous.receives.insert(id, receive);
        self.requests.relocate(request, Location::RendezvousReceive(id));
        self.work.push(Work::Receive(id));
    }

    pub(crate) fn advance_receive(&mut self, id: MessageId) -> Result<(), Full> {
        if !self.rendezvous.receives.contains_key(&id) {
            return Ok(());
        }
        // This may be the first packet to the sender. If connecting fails, there is no channel below.
        _ = self.endpoint(id.peer);
        let is_sending_too = self.rendezvous.is_sending();
        let RendezvousReceive { message, state, trial, devices, .. } =
            self.rendezvous.receives.get_mut(&id).expect("it was just found");
        let Some(mut channel) = channel!(self, id.peer) else {
            if matches!(state, ReceiveState::Pipeline(it) if it.has_all(message))
                || matches!(state, ReceiveState::Split(it) if it.has_all())
                || matches!(state, ReceiveState::Tagged(it) if it.has_all())
            {
                self.end_receive(id, None);
            } else if !state.transfers().is_some_and(|it| it.are_in_flight()) {
                self.end_receive(id, Some(self.loss_of_peer(id)));
            }
            return Ok(());
        };
        let len = message.destination.len();
        loop {
            let step = match state {
                ReceiveState::Matched { key, source, .. }
                    if *source != Source::Host
                        || message.destination.buffer().kind() == MemoryKind::Device =>
                {
                    let found = self.selection.match_devices(
                        (*source, key.take()),
                        &message.destination,
                        &mut channel,
                    );
                    *state = start_for_devices(devices.insert(found), message, &mut channel);
                    continue;
                }
                ReceiveState::Matched { key, sender_computes, .. } => {
                    let allows_transfers = key.is_some() && message.destination.allows_transfers();
                    let found = Match {
                        len,
                        allows_transfers,
                        is_sending_too,
                        sender_computes: *sender_computes,
                    };
                    let protocol;
                    (protocol, *trial) = self.selection.protocol(found, &channel.can);
                    *state = start(protocol, key.take().unwrap_or_default(), message, &mut channel);
                    continue;
                }
                ReceiveState::Get(receiver) => receiver.advance(message, &mut channel)?,
                ReceiveState::Split(receiver) => receiver.advance(message, &mut channel)?,
                ReceiveState::Pipeline(receiver) => receiver.advance(message, &mut channel),
                ReceiveState::Tagged(receiver) => receiver.advance(message, &mut channel)?,
                ReceiveState::Ipc(receiver) => receiver.advance(message, &mut channel)?,
                ReceiveState::Staged(receiver) => receiver.advance(message, &mut channel)?,
            };
            match step {
                ReceiveStep::FallsBack if let Some(found) = devices => {
                    if matches!(state, ReceiveState::Get(_)) {
                        channel
                            .staging
                            .sharing()
                            .nic
                            .note(message.destination.buffer().allocation(), false);
                    }
                    *state = start_for_devices(found, message, &mut channel);
                    continue;
                }
                ReceiveStep::FallsBack => {
                    *state = start(Protocol::Pipeline, Key::new(), message, &mut channel);
                    continue;
                }
                ReceiveStep::Waits => {}
                ReceiveStep::Done => {
                    if devices.is_some() && matches!(state, ReceiveState::Get(_)) {
                        channel.staging.sharing().nic.note(None, true);
                    }
                    self.end_receive(id, None)
                }
            }
            return Ok(());
        }
    }

    fn end_receive(&mut self, id: MessageId, failure: Option<Error>) {
        let RendezvousReceive { message, state, head, trial, .. } =
            remove(&mut self.rendezvous.receives, id);
        self.deregister(message.region);
        let counters = &mut self.stats.counters;
        *match state {
            ReceiveState::Matched { .. } | ReceiveState::Get(_) => &mut counters.get,
            ReceiveState::Split(_) => &mut counters.split,
            ReceiveState::Ipc(_) => &mut counters.device_to_device,
            ReceiveState::Staged(_) => &mut counters.staged,
            ReceiveState::Pipeline(_) | ReceiveState::Tagged(_) => &mut counters.fragments,
        } += 1;
        if let Some(trial) = trial {
            self.selection.record(trial);
        }
        let completion = match failure {
            Some(error) => error.into(),
            None => self.store().finish(&head, message.request, message.destination),
        };
        self.complete(message.request, completion);
    }

    pub(super) fn on_receive_transferred(&mut self, id: MessageId, succeeded: bool) {
        let gets = self.rendezvous.receives.get_mut(&id).and_then(|it| it.state.transfers());
        gets.expect("a receive keeps its protocol until its gets end").on_transferred(succeeded);
        self.work.push(Work::Receive(id));
    }

    pub(super) fn deregister(&mut self, region: Option<(Route, Region)>) {
        if let Some((route, region)) = region {
            self.transports.fabric().deregister(route, region);
        }
    }

    fn loss_of_peer(&self, id: MessageId) -> Error {
        self.loss_of(Some(id.peer)).expect("an endpoint goes only with its peer")
    }
}

/// The receiver's first state in `protocol`. `key` is that of the sender's buffer.
fn start(
    protocol: Protocol,
    key: Key,
    message: &mut Inbound,
    channel: &mut Channel<'_>,
) -> ReceiveState {
    match protocol {
        Protocol::Split | Protocol::Put => {
            match rndv_split::Receiver::start(protocol, &key, message, channel) {
                Some(receiver) => ReceiveState::Split(receiver),
                None => start(Protocol::Get, key, message, channel),
            }
        }
        Protocol::Get => ReceiveState::Get(rndv_get::Receiver::new(key, message)),
        Protocol::Pipeline => ReceiveState::Pipeline(rndv_pipeline::Receiver::new(None)),
    }
}

/// The receiver's first state in the next protocol that is left to try.
#[cold]
fn start_for_devices(
    found: &mut DeviceMatch,
    message: &mut Inbound,
    channel: &mut Channel<'_>,
) -> ReceiveState {
    let key = found.key.clone();
    match found.protocols.pop_front() {
        Some(DeviceProtocol::Ipc) => ReceiveState::Ipc(rndv_ipc::Receiver::new(key)),
        Some(DeviceProtocol::Get) => start(Protocol::Get, key, message, channel),
        Some(DeviceProtocol::StagedFromBuffer) => {
            ReceiveState::Staged(Box::new(rndv_staged::Receiver::of_buffer(key)))
        }
        Some(DeviceProtocol::StagedFromBlocks { is_mapped }) => {
            let receiver = rndv_staged::Receiver::of_blocks(message, is_mapped, channel);
            ReceiveState::Staged(Box::new(receiver))
        }
        None => start(Protocol::Pipeline, key, message, channel),
    }
}

/// The error of a receive whose sender could not copy the message from its device.
#[cold]
pub(super) fn failure_of_sender() -> Error {
    error!(Other, "the sender could not copy the message from its GPU: see the error of its send")
}
