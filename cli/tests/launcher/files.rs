//! Files of programs, files of output, and the ranks that read the input.

use crate::on_hosts;
use crate::peers::assert_rows;

#[test]
fn file_of_programs_is_read_as_people_save_it() {
    let preparation = r#"
        cat >clean <<'END'
-n 1 -env A 'a b' printenv A
-np 2 -host bb printenv WHERE : -n 1 echo $HOME x#y
END
        printf '%s\r\n' $'\xef\xbb\xbf# ours' '' $'-n\t1 \\' '  -env A "a b" printenv A # first' \
            '-np 2 -host bb printenv WHERE' '-n 1 echo $HOME x#y' >typed
        iconv -f UTF-8 -t UTF-16LE typed >wide
        printf '%s\n' '-genv A all -hosts aa,bb' '-n 1 printenv A' '-n 1 printenv WHERE' >intel
        printf -- '-n 1 printenv A\n-n 1 -x A=own printenv A' >two"#;
    let expected = "[0] a b|[1] bb|[2] bb|[3] $HOME x#y";
    assert_rows(
        preparation,
        &[
            ("mpiexec -l -configfile clean | sort", expected),
            ("mpiexec -l --app typed | sort", expected),
            ("mpiexec --app wide -l | sort", expected),
            ("mpiexec -l -configfile intel | sort", "[0] all|[1] bb"),
            ("mpiexec -l -x A=outer --app two | sort", "[0] outer|[1] own"),
        ],
    );
}

#[test]
fn bad_file_is_refused_with_its_line() {
    assert_rows(
        r#"try() { printf "$2" >file; mpiexec $1 file ${3-}; }"#,
        &[
            (
                r"try --app '# a\n-n 1 true\n-n x true'",
                "...file has a mistake on line 3: invalid value 'x'",
            ),
            (r"try --app '\n-hurry true'", "...line 2: unexpected argument '--hurry'"),
            (r"try --app 'true\n-n 2'", "...line 2: it names no program"),
            (r#"try --app 'echo "a'"#, "...line 1: a quotation mark is not closed"),
            (r"try --app '\n--app file'", "...line 2: it names another file"),
            (r"try -configfile '# nothing'", "...file names no program"),
            ("yes true | head -n 20000 >many; mpiexec --app many", "...more than 16384 programs"),
            ("mpiexec --app /dev/zero", "...longer than 16 MiB"),
            (
                r"try -rf 'rank 0=aa\nrank 1 aa' true",
                "...the rank file file has a mistake on line 2",
            ),
            ("mpiexec -rf missing true", "...the rank file missing cannot be read"),
        ],
    );
}

#[test]
fn output_goes_to_the_files_that_the_peers_name() {
    let preparation = r#"
        talk() { mpiexec "$@" sh -c 'echo out$PMI_RANK; echo err$PMI_RANK >&2' 2>&1 | sort; }
        show() { grep -r '' "$@" | sed -E 's/weft-[^/]*-[0-9]+@1/JOB/' | sort; }"#;
    assert_rows(
        preparation,
        &[
            (
                "talk -H aa,localhost --output-filename a/%r; show a",
                "err0|err1|out0|out1|a/%r/1/rank.0/stderr:err0|a/%r/1/rank.0/stdout:out0|\
                 a/%r/1/rank.1/stderr:err1|a/%r/1/rank.1/stdout:out1",
            ),
            (
                "talk -n 1 --output-filename b:c:nojobid,nocopy --merge-stderr-to-stdout; show b:c",
                "b:c/rank.0/stdout:err0|b:c/rank.0/stdout:out0",
            ),
            ("talk -n 10 --output dir=d:NOCOPY; show d | head -n 1", "d/JOB/rank.00/stderr:err0"),
            (
                "talk -n 1 --output-directory e; show e",
                "err0|out0|e/JOB/rank.0/stderr:err0|e/JOB/rank.0/stdout:out0",
            ),
            ("talk -n 1 --output file=f/g:nocopy; show f", "f/g.JOB.0.err:err0|f/g.JOB.0.out:out0"),
            (
                "mkdir h; talk -H aa,bb -outfile-pattern 'h/$(id) %h.%r'; show h",
                "err0|err1|h/$(id) aa.0:out0|h/$(id) bb.1:out1",
            ),
            (
                "seq 99 >i; talk -n 2 -l -errfile-pattern i; sort i",
                "[0] out0|[1] out1|[0] err0|[1] err1",
            ),
            ("talk -H aa,bb -output-from 1", "err1|out1"),
            (
                "{ echo 1; mpiexec -n 1 -outfile /dev/stdout echo 2; echo 3; } >log; cat log",
                "1|2|3",
            ),
            ("talk -n 1 -outfile /dev/null", "err0"),
            (
                "talk -n 1 -outfile-pattern no/such/%r",
                "weft: cannot write the job's output: no/such/0: No such file or directory (os error 2)",
            ),
            (
                "touch j; mpiexec -n 2 --output-filename j/k touch ran 2>&1 | wc -l; ls ran*",
                "...1|ls: cannot access",
            ),
            (
                "mpiexec -n 1 -outfile /dev/full echo x; echo $?",
                "...No space left on device (os error 28)|1",
            ),
        ],
    );
}

#[test]
fn files_lose_nothing_and_keep_lines_whole() {
    let outcome = on_hosts(
        r#"head -c 3000000 /dev/urandom >data
        for option in '-outfile-pattern own%r' '--output-filename copied'; do
            mpiexec -H aa,bb,localhost $option cat data >/dev/null
        done
        for file in own{0,1,2} copied/1/rank.{0,1,2}/stdout; do cmp data $file; done
        mpiexec -H aa:2,bb -outfile all -errfile ./all sh -c 'seq 100000; seq 100000 >&2'
        sort all | uniq -c | awk '$1 == 6 { whole++ } END { print whole, NR }'
        (ulimit -Sn 64; mpiexec -n 100 -outfile many%r -errfile many%r sh -c 'echo a; echo b >&2')
        cat many* | wc -l"#,
    );
    assert_eq!(outcome.lines(), ["100000 100000", "200"]);
}

#[test]
fn input_goes_to_the_ranks_that_are_named() {
    let preparation = r#"
        sizes() { head -c 1000000 /dev/zero | mpiexec -l -H aa:2,bb "$@" wc -c | sort | cut -d' ' -f2; }"#;
    assert_rows(
        preparation,
        &[
            ("sizes --stdin 2", "0|0|1000000"),
            ("sizes --stdin none", "0|0|0"),
            ("sizes -stdin all", "1000000|1000000|1000000"),
            ("sizes -s 0,2", "1000000|0|1000000"),
            ("sizes --stdin 3", "...rank 3 cannot take the input: the job's last is 2"),
            ("echo kept | { mpiexec -n 1 --stdin none true; cat; }", "kept"),
            // Of the other ranks, one leaves at once, and two wait and never read.
            (
                "seq 300000 | mpiexec -s all -H aa sh -c 'wc -l; touch read' : -H bb true : \
                 -H aa,cc sh -c 'until [ -e read ]; do sleep 0.05; done'",
                "300000",
            ),
        ],
    );
}
