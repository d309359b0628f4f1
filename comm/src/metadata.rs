//! What ranks tell each other for weft's own purposes, such as making a communicator, a window or a file.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use weft_collectives::allgather::Allgather;
use weft_collectives::bcast::Bcast;
use weft_collectives::{Blocks, Coll, Collective, Root};
use weft_core::{Buffer, Data, Datatype, Error, Result, error};

/// A list of 64-bit words. They are stored little-endian and travel as bytes, so any host can read them.
#[derive(Default)]
pub struct Metadata(SmallVec<[[u8; WORD_BYTES]; 8]>);

const WORD_BYTES: usize = size_of::<u64>();

/// A value of unknown length travels in a message of this many words, and if it is longer, in one more.
const HEAD_WORDS: usize = 8;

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
            return Self::send_bytes(coll, 0, bytes).await;
        }
        take(0, bytes)?;
        for rank in 1..coll.size() {
            take(rank, &Self::receive_bytes(coll, rank).await?)?;
        }
        Ok(())
    }

    /// Sends bytes to a rank that need not know how many there are.
    pub async fn send_bytes(coll: &Coll<'_>, to: usize, bytes: &[u8]) -> Result<()> {
        let mut mine = Self::of_bytes(bytes);
        let mut len = Self::from_iter([mine.len() as u64]);
        coll.send(to, len.lend().buffer()).await?;
        coll.send(to, mine.lend().buffer()).await
    }

    /// The counterpart of [`send_bytes`](Self::send_bytes).
    pub async fn receive_bytes(coll: &Coll<'_>, from: usize) -> Result<Vec<u8>> {
        let mut len = Self::zeros(1);
        coll.recv(from, len.lend().buffer()).await?;
        let mut theirs = Self::zeros(len.get(0) as usize);
        coll.recv(from, theirs.lend().buffer()).await.map(|()| theirs.into_bytes())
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

    /// Sends each rank in `lists` its list, and returns the words that all ranks have sent here, in rank
    /// order.
    ///
    /// Cost: ceil(log2 p) rounds, in which a notice of each list travels as a block does in Bruck's
    /// all-to-all. Then each list goes straight to its rank.
    pub async fn alltoall(coll: &Coll<'_>, lists: BTreeMap<usize, Vec<u64>>) -> Result<Self> {
        let (me, p) = (coll.rank(), coll.size());
        let mut notices = Vec::from_iter(lists.iter().map(|(&to, list)| (me, to, list.len())));
        for distance in (0..p.next_power_of_two().ilog2()).map(|round| 1 << round) {
            let leaving = notices.extract_if(.., |(_, to, _)| ((*to + p - me) % p) & distance != 0);
            let (leaving, ends) = (Vec::from_iter(leaving), [distance, p - distance]);
            let neighbors = ends.map(|it| (me + it) % p).into();
            notices.extend(Self::swap_values(coll, neighbors, &leaving).await?);
        }
        notices.sort_unstable();
        let mut sent: Self = lists.values().flatten().copied().collect();
        let mut received = Self::zeros(notices.iter().map(|notice| notice.2).sum());
        let sends = sent.lend_in_pieces(lists.iter().map(|(&to, list)| (to, list.len())));
        let receives = received.lend_in_pieces(notices.iter().map(|&(from, _, len)| (from, len)));
        coll.exchange(sends, receives).await.map(|()| received)
    }

    /// Sends a value that the receiver need not know the length of.
    pub(crate) async fn send_value(
        coll: &Coll<'_>,
        to: usize,
        value: &impl Serialize,
    ) -> Result<()> {
        let mut words = Self::of_value(value);
        let [head, rest] = words.lend_head_and_rest();
        coll.exchange([(to, head), (to, rest)], []).await
    }

    /// Receives what [`send_value`](Self::send_value) sends.
    pub(crate) async fn receive_value<T: DeserializeOwned>(
        coll: &Coll<'_>,
        from: usize,
    ) -> Result<T> {
        let mut words = Self::zeros(HEAD_WORDS);
        coll.recv(from, words.lend().buffer()).await?;
        words.0.resize(
            HEAD_WORDS.max(1 + (words.get(0) as usize).div_ceil(WORD_BYTES)),
            [0; WORD_BYTES],
        );
        let [_, rest] = words.lend_head_and_rest();
        coll.exchange([], [(from, rest)]).await?;
        decode(&words.into_bytes())
    }

    /// Sends one value and receives another at the same time.
    pub(crate) async fn swap_values<T: Serialize + DeserializeOwned>(
        coll: &Coll<'_>,
        (to, from): (usize, usize),
        value: &T,
    ) -> Result<T> {
        let mut words = Self::of_value(value);
        let [head, rest] = words.lend_head_and_rest();
        let sending = coll.exchange([(to, head), (to, rest)], []);
        let received = Self::receive_value(coll, from).await;
        sending.await.and(received)
    }

    fn of_value(value: &impl Serialize) -> Self {
        let mut words = Self::of_bytes(&encode(value));
        words.0.resize(words.len().max(HEAD_WORDS), [0; WORD_BYTES]);
        words
    }

    fn lend_head_and_rest(&mut self) -> [Buffer; 2] {
        let (all, head) = (self.lend().buffer(), HEAD_WORDS * WORD_BYTES);
        [all.slice(0..head), all.slice(head..all.len())]
    }

    /// Cuts the words into a buffer for each rank, given how many words each has.
    fn lend_in_pieces(
        &mut self,
        lens: impl Iterator<Item = (usize, usize)>,
    ) -> Vec<(usize, Buffer)> {
        let (all, mut end) = (self.lend().buffer(), 0);
        let piece = |(rank, len)| {
            end += len * WORD_BYTES;
            (rank, all.slice(end - len * WORD_BYTES..end))
        };
        lens.map(piece).collect()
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
