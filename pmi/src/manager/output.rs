//! Gets a rank's output to its manager before the rank ends.

use std::time::{Duration, Instant};

use rustix::fs::FileType;

/// How long an abort waits for the manager to pick up this rank's last output.
pub(super) const OUTPUT_TIMEOUT: Duration = Duration::from_millis(200);

unsafe extern "C" {
    static mut stdout: *mut libc::FILE;
    fn __flbf(stream: *mut libc::FILE) -> libc::c_int;
    fn __fbufsize(stream: *mut libc::FILE) -> usize;
}

/// Makes C's `stdout` line-buffered. A manager gives its ranks pipes, for which C holds lines back until a
/// buffer is full, so a crash would lose them. A stream that the program has made unbuffered, or has given a
/// large buffer, is left alone.
pub(super) fn buffer_c_stdout_by_lines() {
    const BYTES: usize = libc::BUFSIZ as usize;
    // SAFETY: the C library keeps `stdout` pointing at a stream, and the buffer is never freed.
    unsafe {
        let bytes = __fbufsize(stdout);
        if __flbf(stdout) == 0 && bytes != 1 && bytes <= BYTES {
            libc::fflush(stdout);
            // Without a new buffer, glibc would go on filling one that is in use as before.
            let buffer = vec![0; BYTES].leak();
            libc::setvbuf(stdout, buffer.as_mut_ptr(), libc::_IOLBF, BYTES);
        }
    }
}

/// Flushes C's `stdout`. Flushing all streams would wait for a thread that is reading `stdin`.
pub fn flush_c_stdout() {
    // SAFETY: the C library keeps `stdout` pointing at a stream, and locks it for the call.
    unsafe { libc::fflush(stdout) };
}

/// Waits briefly until the manager has read this rank's output. At an abort Hydra drops what is still in a
/// rank's pipes, which is the text that gives the cause.
pub fn wait_until_output_is_read() {
    let deadline = Instant::now() + OUTPUT_TIMEOUT;
    for stream in [rustix::stdio::stdout(), rustix::stdio::stderr()] {
        let is_pipe = rustix::fs::fstat(stream)
            .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_fifo());
        let unread = || rustix::io::ioctl_fionread(stream).is_ok_and(|bytes| bytes > 0);
        while is_pipe && unread() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
