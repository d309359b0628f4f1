//! A worker as a program's threads see it: the engine behind its guard, and ways to wait.

mod cpu_slot;
mod forecast;
pub(crate) mod guard;
mod idle;
mod nonblocking;
mod progress_thread;
pub(crate) mod request;
mod siblings;
mod slow_wait;
mod task;
mod unwind;

use std::borrow::Borrow;
use std::future::poll_fn;
use std::ops::Range;
use std::pin::pin;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, Waker};
use std::thread;

use weft_settings::Settings;
use weft_transport::{Fabric, shm};

use self::cpu_slot::CpuSlot;
pub(crate) use self::forecast::Forecast;
use self::idle::Idle;
pub(crate) use self::idle::Sleepers;
use self::progress_thread::Control;
pub use self::progress_thread::ProgressThread;
use self::request::{Location, RequestId};
use self::siblings::Siblings;
use self::slow_wait::SlowWaits;
pub use self::slow_wait::{SlowWait, Waiting};
pub use self::task::Runs;
use self::task::Tasks;
use crate::matching::Spin;
use crate::memory::INLINE_BYTES;
use crate::sim::SimulatedCpu;
use crate::{
    AddressBook, Buffer, Caller, Completion, Engine, Guard, Platform, Promise, Request, Selector,
    SendDescriptor, Status,
};

/// After this many idle polls, a short blocking receive in shared memory pauses between polls. A tight loop takes the
/// polled line back from the sender before the sender has written it, which costs the line another trip.
const POLLS_BEFORE_PAUSING: u32 = 20;
const PAUSING_BYTES: usize = 1 << 10;
/// A message of two cache lines was measured to be only noticed later for a pause.
const TWO_LINES: Range<usize> = INLINE_BYTES + 1..INLINE_BYTES + 65;
/// On an oversubscribed host, one in so many calls that find nothing yields, which takes a hundred times as long as a test.
const TESTS_PER_YIELD: u32 = 4;
const PASSES_PER_YIELD: u32 = 64;

/// The usual eager limit of a network library.
const NETWORK_BYTES_AT_ONCE: usize = 8 << 10;

/// Tells a rank's workers apart. Each has its own transports, queues and requests, and shares no lock with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkerId(pub u32);

impl WorkerId {
    /// The worker that every rank has.
    pub const DEFAULT: Self = Self(0);
    /// A rank has no more workers than this.
    pub const LIMIT: usize = 16;
}

/// What a rank sends and receives through. Any number of threads may use it, and any number of workers may live in
/// one process.
pub struct Worker {
    id: WorkerId,
    engine: Guard<Engine>,
    /// Set if the rank has other workers.
    siblings: OnceLock<Siblings>,
    tasks: Arc<Tasks>,
    /// Whether the program's next poll is to be noted. Until then, a poll costs only the look at this flag.
    is_poll_awaited: AtomicBool,
    noted_polls: AtomicU32,
    /// Whether a thread that waits has yielded its CPU.
    is_yielding: AtomicBool,
    idle_calls: AtomicU32,
    waited_micros: std::sync::atomic::AtomicU64,
    control: Arc<Control>,
    forecast: Arc<Forecast>,
    /// A longer message may need its receiver's help.
    long_bytes: usize,
    /// A blocking receive with room for more than this skips the fast path. Its message is likely to be a rendezvous,
    /// whose eager prefix needs the receive to be posted.
    most_bytes_at_once: usize,
    /// A blocking receive with room for fewer bytes than this pauses: see [`POLLS_BEFORE_PAUSING`].
    pausing_bytes: usize,
    is_simulated: bool,
    simulated_cpu: Option<Box<SimulatedCpu>>,
    shares_host_memory: bool,
    is_oversubscribed: bool,
    cpu_slot: Option<CpuSlot>,
    slow: SlowWaits,
}

impl Worker {
    /// A worker that moves its bytes through `fabric`.
    pub fn new(
        id: WorkerId,
        fabric: Fabric,
        addresses: Box<dyn AddressBook>,
        mut platform: Platform,
        settings: &Settings,
    ) -> Arc<Self> {
        let (cpus, simulated_cpu) = (platform.cpus.clone(), platform.simulated_cpu.take());
        let is_simulated = simulated_cpu.is_some();
        if cpus.is_oversubscribed {
            fabric.note_oversubscription();
        }
        let shares_host_memory = is_simulated || fabric.shares_memory();
        let forecast = Arc::new(Forecast::new(cpus.spare.is_some() && settings.progress_thread));
        let (most_bytes_at_once, pausing_bytes) = match fabric.shares_memory() {
            true => (shm::EAGER_BYTES, PAUSING_BYTES),
            false => (NETWORK_BYTES_AT_ONCE, 0),
        };
        let mut engine = Engine::new(id, fabric, addresses, platform, &forecast, settings);
        let eager_limit = settings.eager_limit.map_or(usize::MAX, |limit| limit.as_u64() as usize);
        Arc::new_cyclic(|worker: &Weak<Self>| {
            let has_thread = settings.progress_thread && !is_simulated;
            let control = Arc::new(Control::new(worker.clone(), has_thread, cpus.spare));
            engine.worker = worker.clone();
            engine.report_held_packets_to(Arc::clone(&control).into());
            Self {
                id,
                engine: Guard::new(engine),
                siblings: OnceLock::new(),
                tasks: Arc::default(),
                is_poll_awaited: AtomicBool::new(false),
                noted_polls: AtomicU32::new(0),
                is_yielding: AtomicBool::new(false),
                idle_calls: AtomicU32::new(0),
                waited_micros: 0.into(),
                control,
                forecast,
                long_bytes: nonblocking::LONG_BYTES.min(eager_limit),
                most_bytes_at_once,
                pausing_bytes,
                is_simulated,
                simulated_cpu,
                shares_host_memory,
                is_oversubscribed: cpus.is_oversubscribed,
                cpu_slot: cpus.slot.filter(|_| settings.bind).map(CpuSlot),
                slow: SlowWaits::default(),
            }
        })
    }

    /// Which of its rank's workers it is.
    #[inline(always)]
    pub fn id(&self) -> WorkerId {
        self.id
    }

    /// Runs `work` on the engine. `work` must not call this worker.
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut Engine) -> R) -> R {
        self.without_unwinding(
            #[inline(always)]
            || self.engine.with(work),
        )
    }

    /// As [`with`](Self::with), but the guard's owner stays its owner.
    pub fn visit<R>(&self, work: impl FnOnce(&mut Engine) -> R) -> R {
        let _lease = (!self.engine.is_ours()).then(|| self.engine.lease());
        self.with(work)
    }

    /// A count that differs in the next call if the program's threads have made progress meanwhile.
    pub fn polls(&self) -> u32 {
        let polls = self.noted_polls.load(SeqCst);
        self.is_poll_awaited.store(true, SeqCst);
        polls
    }

    /// Whether one of the program's threads is seen to be in a call, such as a long copy, though it does not poll.
    fn is_in_a_call(&self) -> bool {
        self.engine.is_owner_inside() || self.is_yielding.load(Relaxed)
    }

    /// See [`Engine::send`].
    #[inline(always)]
    pub fn send(&self, send: SendDescriptor, caller: Caller) -> Request {
        self.with(
            #[inline(always)]
            |engine| engine.send(send, caller),
        )
    }

    /// See [`Engine::receive`].
    #[inline(always)]
    pub fn receive(&self, selector: Selector, data: Buffer) -> Request {
        self.with(
            #[inline(always)]
            |engine| engine.receive(selector, data),
        )
    }

    /// Receives into `data`, and waits for that.
    #[inline(always)]
    pub fn receive_now(&self, selector: Selector, data: Buffer) -> Completion {
        if data.len() <= self.most_bytes_at_once
            && let Some(status) = self
                .try_receive(&selector, data.len(), |len| data.takes_at_once(len).then_some(&data))
        {
            return status.into();
        }
        self.receive_and_wait(selector, data)
    }

    /// Waits a few microseconds for a short message, and receives it by the fast path. Otherwise this changes nothing.
    ///
    /// `buffer_for` is given the message's length, and may refuse it. A buffer that it gives
    /// [takes](Buffer::takes_at_once) that length. It runs inside the guard.
    #[inline(always)]
    pub fn try_receive<B: Borrow<Buffer>>(
        &self,
        selector: &Selector,
        expected_bytes: usize,
        buffer_for: impl FnOnce(usize) -> Option<B>,
    ) -> Option<Status> {
        self.count_poll();
        self.advance_siblings();
        let may_spin = !self.is_oversubscribed && !self.has_rival_threads();
        let polls = if may_spin { idle::SPINS_IN_GUARD } else { 0 };
        let pauses_after =
            move |polls| polls > POLLS_BEFORE_PAUSING && self.pauses_for(expected_bytes);
        let status = self.with(
            #[inline(always)]
            |engine| engine.receive_at_once(selector, buffer_for, Spin { polls, pauses_after }),
        )?;
        self.run_tasks();
        Some(status)
    }

    /// If this were inlined, it would be computed before the first poll.
    #[inline(never)]
    fn pauses_for(&self, expected_bytes: usize) -> bool {
        expected_bytes < self.pausing_bytes && !TWO_LINES.contains(&expected_bytes)
    }

    #[inline(never)]
    fn receive_and_wait(&self, selector: Selector, data: Buffer) -> Completion {
        self.wait(self.receive(selector, data))
    }

    #[inline(always)]
    fn count_poll(&self) {
        if self.is_poll_awaited.load(Relaxed) {
            self.note_poll();
        }
    }

    #[cold]
    #[inline(never)]
    fn note_poll(&self) {
        self.is_poll_awaited.store(false, Relaxed);
        self.control.take_back();
        *self.slow.sampled_call.lock() = self.current_call();
        self.noted_polls.fetch_add(1, SeqCst);
        self.forecast.note_return();
    }

    /// Whether the ranks of a host may use [`HostMemory`](crate::HostMemory). All ranks of a job agree on it.
    #[inline(always)]
    pub fn shares_host_memory(&self) -> bool {
        self.shares_host_memory
    }

    /// Whether the host has more ranks than CPUs.
    pub fn is_oversubscribed(&self) -> bool {
        self.is_oversubscribed
    }

    /// The CPU of a simulated rank.
    #[inline(always)]
    pub fn simulated_cpu(&self) -> Option<&SimulatedCpu> {
        self.simulated_cpu.as_deref()
    }

    /// The engine's guard.
    pub fn guard(&self) -> &Guard<Engine> {
        &self.engine
    }

    /// Whether other threads of the rank may need this thread's CPU, or the guard.
    #[inline(always)]
    fn has_rival_threads(&self) -> bool {
        self.engine.is_shared()
            || self.siblings.get().is_some_and(Siblings::has_more_threads_than_cpus)
    }

    #[inline(always)]
    fn advance_siblings(&self) -> bool {
        self.siblings.get().is_some_and(|siblings| siblings.advance(self))
    }

    /// Advances all pending work once, and now and then that of the rank's other workers. Returns whether anything happened.
    #[inline(always)]
    pub fn progress(&self) -> bool {
        self.progress_alone() | self.advance_siblings()
    }

    #[inline(never)]
    fn progress_alone(&self) -> bool {
        self.count_poll();
        let busy = self.with(
            #[inline(always)]
            |engine| engine.progress(),
        );
        busy | self.tasks.run_woken(self)
    }

    /// Whether a task waits for its next poll.
    pub fn has_woken_tasks(&self) -> bool {
        self.tasks.has_woken()
    }

    /// Polls tasks until none is woken, and leaves the transports alone.
    #[inline(always)]
    pub fn run_tasks(&self) {
        while self.tasks.run_woken(self) {}
    }

    /// Advances all work once, and returns what `check` then finds.
    #[inline]
    pub fn test<T>(&self, check: impl FnOnce(&mut Engine) -> Option<T>) -> Option<T> {
        let busy = self.progress();
        let found = self.with(check);
        // A caller that tests in a loop must not keep a peer off the CPU.
        if found.is_none() && !busy && self.is_oversubscribed {
            self.give_way_every(TESTS_PER_YIELD);
        }
        found
    }

    /// Advances all work once, in a call that waits for nothing, but with which a program may poll a window.
    #[inline]
    pub fn progress_in_passing(&self) {
        if !self.progress() && self.is_oversubscribed {
            self.give_way_every(PASSES_PER_YIELD);
        }
    }

    fn give_way_every(&self, calls: u32) {
        let idle_calls = self.idle_calls.load(Relaxed) + 1;
        self.idle_calls.store(if idle_calls < calls { idle_calls } else { 0 }, Relaxed);
        if idle_calls >= calls {
            self.give_way();
        }
    }

    /// Offers the CPU to others, and the guards to this rank's other threads.
    fn give_way(&self) {
        self.is_yielding.store(true, Relaxed);
        if self.has_rival_threads() {
            guard::rest(thread::yield_now)
        } else {
            thread::yield_now()
        }
        self.is_yielding.store(false, Relaxed);
    }

    /// Advances all work until `check` finds something.
    #[inline(always)]
    pub fn wait_until<T>(&self, mut check: impl FnMut(&mut Engine) -> Option<T>) -> T {
        let mut idle = Idle::new();
        loop {
            if let Some(found) = self.with(&mut check) {
                return found;
            }
            if self.progress() {
                idle = Idle::new();
            } else if idle.pause(self).is_some() {
                return self.wait_slowly(idle, check);
            }
        }
    }

    /// As [`wait_until`](Self::wait_until), for a `check` that finds nothing new until a request completes. It may scan
    /// a long list, so it does not run after every poll.
    #[inline(always)]
    pub fn wait_for_requests<T>(&self, mut check: impl FnMut(&mut Engine) -> Option<T>) -> T {
        let (mut idle, mut seen) = (Idle::new(), None);
        loop {
            let found = self.with(
                #[inline(always)]
                |engine| {
                    let completions = Some(engine.requests.completions);
                    if std::mem::replace(&mut seen, completions) == completions {
                        None
                    } else {
                        check(engine)
                    }
                },
            );
            if let Some(found) = found {
                return found;
            }
            if self.progress() {
                idle = Idle::new();
            } else if idle.pause(self).is_some() {
                return self.wait_slowly(idle, check);
            }
        }
    }

    /// Waits for `request` and collects it.
    #[inline(always)]
    pub fn wait(&self, mut request: Request) -> Completion {
        if request.is_done() {
            return Completion::EMPTY;
        }
        self.wait_until(|engine| engine.take(&mut request))
    }

    /// Waits for `request` and collects it, as a future.
    #[inline]
    pub fn completion(&self, mut request: Request) -> impl Future<Output = Completion> + Send {
        poll_fn(move |context| self.poll_completion(&mut request, context))
    }

    /// Collects `request` if it is complete, and otherwise has `context` woken once it is.
    #[inline]
    pub fn poll_completion(&self, request: &mut Request, context: &Context) -> Poll<Completion> {
        if request.is_done() {
            return Poll::Ready(Completion::EMPTY);
        }
        self.with(|engine| {
            let completion = engine.take(request);
            if completion.is_none() && !context.waker().will_wake(BLOCKED) {
                engine.requests.wake_on_completion(request, context.waker());
            }
            completion.map_or(Poll::Pending, Poll::Ready)
        })
    }

    /// Runs `future`, which waits only for this worker's requests, on the caller's stack.
    #[inline]
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        loop {
            let seen = self.with(|engine| engine.requests.completions);
            let poll = || future.as_mut().poll(&mut Context::from_waker(BLOCKED));
            if let Poll::Ready(output) = self.without_unwinding(poll) {
                return output;
            }
            self.wait_until(|engine| (engine.requests.completions != seen).then_some(()));
        }
    }

    /// Polls `future` once, and leaves the rest to the program's calls. The request completes with it.
    pub fn spawn(&self, future: impl Future<Output = Completion> + Send + 'static) -> Request {
        let request = self.open_outside();
        self.tasks.add(request.id(), Runs::InCalls, Box::pin(future)).run(self);
        request
    }

    /// Runs `future`, which calls no user's code, in the background and on the [`ProgressThread`] too.
    pub fn serve(&self, future: impl Future<Output = ()> + Send + 'static) {
        let request = self.open_outside();
        let future = async {
            future.await;
            Completion::EMPTY
        };
        self.tasks.add(request.id(), Runs::Anywhere, Box::pin(future)).run(self);
        self.with(|engine| engine.detach(request));
    }

    /// A request that completes when its promise is kept.
    pub fn promise(&self) -> (Request, Promise) {
        self.with(Engine::promise)
    }

    /// Completes the request of one of this worker's promises.
    pub fn keep(&self, promise: Promise) {
        self.complete_outside(promise.0, Completion::EMPTY);
    }

    /// A request that no protocol completes.
    fn open_outside(&self) -> Request {
        self.with(|engine| engine.requests.open(Location::Outside))
    }

    fn complete_outside(&self, request: RequestId, completion: Completion) {
        self.with(|engine| {
            engine.requests.complete(request, completion);
            engine.sleepers.wake();
        });
    }
}

/// The waker of a future that is polled again after every completion, and so needs no waking.
static BLOCKED: &Waker = Waker::noop();
