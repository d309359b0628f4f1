//! Jobs on a real SLURM, and through a real sshd.

use std::fs;

use weft_cluster_tests::{Abi, Outcome, compile, on_cluster, repository};

const PLUGINS: [&str; 2] = ["pmi2", "pmix"];

/// Runs `script` on the head of three nodes, in a directory of its own. `$PLACEMENT` and its like are
/// those programs, and `left` lists the ranks and proxies that are still running after a minute.
fn run(script: &str) -> Outcome {
    let left = r#"left() {
        for _ in $(seq 600); do pgrep -x 'pl.*|fau.*|weft' >/dev/null || break; sleep 0.1; done
        pgrep -lx 'pl.*|fau.*|weft' || true
    }"#;
    let job = on_cluster(3, &format!("{left}\n{script}"));
    job.env("PLACEMENT", compile("placement", Abi::Standard))
        .env("FAULTS", compile("faults", Abi::Standard))
        .env("PROCESSES", compile("processes", Abi::Mpich))
        .run()
}

/// For each job that `script` runs, the last character of each rank's host. Each job must be whole, and
/// its ranks must know which of them share a host.
#[track_caller]
fn placements(script: &str) -> Vec<String> {
    let outcome = run(script);
    let lines = outcome.assert_success().stdout.lines();
    let mut ranks = lines.map(|line| Vec::from_iter(line.split(' '))).peekable();
    let mut jobs = Vec::new();
    while let Some(size) = ranks.peek().map(|rank| rank[1].parse().unwrap()) {
        let mut job: Vec<_> = ranks.by_ref().take(size).collect();
        job.sort_by_key(|rank| rank[0].parse::<usize>().unwrap());
        for (number, rank) in job.iter().enumerate() {
            let neighbours = job.iter().filter(|other| other[2] == rank[2]).count();
            assert_eq!(
                [rank[0], rank[1], rank[3]],
                [number, size, neighbours].map(|it| it.to_string()),
                "{outcome}"
            );
        }
        jobs.push(job.iter().filter_map(|rank| rank[2].chars().last()).collect());
    }
    jobs
}

#[test]
fn srun_starts_a_job_under_any_distribution_with_either_plugin() {
    for plugin in PLUGINS {
        let jobs = placements(&format!(
            "export SLURM_MPI_TYPE={plugin}
            srun -N2 --ntasks-per-node=2 -m block $PLACEMENT
            srun -N3 --ntasks-per-node=2 -m cyclic $PLACEMENT
            srun -N2 -n5 -m plane=3 $PLACEMENT
            printf 'node%s\\n' 2 1 1 3 1 >hosts
            SLURM_HOSTFILE=hosts srun -n5 -m arbitrary $PLACEMENT
            srun -n1 $PLACEMENT"
        ));
        assert_eq!(jobs[..4], ["1122", "123123", "11121", "21131"], "{plugin}");
        assert_eq!(jobs[4].len(), 1);
    }
}

#[test]
fn tasks_with_no_pmi_are_an_error_unless_task_farm_is_set() {
    let outcome = run("srun -n4 --mpi=none $PLACEMENT");
    assert!(!outcome.status.success() && outcome.stdout.is_empty(), "{outcome}");
    outcome.assert_stderr_has(&["4 tasks", "--mpi=pmi2", "--mpi=pmix", "WEFT_TASK_FARM=on"]);
    let jobs = placements(
        "WEFT_TASK_FARM=on srun -N1 -n3 --mpi=none $PLACEMENT
        sbatch --quiet --wait -n4 -o out --wrap $PLACEMENT; cat out",
    );
    assert_eq!(jobs, ["1"; 4]);
}

#[test]
fn mpiexec_takes_its_hosts_from_the_allocation_unless_it_is_given_some() {
    let jobs = placements(
        r#"printf 'node2 slots=2\r\nnode1\r\n' >hosts
        salloc --quiet -N2 --ntasks-per-node=2 sh -ec '
            mpiexec $PLACEMENT; mpiexec -n 3 $PLACEMENT; mpiexec -ppn 1 $PLACEMENT; mpiexec -f hosts $PLACEMENT'
        sbatch --quiet --wait -N3 --ntasks-per-node=2 -o out --wrap 'mpiexec --map-by node $PLACEMENT'; cat out"#,
    );
    assert_eq!(jobs, ["1122", "112", "12", "221", "123123"]);
}

/// With a width of 1 the proxies form a chain, whose first node is SLURM's first and not the job's.
#[test]
fn one_srun_starts_all_proxies_and_they_join_a_tree() {
    let outcome = run(r#"export WEFT_LAUNCH_WIDTH=1; seq 100000 >data
        salloc --quiet -N3 sh -c '
            mpiexec -H node3,node1,node2 -stdin 2 sh -c "echo \$PMI_RANK \$(hostname) \$SLURM_STEP_ID \$(wc -l)" <data | sort
            WEFT_LAUNCH_WIDTH=unlimited mpiexec -ppn 1 printenv SLURM_STEP_ID | sort
            mpiexec -ppn 1 sh -c "[ \$PMI_RANK != 2 ] || kill -KILL \$PPID; exec sleep 100" || echo lost
            ip -n node2 route add prohibit 10.77.0.3; mpiexec -ppn 1 sleep 100 || echo unreachable
            while squeue --steps --noheader | grep -q "\.[0-9]"; do sleep 0.1; done'
        left"#);
    let expected = "0 node3 0 0\n1 node1 0 0\n2 node2 0 100000\n1\n2\n3\nlost\nunreachable\n";
    assert_eq!(outcome.assert_success().stdout, expected, "{outcome}");
    assert_eq!(outcome.stderr.lines().count(), 2, "{outcome}");
    outcome.assert_stderr_has(&[
        "process was lost",
        "on node3: node2 cannot connect",
        "WEFT_LAUNCH_WIDTH=unlimited",
    ]);
}

#[test]
fn example_batch_script_runs() {
    let script = repository().join("examples/job.sbatch");
    let jobs = placements(&format!(
        "sbatch --quiet --wait -o out '{}' $PLACEMENT; cat out",
        script.display()
    ));
    assert_eq!(jobs, ["11112222"]);
}

/// Two of the three nodes have a second rank.
#[test]
fn network_check_passes_under_srun_and_explains_itself_on_one_host() {
    let outcome = run("weft check-network || echo refused
        FI_AUTH_KEY=hunter2 API_TOKEN=hunter2 srun -N3 -n5 --mpi=pmix weft check-network >/dev/null
        ls; cat weft-network.txt");
    outcome.assert_success().assert_stderr_has(&["only one host", "srun -N2", "[19/19] "]);
    let report = &outcome.stdout;
    assert!(
        report.starts_with("refused\nweft-network.txt\nweft check-network: PASSED\n"),
        "{outcome}"
    );
    for part in
        ["5 ranks on 3 hosts", "tcp on eth0", "eager=3", "fragments=2", "kernel", "FI_AUTH_KEY"]
    {
        assert!(report.contains(part), "{part}: {outcome}");
    }
    assert!(!report.contains("hunter2") && !report.contains("API_TOKEN"), "{outcome}");
    let figures =
        |line: &&str| line.split_whitespace().filter_map(|it| it.parse::<f64>().ok()).count();
    assert_eq!(
        report.lines().filter(|it| it.starts_with("  node") && figures(it) == 4).count(),
        6,
        "{outcome}"
    );
}

#[test]
fn abort_and_scancel_leave_nothing_on_any_host() {
    let outcome = run(
        "for launcher in 'srun -N2 -n4 --mpi=pmi2' 'srun -N2 -n4 --mpi=pmix' 'salloc -Q -N2 -n4 mpiexec'; do
            if $launcher $PLACEMENT abort >/dev/null; then echo success; fi; left
            $launcher $PLACEMENT wait >out &
            until [ $(wc -l <out) = 4 ]; do sleep 0.1; done
            scancel --me; wait; rm out; left
        done
        mpiexec -H node1,node2 $PLACEMENT abort >/dev/null || echo $?; left
        mpiexec -H node1,node2 $PLACEMENT wait >out &
        until [ $(wc -l <out) = 2 ]; do sleep 0.1; done
        kill -KILL $!; left",
    );
    assert_eq!(outcome.assert_success().stdout, "5\n", "{outcome}");
}

/// The lines that weft has printed, without SLURM's own messages.
fn weft_messages(outcome: &Outcome) -> Vec<&str> {
    outcome.stderr.lines().filter(|it| it.starts_with("weft: ")).collect()
}

#[test]
fn death_abort_or_deadlock_under_plain_srun_ends_the_job_and_is_told_once() {
    for plugin in PLUGINS {
        let outcome = run(&format!(
            "for way in killed leaves first_is_killed cycle aborts; do
                srun -N2 -n4 -m cyclic --mpi={plugin} $FAULTS $way || echo $?; left
            done
            WEFT_GRACE=unlimited srun -N2 -n4 --mpi={plugin} $FAULTS survives | grep -c finalized"
        ));
        let starts = [
            "rank 2 on node1 ",
            "rank 2 on node1 ",
            "rank 0 on node1 ",
            "deadlock",
            "rank 2: MPI_Abort",
            "rank 2 on node1 aborted",
            "rank 2 on node",
        ];
        let is_right = |(line, start): (&&str, &str)| line["weft: ".len()..].starts_with(start);
        assert!(
            weft_messages(&outcome).len() == starts.len()
                && weft_messages(&outcome).iter().zip(starts).all(is_right),
            "{outcome}"
        );
        let codes = Vec::from_iter(outcome.stdout.lines());
        assert!(matches!(codes[..], [_, "1", _, "1", "42", "3"]), "{outcome}");
    }
}

#[test]
fn status_and_the_time_limit_show_the_ranks_of_all_hosts() {
    let outcome = run("srun -N2 -n4 -m cyclic --mpi=pmi2 $FAULTS stalls >out &
        until [ -s out ] && ssh node2 $(command -v weft) status >status && grep -q 'ranks 0-2' status; do sleep 0.1; done
        cat status; scontrol update job=1 EndTime=now+1; wait; left");
    for text in [&outcome.assert_success().stdout, &outcome.stderr] {
        let parts = ["rank 3 on node1: outside MPI", "ranks 0-2 on 2 hosts: in MPI_Recv"];
        assert!(parts.iter().all(|it| text.contains(it)), "{outcome}");
    }
    outcome.assert_stderr_has(&["DUE TO TIME LIMIT"]);
}

#[test]
fn host_that_vanishes_ends_the_job_on_both_sides() {
    let outcome = run("srun -w node1,node2 -n4 -m cyclic --mpi=pmi2 $FAULTS stalls >out 2>srun &
        mpiexec -H node1,node2 --map-by node -n 4 $FAULTS stalls >>out 2>mpiexec &
        until [ $(wc -l <out) = 2 ]; do sleep 0.1; done
        ip link set to-node2 down; wait $! || echo $?
        while pgrep -x 'faults-.*' >/dev/null; do sleep 0.1; done
        cat srun mpiexec >&2");
    let is_named =
        |line: &&str| line.contains("rank 1 on node2 is lost: its host has not answered");
    assert_eq!(weft_messages(&outcome).into_iter().filter(is_named).count(), 2, "{outcome}");
    assert_eq!(outcome.stdout, "1\n", "{outcome}");
}

#[test]
fn scatter_reaches_six_ranks_on_three_nodes() {
    let script =
        "srun -N3 -n6 --mpi=pmix $COLLECTIVES scatter_ignores_the_send_count_of_all_but_the_root";
    let job = on_cluster(3, script).env("COLLECTIVES", compile("collectives", Abi::Standard));
    assert_eq!(job.run().assert_success().stdout, "passed on 6 ranks\n");
}

/// The victim is killed in the fence of `MPI_Init`, or on a slow machine before it: rank 3 starts only then.
#[test]
fn death_inside_init_under_plain_srun_ends_the_job() {
    for victim in [0, 1] {
        let script = format!(
            "srun -N1 -n4 --mpi=pmi2 sh -c 'echo $$ >pid$PMI_RANK
                while [ $PMI_RANK = 3 ] && {{ [ ! -s pid{victim} ] || [ -e /proc/$(cat pid{victim}) ]; }}; do sleep 0.1; done
                exec $RANDOM_KILL {victim} -1000000'"
        );
        let outcome =
            on_cluster(1, &script).env("RANDOM_KILL", compile("random_kill", Abi::Standard)).run();
        outcome.assert_stderr_has(&[&format!("rank {victim} on node1 has died")]);
    }
}

/// Rank 1 is a task that ends early in the first jobs, and one that is only late in the last.
#[test]
fn task_that_ends_before_init_under_plain_srun_ends_the_job() {
    let outcome = run(r#"for plugin in pmi2 pmix; do
            srun -N1 -n3 -O --mpi=$plugin sh -c '[ $SLURM_PROCID != 1 ] || exit 3; exec $PLACEMENT' || echo ended &
        done
        srun -N1 -n3 -O --mpi=pmi2 sh -c '[ $SLURM_PROCID != 1 ] || sleep 5; exec $PLACEMENT' | wc -l; wait"#);
    let mut lines = Vec::from_iter(outcome.stdout.lines());
    lines.sort_unstable();
    assert_eq!(lines, ["3", "ended", "ended"], "{outcome}");
    outcome.assert_stderr_has(&["rank 1 on node", "has died", "MPI had yet to start"]);
}

#[test]
fn ssh_starts_ranks_where_the_options_say() {
    let jobs = placements(
        "mpiexec -hosts node2:2,node1 $PLACEMENT
        WEFT_LAUNCH_WIDTH=1 mpiexec -hosts node3,node1:2,node2 $PLACEMENT
        mpiexec -H node1,head -ppn 2 -n 5 $PLACEMENT
        mpiexec -n 1 -host node3 $PLACEMENT : -n 2 -host node1 $PLACEMENT
        printf 'node%s\\n' 3 3 1 >nodes
        PBS_NODEFILE=nodes mpiexec --prefix /usr -genvnone -outfile-pattern on.%h $PLACEMENT; cat on.node3 on.node1
        LSB_MCPU_HOSTS='node2 2 node1 2' mpiexec --rank-by node $PLACEMENT",
    );
    assert_eq!(jobs, ["221", "3112", "11dd1", "311", "331", "2121"]);
}

#[test]
fn words_variables_and_bytes_reach_the_far_side_as_data() {
    let odd = "-n it's \"$HOME\" `id` $(id); \\ é\n*";
    let folder = tempfile::tempdir().unwrap();
    let mut bytes = vec![0; 1 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    fs::write(folder.path().join("bytes"), bytes).unwrap();
    let script = r#"
        mkdir "a b'\$c"; cp "$(command -v weft)" "a b'\$c"; ln -s "$FOLDER/bytes" .
        "$@" "./a b'\$c/weft" run -H node2 -x "A=$ODD" -genv B "$ODD" -wdir "a b'\$c" \
            sh -c 'printf "%s|" "$0" "$1" "$A" "$B" "$ODD" "${PWD##*/}" "$(hostname)"' "$ODD" ''
        "$@" mpiexec -H node2,node1 cat <bytes | cmp - bytes"#;
    for around in ["", "salloc --quiet -N2"] {
        let job = on_cluster(2, &format!("set -- {around}\n{script}"))
            .env("ODD", odd)
            .env("FOLDER", folder.path());
        assert_eq!(
            job.run().assert_success().stdout,
            [odd, "", odd, odd, odd, "a b'$c", "node2", ""].join("|")
        );
    }
}

#[test]
fn host_that_cannot_do_its_part_is_one_message_with_the_cause() {
    for (line, words) in [
        ("-H node1,node2 no-such-program", ["no such program", "on node"]),
        ("-H node1,unplugged sleep 100", ["on unplugged", "No route to host"]),
        ("-H node1,nobody@node2 sleep 100", ["on nobody@node2", "Permission denied"]),
        ("-H node1 -wdir /no/such true", ["on node1", "/no/such"]),
    ] {
        let outcome = run(&format!("mpiexec {line}"));
        assert!(!outcome.status.success() && outcome.stderr.lines().count() == 1, "{outcome}");
        outcome.assert_stderr_has(&words);
    }
}

#[test]
fn survivors_shrink_and_spawn_a_replacement_under_srun() {
    for plugin in PLUGINS {
        let script =
            format!("WEFT_RECOVERY=on srun -N2 -n4 --mpi={plugin} $RECOVERY spawns_a_replacement");
        let outcome =
            on_cluster(2, &script).env("RECOVERY", compile("recovery", Abi::Standard)).run();
        assert_eq!(outcome.stdout, "recovered\n".repeat(3), "{outcome}");
    }
}

#[test]
fn processes_spawn_and_connect_across_hosts_under_every_launcher() {
    let launchers =
        ["srun -N2 -n3 --mpi=pmi2", "srun -N2 -n3 --mpi=pmix", "mpiexec -H node1:2,node3"];
    for (launcher, network) in launchers.into_iter().zip(["ucx", "ofi", "ucx"]) {
        let outcome = run(&format!(
            "export WEFT_NETWORK={network}
            {launcher} $PROCESSES
            {launcher} $PROCESSES children_run_on_the_named_hosts; left"
        ));
        assert_eq!(outcome.assert_success().stdout, "passed on 3 ranks\n".repeat(2), "{outcome}");
    }
}

#[test]
fn jobs_on_different_hosts_find_each_other_with_no_server() {
    let outcome = run("srun -w node1 -n2 --mpi=pmix $PROCESSES server >out &
        until [ -s out ]; do sleep 0.1; done
        srun -w node2 -n3 --mpi=pmi2 $PROCESSES client; wait $!
        $PROCESSES children_run_on_the_named_hosts");
    assert_eq!(
        outcome.assert_success().stdout,
        "passed on 3 ranks\npassed on 1 ranks\n",
        "{outcome}"
    );
}

#[test]
fn jobs_start_spawn_and_connect_on_a_network_that_has_only_ipv6() {
    let script =
        "WEFT_NETWORK=ucx mpiexec -H '[fd77::1],node2' $PROCESSES halves_of_one_job_connect
        export WEFT_NETWORK=ofi
        srun -w node1 --mpi=pmi2 $PROCESSES server >out &
        until [ -s out ]; do sleep 0.1; done
        srun -w node2 --mpi=pmi2 $PROCESSES client; wait $!";
    let job = on_cluster(2, script).env("PROCESSES", compile("processes", Abi::Mpich));
    let outcome = job.env("CLUSTER_IPV6", "1").run();
    assert_eq!(
        outcome.assert_success().stdout,
        "passed on 2 ranks\npassed on 1 ranks\n",
        "{outcome}"
    );
}

/// A task prolog stands in for SLURM's Slingshot plugin. It gives each step a VNI, and each node a service.
#[test]
fn mpiexec_gives_all_ranks_the_slingshot_vni_of_one_step() {
    let outcome = run(r#"printf '%s\n' '#!/bin/sh' 'echo export SLINGSHOT_VNIS=10$SLURM_STEP_ID' \
            'echo export SLINGSHOT_SVC_IDS=$SLURMD_NODENAME.$SLURM_STEP_ID' >prolog
        printf '#!/bin/sh\nexec %s --task-prolog=%s/prolog "$@"' "$(command -v srun)" "$PWD" >srun
        chmod +x prolog srun
        PATH=$PWD:$PATH SLINGSHOT_VNIS=7 salloc --quiet -N2 sh -c '
            mpiexec -ppn 1 sh -c "echo \$SLINGSHOT_VNIS \$SLINGSHOT_SVC_IDS" | sort
            while squeue --steps --noheader | grep -q "\.[0-9]"; do sleep 0.1; done'"#);
    assert_eq!(outcome.assert_success().stdout, "100 node1.0\n100 node2.0\n", "{outcome}");
}
