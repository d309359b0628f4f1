//! The command line, the ranks' surroundings and programs that cannot start.

use weft_topology::Topology;

use crate::{job, shell};

#[test]
fn each_rank_knows_its_place() {
    assert_eq!(job(3, "echo $PMI_RANK of $PMI_SIZE").lines(), ["0 of 3", "1 of 3", "2 of 3"]);
}

#[test]
fn options_have_their_usual_spellings_and_stop_at_the_program() {
    for launcher in [r#""$WEFT" run"#, "./mpiexec", "./mpirun"] {
        for option in ["-n 2", "-np 2", "--np 2", "--n 2", "-n2", "-np=2", "-np 2 --"] {
            let links = r#"ln -s "$WEFT" mpiexec; ln -s "$WEFT" mpirun"#;
            let line = format!("{links}; {launcher} {option} echo x -np 3 --help -- '$a  b'");
            assert_eq!(shell(&line, "").lines(), ["x -np 3 --help -- $a  b"; 2], "{line}");
        }
    }
}

#[test]
fn bad_command_line_starts_nothing() {
    for (words, message) in [
        ("-n 0 echo", "from 1 up"),
        ("-np -1 echo", "from 1 up"),
        ("-np echo hello", "from 1 up"),
        ("-n 2", "<PROGRAM>"),
        ("-hurry echo", "'--hurry'"),
        ("-n 1 echo a : -n 1", "PROGRAM"),
        ("--map-by moon true", "ppr:N:node"),
        ("-H -oProxyCommand=x true", "is not a host's name"),
        ("-f missing true", "the host file missing cannot be read"),
    ] {
        let outcome = shell(&format!(r#""$WEFT" run {words}"#), "");
        assert_eq!((outcome.code, &*outcome.out), (2, ""), "{words}");
        assert!(outcome.err.contains(message), "{words}: {}", outcome.err);
    }
}

#[test]
fn bad_setting_is_told_once_and_a_misspelt_one_is_left_to_the_library() {
    let outcome = shell(r#"WEFT_TRANSPORT=tcp "$WEFT" run -n 4 echo ran"#, "");
    outcome.assert_failed(1, "WEFT_TRANSPORT=\"tcp\" is not a good value");
    assert_eq!(outcome.out, "");
    assert_eq!(shell(r#"WEFT_BNID=off "$WEFT" run -n 1 echo ran"#, "").lines(), ["ran"]);
}

#[test]
fn program_that_cannot_start_is_one_message() {
    for (preparation, code, message) in [
        (":", 127, "no such program"),
        ("touch program", 126, "not an executable file"),
        (r"printf '#!/bin/sh\r\n' > program; chmod +x program", 127, "Windows line end"),
    ] {
        for name in ["program", "./program"] {
            let line = format!(r#"{preparation}; PATH=/bin "$WEFT" run -n 50 {name}"#);
            shell(&line, "").assert_failed(code, message);
        }
    }
}

#[test]
fn program_is_found_in_the_working_directory() {
    let line = r#"printf '#!/bin/sh\necho ran' > a.out; chmod +x a.out; "$WEFT" run -n 2 a.out"#;
    assert_eq!(shell(line, "").lines(), ["ran"; 2]);
}

#[test]
fn many_ranks_start_under_a_low_limit_on_open_files_and_keep_it() {
    let line = r#"ulimit -Sn 64; "$WEFT" run -n 128 bash -c "$RANK""#;
    let outcome = shell(line, "init; pmi barrier_in; pmi finalize; ulimit -Sn");
    assert_eq!(outcome.lines(), ["64"; 128]);
    shell(r#"ulimit -n 64; "$WEFT" run -n 128 true"#, "").assert_failed(1, "raise `ulimit -Hn`");
}

#[test]
fn ranks_inherit_descriptors_but_none_of_the_launchers_own() {
    let list = "ls /proc/self/fd 7< /dev/null";
    let before = shell(list, "").lines().len();
    let after = shell(&format!(r#""$WEFT" run -n 3 {list}"#), "");
    assert_eq!(after.lines().len(), 3 * (before + 2), "only two sockets are new");
    assert_eq!(after.lines().iter().filter(|&&number| number == "7").count(), 3);
}

#[test]
fn job_can_start_a_job() {
    let outcome = job(2, r#""$WEFT" run -n 2 sh -c "echo $PMI_RANK.\$PMI_RANK""#);
    assert_eq!(outcome.lines(), ["0.0", "0.1", "1.0", "1.1"]);
}

#[test]
fn ranks_are_bound_while_there_are_cpus_for_them() {
    let Topology { cpus, cores, .. } = Topology::load().unwrap();
    let usable = std::thread::available_parallelism().unwrap().get();
    assert_eq!(shell(r#""$WEFT" run echo"#, "").lines().len(), cores.min(usable));

    let cpus: Vec<String> = cpus.iter().take(usable.min(2)).map(usize::to_string).collect();
    let allowed = |prefix: &str| {
        let show = "awk '/^Cpus_allowed_list/ { print $2 }' /proc/self/status";
        let outcome = shell(&format!("taskset -c {} env {prefix} {show}", cpus.join(",")), "");
        outcome.lines().into_iter().map(String::from).collect::<Vec<_>>()
    };
    let (all, count) = (allowed("").remove(0), cpus.len());
    let mut each_its_own = cpus.clone();
    each_its_own.sort();
    assert_eq!(allowed(&format!(r#""$WEFT" run -n {count}"#)), each_its_own);
    assert_eq!(allowed(r#""$WEFT" run -n 1"#), [&*all]);
    assert_eq!(allowed(r#""$WEFT" run -n 3"#), [&*all; 3]);
    assert_eq!(allowed(r#"WEFT_BIND=off "$WEFT" run -n 2"#), [&*all; 2]);
}
