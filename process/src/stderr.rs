//! Messages for the user that no lock can hold up.

use std::io::{self, Write};

/// Tells the user in one write, which mixes with nothing, and past the lock of `stderr`, which may be held
/// for good.
pub fn say(words: impl std::fmt::Display) {
    struct Unlocked;
    impl Write for Unlocked {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            Ok(rustix::io::write(rustix::stdio::stderr(), bytes)?)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    _ = Unlocked.write_all(format!("weft: {words}\n").as_bytes());
}
