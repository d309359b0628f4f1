//! Times the registration of memory with a transport.

use std::time::{Duration, Instant};

use memmap2::MmapMut;
use weft::Result;
use weft_comm::error;

use super::measure::Measurement;
use super::raw::Raw;
use super::report::sweep::Memory;

pub fn measure(
    raw: &mut Raw<'_>,
    memory: Memory,
    bytes: usize,
    time: Duration,
) -> Result<Measurement> {
    let mut buffer = mapped(bytes)?;
    Measurement::take(bytes, 1, time, |rounds, stopwatch| {
        let began = Instant::now();
        for _ in 0..rounds {
            if memory == Memory::New {
                buffer = mapped(bytes)?;
            }
            let round_began = Instant::now();
            raw.register_briefly(&mut buffer)?;
            stopwatch.record(round_began.elapsed());
        }
        Ok(began.elapsed())
    })
}

/// Maps a buffer and touches its pages, so that they exist as those of a message do.
fn mapped(bytes: usize) -> Result<MmapMut> {
    let mut buffer = MmapMut::map_anon(bytes)
        .map_err(|cause| error!(NoMem, "cannot map {bytes} bytes: {cause}; use smaller --sizes"))?;
    buffer.fill(0xa5);
    Ok(buffer)
}
