//! Memory that an operation needs only while it runs.

use std::mem::MaybeUninit;

use weft_core::{Data, Result, error};

/// Room for elements that are written before they are read.
pub struct Scratch {
    data: Data,
    _memory: Vec<MaybeUninit<u128>>,
}

impl Scratch {
    /// Room for as many elements as `model` has, of its type.
    pub fn like(model: &Data) -> Result<Self> {
        let mut memory = Vec::<MaybeUninit<u128>>::new();
        memory.try_reserve_exact(model.bytes().div_ceil(size_of::<u128>())).map_err(|_| {
            error!(NoMem, "no memory is left for {} bytes of scratch space", model.bytes())
        })?;
        // SAFETY: the memory is large enough and never moves. Its users end before this owner
        // does, since no future is dropped with a transfer in flight.
        let data =
            unsafe { Data::from_raw(memory.as_mut_ptr().cast(), model.count(), model.datatype()) }?;
        Ok(Self { data: data.typed(model.element()), _memory: memory })
    }
}

impl std::ops::Deref for Scratch {
    type Target = Data;

    fn deref(&self) -> &Data {
        &self.data
    }
}
