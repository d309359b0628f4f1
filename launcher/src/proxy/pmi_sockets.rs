//! Connects the ranks' sockets to the PMI server.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use weft_monitor::Fault;
use weft_pmi::wire::Decoder;

use super::poller::{Poller, Source};
use crate::pmi_relay::PmiUpdate;
use crate::pmi_server::PmiServer;

/// How long to wait for a rank's exit after its socket has closed. The exit status says more than the
/// closing.
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);

pub(crate) struct PmiSockets {
    server: PmiServer,
    /// The open sockets, by rank. None of them blocks.
    links: HashMap<u32, (UnixStream, Decoder)>,
    /// The first rank that closed its link without finalizing, and when to stop awaiting its exit.
    unfinalized: Option<(u32, Instant)>,
    faults: Vec<(u32, Fault)>,
}

impl PmiSockets {
    pub fn new(server: PmiServer) -> Self {
        Self { server, links: HashMap::new(), unfinalized: None, faults: Vec::new() }
    }

    pub fn add(&mut self, rank: u32, socket: UnixStream, poller: &mut Poller) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        poller.add_source(&socket, Source::Pmi(rank))?;
        self.links.insert(rank, (socket, Decoder::default()));
        Ok(())
    }

    /// Serves what `rank` has sent.
    pub fn serve(&mut self, rank: u32) {
        if let Err(fault) = self.read_requests(rank) {
            // MPICH waits to be killed after an abort, and complains if the link closes first.
            if !matches!(fault, Fault::Aborted(_) | Fault::EndedJob { .. }) {
                self.links.remove(&rank);
            }
            self.faults.push((rank, fault));
        }
        self.send_replies();
    }

    /// Takes note that `rank` has exited, cleanly unless there is a `fault`.
    pub fn handle_exit(&mut self, rank: u32, fault: Option<Fault>) {
        // An abort that the rank sent before it exited takes precedence.
        self.serve(rank);
        self.links.remove(&rank);
        self.unfinalized.take_if(|(unfinalized, _)| *unfinalized == rank);
        let fault = fault.or_else(|| self.server.handle_exit(rank).err());
        self.faults.extend(fault.map(|fault| (rank, fault)));
        self.send_replies();
    }

    pub fn handle_update(&mut self, update: PmiUpdate) {
        self.server.handle_update(update);
        self.send_replies();
    }

    pub fn take_updates(&mut self) -> Vec<PmiUpdate> {
        self.server.take_updates()
    }

    /// Whether `rank` has finalized, or has never initialized.
    pub fn has_finalized(&self, rank: u32) -> bool {
        !self.server.is_active(rank)
    }

    pub fn into_server(self) -> PmiServer {
        self.server
    }

    /// How many sockets are open.
    pub fn links(&self) -> usize {
        self.links.len()
    }

    /// When [`Self::take_faults`] will have a fault even if nothing happens.
    pub fn deadline(&self) -> Option<Instant> {
        self.unfinalized.map(|(_, deadline)| deadline)
    }

    pub fn take_faults(&mut self) -> Vec<(u32, Fault)> {
        let overdue = self.unfinalized.take_if(|(_, deadline)| *deadline <= Instant::now());
        self.faults.extend(overdue.map(|(rank, _)| (rank, Fault::Unfinalized)));
        std::mem::take(&mut self.faults)
    }

    fn read_requests(&mut self, rank: u32) -> Result<(), Fault> {
        let Some((socket, decoder)) = self.links.get_mut(&rank) else { return Ok(()) };
        let mut bytes = [0; 4096];
        match socket.read(&mut bytes) {
            Ok(count @ 1..) => {
                decoder.feed(&bytes[..count]);
                while let Some(request) = decoder.pop()? {
                    self.server.handle_request(rank, &request)?;
                }
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => {
                self.links.remove(&rank);
                if self.server.is_active(rank) {
                    self.unfinalized.get_or_insert((rank, Instant::now() + EXIT_TIMEOUT));
                }
            }
        }
        Ok(())
    }

    fn send_replies(&mut self) {
        for (rank, line) in self.server.take_replies() {
            let Some((socket, _)) = self.links.get_mut(&rank) else { continue };
            // Any other error means that the rank has gone, which reading will show.
            if socket.write_all(line.as_bytes()).is_err_and(|e| e.kind() == ErrorKind::WouldBlock) {
                self.faults.push((rank, Fault::Protocol("it does not read its replies".into())));
                self.links.remove(&rank);
            }
        }
    }
}
