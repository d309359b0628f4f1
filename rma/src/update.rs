//! What an operation does to the target's bytes, in a form that can travel in a packet.

use serde::{Deserialize, Serialize};
use weft_collectives::op::{Builtin, Op, Reducer};
use weft_core::datatype::{Family, Pair, Predefined, Representation};
use weft_core::{Buffer, Data, Datatype, Result, error};

/// The widest element that can be compared and swapped.
pub const MAX_SWAP_BYTES: usize = 16;
/// Elements that have gaps are combined this many at a time, on the stack.
const BATCH: usize = 64;
/// Room for one element of any predefined type or pair.
type Slot = [u128; 2];

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TargetUpdate {
    pub change: Change,
    /// Whether the origin gets the bytes as they were before.
    pub fetches: bool,
    /// The type of the elements in an atomic update, each of which changes as a whole.
    pub element: Option<Element>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    Keep,
    Replace,
    ReplaceIfEqual([u8; MAX_SWAP_BYTES]),
    /// Reduces with the operation that has this index in [`Builtin::ALL`].
    Combine(u8),
}

/// An index into [`Predefined::ALL`] or [`Pair::ALL`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Element {
    Basic(u8),
    Pair(u8),
}

impl TargetUpdate {
    pub const PUT: Self = Self { change: Change::Replace, fetches: false, element: None };
    pub const GET: Self = Self { change: Change::Keep, fetches: true, element: None };

    /// The update of an accumulate. Fails unless the target's type and the origin's are all made of
    /// one predefined type.
    #[inline(always)]
    pub fn accumulate(
        op: Builtin,
        fetches: bool,
        target: &Datatype,
        origins: [Option<&Data>; 2],
    ) -> Result<Self> {
        let change = match op {
            Builtin::NoOp => Change::Keep,
            Builtin::Replace => Change::Replace,
            op => Change::Combine(op as u8),
        };
        let wants_pairs = matches!(op, Builtin::MinLoc | Builtin::MaxLoc);
        let element = Element::of(target, wants_pairs)?;
        for origin in origins.into_iter().flatten() {
            element.require_alike(Element::of(origin.datatype(), wants_pairs)?)?;
        }
        Ok(Self { change, fetches, element: Some(element) })
    }

    #[inline]
    pub fn compare_and_swap(expected: &Data) -> Result<Self> {
        let is_swappable = |it: &Predefined| {
            matches!(it.family(), Family::Integer | Family::Logical | Family::Byte)
        };
        let basic = expected.datatype().predefined().filter(is_swappable).ok_or_else(|| {
            error!(Type, "the datatype cannot be compared and swapped: use a predefined integer, logical or byte")
        })?;
        let mut bytes = [0; MAX_SWAP_BYTES];
        expected.buffer().read(0, &mut bytes[..basic.size()]);
        Ok(Self {
            change: Change::ReplaceIfEqual(bytes),
            fetches: true,
            element: Some(Element::Basic(basic as u8)),
        })
    }

    /// An operation may be cut into pieces only at multiples of this.
    pub fn grain_bytes(&self) -> usize {
        self.element.map_or(1, |element| element.datatype().size())
    }

    /// The reducer and its element type, if the update combines. Fails if the operation is not
    /// defined for that type.
    #[inline(always)]
    pub fn reducer(&self) -> Result<Option<(Reducer, Datatype)>> {
        let (Change::Combine(op), Some(element)) = (self.change, self.element) else {
            return Ok(None);
        };
        let datatype = element.datatype();
        Ok(Some((Reducer::new(Op::Builtin(Builtin::ALL[usize::from(op)]), &datatype)?, datatype)))
    }

    /// Changes `target`, or on failure, nothing. `operand` and `fetched` may be empty if the update
    /// does not use them.
    #[inline(always)]
    pub fn apply(&self, operand: &Buffer, target: &Buffer, fetched: &Buffer) -> Result<()> {
        let reducer = self.reducer()?;
        if self.fetches {
            fetched.copy_from(target);
        }
        match (self.change, reducer) {
            (_, Some((reducer, datatype))) => return combine(&reducer, datatype, operand, target),
            (Change::Replace, _) => target.copy_from(operand),
            (Change::ReplaceIfEqual(expected), _) => {
                let mut found = [0; MAX_SWAP_BYTES];
                target.read(0, &mut found[..target.len()]);
                if found == expected {
                    target.copy_from(operand);
                }
            }
            (Change::Keep | Change::Combine(_), _) => {}
        }
        Ok(())
    }
}

impl Element {
    #[inline(always)]
    fn of(datatype: &Datatype, wants_pair: bool) -> Result<Self> {
        match datatype.uniform() {
            Some(basic) if !wants_pair => Ok(Self::Basic(basic as u8)),
            uniform => Self::pair_of(datatype, uniform),
        }
    }

    fn pair_of(datatype: &Datatype, uniform: Option<Predefined>) -> Result<Self> {
        let pair = datatype.leading_pair().map(|pair| Self::Pair(pair as u8));
        pair.or(uniform.map(|basic| Self::Basic(basic as u8))).ok_or_else(|| {
            error!(
                Type,
                "the datatype mixes predefined types: accumulate one that is made of only one"
            )
        })
    }

    #[inline(always)]
    fn datatype(self) -> Datatype {
        match self {
            Self::Basic(index) => Datatype::new(Predefined::ALL[usize::from(index)]),
            Self::Pair(index) => {
                Datatype::pair(Pair::ALL[usize::from(index)], Representation::NATIVE)
            }
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Basic(index) => Predefined::ALL[usize::from(index)].name(),
            Self::Pair(index) => Pair::ALL[usize::from(index)].name(),
        }
    }

    /// Fails unless both elements are the same kind of number. Their names may differ, since
    /// programs mix such names as `MPI_LONG` and `MPI_INT64_T`.
    #[inline(always)]
    fn require_alike(self, origin: Self) -> Result<()> {
        let kind =
            |index: u8| Predefined::ALL.get(usize::from(index)).map(|it| (it.family(), it.size()));
        match (self, origin) {
            (Self::Basic(ours), Self::Basic(theirs))
                if ours == theirs || kind(ours) == kind(theirs) =>
            {
                Ok(())
            }
            (Self::Pair(ours), Self::Pair(theirs)) if ours == theirs => Ok(()),
            _ => Err(error!(
                Type,
                "the origin has {} and the target {}: use one type for both",
                origin.name(),
                self.name()
            )),
        }
    }
}

#[inline(always)]
fn combine(reducer: &Reducer, element: Datatype, operand: &Buffer, target: &Buffer) -> Result<()> {
    let (Some(_), Some(from), Some(to)) = (element.predefined(), operand.memory(), target.memory())
    else {
        return combine_in_batches(reducer, &element, operand, target);
    };
    // SAFETY: each is the memory of a buffer with that many elements.
    let lend = |memory: *mut [u8]| unsafe {
        Data::from_raw(memory.cast(), to.len() / element.size(), element.clone_basic())
    };
    let (from, to) = (lend(from)?, lend(to)?);
    reducer.combine(&from, &to, &to)
}

/// Combines in private memory. A kernel writes a pair's padding too, which in a window may be other
/// data.
#[inline(never)]
fn combine_in_batches(
    reducer: &Reducer,
    element: &Datatype,
    operand: &Buffer,
    target: &Buffer,
) -> Result<()> {
    let mut rooms = [[Slot::default(); BATCH]; 2];
    let rooms = rooms.each_mut().map(|room| room.as_mut_ptr().cast::<u8>());
    for start in (0..target.len()).step_by(BATCH * element.size()) {
        let bytes = start..target.len().min(start + BATCH * element.size());
        // SAFETY: each room holds a batch, and outlives this pass of the loop.
        let lend =
            |room| unsafe { Data::from_raw(room, bytes.len() / element.size(), element.clone()) };
        let (from, to) = (lend(rooms[0])?, lend(rooms[1])?);
        from.buffer().copy_from(&operand.slice(bytes.clone()));
        to.buffer().copy_from(&target.slice(bytes.clone()));
        reducer.combine(&from, &to, &to)?;
        target.slice(bytes).copy_from(&to.buffer());
    }
    Ok(())
}
