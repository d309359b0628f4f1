//! The commonest access: to a near target, with as many elements of one predefined type on every side.

use weft_collectives::op::{Builtin, Op, Reducer};
use weft_core::Data;

use super::{Operation, Place, Window};

impl Window {
    /// Makes the access if it is plain and right. Any other is left untouched for the general way,
    /// which also explains mistakes.
    #[inline(always)]
    pub(super) fn access_plainly(&self, operation: Operation<'_>, place: &Place) -> Option<()> {
        let target = self.shared.targets.get(place.rank as usize)?;
        let near = target.near.as_ref().filter(|_| self.epochs.is_open(target))?;
        let basic = place.datatype.predefined()?;
        let offset = usize::try_from(place.displacement).ok()?.checked_mul(target.unit_bytes)?;
        let bytes = place.count.checked_mul(place.datatype.size())?;
        let (operand, fetched) = operation.sides();
        let is_alike = |data: &Data| {
            data.datatype().predefined() == Some(basic) && data.count() == place.count
        };
        let fits = bytes <= target.bytes.checked_sub(offset)?;
        if !(fits && operand.is_none_or(is_alike) && fetched.is_none_or(is_alike)) {
            return None;
        }

        let start = near.start.wrapping_add(offset);
        // SAFETY: the elements were seen to lie in the window, and an epoch is open.
        let there =
            unsafe { Data::from_raw(start, place.count, place.datatype.clone_basic()) }.ok()?;
        let fetch = || fetched.map_or((), |it| it.buffer().copy_from(&there.buffer()));
        let store = || operand.map_or((), |it| there.buffer().copy_from(&it.buffer()));

        match operation {
            Operation::Put(_) => store(),
            Operation::Get(_) => fetch(),
            Operation::Accumulate(_, Builtin::Replace)
            | Operation::Fetch(_, Builtin::Replace | Builtin::NoOp, _) => {
                near.control().atomically(|| {
                    fetch();
                    store();
                });
            }
            Operation::Accumulate(operand, op) | Operation::Fetch(operand, op, _) => {
                let reducer = Reducer::new(Op::Builtin(op), &place.datatype).ok()?;
                let combine = || {
                    fetch();
                    reducer.combine(operand, &there, &there).ok()
                };
                near.control().atomically(combine)?;
            }
            Operation::CompareAndSwap { .. } => return None,
        }
        Some(())
    }
}
