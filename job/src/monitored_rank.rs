//! Starts a rank's [monitor](weft_monitor), and answers the monitor's calls from the rank's runtime.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use weft_core::{Result, SlowWait, WorkerId, error};
use weft_monitor::{
    Activity, BrokenConnection, Loss, Monitor, MonitorSockets, MonitoredRank, Quiescence, Secret,
    Wait,
};
use weft_pmi::Manager;
use weft_process::detach;
use weft_topology::host_name;
use weft_transport::nic::{self, probe};

use crate::other;
use crate::threads::{Threads, has_main_thread_ended, program_threads};
use crate::wakers;
use weft_comm::Runtime;
use weft_comm::metadata::{decode, encode};

const ADDRESS_KEY: &str = "monitor";
const MAX_ADDRESSES: usize = 16;
/// A rank that has not polled for this long is outside MPI.
const SAMPLE_TIME: Duration = Duration::from_millis(20);

/// Parts of the names of the calls with which a program polls, in C and in Rust.
const TESTS: [&str; 6] =
    ["MPI_Test", "probe", "MPI_Request_get_status", "MPI_Parrived", "MPI_Win_test", "is_ready"];

/// A monitor that has its sockets and has yet to start.
pub struct MonitorSetup {
    sockets: MonitorSockets,
    threads: Threads,
}

/// Where ranks of other hosts reach a rank's monitor.
#[derive(Serialize, Deserialize)]
struct TcpAddress {
    host: String,
    port: u16,
    addresses: Vec<IpAddr>,
}

struct JobRank {
    runtime: Arc<Runtime>,
    manager: Arc<Manager>,
    began: Instant,
    threads_of_libraries: Threads,
    stall: parking_lot::Mutex<Option<Stall>>,
}

/// The rank at the latest look, and since when it has been so.
struct Stall {
    since: Instant,
    moves: Option<u64>,
    waits: Vec<Instant>,
    polls: Vec<u32>,
    /// The worker and the call, if the rank has been polling.
    test: Option<(usize, &'static str)>,
}

impl MonitorSetup {
    /// Opens the sockets. All ranks call this, and then meet in a fence. `threads` are the threads that the
    /// process had before any library started.
    pub fn new(manager: &Manager, threads: Threads) -> Result<Self> {
        let mut remote = None;
        if manager.hosts().host_count() > 1 {
            let (socket, port) = probe::listen_everywhere().map_err(cannot_monitor)?;
            let addresses = nic::outward_addresses().take(MAX_ADDRESSES).collect();
            let address = TcpAddress { host: host_name(), port, addresses };
            manager.put(ADDRESS_KEY, &encode(&address)).map_err(other)?;
            remote = Some(socket);
        }
        Ok(Self {
            sockets: MonitorSockets::open(manager, remote).map_err(cannot_monitor)?,
            threads,
        })
    }

    pub fn begin(
        self,
        runtime: &Arc<Runtime>,
        manager: &Arc<Manager>,
        secret: Secret,
    ) -> Result<()> {
        let rank = JobRank {
            runtime: Arc::clone(runtime),
            manager: Arc::clone(manager),
            began: Instant::now(),
            threads_of_libraries: self.threads.started_since(),
            stall: Default::default(),
        };
        let monitor =
            Monitor::start(self.sockets, Arc::clone(manager), secret, runtime.settings(), rank);
        runtime.set_monitor(monitor.map_err(cannot_monitor)?);
        Ok(())
    }
}

impl JobRank {
    fn slow_waits(&self) -> Vec<SlowWait> {
        self.runtime.workers().iter().flat_map(|it| it.slow_waits()).collect()
    }

    /// A count that grows with each packet, and with each collective, since one in shared memory needs no packet.
    fn moves(&self) -> u64 {
        let packets = self.runtime.workers().iter().map(|it| it.visit(|engine| engine.packets()));
        packets.fold(self.runtime.collectives_started(), u64::wrapping_add)
    }

    /// What the rank polls for, if the latest looks have found it stalled so.
    fn polling_loop(&self) -> Option<Wait> {
        let stall = self.stall.lock();
        let (since, (index, call)) = stall.as_ref().and_then(|it| Some((it.since, it.test?)))?;
        let missed = self.runtime.workers()[index].visit(|engine| engine.missed());
        let is_current = stall.as_ref()?.moves == Some(self.moves());
        let wait =
            SlowWait { call, thread: 0, worker: WorkerId(index as u32), since, missed, naps: 1 };
        is_current
            .then(|| Wait { call: format!("a loop of {call}"), ..self.runtime.explain(&wait) })
    }

    fn address_of(&self, rank: u32) -> Result<TcpAddress> {
        decode(&self.manager.get(rank, ADDRESS_KEY).map_err(other)?)
    }
}

impl MonitoredRank for JobRank {
    fn name(&self) -> weft_monitor::ProcessName {
        weft_monitor::ProcessName { job: self.runtime.identity().job, rank: self.runtime.rank() }
    }

    fn activity(&self) -> Activity {
        let polls = || Vec::from_iter(self.runtime.workers().iter().map(|it| it.polls()));
        let before = polls();
        if self.slow_waits().is_empty() {
            std::thread::sleep(SAMPLE_TIME);
        }
        match Vec::from_iter(self.slow_waits().iter().map(|it| self.runtime.explain(it))) {
            waits if !waits.is_empty() => Activity::Waiting(waits),
            _ if polls() == before => Activity::Outside,
            _ => self.polling_loop().map_or(Activity::Busy, |it| Activity::Waiting(vec![it])),
        }
    }

    fn expect_pauses(&self) {
        self.runtime.expect_pauses();
    }

    fn has_no_threads_left(&self) -> bool {
        has_main_thread_ended() && program_threads(&self.threads_of_libraries).len() == 1
    }

    fn quiescence(&self) -> Option<Quiescence> {
        let waits = self.slow_waits();
        let is_asleep = !waits.is_empty() && waits.iter().all(|it| it.naps > 0);
        let waiting = is_asleep.then(|| Vec::from_iter(waits.iter().map(|it| it.thread)))?;
        let switches =
            wakers::switches_if_none(&self.runtime, &waiting, &self.threads_of_libraries)?;
        let (mut sent, mut accepted) = (0, 0);
        for worker in self.runtime.workers() {
            let traffic = worker
                .visit(|engine| engine.traffic_at_rest())
                .filter(|_| !worker.has_woken_tasks())?;
            (sent, accepted) = (sent + traffic.sent, accepted + traffic.accepted);
        }
        // The sleeps are counted again, since only those after the packet counts were read show a new poll.
        let later = Some(self.slow_waits()).filter(|it| it.len() == waits.len())?;
        let waits = later.iter().map(|it| (it.since - self.began, it.naps)).collect();
        let connected = Some(self.runtime.connected_jobs()).filter(|it| !it.is_empty());
        let connections = connected.map(|it| (self.runtime.identity().job, it));
        Some(Quiescence { sent, accepted, waits, switches, connections })
    }

    fn stall(&self) -> Option<Duration> {
        let (workers, mut before) = (self.runtime.workers(), self.stall.lock());
        let (waits, polls) =
            (self.slow_waits(), Vec::from_iter(workers.iter().map(|it| it.polls())));
        let has_polled = |at: &usize| before.as_ref().is_some_and(|it| it.polls[*at] != polls[*at]);
        let latest_tests =
            (0..workers.len()).filter(has_polled).map(|at| (at, workers[at].sampled_call()));
        let test =
            latest_tests.into_iter().find(|(_, call)| TESTS.iter().any(|it| call.contains(it)));
        // Counting takes the guard from the program's thread, so a rank that is busy is spared it.
        let moves = (test.is_some() || !waits.is_empty()).then(|| self.moves());
        let waits = Vec::from_iter(waits.iter().map(|it| it.since));
        let is_stalled = |it: &Stall| {
            it.moves == moves
                && (test.is_some() || waits.iter().any(|since| it.waits.contains(since)))
        };
        let since = before.take().filter(is_stalled).map(|it| it.since);
        *before =
            Some(Stall { since: since.unwrap_or_else(Instant::now), moves, waits, polls, test });
        since.map(|it| it.elapsed())
    }

    fn lose(&self, loss: &Loss) {
        self.runtime.lose(loss);
    }

    fn on_broken_connection(&self, notify: Box<dyn Fn() + Send>) {
        let notify = Arc::new(parking_lot::Mutex::new(notify));
        self.runtime.visit_engines(|engine| {
            let notify = Arc::clone(&notify);
            engine.on_unreachable(Box::new(move || notify.lock()()));
        });
    }

    fn take_broken_connections(&self) -> Vec<BrokenConnection> {
        self.runtime.take_broken_connections()
    }

    fn release(&self) {
        let error = error!(ProcAborted, "the other ranks have left the job");
        self.runtime.visit_engines(|engine| engine.isolate(&error));
    }

    fn finds_address_within(&self, rank: u32, timeout: Duration) -> bool {
        let (manager, (found, is_found)) = (Arc::clone(&self.manager), std::sync::mpsc::channel());
        let deadline = Some(Instant::now() + timeout);
        // The wait is on another thread, since only weft's own manager keeps the deadline, and only while it runs.
        _ = detach("weft-monitor", move || {
            _ = found.send(manager.get_by(rank, ADDRESS_KEY, deadline).is_ok())
        });
        is_found.recv_timeout(timeout) == Ok(true)
    }

    fn connect_to_rank(&self, rank: u32, timeout: Duration) -> io::Result<OwnedFd> {
        let TcpAddress { port, addresses, .. } = self.address_of(rank).map_err(io::Error::other)?;
        self.connect_to_host(port, addresses, timeout)
    }

    fn connect_to_host(
        &self,
        port: u16,
        mut addresses: Vec<IpAddr>,
        timeout: Duration,
    ) -> io::Result<OwnedFd> {
        // An address that both hosts have, such as that of Docker's bridge, leads back here.
        let ours = Vec::from_iter(nic::outward_addresses());
        if addresses.iter().any(|it| !ours.contains(it)) {
            addresses.retain(|it| !ours.contains(it));
        } else {
            addresses = vec![Ipv4Addr::LOCALHOST.into()];
        }
        let began = Instant::now();
        probe::Probe::start(addresses.into_iter(), port, timeout).into_first().ok_or_else(|| {
            let is_silent = began.elapsed() >= timeout / 2;
            if is_silent { io::ErrorKind::TimedOut } else { io::ErrorKind::ConnectionRefused }
                .into()
        })
    }

    fn host_of(&self, rank: u32) -> String {
        self.address_of(rank).map_or("another host".into(), |address| address.host)
    }
}

fn cannot_monitor(cause: io::Error) -> weft_core::Error {
    error!(Other, "the rank cannot be watched: {}", weft_transport::limits::explain(&cause))
}
