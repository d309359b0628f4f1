//! Command lines as they are written for Open MPI, Hydra and Intel MPI, with what those make of them.

use crate::{on_hosts, shell};

/// Runs each row's command in turn, in one shell, and compares what it prints. Lines are joined by `|`.
#[track_caller]
pub fn assert_rows(preparation: &str, rows: &[(&str, &str)]) {
    let commands =
        rows.iter().map(|(command, _)| format!("{{ {command}\n}} 2>&1 | paste -sd'|'\n"));
    let outcome = on_hosts(&format!("{preparation}\n{}true", String::from_iter(commands)));
    assert_eq!((outcome.out.lines().count(), &*outcome.err), (rows.len(), ""), "{}", outcome.out);
    let wrong = rows.iter().zip(outcome.out.lines()).filter(|((_, expected), got)| {
        // Three dots stand for any text.
        !expected.strip_prefix("...").map_or(expected == got, |part| got.contains(part))
    });
    let wrong =
        wrong.map(|((command, expected), got)| format!("{command}\n  is {got}\n not {expected}\n"));
    let wrong = String::from_iter(wrong);
    assert!(wrong.is_empty(), "{wrong}");
}

/// `hosts` prints the last letter of each rank's host, or `.` for this one.
#[test]
fn ranks_go_to_the_hosts_that_the_peers_give_them() {
    let files = r"printf '%s slots=4\n' aa bb cc >four; printf '%s\n' bb:2 aa bb >mixed
        printf '%s\n' 'aa:2 binding=user:0,1' 'bb ifhn=bb-ib binding=map=0,3' >hydra
        printf 'rank 1=aa\nrank 0=bb slot=0\nrank 2=+n2 slot=0:0\n' >ranks";
    assert_rows(
        files,
        &[
            ("hosts -H aa,aa,bb", "aab"),
            ("hosts -hostfile four -np 6", "aaaabb"),
            ("hosts -hostfile four -host bb", "bbbb"),
            ("hosts -hostfile four -host bb:1", "b"),
            ("hosts -f four -H bb -n 1 echo b : -n 4", "baaaa"),
            ("hosts -f four -H aa -n 3 echo a : -n 3", "aaaabb"),
            ("hosts -H aa,bb -n 1 echo a : -H bb -n 1 echo b : -n 2", "abab"),
            ("hosts -machine mixed", "bbab"),
            ("hosts -f hydra -q", "aab"),
            ("hosts -f hydra", "...binding= in hydra is ignored"),
            ("hosts -f four -N 2 echo x : -N 1", "...-ppn holds for all programs"),
            ("hosts -H aa --bind-to none echo a : --bind-to none", "aa"),
            ("hosts --default-hostfile mixed", "bbab"),
            ("HYDRA_HOST_FILE=mixed hosts", "bbab"),
            ("OMPI_MCA_orte_default_hostfile=mixed hosts", "bbab"),
            ("I_MPI_HYDRA_HOST_FILE=missing hosts -f mixed", "bbab"),
            ("hosts -hosts-group 'n[1-2],aa'", "12a"),
            ("hosts -f four -np 6 --map-by node", "abcabc"),
            ("hosts -f four -np 4 --bynode", "abca"),
            ("hosts -f four -np 5 --byslot", "aaaab"),
            ("hosts -f four -np 5 --bycore", "aaaab"),
            ("hosts -f four -np 4 --mca rmaps_base_mapping_policy node", "abca"),
            ("hosts -f four -np 5 --map-by node --rank-by slot", "aabbc"),
            ("hosts -f four -np 6 --map-by slot --rank-by node", "ababaa"),
            ("hosts -f four --map-by ppr:2:node --rank-by NODE", "abcabc"),
            ("hosts -f four --map-by seq", "abc"),
            ("hosts -f four -mca rmaps seq", "abc"),
            ("hosts --map-by seq:file=mixed", "bab"),
            ("hosts -f four --pernode", "abc"),
            ("hosts -f four -npernode 2", "aabbcc"),
            ("hosts -f four --ppr 2:node", "aabbcc"),
            ("hosts -f four -n 4 -rr", "abca"),
            ("hosts -f four -n 5 -grr 2", "aabbc"),
            ("hosts -f four -n 3 -perhost 2", "aab"),
            ("hosts -hosts aa,bb -rankmap 0,1,1,0 -n 4", "abba"),
            ("hosts -hosts aa,bb,cc -rankmap '(1,2,2),0'", "bbcca"),
            ("hosts -H localhost:2,aa -n 2 -nolocal", "aa"),
            ("hosts -H localhost,aa --map-by :NOLOCAL", "a"),
            ("hosts -H localhost,aa -skip-launch-node", "a"),
            ("hosts -nolocal", "...there is no other"),
            ("hosts -H aa:2,bb -n 3 --nooversubscribe", "aab"),
            ("hosts -H aa:2,bb -n 4 --nooversubscribe", "...slots leave room for only 3 ranks"),
            ("hosts -H aa -n 2 --map-by slot:NOOVERSUB", "...slots leave room for only 1 ranks"),
            ("hosts -H aa,bb,cc -rf ranks", "bac"),
            ("hosts -f four --map-by rankfile:FILE=ranks -n 2", "ba"),
            ("hosts -f four --rankfile ranks -n 4", "...the rank file has no line for rank 3"),
            ("hosts -H aa --rankfile ranks", "...+n2, and the job has only 1"),
        ],
    );
}

/// The launcher is confined to one socket, so that the numbers are the same on any machine.
#[test]
fn ranks_are_counted_and_bound_as_the_peers_do() {
    let host = weft_topology::Topology::load().unwrap();
    let socket = host.parts_at(weft_topology::Level::Package)[0].clone();
    let cores = host.parts_at(weft_topology::Level::Core).iter().map(|threads| threads[0]);
    let [a, b, ..] = Vec::from_iter(cores.filter(|it| socket.contains(it)))[..] else {
        panic!("this test needs two cores");
    };
    // `cpus` prints each rank's CPUs, as `a`, `b` or `ab`.
    let preparation = format!(
        r#"taskset -pc {a},{b} $$ >/dev/null
        cpus() {{ mpiexec -l "$@" awk '/Cpus_allowed_list/ {{ print $2 ~ /[-,]/ ? "ab" : $2 == {a} ? "a" : "b" }}' \
            /proc/self/status | sort | cut -d' ' -f2; }}
        printf '#!/bin/sh\nexec taskset -c {a} ssh "$@"' >agents/small; chmod +x agents/small
        printf 'rank 0=localhost slot=1\nrank 1=+n0 slot=0:0-1\n' >ranks"#
    );
    assert_rows(
        &preparation,
        &[
            ("cpus --bind-to-core -n 2", "a|b"),
            ("cpus --bind-to-socket -n 2", "ab|ab"),
            ("cpus --mca hwloc_base_binding_policy none -n 2", "ab|ab"),
            ("cpus --bind-to core:if-supported -n 3", "a|b|a"),
            ("cpus --bind-to core:OVERLOAD --rank-by fill -n 3", "a|a|b"),
            ("cpus --map-by package --bind-to hwt --rank-by core -n 2", "a|b"),
            ("cpus --map-by core --bind-to socket -n 2", "ab|ab"),
            ("cpus --npersocket 3", "ab|ab|ab"),
            ("cpus --npersocket 1 --bind-to core", "a"),
            ("cpus --cpus-per-proc 2", "ab"),
            ("hosts -H localhost:2,aa:2 --map-by slot:PE=2 -n 2", ".a"),
            ("hosts -H localhost,localhost,aa:2 --map-by socket:PE=2", ".a"),
            ("hosts -H localhost:2,aa:2 --map-by slot:PE=1", "..aa"),
            ("cpus --map-by ppr:1:numa:pe=1 -n 1", "a"),
            ("cpus --map-by ppr:1:core --use-hwthread-cpus", "a|b"),
            ("cpus --map-by socket:PE=1,SPAN -H aa:2,bb:2", "a|a|b|b"),
            ("cpus --map-by ppr:2:socket:PE=1 --rank-by socket:span -H aa,bb", "a|a|b|b"),
            (
                "cpus --map-by ppr:2:socket:PE=4",
                "...takes 8 cores, and this host has 2 for the job",
            ),
            (
                "cpus --map-by ppr:1:core -H aa -launcher-exec small",
                "...has 1 core for the job, but ppr",
            ),
            ("cpus --map-by ppr:1:core -H aa -launcher-exec small -ppn 1", "a"),
            ("cpus --cpu-set 1", "b"),
            ("cpus --cpu-set 1 -n 2 --bind-to none", "b|b"),
            ("cpus --cpu-set 0,1 -n 2", "ab|ab"),
            ("cpus --cpu-set 0-1 -n 2 --bind-to core", "a|b"),
            ("cpus --cpu-set 2 -n 1", "...there is no core 2: this host has 2 cores"),
            ("cpus --cpu-list 1,0 --bind-to cpu-list:ordered", "b|a"),
            ("cpus --map-by pe-list=1,0:ordered -n 2", "b|a"),
            ("cpus --map-by PE-LIST=1:ORDERED -n 2", "...the list has 1"),
            ("cpus --rankfile ranks", "b|ab"),
            (&format!("cpus -bind-to user:{b},{a}+{b} -n 3"), "b|ab|b"),
            ("cpus -bind-to user:1023 -n 1", "...CPU 1023 is not among the job's"),
            ("cpus -bind-to rr -n 3", "a|b|a"),
            ("cpus -bind-to core -map-by core:2 -n 2", "a|a"),
            ("cpus -bind-to gpu1 -n 2", "...--bind-to gpu1 is ignored"),
            ("mpiexec -n 1 -membind firsttouch echo ran", "ran"),
            ("mpiexec -n 1 -membind bind:1000 true", "...it has no NUMA node 1000"),
            (
                "mpiexec -n 1 -membind interleave:0 awk 'NR == 1 { print $2 }' /proc/self/numa_maps",
                "interleave:0",
            ),
        ],
    );
}

#[test]
fn lines_are_marked_and_listings_are_printed() {
    let preparation =
        r"digits() { sed -E 's/[A-Z][a-z]{2} [A-Z][a-z]{2} +[0-9]+/DAY/; s/[0-9]{2,}/N/g'; }";
    assert_rows(
        preparation,
        &[
            ("mpiexec -n 1 --output tag echo x", "[1,0]<stdout>: x"),
            ("mpiexec -n 1 --output RANK sh -c 'echo x >&2'", "[0]<stderr>: x"),
            ("mpiexec -n 1 --timestamp-output echo x | digits", "[DAY N:N:N N]<stdout>: x"),
            ("mpiexec -n 1 --output time,tag echo x | digits", "[DAY N:N:N N][1,0]<stdout>: x"),
            ("mpiexec -n 1 --output tag-fullname echo x", "...@1,0]<stdout>: x"),
            (
                r"mpiexec -H aa --output tag-d sh -c 'echo $$' | sed -E 's/:([0-9]+)(.* )\1$/:PID\2/'",
                "[1,0][aa:PID]<stdout>: ",
            ),
            ("mpiexec -n 1 -prepend-timestamp -l echo x | digits", "N-N-N N:N:N : [0] x"),
            (
                "mpiexec -H aa,bb -prepend-pattern '%r.%g.%p.%h.%%$(id) ' echo | sort",
                "0.0.0.aa.%$(id) |1.0.1.bb.%$(id) ",
            ),
            ("mpiexec -n 1 -prepend-pattern %t: echo x | tr -s 0-9 N", "N:x"),
            (
                "mpiexec -n 1 --merge-stderr-to-stdout sh -c 'echo 1; echo 2 >&2; echo 3' 2>/dev/null",
                "1|2|3",
            ),
            ("mpiexec -n 1 --output merge,tag sh -c 'echo x >&2' 2>/dev/null", "[1,0]<stdout>: x"),
            ("mpiexec -H aa:2,bb -n 4 -print-rank-map true", "(aa:0,1,3)|(bb:2)|"),
            (
                "mpiexec -H aa,bb --display-map true",
                "Job map:|  rank 0 on aa: true|  rank 1 on bb: true",
            ),
            (
                "mpiexec -H aa:2,bb -n 1 --display-allocation true",
                "Allocated nodes:|  aa: slots=2|  bb: slots=1",
            ),
            ("mpiexec -H aa --display map,bind true", "...rank 0 on aa: true|weft: rank 0 on"),
            ("mpiexec -n 1 --display-topo true", "... core"),
            ("mpiexec -H aa --do-not-launch echo ran", "Job map:|  rank 0 on aa: echo"),
            (
                "mpiexec -H aa --runtime-options donotlaunch echo ran",
                "Job map:|  rank 0 on aa: echo",
            ),
            ("mpiexec -info", concat!("...Version: ", env!("CARGO_PKG_VERSION"))),
            ("mpiexec -n 1 -q --verbose sh -c 'echo x; exit 3'; echo $?", "x|3"),
            (
                "mpiexec -n 2 -disable-auto-cleanup -print-all-exitcodes sh -c 'exit $((PMI_RANK * 3))'",
                "...: 0,3",
            ),
            ("mpiexec -n 1 --report-pid pid sh -c 'cat /proc/$(cat pid)/comm'", "weft"),
            ("MPIEXEC_TIMEOUT=0.1 mpiexec -n 1 sleep 100 2>&-; echo $?", "124"),
            ("MPIEXEC_TIMEOUT=-5 mpiexec -n 1 echo x :", "x"),
            ("MPIEXEC_TIMEOUT=0.001 mpiexec -n 1 --timeout 0 sleep 0.1; echo $?", "0"),
            ("mpiexec -n 1 --runtime-options timeout=0:0.1 sleep 100", "...after 0.1 seconds"),
        ],
    );
}

#[test]
fn variables_reach_the_ranks_that_they_are_meant_for() {
    let preparation =
        r#"export A=a AB=ab B=b WEFT_GRACE=1; show='echo ${A-.} ${AB-.} ${B-.} $WEFT_GRACE'"#;
    assert_rows(
        preparation,
        &[
            (r#"mpiexec -H aa -genvall sh -c "$show""#, "a ab b 1"),
            (r#"mpiexec -H aa -genvlist A,B,UNSET sh -c "$show""#, "a . b 1"),
            (r#"mpiexec -H aa -genvnone -genv B 2 sh -c "$show""#, ". . 2 1"),
            (r#"mpiexec -H aa -genvnone -x 'A*' sh -c "$show""#, "a ab . 1"),
            (
                r#"mpiexec -l -H aa -envnone sh -c "$show" : -envlist B sh -c "$show" | sort"#,
                "[0] . . . 1|[1] . . b 1",
            ),
            (r#"mpiexec -n 1 -genvnone sh -c "$show""#, "a ab b 1"),
            (
                r#"mpiexec -l -x A=1 -x B=1 -env AB 1 -n 1 sh -c "$show" : -x B=2 -n 1 sh -c "$show" | sort"#,
                "[0] 1 1 1 1|[1] 1 ab 2 1",
            ),
            (r#"mpiexec -n 1 -genvexcl A,B sh -c "$show""#, ". ab . 1"),
            (r#"mpiexec -H aa --unset-env 'A*' --set-env B=2 sh -c "$show""#, ". . 2 1"),
            (
                r#"mpiexec -n 1 --prepend-env 'A[:]' 1 --append-env 'B[,]' 2 sh -c "$show""#,
                "1:a ab b,2 1",
            ),
            ("mpiexec -n 1 --with-ft ulfm printenv WEFT_RECOVERY", "on"),
            ("mpiexec -n 1 --enable-recovery printenv WEFT_RECOVERY", "on"),
            ("mpiexec -n 1 -check_mpi printenv WEFT_CHECK", "on"),
            ("mpiexec -gwdir /usr -n 1 pwd : -n 1 pwd", "/usr|/usr"),
            (
                "mkdir own; cp /bin/echo own/mine; mpiexec -gpath own -n 1 mine x : -n 1 mine x",
                "x|x",
            ),
        ],
    );
    // On a host with an RDMA device the option gives way to it.
    let outcome = on_hosts("mpiexec -n 1 -iface lo sh -c 'echo $WEFT_DEVICE'");
    let has_rdma = std::fs::read_dir("/sys/class/infiniband").is_ok_and(|it| it.count() > 0);
    assert_eq!(outcome.out, if has_rdma { "\n" } else { "lo\n" });
    assert_eq!(outcome.err.contains("-iface lo is ignored"), has_rdma);
}

#[test]
fn option_with_no_meaning_here_takes_its_values_and_gives_one_warning() {
    let options = [
        "-v",
        "-verbose",
        "--debug-daemons",
        "--leave-session-attached",
        "-s",
        "--preload-files a,b",
        "--launch-agent orted",
        "--report-uri -",
        "-am conf",
        "-tune conf",
        "-tune",
        "-trace",
        "--xml",
        "--output xml",
        "-rmk pbs",
        "-demux select",
        "-localhost name",
        "-binding pin=on",
        "-prot",
        "--personality=ompi",
        "--get-stack-traces",
        "--runtime-options show-progress",
        "-launcher pdsh",
        "--mca btl self",
        "-membind nexttouch",
        "--map-by dist:span",
        "--ompi-server file:uri",
    ];
    let commands = options.map(|it| {
        format!("mpiexec {it} -n 1 echo ran 2>&1 | sed 's/weft: warning: .* is ignored: .*/!/'")
    });
    assert_rows("", &commands.each_ref().map(|it| (&**it, "!|ran")));
    assert_rows("", &[("mpiexec --noprefix -disable-x -enable-auto-cleanup -n 1 echo ran", "ran")]);
}

#[test]
fn program_is_not_taken_for_the_value_of_an_option_that_intel_mpi_gives_none() {
    assert_rows(
        "cp /bin/echo mine",
        &[
            ("mpiexec -q -n 1 -trace ./mine echo x", "echo x"),
            ("mpiexec -q -n 1 -tune echo x", "x"),
            ("mpiexec -n 1 -trace calls.json printenv WEFT_TRACE", ".../calls.json"),
        ],
    );
}

#[test]
fn misspelt_option_or_value_starts_nothing() {
    for (words, message) in [
        ("\u{2013}np 2", "typographic dash"),
        ("--bynod", "'--bynod'"),
        ("-verbos", "'--verbos'"),
        ("--output-filenam x", "--output-filename"),
        ("--output tagg", "no directive \"tagg\""),
        ("--output dir=", "needs a name"),
        ("--map-by socket:spam", "ppr:N:node"),
        ("--map-by rankfile", "rankfile:FILE=NAME"),
        ("--bind-to core:overlord", "overload-allowed"),
        ("--bind-to user:0+x", "is not a list of numbers"),
        ("--rank-by moon", "use slot, node"),
        ("--cpu-set 3-1", "is not a list of numbers"),
        ("--npersocket many", "from 1 up"),
        ("--stdin first", "use all, none"),
        ("-outfile-pattern out.%x", "has a % that is not"),
        ("-launcher telnet", "use ssh"),
        ("--runtime-options hurry", "has no \"hurry\""),
    ] {
        let outcome = shell(&format!(r#""$WEFT" run {words} echo ran"#), "");
        assert_eq!((outcome.code, &*outcome.out), (2, ""), "{words}");
        assert!(outcome.err.contains(message), "{words}: {}", outcome.err);
    }
    let outcome = shell(r#"MPIEXEC_TIMEOUT=soon "$WEFT" run true"#, "");
    outcome
        .assert_failed(2, "MPIEXEC_TIMEOUT=\"soon\" is not a good value: use a number of seconds");
}
