//! Messages for the user that no lock can hold up.

use std::io::{self, Write};

/// Prints `message` on standard error, after "weft: ". A single write keeps it apart from other output. The
/// lock of Rust's `stderr` is not taken, since another thread may hold it for good.
pub fn say(message: impl std::fmt::Display) {
    struct Unlocked;
    impl Write for Unlocked {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            Ok(rustix::io::write(rustix::stdio::stderr(), bytes)?)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    _ = Unlocked.write_all(format!("weft: {message}\n").as_bytes());
}
