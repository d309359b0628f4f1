//! Writing many short pieces of a local file through a mapping, with no system call for each.
//!
//! Sieving would serve too, but it writes the gaps back, and so needs a lock that every other writer of the file takes.

use std::fs::{File, OpenOptions};
use std::ops::Range;
use std::os::fd::AsRawFd;

use memmap2::{Advice, MmapOptions, MmapRaw};

/// How much of the file is mapped at once. It begins at a multiple of half of that.
const WINDOW_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub struct Window {
    /// A mapping needs a descriptor that may read, which that of the program may not be.
    file: Option<File>,
    mapping: Option<(u64, MmapRaw)>,
}

impl Window {
    /// The address of the bytes `span` of `file`, which lie before its end. `None` if they cannot be written so.
    pub fn map(&mut self, file: &File, span: Range<u64>) -> Option<*mut u8> {
        let holds_span =
            |(start, _): &(u64, _)| *start <= span.start && span.end <= start + WINDOW_BYTES;
        if !self.mapping.as_ref().is_some_and(holds_span) {
            if self.file.is_none() {
                let path = format!("/proc/self/fd/{}", file.as_raw_fd());
                self.file = OpenOptions::new().read(true).write(true).open(path).ok();
            }
            let start = span.start - span.start % (WINDOW_BYTES / 2);
            let mapping = MmapOptions::new()
                .offset(start)
                .len(WINDOW_BYTES as usize)
                .map_raw(self.file.as_ref()?);
            self.mapping = mapping.ok().map(|it| (start, it));
        }
        let (start, mapping) = self.mapping.as_ref().filter(|it| holds_span(it))?;
        let (offset, len) = ((span.start - start) as usize, (span.end - span.start) as usize);
        // This reserves the disk's blocks, and reports a full disk that a store would die of.
        mapping.advise_range(Advice::PopulateWrite, offset, len).ok()?;
        Some(mapping.as_mut_ptr().wrapping_add(offset))
    }
}
