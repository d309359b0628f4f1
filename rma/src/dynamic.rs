//! The memory that a rank has attached to a dynamic window.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use weft_core::{Registration, Result, error};

use crate::on_device::is_on_device;
use crate::remote::RemoteAddress;
use crate::{Flavor, Window};

/// The attached ranges, by their first address.
#[derive(Default)]
pub struct Attachments(Mutex<BTreeMap<usize, Attachment>>);

struct Attachment {
    end: usize,
    /// `None` for an attachment of no bytes, or on a device.
    registration: Option<Registration>,
}

impl Attachments {
    /// Whether all `blocks` are attached. A block may run on from one attachment into the next.
    pub fn holds_all(&self, mut blocks: impl Iterator<Item = Range<usize>>) -> bool {
        let attachments = self.0.lock();
        let end_of_that_with =
            |&at: &usize| Some(attachments.range(..=at).next_back()?.1.end).filter(|&end| end > at);
        blocks.all(|block| {
            std::iter::successors(Some(block.start), end_of_that_with).any(|end| end >= block.end)
        })
    }

    pub fn locate(&self, bytes: Range<usize>) -> Option<RemoteAddress> {
        let attachments = self.0.lock();
        let (start, attachment) = attachments.range(..=bytes.start).next_back()?;
        let registration =
            attachment.registration.as_ref().filter(|_| bytes.end <= attachment.end)?;
        Some((registration.keys(), bytes.start - start))
    }

    pub fn take_all(&self) -> Vec<Registration> {
        std::mem::take(&mut *self.0.lock()).into_values().filter_map(|it| it.registration).collect()
    }
}

impl Window {
    /// Lets the other ranks access `memory`, which they name by its address.
    ///
    /// # Safety
    /// The memory stays valid until it is detached or the window is dropped, and others may write
    /// it meanwhile.
    pub unsafe fn attach(&self, memory: *mut [u8]) -> Result<()> {
        self.require_dynamic()?;
        let is_on_device = is_on_device(memory)?;
        self.shared.has_device_memory.fetch_or(is_on_device, Relaxed);
        let (start, bytes) = (memory.cast::<u8>().expose_provenance(), memory.len());
        let (mut attachments, end) =
            (self.shared.attachments.0.lock(), start.saturating_add(bytes));
        let before = attachments.range(..end.max(start + 1)).next_back();
        if let Some((other, _)) = before.filter(|&(&other, it)| it.end > start || other == start) {
            let remedy = "detach that first";
            return Err(error!(
                RmaAttach,
                "the {bytes} bytes at {start:#x} overlap the memory attached at {other:#x}: {remedy}"
            ));
        }
        let register_memory = || {
            // SAFETY: the caller makes the same promise.
            self.shared.channel.worker().with(|engine| unsafe { engine.register_memory(memory) })
        };
        let registration = (bytes > 0 && !is_on_device).then(register_memory);
        attachments.insert(start, Attachment { end, registration });
        Ok(())
    }

    /// Ends the other ranks' access to the memory that was attached at `start`.
    pub fn detach(&self, start: *const u8) -> Result<()> {
        self.require_dynamic()?;
        let attachment = self.shared.attachments.0.lock().remove(&start.addr());
        let absent = || {
            error!(RmaAttach, "nothing is attached at {start:p}: pass an address that was, once")
        };
        if let Some(registration) = attachment.ok_or_else(absent)?.registration {
            self.shared.channel.worker().with(|engine| engine.deregister_memory(registration));
        }
        Ok(())
    }

    fn require_dynamic(&self) -> Result<()> {
        match self.flavor() {
            Flavor::Dynamic => Ok(()),
            _ => Err(error!(
                RmaFlavor,
                "the window is not dynamic: make it with MPI_Win_create_dynamic"
            )),
        }
    }
}
