//! The process's side, under real managers. Each test starts its own binary again as the ranks.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use weft_pmi::{Error, Manager, started_by_a_manager};

const MANAGERS: [&str; 3] = ["weft run", "mpiexec.hydra", "mpiexec.hydra -pmi-port"];

/// Runs the calling test again, at the end of the words of `command`.
fn rerun(command: &str) -> Output {
    rerun_with_input(command, Stdio::null())
}

fn rerun_with_input(command: &str, input: impl Into<Stdio>) -> Output {
    let locate = |word| if word == "weft" { env!("CARGO_BIN_EXE_weft") } else { word };
    Command::new("timeout")
        .args(["-k", "5", "60"])
        .args(command.split_whitespace().map(locate))
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap(), "--nocapture"])
        .env("RERUN", "1")
        .stdin(input)
        .output()
        .unwrap()
}

fn is_rerun() -> bool {
    std::env::var_os("RERUN").is_some()
}

/// The standard output of a rerun that must succeed.
fn passes(command: &str) -> String {
    let output = rerun(command);
    assert!(output.status.success(), "{command}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn on_ranks(ranks: u32, body: impl FnOnce(&Manager)) {
    if is_rerun() {
        let manager = Manager::from_env().unwrap();
        assert_eq!(manager.size(), ranks);
        body(&manager);
        manager.finalize().unwrap();
        return println!("rank is done");
    }
    for manager in MANAGERS {
        let output = passes(&format!("{manager} -n {ranks}"));
        assert_eq!(output.matches("rank is done").count(), ranks as usize, "{manager}");
    }
}

fn exchange_values(manager: &Manager) {
    let value = |rank: u32, length: usize| {
        let mut bytes = vec![0; length];
        fastrand::Rng::with_seed(rank.into()).fill(&mut bytes);
        bytes
    };
    // Those around 720 end on either side of a piece's edge.
    let lengths = || [0, 1, 20_000].into_iter().chain(690..750);
    for length in lengths() {
        manager.put(&format!("v{length}"), &value(manager.rank(), length)).unwrap();
    }
    manager.fence(|| ()).unwrap();
    for rank in 0..manager.size() {
        for length in lengths() {
            assert_eq!(manager.get(rank, &format!("v{length}")).unwrap(), value(rank, length));
        }
    }
    assert_eq!(manager.get(0, "other"), Err(Error::Absent { rank: 0, key: "other".into() }));
    assert_eq!(manager.put("two words", b""), Err(Error::Key("two words".into())));
}

#[test]
fn program_started_alone_is_a_job_of_one() {
    let manager = Manager::from_env().unwrap();
    assert!(!started_by_a_manager() && !manager.is_oversubscribed());
    assert_eq!((manager.rank(), manager.size(), manager.hosts().host_count()), (0, 1, 1));
    exchange_values(&manager);
}

#[test]
fn values_of_any_length_reach_every_rank() {
    on_ranks(3, |manager| {
        assert_eq!(manager.hosts().ranks_on(0).collect::<Vec<_>>(), [0, 1, 2]);
        exchange_values(manager);
    });
}

#[test]
fn values_cross_a_tree_of_hosts_and_a_second_program_gets_its_own() {
    if is_rerun() {
        let (manager, turn) = (Manager::from_env().unwrap(), std::env::var("TURN").unwrap());
        manager.put("turn", turn.as_bytes()).unwrap();
        exchange_values(&manager);
        (0..5).for_each(|rank| assert_eq!(manager.get(rank, "turn").unwrap(), turn.as_bytes()));
        manager.finalize().unwrap();
        return println!("rank is done");
    }
    let script = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&script, r#"TURN=1 "$@" && TURN=2 "$@""#).unwrap();
    let hosts = "weft run -launcher fork -branch-count 1 -H a,b,c -n 5";
    let output = passes(&format!("{hosts} sh {}", script.path().display()));
    assert_eq!(output.matches("rank is done").count(), 10);
}

#[test]
fn fence_calls_idle_which_may_get() {
    on_ranks(2, |manager| {
        manager.put("address", b"here").unwrap();
        let signal = std::env::temp_dir().join(format!("weft-idle-{}", std::process::id()));
        manager.put("signal", signal.to_str().unwrap().as_bytes()).unwrap();
        manager.fence(|| ()).unwrap();
        if manager.rank() == 0 {
            let mut signal = Some(signal);
            let idle = || {
                assert_eq!(manager.get(1, "address").unwrap(), b"here");
                signal.take().inspect(|path| std::fs::write(path, "").unwrap());
            };
            manager.fence(idle).unwrap();
        } else {
            // Rank 1 joins only once rank 0 has been idle.
            let signal = String::from_utf8(manager.get(0, "signal").unwrap()).unwrap();
            while std::fs::remove_file(&signal).is_err() {
                std::thread::sleep(Duration::from_millis(5));
            }
            manager.fence(|| ()).unwrap();
        }
    });
}

#[test]
fn link_is_taken_once_and_a_child_is_a_job_of_one() {
    if std::env::var_os("CHILD").is_some() {
        let manager = Manager::from_env().unwrap();
        assert_eq!((manager.rank(), manager.size()), (0, 1));
        return manager.finalize().unwrap();
    }
    on_ranks(2, |manager| {
        assert!(started_by_a_manager());
        assert_eq!(Manager::from_env().err(), Some(Error::JoinedTwice));
        passes("env CHILD=1");
        passes("env CHILD=1 SLURM_STEP_NUM_TASKS=2");
        let in_a_new_step = rerun("env CHILD=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_ID=977");
        assert!(String::from_utf8_lossy(&in_a_new_step.stderr).contains("NoPmi(2)"));
        manager.fence(|| ()).unwrap();
    });
}

#[test]
fn abort_ends_the_job_while_another_thread_is_in_a_fence() {
    if is_rerun() {
        let manager = Manager::from_env().unwrap();
        let (entered, inside) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            if manager.rank() == 1 {
                scope.spawn(|| manager.fence(|| entered.send(()).unwrap()));
            }
            inside.recv().unwrap();
            eprintln!("last words");
            manager.abort(std::env::var("CODE").unwrap().parse().unwrap())
        })
    }
    for manager in MANAGERS {
        for (code, status) in [(7, 7), (256, 1), (-1, 255)] {
            let output = rerun(&format!("env CODE={code} {manager} -n 2"));
            assert_eq!(output.status.code(), Some(status), "{manager}: {output:?}");
            assert!(String::from_utf8_lossy(&output.stderr).contains("last words"), "{manager}");
        }
    }
}

#[test]
fn oversubscription_counts_the_cpus_of_all_ranks_together() {
    let allowed = || weft_topology::CpuSet::of_this_thread().unwrap();
    if is_rerun() {
        let before = allowed();
        let manager = Manager::from_env().unwrap();
        assert_eq!(allowed(), before);
        println!("oversubscribed={}", manager.is_oversubscribed());
        return manager.finalize().unwrap();
    }
    let cpus: Vec<usize> = allowed().iter().take(2).collect();
    let (a, b) = (cpus[0], cpus[cpus.len() - 1]);
    let only_one = std::thread::available_parallelism().unwrap().get() == 1;
    let hydra = format!("taskset -c {a},{b} mpiexec.hydra");
    let step_on_one_cpu = "env SLURM_STEP_NUM_TASKS=2 SLURM_CPUS_ON_NODE=1";
    for (command, oversubscribed) in [
        (format!("taskset -c {a},{b} weft run -n 2"), only_one),
        (format!("taskset -c {a},{b} weft run -n 3"), true),
        (format!("taskset -c {a} weft run -n 2"), true),
        (format!("{hydra} -n 2"), only_one),
        (format!("{hydra} -n 3"), true),
        (format!("{hydra} -n 2 -bind-to user:{a},{b}"), only_one),
        (format!("{hydra} -n 2 -bind-to user:{a},{b} timeout 60"), only_one),
        (format!("{hydra} -n 3 -bind-to user:{a},{b}"), true),
        (format!("{hydra} -n 2 -bind-to user:{a},{a} {step_on_one_cpu}"), true),
        (format!("taskset -c {a} mpiexec.hydra -n 2"), true),
    ] {
        let output = passes(&command);
        assert!(output.contains(&format!("oversubscribed={oversubscribed}")), "{command}");
        assert!(!output.contains(&format!("oversubscribed={}", !oversubscribed)), "{command}");
    }
}

#[test]
fn broken_environment_is_an_error_not_a_job_of_one() {
    if is_rerun() {
        return println!("{}", Manager::from_env().err().unwrap());
    }
    for (variables, message) in [
        ("PMI_FD=900 PMI_RANK=0 PMI_SIZE=2", "PMI_FD=900: that descriptor is closed"),
        ("PMI_FD=1 PMI_RANK=0 PMI_SIZE=2", "not an inherited socket"),
        ("PMI_FD=-1 PMI_RANK=0 PMI_SIZE=2", "PMI_FD=\"-1\" is not a whole number"),
        ("PMI_FD=900 PMI_RANK=0", "PMI_SIZE=\"\" is not a whole number"),
        ("PMI_PORT=no-port PMI_ID=0", "through PMI_PORT=no-port"),
        ("SLURM_STEP_NUM_TASKS=8 PMI_RANK=3 PMI_SIZE=8", "srun has started 8 tasks with no PMI"),
        ("SLURM_STEP_NUM_TASKS=8 PMIX_RANK=3", "srun has started 8 tasks with no PMI"),
        ("PMI_RANK=3 PMI_SIZE=8", "PMI_SIZE says that 8 tasks were started"),
    ] {
        let output = passes(&format!("env {variables}"));
        assert!(output.contains(message), "{output}");
    }
}

#[test]
fn fence_fails_when_a_rank_has_exited_without_joining() {
    if is_rerun() {
        if std::env::var("PMI_RANK").unwrap() != "1" {
            Manager::from_env().unwrap().fence(|| ()).unwrap();
        }
        return;
    }
    let output = rerun("weft run -n 3");
    assert_eq!(output.status.code(), Some(101), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("rank 1 has exited"), "{output:?}");
}

fn print_hosts() {
    let manager = Manager::from_env().unwrap();
    let hosts: Vec<u32> = (0..manager.size()).map(|rank| manager.hosts().host_of(rank)).collect();
    println!("hosts {hosts:?}");
    manager.finalize().unwrap();
}

#[test]
fn hosts_are_those_that_hydra_chose() {
    if is_rerun() {
        return print_hosts();
    }
    let output = passes("mpiexec.hydra -launcher fork -hosts 127.0.0.1:2,127.0.0.2:1 -n 5");
    assert_eq!(output.matches("hosts [0, 0, 1, 0, 0]").count(), 5, "{output}");
}

#[test]
fn hosts_are_told_by_name_if_the_manager_has_no_mapping() {
    if is_rerun() {
        return print_hosts();
    }
    let (mut manager, rank) = UnixStream::pair().unwrap();
    let replies = [
        "response_to_init rc=0",
        "maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
        "my_kvsname kvsname=job",
        "get_result rc=0 value=",
        "put_result",
        "barrier_out",
        // The names "b", "a" and "b".
        "get_result value=.Yg",
        "get_result value=.YQ",
        "get_result value=.Yg",
        "put_result",
        "barrier_out",
        // What rank 0 must have put.
        "get_result value=.KHZlY3RvciwoMCwyLDEpKQ",
        "finalize_ack",
    ];
    let script = std::thread::spawn(move || {
        for reply in replies {
            // As under SLURM, one read must bring one whole request.
            let mut request = [0; 1024];
            let length = manager.read(&mut request).unwrap();
            assert_eq!(request.iter().position(|&byte| byte == b'\n'), length.checked_sub(1));
            let is_the_map = request.starts_with(b"cmd=put kvsname=job key=_hosts");
            assert!(!is_the_map || request[..length].ends_with(b"value=.KHZlY3RvciwoMCwyLDEpKQ\n"));
            writeln!(manager, "cmd={reply}").unwrap();
        }
    });
    let output = rerun_with_input("env PMI_FD=0 PMI_RANK=0 PMI_SIZE=3", OwnedFd::from(rank));
    assert!(String::from_utf8_lossy(&output.stdout).contains("hosts [0, 1, 0]"), "{output:?}");
    script.join().unwrap();
}
