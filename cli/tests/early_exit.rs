//! Rust ranks that end before their peers. Each test starts its own binary again as the ranks.

use std::env;
use std::process::{Command, exit};

#[test]
fn peer_of_a_rank_that_has_left_names_that_rank() {
    if let Some(flag) = env::var_os("EARLY_EXIT_LOCK") {
        return run_as_a_rank(flag.as_ref());
    }
    for _ in 0..3 {
        let folder = tempfile::tempdir().unwrap();
        let output = Command::new("timeout")
            .args(["-k", "5", "60", env!("CARGO_BIN_EXE_weft"), "run", "-n", "2"])
            .arg(env::current_exe().unwrap())
            .args(["--nocapture", "peer_of_a_rank"])
            .env("EARLY_EXIT_LOCK", folder.path().join("lock"))
            .env("WEFT_GRACE", "30")
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        let report = said.lines().find(|it| it.starts_with("the send failed")).expect(&said);
        assert!(report.contains("ProcAborted") && report.contains("rank 1"), "{said}");
        assert!(!said.contains("attach") && output.status.code() == Some(3), "{said}");
    }
}

/// Rank 1 holds a lock until it has ended, and rank 0 then sends to it for the first time.
fn run_as_a_rank(path: &std::path::Path) {
    let file = std::fs::File::create(path).unwrap();
    if env::var("PMI_RANK").unwrap() == "1" {
        file.lock().unwrap();
        weft::init().unwrap();
        exit(3);
    }
    let world = weft::init().unwrap();
    file.lock().unwrap();
    let error = world.send(1, &7_u32).and_then(|()| world.recv::<u32>(1)).unwrap_err();
    eprintln!("the send failed with {:?}: {error}", error.class());
    exit(3);
}

#[test]
fn rank_with_no_session_open_may_exec_and_its_dropped_send_arrives() {
    if env::var_os("EARLY_EXIT_SESSIONS").is_some() {
        return use_sessions_as_a_rank().unwrap();
    }
    let output = Command::new("timeout")
        .args(["-k", "5", "60", env!("CARGO_BIN_EXE_weft"), "run", "-n", "2"])
        .arg(env::current_exe().unwrap())
        .args(["--nocapture", "rank_with_no_session_open"])
        .env("EARLY_EXIT_SESSIONS", "on")
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("received 4194304 sevens"),
        "{output:?}"
    );
}

/// Both ranks open a session twice. In the second, rank 1 drops a long send, and then replaces itself.
fn use_sessions_as_a_rank() -> weft::Result<()> {
    let open = || {
        let session = weft::Session::new()?;
        let comm = session.communicator(&session.group(weft::ProcessSet::World), "test")?;
        weft::Result::Ok((session, comm))
    };
    let (session, comm) = open()?;
    let rank = comm.barrier().map(|()| comm.rank())?;
    drop(comm);
    session.finalize()?;

    let (session, comm) = open()?;
    if rank == 1 {
        drop(comm.isend((0, 1), vec![7_u8; 4 << 20])?);
        comm.send((0, 2), &0_u8)?;
    } else {
        comm.recv::<u8>((1, 2))?;
        let sevens = comm.recv::<Vec<u8>>((1, 1))?.iter().filter(|&&it| it == 7).count();
        eprintln!("received {sevens} sevens");
    }
    drop(comm);
    session.finalize()?;
    if rank == 1 {
        panic!("{}", std::os::unix::process::CommandExt::exec(&mut Command::new("true")));
    }
    Ok(())
}
