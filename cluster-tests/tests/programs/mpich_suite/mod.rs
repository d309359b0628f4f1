//! MPICH's test suite, in C and in Fortran.
//!
//! `SUITE_TRANSPORT` sets `WEFT_TRANSPORT`, `SUITE_LIST` names another of the suite's lists, and `SUITE_ONLY` keeps
//! the programs whose paths start with one of its words.

mod build;
mod list;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, thread};

use weft_cluster_tests::Job;

use self::list::Entry;
use crate::LoaderLog;

/// The lists of programs that may fail, for C and for Fortran.
const EXCEPTIONS: [&str; 2] =
    [include_str!("exceptions.txt"), include_str!("fortran_exceptions.txt")];
const MOST_EXCEPTIONS: usize = 20;
/// These test MPICH's own insides: its variables for choosing NICs, and its QMPI.
const LEFT_OUT: [&str; 3] = ["impls/", "mpi_t/mpit_isendirecv", "mpi_t/qmpi_test"];
/// The longest that the suite gives any program, since the tests' weft is not fully optimized.
const TIME_LIMIT_SECONDS: u64 = 600;
/// The exit code of a job that was ended at its time limit.
const TIMED_OUT: i32 = 124;
/// The spawn tests need more slots than they have ranks.
const UNIVERSE_SIZE: &str = "16";
/// Two jobs can run at once, since many programs sleep or have only one rank.
const JOBS_AT_ONCE: usize = 2;
const SLOW: Duration = Duration::from_secs(10);

/// Runs `entry` from the suite at `root`, and returns what went wrong, if anything did.
fn failure_of(entry: &Entry, root: &Path, is_for_mpich: bool) -> Option<String> {
    let program = root.join(&entry.program);
    if !program.exists() {
        return Some("it does not build".into());
    }
    let own_limit = entry.values("timeLimit").next().filter(|_| entry.must_fail());
    let own_limit = own_limit.map(|it| it.parse().unwrap());
    let (seconds, folder) = (own_limit.unwrap_or(TIME_LIMIT_SECONDS), program.parent().unwrap());
    let job = Job::new(&program).args(entry.values("arg")).ranks(entry.ranks);
    let options = [
        "-usize",
        UNIVERSE_SIZE,
        "-wdir",
        folder.to_str().unwrap(),
        "--timeout",
        &seconds.to_string(),
    ];
    let job = job.options(&options).limit(Duration::from_secs(seconds + 60));
    let job = job.env("WEFT_TRANSPORT", env::var("SUITE_TRANSPORT").unwrap_or_default());
    let variables = entry.values("env").filter_map(|it| it.split_once('='));
    let job = variables.fold(job, |job, (name, value)| job.env(name, value));

    let outcome = match is_for_mpich {
        true => {
            let log = LoaderLog::new();
            let outcome = log.watch(job).run();
            log.assert_only_weft(entry.ranks);
            outcome
        }
        false => job.run(),
    };
    let has_passed = match (entry.must_fail(), outcome.status.code()) {
        // One program is meant to run until its time limit.
        (true, Some(TIMED_OUT)) => own_limit.is_some(),
        (true, code) => code != Some(0),
        (false, code) => {
            let says_so = outcome.stdout.trim().eq_ignore_ascii_case("no errors");
            code == Some(0) && says_so && outcome.stderr.is_empty()
        }
    };
    (!has_passed).then(|| outcome.to_string().chars().take(2000).collect())
}

/// The programs that are listed. The lines that are indented give the reasons.
fn listed_in(text: &'static str) -> BTreeSet<&'static str> {
    let is_list = |line: &&str| line.starts_with(|it: char| it.is_ascii_alphabetic());
    text.lines().filter(is_list).flat_map(str::split_whitespace).collect()
}

fn chosen_entries(root: &Path) -> Vec<Entry> {
    let (list, only) = (env::var("SUITE_LIST"), env::var("SUITE_ONLY").unwrap_or_default());
    let mut entries = list::entries(root, Path::new(""), list.as_deref().unwrap_or(list::MAIN));
    entries.retain(|it| {
        only.is_empty() || only.split_whitespace().any(|start| it.program.starts_with(start))
    });
    entries.retain(|it| !LEFT_OUT.iter().any(|folder| it.program.starts_with(folder)));
    assert!(!entries.is_empty(), "no program is chosen");
    entries
}

#[test]
fn every_program_passes_but_for_the_exceptions() {
    assert!(EXCEPTIONS.iter().all(|it| listed_in(it).len() <= MOST_EXCEPTIONS));
    let exceptions = BTreeSet::from_iter(EXCEPTIONS.into_iter().flat_map(listed_in));
    let for_weft = build::for_weft();
    let entries = chosen_entries(&for_weft);
    build::make(&for_weft, &entries);

    // The programs of a folder share the names of their files and services, so they run in turn.
    let folders = Mutex::new(entries.chunk_by(|a, b| a.folder() == b.folder()));
    let failures = Mutex::new(Vec::new());
    let run_folders = || {
        for entry in std::iter::from_fn(|| folders.lock().unwrap().next()).flatten() {
            let (program, start) = (entry.program.as_str(), Instant::now());
            let is_for_mpich = build::FOR_MPICH.contains(&program);
            let failure = failure_of(
                entry,
                if is_for_mpich { build::for_mpich() } else { &for_weft },
                is_for_mpich,
            );
            if start.elapsed() > SLOW {
                println!("{program} on {} ranks took {:.0?}", entry.ranks, start.elapsed());
            }
            failures.lock().unwrap().extend(failure.map(|why| (program, why)));
        }
    };
    thread::scope(|scope| (0..JOBS_AT_ONCE).for_each(|_| _ = scope.spawn(run_folders)));

    let failures = failures.into_inner().unwrap();
    // Some exceptions pass now and then, depending on the transport or on an uninitialized variable.
    let failed = BTreeSet::from_iter(failures.iter().map(|(program, _)| program));
    println!(
        "{} of {} runs passed, all but {failed:?}",
        entries.len() - failures.len(),
        entries.len()
    );
    let unexpected = failures.iter().filter(|(program, _)| !exceptions.contains(program));
    let unexpected =
        String::from_iter(unexpected.map(|(program, why)| format!("{program}: {why}\n")));
    assert!(unexpected.is_empty(), "{unexpected}");
}

/// The suite's own driver wants these jobs to fail and to print nothing else. A recovered job of weft's exits with 0,
/// and names the rank that it has lost.
#[test]
fn programs_that_lose_a_rank_find_no_errors() {
    // MPICH lists these as failing too. The first gathers with counts that differ, and the second checks the result
    // of the very allreduce that has failed.
    const ERRONEOUS: [&str; 2] = ["ft/gather", "ft/revoke_shrink"];
    // These end by a reduction on the damaged world, and print its undefined result. Their exit codes have their verdicts.
    const UNREADABLE: [&str; 2] = ["ft/agree", "ft/bcast"];
    let root = build::for_mpich();
    let mut entries = list::all_in(root, Path::new("ft"), list::MAIN);
    entries.retain(|it| !ERRONEOUS.contains(&&*it.program));
    assert!(entries.len() >= 20, "{entries:?}");
    for entry in entries {
        let job = Job::new(root.join(&entry.program)).ranks(entry.ranks);
        let log = LoaderLog::new();
        let outcome = log.watch(job.options(&Vec::from_iter(entry.values("mpiexecarg")))).run();
        // The ranks that are lost never finalize.
        log.assert_only_weft((!entry.must_fail()).into());
        match entry.must_fail() {
            true => assert_eq!(outcome.status.code(), Some(1), "{outcome}"),
            false if UNREADABLE.contains(&&*entry.program) => _ = outcome.assert_success(),
            false => assert!(outcome.stdout.trim().eq_ignore_ascii_case("no errors"), "{outcome}"),
        }
    }
}
