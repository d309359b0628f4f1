//! Binding on a pretended host with more CPUs than libc's `cpu_set_t` holds.

use weft_cluster_tests::{Abi, compile, in_shell, repository};

/// hwloc is given a synthetic topology, and a preloaded library stands in for the kernel.
#[test]
fn ranks_are_bound_and_located_among_2048_cpus() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"cc -shared -fPIC -o "$MASKS/kernel.so" "$KERNEL"
        run() { LD_PRELOAD=$MASKS/kernel.so mpiexec "$@" "$PROGRAM" | sort | paste -sd ';'; }
        run -n 4 --bind-to socket
        run -n 3 -bind-to user:5,1030,1500"#;
    let job = in_shell(script)
        .env("MASKS", folder.path())
        .env("KERNEL", repository().join("cluster-tests/programs/many_cpus_kernel.c"))
        .env("PROGRAM", compile("many_cpus", Abi::Standard))
        .env("HWLOC_SYNTHETIC", "package:4 core:256 pu:2");
    let outcome = job.run();
    let expected = [
        "0: 0-511, 1;1: 512-1023, 1;2: 1024-1535, 1;3: 1536-2047, 1",
        "0: 5-5, 1;1: 1030-1030, 2;2: 1500-1500, 2",
    ];
    assert_eq!(Vec::from_iter(outcome.stdout.lines()), expected, "{outcome}");
    assert_eq!(outcome.assert_success().stderr, "");
}
