//! The buffers of collectives. Many are significant only on some ranks, and may hold anything on the others, so each
//! is checked only when a body asks for it.

use std::ffi::c_void;

use weft_comm::{Blocks, Class, Data, Datatype, Op, Result, Sizes};

use super::buffers::{Pointer, times};
use super::{Arg, Array, Check};
use crate::abi::{Handle, Number, StoredHandle, abi};
use crate::objects::sections;

/// An address, a count and a type: one block, or the first of several equal ones.
pub struct UniformBlocks {
    start: Arg<*const c_void>,
    count: Arg<i64>,
    datatype: Arg<Handle>,
}

/// Blocks with a count and a displacement each.
pub struct VaryingBlocks<N, D> {
    start: Arg<*const c_void>,
    counts: Array<N>,
    displacements: Array<D>,
    types: Types,
}

enum Types {
    /// One datatype for all blocks. Displacements count its extents.
    One(Arg<Handle>),
    /// A datatype for each block. Displacements count bytes.
    Each(Array<StoredHandle>),
}

/// The buffers of a reduction, with its count or its counts.
pub struct Reduction<Count> {
    mine: Arg<*const c_void>,
    result: Arg<*const c_void>,
    pub count: Count,
    datatype: Arg<Handle>,
    op: Arg<Handle>,
}

/// A buffer with a block for each peer.
pub trait PeerBlocks {
    const SIZES: Sizes;

    fn start(&self) -> Arg<*const c_void>;

    fn blocks(&self, peers: usize) -> Result<Blocks>;

    #[inline(always)]
    fn is_in_place(&self) -> bool {
        self.start().value.addr() == abi().IN_PLACE
    }

    /// Fails if this send buffer, whose blocks are `outgoing`, has data and starts where `other` does.
    fn require_apart(&self, outgoing: &Blocks, other: &impl PeerBlocks) -> Result<()> {
        let start = self.start();
        match outgoing {
            Blocks::Adjacent(all, _) if start.value == other.start().value => {
                refuse_alias(start, all)
            }
            _ => Ok(()),
        }
    }
}

impl Arg<*const c_void> {
    /// Returns `data`, unless this buffer is the copy of an array section and is too short for it.
    #[inline(always)]
    fn holding(self, data: Data) -> Result<Data> {
        sections::require_inside(self.name, self.value.addr(), &data).map(|()| data)
    }
}

impl UniformBlocks {
    #[inline(always)]
    pub fn data(&self) -> Result<Data> {
        // SAFETY: see the module's comment.
        self.start.holding(unsafe { Check::outgoing(self.start, self.count, self.datatype) }?)
    }

    /// `None` for `MPI_IN_PLACE`.
    pub fn data_unless_in_place(&self) -> Result<Option<Data>> {
        (!self.is_in_place()).then(|| self.data()).transpose()
    }
}

impl PeerBlocks for UniformBlocks {
    const SIZES: Sizes = Sizes::Equal;

    fn start(&self) -> Arg<*const c_void> {
        self.start
    }

    fn blocks(&self, peers: usize) -> Result<Blocks> {
        let each = self.count.count()?;
        let datatype = Check::committed_for(each, self.datatype)?;
        // SAFETY: see the module's comment.
        let all = unsafe { Check::data(self.start, times(each, peers)?, datatype) }?;
        Ok(Blocks::equal(self.start.holding(all)?, peers, each))
    }
}

impl<N: Number, D: Number> PeerBlocks for VaryingBlocks<N, D> {
    const SIZES: Sizes = Sizes::AtMost;

    fn start(&self) -> Arg<*const c_void> {
        self.start
    }

    fn blocks(&self, peers: usize) -> Result<Blocks> {
        let displacements = self.displacements.values(peers)?.iter().map(|it| it.wide() as isize);
        let counts = self.counts.counts(peers)?;
        let most = counts.iter().copied().max().unwrap_or(0);
        let places = counts.into_iter().zip(displacements);
        let mut blocks = Vec::with_capacity(peers);
        match &self.types {
            Types::One(datatype) => {
                let datatype = Check::committed_for(most, *datatype)?;
                for (count, at) in places {
                    blocks.push(self.block(count, datatype.extents(at)?, datatype.clone())?);
                }
            }
            Types::Each(types) => {
                for ((count, at), datatype) in places.zip(types.handles(peers, Ok)?) {
                    // Programs leave the types of empty blocks null.
                    blocks.push(match count {
                        0 => Data::EMPTY,
                        _ => self.block(count, at, Check::committed(datatype)?)?,
                    });
                }
            }
        }
        Ok(Blocks::Apart(blocks))
    }
}

impl<N: Number, D: Number> VaryingBlocks<N, D> {
    #[inline(always)]
    fn block(&self, count: usize, offset: isize, datatype: Datatype) -> Result<Data> {
        let offset = if self.is_in_place() { 0 } else { offset };
        let start = self.start.map(|start| start.wrapping_byte_offset(offset));
        // SAFETY: see the module's comment.
        self.start.holding(unsafe { Check::data(start, count, datatype) }?)
    }
}

impl<Count> Reduction<Count> {
    #[inline(always)]
    pub fn is_in_place(&self) -> bool {
        self.mine.value.addr() == abi().IN_PLACE
    }

    /// Returns this rank's `given` elements (`None` if in place), the room for `wanted` elements of the result, and
    /// the operation.
    #[inline(always)]
    pub fn operands(&self, given: usize, wanted: usize) -> Result<(Option<Data>, Data, Op)> {
        let datatype = Check::committed(self.datatype)?;
        let op = Check::op(self.op)?.on(self.datatype.value.word());
        // SAFETY: see the module's comment.
        let result =
            self.result.holding(unsafe { Check::data(self.result, wanted, datatype.clone()) }?)?;
        if self.is_in_place() {
            return Ok((None, result, op));
        }
        // SAFETY: see the module's comment.
        let mine = self.mine.holding(unsafe { Check::data(self.mine, given, datatype) }?)?;
        let is_near =
            mine.start().addr().abs_diff(result.start().addr()) < mine.bytes().min(result.bytes());
        // A derived type may have gaps in which the other buffer lies, so for those only the same start is refused.
        if is_near && (mine.start() == result.start() || mine.datatype().predefined().is_some()) {
            refuse_alias(self.mine, &mine)?;
        }
        Ok((Some(mine), result, op))
    }
}

#[cold]
fn refuse_alias(start: Arg<*const c_void>, data: &Data) -> Result<()> {
    if data.bytes() == 0 || start.value.is_null() {
        return Ok(());
    }
    let advice = "use separate buffers, or MPI_IN_PLACE";
    Err(start.map(|_| "overlapped by the result").refuse(Class::Buffer, advice))
}

impl Check {
    #[inline(always)]
    pub unsafe fn region(
        start: Arg<impl Pointer>,
        count: Arg<impl Number>,
        datatype: Arg<Handle>,
    ) -> Result<UniformBlocks> {
        Ok(UniformBlocks {
            start: start.map(Pointer::constant),
            count: count.map(Number::wide),
            datatype,
        })
    }

    pub unsafe fn varied<N, D>(
        start: Arg<impl Pointer>,
        counts: Arg<*const N>,
        displacements: Arg<*const D>,
        datatype: Arg<Handle>,
    ) -> Result<VaryingBlocks<N, D>> {
        // SAFETY: see the module's comment.
        let (counts, displacements) =
            unsafe { (Self::array(counts)?, Self::array(displacements)?) };
        Ok(VaryingBlocks {
            start: start.map(Pointer::constant),
            counts,
            displacements,
            types: Types::One(datatype),
        })
    }

    pub unsafe fn mixed<N, D>(
        start: Arg<impl Pointer>,
        counts: Arg<*const N>,
        displacements: Arg<*const D>,
        types: Arg<*const StoredHandle>,
    ) -> Result<VaryingBlocks<N, D>> {
        // SAFETY: see the module's comment.
        let (counts, displacements, types) =
            unsafe { (Self::array(counts)?, Self::array(displacements)?, Self::array(types)?) };
        Ok(VaryingBlocks {
            start: start.map(Pointer::constant),
            counts,
            displacements,
            types: Types::Each(types),
        })
    }

    #[inline(always)]
    pub unsafe fn reduction(
        mine: Arg<*const c_void>,
        result: Arg<*mut c_void>,
        count: Arg<impl Number>,
        datatype: Arg<Handle>,
        op: Arg<Handle>,
    ) -> Result<Reduction<Arg<i64>>> {
        let (result, count) = (result.map(Pointer::constant), count.map(Number::wide));
        Ok(Reduction { mine, result, count, datatype, op })
    }

    pub unsafe fn reduction_v<N>(
        mine: Arg<*const c_void>,
        result: Arg<*mut c_void>,
        counts: Arg<*const N>,
        datatype: Arg<Handle>,
        op: Arg<Handle>,
    ) -> Result<Reduction<Array<N>>> {
        // SAFETY: see the module's comment.
        let count = unsafe { Self::array(counts) }?;
        Ok(Reduction { mine, result: result.map(Pointer::constant), count, datatype, op })
    }
}
