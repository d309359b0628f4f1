//! The messages that matched probes have taken.

use weft_comm::{Guard, Message, PROC_NULL, Result};

use crate::abi::abi;
use crate::error::ErrorTarget;
use crate::handles::{HandleKind, HandleTable, Object};

pub static MESSAGES: Guard<HandleTable<ProbedMessage>> = Guard::new(HandleTable::new());

pub struct ProbedMessage {
    pub message: Message,
    pub error_target: ErrorTarget,
}

impl Object for ProbedMessage {
    const KIND: HandleKind = HandleKind::Message;
}

/// Gives a message a handle.
pub fn insert(taken: ProbedMessage) -> Result<usize> {
    if taken.message.status().source == PROC_NULL {
        return Ok(abi().MESSAGE_NO_PROC);
    }
    MESSAGES.with(|table| table.insert(taken))
}

pub fn remove(handle: usize) -> Option<ProbedMessage> {
    if handle == abi().MESSAGE_NO_PROC {
        return Some(ProbedMessage {
            message: Message::FROM_NOBODY,
            error_target: ErrorTarget::None,
        });
    }
    MESSAGES.with(|table| table.remove(handle))
}
