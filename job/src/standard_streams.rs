//! Keeps weft's descriptors, and those of its libraries, away from the standard streams.

use std::os::fd::{AsRawFd, IntoRawFd};

use rustix::fs::{Mode, OFlags, open};

/// Opens `/dev/null` on each of descriptors 0 to 2 that is closed. Otherwise the next file would get
/// that number, and with it whatever the program prints.
pub fn reserve() {
    // A container may have no `/dev/null`. Reads and writes on an `O_PATH` descriptor fail as those
    // on a closed one do.
    let placeholder = || {
        open("/dev/null", OFlags::RDWR, Mode::empty())
            .or_else(|_| open("/", OFlags::PATH, Mode::empty()))
    };
    // `open` gives the lowest number that is free.
    while let Some(file) = placeholder().ok().filter(|it| it.as_raw_fd() <= 2) {
        _ = file.into_raw_fd();
    }
}
