//! Introduces the processes of two groups, which may be of any jobs, to each other.
//!
//! It takes three rounds, in each of which every process hears from all: who they are, how to reach
//! them, and that they are ready. A failure anywhere is heard in place of that, so all fail alike.

use std::sync::{Arc, LazyLock};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weft_core::{Error, PeerAddress, PeerId, Rank, Result, error};
use weft_monitor::{Guest, MonitorAddress, ProcessName};

use super::bond::Bond;
use crate::Comm;
use crate::comm::Parts;
use crate::context::{Contexts, hash};
use crate::metadata::{Metadata, decode, encode, malformed};

#[derive(Serialize, Deserialize)]
struct Hello {
    name: ProcessName,
    host: u64,
    pid: i32,
    /// Of the settings that all must have alike.
    terms: u64,
    proposal: u64,
}

#[derive(Serialize, Deserialize)]
struct Card {
    /// The id that its owner has for rank 0 of the other group, if that is new to it. The others follow.
    first_id: PeerId,
    /// The ranks of the other group that are not new to it, in order, each with its id.
    known: Vec<(Rank, PeerId)>,
    card: Vec<u8>,
    watch: Option<MonitorAddress>,
}

impl Card {
    /// The id that its owner has for `rank` of the other group.
    fn id_of(&self, rank: Rank) -> PeerId {
        let at = self.known.binary_search_by_key(&rank, |(rank, _)| *rank);
        at.map_or(self.first_id.wrapping_add(rank), |at| self.known[at].1)
    }
}

impl Comm {
    /// Joins this group to another. At `root`, `swap` trades bytes with the other's leader.
    pub(crate) async fn meet(
        &self,
        root: Rank,
        mut swap: impl AsyncFnMut(Vec<u8>) -> Result<Vec<u8>>,
    ) -> Result<Self> {
        let (runtime, settings) = (self.runtime(), self.runtime().settings());
        runtime.dissolve_the_lost();
        let hello = Hello {
            name: ProcessName { job: runtime.identity.job, rank: runtime.rank },
            host: host_identity(),
            pid: std::process::id().cast_signed(),
            terms: hash(
                format!("{:?}", (&settings.algorithm, settings.reproducible, settings.check))
                    .as_bytes(),
            ),
            proposal: self.fresh_contexts().to_word(),
        };
        let [ours, theirs] = self.trade(root, &mut swap, Ok(hello)).await?;
        let names: std::collections::HashSet<_> = theirs.iter().map(|it| it.name).collect();
        if let Some(rank) = ours.iter().position(|it| names.contains(&it.name)) {
            return Err(crate::inter::overlap(rank as Rank));
        }
        if ours.iter().chain(&theirs).any(|it| it.terms != ours[0].terms) {
            return Err(error!(
                Other,
                "the jobs differ in WEFT_ALGORITHM, WEFT_REPRODUCIBLE or WEFT_CHECK: set them alike"
            ));
        }

        let [our_contexts, their_contexts] =
            [&ours, &theirs].map(|it| Contexts::from_word(it[0].proposal));
        let parts = Parts {
            goes_first: our_contexts < their_contexts,
            topology: None,
            bond: None,
            ..self.parts()
        };
        let contexts = our_contexts.min(their_contexts);
        let (bond, first_id) = runtime.bind(contexts, parts, theirs.iter().map(|it| it.name));
        match self.introduce(root, swap, (&bond, first_id), &theirs).await {
            Ok(()) => Ok(Self::new(
                runtime,
                contexts,
                Parts { bond: Some(Arc::clone(&bond)), ..bond.parts.clone() },
            )),
            Err(error) => {
                runtime.dissolve(&bond);
                Err(error)
            }
        }
    }

    async fn introduce(
        &self,
        root: Rank,
        mut swap: impl AsyncFnMut(Vec<u8>) -> Result<Vec<u8>>,
        (bond, first_id): (&Bond, PeerId),
        theirs: &[Hello],
    ) -> Result<()> {
        let is_near = |hello: &Hello| hello.host == host_identity();
        let (runtime, spans_hosts) = (self.runtime(), !theirs.iter().all(is_near));
        let ids = Vec::from_iter(bond.parts.remote.iter().flat_map(|remote| remote.iter()));
        let ours = || {
            let start = || self.worker().with(|it| it.address(spans_hosts, runtime.settings()));
            let card = weft_process::mark_new_threads(start)?;
            let known = (0..).zip(ids.iter().copied()).filter(|&(_, id)| id < first_id).collect();
            Ok(Card { first_id, known, card, watch: runtime.watch_address(spans_hosts)? })
        };
        let [_, cards] = self.trade(root, &mut swap, ours()).await?;
        let mut guests = Vec::new();
        let welcome = |((peer, hello), card): ((PeerId, &Hello), Card)| {
            let (known_as, same_host) = (card.id_of(self.rank()), is_near(hello));
            if runtime.welcome(peer, PeerAddress { address: card.card, known_as, same_host })? {
                let pid = same_host.then_some(hello.pid);
                guests.push(Guest { peer, name: hello.name, pid, address: card.watch });
            }
            Ok(())
        };
        let welcomed = ids.into_iter().zip(theirs).zip(cards).try_for_each(welcome);
        if let Some(watch) = runtime.watch.get() {
            watch.follow(guests);
        }
        // No process sends before the others know who it is.
        self.trade(root, &mut swap, welcomed).await.map(drop)
    }

    /// Returns what each process of this group and of the other has given.
    async fn trade<T: Serialize + DeserializeOwned>(
        &self,
        root: Rank,
        swap: &mut impl AsyncFnMut(Vec<u8>) -> Result<Vec<u8>>,
        mine: Result<T>,
    ) -> Result<[Vec<T>; 2]> {
        let coll = self.next_coll();
        let ours = encode(&Metadata::allgather_bytes(&coll, &encode(&mine)).await?);
        let theirs =
            if self.rank() == root { encode(&swap(ours.clone()).await) } else { Vec::new() };
        let theirs = Metadata::of_bytes(&theirs).bcast(&coll, root as usize).await?.into_bytes();
        Ok([values_in(&ours)?, values_in(decode::<Result<_>>(&theirs)??)?])
    }
}

/// What a leader swaps if its group has failed with `error`. The other group then fails with it too.
pub(crate) fn refusal(error: &Error) -> Vec<u8> {
    encode(&vec![encode(&Err::<(), _>(error))])
}

/// What each process of a group has given. There is at least one.
fn values_in<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<T>> {
    let each =
        Some(decode::<Vec<&[u8]>>(bytes)?).filter(|each| !each.is_empty()).ok_or_else(malformed)?;
    each.into_iter().map(|it| decode(it)?).collect()
}

/// Equal on processes that may be able to share memory. A name alone could be that of two hosts, and
/// the rest alone that of two containers.
pub fn host_identity() -> u64 {
    static IDENTITY: LazyLock<u64> = LazyLock::new(|| {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let processes = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        let (host, user) = (weft_topology::host_name(), rustix::process::geteuid().as_raw());
        hash(format!("{host} {boot} {} {user}", processes.display()).as_bytes())
    });
    *IDENTITY
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_greeting_is_an_error_or_no_longer_than_its_bytes() {
        let card = |first_id| {
            encode(&Result::<_>::Ok(Card {
                first_id,
                known: vec![(1, 5), (2, 6)],
                card: vec![9; 20],
                watch: None,
            }))
        };
        let whole = encode(&vec![card(7), card(300)]);
        assert_eq!(
            Vec::from_iter(values_in::<Card>(&whole).unwrap().iter().map(|it| it.first_id)),
            [7, 300]
        );
        for seed in 0..5000 {
            let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), whole.clone());
            (0..random.usize(1..6))
                .for_each(|_| bytes[random.usize(..whole.len())] = random.u8(..));
            bytes.truncate(random.usize(..2 * whole.len()));
            let cards = values_in::<Card>(&bytes).unwrap_or_default();
            assert!(
                cards.iter().map(|it| it.card.len() + it.known.len()).sum::<usize>() <= bytes.len(),
                "seed {seed}"
            );
        }
    }
}
