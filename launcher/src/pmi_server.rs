//! The manager's end of PMI-1, for the ranks of one host. It does no I/O.
//!
//! What concerns the whole job goes out as [`News`], which a [`Hub`] passes to every host's server.

use std::collections::{BTreeMap, HashMap};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};
use weft_monitor::Fault;
use weft_pmi::PROCESS_MAPPING;
use weft_pmi::wire::Message;

use crate::link::Plan;

/// The limits that `get_maxes` announces. As in C, they count a terminator.
const KEY_LIMIT: usize = 64;
const VALUE_LIMIT: usize = 1024;
/// Keeps one piece of news well under the limit of a link's message.
const PAIRS_AT_ONCE: usize = 1024;

pub(crate) struct Server {
    store_name: String,
    universe: u32,
    ranks: BTreeMap<u32, Rank>,
    store: HashMap<String, String>,
    /// What has been put here since the last barrier, and what all hosts have put.
    unsent: Vec<(String, String)>,
    staged: Vec<(String, String)>,
    arrivals: usize,
    /// A rank that has exited cleanly, after which no barrier can end.
    departed: Option<u32>,
    replies: Vec<(u32, String)>,
    news: Vec<News>,
}

#[derive(Default)]
struct Rank {
    program: u32,
    /// Whether it is between `init` and `finalize`.
    is_active: bool,
    in_barrier: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum News {
    Put(Vec<(String, String)>),
    /// All the ranks of a host, or coming back, of the job, are in the barrier.
    Arrived,
    Departed(u32),
}

/// Decides which of the servers' news they all hear.
pub(crate) struct Hub {
    hosts: usize,
    arrivals: usize,
    has_departures: bool,
}

impl Hub {
    pub fn new(hosts: usize) -> Self {
        Self { hosts, arrivals: 0, has_departures: false }
    }

    pub fn relay(&mut self, news: News) -> Option<News> {
        let is_for_all = match news {
            News::Put(_) => true,
            News::Arrived => {
                self.arrivals = (self.arrivals + 1) % self.hosts;
                self.arrivals == 0
            }
            News::Departed(_) => !std::mem::replace(&mut self.has_departures, true),
        };
        is_for_all.then_some(news)
    }
}

impl Server {
    pub fn new(plan: &Plan) -> Self {
        let rank = |&(rank, program)| (rank, Rank { program, ..Rank::default() });
        // One that is too long for PMI is left out, and the ranks then compare their hosts' names.
        let mapping = (plan.mapping.len() < VALUE_LIMIT)
            .then(|| (PROCESS_MAPPING.into(), plan.mapping.clone()));
        let (unsent, staged, replies, news) = Default::default();
        Self {
            store_name: plan.job_name(),
            universe: plan.universe,
            ranks: plan.ranks.iter().map(rank).collect(),
            store: mapping.into_iter().collect(),
            unsent,
            staged,
            arrivals: 0,
            departed: None,
            replies,
            news,
        }
    }

    /// Serves one request. An error ends the job.
    pub fn handle_request(&mut self, rank: u32, request: &Message) -> Result<(), Fault> {
        let state = self.ranks.get_mut(&rank).expect("the rank is of this host");
        let reply = match request.field::<String>("cmd")?.as_str() {
            "abort" => return Err(Fault::Aborted(request.field("exitcode").unwrap_or(1))),
            // It is weft's own.
            "end" => {
                let words =
                    BASE64.decode(request.find("words").unwrap_or_default()).unwrap_or_default();
                let words = String::from_utf8_lossy(&words).into();
                return Err(Fault::Found { status: request.field("exitcode")?, words });
            }
            // A script may run one MPI program after another, if each finalizes.
            "init" if state.is_active => return Err(Fault::Unfinalized),
            "init" => {
                state.is_active = request.find("pmi_version") == Some("1");
                let code = if state.is_active { 0 } else { -1 };
                format!("response_to_init pmi_version=1 pmi_subversion=1 rc={code}")
            }
            // A rank between two sessions may still have to answer a peer that is new to it.
            command if !state.is_active && command != "get" => {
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
            "put" => self.put(request.field("key")?, request.field("value")?).into(),
            "get" => match self.store.get(&request.field::<String>("key")?) {
                Some(value) => format!("get_result rc=0 value={value}"),
                None => "get_result rc=-1 msg=no_such_key".into(),
            },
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
        self.news.extend(self.departed.is_none().then_some(News::Departed(rank)));
        Ok(())
    }

    /// Takes what the hub has passed on.
    pub fn hear(&mut self, news: News) {
        match news {
            News::Put(pairs) => self.staged.extend(pairs),
            News::Arrived => {
                self.store.extend(self.staged.drain(..));
                self.end_barrier("rc=0");
            }
            News::Departed(rank) => {
                self.departed = Some(rank);
                self.refuse_barrier(rank);
            }
        }
    }

    /// What is now to go to the hub.
    pub fn take_news(&mut self) -> Vec<News> {
        std::mem::take(&mut self.news)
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

    fn put(&mut self, key: String, value: String) -> &'static str {
        if key.len() >= KEY_LIMIT || value.len() >= VALUE_LIMIT {
            return "put_result rc=-1 msg=key_or_value_is_too_long";
        }
        self.unsent.push((key, value));
        "put_result rc=0"
    }

    fn count_arrival(&mut self) {
        self.arrivals += 1;
        if let Some(rank) = self.departed {
            self.refuse_barrier(rank);
        } else if self.arrivals == self.ranks.len() {
            let pairs = std::mem::take(&mut self.unsent);
            self.news.extend(pairs.chunks(PAIRS_AT_ONCE).map(|pairs| News::Put(pairs.into())));
            self.news.push(News::Arrived);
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

#[cfg(test)]
mod tests {
    use weft_transport::sim::seeds;

    use super::*;
    use weft_pmi::wire::Decoder;

    const INIT: &str = "cmd=init pmi_version=1 pmi_subversion=1";

    fn ask(server: &mut Server, rank: u32, line: &str) -> Result<Vec<(u32, String)>, Fault> {
        let mut decoder = Decoder::default();
        decoder.feed(format!("{line}\n").as_bytes());
        server.handle_request(rank, &decoder.pop()?.unwrap())?;
        Ok(replies(server))
    }

    /// The server is its job's only one.
    fn replies(server: &mut Server) -> Vec<(u32, String)> {
        server.take_news().into_iter().for_each(|news| server.hear(news));
        server.take_replies().collect()
    }

    fn server_of(ranks: std::ops::Range<u32>) -> Server {
        Server::new(&Plan { ranks: ranks.map(|rank| (rank, 0)).collect(), ..Plan::default() })
    }

    /// A job of three, of which ranks 0 and 1 have initialized.
    fn server() -> Server {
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
    fn hub_passes_on_every_put_the_last_arrival_and_the_first_departure() {
        let mut hub = Hub::new(2);
        let news = [
            News::Put(vec![]),
            News::Arrived,
            News::Arrived,
            News::Arrived,
            News::Departed(1),
            News::Departed(0),
        ];
        assert_eq!(news.map(|it| hub.relay(it).is_some()), [true, false, true, false, true, false]);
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
        let words = "cmd=init cmd=put cmd=get cmd=barrier_in cmd=finalize cmd=abort cmd=spawn \
                     cmd= pmi_version=1 pmi_version=2 key=k key= value=v exitcode=x = é";
        let words: Vec<&str> = words.split(' ').collect();
        for seed in seeds(500) {
            let (server, mut random) = (&mut server(), fastrand::Rng::with_seed(seed));
            for _ in 0..50 {
                let line = [(); 3].map(|()| words[random.usize(..words.len())]).join(" ");
                let rank = random.u32(..3);
                if let Ok(replies) = ask(server, rank, &line) {
                    let answered = replies.iter().any(|reply| reply.0 == rank);
                    assert!(answered || line.contains("barrier_in"), "seed {seed}: {line}");
                }
            }
        }
    }
}
