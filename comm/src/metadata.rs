//! What ranks tell each other for weft's own purposes, such as making a communicator, a window or a file.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use weft_collectives::allgather::Allgather;
use weft_collectives::alltoall::Alltoall;
use weft_collectives::bcast::Bcast;
use weft_collectives::{BlockBounds, Blocks, Coll, Collective, Root, Sizes};
use weft_core::{Data, Datatype, Error, Result, error};

use crate::Comm;

/// A list of 64-bit words. They are stored little-endian and travel as bytes, so any host can read them.
#[derive(Default)]
pub struct Metadata(SmallVec<[[u8; WORD_BYTES]; 8]>);

const WORD_BYTES: usize = size_of::<u64>();

impl Metadata {
    fn zeros(len: usize) -> Self {
        Self(SmallVec::from_elem([0; WORD_BYTES], len))
    }

    /// The length of `bytes`, followed by the bytes.
    pub fn of_bytes(bytes: &[u8]) -> Self {
        let mut words = Self::zeros(1 + bytes.len().div_ceil(WORD_BYTES));
        words.0[0] = (bytes.len() as u64).to_le_bytes();
        words.0[1..].as_flattened_mut()[..bytes.len()].copy_from_slice(bytes);
        words
    }

    /// Undoes [`of_bytes`](Self::of_bytes).
    pub fn into_bytes(self) -> Vec<u8> {
        bytes_in(&self.0)
    }

    /// Returns the bytes of each rank of the local group. Their lengths may differ.
    pub async fn allgather_bytes(coll: &Coll<'_>, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut mine = Self::of_bytes(bytes);
        let lens = Self::from_iter([mine.len() as u64]).allgather(coll).await?;
        mine.0.resize(lens.iter().max().unwrap_or(1) as usize, [0; WORD_BYTES]);
        Ok(mine.allgather(coll).await?.0.chunks(mine.len()).map(bytes_in).collect())
    }

    /// Makes rank 0 `take` the bytes of each rank in turn, so that it holds those of only one rank
    /// at a time.
    pub async fn gather_bytes(
        coll: &Coll<'_>,
        bytes: &[u8],
        mut take: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        if coll.rank() > 0 {
            let mut mine = Self::of_bytes(bytes);
            let mut len = Self::from_iter([mine.len() as u64]);
            coll.send(0, len.lend().buffer()).await?;
            return coll.send(0, mine.lend().buffer()).await;
        }
        take(0, bytes)?;
        for rank in 1..coll.size() {
            let mut len = Self::zeros(1);
            coll.recv(rank, len.lend().buffer()).await?;
            let mut theirs = Self::zeros(len.get(0) as usize);
            coll.recv(rank, theirs.lend().buffer()).await?;
            take(rank, &theirs.into_bytes())?;
        }
        Ok(())
    }

    /// How many words there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no words.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The word at index `at`.
    pub fn get(&self, at: usize) -> u64 {
        u64::from_le_bytes(self.0[at])
    }

    /// The words in order.
    pub fn iter(&self) -> impl Iterator<Item = u64> {
        self.0.iter().copied().map(u64::from_le_bytes)
    }

    /// Gives all ranks the words of `root`. The others need not know how many there are.
    pub async fn bcast(mut self, coll: &Coll<'_>, root: usize) -> Result<Self> {
        let mut len = Self::from_iter([self.len() as u64]);
        Bcast { data: len.lend(), root: Root::Rank(root) }.intra(coll).await?;
        self.0.resize(len.get(0) as usize, [0; WORD_BYTES]);
        Bcast { data: self.lend(), root: Root::Rank(root) }.intra(coll).await.map(|()| self)
    }

    /// Returns the words of all ranks of the local group, in rank order. All ranks pass as many.
    pub async fn allgather(&mut self, coll: &Coll<'_>) -> Result<Self> {
        let mut all = Self::zeros(self.len() * coll.size());
        self.allgather_into(&mut all, coll.size()).intra(coll).await.map(|()| all)
    }

    /// Returns the words of all `ranks` of the remote group, in rank order. All ranks pass as many.
    pub async fn allgather_across(&mut self, coll: &Coll<'_>, ranks: usize) -> Result<Self> {
        let mut all = Self::zeros(self.len() * ranks);
        self.allgather_into(&mut all, ranks).inter(coll).await.map(|()| all)
    }

    fn allgather_into(&mut self, all: &mut Self, ranks: usize) -> Allgather {
        let mine = self.lend();
        Allgather { all: Blocks::equal(all.lend(), ranks, mine.count()), mine }
    }

    /// Sends each rank its list, and returns the words that all ranks have sent here, in rank
    /// order.
    pub async fn alltoall(coll: &Coll<'_>, lists: Vec<Vec<u64>>) -> Result<Self> {
        let mut lens: Self = lists.iter().map(|list| list.len() as u64).collect();
        let cuts =
            |lens: &Self| BlockBounds::of_lengths(lens.iter().map(|len| len as usize * WORD_BYTES));
        let mut sent: Self = lists.into_iter().flatten().collect();
        let outgoing = Some(Blocks::Adjacent(sent.lend(), cuts(&lens)));
        let incoming = Blocks::equal(lens.lend(), coll.size(), WORD_BYTES);
        Alltoall { outgoing: None, incoming, sizes: Sizes::Equal }.intra(coll).await?;
        let mut received = Self::zeros(lens.iter().sum::<u64>() as usize);
        let incoming = Blocks::Adjacent(received.lend(), cuts(&lens));
        Alltoall { outgoing, incoming, sizes: Sizes::Varying }.intra(coll).await.map(|()| received)
    }

    /// Exchanges words with `peer`, which may pass a different number.
    pub async fn swap(mut self, coll: &Coll<'_>, peer: usize) -> Result<Self> {
        let (mut our_len, mut their_len) = (Self::from_iter([self.len() as u64]), Self::zeros(1));
        coll.send_recv(peer, our_len.lend().buffer(), peer, their_len.lend().buffer()).await?;
        let mut theirs = Self::zeros(their_len.get(0) as usize);
        coll.send_recv(peer, self.lend().buffer(), peer, theirs.lend().buffer()).await?;
        Ok(theirs)
    }

    fn lend(&mut self) -> Data {
        let (start, bytes) = (self.0.as_mut_ptr().cast(), self.len() * WORD_BYTES);
        // SAFETY: each use in this file ends before the words move, are read, or are dropped.
        unsafe { Data::from_raw(start, bytes, Datatype::BYTE) }.expect("the words exist")
    }
}

impl Comm {
    /// Returns the value of each rank of this group. If any has an error instead, all get the first.
    pub async fn allgather_results<T: Serialize + DeserializeOwned>(
        &self,
        mine: Result<T>,
    ) -> Result<Vec<T>> {
        let all = Metadata::allgather_bytes(&self.next_coll(), &encode(&mine)).await?;
        all.iter().map(|bytes| decode(bytes)?).collect()
    }
}

/// `value` as bytes that any host can [`decode`].
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("a vector takes any bytes")
}

/// Undoes [`encode`].
pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| malformed())
}

/// The error for bytes that cannot be decoded.
pub fn malformed() -> Error {
    error!(
        Intern,
        "another process's words are malformed: check that all run the same version of weft"
    )
}

fn bytes_in(words: &[[u8; WORD_BYTES]]) -> Vec<u8> {
    words[1..].as_flattened()[..u64::from_le_bytes(words[0]) as usize].into()
}

impl FromIterator<u64> for Metadata {
    fn from_iter<I: IntoIterator<Item = u64>>(words: I) -> Self {
        Self(words.into_iter().map(u64::to_le_bytes).collect())
    }
}
