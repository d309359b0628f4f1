//! The predefined datatypes and operations, found by handle in tables built at compile time.

use std::marker::PhantomData;
use std::mem;
use std::sync::LazyLock;

use weft_comm::datatype::{Pair, Representation};
use weft_comm::{Builtin, Datatype, Predefined};

use crate::abi::{Abi, value_of};

struct Tables<A>(PhantomData<A>);

const SLOTS: usize = 256;

/// Tells apart the predefined datatypes of either ABI.
#[inline(always)]
const fn slot_of(handle: usize) -> usize {
    (handle ^ handle >> 24) % SLOTS
}

/// The handles, in the ABI `A`, of a list of things that know their C names.
macro_rules! handles_of {
    ($all:expr) => {{
        let mut handles = [0; $all.len()];
        let mut at = 0;
        while at < handles.len() {
            handles[at] = value_of::<A>($all[at].name()) as usize;
            at += 1;
        }
        handles
    }};
}

impl<A: Abi> Tables<A> {
    /// Each datatype and its handle, in the handle's slot.
    const DATATYPES: &[(usize, Datatype); SLOTS] = &{
        // No handle matches a vacant slot, which holds one that belongs in another.
        let mut table = [const { (0, Datatype::BYTE) }; SLOTS];
        table[0].0 = 1;
        let mut at = 0;
        while at < Predefined::ALL.len() {
            let handle = value_of::<A>(Predefined::ALL[at].name()) as usize;
            let entry = (handle, Datatype::new(Predefined::ALL[at]));
            let vacant = mem::replace(&mut table[slot_of(handle)], entry);
            assert!(vacant.0 <= 1, "two datatypes share a slot");
            mem::forget(vacant);
            at += 1;
        }
        table
    };

    /// The handles of `Pair::ALL`.
    const PAIRS: [usize; Pair::ALL.len()] = handles_of!(Pair::ALL);

    /// The handles of `Builtin::ALL`, whose first is the commonest.
    const OPERATIONS: [usize; Builtin::ALL.len()] = handles_of!(Builtin::ALL);
}

pub fn datatype<A: Abi>(handle: usize) -> Option<Datatype> {
    static PAIRS: LazyLock<Vec<Datatype>> = LazyLock::new(|| {
        Pair::ALL.iter().map(|&pair| Datatype::pair(pair, Representation::NATIVE)).collect()
    });
    let pair = || Tables::<A>::PAIRS.iter().position(|&known| known == handle).map(|at| &PAIRS[at]);
    basic::<A>(handle).or_else(pair).cloned().or_else(|| only_in_mpich::<A>(handle))
}

fn only_in_mpich<A: Abi>(handle: usize) -> Option<Datatype> {
    match Some(handle) {
        it if it == A::LB || it == A::UB => Some(Datatype::marker(it == A::UB)),
        it if it == A::MPIX_C_FLOAT16 => Some(Datatype::new(Predefined::Real2)),
        _ => None,
    }
}

/// A predefined type other than a pair.
#[inline(always)]
pub fn basic<A: Abi>(handle: usize) -> Option<&'static Datatype> {
    let (known, datatype) = &Tables::<A>::DATATYPES[slot_of(handle)];
    (*known == handle).then_some(datatype)
}

#[inline(always)]
pub fn operation<A: Abi>(handle: usize) -> Option<Builtin> {
    Tables::<A>::OPERATIONS.iter().position(|&known| known == handle).map(|at| Builtin::ALL[at])
}
