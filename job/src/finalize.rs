//! Leaving a job, with all its ranks or with those that are left.

use std::time::{Duration, Instant};

use weft_core::{Data, Datatype, Engine, Error, Members, Result};
use weft_transport::Fabric;

use crate::{Job, other};
use weft_comm::{Builtin, Comm, Op};
use weft_comm::{Contexts, hash};

/// How long the survivors wait for the monitor to report a loss that a transport has seen.
const LOSS_REPORT_TIMEOUT: Duration = Duration::from_secs(30);

impl Job {
    /// Whether any process of the job passes `true`. All call it. After a loss that cannot be
    /// known, and the answer is this process's own `value`.
    pub fn any(&self, value: bool) -> Result<bool> {
        let mut word = u8::from(value);
        // SAFETY: the reduction ends before the word is read.
        let data = unsafe { Data::from_raw(&raw mut word, 1, Datatype::BYTE) }?;
        match self.world.allreduce(None, data, Op::Builtin(Builtin::BitOr))?.run() {
            Err(_) if self.has_survived() => Ok(value),
            outcome => outcome.map(|()| word != 0),
        }
    }

    /// Leaves the job, once all its processes are ready to. Nothing completes afterwards.
    pub fn finalize(&self) -> Result<()> {
        self.resume()?;
        self.close()?;
        self.runtime().monitor().inspect(|monitor| monitor.forgo_restart());
        self.runtime().manager().map_or(Ok(()), |it| it.finalize().map_err(other))
    }

    /// As [`finalize`](Self::finalize), but the processes may [`rejoin`](Self::rejoin).
    pub fn leave(&self) -> Result<()> {
        self.close()?;
        let Some(manager) = self.runtime().manager() else { return Ok(()) };
        manager.release().or_else(|_| manager.finalize()).map_err(other)
    }

    /// Whether this process has begun to close its transports.
    pub(crate) fn is_closed(&self) -> bool {
        self.runtime().is_finalizing()
    }

    /// Closes the transports, once all processes are ready to. Nothing completes afterwards.
    pub fn close(&self) -> Result<()> {
        let runtime = self.runtime();
        runtime.begin_finalizing();
        runtime.count_departures_as_losses();
        weft_dynamic::disconnect_all(runtime);
        weft_launcher::release_children();
        let met = match self.final_barrier() {
            Err(error) if self.has_survived() => self.survivors_barrier(error),
            outcome => outcome,
        };
        runtime.workers().iter().for_each(|it| it.stop_progress_thread());
        met?;
        let Some(manager) = runtime.manager() else { return Ok(()) };
        let (monitor, _waiting) = (runtime.monitor(), runtime.worker().note_wait());
        let fabrics = runtime.workers().iter().map(|it| it.with(Engine::close)).collect();
        // After a loss the manager's fence is skipped, since it would wait for the lost ranks too.
        if monitor.is_none_or(|it| it.waive_grace()) {
            Fabric::shut_down_all(fabrics, |idle| manager.fence(idle)).map_err(other)?;
        }
        monitor.inspect(|it| it.shut_down());
        Ok(())
    }

    fn final_barrier(&self) -> Result<()> {
        let runtime = self.runtime();
        let all = Comm::with_members(runtime, Contexts::FINALIZE, self.world.peers().clone());
        // Past this barrier every receive that anyone waited for is complete, and with it the
        // sends that were buffered or detached.
        all.barrier().run()?;
        if !runtime.needs_every_call() {
            return Ok(());
        }
        if let Some(recorder) = &self.recorder {
            runtime.block_on(recorder.write_results(&all))?;
        }
        if all.is_checked() {
            runtime.block_on(weft_tools::check_for_unreceived_messages(&all))?;
        }
        all.barrier().run()
    }

    fn has_survived(&self) -> bool {
        let runtime = self.runtime();
        // Both are asked, since the runtime hears of a loss before the engine does, and fails new
        // communicators from then on.
        let has_lost = runtime.has_losses() || runtime.misses_a_peer();
        runtime.monitor().is_some() && has_lost
    }

    /// The last barrier after a loss. Ranks that know of the same losses meet in the same barrier,
    /// and the first to pass one releases all. Survivors that cannot reach each other meet through
    /// the monitor.
    fn survivors_barrier(&self, mut failure: Error) -> Result<()> {
        let (runtime, mut known) = (self.runtime(), (Vec::new(), false));
        let damage = || runtime.damage();
        let monitor_reaches_all = self.may_depart();
        loop {
            let deadline = Instant::now() + LOSS_REPORT_TIMEOUT;
            let is_released = runtime.worker().wait_until(|engine| {
                let has_news = engine.is_isolated() || damage() != known;
                let meets_through_the_monitor = known.1 && monitor_reaches_all;
                (has_news || !meets_through_the_monitor && Instant::now() > deadline)
                    .then(|| engine.is_isolated())
            });
            if is_released {
                return Ok(());
            } else if std::mem::replace(&mut known, damage()) == known {
                return Err(failure);
            }
            let (lost, false) = &known else {
                runtime.monitor().inspect(|monitor| monitor.announce_finalize());
                continue;
            };
            let members: Members =
                (0..self.world.size()).filter(|it| lost.binary_search(it).is_err()).collect();
            let contexts = Contexts::FINALIZE.child(hash(&weft_comm::metadata::encode(lost)));
            match Comm::with_members(runtime, contexts, members).barrier().run() {
                Ok(()) => return Ok(()),
                Err(error) => failure = error,
            }
        }
    }
}
