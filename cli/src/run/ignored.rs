//! Other launchers' options that have no meaning here.

use super::spelling::has_word;

/// How many of the words after an option are its own.
#[derive(Clone, Copy)]
pub(super) enum Values {
    Exactly(usize),
    /// One, unless an option or the program follows.
    Optional,
}

const FLAG: Values = Values::Exactly(0);
const ONE: Values = Values::Exactly(1);

/// Why they are ignored, what they take, and their names.
const OPTIONS: &[(&str, Values, &str)] = &[
    (
        "it tunes another MPI",
        FLAG,
        "aps mps fast use-app-topology prot ilp64 no_ilp64 display-comm display-comm-finalize no-aggregate-help",
    ),
    ("it tunes another MPI", ONE, "am amca personality pset stream-buffering memory-alloc-kinds"),
    ("it tunes another MPI", ONE, "gtool gtoolfile gpu-support file"),
    (
        "use WEFT_NETWORK and WEFT_DEVICE",
        FLAG,
        "RDMA rdma DAPL dapl IB ib OFI ofi TMI tmi PSM psm PSM2 psm2",
    ),
    ("call MPI_Comm_set_errhandler", ONE, "initial-errhandler"),
    ("it tunes another MPI", Values::Optional, "tune"),
    (
        "it is for another launcher's own processes",
        FLAG,
        "v verbose d debug-devel debug-daemons debug-daemons-file leave-session-attached novm \
         show-progress use-regexp do-not-resolve fwd-mpirun-port enable-instant-on-support \
         hetero-nodes hetero-apps hybrid-hosts set-sid no-app-prefix system-server output-proctable \
         report-child-jobs-separately pmi-port pmi-aggregate pmi-noaggregate prefork \
         disable-hostname-propagation enable-hostname-propagation",
    ),
    (
        "it is for another launcher's own processes",
        ONE,
        "launch-agent max-vm-size hnp dvm-uri report-uri report-events tmpdir pmix-prefix \
         app-pmix-prefix spawn-timeout forward-signals keepalive demux topolib localhost \
         pmi-connect",
    ),
    ("it is for another launcher's own processes", Values::Optional, "dvm"),
    ("names are published in WEFT_NAMES", ONE, "ompi-server nameserver"),
    ("the scheduler is known by its variables", ONE, "rmk"),
    ("give all the hosts with --host or --hostfile", ONE, "add-host add-hostfile"),
    ("hosts are used in the order given", ONE, "order-nodes arch soft"),
    ("use --bind-to and --map-by", ONE, "binding cpu-bind cf cartofile"),
    ("--gpus-per-proc gives out whole GPUs", ONE, "gpu-subdevs-per-proc"),
    ("the hosts must have the files already", FLAG, "s preload-binary"),
    ("the hosts must have the files already", ONE, "preload-files"),
    ("there is no session directory", FLAG, "set-cwd-to-session-dir"),
    ("all ranks get the program's own name", FLAG, "index-argv-by-rank"),
    ("no rank is started again", ONE, "max-restarts"),
    ("output is plain text", FLAG, "xml"),
    ("output is plain text", ONE, "xml-file"),
    ("weft starts no debugger", FLAG, "debug tv idb gdb stop-on-exec stop-in-init stop-in-app"),
    ("weft starts no debugger", ONE, "debugger tva gdba gdb-args xterm"),
    ("at the time limit, each rank's call is shown", FLAG, "get-stack-traces"),
    ("use --trace FILE", FLAG, "t trace-pt2pt trace-collectives trace-imbalance"),
];

/// Why the option `name` is ignored and what it takes, if it is one of these.
pub(super) fn find(name: &str) -> Option<(&'static str, Values)> {
    let row = OPTIONS.iter().find(|(.., names)| has_word(names, name));
    row.map(|&(why, values, _)| (why, values))
}

/// The warning for `what`, which is an option or a part of one.
pub(super) fn warning(what: impl std::fmt::Display, why: &str) -> String {
    format!("{what} is ignored: {why}")
}
