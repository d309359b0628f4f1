//! Flow control: a bound on the memory that unexpected messages take at their receiver.
//!
//! A sender pays credit for each eager message, and gets it back when the message is matched. Returned credit
//! travels in the header of any packet.
//!
//! ```text
//!   sender                    receiver
//!   <--------------- CREDIT   when much is owed, and no other packet has carried it
//!   CREDIT_REQUEST -------->  when the sender has too little for its next message
//!   <--------- CREDIT_REPLY   lends from one budget for all peers, or refuses
//! ```
//!
//! After a refusal the sender uses rendezvous, for which the receiver keeps only a record of each message.

use super::channel::Channel;
use super::wire::decode;
use super::{Control, Kind, Malformed};
use crate::engine::WorkQueue;
use crate::peer::Peer;
use crate::{Engine, PeerId};

/// Credit is counted in units of this, so that a header can return megabytes in 16 bits.
const UNIT_BYTES: usize = 64;
/// The credit that each sender starts with.
const INITIAL: u32 = ((256 << 10) / UNIT_BYTES) as u32;
/// Owing this much is worth a packet of its own. One eager message costs less, since a reply may well return that.
const RETURN_AT: u32 = INITIAL / 3;
/// What a message takes in the unexpected queue, besides its bytes.
const ENTRY_COST: u32 = 3;

/// A receiver keeps bytes in blocks whose sizes are powers of two.
#[inline]
fn cost(len: usize) -> u32 {
    ENTRY_COST + if len < UNIT_BYTES { 0 } else { (len.next_power_of_two() / UNIT_BYTES) as u32 }
}

/// The credit that a receiver has left to lend.
pub struct Budget(u64);

impl Budget {
    pub fn new(bytes: u64) -> Self {
        Self(bytes / UNIT_BYTES as u64)
    }
}

/// This worker's credit with one peer, as a sender.
pub struct SendCredits {
    balance: u32,
    pub(super) request: CreditRequest,
}

/// How a sender's request for more credit stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CreditRequest {
    NotMade,
    Unanswered,
    /// There is no point in asking again until some credit comes back.
    Refused,
}

impl SendCredits {
    pub fn new() -> Self {
        Self { balance: INITIAL, request: CreditRequest::NotMade }
    }

    #[inline]
    pub fn covers(&self, len: usize) -> bool {
        self.balance >= cost(len)
    }

    #[inline]
    pub fn pay(&mut self, len: usize) {
        self.balance -= cost(len);
    }

    #[inline]
    pub fn add(&mut self, credit: u16) {
        if credit > 0 {
            self.balance = self.balance.wrapping_add(credit.into());
            if self.request == CreditRequest::Refused {
                self.request = CreditRequest::NotMade;
            }
        }
    }
}

/// One peer's credit with this worker, as a receiver.
#[derive(Default)]
pub struct ReceiveCredits {
    owed: u32,
    lent: u32,
}

impl ReceiveCredits {
    /// Returns whether the peer should now be sent a CREDIT.
    #[inline(always)]
    fn release(&mut self, len: usize, budget: &mut Budget) -> bool {
        let mut credit = cost(len);
        if self.lent > 0 {
            let repaid = credit.min(self.lent);
            self.lent -= repaid;
            budget.0 += u64::from(repaid);
            credit -= repaid;
        }
        let before = self.owed;
        self.owed += credit;
        self.owed >= RETURN_AT && before < RETURN_AT
    }

    fn lend(&mut self, budget: &mut Budget) {
        let loan = budget.0.min(INITIAL.saturating_sub(self.owed).into()) as u32;
        if let Some(lent) = self.lent.checked_add(loan) {
            budget.0 -= u64::from(loan);
            self.lent = lent;
            self.owed += loan;
        }
    }

    /// Takes back the loan of a peer that has gone.
    pub fn close(&mut self, budget: &mut Budget) {
        budget.0 += u64::from(std::mem::take(&mut self.lent));
    }

    /// What the next header returns. It fits in 16 bits: a loan tops it up only to the initial credit, and released
    /// messages add at most as much again, since they repay loans first.
    #[inline]
    pub fn owed(&self) -> u16 {
        self.owed as u16
    }

    #[inline]
    pub fn note_returned(&mut self) {
        self.owed = 0;
    }
}

/// Asks the peer for more credit.
pub(super) fn request(channel: &mut Channel<'_>) {
    channel.peer.send_credits.request = CreditRequest::Unanswered;
    channel.send_control(Control::new(Kind::CREDIT_REQUEST));
}

/// An eager message of `len` bytes from `sender` has left the unexpected queue, or never entered it.
#[inline(always)]
pub(super) fn release(sender: &mut Peer, len: usize, budget: &mut Budget, work: &mut WorkQueue) {
    #[cold]
    #[inline(never)]
    fn return_credit(sender: &mut Peer, work: &mut WorkQueue) {
        sender.queue_control(Control::new(Kind::CREDIT), work);
    }
    if sender.receive_credits.release(len, budget) {
        return_credit(sender, work);
    }
}

impl Engine {
    /// Releases the credit of an eager message that is dropped.
    pub(crate) fn release_credit(&mut self, sender: PeerId, len: usize) {
        if let Some(sender) = self.peers.get_mut(sender) {
            release(sender, len, &mut self.credit_budget, &mut self.work);
        }
    }

    pub(super) fn on_credit_request(&mut self, sender: PeerId) -> Result<(), Malformed> {
        let credits = &mut self.peers.get_mut(sender).ok_or(Malformed)?.receive_credits;
        credits.lend(&mut self.credit_budget);
        // The credit itself goes in the reply's header, or in that of an earlier packet.
        let is_granted = credits.owed > 0;
        self.queue_control(sender, Control::new(Kind::CREDIT_REPLY).carrying(&is_granted));
        Ok(())
    }

    pub(super) fn on_credit_reply(
        &mut self,
        peer: PeerId,
        payload: &[u8],
    ) -> Result<(), Malformed> {
        self.peers.get_or_add(peer).send_credits.request = match decode(payload)? {
            true => CreditRequest::NotMade,
            false => CreditRequest::Refused,
        };
        Ok(())
    }
}
