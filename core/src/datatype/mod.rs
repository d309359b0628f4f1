//! What a message's elements are.

mod data;
mod predefined;

pub use data::Data;
pub use predefined::{Family, Predefined, Scalar};

/// The type of an element. Cloning one is cheap.
#[derive(Clone, Debug)]
pub struct Datatype {
    size: usize,
    predefined: Predefined,
}

impl Datatype {
    /// `MPI_BYTE`.
    pub const BYTE: Self = Self::new(Predefined::Byte);

    /// A predefined type.
    pub const fn new(predefined: Predefined) -> Self {
        Self { size: predefined.size(), predefined }
    }

    /// How many bytes of data one element holds.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Which predefined type it is, if it is one.
    #[inline]
    pub fn predefined(&self) -> Option<Predefined> {
        Some(self.predefined)
    }
}
