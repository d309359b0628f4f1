//! Lets a program's futures wait for requests. A thread waits in their place, as a blocking call would, and wakes them.
//!
//! The engine runs no user's code, so a completion only queues the future's waker for that thread.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use weft_core::{Request, Result, error};

use crate::Runtime;

/// The thread ends once no future has waited for this long.
const LINGER: Duration = Duration::from_millis(100);

/// The futures that wait for one worker's requests.
#[derive(Default)]
pub(crate) struct Awaiters {
    state: Mutex<State>,
    has_changed: Condvar,
}

#[derive(Default)]
struct State {
    waiting: usize,
    due: Vec<Waker>,
    has_thread: bool,
}

/// One future's wait for one request.
#[derive(Default)]
pub struct Awaiter(Option<Arc<Registration>>);

struct Registration {
    /// Present while it counts as waiting.
    waker: Mutex<Option<Waker>>,
    all: Arc<Awaiters>,
}

impl Wake for Registration {
    fn wake(self: Arc<Self>) {
        if let Some(waker) = self.waker.lock().take() {
            let mut state = self.all.state.lock();
            state.waiting -= 1;
            state.due.push(waker);
        }
    }
}

impl Awaiter {
    /// Is ready once a wait for `request` would return at once. Fails if no thread can be had.
    pub fn poll(
        &mut self,
        runtime: &Arc<Runtime>,
        request: &Request,
        context: &Context<'_>,
    ) -> Poll<Result<()>> {
        let (index, worker) = (request.worker().0 as usize, runtime.worker_of(request));
        self.withdraw();
        worker.progress();
        let all = Arc::clone(&runtime.awaiters[index]);
        let registration = self.0.insert(Arc::new(Registration {
            waker: Mutex::new(Some(context.waker().clone())),
            all,
        }));
        registration.all.state.lock().waiting += 1;
        let waker = Waker::from(Arc::clone(registration));
        if worker.with(|engine| engine.has_ended_or_wakes(request, &waker)) {
            self.withdraw();
            return Poll::Ready(Ok(()));
        }
        match Awaiters::ensure_thread(runtime, index) {
            Ok(()) => Poll::Pending,
            failed => Poll::Ready(failed),
        }
    }

    fn withdraw(&mut self) {
        let Some(registration) = self.0.take() else { return };
        let waker = registration.waker.lock().take();
        registration.all.state.lock().waiting -= usize::from(waker.is_some());
    }
}

impl Drop for Awaiter {
    fn drop(&mut self) {
        self.withdraw();
    }
}

impl Awaiters {
    fn ensure_thread(runtime: &Arc<Runtime>, index: usize) -> Result<()> {
        let all = &runtime.awaiters[index];
        let mut state = all.state.lock();
        if !state.has_thread {
            let runtime = Arc::clone(runtime);
            let thread = std::thread::Builder::new().name("weft-await".into());
            thread.spawn(move || runtime.awaiters[index].serve(&runtime, index)).map_err(
                |cause| {
                    error!(
                        Other,
                        "no thread can be started to wait for a future: {cause}; check `ulimit -u`"
                    )
                },
            )?;
            state.has_thread = true;
        }
        all.has_changed.notify_one();
        Ok(())
    }

    fn serve(&self, runtime: &Runtime, index: usize) {
        loop {
            let take_due = |_: &mut _| {
                let mut state = self.state.lock();
                (state.waiting == 0 || !state.due.is_empty())
                    .then(|| std::mem::take(&mut state.due))
            };
            runtime
                .call("await", || runtime.workers[index].wait_until(take_due))
                .into_iter()
                .for_each(Waker::wake);
            let mut state = self.state.lock();
            let is_idle = |state: &mut State| state.waiting == 0 && state.due.is_empty();
            self.has_changed.wait_while_for(&mut state, is_idle, LINGER);
            if is_idle(&mut state) {
                return state.has_thread = false;
            }
        }
    }
}
