//! The predefined datatypes and operations, found by handle in tables that are filled as the library loads.

use std::sync::LazyLock;

use weft_comm::datatype::{Pair, Representation};
use weft_comm::{Builtin, Datatype, Predefined};

use crate::abi::{SetAtLoad, abi};

const SLOT_BITS: u32 = 9;
const GOLDEN_RATIO: usize = 0x9e37_79b9_7f4a_7c15;

static TABLES: SetAtLoad<Tables> = SetAtLoad::new(Tables::EMPTY);

struct Tables {
    /// The multiplier of a perfect hash, which gives each datatype a slot of its own. Handles may be addresses, so
    /// the multiplier is found by trial at load time.
    multiplier: usize,
    /// Each basic datatype with its handle. A vacant slot holds a handle that hashes elsewhere, so no lookup matches
    /// it.
    datatypes: [(usize, Datatype); 1 << SLOT_BITS],
    /// The handles of `Pair::ALL`.
    pairs: [usize; Pair::ALL.len()],
    /// The handles of `Builtin::ALL`, whose first is the commonest.
    operations: [usize; Builtin::ALL.len()],
}

impl Tables {
    const EMPTY: Self = {
        let mut datatypes = [const { (0, Datatype::BYTE) }; 1 << SLOT_BITS];
        // Every multiplier has its top bit set, so the handle 1 has a slot in the upper half.
        datatypes[0].0 = 1;
        let (pairs, operations) = ([usize::MAX; Pair::ALL.len()], [usize::MAX; Builtin::ALL.len()]);
        Self { multiplier: GOLDEN_RATIO, datatypes, pairs, operations }
    };
}

#[inline(always)]
fn slot_of(handle: usize, multiplier: usize) -> usize {
    handle.wrapping_mul(multiplier) >> (usize::BITS - SLOT_BITS)
}

/// Fills the tables for the process's ABI.
///
/// # Safety
/// As for [`SetAtLoad::set`].
pub unsafe fn index() {
    let with_handle = |&basic: &Predefined| Some((abi().value_of(basic.name())? as usize, basic));
    let basics = Vec::from_iter(Predefined::ALL.iter().filter_map(with_handle));
    let is_perfect = |&multiplier: &usize| {
        let mut is_taken = [false; 1 << SLOT_BITS];
        basics.iter().all(|&(handle, _)| {
            !std::mem::replace(&mut is_taken[slot_of(handle, multiplier)], true)
        })
    };
    // About one multiplier in a hundred has no collision.
    let mut multipliers =
        (1..).map(|it: usize| it.wrapping_mul(GOLDEN_RATIO) | 1 << (usize::BITS - 1));
    let multiplier = multipliers.find(is_perfect).expect("the handles differ");
    let mut tables = Tables {
        multiplier,
        pairs: std::array::from_fn(|at| abi().handle_of(Pair::ALL[at].name())),
        operations: std::array::from_fn(|at| abi().handle_of(Builtin::ALL[at].name())),
        ..Tables::EMPTY
    };
    for (handle, basic) in basics {
        tables.datatypes[slot_of(handle, multiplier)] = (handle, Datatype::new(basic));
    }
    // SAFETY: the caller makes the same promise.
    unsafe { TABLES.set(tables) }
}

pub fn datatype(handle: usize) -> Option<Datatype> {
    static PAIRS: LazyLock<Vec<Datatype>> = LazyLock::new(|| {
        Pair::ALL.iter().map(|&pair| Datatype::pair(pair, Representation::NATIVE)).collect()
    });
    let pair = || TABLES.get().pairs.iter().position(|&known| known == handle).map(|at| &PAIRS[at]);
    basic(handle).or_else(pair).cloned().or_else(|| nonstandard(handle))
}

/// The types that only MPICH's or Open MPI's ABI has.
fn nonstandard(handle: usize) -> Option<Datatype> {
    let two = |basic| Datatype::new(basic).contiguous(2).ok();
    match handle {
        it if it == abi().LB || it == abi().UB => Some(Datatype::marker(it == abi().UB)),
        it if it == abi().MPIX_C_FLOAT16 => Some(Datatype::new(Predefined::Real2)),
        it if it == abi().MPIX_C_SHORT_FLOAT_COMPLEX
            || it == abi().MPIX_CXX_SHORT_FLOAT_COMPLEX =>
        {
            Some(Datatype::new(Predefined::Complex4))
        }
        it if it == abi().TWO_COMPLEX => two(Predefined::Complex),
        it if it == abi().TWO_DOUBLE_COMPLEX => two(Predefined::DoubleComplex),
        _ => None,
    }
}

/// A predefined type other than a pair.
#[inline(always)]
pub fn basic(handle: usize) -> Option<&'static Datatype> {
    let tables = TABLES.get();
    let (known, datatype) = &tables.datatypes[slot_of(handle, tables.multiplier)];
    (*known == handle).then_some(datatype)
}

#[inline(always)]
pub fn operation(handle: usize) -> Option<Builtin> {
    TABLES.get().operations.iter().position(|&known| known == handle).map(|at| Builtin::ALL[at])
}
