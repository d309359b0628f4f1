//! A file's hints as an info object, under the keys that the standard reserves.

use std::os::unix::ffi::OsStrExt;

use weft_comm::Info;

use crate::{File, Hints};

const COLLECTIVE_BUFFERING: &str = "collective_buffering";
const BUFFER_BYTES: &str = "cb_buffer_size";
const AGGREGATORS: &str = "cb_nodes";

impl File {
    /// Takes the hints that `info` has. An unknown key or an unreadable value is ignored, as the standard allows.
    pub fn set_info(&self, info: &Info) {
        let old = self.hints();
        self.set_hints(Hints {
            collective_buffering: info
                .parse(COLLECTIVE_BUFFERING)
                .unwrap_or(old.collective_buffering),
            buffer_bytes: info.parse(BUFFER_BYTES).unwrap_or(old.buffer_bytes),
            aggregators: info.parse(AGGREGATORS).unwrap_or(old.aggregators),
        });
    }

    /// The hints in force, and the file's name.
    pub fn info(&self) -> Info {
        let Hints { collective_buffering, buffer_bytes, aggregators } = self.hints();
        let mut info = Info::from_iter([
            (COLLECTIVE_BUFFERING, collective_buffering.to_string()),
            (BUFFER_BYTES, buffer_bytes.to_string()),
            (AGGREGATORS, aggregators.to_string()),
        ]);
        info.set("filename", self.path().as_os_str().as_bytes());
        info.extend([Info::MEMORY_KINDS]);
        info
    }
}
