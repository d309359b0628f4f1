//! A file's hints as an info object, under the keys that the standard reserves.

use std::os::unix::ffi::OsStrExt;

use weft_comm::Info;

use crate::{File, Hints, Striping};

const COLLECTIVE_BUFFERING: &str = "collective_buffering";
const BUFFER_BYTES: &str = "cb_buffer_size";
const AGGREGATORS: &str = "cb_nodes";
const STRIPE_BYTES: &str = "striping_unit";
const STRIPE_SERVERS: &str = "striping_factor";

impl Striping {
    /// The stripes that `info` asks for.
    pub fn from_info(info: &Info) -> Self {
        // Lustre's -1 asks for all its servers.
        let servers =
            info.parse::<isize>(STRIPE_SERVERS).filter(|&it| it >= -1).map(isize::cast_unsigned);
        Self { unit_bytes: info.parse(STRIPE_BYTES).unwrap_or(0), servers: servers.unwrap_or(0) }
    }
}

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
            striping: old.striping,
        });
    }

    /// The hints in force, and the file's name.
    pub fn info(&self) -> Info {
        let Hints { collective_buffering, buffer_bytes, aggregators, striping } = self.hints();
        let mut info = Info::from_iter([
            (COLLECTIVE_BUFFERING, collective_buffering.to_string()),
            (BUFFER_BYTES, buffer_bytes.to_string()),
            (AGGREGATORS, aggregators.to_string()),
        ]);
        for (key, value) in
            [(STRIPE_BYTES, striping.unit_bytes), (STRIPE_SERVERS, striping.servers)]
        {
            if value > 0 {
                info.set(key, value.cast_signed().to_string().as_bytes());
            }
        }
        info.set("filename", self.path().as_os_str().as_bytes());
        info.with_memory_kinds()
    }
}
