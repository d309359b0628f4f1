//! The matcher: pairs messages with receives in MPI's order, at a cost that does not grow with either queue.
//!
//! A message that arrives is looked up among the [`Posted`] receives, and a receive that starts is looked up among
//! the [`Unexpected`] messages. Whichever comes first waits in its queue. A matched pair goes to the message's
//! protocol.

mod arena;
mod chains;
mod fast_path;
mod freed;
mod message;
mod posted;
mod type_check;
mod unexpected;
mod wildcards;

use std::ops::Range;

use hashbrown::HashMap;

pub use self::chains::Ticket;
pub(crate) use self::fast_path::Spin;
pub use self::freed::DropReport;
use self::freed::Freed;
pub use self::message::MatchedMessage;
use self::message::StoredMessage;
pub(crate) use self::message::{Body, MessageHead};
pub use self::posted::Posted;
use self::type_check::Expectations;
pub use self::unexpected::{Removed, Unexpected};
use crate::memory::Pool;
use crate::proto::eager::Variant;
use crate::proto::{Malformed, MessageId};
use crate::worker::request::{Location, RequestId};
use crate::{
    Buffer, Class, Context, Datatype, Engine, Envelope, Error, Length, PeerId, Rank, Request,
    Result, Selector, Status, Tag, TypeHash, UnexpectedMessage, events,
};

const MOST_STALE_TICKETS: usize = 1024;

#[derive(Default)]
pub(crate) struct Matcher {
    posted: Posted<PostedReceive>,
    unexpected: Unexpected<StoredMessage>,
    /// Memory for the bytes of unexpected messages.
    pub pool: Pool,
    /// Finds the unexpected messages whose senders may cancel them. It is made at the first cancel.
    cancellable: Option<HashMap<MessageId, Ticket>>,
    freed: Freed,
    expectations: Expectations,
    latest_probe: Option<Selector>,
}

/// A receive that waits for its message.
pub(crate) struct PostedReceive {
    pub request: RequestId,
    pub data: Buffer,
    /// `None` for a receive from any source.
    peer: Option<PeerId>,
    element: TypeHash,
}

impl Matcher {
    pub fn has_posted(&self) -> bool {
        !self.posted.is_empty()
    }

    /// How many receives are posted, and how many messages are unexpected.
    pub fn depths(&self) -> (usize, usize) {
        (self.posted.iter().count(), self.unexpected.len())
    }

    pub fn has_posted_longer_than(&self, bytes: usize) -> bool {
        self.has_posted() && self.posted.iter().any(|receive| receive.data.len() > bytes)
    }

    pub fn describe_posted(&self, ticket: Ticket) -> (Option<PeerId>, Envelope) {
        let (envelope, receive) = self.posted.get(ticket);
        (receive.peer, envelope)
    }

    pub fn remove_posted(&mut self, ticket: Ticket) {
        self.posted.remove(ticket);
    }

    pub fn latest_probe(&self) -> Option<Selector> {
        self.latest_probe
    }
}

/// Receives and probes.
impl Engine {
    /// Starts a receive into `data`.
    #[inline(always)]
    pub fn receive(&mut self, selector: Selector, data: Buffer) -> Request {
        if !self.matcher.unexpected.is_empty()
            || self.failures.may_cover(&selector)
            || self.aborts.may_cover(selector.envelope.context)
        {
            let Selector { peer, envelope: Envelope { context, source, tag }, element } = selector;
            return self.receive_among_unexpected(peer, context, (source, tag), element, data);
        }
        self.post(selector, data)
    }

    /// The selector comes in parts, in registers. Whole, it would pass through the stack in `receive` too.
    #[inline(never)]
    fn receive_among_unexpected(
        &mut self,
        peer: Option<PeerId>,
        context: Context,
        (source, tag): (Rank, Tag),
        element: TypeHash,
        data: Buffer,
    ) -> Request {
        let selector = Selector { peer, envelope: Envelope { context, source, tag }, element };
        // A checked receive takes its message whatever the type, and only then fails.
        let unchecked = if element.is_expectation() { TypeHash::UNTYPED } else { element };
        let request = match self.take_unexpected(Selector { element: unchecked, ..selector }) {
            Ok(None) => self.post(selector, data),
            Ok(Some(message)) => return self.receive_matched(message, element, data),
            Err(error) => self.completed(error.into()),
        };
        self.run_work_if_any();
        request
    }

    #[inline(always)]
    fn post(&mut self, Selector { peer, envelope, element }: Selector, data: Buffer) -> Request {
        let receive = PostedReceive { request: self.requests.next_id(), peer, element, data };
        self.requests.open(Location::Posted(self.matcher.posted.post(envelope, receive)))
    }

    /// Describes the message that a receive would now get.
    #[inline(always)]
    pub fn probe(&mut self, selector: Selector) -> Result<Option<Status>> {
        self.note_probe(selector);
        if self.has_nothing_on(selector.envelope.context) {
            Ok(None)
        } else {
            self.probe_unexpected(selector)
        }
    }

    /// Whether some message waits for a receive, and no send or receive for a poll.
    #[inline(always)]
    pub fn has_only_unexpected(&self) -> bool {
        !self.matcher.unexpected.is_empty()
            && self.matcher.posted.is_empty()
            && self.rendezvous.is_empty()
            && self.work.is_empty()
    }

    /// The fast path of a probe, which a program may repeat without end.
    #[inline(always)]
    fn has_nothing_on(&self, context: Context) -> bool {
        self.matcher.unexpected.is_empty()
            && !self.failures.has_any()
            && !self.aborts.may_cover(context)
    }

    #[inline(never)]
    fn probe_unexpected(&mut self, selector: Selector) -> Result<Option<Status>> {
        let Some(ticket) = self.find_unexpected(selector)? else {
            return self.nothing_for(selector);
        };
        let (envelope, message) = self.matcher.unexpected.get(ticket);
        Ok(Some(Status::of(envelope, message.length())))
    }

    /// The result of a probe that has found no message.
    #[inline]
    fn nothing_for<T>(&self, Selector { peer, envelope, .. }: Selector) -> Result<Option<T>> {
        self.failures.interruption_of(peer, envelope.context).map_or(Ok(None), Err)
    }

    /// Takes out of matching the message that a receive would now get.
    #[inline(always)]
    pub fn matched_probe(&mut self, selector: Selector) -> Result<Option<MatchedMessage>> {
        self.note_probe(selector);
        if self.has_nothing_on(selector.envelope.context) {
            Ok(None)
        } else {
            self.take_unexpected(selector)?
                .map_or_else(|| self.nothing_for(selector), |it| Ok(Some(it)))
        }
    }

    #[inline(always)]
    fn note_probe(&mut self, selector: Selector) {
        self.matcher.latest_probe = Some(selector);
        self.requests.missed.set(None);
    }

    #[inline]
    fn take_unexpected(&mut self, selector: Selector) -> Result<Option<MatchedMessage>> {
        let found = self.find_unexpected(selector)?;
        Ok(found.map(|ticket| MatchedMessage(self.matcher.unexpected.remove(ticket))))
    }

    #[inline]
    fn find_unexpected(&mut self, selector: Selector) -> Result<Option<Ticket>> {
        let Some(ticket) = self.matcher.unexpected.find(selector.envelope) else {
            return self.failure_of(selector).map_or(Ok(None), Err);
        };
        let (envelope, message) = self.matcher.unexpected.get(ticket);
        self.check_type(&message.head(envelope), message.len(), selector.element)?;
        Ok(Some(ticket))
    }

    /// Starts to receive a message that this engine gave out. `wanted` counts only if it is an
    /// [expectation](Self::expect).
    #[inline]
    pub fn receive_matched(
        &mut self,
        message: MatchedMessage,
        wanted: TypeHash,
        data: Buffer,
    ) -> Request {
        let request = self.requests.open(Location::Outside);
        if wanted.is_expectation()
            && let Err(error) = self.check_type(&message.head(), message.0.message.len(), wanted)
        {
            self.requests.set_error(request.id(), error);
        }
        self.hand_to_protocol(message, request.id(), data);
        self.run_work_if_any();
        request
    }

    /// Returns to matching a message that this engine gave out. A receive that was posted meanwhile gets it.
    /// Otherwise it takes its old place in the queue.
    pub fn put_back(&mut self, message: MatchedMessage) {
        match self.match_posted(&message.head(), message.0.message.len()) {
            Some(receive) => self.hand_to_protocol(message, receive.request, receive.data),
            None => {
                // The message gets a new ticket, which the index would lack.
                self.matcher.cancellable = None;
                self.matcher.unexpected.put_back(message.0);
            }
        }
        self.run_work_and_wake();
    }

    #[inline(always)]
    fn hand_to_protocol(&mut self, message: MatchedMessage, request: RequestId, data: Buffer) {
        let (head, position) = (message.head(), message.0.position());
        match message.0.message.body {
            Body::Eager { variant, bytes } => {
                let completion = self
                    .delivery_from(head.id.peer)
                    .0
                    .deliver::<false>(&head, variant, &bytes, request, &data);
                match variant {
                    Variant::Returned => {
                        self.requests.relocate(request, Location::Returned { position })
                    }
                    _ => self.matcher.pool.recycle(bytes),
                }
                self.complete(request, completion);
            }
            Body::Rts(rts) => self.accept_rts(head, rts, request, data),
        }
    }

    /// What a checked receive of `datatype` carries as its element type, to be held against a [`TypeHash::mark`].
    pub fn expect(&mut self, datatype: &Datatype, site: u32) -> TypeHash {
        self.matcher.expectations.expect(datatype, site)
    }

    /// Lets `judge` decide whether a checked receive of the wrong type fails. It gets the `site` of the
    /// [expectation](Self::expect), and runs inside the guard.
    pub fn judge_types_by(&mut self, judge: Box<type_check::Judge>) {
        self.matcher.expectations.judge = Some(judge);
    }

    /// Fails if a message of `len` bytes is not of the type that is `wanted`.
    #[inline(always)]
    fn check_type(&self, head: &MessageHead, len: usize, wanted: TypeHash) -> Result<()> {
        if head.element.agrees_with(wanted) {
            return Ok(());
        }
        let message = (head.envelope, Length::stored_as(len, head.foreign));
        self.matcher.expectations.check(message, (head.element, wanted), self.representation)
    }

    /// Fails the posted receives that `picks` accepts, by their envelopes and their sources.
    pub(crate) fn fail_posted(
        &mut self,
        error: &Error,
        picks: impl Fn(Envelope, Option<PeerId>) -> bool,
    ) {
        for receive in self.matcher.posted.remove_all(|envelope, it| picks(envelope, it.peer)) {
            self.complete(receive.request, error.clone().into());
        }
    }
}

/// Messages that arrive.
impl Engine {
    /// Takes the receive for a message of `len` bytes. Receives that match it but want another type fail on the way.
    #[inline(always)]
    pub(crate) fn match_posted(&mut self, head: &MessageHead, len: usize) -> Option<PostedReceive> {
        loop {
            let receive = self.matcher.posted.take(head.envelope)?;
            match self.check_type(head, len, receive.element) {
                Ok(()) => return Some(receive),
                Err(error) if receive.element.is_expectation() => {
                    self.requests.set_error(receive.request, error);
                    return Some(receive);
                }
                Err(error) => self.complete(receive.request, error.into()),
            }
        }
    }

    /// Keeps a message that has found no receive, unless it will never have one.
    #[inline(always)]
    pub(crate) fn add_unexpected(
        &mut self,
        head: MessageHead,
        body: Body,
    ) -> Result<(), Malformed> {
        let MessageHead { id, envelope, element, foreign } = head;
        if envelope.has_wildcard() {
            return Err(Malformed);
        }
        let message = StoredMessage { id, element, foreign, body };
        if self.matcher.freed.drops(envelope, &message) {
            self.drop_unreceived(envelope, message);
        } else if let Some(class) = self.aborts.error_of(envelope).map(Error::class) {
            self.drop_message_for(class, message);
        } else {
            events::note(events::Kind::Unexpected, envelope, message.len());
            let holds_its_sender = message.holds_its_sender();
            self.work.is_awaited |=
                self.matcher.latest_probe.is_some_and(|it| it.envelope.matches(envelope));
            let ticket = self.matcher.unexpected.push(envelope, message);
            if holds_its_sender {
                self.note_cancellable(id, ticket, envelope.context);
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn note_cancellable(&mut self, id: MessageId, ticket: Ticket, context: Context) {
        let Matcher { cancellable, unexpected, .. } = &mut self.matcher;
        // A match leaves its entry in the index, so an index that is mostly such entries is given up.
        cancellable.take_if(|index| index.len() > 2 * unexpected.len() + MOST_STALE_TICKETS);
        if let Some(index) = cancellable {
            index.insert(id, ticket);
        }
        if self.failures.has_any() {
            self.release_senders_if_revoked(context);
        }
    }

    /// Drops an unexpected message whose sender waits for its match, and returns whether there was one.
    pub(crate) fn withdraw_unexpected(&mut self, id: MessageId) -> bool {
        let Matcher { cancellable, unexpected, .. } = &mut self.matcher;
        let index = cancellable.get_or_insert_with(|| {
            let held = unexpected.tickets().filter(|(_, message)| message.holds_its_sender());
            held.map(|(ticket, message)| (message.id, ticket)).collect()
        });
        let is_it = |message: &StoredMessage| message.id == id && message.holds_its_sender();
        let found = index.remove(&id).filter(|&it| unexpected.holder_of(it).is_some_and(is_it));
        let Some(ticket) = found else { return false };
        let message = unexpected.remove(ticket).message;
        self.free_message(message);
        true
    }

    /// No receive will come on a revoked context, so the sends that wait for a match on it end as cancelled.
    #[cold]
    pub(crate) fn release_senders_if_revoked(&mut self, context: Context) {
        if self.failures.is_revoked(context) {
            let unexpected = &mut self.matcher.unexpected;
            let held = unexpected.remove_on(context..context + 1, |_, it| it.holds_its_sender());
            held.into_iter().for_each(|removed| self.drop_message(removed.message));
        }
    }

    /// Fails with `error` the receives of the aborted calls on `contexts`, and drops their messages.
    pub(crate) fn drop_aborted(&mut self, contexts: Range<Context>, error: &Error) {
        let is_aborted = |envelope| self.aborts.error_of(envelope).is_some();
        let receives = self.matcher.posted.remove_all(|envelope, _| is_aborted(envelope));
        let messages =
            self.matcher.unexpected.remove_on(contexts, |envelope, _| is_aborted(envelope));
        receives.into_iter().for_each(|it| self.complete(it.request, error.clone().into()));
        messages
            .into_iter()
            .for_each(|removed| self.drop_message_for(error.class(), removed.message));
    }

    /// Ends a message that will have no receive. A send that waits for the match ends as cancelled.
    #[cold]
    fn drop_message(&mut self, message: StoredMessage) {
        if message.holds_its_sender() {
            self.report_cancelled(message.id);
        }
        self.free_message(message);
    }

    /// As [`drop_message`](Self::drop_message), for an error of `class`. On a revoked communicator the send fails.
    #[cold]
    fn drop_message_for(&mut self, class: Class, message: StoredMessage) {
        if class == Class::Revoked && message.holds_its_sender() {
            self.report_revoked(message.id);
            return self.free_message(message);
        }
        self.drop_message(message);
    }

    fn free_message(&mut self, message: StoredMessage) {
        if let Body::Eager { variant, bytes } = message.body
            && variant.takes_credit()
        {
            self.release_credit(message.id.peer, bytes.len());
            self.matcher.pool.recycle(bytes);
        }
    }

    /// Every message that waits for its receive.
    pub fn unexpected_messages(&self) -> impl Iterator<Item = UnexpectedMessage> {
        self.matcher.unexpected.iter().map(|(envelope, message)| message.describe(envelope))
    }
}
