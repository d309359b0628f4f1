//! The `weft` command, as a user runs it.

mod bench;
mod info;
mod tune;

use weft_cluster_tests::{Job, Launcher};

const WEFT: &str = env!("CARGO_BIN_EXE_weft");

fn weft(line: &str) -> Job {
    Job::new(WEFT).args(line.split(' ')).launcher(Launcher::Alone)
}
