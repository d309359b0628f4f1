//! Watching the jobs that are connected to this one.
//!
//! A rank subscribes to one sentinel of each such job, its *relay*, which passes on the losses there. If
//! that line closes, the relay is lost, and the rank subscribes to the next.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;

use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use weft_topology::host_name;

use crate::cause::Process;
use crate::line::{Line, Message};
use crate::sentinel::{Role, Sentinel};
use crate::{Fault, ProcessName, Secret};

/// How a process of another job subscribes to a sentinel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MonitorAddress {
    pub(crate) job_name: String,
    /// It lets a caller listen, and nothing more.
    pub(crate) secret: Secret,
    /// Its TCP port and its host's addresses, if the other job has processes on other hosts.
    pub(crate) remote: Option<(u16, Vec<Ipv4Addr>)>,
}

/// A process of a connected job.
pub struct Guest {
    /// What the ward calls it.
    pub peer: u32,
    /// Its job and its rank.
    pub name: ProcessName,
    /// Its process id, if it is on this host.
    pub pid: Option<i32>,
    /// Absent if it has no sentinel.
    pub address: Option<MonitorAddress>,
}

#[derive(Default)]
pub struct ConnectedJobs {
    jobs: HashMap<u64, ConnectedJob>,
    /// The guests on this host, by the ward's ids. Their ends are seen without a relay.
    near: HashMap<u32, (i32, Process)>,
}

#[derive(Default)]
struct ConnectedJob {
    /// Those that are not lost, by the ward's ids.
    guests: BTreeMap<u32, Guest>,
    /// The key of the relay's contact, and the relay's addresses if it is on another host.
    relay: Option<(usize, Option<Vec<Ipv4Addr>>)>,
}

impl Guest {
    /// The addresses of its host, if that is another.
    fn far_host(&self) -> Option<&Vec<Ipv4Addr>> {
        let (_, addresses) = self.address.as_ref()?.remote.as_ref()?;
        self.pid.is_none().then_some(addresses)
    }
}

impl Sentinel {
    pub(crate) fn follow(&mut self, guests: Vec<Guest>) {
        for guest in guests {
            let process = guest.pid.and_then(Pid::from_raw).and_then(Process::open);
            let process = process.filter(|it| self.watch_guest(it).is_ok());
            self.connected.near.extend(guest.pid.zip(process).map(|it| (guest.peer, it)));
            if guest.address.is_some() {
                let job = self.connected.jobs.entry(guest.name.job).or_default();
                job.guests.insert(guest.peer, guest);
            }
        }
        let unheard = self.connected.jobs.iter().filter(|(_, it)| it.relay.is_none());
        for job in Vec::from_iter(unheard.map(|(&job, _)| job)) {
            // The job has only just answered, so a refusal may be a firewall's.
            let Some(Err((guest, cause))) = self.subscribe(job) else { continue };
            let guests = self.connected.jobs.remove(&job).unwrap_or_default().guests;
            if guests.values().any(|it| it.pid.is_none()) {
                weft_log::warn!(
                    "rank {} on {} has no line to rank {guest} of a connected job ({cause}), so it may not \
                     notice a death there; let the hosts reach each other over TCP",
                    self.manager.rank(),
                    host_name()
                );
            }
        }
    }

    pub(crate) fn unfollow(&mut self, peers: &[u32]) {
        peers.iter().for_each(|peer| _ = self.connected.near.remove(peer));
        self.connected.jobs.retain(|_, job| {
            peers.iter().for_each(|peer| _ = job.guests.remove(peer));
            if let Some((key, _)) = job.relay.as_ref().filter(|_| job.guests.is_empty()) {
                self.contacts.try_remove(*key);
            }
            !job.guests.is_empty()
        });
    }

    pub(crate) fn lose_ended_guests(&mut self) {
        for (peer, (pid, _)) in self.connected.near.extract_if(|_, (_, it)| it.has_ended()) {
            let host = host_name();
            self.ward
                .lose(peer, &format!("process {pid} on {host}, of a connected job, has ended"));
        }
    }

    /// Makes one of the job's guests the relay. Returns `None` if there is none, and on failure its rank.
    fn subscribe(&mut self, job: u64) -> Option<Result<(), (u32, io::Error)>> {
        let guests = &self.connected.jobs.get(&job)?.guests;
        // The ranks of this job spread over those of the other.
        let index = (self.manager.rank() as usize).checked_rem(guests.len())?;
        let guest = guests.values().nth(index)?;
        let (name, host) = (guest.name, guest.far_host().cloned());
        let MonitorAddress { job_name, secret, remote } = guest.address.clone()?;
        let line = match remote.filter(|_| host.is_some()) {
            Some((port, addresses)) => {
                self.ward.dial_host(port, addresses).and_then(Line::between_hosts)
            }
            None => Self::call_near(&job_name, name.rank).map(|(line, _)| line),
        };
        Some(match line.and_then(|line| self.add(line, Role::Relay(name), None)) {
            Ok(key) => {
                self.contacts[key].line.send(&Message::Subscribe { secret });
                self.connected.jobs.get_mut(&job)?.relay = Some((key, host));
                Ok(())
            }
            Err(cause) => Err((name.rank, cause)),
        })
    }

    /// Follows the end of the line to `relay`.
    pub(crate) fn replace_relay(&mut self, relay: ProcessName, how: ErrorKind) {
        let job = self.connected.jobs.get_mut(&relay.job);
        let host = job.and_then(|job| job.relay.take()?.1);
        self.lose_guest(relay, host, &Fault::of_line(how));
        while let Some(Err((rank, cause))) = self.subscribe(relay.job) {
            let name = ProcessName { rank, ..relay };
            let mut guests = self.connected.jobs[&relay.job].guests.values();
            let host = guests.find(|it| it.name == name).and_then(Guest::far_host).cloned();
            self.lose_guest(name, host, &Fault::of_line(cause.kind()));
        }
    }

    /// If the `host` of that guest has fallen silent, the others there are lost too.
    pub(crate) fn lose_guest(
        &mut self,
        name: ProcessName,
        host: Option<Vec<Ipv4Addr>>,
        fault: &Fault,
    ) {
        let Some(job) = self.connected.jobs.get_mut(&name.job) else { return };
        let silent_host = host.filter(|_| *fault == Fault::Silent);
        let is_lost = |_: &u32, it: &mut Guest| {
            it.name == name || silent_host.as_ref().is_some_and(|host| it.far_host() == Some(host))
        };
        for (peer, guest) in job.guests.extract_if(.., is_lost) {
            let fault = if *fault == Fault::Gone { "has ended".into() } else { fault.to_string() };
            self.ward.lose(peer, &format!("rank {}, of a connected job, {fault}", guest.name.rank));
        }
    }

    pub(crate) fn tell_subscribers(&mut self, news: &Message) {
        let subscribers = self.contacts.iter_mut().filter(|(_, it)| it.role == Role::Subscriber);
        subscribers.for_each(|(_, it)| it.line.send(news));
    }
}
