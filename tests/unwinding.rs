//! No panic unwinds through the engine. The tests have a program to themselves, since a subscriber
//! belongs to a whole process.

use std::cell::RefCell;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, io, panic};

use rustix::process::{Resource, Rlimit, Signal, setrlimit};
use weft::{Comm, with_ranks};
use weft_job::Job;
use weft_settings::Settings;

thread_local! {
    static WORLD: RefCell<Option<Comm>> = const { RefCell::new(None) };
}

/// Runs `case` in a process of its own, as the test `name`. That process exits when `case` returns.
fn apart(name: &str, case: impl FnOnce()) -> std::process::Output {
    if env::var_os("IS_APART").is_some() {
        setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
        case();
        std::process::exit(0);
    }
    let mut test = Command::new(env::current_exe().unwrap());
    test.args(["--exact", name, "--nocapture"]).env("IS_APART", "1").output().unwrap()
}

fn assert_succeeds_apart(name: &str, case: impl FnOnce()) {
    let output = apart(name, case);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn on_every_event(act: fn()) {
    let writer = move || {
        act();
        io::sink()
    };
    tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(writer).init();
}

#[test]
fn a_subscriber_that_panics_spoils_no_message() {
    static EVENTS: AtomicUsize = AtomicUsize::new(0);
    assert_succeeds_apart("a_subscriber_that_panics_spoils_no_message", || {
        on_every_event(|| panic!("event {}", EVENTS.fetch_add(1, Relaxed)));
        let ranks = with_ranks(2, |world| {
            // The first send to a peer is queued, and then its route is made and logged.
            let sending = world.isend(world.next_rank(), vec![world.rank(); 100_000])?;
            assert!(world.recv::<Vec<usize>>(world.prev_rank())? == [world.prev_rank(); 100_000]);
            sending.wait().map(drop)
        });
        ranks.unwrap();
        assert!(EVENTS.load(Relaxed) >= 2);
    });
}

/// The monitor thread logs in this way, in a program that has not asked for events to be queued.
#[test]
fn a_subscriber_that_panics_ends_no_thread() {
    static EVENTS: AtomicUsize = AtomicUsize::new(0);
    assert_succeeds_apart("a_subscriber_that_panics_ends_no_thread", || {
        on_every_event(|| panic!("event {}", EVENTS.fetch_add(1, Relaxed)));
        std::thread::spawn(|| weft_log::warn!("a peer is lost")).join().unwrap();
        assert_eq!(EVENTS.load(Relaxed), 1);
    });
}

#[test]
fn a_subscriber_may_call_weft() {
    assert_succeeds_apart("a_subscriber_may_call_weft", || {
        on_every_event(|| WORLD.take().iter().for_each(|it| it.send((0, 1), &7_u8).unwrap()));
        let ranks = with_ranks(1, |world| {
            WORLD.set(Some(world.clone()));
            world.send(0, &1_u8)?;
            assert!(WORLD.take().is_none(), "the event has come by the end of its call");
            Ok((world.recv::<u8>(0)?, world.recv::<u8>((0, 1))?))
        });
        assert_eq!(ranks.unwrap(), [(1, 7)]);
    });
}

#[test]
fn a_subscriber_that_calls_init_during_init_does_not_hang() {
    static EVENTS: AtomicUsize = AtomicUsize::new(0);
    assert_succeeds_apart("a_subscriber_that_calls_init_during_init_does_not_hang", || {
        // SAFETY: this process has one test, and no other thread reads the environment.
        unsafe { env::set_var("WEFT_MISSPELT", "1") };
        on_every_event(|| _ = EVENTS.fetch_add(usize::from(weft::init().is_err()), Relaxed));
        assert_eq!(weft::init().unwrap().size(), 1);
        assert!(EVENTS.load(Relaxed) > 0);
    });
}

#[test]
fn a_panic_of_the_library_ends_the_process() {
    let output = apart("a_panic_of_the_library_ends_the_process", || {
        let fail = |job: &Job| {
            job.runtime()
                .wait_until(weft_comm::WorkerSet::DEFAULT, |_| -> Option<weft::Result<()>> {
                    panic!("a bug")
                })
        };
        _ = panic::catch_unwind(|| Job::in_process(1, &Settings::default(), fail));
    });
    assert_eq!(output.status.signal(), Some(Signal::ABORT.as_raw()));
    assert!(String::from_utf8_lossy(&output.stderr).contains("a bug"));
}
