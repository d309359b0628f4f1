//! How the ranks of a collective file call agree on its outcome: each step is a reduction that
//! carries errors as well as values, and whose result all ranks get.
//!
//! The abort notices of communicators cannot take its place. A notice fails only the ranks that
//! still need a message of the call, so others could succeed while the file's state, such as its
//! view, must change on all ranks or none. Nor do notices find ranks that make different calls.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weft_collectives::Coll;
use weft_core::{Error, Rank, Result, error};

use weft_comm::metadata::{decode, encode, malformed};
use weft_comm::summary::{Common, summarize};

/// The collective calls on a file. Calls that take the same steps share a variant.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileCall {
    Open,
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
    "opens a file",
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

/// A value, or the first rank that has an error instead, with that error.
type Outcome<T> = Result<T, (Rank, Error)>;

/// As [`summarize_or_fail`], for the first step of a collective call.
///
/// That step has one shape in all calls. So ranks that make different calls all fail, and a rank
/// can fail a call without knowing which call the others make.
pub async fn begin_call<T: Serialize + DeserializeOwned>(
    coll: &Coll<'_>,
    call: FileCall,
    mine: Result<T>,
    merge: impl Fn(T, T) -> T,
) -> Result<T> {
    CallStart::exchange(coll, call, mine, merge).await?.outcome()
}

/// What all ranks have contributed to the first step of a call.
#[derive(Serialize, Deserialize)]
pub struct CallStart {
    call: Common<FileCall>,
    /// The first rank that has dropped the file.
    abandoner: Option<Rank>,
    /// Whether each rank either refuses a call, or closes the file with no error.
    refuses_or_closes: bool,
    /// The merged values. They are encoded since each call has its own type, and mean nothing if the calls differ.
    outcome: Outcome<Vec<u8>>,
    #[serde(skip)]
    own_error: Option<Error>,
}

impl CallStart {
    /// Takes the step. It fails only if the ranks cannot reach each other: see
    /// [`outcome`](Self::outcome).
    pub async fn exchange<T: Serialize + DeserializeOwned>(
        coll: &Coll<'_>,
        call: FileCall,
        mine: Result<T>,
        merge: impl Fn(T, T) -> T,
    ) -> Result<Self> {
        let (rank, own_error) = (coll.rank() as Rank, mine.as_ref().err().cloned());
        let start = Self {
            call: Common::new(rank, call),
            abandoner: (call == FileCall::Abandon).then_some(rank),
            refuses_or_closes: call
                == if mine.is_err() { FileCall::Refuse } else { FileCall::Close },
            outcome: mine.map(|it| encode(&it)).map_err(|it| (rank, it)),
            own_error: None,
        };
        let merge = |lower: Self, upper: Self| {
            let call = lower.call.merge(upper.call);
            let merge = |lower: Vec<u8>| match (upper.outcome?, call.value()) {
                (_, None) => Ok(Vec::new()),
                (upper, Some(_)) => match (decode(&lower), decode(&upper)) {
                    (Ok(lower), Ok(upper)) => Ok(encode(&merge(lower, upper))),
                    _ => Err((rank, malformed())),
                },
            };
            Self {
                call,
                abandoner: lower.abandoner.or(upper.abandoner),
                refuses_or_closes: lower.refuses_or_closes && upper.refuses_or_closes,
                outcome: lower.outcome.and_then(merge),
                own_error: None,
            }
        };
        Ok(Self { own_error, ..summarize(coll, start, merge).await? })
    }

    /// Whether some ranks have refused a call that the others, which close the file, never made.
    pub fn is_stray_refusal(&self) -> bool {
        self.outcome.is_err() && self.refuses_or_closes
    }

    /// The merged values. Fails unless all ranks make the same call, with no error.
    pub fn outcome<T: DeserializeOwned>(self) -> Result<T> {
        let bytes = settle(self.outcome, self.own_error)?;
        match (self.call.other, self.abandoner) {
            (None, _) => decode(&bytes),
            (_, Some(rank)) => Err(error!(
                Other,
                "rank {rank} has dropped the file, perhaps after an error: keep it until all ranks \
                 close it"
            )),
            (Some((rank, call)), None) => Err(error!(
                NotSame,
                "rank 0 {} while rank {rank} {}: make the same collective calls on all",
                CALL_DESCRIPTIONS[self.call.first as usize],
                CALL_DESCRIPTIONS[call as usize]
            )),
        }
    }
}

/// Returns the values of all ranks, merged in rank order. If any rank has an error instead, all fail: each with
/// its own error, or else with that of the first rank that has one.
pub async fn summarize_or_fail<T: Serialize + DeserializeOwned>(
    coll: &Coll<'_>,
    mine: Result<T>,
    merge: impl Fn(T, T) -> T,
) -> Result<T> {
    let own_error = mine.as_ref().err().cloned();
    let mine: Outcome<T> = mine.map_err(|it| (coll.rank() as Rank, it));
    settle(summarize(coll, mine, |lower, upper| Ok(merge(lower?, upper?))).await?, own_error)
}

fn settle<T>(outcome: Outcome<T>, own_error: Option<Error>) -> Result<T> {
    outcome.map_err(|(rank, error)| {
        own_error.unwrap_or_else(|| error.within(format!("on rank {rank} of the file")))
    })
}

/// Returns `mine`, unless another rank has an error.
pub async fn agree_on<T>(coll: &Coll<'_>, mine: Result<T>) -> Result<T> {
    let outcome = mine.as_ref().map(|_| ()).map_err(Error::clone);
    summarize_or_fail(coll, outcome, no_values).await.and(mine)
}

/// The merge of a step that carries only errors.
pub fn no_values((): (), (): ()) {}

/// Returns an argument that all ranks must pass alike. Fails if they differ.
pub fn require_same<T>(all: Common<T>, argument: &str) -> Result<T> {
    match all.other {
        None => Ok(all.first),
        Some((rank, _)) => {
            Err(error!(NotSame, "ranks 0 and {rank} differ in {argument}: pass the same on all"))
        }
    }
}
