//! The manager's end of PMI-1, for the ranks of one host. It does no I/O.
//!
//! What concerns other hosts goes out as a [`PmiUpdate`]. weft's own ranks use these extensions:
//!
//! | Request | Meaning |
//! | --- | --- |
//! | `put scope=host` | The value stays on this host, and may be longer |
//! | `get host=N` | Fetches such a value from host `N` |
//! | `cancel_get` | Has such a `get` fail now, unless it has been answered. It has no reply of its own |
//! | `get_mapping offset=N` | A piece of a mapping that is too long for a value |
//! | `end` | Ends the job with a message of the rank's |

use std::collections::{BTreeMap, HashMap};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use weft_monitor::Fault;
use weft_pmi::PROCESS_MAPPING;
use weft_pmi::wire::{LONG_VALUE_BYTES, PmiMessage};

use crate::pmi_relay::{HostKey, Lookups, PmiUpdate};
use crate::proxy_protocol::HostPlan;

/// The limits that `get_maxes` announces. As in C, they count a terminator.
const KEY_LIMIT: usize = 64;
const VALUE_LIMIT: usize = 1024;
/// Keeps one update well under the limit of a message to the launcher.
const PAIRS_AT_ONCE: usize = 1024;

pub(crate) struct PmiServer {
    store_name: String,
    universe: u32,
    ranks: BTreeMap<u32, RankState>,
    host: u32,
    mapping: String,
    /// The pairs that every host has.
    store: HashMap<String, String>,
    /// The pairs that only this host has, and those that join them when the next barrier ends.
    own: HashMap<String, String>,
    own_staged: Vec<(String, String)>,
    /// The values of other hosts, and the ranks that wait for them.
    lookups: Lookups<u32>,
    /// The pairs put on this host since the last barrier.
    unsent: Vec<(String, String)>,
    /// The pairs put on all hosts, which become visible when the barrier ends.
    staged: Vec<(String, String)>,
    arrivals: usize,
    /// A rank that has exited cleanly, after which no barrier can end.
    departed: Option<u32>,
    replies: Vec<(u32, String)>,
    update: Vec<PmiUpdate>,
}

#[derive(Default)]
struct RankState {
    program: u32,
    /// Whether it is between `init` and `finalize`.
    is_active: bool,
    in_barrier: bool,
}

impl PmiServer {
    pub fn new(plan: &HostPlan) -> Self {
        let rank = |&(rank, program)| (rank, RankState { program, ..RankState::default() });
        // One that is too long for PMI is left out, and the ranks then compare their hosts' names.
        let mapping = (plan.mapping.len() < VALUE_LIMIT)
            .then(|| (PROCESS_MAPPING.into(), plan.mapping.clone()));
        let (own, own_staged, unsent, staged, replies, update) = Default::default();
        Self {
            store_name: plan.job_name(),
            universe: plan.universe,
            ranks: plan.ranks.iter().map(rank).collect(),
            host: plan.host,
            mapping: plan.mapping.clone(),
            store: mapping.into_iter().collect(),
            own,
            own_staged,
            lookups: Lookups::new(),
            unsent,
            staged,
            arrivals: 0,
            departed: None,
            replies,
            update,
        }
    }

    /// Serves one request. An error ends the job.
    pub fn handle_request(&mut self, rank: u32, request: &PmiMessage) -> Result<(), Fault> {
        let state = self.ranks.get_mut(&rank).expect("the rank is of this host");
        let reply = match request.field::<String>("cmd")?.as_str() {
            "abort" => return Err(Fault::Aborted(request.field("exitcode").unwrap_or(1))),
            "end" => {
                let message =
                    BASE64.decode(request.find("words").unwrap_or_default()).unwrap_or_default();
                let message = String::from_utf8_lossy(&message).into();
                return Err(Fault::EndedJob { status: request.field("exitcode")?, message });
            }
            // A script may run one MPI program after another, if each finalizes.
            "init" if state.is_active => return Err(Fault::Unfinalized),
            "init" => {
                state.is_active = request.find("pmi_version") == Some("1");
                let code = if state.is_active { 0 } else { -1 };
                format!("response_to_init pmi_version=1 pmi_subversion=1 rc={code}")
            }
            // A rank between two sessions may still have to answer a peer that is new to it.
            command if !state.is_active && !matches!(command, "get" | "cancel_get") => {
                return Err(Fault::Protocol(format!("{command:.40} came before init")));
            }
            "get_maxes" => {
                format!(
                    "maxes rc=0 kvsname_max=256 keylen_max={KEY_LIMIT} vallen_max={VALUE_LIMIT}"
                )
            }
            "get_my_kvsname" => format!("my_kvsname rc=0 kvsname={}", self.store_name),
            "get_appnum" => format!("appnum rc=0 appnum={}", state.program),
            "get_universe_size" => format!("universe_size rc=0 size={}", self.universe),
            "get_mapping" => {
                let rest =
                    self.mapping.get(request.field::<usize>("offset")?..).unwrap_or_default();
                format!("mapping rc=0 value={rest:.LONG_VALUE_BYTES$}")
            }
            "put" => {
                let stays = request.find("scope") == Some("host");
                self.put(request.field("key")?, request.field("value")?, stays).into()
            }
            "get" if request.find("host").is_some() => {
                self.get_from_host(
                    rank,
                    HostKey { host: request.field("host")?, key: request.field("key")? },
                );
                return Ok(());
            }
            "cancel_get" if self.lookups.stop_waiting(&rank) => get_result(None),
            "cancel_get" => return Ok(()),
            "get" => get_result(self.store.get(&request.field::<String>("key")?)),
            "barrier_in" if std::mem::replace(&mut state.in_barrier, true) => {
                return Err(Fault::Protocol("it entered one barrier twice".into()));
            }
            "barrier_in" => {
                self.count_arrival();
                return Ok(());
            }
            "finalize" => {
                state.is_active = false;
                "finalize_ack rc=0".into()
            }
            command => return Err(Fault::Protocol(format!("{command:.40} is not supported"))),
        };
        self.replies.push((rank, reply));
        Ok(())
    }

    /// Takes note that `rank` has exited with code 0.
    pub fn handle_exit(&mut self, rank: u32) -> Result<(), Fault> {
        if self.is_active(rank) {
            return Err(Fault::Unfinalized);
        }
        self.update.extend(self.departed.is_none().then_some(PmiUpdate::Departed(rank)));
        Ok(())
    }

    /// Applies an update that the relay has passed on.
    pub fn handle_update(&mut self, update: PmiUpdate) {
        match update {
            PmiUpdate::Put(pairs) => self.staged.extend(pairs),
            PmiUpdate::Arrived => {
                self.store.extend(self.staged.drain(..));
                self.own.extend(self.own_staged.drain(..));
                self.lookups.clear_cache();
                self.end_barrier("rc=0");
            }
            PmiUpdate::Departed(rank) => {
                self.departed = Some(rank);
                self.refuse_barrier(rank);
            }
            PmiUpdate::Lookup(key) => {
                let value = self.own.get(&key.key).cloned();
                self.update.push(PmiUpdate::Answer(key, value));
            }
            PmiUpdate::Answer(key, value) => {
                let ranks = self.lookups.answer(&key, value.as_ref());
                self.replies
                    .extend(ranks.into_iter().map(|rank| (rank, get_result(value.as_ref()))));
            }
        }
    }

    /// Whether this host has values that no other has.
    pub fn holds_keys(&self) -> bool {
        !self.own.is_empty() || !self.own_staged.is_empty()
    }

    /// The updates that are now to be sent to the relay.
    pub fn take_updates(&mut self) -> Vec<PmiUpdate> {
        std::mem::take(&mut self.update)
    }

    /// The lines that are now to be sent, each with its rank.
    pub fn take_replies(&mut self) -> impl Iterator<Item = (u32, String)> + use<> {
        let replies = std::mem::take(&mut self.replies);
        replies.into_iter().map(|(rank, reply)| (rank, format!("cmd={reply}\n")))
    }

    /// Whether `rank` still has to finalize.
    pub fn is_active(&self, rank: u32) -> bool {
        self.ranks[&rank].is_active
    }

    fn put(&mut self, key: String, value: String, stays: bool) -> &'static str {
        let (pairs, most_bytes) = match stays {
            true => (&mut self.own_staged, LONG_VALUE_BYTES),
            false => (&mut self.unsent, VALUE_LIMIT - 1),
        };
        if key.len() >= KEY_LIMIT || value.len() > most_bytes {
            return "put_result rc=-1 msg=key_or_value_is_too_long";
        }
        pairs.push((key, value));
        "put_result rc=0"
    }

    fn get_from_host(&mut self, rank: u32, key: HostKey) {
        if key.host == self.host {
            self.replies.push((rank, get_result(self.own.get(&key.key))));
        } else if let value @ Some(_) = self.lookups.cached(&key) {
            self.replies.push((rank, get_result(value)));
        } else if self.lookups.wait(&key, rank) {
            self.update.push(PmiUpdate::Lookup(key));
        }
    }

    fn count_arrival(&mut self) {
        self.arrivals += 1;
        if let Some(rank) = self.departed {
            self.refuse_barrier(rank);
        } else if self.arrivals == self.ranks.len() {
            let pairs = std::mem::take(&mut self.unsent);
            self.update
                .extend(pairs.chunks(PAIRS_AT_ONCE).map(|pairs| PmiUpdate::Put(pairs.into())));
            self.update.push(PmiUpdate::Arrived);
        }
    }

    fn refuse_barrier(&mut self, departed: u32) {
        self.end_barrier(&format!(
            "rc=-1 msg=rank_{departed}_has_exited_and_will_never_join;_if_one_rank_initializes_MPI,_all_must"
        ));
    }

    fn end_barrier(&mut self, result: &str) {
        self.arrivals = 0;
        for (&rank, state) in &mut self.ranks {
            if std::mem::take(&mut state.in_barrier) {
                self.replies.push((rank, format!("barrier_out {result}")));
            }
        }
    }
}

fn get_result(value: Option<&String>) -> String {
    match value {
        Some(value) => format!("get_result rc=0 value={value}"),
        None => "get_result rc=-1 msg=no_such_key".into(),
    }
}

#[cfg(test)]
mod tests {
    use weft_transport::sim::seeds;

    use super::*;
    use weft_pmi::wire::Decoder;

    const INIT: &str = "cmd=init pmi_version=1 pmi_subversion=1";

    fn ask(server: &mut PmiServer, rank: u32, line: &str) -> Result<Vec<(u32, String)>, Fault> {
        let mut decoder = Decoder::default();
        decoder.feed(format!("{line}\n").as_bytes());
        server.handle_request(rank, &decoder.pop()?.unwrap())?;
        Ok(replies(server))
    }

    /// The server is its job's only one.
    fn replies(server: &mut PmiServer) -> Vec<(u32, String)> {
        server.take_updates().into_iter().for_each(|update| server.handle_update(update));
        server.take_replies().collect()
    }

    fn server_of(ranks: std::ops::Range<u32>) -> PmiServer {
        PmiServer::new(&HostPlan {
            ranks: ranks.map(|rank| (rank, 0)).collect(),
            ..HostPlan::default()
        })
    }

    /// A job of three, of which ranks 0 and 1 have initialized.
    fn server() -> PmiServer {
        let mut server = server_of(0..3);
        (0..2).for_each(|rank| drop(ask(&mut server, rank, INIT).unwrap()));
        server
    }

    #[test]
    fn put_shows_after_a_barrier_that_ends_with_the_last_rank() {
        let server = &mut server();
        ask(server, 2, INIT).unwrap();
        ask(server, 0, "cmd=put key=k value=v").unwrap();
        assert!(ask(server, 1, "cmd=get key=k").unwrap()[0].1.contains("rc=-1"));
        assert_eq!(ask(server, 0, "cmd=barrier_in").unwrap(), []);
        assert_eq!(ask(server, 2, "cmd=barrier_in").unwrap(), []);
        let released = [0, 1, 2].map(|rank| (rank, "cmd=barrier_out rc=0\n".into()));
        assert_eq!(ask(server, 1, "cmd=barrier_in").unwrap(), released);
        assert!(ask(server, 1, "cmd=get key=k").unwrap()[0].1.ends_with("rc=0 value=v\n"));
    }

    #[test]
    fn get_has_one_reply_whether_its_cancel_or_its_answer_comes_first() {
        let (server, key) = (&mut server(), HostKey { host: 1, key: "k".into() });
        let mut decoder = Decoder::default();
        decoder.feed(b"cmd=get key=k host=1\n");
        let get = decoder.pop().unwrap().unwrap();
        server.handle_request(0, &get).unwrap();
        assert_eq!(server.take_updates(), [PmiUpdate::Lookup(key.clone())]);
        let refusal = (0, "cmd=get_result rc=-1 msg=no_such_key\n".into());
        assert_eq!(ask(server, 0, "cmd=cancel_get").unwrap(), [refusal]);

        server.handle_request(1, &get).unwrap();
        assert_eq!(server.take_updates(), []);
        server.handle_update(PmiUpdate::Answer(key, Some("v".into())));
        let value = (1, "cmd=get_result rc=0 value=v\n".into());
        assert_eq!(ask(server, 1, "cmd=cancel_get").unwrap(), [value]);
    }

    #[test]
    fn mapping_that_is_too_long_for_a_value_comes_in_pieces() {
        let mapping = String::from_iter((0..9000).map(|it| format!("{it},")));
        let server = &mut PmiServer::new(&HostPlan {
            mapping: mapping.clone(),
            ranks: vec![(0, 0)],
            ..HostPlan::default()
        });
        ask(server, 0, INIT).unwrap();
        assert!(ask(server, 0, "cmd=get key=PMI_process_mapping").unwrap()[0].1.contains("rc=-1"));
        let pieces = [0, 1, 2, 3].map(|piece| {
            let replies =
                ask(server, 0, &format!("cmd=get_mapping offset={}", piece * LONG_VALUE_BYTES));
            replies.unwrap()[0].1.trim_end().rsplit('=').next().unwrap().to_owned()
        });
        assert_eq!((pieces.concat(), &*pieces[3]), (mapping, ""));
    }

    #[test]
    fn departure_refuses_the_barrier_to_those_in_it_and_those_to_come() {
        let server = &mut server();
        ask(server, 0, "cmd=barrier_in").unwrap();
        server.handle_exit(2).unwrap();
        let mut replies = replies(server);
        replies.extend(ask(server, 1, "cmd=barrier_in").unwrap());
        assert_eq!(replies.iter().map(|reply| reply.0).collect::<Vec<_>>(), [0, 1]);
        assert!(replies.iter().all(|reply| reply.1.contains("rc=-1 msg=rank_2_has_exited")));
    }

    #[test]
    fn rank_finalizes_before_it_exits_or_initializes_again() {
        let server = &mut server();
        assert_eq!(server.handle_exit(0), Err(Fault::Unfinalized));
        assert_eq!(ask(server, 1, INIT), Err(Fault::Unfinalized));
        for line in ["cmd=finalize", INIT, "cmd=finalize"] {
            assert!(ask(server, 1, line).unwrap()[0].1.contains("rc=0"));
        }
        assert_eq!(server.handle_exit(1), Ok(()));
    }

    #[test]
    fn value_past_the_announced_limit_is_refused() {
        for (length, code) in [(1023, "rc=0"), (1024, "rc=-1")] {
            let put = format!("cmd=put key=k value={}", "v".repeat(length));
            assert!(ask(&mut server(), 0, &put).unwrap()[0].1.contains(code));
        }
    }

    #[test]
    fn any_request_gets_a_reply_or_a_fault_unless_it_waits_in_a_barrier() {
        let message = "cmd=init cmd=put cmd=get cmd=barrier_in cmd=finalize cmd=abort cmd=spawn \
                     cmd= pmi_version=1 pmi_version=2 key=k key= value=v exitcode=x = é";
        let message: Vec<&str> = message.split(' ').collect();
        for seed in seeds(500) {
            let (server, mut random) = (&mut server(), fastrand::Rng::with_seed(seed));
            for _ in 0..50 {
                let line = [(); 3].map(|()| message[random.usize(..message.len())]).join(" ");
                let rank = random.u32(..3);
                if let Ok(replies) = ask(server, rank, &line) {
                    let answered = replies.iter().any(|reply| reply.0 == rank);
                    assert!(answered || line.contains("barrier_in"), "seed {seed}: {line}");
                }
            }
        }
    }
}
