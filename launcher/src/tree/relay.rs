//! The start of a process that a parent has started, and its work if it has hosts below it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitCode;
use std::sync::mpsc::Receiver;

use signal_hook::iterator::Signals;
use weft_monitor::frame;
use weft_process::{detach, make_room_for_peers};

use super::siblings::Siblings;
use super::{Children, Parent, Subtree, step};
use crate::failure::Failure;
use crate::proxy::heartbeat::Heartbeat;
use crate::proxy_protocol::{self, ProxyEvent};
use crate::{job_signals, proxy};

/// The one argument with which a [`JobSpec`](crate::JobSpec) starts its own executable again.
pub const PROXY_SUBCOMMAND: &str = "proxy";
/// The one argument with which it does so on many nodes by one `srun`.
pub const STEP_SUBCOMMAND: &str = "step-proxy";

/// Runs the part of a job that arrives on standard input, and reports on standard output.
///
/// It takes over the process: its signals, its children and its limit on open files.
pub fn serve_as_proxy() -> io::Result<ExitCode> {
    proxy_protocol::greet(stream(io::stdout())?, "")?;
    serve(stream(io::stdin())?, stream(io::stdout())?).map(|_| ExitCode::SUCCESS)
}

/// As [`serve_as_proxy`], for a task of a SLURM step. The process must have only one thread.
pub fn serve_in_step() -> io::Result<ExitCode> {
    // The ranks inherit the variable, and must not take the proxies' step for their own job.
    // SAFETY: there is no other thread.
    unsafe { std::env::set_var("SLURM_STEP_NUM_TASKS", "1") };
    if let Some(socket) = step::join(stream(io::stdout())?)? {
        let socket = OwnedFd::from(socket);
        return serve(stream(&socket)?, socket.into()).map(|_| ExitCode::SUCCESS);
    }
    // If the job has failed, some tasks may still wait for a parent. `srun` kills them when this one fails.
    let has_failed = serve(stream(io::stdin())?, stream(io::stdout())?)?;
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn stream(fd: impl AsFd) -> io::Result<File> {
    Ok(fd.as_fd().try_clone_to_owned()?.into())
}

/// Returns whether this process was a relay in a job that has failed.
fn serve(commands: File, events: File) -> io::Result<bool> {
    let subtree: Subtree = frame::receive(&commands)?;
    if let [host] = &subtree.hosts[..] {
        proxy::serve(host.plan(subtree.common), &commands, &events);
        return Ok(false);
    }
    let signals = Signals::new(job_signals::caught())?;
    let hosts = subtree.has_siblings.then(|| subtree.hosts.iter().map(|it| it.index).collect());
    let most_siblings = subtree.width.filter(|_| subtree.has_siblings).unwrap_or(0);
    let subtrees = subtree.into_children();
    make_room_for_peers(subtrees.len() + most_siblings);
    let (children, merged) = Children::start(subtrees, Parent::Relay);
    relay(&children, &Siblings::new(children.clone(), hosts), merged, signals, commands, &events)?;
    Ok(children.is_ending())
}

fn relay(
    children: &Children,
    siblings: &Siblings,
    merged: Receiver<ProxyEvent>,
    mut signals: Signals,
    commands: File,
    events: &File,
) -> io::Result<()> {
    // A batch system signals every process of a job, this one included.
    let signalled = children.clone();
    detach("signals", move || {
        let ending = signals.forever().filter(|signal| job_signals::ENDING.contains(signal));
        ending.for_each(|signal| signalled.fail(Failure::Interrupted(signal)));
    })?;
    std::thread::scope(|scope| {
        // To exit with commands unread would reset srun's connection, and lose the end of the output.
        std::thread::Builder::new().name("parent".into()).spawn_scoped(scope, || {
            let mut heartbeat = Heartbeat::default();
            while let Some(command) = heartbeat.await_command(&commands) {
                siblings.pass_down(command);
            }
            heartbeat.failure().into_iter().for_each(|failure| children.fail(failure));
            children.close();
        })?;
        // There is nobody to tell if the parent has gone.
        merged
            .into_iter()
            .flat_map(|it| siblings.pass_up(it))
            .for_each(|event| _ = frame::send(events, &event));
        Ok(())
    })
}
