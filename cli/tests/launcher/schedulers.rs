//! Allocations, and the commands that reach their hosts, all of which are mocks.

use crate::peers::assert_rows;

/// `calls` prints how the agents were called since the last time.
const CALLS: &str = "calls() { sort calls | sed 's/ -T -o.* --//'; rm calls; }";

#[test]
fn allocation_gives_the_hosts_and_its_own_command_reaches_them() {
    let preparation = format!(
        r#"{CALLS}
        printf '%s\n' aa aa bb $HOSTNAME >nodes
        printf '%s\n' 'aa 1 all.q@aa UNDEFINED' 'bb 2 all.q@bb 0,0:0,1' >grid
        mkdir -p pbs/bin; printf '#!/bin/sh\necho attach $1 $2 >>%s/calls; shift 2; exec "$@"' "$PWD" >pbs/bin/pbs_attach
        chmod +x pbs/bin/*"#
    );
    assert_rows(
        &preparation,
        &[
            ("PBS_NODEFILE=nodes hosts; calls", "aab.|ssh -x aa|ssh -x bb"),
            (
                "PBS_NODEFILE=nodes PBS_EXEC=$PWD/pbs PBS_JOBID=7.x hosts -n 2; calls",
                "aa|attach -j 7.x|ssh -x aa",
            ),
            (
                "PBS_NODEFILE=nodes hosts -ppn 1 -launcher-exec pbs_tmrsh 2>&-; calls",
                "ab.|ssh -x aa|ssh -x bb",
            ),
            ("LSB_MCPU_HOSTS='aa 1 bb 2 ' hosts; calls", "abb|blaunch aa|blaunch bb"),
            ("LSB_DJOB_HOSTFILE=nodes hosts -n 2; calls", "aa|blaunch aa"),
            ("LSB_HOSTS='aa bb bb' hosts -H bb,cc; calls", "bc|blaunch bb|ssh -x cc"),
            ("PE_HOSTFILE=grid hosts; calls", "abb|qrsh -inherit -V aa|qrsh -inherit -V bb"),
            ("PE_HOSTFILE=grid hosts -n 1 -launcher ssh; calls", "a|ssh -x aa"),
            ("rm agents/qrsh; PE_HOSTFILE=grid hosts -n 1; calls", "a|ssh -x aa"),
            (
                "LSB_MCPU_HOSTS='aa 1 bb' hosts",
                "...LSB_MCPU_HOSTS cannot be read (bb needs a number",
            ),
            ("PE_HOSTFILE=nodes hosts", "...nodes has a mistake on line 1"),
            ("PBS_NODEFILE=gone hosts", "...PBS_NODEFILE cannot be read"),
            ("PBS_NODEFILE=gone hosts -H localhost", "."),
        ],
    );
}

#[test]
fn node_keeps_the_devices_that_its_scheduler_gave_it() {
    let preparation = r#"export CUDA_VISIBLE_DEVICES=0 SLINGSHOT_SVC_IDS=5 ROCR_VISIBLE_DEVICES=1
        printf '%s\n' '#!/bin/bash' 'CUDA_VISIBLE_DEVICES=3 SLINGSHOT_SVC_IDS=9 exec "${@: -2}"' >agents/srun
        chmod +x agents/srun
        devices() { mpiexec -H aa "$@" printenv CUDA_VISIBLE_DEVICES SLINGSHOT_SVC_IDS ROCR_VISIBLE_DEVICES; }"#;
    assert_rows(
        preparation,
        &[
            ("SLURM_JOB_NODELIST=aa devices", "3|9|1"),
            ("SLURM_JOB_NODELIST=aa devices -x CUDA_VISIBLE_DEVICES", "0|9|1"),
            ("devices", "0|5|1"),
        ],
    );
}

#[test]
fn options_choose_the_command_that_reaches_other_hosts() {
    let preparation = format!(
        r#"{CALLS}; cp agents/ssh agents/mine; mkdir -p "it's here/bin"
        printf '#!/bin/sh\nWHERE=prefixed exec "%s" "$@"' "$WEFT" >"it's here/bin/weft"; chmod +x it*/bin/weft"#
    );
    assert_rows(
        &preparation,
        &[
            ("hosts -H aa -bootstrap rsh; calls", "a|rsh aa"),
            ("hosts -H aa -launcher lsf; calls", "a|blaunch aa"),
            ("I_MPI_HYDRA_BOOTSTRAP=sge hosts -H aa; calls", "a|qrsh -inherit -V aa"),
            (
                "HYDRA_LAUNCHER=rsh HYDRA_LAUNCHER_EXEC=mine hosts -H aa -launcher ssh; calls",
                "a|ssh -x aa",
            ),
            ("hosts -H aa,bb -launcher fork; ls calls", "...|ls: cannot access"),
            ("hosts -H aa -enable-x -bootstrap-exec-args '-p 22'; calls", "a|ssh -p 22 -X aa"),
            ("hosts -H aa -launcher ssh -launcher-exec $PWD/agents/mine; calls", "a|mine -x aa"),
            ("hosts -H aa --mca plm_rsh_agent 'absent : mine -q'; calls", "a|mine -q aa"),
            ("hosts -H aa --prtemca plm_ssh_args '-p 22'; calls", "a|ssh -p 22 -x aa"),
            ("OMPI_MCA_plm_rsh_args='-p 22' hosts -H aa; calls", "a|ssh -p 22 -x aa"),
            (r#"mpiexec -H aa --prefix "$PWD/it's here" printenv WHERE"#, "prefixed"),
            (
                "mpiexec -H aa --prefix /opt/none sh -c 'echo ${PATH%%:*} ${LD_LIBRARY_PATH%%:*}'",
                "/opt/none/bin /opt/none/lib",
            ),
        ],
    );
}
