//! The timeline of all calls, in Chrome's trace event format, which Perfetto opens.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weft_core::{Result, error};
use weft_process::say;
use weft_transport::limits;

use crate::record::Timeline;

/// One call, or several of one function in quick succession. Its times count from the rank's start.
#[derive(Serialize, Deserialize)]
pub struct Span<'a> {
    pub name: &'a str,
    pub thread: u32,
    pub start_ns: u64,
    pub end_ns: u64,
    pub bytes: u64,
    pub calls: u32,
}

pub struct TraceFile {
    path: PathBuf,
    /// After the first failure, this is the error.
    file: io::Result<BufWriter<LimitedFile>>,
    left_out: u64,
}

/// A file that fails at the limit of `ulimit -f`, where a plain write would kill the process.
struct LimitedFile {
    file: File,
    room_bytes: u64,
}

impl LimitedFile {
    fn new(file: File) -> Self {
        let limit = limits::file_bytes().filter(|_| file.metadata().is_ok_and(|it| it.is_file()));
        Self { file, room_bytes: limit.unwrap_or(u64::MAX) }
    }
}

impl Write for LimitedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.room_bytes == 0 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        // The kernel shortens a write that only crosses the limit.
        let written = self.file.write(bytes)?;
        self.room_bytes = self.room_bytes.saturating_sub(written as u64);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl TraceFile {
    pub fn create(path: &Path) -> Result<Self> {
        let file = File::create(path).map_err(|cause| {
            error!(
                Io,
                "the trace cannot be written to {path:?}: {cause}; give WEFT_TRACE another path"
            )
        })?;
        Ok(Self {
            path: path.into(),
            file: Ok(BufWriter::new(LimitedFile::new(file))),
            left_out: 0,
        })
    }

    /// Writes one rank's timeline. The ranks come in order, each with its host and how long after
    /// the first rank it began.
    ///
    /// The JSON is written by hand, since the `PartialEq` impls of `serde_json` would spoil type
    /// inference in every program that links weft.
    pub fn add(&mut self, rank: usize, (host, delay): (&str, Duration), timeline: &Timeline<'_>) {
        self.left_out += timeline.left_out;
        let host = host.replace(|it: char| it.is_control() || it == '"' || it == '\\', "?");
        let (pid, in_micros) = (rank + 1, |nanos: u64| nanos as f64 / 1e3);
        self.write(|file| {
            let opening = if rank == 0 { r#"{"displayTimeUnit":"ns","traceEvents":["# } else { "," };
            writeln!(file, "{opening}")?;
            write!(file, r#"{{"ph":"M","name":"process_name","pid":{pid},"args":{{"name":"rank {rank} on {host}"}}}}"#)?;
            timeline.spans.iter().try_for_each(|Span { name, thread, start_ns, end_ns, bytes, calls }| {
                let (start, time) = (in_micros(delay.as_nanos() as u64 + start_ns), in_micros(end_ns - start_ns));
                writeln!(file, ",")?;
                write!(file, r#"{{"ph":"X","name":"{name}","pid":{pid},"tid":{thread},"ts":{start},"dur":{time},"#)?;
                write!(file, r#""args":{{"bytes":{bytes},"calls":{calls}}}}}"#)
            })
        });
    }

    /// Ends the file. A failure is only printed, since the job's results are worth more than its
    /// trace.
    pub fn close(mut self) {
        self.write(|file| file.write_all(b"\n]}\n").and_then(|()| file.flush()));
        let Self { path, left_out, .. } = &self;
        match &self.file {
            Err(cause) => {
                say(format_args!("the trace in {path:?} is not whole: {}", limits::explain(cause)))
            }
            Ok(_) if *left_out > 0 => say(format_args!(
                "the trace in {path:?} lacks the last {left_out} calls: a rank keeps about a million"
            )),
            Ok(_) => {}
        }
    }

    fn write(&mut self, work: impl FnOnce(&mut BufWriter<LimitedFile>) -> io::Result<()>) {
        if let Ok(Err(cause)) = self.file.as_mut().map(work) {
            self.file = Err(cause);
        }
    }
}
