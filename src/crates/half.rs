//! Floats of 16 bits as elements.

use half::{bf16, f16};
use weft_comm::{Datatype, Predefined};

use crate::Element;
use crate::derived::Hash;
use crate::element::numbers;
use crate::op::floats;

numbers! {
    f16 => Real2,
}

// SAFETY: any two bytes are a number. MPI has no such type, so it travels as its bits.
unsafe impl Element for bf16 {
    type Unit = Self;

    const HASH: u32 = Hash::of("bf16").finish();

    fn datatype() -> Datatype {
        Datatype::new(Predefined::Uint16)
    }
}

floats!(true, [f16]);
floats!(false, [bf16]);
