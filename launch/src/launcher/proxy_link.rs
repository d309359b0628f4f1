//! The launcher's end of the link to a proxy.

use std::io::{self, BufReader, ErrorKind};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::Sender;

use parking_lot::Mutex;

use super::console::Console;
use super::{Notice, detach};
use crate::failure::Failure;
use crate::link::{self, Event, Order, Plan};
use crate::{PROXY_SUBCOMMAND, signals};

/// Lets any thread give the proxy an order.
#[derive(Clone)]
pub(super) struct Orders(Arc<Mutex<ChildStdin>>);

impl Orders {
    pub fn send(&self, order: Order) {
        // If the proxy has gone, the thread that listens to it says so.
        _ = link::send(&mut *self.0.lock(), &order);
    }
}

/// Starts the proxy of this host.
pub(super) fn start(plan: &Plan) -> io::Result<(Child, Orders)> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0("weft").arg(PROXY_SUBCOMMAND).stdin(Stdio::piped()).stdout(Stdio::piped());
    // In a session of its own it outlives a kill of the launcher's group, to clear up. And the
    // ranks hear a Ctrl-C once, from the launcher, instead of from the terminal as well.
    let leave_terminal = || {
        signals::block_only(&[]);
        Ok(rustix::process::setsid().map(drop)?)
    };
    // SAFETY: both calls are allowed between `fork` and `exec`.
    let mut proxy = unsafe { command.pre_exec(leave_terminal) }.spawn()?;
    let mut orders = proxy.stdin.take().expect("it was piped");
    link::send(&mut orders, plan)?;
    Ok((proxy, Orders(Arc::new(Mutex::new(orders)))))
}

/// Hands each of the proxy's events to the thread that deals with it, and never waits for one.
pub(super) fn listen(
    mut proxy: Child,
    console: Console,
    input_taken: Sender<()>,
    notices: Sender<Notice>,
) -> io::Result<()> {
    let mut events = BufReader::new(proxy.stdout.take().expect("it was piped"));
    detach("proxy", move || {
        let lost = loop {
            match link::receive(&mut events) {
                Ok(Event::Output(pipe, chunk)) => console.write(pipe, chunk),
                Ok(Event::InputTaken) => _ = input_taken.send(()),
                Ok(Event::Failed(failure)) => _ = notices.send(Notice::Failed(failure)),
                Ok(Event::Finished) => break None,
                Err(error) => break Some(error),
            }
        };
        if lost.as_ref().is_some_and(|error| error.kind() != ErrorKind::UnexpectedEof) {
            _ = proxy.kill();
        }
        let status = proxy.wait();
        if let Some(error) = lost {
            let cause = match status {
                Ok(status) if error.kind() == ErrorKind::UnexpectedEof => status.to_string(),
                _ => error.to_string(),
            };
            let failure = Failure::of_host(format!("the `weft proxy` process was lost ({cause})"));
            _ = notices.send(Notice::Failed(failure));
        }
        _ = notices.send(Notice::ProxyGone);
    })
}
