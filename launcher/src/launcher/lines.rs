//! Merges the ranks' output into one stream of whole lines. It does no I/O and is given the time.
//!
//! An unfinished line is held back, unless it is a prompt, is very long or is its pipe's
//! last. Then it is *open*: it goes out as it comes, and the other pipes wait for its end. If they
//! cannot, a newline is put in. No other byte is ever added, so a lone writer's data is unchanged.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::proxy_protocol::Pipe;

/// A pipe that holds this much is not read any further until some of it has gone out.
const HOLD_BYTES: usize = 1 << 20;
/// An unfinished line of the rank that reads the input, if it is this old, is taken for a prompt.
const PROMPT_DELAY: Duration = Duration::from_millis(100);
/// C's stdio writes to a pipe in blocks of this size, which end in the middle of a line by chance.
const STDIO_BLOCK_BYTES: usize = 4096;
/// How long other pipes wait for an open line. The line's writer may itself be waiting for their ranks.
const OPEN_LINE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Merger {
    /// Only the pipes that hold something.
    held: BTreeMap<Pipe, Held>,
    open: Option<OpenLine>,
    /// Pipes whose next chunk has not been asked for.
    paused: Vec<Pipe>,
    /// The rank whose unfinished lines may be prompts.
    prompter: u32,
}

#[derive(Default)]
struct Held {
    bytes: Vec<u8>,
    /// How many of the bytes are whole lines.
    whole: usize,
    /// When the line after those began.
    began: Duration,
    /// Whether that line stops where a buffer filled up, and so is no prompt.
    cut_by_buffer: bool,
    ended: bool,
}

struct OpenLine {
    pipe: Pipe,
    ended: bool,
    awaited_since: Option<Duration>,
}

impl Merger {
    pub fn new(prompter: u32) -> Self {
        Self { prompter, ..Self::default() }
    }

    /// Whether the merger holds nothing, and so may be dropped.
    pub fn is_idle(&self) -> bool {
        self.held.is_empty() && self.open.is_none() && self.paused.is_empty()
    }

    /// Takes the next chunk of a pipe, or the empty one that ends it.
    pub fn accept(&mut self, pipe: Pipe, chunk: &[u8], now: Duration) {
        if chunk.is_empty() {
            return self.end(pipe);
        }
        let held = self.held.entry(pipe).or_insert_with(|| Held { began: now, ..Held::default() });
        if let Some(newline) = chunk.iter().rposition(|&byte| byte == b'\n') {
            (held.whole, held.began) = (held.bytes.len() + newline + 1, now);
        }
        held.bytes.extend_from_slice(chunk);
        held.cut_by_buffer = chunk.len().is_multiple_of(STDIO_BLOCK_BYTES);
        self.paused.push(pipe);
    }

    pub fn end_all(&mut self) {
        self.held.values_mut().for_each(|held| held.ended = true);
        self.open.iter_mut().for_each(|open| open.ended = true);
    }

    /// What may be written now.
    pub fn take_text(&mut self, now: Duration) -> Vec<u8> {
        let mut text = Vec::new();
        loop {
            if let Some(open) = &self.open {
                self.release(open.pipe, &mut text);
            }
            let Some(next) = self.next_ready(now) else { return text };
            if let Some(open) = &mut self.open {
                if !open.ended && now < *open.awaited_since.get_or_insert(now) + OPEN_LINE_TIMEOUT {
                    return text;
                }
                text.push(b'\n');
                self.open = None;
            }
            self.release(next, &mut text);
        }
    }

    /// The pipes that have room for another chunk, each once for every chunk accepted.
    pub fn take_resumable(&mut self) -> impl Iterator<Item = Pipe> {
        let held = &self.held;
        self.paused.extract_if(.., |pipe| held.get(pipe).is_none_or(|held| !held.is_full()))
    }

    /// When [`Self::take_text`] must be called even if nothing arrives.
    pub fn deadline(&self) -> Option<Duration> {
        match self.open.as_ref().and_then(|open| open.awaited_since) {
            Some(since) => Some(since + OPEN_LINE_TIMEOUT),
            None => self
                .held
                .iter()
                .filter_map(|(&pipe, held)| held.prompt_time(pipe.rank == self.prompter))
                .min(),
        }
    }

    fn end(&mut self, pipe: Pipe) {
        self.held.entry(pipe).and_modify(|held| held.ended = true);
        self.open.iter_mut().filter(|open| open.pipe == pipe).for_each(|open| open.ended = true);
    }

    /// The next pipe to write from. Whole lines go first, since an unfinished line would keep them waiting.
    fn next_ready(&self, now: Duration) -> Option<Pipe> {
        let cannot_wait = |&(&pipe, held): &(&Pipe, &Held)| {
            held.ended
                || held.is_full()
                || held.prompt_time(pipe.rank == self.prompter).is_some_and(|due| due <= now)
        };
        let with_lines = self.held.iter().find(|(_, held)| held.whole > 0);
        with_lines.or_else(|| self.held.iter().find(cannot_wait)).map(|(&pipe, _)| pipe)
    }

    /// Lets out a pipe's whole lines or, if it has none, its unfinished one.
    fn release(&mut self, pipe: Pipe, text: &mut Vec<u8>) {
        let Some(held) = self.held.get_mut(&pipe) else { return };
        if held.whole > 0 {
            text.extend(held.bytes.drain(..std::mem::take(&mut held.whole)));
            self.open = None;
        } else {
            text.append(&mut held.bytes);
            self.open.get_or_insert(OpenLine { pipe, ended: held.ended, awaited_since: None });
        }
        if held.bytes.is_empty() {
            self.held.remove(&pipe);
        }
    }
}

impl Held {
    fn is_full(&self) -> bool {
        self.bytes.len() >= HOLD_BYTES
    }

    fn prompt_time(&self, may_prompt: bool) -> Option<Duration> {
        (may_prompt && !self.cut_by_buffer).then(|| self.began + PROMPT_DELAY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proxy_protocol::{CHUNK_BYTES, Stream};

    fn pipe(rank: u32) -> Pipe {
        Pipe { rank, stream: Stream::Out }
    }

    /// What comes out when `rank` writes `chunk` at `now`.
    fn write(merger: &mut Merger, rank: u32, chunk: &str, now: Duration) -> String {
        merger.accept(pipe(rank), chunk.as_bytes(), now);
        String::from_utf8(merger.take_text(now)).unwrap()
    }

    #[test]
    fn last_lines_are_parted_only_from_what_follows() {
        let merger = &mut Merger::default();
        let steps = [(1, "one"), (2, "two"), (1, ""), (2, "")];
        let texts = steps.map(|(rank, chunk)| write(merger, rank, chunk, Duration::ZERO));
        assert_eq!(texts, ["", "", "one", "\ntwo"]);
    }

    #[test]
    fn prompt_shows_and_others_wait_for_its_line() {
        let merger = &mut Merger::default();
        assert_eq!(write(merger, 0, "size? ", Duration::ZERO), "");
        assert_eq!(merger.deadline(), Some(PROMPT_DELAY));
        assert_eq!(merger.take_text(PROMPT_DELAY), b"size? ");
        assert_eq!(write(merger, 1, "other\n", OPEN_LINE_TIMEOUT * 9), "");
        assert_eq!(write(merger, 0, "ok\n", OPEN_LINE_TIMEOUT * 9), "ok\nother\n");
        assert_eq!(merger.deadline(), None);
    }

    #[test]
    fn tail_of_a_full_stdio_buffer_is_no_prompt() {
        let merger = &mut Merger::default();
        let block = format!("{}\nhal", "x".repeat(4092));
        assert_eq!(write(merger, 0, &block, Duration::ZERO), block[..4093]);
        assert_eq!(write(merger, 1, "other\n", OPEN_LINE_TIMEOUT * 9), "other\n");
        assert_eq!(write(merger, 0, "f\n", OPEN_LINE_TIMEOUT * 99), "half\n");
    }

    #[test]
    fn line_that_never_ends_is_broken_for_the_others() {
        let merger = &mut Merger::default();
        write(merger, 0, "working", Duration::ZERO);
        assert_eq!(write(merger, 0, ".", PROMPT_DELAY), "working.");
        assert_eq!(write(merger, 1, "other\n", OPEN_LINE_TIMEOUT), "");
        assert_eq!(write(merger, 0, ".", OPEN_LINE_TIMEOUT * 3 / 2), ".");
        assert_eq!(merger.deadline(), Some(OPEN_LINE_TIMEOUT * 2));
        assert_eq!(merger.take_text(OPEN_LINE_TIMEOUT * 2), b"\nother\n");
    }

    #[test]
    fn lines_of_any_length_stay_whole_and_in_order_in_bounded_memory() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let written = [b'a', b'b', b'c'].map(|letter| {
                let mut line = || {
                    let longest = random.choice([10, 10_000, 2 * HOLD_BYTES]).unwrap();
                    [vec![letter; random.usize(1..longest)], vec![b'\n']].concat()
                };
                [line(), line(), line(), line()].concat()
            });
            let mut unsent = written.each_ref().map(Vec::as_slice);
            let (mut merger, mut text, mut readable) = (Merger::default(), vec![], vec![0, 1, 2]);
            while !readable.is_empty() {
                let rank = readable.swap_remove(random.usize(..readable.len()));
                let rest = &mut unsent[rank as usize];
                let chunk = rest.split_off(..random.usize(1..=CHUNK_BYTES).min(rest.len()));
                merger.accept(pipe(rank), chunk.unwrap(), Duration::ZERO);
                text.extend(merger.take_text(Duration::ZERO));
                readable.extend(merger.take_resumable().map(|pipe| pipe.rank));
                assert!(merger.held.values().all(|h| h.bytes.len() < HOLD_BYTES + CHUNK_BYTES));
            }
            let mut seen = [vec![], vec![], vec![]];
            for line in text.split_inclusive(|&byte| byte == b'\n') {
                seen[usize::from(line[0] - b'a')].extend_from_slice(line);
            }
            assert!(seen == written, "seed {seed}");
        }
    }
}
