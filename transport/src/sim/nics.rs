//! The NICs that a host's ranks share. The messages of one connection go in order, and connections take turns chunk by
//! chunk, first at the sender's NIC and then at the receiver's.

use std::collections::{HashMap, VecDeque};

use super::network::{Event, State};
use super::timed::Timed;
use crate::PeerId;

/// A real NIC turns to another connection after this much.
const MTU_BYTES: usize = 4 << 10;
/// A simulated one does so after this much, which takes fewer steps.
const CHUNK_BYTES: usize = 16 << 10;
/// A message of this length or less is a control packet, or as quick as one, and passes the chunks that wait.
const SHORT_BYTES: usize = 256;

/// The way from one rank to another over one rail.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Connection {
    pub from: PeerId,
    pub to: PeerId,
    pub rail: u8,
}

pub(super) struct Message {
    /// How many bytes have yet to go.
    pub bytes: usize,
    /// Who has `event`, and how long after the last byte has gone.
    pub rank: PeerId,
    pub delay_ns: u64,
    pub event: Event,
}

pub(super) enum Step {
    /// The message reaches the sender's NIC.
    Post(Box<Message>),
    /// The connection's next chunk asks for the sender's NIC.
    Send,
    /// A short message, or else that chunk, asks for the receiver's NIC.
    Receive(Option<Box<Message>>),
}

pub(super) struct Nics {
    /// By host and NIC: the side that sends, and the side that receives.
    ports: Vec<[Port; 2]>,
    queues: HashMap<Connection, VecDeque<Message>>,
}

#[derive(Clone, Copy, Default)]
struct Port {
    busy_until_ns: f64,
    /// When the last short message had passed.
    short_until_ns: f64,
    bytes: u64,
}

impl Nics {
    pub fn new(count: usize) -> Self {
        Self { ports: vec![[Port::default(); 2]; count], queues: HashMap::new() }
    }

    /// The most that any NIC has carried in one direction.
    pub fn most_bytes(&self) -> u64 {
        self.ports.iter().flatten().map(|port| port.bytes).max().unwrap_or(0)
    }
}

impl Timed {
    /// Takes the NIC of `rank` for `bytes` on one `side`. Returns when they begin to pass, and when they have passed.
    fn occupy(
        &mut self,
        (rank, rail, side): (PeerId, u8, usize),
        bytes: usize,
        now_ns: u64,
    ) -> [u64; 2] {
        let ((host, core), hardware) = (self.cpus.place(rank), &self.cpus.hardware);
        let nic = (core * hardware.nics / hardware.cores()) ^ u32::from(rail);
        let port = &mut self.nics.ports[(host * hardware.nics + nic) as usize][side];
        let duration_ns = (bytes as f64 / hardware.nic_rate).max(hardware.nic_gap_ns as f64);
        let (now, mut start) = (now_ns as f64, port.busy_until_ns.max(now_ns as f64));
        port.busy_until_ns = start + duration_ns;
        port.bytes += bytes as u64;
        if bytes <= SHORT_BYTES {
            // It waits for one real packet of each connection that has a chunk waiting.
            let turn = now + (start - now) * MTU_BYTES as f64 / CHUNK_BYTES as f64;
            start = turn.max(port.short_until_ns);
            port.short_until_ns = start + duration_ns;
        }
        self.cpus.note_dma(rank, bytes, now_ns);
        [start as u64, (start + duration_ns) as u64]
    }

    /// Takes `connection` one step on. Returns its next step, and a message that has gone, each with its time.
    fn advance(&mut self, connection: Connection, step: Step, now_ns: u64) -> Advanced {
        let Connection { from, to, rail } = connection;
        let (sender, receiver) = ((from, rail, 0), (to, rail, 1));
        let chunk_bytes = |nics: &Nics| nics.queues[&connection][0].bytes.min(CHUNK_BYTES);
        match step {
            Step::Post(message) if message.bytes <= SHORT_BYTES => {
                let [start_ns, _] = self.occupy(sender, message.bytes, now_ns);
                (Some((start_ns, Step::Receive(Some(message)))), None)
            }
            Step::Receive(Some(message)) => {
                let [_, end_ns] = self.occupy(receiver, message.bytes, now_ns);
                (None, Some((end_ns, *message)))
            }
            Step::Post(message) => {
                let queue = self.nics.queues.entry(connection).or_default();
                queue.push_back(*message);
                ((queue.len() == 1).then_some((now_ns, Step::Send)), None)
            }
            Step::Send => {
                let [start_ns, _] = self.occupy(sender, chunk_bytes(&self.nics), now_ns);
                (Some((start_ns, Step::Receive(None))), None)
            }
            Step::Receive(None) => {
                let bytes = chunk_bytes(&self.nics);
                let [start_ns, end_ns] = self.occupy(receiver, bytes, now_ns);
                let queue = self.nics.queues.get_mut(&connection).expect("it has a chunk");
                queue[0].bytes -= bytes;
                let gone = queue.pop_front_if(|message| message.bytes == 0);
                let next = (!queue.is_empty()).then_some((start_ns, Step::Send));
                if next.is_none() {
                    self.nics.queues.remove(&connection);
                }
                (next, gone.map(|message| (end_ns, message)))
            }
        }
    }
}

type Advanced = (Option<(u64, Step)>, Option<(u64, Message)>);

impl State {
    /// Hands `message` to the sender's NIC at `at_ns`.
    pub(super) fn post(&mut self, at_ns: u64, connection: Connection, message: Message) {
        self.schedule(
            at_ns,
            connection.from,
            Event::Nic(connection, Step::Post(Box::new(message))),
        );
    }

    pub(super) fn advance_nic(&mut self, connection: Connection, step: Step) {
        let mut next = Some((self.now_ns, step));
        while let Some((at_ns, step)) = next {
            if at_ns > self.now_ns {
                return self.schedule(at_ns, connection.from, Event::Nic(connection, step));
            }
            let timed = self.timed.as_mut().expect("only a timed job has NICs");
            let gone;
            (next, gone) = timed.advance(connection, step, at_ns);
            if let Some((end_ns, message)) = gone {
                self.schedule(end_ns + message.delay_ns, message.rank, message.event);
            }
        }
    }
}
