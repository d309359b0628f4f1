//! All that a rank keeps about one other.

use std::collections::{BTreeMap, VecDeque};

use weft_transport::{Capabilities, Region, Route};

use super::backlog::Backlog;
use super::credit::{Account, Budget, Wallet};
use super::head_start::HeadStarts;
use super::wire::{Control, Header};
use crate::request::RequestId;
use crate::{Caller, Envelope, Error, SendDescriptor};

pub struct Peer {
    /// Made at the first send, and gone if the peer is lost.
    pub path: Option<Path>,
    /// The number of the next packet to it.
    pub sent: u64,
    /// The number of the next packet from it.
    pub accepted: u64,
    pub wallet: Wallet,
    pub account: Account,
    /// Sends that wait for room or for credit. No later send may pass them.
    pub backlog: Backlog<Queued>,
    /// Sends whose bytes have left in an inline offer, and that wait for their match. By packet number.
    pub inlined: Backlog<(RequestId, Envelope)>,
    /// These pass the backlog, which may be waiting for their effect.
    pub controls: VecDeque<Control>,
    pub head_starts: HeadStarts,
    /// Whether it is in `Protocol::talkative`.
    pub listed: bool,
    /// Packets that overtook an earlier one, by number.
    pub overtakers: BTreeMap<u64, (Header, Vec<u8>)>,
    pub lost: Option<Error>,
}

#[derive(Clone, Copy)]
pub struct Path {
    pub route: Route,
    pub can: Capabilities,
}

/// A send in a backlog.
pub struct Queued {
    pub request: RequestId,
    pub send: SendDescriptor,
    pub caller: Caller,
    /// Kept from an offer that found the queue full.
    pub region: Option<(Route, Region)>,
}

impl Peer {
    pub fn new() -> Self {
        Self {
            path: None,
            sent: 0,
            accepted: 0,
            wallet: Wallet::new(),
            account: Account::default(),
            backlog: Backlog::default(),
            inlined: Backlog::default(),
            controls: VecDeque::new(),
            head_starts: HeadStarts::default(),
            listed: false,
            overtakers: BTreeMap::new(),
            lost: None,
        }
    }

    /// Whether this packet is next in order, and none has overtaken it.
    #[inline(always)]
    pub fn is_next(&self, header: &Header) -> bool {
        header.distance_from(self.accepted) == 0 && self.overtakers.is_empty()
    }

    /// Counts the packet that is next in order, and returns its number.
    #[inline(always)]
    pub fn count_in(&mut self, header: &Header) -> u64 {
        self.wallet.gain(header.credit());
        self.accepted += 1;
        self.accepted - 1
    }

    /// Counts a message of `len` bytes that has gone straight to its receive. Returns whether the peer should
    /// now be sent its credit.
    #[inline(always)]
    pub fn count_delivered(&mut self, header: &Header, len: usize, budget: &mut Budget) -> bool {
        self.count_in(header);
        self.account.release(len, budget)
    }

    pub fn has_output(&self) -> bool {
        !(self.backlog.is_empty() && self.controls.is_empty())
    }
}
