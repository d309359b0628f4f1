//! A file's server: a task of rank 0 that keeps the shared pointer's counter and atomic mode's
//! locks.
//!
//! The other ranks reach it by messages, so neither needs anything of the file system. Rank 0's
//! progress thread answers while its program computes.

use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weft_core::{
    ANY_SOURCE, ANY_TAG, Buffer, Caller, Context, Envelope, ProgressThread, Rank, Request, Result,
    Selector, SendDescriptor, Status, Tag, TypeHash,
};

use crate::range_locks::{Owner, RangeLocks};
use weft_comm::metadata::{decode, encode};
use weft_comm::{Comm, MAX_TAG};

const SERVER: Rank = 0;
const LONGEST_REQUEST_BYTES: usize = 32;

/// One rank's handle of a file's server. On rank 0, dropping it ends the server.
pub struct FileServer {
    state: Arc<State>,
    /// Gives each request a tag of its own, which the reply repeats.
    requests_sent: AtomicU32,
    /// `Some` on rank 0 once it serves. The inner value is `None` in the simulator, which has no
    /// threads.
    progress_thread: Mutex<Option<Option<Arc<ProgressThread>>>>,
}

/// Only `comm` is used on ranks other than 0.
struct State {
    comm: Comm,
    counter: AtomicI64,
    locks: Mutex<RangeLocks>,
    inbox: Mutex<Inbox>,
}

/// The receive for the next request, kept where dropping the handle can cancel it.
struct Inbox {
    receive: Request,
    is_closed: bool,
}

#[derive(Serialize, Deserialize)]
enum ServerRequest {
    /// Adds to the counter. The reply is what the counter held before.
    Add(i64),
    /// The reply comes once the lock is granted.
    Lock { bytes: Range<u64>, is_exclusive: bool },
    /// Releases the lock whose request had this tag.
    Unlock(Tag),
}

/// Some bytes that are locked until [`FileServer::unlock`].
pub struct HeldLock(Tag);

impl FileServer {
    pub fn new(comm: &Comm) -> Self {
        let (counter, locks) = (0.into(), Mutex::default());
        let inbox = Mutex::new(Inbox { receive: Request::DONE, is_closed: false });
        let state = Arc::new(State { comm: comm.clone(), counter, locks, inbox });
        Self { state, requests_sent: 0.into(), progress_thread: None.into() }
    }

    /// Makes rank 0 answer the other ranks from now on.
    pub fn start(&self) -> Result<()> {
        let (comm, mut thread) = (&self.state.comm, self.progress_thread.lock());
        if comm.rank() == SERVER && comm.size() > 1 && thread.is_none() {
            *thread = Some(comm.runtime().worker().progress_thread()?);
            comm.worker().serve(Arc::clone(&self.state).serve());
        }
        Ok(())
    }

    /// Adds to the counter, and returns what it held.
    pub async fn add(&self, amount: i64) -> Result<i64> {
        match self.state.comm.rank() {
            SERVER => Ok(self.state.counter.fetch_add(amount, Relaxed)),
            _ => self.call(self.next_tag(), ServerRequest::Add(amount)).await,
        }
    }

    /// Waits for a lock of `bytes`. The holder must not wait for any other rank.
    pub async fn lock(&self, bytes: Range<u64>, is_exclusive: bool) -> Result<HeldLock> {
        let tag = self.next_tag();
        self.call(tag, ServerRequest::Lock { bytes, is_exclusive }).await.map(|_| HeldLock(tag))
    }

    pub async fn unlock(&self, HeldLock(tag): HeldLock) -> Result<()> {
        self.call(self.next_tag(), ServerRequest::Unlock(tag)).await.map(drop)
    }

    fn next_tag(&self) -> Tag {
        (self.requests_sent.fetch_add(1, Relaxed) % MAX_TAG as u32) as Tag
    }

    async fn call(&self, tag: Tag, request: ServerRequest) -> Result<i64> {
        let (state, mut reply) = (&*self.state, [0; size_of::<i64>()]);
        // SAFETY: no future is dropped with a transfer in flight.
        let receive = unsafe { state.receive(SERVER, state.replies(), tag, &mut reply) };
        let mut sent = Ok(());
        match state.comm.rank() {
            SERVER => state.handle((SERVER, tag), request).await,
            _ => sent = state.send(SERVER, state.requests(), tag, &encode(&request)).await,
        }
        if sent.is_err() {
            state.comm.runtime().cancel(&receive);
        }
        sent.and(state.comm.worker().completion(receive).await.result())?;
        Ok(i64::from_le_bytes(reply))
    }
}

impl Drop for FileServer {
    fn drop(&mut self) {
        let comm = &self.state.comm;
        let is_broken = |engine: &mut weft_core::Engine| {
            !engine.is_isolated() && engine.revocation_of(comm.contexts().collectives()).is_some()
        };
        // After a loss a close waits for nobody, so survivors may still send requests. The server
        // then runs until the job ends.
        if self.progress_thread.get_mut().is_some() && comm.worker().with(is_broken) {
            return std::mem::forget(self.progress_thread.get_mut().take());
        }
        let mut inbox = self.state.inbox.lock();
        inbox.is_closed = true;
        self.state.comm.runtime().cancel(&inbox.receive);
    }
}

impl State {
    async fn serve(self: Arc<Self>) {
        let mut room = [0; LONGEST_REQUEST_BYTES];
        while let Some(Status { source, tag, length, .. }) = self.next_request(&mut room).await {
            let request = decode(&room[..length.bytes()]).expect("a rank sends requests");
            self.handle((source, tag), request).await;
        }
    }

    /// Receives the next request. `None` once the file is closed, or no other rank is left.
    async fn next_request(&self, room: &mut [u8]) -> Option<Status> {
        let worker = self.comm.worker();
        loop {
            {
                let mut inbox = self.inbox.lock();
                if inbox.is_closed {
                    return None;
                }
                // SAFETY: the receive has completed before this returns.
                inbox.receive = unsafe { self.receive(ANY_SOURCE, self.requests(), ANY_TAG, room) };
            }
            // A later loss fails the receive, which was posted first, so no loss is missed.
            self.release_locks_of_lost_ranks().await;
            let received = poll_fn(|it| worker.poll_completion(&mut self.inbox.lock().receive, it));
            match received.await.result() {
                Ok(status) => return (!status.is_cancelled()).then_some(status),
                Err(_) if worker.with(|engine| engine.revocation_of(self.requests()).is_none()) => {
                }
                Err(_) => break,
            }
        }
        self.release_locks_of_lost_ranks().await;
        None
    }

    async fn handle(&self, owner @ (rank, _): Owner, request: ServerRequest) {
        match request {
            ServerRequest::Add(amount) => {
                self.reply(owner, self.counter.fetch_add(amount, Relaxed)).await
            }
            ServerRequest::Lock { bytes, is_exclusive } => {
                if self.locks.lock().request(owner, bytes, is_exclusive) {
                    self.reply(owner, 0).await;
                }
            }
            ServerRequest::Unlock(tag) => {
                self.release(|it| it == (rank, tag)).await;
                self.reply(owner, 0).await;
            }
        }
    }

    async fn release_locks_of_lost_ranks(&self) {
        let lost = self.comm.lost_ranks();
        if !lost.is_empty() {
            self.release(|(rank, _)| lost.contains(&rank)).await;
        }
    }

    async fn release(&self, is_released: impl Fn(Owner) -> bool) {
        let granted = self.locks.lock().release(is_released);
        for owner in granted {
            self.reply(owner, 0).await;
        }
    }

    async fn reply(&self, (rank, tag): Owner, value: i64) {
        // If that rank is lost, the others must still be served.
        _ = self.send(rank, self.replies(), tag, &value.to_le_bytes()).await;
    }

    async fn send(&self, to: Rank, context: Context, tag: Tag, bytes: &[u8]) -> Result<()> {
        let (worker, envelope) =
            (self.comm.worker(), Envelope { context, source: self.comm.rank(), tag });
        let peer = self.comm.peers().get(to).expect("it is a rank of the file");
        // SAFETY: the send only reads, and no future is dropped with a transfer in flight.
        let data = unsafe { Buffer::from_raw(bytes.as_ptr(), bytes.len()) };
        let element = TypeHash::UNTYPED;
        let send = SendDescriptor { peer, envelope, element, synchronous: false, data };
        worker.completion(worker.send(send, Caller::GoesOn)).await.result().map(drop)
    }

    /// # Safety
    /// `room` is left alone until the request has completed.
    unsafe fn receive(&self, source: Rank, context: Context, tag: Tag, room: &mut [u8]) -> Request {
        let peer = (source != ANY_SOURCE).then(|| self.comm.peers().get(source)).flatten();
        let (envelope, element) = (Envelope { context, source, tag }, TypeHash::UNTYPED);
        // SAFETY: the caller makes the same promise.
        let room = unsafe { Buffer::from_raw(room.as_mut_ptr(), room.len()) };
        self.comm.worker().receive(Selector { peer, envelope, element }, room)
    }

    fn requests(&self) -> Context {
        self.comm.contexts().point_to_point()
    }

    fn replies(&self) -> Context {
        self.comm.contexts().subgroups()
    }
}
