//! A communicator, with what only C attaches to one.

use std::ops::Deref;

use parking_lot::Mutex;
use weft_comm::Comm;

use super::process;
use crate::abi::Abi;
use crate::error::Subject;
use crate::error::handlers::Handler;

pub struct Communicator {
    comm: Comm,
    pub handle: usize,
    pub handler: Mutex<Handler>,
}

impl Communicator {
    pub fn new(comm: Comm, handle: usize, handler: Handler) -> Self {
        Self { comm, handle, handler: Mutex::new(handler) }
    }

    #[inline(always)]
    pub fn find<A: Abi>(handle: usize) -> Option<&'static Self> {
        let process = process::running()?;
        if handle == A::COMM_WORLD {
            return Some(&process.world);
        }
        (handle == A::COMM_SELF).then_some(&process.alone)
    }

    #[inline(always)]
    pub fn subject(&self) -> Subject {
        Subject::Comm(self.handle)
    }
}

impl Deref for Communicator {
    type Target = Comm;

    #[inline(always)]
    fn deref(&self) -> &Comm {
        &self.comm
    }
}
