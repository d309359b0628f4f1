//! The manager's end of PMI-1, for the ranks of one host. It does no I/O.

use std::collections::HashMap;

use super::PROCESS_MAPPING;
use super::wire::{Malformed, Message};
use crate::failure::Fault;

/// The limits that `get_maxes` announces. As in C, they count a terminator.
const KEY_LIMIT: usize = 64;
const VALUE_LIMIT: usize = 1024;

pub(crate) struct Server {
    store_name: String,
    /// For each rank, whether it is between `init` and `finalize`.
    active: Vec<bool>,
    store: HashMap<String, String>,
    /// What has been put since the last barrier.
    staged: HashMap<String, String>,
    in_barrier: Vec<bool>,
    arrivals: usize,
    /// A rank that has exited cleanly, after which no barrier can end.
    departed: Option<u32>,
    replies: Vec<(u32, String)>,
}

impl From<Malformed> for Fault {
    fn from(malformed: Malformed) -> Self {
        Self::Protocol(malformed.to_string())
    }
}

impl Server {
    pub fn new(job_id: u64, ranks: u32) -> Self {
        Self {
            store_name: format!("weft-{job_id:016x}"),
            active: vec![false; ranks as usize],
            store: [(PROCESS_MAPPING.into(), format!("(vector,(0,1,{ranks}))"))].into(),
            staged: HashMap::new(),
            in_barrier: vec![false; ranks as usize],
            arrivals: 0,
            departed: None,
            replies: Vec::new(),
        }
    }

    /// Serves one request. An error ends the job.
    pub fn handle_request(&mut self, rank: u32, request: &Message) -> Result<(), Fault> {
        let reply = match request.field::<String>("cmd")?.as_str() {
            "abort" => return Err(Fault::Aborted(request.field("exitcode").unwrap_or(1))),
            // A script may run one MPI program after another, if each finalizes.
            "init" if self.is_active(rank) => return Err(Fault::Unfinalized),
            "init" => {
                self.active[rank as usize] = request.find("pmi_version") == Some("1");
                let code = if self.is_active(rank) { 0 } else { -1 };
                format!("response_to_init pmi_version=1 pmi_subversion=1 rc={code}")
            }
            command if !self.is_active(rank) => {
                return Err(Fault::Protocol(format!("{command:.40} came before init")));
            }
            "get_maxes" => {
                format!(
                    "maxes rc=0 kvsname_max=256 keylen_max={KEY_LIMIT} vallen_max={VALUE_LIMIT}"
                )
            }
            "get_my_kvsname" => format!("my_kvsname rc=0 kvsname={}", self.store_name),
            "get_appnum" => "appnum rc=0 appnum=0".into(),
            "get_universe_size" => format!("universe_size rc=0 size={}", self.active.len()),
            "put" => self.put(request.field("key")?, request.field("value")?).into(),
            "get" => match self.store.get(&request.field::<String>("key")?) {
                Some(value) => format!("get_result rc=0 value={value}"),
                None => "get_result rc=-1 msg=no_such_key".into(),
            },
            "barrier_in" => return self.enter_barrier(rank),
            "finalize" => {
                self.active[rank as usize] = false;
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
        self.departed.get_or_insert(rank);
        self.settle_barrier();
        Ok(())
    }

    /// The lines that are now to be sent, each with its rank.
    pub fn take_replies(&mut self) -> impl Iterator<Item = (u32, String)> + use<> {
        let replies = std::mem::take(&mut self.replies);
        replies.into_iter().map(|(rank, reply)| (rank, format!("cmd={reply}\n")))
    }

    /// Whether `rank` still has to finalize.
    pub fn is_active(&self, rank: u32) -> bool {
        self.active[rank as usize]
    }

    fn put(&mut self, key: String, value: String) -> &'static str {
        if key.len() >= KEY_LIMIT || value.len() >= VALUE_LIMIT {
            return "put_result rc=-1 msg=key_or_value_is_too_long";
        }
        self.staged.insert(key, value);
        "put_result rc=0"
    }

    fn enter_barrier(&mut self, rank: u32) -> Result<(), Fault> {
        if std::mem::replace(&mut self.in_barrier[rank as usize], true) {
            return Err(Fault::Protocol("it entered one barrier twice".into()));
        }
        self.arrivals += 1;
        self.settle_barrier();
        Ok(())
    }

    /// Ends the barrier if all ranks are in it, or if they never can be.
    fn settle_barrier(&mut self) {
        let reply = match self.departed {
            _ if self.arrivals == 0 => return,
            Some(rank) => format!(
                "barrier_out rc=-1 msg=rank_{rank}_has_exited_and_will_never_join;\
                 _if_one_rank_initializes_MPI,_all_must"
            ),
            None if self.arrivals == self.active.len() => {
                self.store.extend(self.staged.drain());
                "barrier_out rc=0".into()
            }
            None => return,
        };
        self.arrivals = 0;
        for (rank, waiting) in (0..).zip(&mut self.in_barrier) {
            if std::mem::take(waiting) {
                self.replies.push((rank, reply.clone()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::wire::Decoder;
    use super::*;

    const INIT: &str = "cmd=init pmi_version=1 pmi_subversion=1";

    fn ask(server: &mut Server, rank: u32, line: &str) -> Result<Vec<(u32, String)>, Fault> {
        let mut decoder = Decoder::default();
        decoder.feed(format!("{line}\n").as_bytes());
        server.handle_request(rank, &decoder.pop()?.unwrap())?;
        Ok(server.take_replies().collect())
    }

    /// A job of three, of which ranks 0 and 1 have initialized.
    fn server() -> Server {
        let mut server = Server::new(7, 3);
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
    fn departure_refuses_the_barrier_to_those_in_it_and_those_to_come() {
        let server = &mut server();
        ask(server, 0, "cmd=barrier_in").unwrap();
        server.handle_exit(2).unwrap();
        let mut replies: Vec<_> = server.take_replies().collect();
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
        for seed in 0..500 {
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
