//! The performance variables, and what a session's handle has counted of one.

use std::ffi::c_int;

use parking_lot::Mutex;
use weft_comm::Measures;

use super::Handles;
use crate::abi::abi;

pub static SESSIONS: Mutex<Handles<Handles<Meter>>> = Mutex::new(Handles::new());

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// How much is there now. It cannot be stopped or changed.
    Level,
    /// A number of messages.
    Counter,
    /// A number of bytes.
    Aggregate,
    /// Nanoseconds, which the program sees as seconds.
    Timer,
}

impl Class {
    pub fn number(self) -> c_int {
        match self {
            Self::Level => abi().T_PVAR_CLASS_LEVEL,
            Self::Counter => abi().T_PVAR_CLASS_COUNTER,
            Self::Aggregate => abi().T_PVAR_CLASS_AGGREGATE,
            Self::Timer => abi().T_PVAR_CLASS_TIMER,
        }
    }
}

pub struct Variable {
    pub name: &'static str,
    pub class: Class,
    pub description: &'static str,
    read: fn(&Measures) -> u64,
}

macro_rules! variables {
    ($($class:ident $name:literal = $read:expr, $description:literal;)*) => {
        pub const VARIABLES: &[Variable] =
            &[$(Variable { name: $name, class: Class::$class, description: $description, read: $read },)*];
    };
}

variables! {
    Level "posted_receives" = |it| it.queues.posted, "Receives that wait for their messages.";
    Level "unexpected_messages" = |it| it.queues.unexpected, "Messages that wait for their receives.";
    Level "open_requests" = |it| it.queues.requests, "Sends and receives that have started and not been collected.";
    Counter "eager_messages" = |it| it.messages.eager, "Messages that have arrived whole, in one packet.";
    Counter "get_messages" = |it| it.messages.get, "Messages that were read from their senders' buffers.";
    Counter "split_messages" = |it| it.messages.split, "Messages that their senders wrote into the buffer, whole or in part.";
    Counter "fragment_messages" = |it| it.messages.fragments, "Messages that were received in several packets.";
    Counter "device_messages" = |it| it.messages.device_to_device, "Messages that were copied from GPU to GPU.";
    Counter "staged_messages" = |it| it.messages.staged, "Messages from or to a GPU that passed through host memory.";
    Aggregate "shm_eager_bytes" = |it| it.from_shm.eager, "Bytes received eagerly through shared memory.";
    Aggregate "shm_rendezvous_bytes" = |it| it.from_shm.rendezvous, "Bytes received by rendezvous through shared memory.";
    Aggregate "network_eager_bytes" = |it| it.from_network.eager, "Bytes received eagerly through UCX or libfabric.";
    Aggregate "network_rendezvous_bytes" = |it| it.from_network.rendezvous, "Bytes received by rendezvous through UCX or libfabric.";
    Timer "waiting_time" = |it| it.waited.as_nanos() as u64, "Seconds that threads have waited, less the spinning with which each wait begins.";
}

/// A session's handle on a variable.
pub struct Meter {
    pub variable: &'static Variable,
    /// What it had counted when it was last started, stopped or written.
    counted: u64,
    /// While it runs, the variable's own value at that time.
    base: Option<u64>,
}

impl Meter {
    pub fn new(variable: &'static Variable) -> Self {
        Self { variable, counted: 0, base: (variable.class == Class::Level).then_some(0) }
    }

    pub fn read(&self, now: &Measures) -> u64 {
        let risen = self.base.map_or(0, |base| (self.variable.read)(now).saturating_sub(base));
        self.counted.wrapping_add(risen)
    }

    pub fn write(&mut self, now: &Measures, value: u64) {
        (self.counted, self.base) = (value, self.base.map(|_| (self.variable.read)(now)));
    }

    pub fn run(&mut self, now: &Measures, is_running: bool) {
        (self.counted, self.base) = (self.read(now), is_running.then(|| (self.variable.read)(now)));
    }
}
