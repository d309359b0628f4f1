//! The options that people's scripts hold, in Open MPI's and Hydra's spellings.

use super::Run;

/// The sorted lines of a command that succeeds.
#[track_caller]
fn lines(line: &str, script: &str) -> Vec<String> {
    let outcome = Run::shell(line, script).finish();
    assert_eq!(outcome.code, 0, "{line}: {}", outcome.err);
    let mut lines: Vec<_> = outcome.out.lines().map(String::from).collect();
    lines.sort();
    lines
}

#[test]
fn each_spelling_of_the_hosts_gives_their_slots() {
    for options in [
        "-host localhost:3",
        "-hosts localhost,localhost:2",
        "-H localhost -H localhost:2",
        "--hostfile hosts",
        "-machinefile hosts",
        "-f hosts",
        "-ppn 3",
        "-N 3 -H localhost:9",
        "--map-by ppr:3:node",
        "-np 3 --oversubscribe --allow-run-as-root --map-by slot:OVERSUBSCRIBE",
    ] {
        let line =
            format!(r#"echo 'localhost slots=3' >hosts; "$WEFT" run {options} printenv PMI_SIZE"#);
        assert_eq!(lines(&line, ""), ["3"; 3], "{options}");
    }
}

#[test]
fn each_program_has_its_own_ranks_number_variables_and_directory() {
    let script = r#"init; pmi get_appnum; echo "$PMI_RANK $PMI_SIZE ${reply##*=} $A $B $C $PWD"; pmi finalize"#;
    let line = r#"A=a "$WEFT" run -genv C -c -x A -env B b=1 -n 1 -wdir /usr bash -c "$RANK" : \
                  -x A=x -env B=2 -np 2 -wdir / bash -c "$RANK""#;
    assert_eq!(lines(line, script), ["0 3 0 a b=1 -c /usr", "1 3 1 x 2 -c /", "2 3 1 x 2 -c /"]);
}

#[test]
fn program_is_found_where_the_job_was_started_though_it_runs_elsewhere() {
    assert_eq!(lines(r#"cp /bin/pwd here; "$WEFT" run -n 1 -wdir /usr ./here"#, ""), ["/usr"]);
}

#[test]
fn lines_are_tagged_once_however_they_are_written() {
    let script = r"printf a; sleep 0.05; printf 'b\nc\n'";
    assert_eq!(
        lines(r#""$WEFT" run -l -n 2 bash -c "$RANK""#, script),
        ["[0] ab", "[0] c", "[1] ab", "[1] c"]
    );
    assert_eq!(
        lines(r#""$WEFT" run --tag-output -n 1 sh -c 'echo x >&2' 2>&1"#, ""),
        ["[1,0]<stderr>: x"]
    );
}

#[test]
fn reported_binding_is_the_one_that_the_rank_has() {
    let script = r#"echo "weft: rank $PMI_RANK on $HOSTNAME is bound to CPUs $(awk '/Cpus_allowed_list/ { print $2 }' /proc/$$/status)""#;
    let both = lines(
        r#""$WEFT" run -n 3 --bind-to hwthread:overload-allowed --report-bindings bash -c "$RANK" 2>&1"#,
        script,
    );
    assert!(both.len() == 6 && both.chunks(2).all(|pair| pair[0] == pair[1]), "{both:?}");
    let unbound = lines(r#""$WEFT" run -n 2 -bind-to none -report-bindings true 2>&1"#, "");
    assert!(
        unbound.len() == 2 && unbound.iter().all(|line| line.ends_with("is not bound")),
        "{unbound:?}"
    );
}

#[test]
fn binding_to_more_cpus_than_there_are_is_refused_with_the_numbers() {
    let cpu = weft_topology::Topology::load().unwrap().cpus[0];
    let run = |options: &str| {
        Run::shell(&format!(r#"taskset -c {cpu} "$WEFT" run {options} echo ran"#), "").finish()
    };
    for (options, numbers) in [
        ("--map-by ppr:2:socket:PE=4", "2 ranks to 4 cores each takes 8 cores"),
        ("--map-by slot:PE=2 --oversubscribe", "1 rank to 2 cores each takes 2 cores"),
        ("--map-by node:PE=2 --bind-to socket", "1 rank to 2 cores each takes 2 cores"),
        ("--map-by slot:PE=2:HWTCPUS", "takes 2 hardware threads"),
        ("--bind-to core:3", "1 rank to 3 cores each takes 3 cores"),
        ("-n 2 --bind-to core", "2 ranks to 1 core each takes 2 cores"),
        ("-n 2 --bind-to hwthread", "takes 2 hardware threads"),
    ] {
        let outcome = run(options);
        outcome.assert_failed(1, &format!("{numbers}, and this host has 1 for the job"));
        assert_eq!(outcome.out, "", "{options}");
    }
    for options in [
        "-n 2 --bind-to core --oversubscribe",
        "-n 2 --map-by slot:PE=1:OVERSUBSCRIBE",
        "--map-by ppr:2:core --bind-to core",
        "-n 2 --bind-to socket",
    ] {
        assert_eq!(run(options).lines(), ["ran"; 2], "{options}");
    }
}

#[test]
fn another_mpis_tuning_is_ignored_with_a_warning() {
    let said = lines(r#""$WEFT" run --mca btl ^openib -n 1 -mca pml -x echo ran 2>&1"#, "");
    assert!(
        said.len() == 3 && said[0] == "ran" && said[1].contains("--mca btl is ignored"),
        "{said:?}"
    );
}

#[test]
fn job_is_ended_at_its_time_limit() {
    Run::shell(r#""$WEFT" run -n 2 --timeout 0.2 sleep 100"#, "")
        .finish()
        .assert_failed(124, "time limit");
}
