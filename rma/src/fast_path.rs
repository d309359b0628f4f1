//! The fast path: an access to a mapped target, with the same count of one predefined type in every
//! buffer.

use weft_collectives::op::Builtin;
use weft_core::datatype::Representation;
use weft_core::{Buffer, Data};

use crate::{Races, RmaOperation, Target, TargetBuffer, Window, racing};

/// A longer access gains nothing here, and the general path can store it past the caches.
const MAX_BYTES: usize = 64 << 10;

impl Window {
    /// Makes the access if it is correct and suits the fast path. Otherwise this touches nothing
    /// and returns `None`, and the general path makes the access or reports the mistake.
    #[inline(always)]
    pub(crate) fn try_fast_path(
        &self,
        races: Races,
        target: &Target,
        operation: RmaOperation<'_>,
        target_buffer: &TargetBuffer,
    ) -> Option<()> {
        let basic = target_buffer.datatype.predefined()?;
        let mapped = match operation {
            RmaOperation::Put(_) | RmaOperation::Get(_) => &target.mapped,
            _ => &target.mapped_for_atomics,
        };
        let mapped = mapped.as_ref().filter(|_| self.epochs.is_open(target))?;
        let offset = usize::try_from(target_buffer.displacement)
            .ok()?
            .checked_mul(target.size.unit_bytes)?;
        let bytes = target_buffer.count.checked_mul(target_buffer.datatype.size())?;
        let (operand, fetched) = operation.sides();
        let is_alike = |data: &Data| {
            data.datatype().predefined() == Some(basic) && data.count() == target_buffer.count
        };
        let fits = bytes <= MAX_BYTES && bytes <= target.size.bytes.checked_sub(offset)?;
        if !(fits && operand.is_none_or(is_alike) && fetched.is_none_or(is_alike)) {
            return None;
        }

        let there = mapped.start.wrapping_add(offset);
        let (operand, fetched) = (operand.map(Data::start), fetched.map(Data::start));
        // SAFETY: the elements were seen to lie in the window, an epoch is open, the origin's
        // buffers have the same count and type, and the kernel is the one for that type.
        unsafe {
            match operation {
                RmaOperation::Put(_) => copy(races, operand, Some(there), bytes),
                RmaOperation::Get(_) => copy(races, Some(there), fetched, bytes),
                RmaOperation::Accumulate(_, Builtin::Replace)
                | RmaOperation::Fetch(_, Builtin::Replace | Builtin::NoOp, _) => {
                    let replace = || {
                        copy(races, Some(there), fetched, bytes);
                        copy(races, operand, Some(there), bytes);
                    };
                    mapped.control().atomically(&self.shared.channel, replace).ok()?;
                }
                RmaOperation::Accumulate(operand, op) | RmaOperation::Fetch(operand, op, _) => {
                    let is_native =
                        target_buffer.datatype.representation() == Representation::NATIVE;
                    let kernel = op.kernel_for(basic).filter(|_| is_native)?;
                    if races == Races::Tolerated && bytes > racing::MAX_COMBINED_BYTES {
                        return None;
                    }
                    mapped
                        .control()
                        .atomically(
                            &self.shared.channel,
                            #[inline(always)]
                            || {
                                copy(races, Some(there), fetched, bytes);
                                match races {
                                    Races::Excluded => kernel(operand.start(), there, there, bytes),
                                    Races::Tolerated => {
                                        racing::combine(kernel, operand.start(), there, bytes)
                                    }
                                }
                            },
                        )
                        .ok()?;
                }
                RmaOperation::CompareAndSwap { .. } => return None,
            }
        }
        Some(())
    }
}

/// Copies `bytes` from `from` to `to`, unless either is `None`.
///
/// # Safety
/// As for [`Buffer::from_raw`], for both.
#[inline(always)]
unsafe fn copy(races: Races, from: Option<*mut u8>, to: Option<*mut u8>, bytes: usize) {
    if let (Some(from), Some(to)) = (from, to) {
        // SAFETY: the caller makes the same promise.
        unsafe {
            match races {
                Races::Excluded => {
                    Buffer::from_raw(to, bytes).copy_from(&Buffer::from_raw(from, bytes))
                }
                Races::Tolerated => racing::copy(from, to, bytes),
            }
        }
    }
}
