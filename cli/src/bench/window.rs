//! Times the first rank's accesses to the last one's part of an allocated window.

use std::time::{Duration, Instant};

use weft::{Comm, Epoch, Lock, Result, Sum};

use super::measure::{Measurement, filled};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Put,
    Get,
    FetchAndOp,
}

/// Every rank calls it, and the first gets the figures.
pub fn measure(
    world: &Comm,
    access: Access,
    bytes: usize,
    time: Duration,
) -> Result<Option<Measurement>> {
    let (place, is_origin) = ((world.size() - 1, 0), world.rank() == 0);
    let (data, mut room) = (filled(bytes, 0xa5_u8)?, filled(bytes, 0_u8)?);
    let exposed = |len| if world.rank() == place.0 { len } else { 0 };
    if access == Access::FetchAndOp {
        return world.window::<u64>(exposed(1))?.passive(|locks| {
            let add = |epoch: &Epoch<'_, u64>| epoch.fetch_and_op(place, 1, Sum).map(drop);
            let timed = || locks.lock(place.0, Lock::Shared, |it| repeat(bytes, time, || add(it)));
            is_origin.then(timed).transpose()
        });
    }
    world.window::<u8>(exposed(bytes))?.passive(|locks| {
        let timed = || {
            locks.lock(place.0, Lock::Shared, |epoch| match access {
                Access::Put => {
                    repeat(bytes, time, || epoch.put(place, &data).and_then(|()| epoch.flush()))
                }
                _ => repeat(bytes, time, || epoch.read_into(place, &mut room)),
            })
        };
        is_origin.then(timed).transpose()
    })
}

/// An access can take less time than a reading of the clock, so only a batch's mean says anything.
fn repeat(
    bytes: usize,
    time: Duration,
    mut access: impl FnMut() -> Result<()>,
) -> Result<Measurement> {
    let measurement = Measurement::take(bytes, 1, time, |rounds, stopwatch| {
        let began = Instant::now();
        (0..rounds).try_for_each(|_| access())?;
        let took = began.elapsed();
        stopwatch.record(took.div_f64(rounds as f64));
        Ok(took)
    })?;
    Ok(Measurement { tail: None, ..measurement })
}
