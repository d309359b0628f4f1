//! Chooses each message's protocol, from its size, its layout, its kind of memory and what the route can do.
//!
//! The sender chooses how a message opens: eagerly, or with an RTS. The receiver of an RTS chooses how the bytes
//! then move, since only it knows both buffers. A message whose eager prefix is kept has already begun the pipeline, and
//! a protocol that the transport refuses falls back on a simpler one.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weft_settings::{Rendezvous, Settings};
use weft_transport::{Capabilities, Key, Mover};

use super::channel::Channel;
use super::credit::CreditRequest;
use super::eager::Variant;
use super::rndv_pipeline::UNANSWERED_BYTES;
use super::rndv_staged;
use super::tuner::{Trial, Tuner};
use crate::memory::{Destination, INLINE_BYTES};
use crate::worker::Forecast;
use crate::{Caller, MemoryKind, Platform, SendDescriptor};

/// After this many prefixes in a row have been dropped, only one message in `PREFIX_RETRY_EVERY` has one.
const DROPPED_PREFIXES_TOLERATED: u32 = 2;
const PREFIX_RETRY_EVERY: u32 = 16;
/// The prefixes of the sends to one peer add up to no more, which bounds the copying that late receives waste, and
/// leaves half of a receiver's ring to its other senders.
const MOST_PREFIX_BYTES_IN_FLIGHT: usize = 1 << 20;

/// How the first message of a send queue opens.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    Eager(Variant),
    Rts(RtsPlan),
    /// The message would go eagerly, but the sender must first ask for credit.
    RequestCredit,
}

/// What a sender does besides sending its RTS.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RtsPlan {
    Waits,
    /// It registers its buffer, so that the receiver can get the bytes. If it `computes` meanwhile, the receiver
    /// had better get them all.
    Registers {
        computes: bool,
    },
    /// It sends the message's first fragments unasked, as an eager prefix. If it also `registers`, a receiver that has
    /// dropped them needs no more of its help.
    SendsPrefix {
        registers: bool,
        computes: bool,
    },
    /// It has the library send the whole message unasked, as a tagged prefix.
    SendsTagged,
    /// It says where the buffer is on its device, so that the receiver's device can copy the bytes.
    Offers,
}

/// Where the bytes of an RTS are.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Host,
    Device,
    /// On a device, and the key is an [offer](RtsPlan::Offers).
    Offered,
}

/// How the bytes of a matched RTS may move from or to a device, other than by the pipeline.
#[derive(Clone, Copy)]
pub enum DeviceProtocol {
    Ipc,
    Get,
    StagedFromBuffer,
    StagedFromBlocks { is_mapped: bool },
}

/// The protocols that are left to try for such a message, best first, and the key of its RTS.
pub struct DeviceMatch {
    pub protocols: VecDeque<DeviceProtocol>,
    pub key: Key,
}

/// How the bytes of a matched RTS move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Get,
    Split,
    Pipeline,
    /// A split in which the sender has the whole message.
    Put,
}

/// What the receiver knows of a matched RTS.
pub struct Match {
    pub len: usize,
    /// Whether the sender has registered its buffer, and the receive's is host memory with no gaps that needs
    /// no conversion.
    pub allows_transfers: bool,
    /// Whether this worker has rendezvous sends under way too.
    pub is_sending_too: bool,
    pub sender_computes: bool,
}

pub struct ProtocolSelection {
    eager_limit: Option<usize>,
    /// The user's `WEFT_RENDEZVOUS`.
    forced: Rendezvous,
    has_ipc: bool,
    tuner: Tuner,
    platform: Platform,
    forecast: Arc<Forecast>,
}

/// Whether `send` opens as a [`Variant::Standard`] straight from its buffer. The send fast path asks only this.
#[inline(always)]
pub fn is_plain_eager(send: &SendDescriptor, channel: &Channel<'_>) -> bool {
    !send.synchronous
        && send.data.len() <= channel.can.eager_bytes
        && channel.peer.send_credits.covers(send.data.len())
        && send.data.kind() == MemoryKind::Host
}

impl ProtocolSelection {
    pub fn new(platform: Platform, forecast: Arc<Forecast>, settings: &Settings) -> Self {
        Self {
            eager_limit: settings.eager_limit.map(|limit| limit.as_u64() as usize),
            forced: settings.rendezvous,
            has_ipc: settings.gpu_ipc,
            tuner: Tuner::default(),
            platform,
            forecast,
        }
    }

    /// What a route may do, given the user's settings.
    pub fn limit(&self, mut can: Capabilities) -> Capabilities {
        can.eager_bytes = self.eager_limit.unwrap_or(can.eager_bytes).min(can.packet_bytes);
        if self.forced == Rendezvous::Fragments {
            can.transfer_bytes = 0;
        }
        can
    }

    /// How the first message in the peer's send queue opens. `None` if there is none, or it must wait.
    pub(super) fn opening(&self, channel: &mut Channel<'_>, is_receiving: bool) -> Option<Opening> {
        let (peer, can) = (&mut *channel.peer, channel.can);
        let (serial, next) = peer.send_queue.front()?;
        let (send, len) = (&next.send, next.send.data.len());
        if len <= can.eager_bytes {
            return match (peer.send_credits.covers(len), peer.send_credits.request) {
                (true, _) if send.synchronous => Some(Opening::Eager(Variant::Synchronous)),
                (true, _) => Some(Opening::Eager(Variant::Standard)),
                (false, CreditRequest::NotMade) => Some(Opening::RequestCredit),
                (false, CreditRequest::Unanswered) => None,
                (false, CreditRequest::Refused) if len <= INLINE_BYTES => {
                    Some(Opening::Eager(Variant::Uncredited))
                }
                (false, CreditRequest::Refused) => Some(Opening::Rts(RtsPlan::Waits)),
            };
        }
        if send.data.kind() == MemoryKind::Device {
            return Some(Opening::Rts(match peer.is_on_host && self.has_ipc {
                true => RtsPlan::Offers,
                false => RtsPlan::Registers { computes: false },
            }));
        }
        let fits_tagged = len <= can.tagged_bytes
            && self.forced == Rendezvous::Auto
            && send.data.memory().is_some();
        let is_leaving = match next.caller {
            Caller::Waits => false,
            Caller::Returns => true,
            Caller::GoesOn => self.forecast.is_away(),
        };
        let computes = is_leaving && self.forecast.computes_through(len);
        let is_oversubscribed = self.platform.cpus.is_oversubscribed;
        // A prefix is wasted unless the receive is already posted. Between CPUs that costs only a copy, but a network
        // carries it, so there only a sender with nothing else to do risks one.
        let is_worth_a_prefix = match can.mover == Mover::Caller && !fits_tagged {
            true if is_oversubscribed => len <= UNANSWERED_BYTES,
            // The rest of a longer message would wait for the computing to end.
            true => !computes || is_receiving && len <= UNANSWERED_BYTES,
            false => next.caller == Caller::Waits && !is_receiving && !is_oversubscribed,
        };
        let has_prefix = (len <= can.prefix_bytes || fits_tagged)
            && is_worth_a_prefix
            && matches!(self.forced, Rendezvous::Auto | Rendezvous::Fragments)
            && (fits_tagged || peer.prefixes.wants_pipeline(len))
            && peer.prefixes.allows(serial);
        Some(Opening::Rts(match has_prefix {
            true if fits_tagged => RtsPlan::SendsTagged,
            true => RtsPlan::SendsPrefix {
                registers: (is_oversubscribed || computes) && can.transfer_bytes > 0,
                computes,
            },
            false if can.transfer_bytes > 0 => RtsPlan::Registers { computes },
            false => RtsPlan::Waits,
        }))
    }

    /// How the bytes of a matched RTS move. With a trial, the receiver reports its end to [`record`](Self::record).
    pub(super) fn protocol(
        &mut self,
        found: Match,
        can: &Capabilities,
    ) -> (Protocol, Option<Trial>) {
        let is_busy = found.is_sending_too || self.forecast.computes_through(found.len);
        let protocol = match self.forced {
            // A get of nothing is only the FIN.
            _ if found.len == 0 => Protocol::Get,
            _ if !found.allows_transfers || can.transfer_bytes == 0 => Protocol::Pipeline,
            Rendezvous::Get => Protocol::Get,
            Rendezvous::Split => Protocol::Split,
            Rendezvous::Put => Protocol::Put,
            Rendezvous::Fragments => Protocol::Pipeline,
            Rendezvous::Auto => match can.mover {
                Mover::Device => Protocol::Get,
                Mover::Peer => Protocol::Pipeline,
                // The other protocols need the sender to be running.
                Mover::Caller if self.platform.cpus.is_oversubscribed => Protocol::Get,
                // Whichever side is free does all the copying.
                Mover::Caller if found.sender_computes && !is_busy => Protocol::Get,
                Mover::Caller if !found.sender_computes && self.leaves_copying(&found) => {
                    Protocol::Put
                }
                Mover::Caller => {
                    self.tuner.warm_up(found.len, found.is_sending_too, can.warm_up_bytes);
                    return self.tuner.choose(
                        found.len,
                        found.is_sending_too,
                        &self.platform.now_ns,
                    );
                }
            },
        };
        (protocol, None)
    }

    /// How the bytes of a matched RTS may move, if either buffer is on a device.
    #[cold]
    pub(super) fn match_devices(
        &self,
        (source, key): (Source, Option<Key>),
        destination: &Destination,
        channel: &mut Channel<'_>,
    ) -> Box<DeviceMatch> {
        let (to, can) = (destination.buffer(), channel.can);
        let is_free = self.forced != Rendezvous::Fragments && destination.takes_any_order();
        let is_registered = key.is_some() && source != Source::Offered;
        let is_long = destination.len() >= rndv_staged::least_bytes(&can);
        let has_gets = can.transfer_bytes > 0 && can.mover != Mover::Peer;
        let takes_gets = destination.allows_transfers() || to.kind() == MemoryKind::Device;
        let is_mapped = channel.shares_blocks();
        let candidates = [
            (DeviceProtocol::Ipc, source == Source::Offered && to.device_memory().is_some()),
            (
                DeviceProtocol::Get,
                is_registered
                    && channel.reaches_devices()
                    && !to
                        .allocation()
                        .is_some_and(|it| channel.staging.sharing().nic.has_refused(it))
                    && (destination.allows_transfers() || to.memory_for_nic().is_some()),
            ),
            // Where a CPU makes the gets, the pipeline shares the copying between two.
            (
                DeviceProtocol::StagedFromBuffer,
                source == Source::Host
                    && is_registered
                    && is_long
                    && has_gets
                    && can.mover == Mover::Device,
            ),
            (
                DeviceProtocol::StagedFromBlocks { is_mapped },
                source != Source::Host && is_long && (is_mapped || has_gets && takes_gets),
            ),
        ];
        let suit = candidates.into_iter().filter(|&(_, suits)| suits && is_free && !to.is_empty());
        let protocols = suit.map(|(protocol, _)| protocol).collect();
        Box::new(DeviceMatch { protocols, key: key.unwrap_or_default() })
    }

    /// Whether this receiver computes while its sender, which receives nothing from it, is free to do all the copying.
    fn leaves_copying(&self, found: &Match) -> bool {
        !found.is_sending_too
            && self.forecast.is_away()
            && self.forecast.computes_through(found.len)
    }

    /// Whether more messages like one whose prefix is being kept should have a prefix, and the trial if it is timed.
    pub(super) fn judge_prefix(
        &mut self,
        found: Match,
        can: &Capabilities,
    ) -> (bool, Option<Trial>) {
        let is_tuned = self.forced == Rendezvous::Auto && can.mover == Mover::Caller;
        if !(is_tuned && found.allows_transfers && can.transfer_bytes > 0)
            || self.platform.cpus.is_oversubscribed
        {
            return (true, None);
        } else if self.leaves_copying(&found) {
            return (false, None);
        }
        self.tuner.warm_up(found.len, found.is_sending_too, can.warm_up_bytes);
        let choice =
            self.tuner.choose_pipeline(found.len, found.is_sending_too, &self.platform.now_ns);
        (choice.is_some(), choice.flatten())
    }

    pub(super) fn now_ns(&self) -> u64 {
        (self.platform.now_ns)()
    }

    pub(super) fn record(&mut self, trial: Trial) {
        self.tuner.record(trial, &self.platform.now_ns);
    }
}

/// What a sender has learnt of whether one peer keeps eager prefixes.
#[derive(Default)]
pub struct PrefixHistory {
    /// How many prefixes in a row the peer has dropped, and how many messages have gone without one since.
    dropped: u32,
    /// The serial of the latest of those messages in the send queue. It is asked about again if its RTS finds no room.
    latest: Option<u64>,
    bytes_in_flight: usize,
    /// A bit for each power of two. The peer prefers to get messages of that length itself.
    unwanted: u64,
}

impl PrefixHistory {
    fn wants_pipeline(&self, len: usize) -> bool {
        self.unwanted & 1 << len.ilog2() == 0
    }

    fn allows(&mut self, serial: u64) -> bool {
        if self.dropped < DROPPED_PREFIXES_TOLERATED {
            return self.bytes_in_flight < MOST_PREFIX_BYTES_IN_FLIGHT;
        } else if self.latest.replace(serial) != Some(serial) {
            self.dropped = self.dropped.wrapping_add(1);
        }
        self.dropped.is_multiple_of(PREFIX_RETRY_EVERY)
    }

    /// A send of `len` bytes has begun with a prefix.
    pub(super) fn note_start(&mut self, len: usize) {
        self.bytes_in_flight += len.min(UNANSWERED_BYTES);
    }

    /// That send has ended.
    pub(super) fn note_end(&mut self, len: usize, is_kept: bool) {
        self.bytes_in_flight = self.bytes_in_flight.saturating_sub(len.min(UNANSWERED_BYTES));
        self.dropped = if is_kept { 0 } else { self.dropped.saturating_add(1) };
    }

    /// The peer has shown whether it would have a message of `len` bytes go by the pipeline.
    pub(super) fn note_choice(&mut self, len: usize, is_pipeline: bool) {
        let bit = 1 << len.max(1).ilog2();
        self.unwanted = if is_pipeline { self.unwanted & !bit } else { self.unwanted | bit };
    }
}
