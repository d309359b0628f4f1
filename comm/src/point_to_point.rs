//! Sends, receives and probes. A peer may be [`PROC_NULL`] everywhere.

use weft_collectives::Scratch;
use weft_core::{
    ANY_SOURCE, ANY_TAG, Buffer, Caller, Completion, Data, Engine, Envelope, Error, MatchedMessage,
    PROC_NULL, PeerId, Rank, Request, Result, Selector, SendDescriptor, Status, Tag, TypeHash,
    WorkerId, error, gpu,
};

use crate::{Comm, Persistent, Runtime};

/// The largest tag.
pub const MAX_TAG: Tag = Tag::MAX;

/// When a send may complete. A ready send is a standard one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Once its buffer may be reused.
    Standard,
    /// Once it is also matched.
    Synchronous,
    /// At once, by way of a copy.
    Buffered,
}

/// A message that a probe has taken out of matching.
#[must_use = "the message is lost unless it is received"]
pub struct ProbedMessage(Option<MatchedMessage>, WorkerId);

impl ProbedMessage {
    /// What a probe of [`PROC_NULL`] finds.
    pub const FROM_NOBODY: Self = Self(None, WorkerId::DEFAULT);

    /// Its sender, tag and length.
    pub fn status(&self) -> Status {
        self.0.as_ref().map_or(Status::FROM_NOBODY, MatchedMessage::status)
    }

    /// A way to make it again from its bytes, should they be of no use once received.
    pub fn undo(&self) -> impl FnOnce(Vec<u8>) -> Self + use<> {
        let (undo, worker) = (self.0.as_ref().map(MatchedMessage::undo), self.1);
        move |bytes| Self(undo.map(|undo| undo(bytes)), worker)
    }

    /// Fails if its elements are not of the given type.
    pub fn check_element(&self, element: TypeHash) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |matched| matched.check_element(element))
    }
}

impl Comm {
    /// Starts a send.
    #[inline(always)]
    pub fn isend(&self, data: &Data, to: Rank, tag: Tag, mode: Mode) -> Result<Request> {
        self.start_send(data, (to, tag), mode, Caller::Returns)
    }

    #[inline(always)]
    fn start_send(
        &self,
        data: &Data,
        to: (Rank, Tag),
        mode: Mode,
        caller: Caller,
    ) -> Result<Request> {
        if self.is_diverted() || gpu::may_be_in_use() {
            return self.start_send_slowly(data.clone(), to, mode, caller);
        }
        let send = self.describe_send(data, to, mode, |data| Ok(data.buffer()))?;
        self.start_described(send, mode, caller)
    }

    #[cold]
    #[inline(never)]
    fn start_send_slowly(
        &self,
        data: Data,
        to: (Rank, Tag),
        mode: Mode,
        caller: Caller,
    ) -> Result<Request> {
        if let Some(error) = self.faults().revocation() {
            return Ok(self.message_worker().with(|engine| engine.completed(error.clone().into())));
        }
        self.runtime().count_bytes(|| if to.0 == PROC_NULL { 0 } else { data.bytes() });
        let must_wait = mode == Mode::Standard && self.runtime().settings().synchronous;
        let mode = if must_wait { Mode::Synchronous } else { mode };
        let send = self.send_descriptor(&self.with_signature(data), to.0, to.1, mode)?;
        self.start_described(send, mode, caller)
    }

    #[inline(always)]
    fn start_described(
        &self,
        send: Option<SendDescriptor>,
        mode: Mode,
        caller: Caller,
    ) -> Result<Request> {
        match send {
            None => Ok(Request::DONE),
            Some(send) if mode == Mode::Buffered => {
                self.send_buffered(send).map(|()| Request::DONE)
            }
            Some(send) => Ok(self.message_worker().send(send, caller)),
        }
    }

    /// Sends.
    #[inline(always)]
    pub fn send(&self, data: &Data, to: Rank, tag: Tag, mode: Mode) -> Result<()> {
        let request = self.start_send(data, (to, tag), mode, Caller::Waits)?;
        if request.is_done() { Ok(()) } else { self.finish_send(request, mode) }
    }

    #[inline(never)]
    fn finish_send(&self, request: Request, mode: Mode) -> Result<()> {
        let is_dropped = self.message_worker().wait(request).result()?.is_cancelled();
        if is_dropped && mode == Mode::Synchronous {
            let remedy = "receive every message before freeing it";
            return Err(error!(Comm, "the receiver has freed the communicator: {remedy}"));
        }
        Ok(())
    }

    /// Starts a receive.
    #[inline(always)]
    pub fn irecv(&self, data: &Data, from: Rank, tag: Tag) -> Result<Request> {
        if !self.is_quick_irecv(data) || gpu::may_be_in_use() {
            return self.irecv_slowly(data.clone(), from, tag, Caller::Returns);
        }
        Ok(match self.selector(from, tag, data.element())? {
            Some(selector) => self.message_worker().receive(selector, data.buffer()),
            None => {
                self.message_worker().with(|engine| engine.completed(Status::FROM_NOBODY.into()))
            }
        })
    }

    #[cold]
    #[inline(never)]
    fn irecv_slowly(&self, data: Data, from: Rank, tag: Tag, caller: Caller) -> Result<Request> {
        self.runtime().count_bytes(|| if from == PROC_NULL { 0 } else { data.bytes() });
        let (worker, element) = (self.message_worker(), self.runtime().expected_signature(&data));
        Ok(match self.selector(from, tag, element)? {
            Some(selector) if caller == Caller::Returns => {
                worker.start_receive(selector, data.located()?)
            }
            Some(selector) => worker.receive(selector, data.located()?),
            None => worker.with(|engine| engine.completed(Status::FROM_NOBODY.into())),
        })
    }

    /// Receives.
    #[inline(always)]
    pub fn recv(&self, data: &Data, from: Rank, tag: Tag) -> Completion {
        match self.selector(from, tag, data.element()) {
            Ok(Some(selector)) if !self.is_diverted() && !gpu::may_be_in_use() => {
                self.message_worker().receive_now(selector, data.buffer())
            }
            Ok(_) => self.recv_slowly(data.clone(), from, tag),
            Err(error) => error.into(),
        }
    }

    /// Tries the fast path for a receive whose length is not known: see [`Worker::try_receive`](weft_core::Worker::try_receive).
    pub fn try_recv(
        &self,
        (from, tag): (Rank, Tag),
        element: TypeHash,
        buffer_for: &mut dyn FnMut(usize) -> Option<Buffer>,
    ) -> Result<Option<Status>> {
        let selector = self.selector(from, tag, element)?.filter(|_| !self.is_diverted());
        Ok(selector
            .and_then(|selector| self.message_worker().try_receive(&selector, 0, buffer_for)))
    }

    #[cold]
    #[inline(never)]
    fn recv_slowly(&self, data: Data, from: Rank, tag: Tag) -> Completion {
        if let Some(error) = self.faults().revocation() {
            return error.clone().into();
        } else if !self.is_instrumented()
            && let Ok(Some(selector)) = self.selector(from, tag, data.element())
        {
            let receive = |buffer| self.message_worker().receive_now(selector, buffer);
            return data.located().map_or_else(Completion::from, receive);
        }
        let started = self
            .require_no_overlap(&data, from, tag)
            .and_then(|()| self.irecv_slowly(data, from, tag, Caller::Waits));
        started.map_or_else(Completion::from, |it| self.message_worker().wait(it))
    }

    /// Sends and receives at the same time. Each peer is a rank and a tag.
    pub fn sendrecv(
        &self,
        outgoing: &Data,
        to: (Rank, Tag),
        incoming: &Data,
        from: (Rank, Tag),
    ) -> Completion {
        let start = || self.start_send(outgoing, to, Mode::Standard, Caller::GoesOn);
        let checked = self
            .check_receive(incoming, from.0, from.1)
            .and_then(|()| self.require_no_overlap(incoming, from.0, from.1));
        match checked.and_then(|()| start()) {
            Ok(sending) => {
                both(self.recv(incoming, from.0, from.1), self.message_worker().wait(sending))
            }
            Err(error) => error.into(),
        }
    }

    /// Starts a [`sendrecv`](Self::sendrecv).
    pub fn isendrecv(
        &self,
        outgoing: &Data,
        to: (Rank, Tag),
        incoming: &Data,
        from: (Rank, Tag),
    ) -> Result<Request> {
        Ok(self.await_both(self.start_both(outgoing, to, incoming, from)?, None))
    }

    /// Sends `data` and receives into it.
    pub fn sendrecv_replace(&self, data: &Data, to: (Rank, Tag), from: (Rank, Tag)) -> Completion {
        Scratch::copy_of(data)
            .map_or_else(Completion::from, |copy| self.sendrecv(&copy, to, data, from))
    }

    /// Starts a [`sendrecv_replace`](Self::sendrecv_replace).
    pub fn isendrecv_replace(
        &self,
        data: &Data,
        to: (Rank, Tag),
        from: (Rank, Tag),
    ) -> Result<Request> {
        let copy = Scratch::copy_of(data)?;
        Ok(self.await_both(self.start_both(&copy, to, data, from)?, Some(copy)))
    }

    /// Fails if a receive from `from` with `tag` could not start.
    pub fn check_source(&self, from: Rank, tag: Tag) -> Result<()> {
        self.selector(from, tag, TypeHash::UNTYPED).map(drop)
    }

    /// As [`check_source`](Self::check_source), for a receive into `data`.
    #[inline(always)]
    pub(crate) fn check_receive(&self, data: &Data, from: Rank, tag: Tag) -> Result<()> {
        match self.selector(from, tag, TypeHash::UNTYPED)? {
            Some(_) if gpu::may_be_in_use() => data.located().map(drop),
            _ => Ok(()),
        }
    }

    /// Starts neither unless both can start.
    fn start_both(
        &self,
        outgoing: &Data,
        (to, send_tag): (Rank, Tag),
        incoming: &Data,
        (from, receive_tag): (Rank, Tag),
    ) -> Result<[Request; 2]> {
        self.check_receive(incoming, from, receive_tag)?;
        let sending = self.isend(outgoing, to, send_tag, Mode::Standard)?;
        Ok([self.irecv(incoming, from, receive_tag)?, sending])
    }

    fn await_both(&self, [receiving, sending]: [Request; 2], copy: Option<Scratch>) -> Request {
        let comm = self.clone();
        self.message_worker().spawn(async move {
            let _copy = copy;
            let received = comm.message_worker().completion(receiving).await;
            both(received, comm.message_worker().completion(sending).await)
        })
    }

    /// A send that can be started again and again.
    pub fn send_init(&self, data: Data, to: Rank, tag: Tag, mode: Mode) -> Result<Persistent> {
        self.send_descriptor(&data, to, tag, mode)?;
        let (comm, check) = (self.clone(), self.send_check(&data, to, tag));
        let send = Persistent::new(move || comm.isend(&data, to, tag, mode));
        Ok(send.of_messages(self.message_worker().id(), check))
    }

    /// A receive that can be started again and again.
    pub fn recv_init(&self, data: Data, from: Rank, tag: Tag) -> Result<Persistent> {
        self.check_receive(&data, from, tag)?;
        let (comm, check) = (self.clone(), self.receive_check(&data, from, tag));
        let receive = Persistent::new(move || comm.irecv(&data, from, tag));
        Ok(receive.of_messages(self.message_worker().id(), check))
    }

    /// Describes the message that a receive would now get, if there is one.
    pub fn iprobe(&self, from: Rank, tag: Tag) -> Result<Option<Status>> {
        self.try_to_find(self.prober(from, tag)?)
    }

    /// Waits for a message, and describes it.
    pub fn probe(&self, from: Rank, tag: Tag) -> Result<Status> {
        self.wait_to_find(from, self.prober(from, tag)?)
    }

    /// Takes the message that a receive would now get, if there is one.
    pub fn improbe(
        &self,
        from: Rank,
        tag: Tag,
        element: TypeHash,
    ) -> Result<Option<ProbedMessage>> {
        self.try_to_find(self.matched_prober(from, tag, element)?)
    }

    /// Waits for a message, and takes it.
    pub fn mprobe(&self, from: Rank, tag: Tag, element: TypeHash) -> Result<ProbedMessage> {
        self.wait_to_find(from, self.matched_prober(from, tag, element)?)
    }

    /// A poll would take the line of the next message from its sender, so with nothing else to advance, one that is
    /// here already comes first.
    #[inline(always)]
    fn try_to_find<T>(&self, find: impl Fn(&mut Engine) -> Option<Result<T>>) -> Result<Option<T>> {
        let worker = self.message_worker();
        let found = worker.with(|engine| engine.has_only_unexpected().then(|| find(engine))?);
        worker.run_tasks();
        found.or_else(|| worker.test(find)).transpose()
    }

    /// A wait for any source fails at a loss, as a receive that was posted would.
    #[inline(always)]
    fn wait_to_find<T>(
        &self,
        from: Rank,
        find: impl Fn(&mut Engine) -> Option<Result<T>>,
    ) -> Result<T> {
        let mut earlier = None;
        self.message_worker().wait_until(|engine| {
            find(engine).or_else(|| {
                let failures = Some(engine.wildcard_failures()).filter(|_| from == ANY_SOURCE)?;
                let mut new = failures[*earlier.get_or_insert(failures.len())..].iter();
                new.find(|(context, _)| *context == self.contexts().point_to_point())
                    .map(|(_, it)| Err(it.clone()))
            })
        })
    }

    fn prober(
        &self,
        from: Rank,
        tag: Tag,
    ) -> Result<impl Fn(&mut Engine) -> Option<Result<Status>>> {
        let selector = self.selector(from, tag, TypeHash::UNTYPED)?;
        Ok(move |engine: &mut Engine| match selector {
            Some(selector) => engine.probe(selector).transpose(),
            None => Some(Ok(Status::FROM_NOBODY)),
        })
    }

    fn matched_prober(
        &self,
        from: Rank,
        tag: Tag,
        element: TypeHash,
    ) -> Result<impl Fn(&mut Engine) -> Option<Result<ProbedMessage>>> {
        let selector = self.selector(from, tag, element)?;
        Ok(move |engine: &mut Engine| match selector {
            Some(selector) => {
                let found = engine.matched_probe(selector).transpose()?;
                Some(found.map(|it| ProbedMessage(Some(it), engine.worker_id())))
            }
            None => Some(Ok(ProbedMessage::FROM_NOBODY)),
        })
    }

    /// `None` for [`PROC_NULL`].
    #[inline(always)]
    pub(crate) fn send_descriptor(
        &self,
        data: &Data,
        to: Rank,
        tag: Tag,
        mode: Mode,
    ) -> Result<Option<SendDescriptor>> {
        self.describe_send(data, (to, tag), mode, Data::located)
    }

    #[inline(always)]
    fn describe_send(
        &self,
        data: &Data,
        (to, tag): (Rank, Tag),
        mode: Mode,
        locate: impl FnOnce(&Data) -> Result<Buffer>,
    ) -> Result<Option<SendDescriptor>> {
        if tag < 0 {
            return Err(bad_tag(tag));
        }
        let Some(peer) = self.peer(to)? else { return Ok(None) };
        Ok(Some(SendDescriptor {
            peer,
            envelope: Envelope {
                context: self.contexts().point_to_point(),
                source: self.rank(),
                tag,
            },
            element: data.element(),
            synchronous: mode == Mode::Synchronous,
            data: locate(data)?,
        }))
    }

    /// `None` for [`PROC_NULL`].
    #[inline(always)]
    pub(crate) fn selector(
        &self,
        from: Rank,
        tag: Tag,
        element: TypeHash,
    ) -> Result<Option<Selector>> {
        if tag < ANY_TAG {
            return Err(bad_tag(tag));
        }
        let envelope = Envelope { context: self.contexts().point_to_point(), source: from, tag };
        if from == ANY_SOURCE {
            return Ok(Some(Selector { peer: None, envelope, element }));
        }
        Ok(self.peer(from)?.map(|peer| Selector { peer: Some(peer), envelope, element }))
    }

    #[inline(always)]
    fn peer(&self, rank: Rank) -> Result<Option<PeerId>> {
        match self.peers().get(rank) {
            None if rank != PROC_NULL => Err(self.bad_rank(rank)),
            peer => Ok(peer),
        }
    }

    #[cold]
    fn bad_rank(&self, rank: Rank) -> Error {
        let last = self.peer_count() - 1;
        if rank == ANY_SOURCE {
            return error!(Rank, "a send cannot go to MPI_ANY_SOURCE: use a rank from 0 to {last}");
        }
        let whose = if self.is_inter() { "remote group" } else { "communicator" };
        error!(Rank, "the {whose} has no rank {}: use one from 0 to {last}", rank as i32)
    }
}

impl Runtime {
    /// Starts to receive a message that one of this runtime's communicators gave out.
    pub fn imrecv(&self, message: ProbedMessage, data: &Data) -> Request {
        self.workers[message.1.0 as usize]
            .start_receive_by(data.bytes(), self.receiver_of(message, data))
    }

    /// Receives such a message.
    pub fn mrecv(&self, message: ProbedMessage, data: &Data) -> Completion {
        self.wait(self.workers[message.1.0 as usize].with(self.receiver_of(message, data)))
    }

    fn receiver_of(
        &self,
        message: ProbedMessage,
        data: &Data,
    ) -> impl FnOnce(&mut Engine) -> Request {
        self.count_bytes(|| data.bytes());
        let (wanted, buffer) = (self.expected_signature(data), data.located());
        move |engine| match (message.0, buffer) {
            (Some(matched), Ok(buffer)) => engine.receive_matched(matched, wanted, buffer),
            (Some(matched), Err(error)) => {
                engine.put_back(matched);
                engine.completed(error.into())
            }
            (None, _) => engine.completed(Status::FROM_NOBODY.into()),
        }
    }

    /// Undoes the probe that took `message`.
    pub fn put_back(&self, message: ProbedMessage) {
        if let Some(matched) = message.0 {
            self.workers[message.1.0 as usize].with(|engine| engine.put_back(matched));
        }
    }
}

#[cold]
fn bad_tag(tag: Tag) -> Error {
    error!(Tag, "the tag is {tag}: use one from 0 to {MAX_TAG}, or in a receive, MPI_ANY_TAG")
}

fn both(received: Completion, sent: Completion) -> Completion {
    Completion { status: received.status, error: received.error.or(sent.error) }
}
