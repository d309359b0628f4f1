//! Monitors the processes of the jobs that are connected to this job.
//!
//! A rank subscribes to one monitor thread of each such job, its *relay*, which passes on that job's losses.
//! If the channel to the relay closes, the relay is lost, and the rank subscribes to another.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind};
use std::net::IpAddr;

use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use weft_topology::host_name;

use crate::channel::{MonitorChannel, MonitorMessage};
use crate::monitor_thread::{CONNECT_TIMEOUT, MonitorThread, Role};
use crate::peer_process::PeerProcess;
use crate::{Fault, Loss, ProcessName, Secret};

/// Where a process of another job subscribes to a monitor thread.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MonitorAddress {
    pub(crate) job_name: String,
    /// Authenticates a subscriber, which may only listen.
    pub(crate) secret: Secret,
    /// The monitor's TCP port and its host's addresses, if the other job has processes on other hosts.
    pub(crate) remote: Option<(u16, Vec<IpAddr>)>,
}

/// A process of a connected job.
pub struct ConnectedProcess {
    /// The monitored rank's id of the process.
    pub peer: u32,
    /// Its job and its rank.
    pub name: ProcessName,
    /// Its process id, if it is on this host.
    pub pid: Option<i32>,
    /// `None` if the process has no monitor.
    pub address: Option<MonitorAddress>,
}

#[derive(Default)]
pub struct ConnectedJobs {
    jobs: HashMap<u64, ConnectedJob>,
    /// The processes on this host, by peer id, each with its process id. Their ends are seen without a
    /// relay.
    local: HashMap<u32, (i32, PeerProcess)>,
}

#[derive(Default)]
struct ConnectedJob {
    /// The job's processes that are not lost, by peer id.
    members: BTreeMap<u32, ConnectedProcess>,
    /// The key of the relay's contact, and the relay's addresses if it is on another host.
    relay: Option<(usize, Option<Vec<IpAddr>>)>,
}

impl ConnectedProcess {
    /// The addresses of its host, if that is another.
    fn remote_host(&self) -> Option<&Vec<IpAddr>> {
        let (_, addresses) = self.address.as_ref()?.remote.as_ref()?;
        self.pid.is_none().then_some(addresses)
    }
}

impl MonitorThread {
    pub(crate) fn follow(&mut self, members: Vec<ConnectedProcess>) {
        for member in members {
            let process = member.pid.and_then(Pid::from_raw).and_then(PeerProcess::open);
            let process = process.filter(|it| self.poll_member(it).is_ok());
            self.connected.local.extend(member.pid.zip(process).map(|it| (member.peer, it)));
            if member.address.is_some() {
                let job = self.connected.jobs.entry(member.name.job).or_default();
                job.members.insert(member.peer, member);
            }
        }
        let unheard = self.connected.jobs.iter().filter(|(_, it)| it.relay.is_none());
        for job in Vec::from_iter(unheard.map(|(&job, _)| job)) {
            // The job has only just answered, so a refusal may be a firewall's.
            let Some(Err((member, cause))) = self.subscribe(job) else { continue };
            let members = self.connected.jobs.remove(&job).unwrap_or_default().members;
            if members.values().any(|it| it.pid.is_none()) {
                weft_log::warn!(
                    "rank {} on {} has no line to rank {member} of a connected job ({cause}), so it may not \
                     notice a death there; let the hosts reach each other over TCP",
                    self.manager.rank(),
                    host_name()
                );
            }
        }
    }

    pub(crate) fn unfollow(&mut self, peers: &[u32]) {
        peers.iter().for_each(|peer| _ = self.connected.local.remove(peer));
        self.connected.jobs.retain(|_, job| {
            peers.iter().for_each(|peer| _ = job.members.remove(peer));
            if let Some((key, _)) = job.relay.as_ref().filter(|_| job.members.is_empty()) {
                self.contacts.try_remove(*key);
            }
            !job.members.is_empty()
        });
    }

    pub(crate) fn lose_ended_members(&mut self) {
        for (peer, (pid, _)) in self.connected.local.extract_if(|_, (_, it)| it.has_ended()) {
            let host = host_name();
            let cause = format!("process {pid} on {host}, of a connected job, has ended");
            self.monitored.lose(&Loss::Death { peer, cause });
        }
    }

    /// Subscribes to one of the job's processes. Returns `None` if none is left. An error has the rank that
    /// was tried.
    fn subscribe(&mut self, job: u64) -> Option<Result<(), (u32, io::Error)>> {
        let members = &self.connected.jobs.get(&job)?.members;
        // The ranks of this job spread over those of the other.
        let index = (self.manager.rank() as usize).checked_rem(members.len())?;
        let member = members.values().nth(index)?;
        let (name, host) = (member.name, member.remote_host().cloned());
        let MonitorAddress { job_name, secret, remote } = member.address.clone()?;
        let channel = match remote.filter(|_| host.is_some()) {
            Some((port, addresses)) => self
                .monitored
                .connect_to_host(port, addresses, CONNECT_TIMEOUT)
                .and_then(MonitorChannel::between_hosts),
            None => Self::connect_locally(&job_name, name.rank).map(|(channel, _)| channel),
        };
        Some(match channel.and_then(|channel| self.add(channel, Role::Relay(name), None)) {
            Ok(key) => {
                self.contacts[key].channel.send(&MonitorMessage::Subscribe { secret });
                self.connected.jobs.get_mut(&job)?.relay = Some((key, host));
                Ok(())
            }
            Err(cause) => Err((name.rank, cause)),
        })
    }

    /// Counts `relay` as lost after its channel has closed, and subscribes to another process of its job.
    pub(crate) fn replace_relay(&mut self, relay: ProcessName, how: ErrorKind) {
        let job = self.connected.jobs.get_mut(&relay.job);
        let host = job.and_then(|job| job.relay.take()?.1);
        self.lose_member(relay, host, &Fault::of_closed_channel(how));
        while let Some(Err((rank, cause))) = self.subscribe(relay.job) {
            let name = ProcessName { rank, ..relay };
            let mut members = self.connected.jobs[&relay.job].members.values();
            let host =
                members.find(|it| it.name == name).and_then(ConnectedProcess::remote_host).cloned();
            self.lose_member(name, host, &Fault::of_closed_channel(cause.kind()));
        }
    }

    /// Reports the process `name` as lost. If its `host` has stopped answering, the job's other processes
    /// there are lost too.
    pub(crate) fn lose_member(
        &mut self,
        name: ProcessName,
        host: Option<Vec<IpAddr>>,
        fault: &Fault,
    ) {
        let Some(job) = self.connected.jobs.get_mut(&name.job) else { return };
        let silent_host = host.filter(|_| *fault == Fault::Silent);
        let is_lost = |_: &u32, it: &mut ConnectedProcess| {
            it.name == name
                || silent_host.as_ref().is_some_and(|host| it.remote_host() == Some(host))
        };
        for (peer, member) in job.members.extract_if(.., is_lost) {
            let fault = if *fault == Fault::Gone { "has ended".into() } else { fault.to_string() };
            let cause = format!("rank {}, of a connected job, {fault}", member.name.rank);
            self.monitored.lose(&Loss::Death { peer, cause });
        }
    }

    pub(crate) fn tell_subscribers(&mut self, message: &MonitorMessage) {
        let subscribers = self.contacts.iter_mut().filter(|(_, it)| it.role == Role::Subscriber);
        subscribers.for_each(|(_, it)| it.channel.send(message));
    }
}
