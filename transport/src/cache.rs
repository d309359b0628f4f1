//! The sizes of the CPU's caches.

use std::fs;

/// The size of the first CPU's cache at `level`, which must be 2 or more. `None` if Linux does not report it.
pub fn bytes(level: u8) -> Option<usize> {
    // `sysconf` gives the sum over a whole AMD package, of which a core can use only its own part.
    let size =
        fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{level}/size")).ok()?;
    Some(size.trim_end().strip_suffix('K')?.parse::<usize>().ok()? << 10)
}
