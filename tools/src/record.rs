//! What one rank records of its calls, and how rank 0 collects the records.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weft_core::Result;
use weft_process::say;
use weft_settings::Settings;

use crate::profile::{Profile, Summary, Totals};
use crate::trace::{Span, TraceFile};
use weft_comm::Comm;
use weft_comm::hooks::CallRecorder;
use weft_comm::metadata::{Metadata, decode, encode};

/// The most spans that a rank keeps. Each takes 48 bytes.
const MAX_SPANS: usize = 1 << 20;
/// Calls of one function that move no bytes and follow each other this closely, as in a loop of
/// `MPI_Test`, become one span.
const MERGING_GAP: Duration = Duration::from_micros(20);

/// The outermost call that a thread is in. Calls nested in it count as part of it.
#[derive(Clone, Copy)]
struct OpenCall {
    name: &'static str,
    began: Instant,
    bytes: u64,
    depth: u32,
}

thread_local! {
    static OPEN: Cell<Option<OpenCall>> = const { Cell::new(None) };
    static THREAD: u32 = rustix::thread::gettid().as_raw_nonzero().get().cast_unsigned();
}

/// One rank's record of its calls, for the profile and the trace.
pub struct Recorder {
    began: (Instant, SystemTime),
    wants_profile: bool,
    wants_trace: bool,
    records: Mutex<Records>,
    /// Only rank 0 has the file.
    file: Mutex<Option<TraceFile>>,
}

#[derive(Default)]
struct Records {
    totals: BTreeMap<&'static str, Totals>,
    timeline: Timeline<'static>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Timeline<'a> {
    #[serde(borrow)]
    pub spans: Vec<Span<'a>>,
    /// How many calls came after the timeline was full.
    pub left_out: u64,
}

impl Recorder {
    /// `None` if the settings ask for no record.
    pub fn new(settings: &Settings, rank: u32) -> Result<Option<Arc<Self>>> {
        let (wants_profile, path) = (settings.profile, settings.trace.0.as_deref());
        let file = path.filter(|_| rank == 0).map(TraceFile::create).transpose()?;
        Ok((wants_profile || path.is_some()).then(|| {
            Arc::new(Self {
                began: (Instant::now(), SystemTime::now()),
                wants_profile,
                wants_trace: path.is_some(),
                records: Mutex::default(),
                file: Mutex::new(file),
            })
        }))
    }

    fn note(&self, OpenCall { name, began, bytes, .. }: OpenCall) {
        let (time, records) = (began.elapsed(), &mut *self.records.lock());
        records.totals.entry(name).or_default().add(Totals { calls: 1, bytes, time });
        if self.wants_trace {
            let start_ns = (began - self.began.0).as_nanos() as u64;
            let end_ns = start_ns + time.as_nanos() as u64;
            let thread = THREAD.with(|it| *it);
            records.timeline.add(Span { name, thread, start_ns, end_ns, bytes, calls: 1 });
        }
    }

    /// Collects all records at rank 0, which prints the profile and writes the trace. All ranks of
    /// `world` call it, inside their last call.
    pub async fn write_results(&self, world: &Comm) -> Result<()> {
        OPEN.take().into_iter().for_each(|open| self.note(OpenCall { bytes: 0, ..open }));
        let Records { totals, timeline } = std::mem::take(&mut *self.records.lock());
        let summary = Summary::new(world.runtime(), self.began, totals);

        let mut profile = Profile::default();
        let add = |rank, bytes: &[u8]| decode(bytes).map(|it| profile.add(rank, it));
        Metadata::gather_bytes(&world.next_coll(), &encode(&summary), add).await?;
        if self.wants_profile && world.rank() == 0 {
            say(&profile);
        }
        if !self.wants_trace {
            return Ok(());
        }
        let mut file = self.file.lock().take();
        let add = |rank, bytes: &[u8]| {
            let timeline = decode(bytes)?;
            file.iter_mut().for_each(|it| it.add(rank, profile.origin_of(rank), &timeline));
            Ok(())
        };
        Metadata::gather_bytes(&world.next_coll(), &encode(&timeline), add).await?;
        file.into_iter().for_each(TraceFile::close);
        Ok(())
    }
}

impl CallRecorder for Recorder {
    fn begin(&self, name: &'static str) {
        let outermost = || OpenCall { name, began: Instant::now(), bytes: 0, depth: 0 };
        OPEN.set(Some(
            OPEN.get().map_or_else(outermost, |it| OpenCall { depth: it.depth + 1, ..it }),
        ));
    }

    fn count_bytes(&self, bytes: usize) {
        OPEN.set(OPEN.get().map(|it| OpenCall { bytes: it.bytes + bytes as u64, ..it }));
    }

    fn end(&self) {
        match OPEN.take() {
            Some(open @ OpenCall { depth: 0, .. }) => self.note(open),
            inner => OPEN.set(inner.map(|it| OpenCall { depth: it.depth - 1, ..it })),
        }
    }
}

impl<'a> Timeline<'a> {
    fn add(&mut self, span: Span<'a>) {
        let is_full = self.spans.len() >= MAX_SPANS;
        let goes_on = |last: &&mut Span<'_>| {
            (last.name, last.thread, last.bytes + span.bytes) == (span.name, span.thread, 0)
                && span.end_ns - last.end_ns.min(span.end_ns) < MERGING_GAP.as_nanos() as u64
        };
        match self.spans.last_mut().filter(goes_on) {
            _ if is_full => self.left_out += 1,
            Some(last) => (last.end_ns, last.calls) = (span.end_ns, last.calls.saturating_add(1)),
            None => self.spans.push(span),
        }
    }
}
