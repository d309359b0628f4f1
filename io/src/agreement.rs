//! How the ranks of a collective file call agree on its outcome: each step is an allgather that
//! carries errors as well as values.
//!
//! The abort notices of communicators cannot take its place. A notice fails only the ranks that
//! still need a message of the call, so others could succeed while the file's state, such as its
//! view, must change on all ranks or none. Nor do notices find ranks that make different calls.

use weft_collectives::Coll;
use weft_core::{Error, Result, error};

use weft_comm::metadata::{Metadata, decode, encode};

/// The most words that a rank contributes to the first step of a call.
const MOST_WORDS: usize = 6;

/// The collective calls on an open file. Calls that take the same steps share a variant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileCall {
    Read,
    Write,
    ReadOrdered,
    WriteOrdered,
    SetView,
    SeekShared,
    SetSize,
    Preallocate,
    SetAtomicity,
    Sync,
    Close,
    /// Stands in for a call, other than a close, whose arguments this rank has refused.
    Refuse,
    Abandon,
}

/// How an error message describes each [`FileCall`], in the order of the variants.
const CALL_DESCRIPTIONS: [&str; FileCall::Abandon as usize + 1] = [
    "reads",
    "writes",
    "reads in order",
    "writes in order",
    "sets the view",
    "moves the shared pointer",
    "sets the size",
    "preallocates",
    "sets the atomicity",
    "syncs",
    "closes the file",
    "refuses a call",
    "has dropped the file",
];

/// As [`allgather_or_fail`], for the first step of a collective call on an open file.
///
/// That step has one shape in all calls. So ranks that make different calls all fail, and a rank
/// can fail a call without knowing which call the others make.
pub async fn begin_call<const N: usize>(
    coll: &Coll<'_>,
    call: FileCall,
    mine: Result<[u64; N]>,
) -> Result<Vec<[u64; N]>> {
    Ok(CallStart::gather(coll, call, mine).await?.outcome()?.words())
}

/// What all ranks have contributed to the first step of a call.
pub struct CallStart(Gathered<{ 1 + MOST_WORDS }>);

impl CallStart {
    /// Makes the allgather. It fails only if the ranks cannot reach each other: see
    /// [`outcome`](Self::outcome).
    pub async fn gather<const N: usize>(
        coll: &Coll<'_>,
        call: FileCall,
        mine: Result<[u64; N]>,
    ) -> Result<Self> {
        const { assert!(N <= MOST_WORDS) };
        let mut padded = [0; 1 + MOST_WORDS];
        padded[0] = call as u64;
        if let Ok(words) = &mine {
            padded[1..=N].copy_from_slice(words);
        }
        Gathered::gather(coll, padded, mine.err()).await.map(Self)
    }

    /// Whether some ranks have refused a call that the others, which close the file, never made.
    pub fn is_stray_refusal(&self) -> bool {
        let is_expected = |&(has_failed, [call, ..]): &(bool, [u64; 1 + MOST_WORDS])| {
            call == if has_failed { FileCall::Refuse } else { FileCall::Close } as u64
        };
        self.0.error.is_some() && self.0.ranks.iter().all(is_expected)
    }

    /// Fails unless all ranks make the same call, with no error.
    pub fn outcome(self) -> Result<Self> {
        let calls = || self.0.ranks.iter().map(|(_, words)| words[0] as usize);
        let first = self.0.ranks[0].1[0] as usize;
        if let Some(error) = self.0.error {
            return Err(error);
        }
        let Some((rank, call)) = calls().enumerate().find(|&(_, call)| call != first) else {
            return Ok(self);
        };
        Err(match calls().position(|call| call == FileCall::Abandon as usize) {
            Some(rank) => error!(
                Other,
                "rank {rank} has dropped the file, perhaps after an error: keep it until all ranks \
                 close it"
            ),
            None => error!(
                NotSame,
                "rank 0 {} while rank {rank} {}: make the same collective calls on all",
                CALL_DESCRIPTIONS[first],
                CALL_DESCRIPTIONS[call]
            ),
        })
    }

    fn words<const N: usize>(&self) -> Vec<[u64; N]> {
        self.0.ranks.iter().map(|(_, words)| std::array::from_fn(|at| words[1 + at])).collect()
    }
}

struct Gathered<const N: usize> {
    /// For each rank, whether it has failed, and its words.
    ranks: Vec<(bool, [u64; N])>,
    /// This rank's own error, or else that of the first rank that has one.
    error: Option<Error>,
}

impl<const N: usize> Gathered<N> {
    async fn gather(coll: &Coll<'_>, words: [u64; N], own: Option<Error>) -> Result<Self> {
        let mut sent: Metadata = [own.is_some().into()].into_iter().chain(words).collect();
        let all = sent.allgather(coll).await?;
        let word = |rank: usize, at: usize| all.get(rank * (1 + N) + at);
        let report = |rank| (word(rank, 0) != 0, std::array::from_fn(|at| word(rank, 1 + at)));
        let ranks = Vec::from_iter((0..coll.size()).map(report));
        let Some(first) = ranks.iter().position(|&(has_failed, _)| has_failed) else {
            return Ok(Self { ranks, error: None });
        };
        let received = Metadata::of_bytes(&own.as_ref().map(encode).unwrap_or_default());
        let received: Error = decode(&received.bcast(coll, first).await?.into_bytes())?;
        let received = || received.within(format!("on rank {first} of the file"));
        Ok(Self { ranks, error: Some(own.unwrap_or_else(received)) })
    }
}

/// Returns the words of each rank. If any rank has an error instead, all fail: each with its own
/// error, or else with that of the first rank that has one.
pub async fn allgather_or_fail<const N: usize>(
    coll: &Coll<'_>,
    mine: Result<[u64; N]>,
) -> Result<Vec<[u64; N]>> {
    let words = mine.as_ref().map_or([0; N], |words| *words);
    let Gathered { ranks, error } = Gathered::gather(coll, words, mine.err()).await?;
    error.map_or_else(|| Ok(ranks.into_iter().map(|(_, words)| words).collect()), Err)
}

/// Returns `mine`, unless another rank has an error.
pub async fn agree_on<T>(coll: &Coll<'_>, mine: Result<T>) -> Result<T> {
    allgather_or_fail(coll, mine.as_ref().map(|_| []).map_err(Error::clone)).await.and(mine)
}

/// Returns an argument that all ranks must pass alike, given each rank's value. Fails if they
/// differ.
pub fn require_same(all: &[[u64; 1]], argument: &str) -> Result<u64> {
    match all.iter().position(|value| *value != all[0]) {
        None => Ok(all[0][0]),
        Some(rank) => Err(not_same(rank, argument)),
    }
}

pub fn not_same(rank: usize, argument: &str) -> Error {
    error!(NotSame, "ranks 0 and {rank} differ in {argument}: pass the same on all")
}
