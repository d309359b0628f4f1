//! How many thread workers a job's ranks have. Rank 0 decides for all.

use weft_core::{Result, WorkerId, error};
use weft_settings::Settings;
use weft_transport::{Fabric, limits};

/// A prime, so that communicators which are made at any steady pace get different workers.
const USUAL_COUNT: usize = 7;
/// On a network each worker has its own buffers and connections, which only a rank with this many CPUs repays.
const LEAST_CPUS_ON_A_NETWORK: usize = 4;

/// What a rank would choose, whose threads have so many `cpus`, and whose default worker has `fabric`.
pub fn wanted(
    settings: &Settings,
    has_threads: bool,
    cpus: usize,
    fabric: &Fabric,
) -> Result<usize> {
    let is_instrumented =
        settings.check || settings.synchronous || settings.profile || settings.trace.0.is_some();
    Ok(match settings.thread_workers.0 {
        Some(count @ WorkerId::LIMIT..) => {
            let most = WorkerId::LIMIT - 1;
            return Err(error!(
                Other,
                "WEFT_THREAD_WORKERS is {count}: use auto, or a number from 0 to {most}"
            ));
        }
        // The tools look into one worker.
        _ if is_instrumented => 0,
        Some(count) => count,
        None if !has_threads || limits::address_space_bytes().is_some() => 0,
        None if !fabric.has_network() => USUAL_COUNT,
        None if cpus < LEAST_CPUS_ON_A_NETWORK || fabric.has_locked_memory_limit() => 0,
        None => USUAL_COUNT,
    })
}
