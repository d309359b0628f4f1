//! The messages that matched probes have taken.

use weft_comm::{Guard, PROC_NULL, ProbedMessage, Result};

use crate::abi::abi;
use crate::error::ErrorTarget;
use crate::handles::{HandleKind, HandleTable, Object};

pub static MESSAGES: Guard<HandleTable<MessageEntry>> = Guard::new(HandleTable::new());

pub struct MessageEntry {
    pub message: ProbedMessage,
    pub error_target: ErrorTarget,
}

impl Object for MessageEntry {
    const KIND: HandleKind = HandleKind::Message;
}

/// Gives a message a handle.
pub fn insert(taken: MessageEntry) -> Result<usize> {
    if taken.message.status().source == PROC_NULL {
        return Ok(abi().MESSAGE_NO_PROC);
    }
    MESSAGES.with(|table| table.insert(taken))
}

pub fn remove(handle: usize) -> Option<MessageEntry> {
    if handle == abi().MESSAGE_NO_PROC {
        return Some(MessageEntry {
            message: ProbedMessage::FROM_NOBODY,
            error_target: ErrorTarget::None,
        });
    }
    MESSAGES.with(|table| table.remove(handle))
}
