//! How the ranks of a collective call come to one outcome.

use weft_collectives::Coll;
use weft_core::{Class, Error, Result, error};

use crate::words::Words;

/// The words of each rank in turn. If any rank has an error instead, all fail: each with its own, or
/// else with that of the first.
pub async fn confer<const N: usize>(
    coll: &Coll<'_>,
    mine: Result<[u64; N]>,
) -> Result<Vec<[u64; N]>> {
    let words = mine.as_ref().map_or([0; N], |words| *words);
    let mut said: Words = [mine.is_err().into()].into_iter().chain(words).collect();
    let all = said.allgather(coll).await?;
    let word = |rank: usize, at: usize| all.get(rank * (1 + N) + at);
    match (0..coll.size()).find(|&rank| word(rank, 0) != 0) {
        None => {
            Ok((0..coll.size()).map(|rank| std::array::from_fn(|at| word(rank, 1 + at))).collect())
        }
        Some(first) => {
            let own = mine.err();
            let told = own.as_ref().map(encode).unwrap_or_default().bcast(coll, first).await?;
            Err(own.unwrap_or_else(|| decode(told).within(format!("on rank {first} of the file"))))
        }
    }
}

/// This rank's outcome, unless another's is an error.
pub async fn share<T>(coll: &Coll<'_>, mine: Result<T>) -> Result<T> {
    confer(coll, mine.as_ref().map(|_| []).map_err(Error::clone)).await.and(mine)
}

/// The value of an argument that all ranks must pass alike.
pub async fn require_same(coll: &Coll<'_>, mine: Result<u64>, argument: &str) -> Result<u64> {
    let all = confer(coll, mine.map(|value| [value])).await?;
    match all.iter().position(|value| *value != all[0]) {
        None => Ok(all[0][0]),
        Some(rank) => {
            Err(error!(NotSame, "ranks 0 and {rank} differ in {argument}: pass the same on all"))
        }
    }
}

fn encode(error: &Error) -> Words {
    Words::of_bytes(&[&[error.class() as u8], error.to_string().as_bytes()].concat())
}

fn decode(words: Words) -> Error {
    let bytes = words.into_bytes();
    Error::new(Class::ALL[usize::from(bytes[0])], String::from_utf8_lossy(&bytes[1..]))
}
