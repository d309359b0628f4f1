//! What the launcher holds, sends and receives for thousands of hosts, all of which are this one.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::Instant;

use weft_pmi::Manager;

const SIZES: [usize; 2] = [500, 2000];
const ADDRESS_BYTES: usize = 600;

/// A mock of ssh. It keeps a copy of all that the launcher itself sends and receives.
const SSH: &str = r#"#!/bin/bash
[ -z "$IS_BELOW" ] || exec sh -c "exec ${!#}"
tee "traffic/$$.down" | IS_BELOW=1 sh -c "exec ${!#}" | tee "traffic/$$.up"
"#;

#[derive(Debug)]
struct Counts {
    descriptors: usize,
    sent_bytes: usize,
    received_bytes: usize,
}

/// Runs a rank on each of `hosts` hosts. Each must print `ready`, and then wait for a shared lock on `gate`.
fn run(hosts: usize, rank: &[&str]) -> Counts {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("ssh"), SSH).unwrap();
    fs::set_permissions(path("ssh"), PermissionsExt::from_mode(0o755)).unwrap();
    fs::write(path("hosts"), String::from_iter((0..hosts).map(|it| format!("node{it:04}\n"))))
        .unwrap();
    fs::create_dir(path("traffic")).unwrap();
    let gate = File::create(path("gate")).unwrap();
    gate.lock().unwrap();

    let mut launcher = Command::new("prlimit");
    launcher.args([
        "--nofile=1024:1024",
        env!("CARGO_BIN_EXE_weft"),
        "run",
        "--timeout=600",
        "-f",
        "hosts",
    ]);
    launcher.args(rank).current_dir(&folder).stdin(Stdio::null()).stdout(Stdio::piped());
    launcher.env_clear().envs([("PATH", "/usr/bin:/bin"), ("WEFT_SSH", "./ssh")]);
    let start = Instant::now();
    let mut launcher = launcher.spawn().unwrap();
    let mut lines = BufReader::new(launcher.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.by_ref().filter(|line| line == "ready").take(hosts).count(), hosts);
    let descriptors = fs::read_dir(format!("/proc/{}/fd", launcher.id())).unwrap().count();
    gate.unlock().unwrap();
    assert_eq!(Vec::from_iter(lines), [""; 0]);
    assert!(launcher.wait().unwrap().success());

    let bytes = |direction| {
        let files = fs::read_dir(path("traffic")).unwrap().map(|it| it.unwrap().path());
        let files = files.filter(|it| it.extension().unwrap() == direction);
        files.map(|it| it.metadata().unwrap().len() as usize).sum()
    };
    let counts = Counts { descriptors, sent_bytes: bytes("down"), received_bytes: bytes("up") };
    println!("{hosts} hosts, {:.1?}: {counts:?}", start.elapsed());
    counts
}

/// A further host may cost the launcher its name, its line of output, and the request for more output.
fn assert_bounded(rank: &[&str]) {
    let [few, many] = SIZES.map(|hosts| run(hosts, rank));
    let more_hosts = SIZES[1] - SIZES[0];
    assert!(many.descriptors == few.descriptors && many.descriptors < 256);
    assert!(many.sent_bytes < few.sent_bytes + 40 * more_hosts);
    assert!(many.received_bytes < few.received_bytes + 20 * more_hosts);
}

#[test]
fn plain_command_runs_on_2000_hosts_with_1024_descriptors() {
    assert_bounded(&["sh", "-c", "echo ready; exec flock --shared gate true"]);
}

#[test]
fn addresses_of_neighbours_and_of_rank_zero_cost_the_launcher_nothing_for_each_host() {
    if std::env::var_os("PMI_FD").is_some() {
        fetch_addresses();
    }
    // The test harness prints before the rank's own code runs.
    let (program, thread) = (std::env::current_exe().unwrap(), std::thread::current());
    let line = r#"exec "$0" --exact "$1" --nocapture 2>&1 >/dev/null"#;
    assert_bounded(&["sh", "-c", line, program.to_str().unwrap(), thread.name().unwrap()]);
}

fn fetch_addresses() -> ! {
    let manager = Manager::from_env().unwrap();
    let (rank, size) = (manager.rank(), manager.size());
    let address = |rank: u32| rank.to_le_bytes().repeat(ADDRESS_BYTES / 4);
    manager.put("address", &address(rank)).unwrap();
    manager.fence(|| ()).unwrap();
    for peer in [0, (rank + 1) % size, (rank + size - 1) % size] {
        assert_eq!(manager.get(peer, "address").unwrap(), address(peer));
    }
    std::io::Write::write_all(&mut std::io::stderr(), b"ready\n").unwrap();
    File::open("gate").unwrap().lock_shared().unwrap();
    manager.finalize().unwrap();
    std::process::exit(0)
}
