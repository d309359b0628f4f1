//! Puts, gets and accumulates: checking their arguments, and choosing how they reach the target.

use weft_collectives::op::Builtin;
use weft_core::{Buffer, Data, Datatype, Error, PROC_NULL, Rank, Request, Result, error, gpu};

use crate::channel::WindowChannel;
use crate::remote::Preliminaries;
use crate::stream::{Access, Operand};
use crate::targets::PartSize;
use crate::update::{Change, TargetUpdate};
use crate::{Completed, Flavor, MappedPart, Shared, Window, racing};

/// The elements that an operation addresses in a target's part of a window.
pub struct TargetBuffer {
    /// The target, which may be [`PROC_NULL`].
    pub rank: Rank,
    /// Where the elements begin: in the target's displacement units, or in a dynamic window, an
    /// address.
    pub displacement: isize,
    /// How many elements there are.
    pub count: usize,
    /// The type of each element.
    pub datatype: Datatype,
}

/// What an origin does to a [`TargetBuffer`]. All but `Put` and `Get` are atomic for each element.
#[derive(Clone, Copy)]
pub enum RmaOperation<'a> {
    /// Stores the data in the target buffer.
    Put(&'a Data),
    /// Fills the data from the target buffer.
    Get(&'a Data),
    /// Combines the data into the target buffer.
    Accumulate(&'a Data, Builtin),
    /// As `Accumulate`, and fills the second data with what the target buffer held before.
    Fetch(&'a Data, Builtin, &'a Data),
    /// Stores `new` if the target's one element equals `expected`, and fills `found` with what it
    /// held before.
    #[expect(missing_docs, reason = "the sentence above says it all")]
    CompareAndSwap { new: &'a Data, expected: &'a Data, found: &'a Data },
}

/// Whether concurrent accesses may touch the same bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Races {
    /// Only atomic accesses do, as MPI demands of a program.
    Excluded,
    /// Any accesses may, as safe Rust must allow. A race leaves some mix of their bytes.
    Tolerated,
}

impl Window {
    /// Starts an access, which the next flush or the end of the epoch completes.
    #[inline(always)]
    pub fn start(&self, operation: RmaOperation<'_>, target_buffer: &TargetBuffer) -> Result<()> {
        self.start_as(Races::Excluded, operation, target_buffer)
    }

    /// As [`start`](Self::start), with a choice of what may race.
    #[inline(always)]
    pub fn start_as(
        &self,
        races: Races,
        operation: RmaOperation<'_>,
        target_buffer: &TargetBuffer,
    ) -> Result<()> {
        let request = self.begin(races, operation, target_buffer, None)?;
        if !request.is_done() {
            self.comm().runtime().detach(request);
        }
        Ok(())
    }

    /// Starts an access, and returns a request that ends once the access has `completed`.
    #[inline(always)]
    pub fn start_with_request(
        &self,
        operation: RmaOperation<'_>,
        target_buffer: &TargetBuffer,
        completed: Completed,
    ) -> Result<Request> {
        self.start_with_request_as(Races::Excluded, operation, target_buffer, completed)
    }

    /// As [`start_with_request`](Self::start_with_request), with a choice of what may race.
    #[inline(always)]
    pub fn start_with_request_as(
        &self,
        races: Races,
        operation: RmaOperation<'_>,
        target_buffer: &TargetBuffer,
        completed: Completed,
    ) -> Result<Request> {
        self.progress_now_and_then();
        self.begin(races, operation, target_buffer, Some(completed))
    }

    #[inline(always)]
    fn begin(
        &self,
        races: Races,
        operation: RmaOperation<'_>,
        target_buffer: &TargetBuffer,
        request: Option<Completed>,
    ) -> Result<Request> {
        if self.is_instrumented || gpu::may_be_in_use() {
            return self.begin_located(races, operation, target_buffer, request);
        } else if let Some(target) = self.shared.targets.by_index(target_buffer.rank)
            && self.try_fast_path(races, target, operation, target_buffer).is_some()
        {
            return Ok(Request::DONE);
        }
        self.begin_any(races, operation, target_buffer, request)
    }

    /// The check that `WEFT_CHECK` makes of an origin's `data`.
    pub(crate) fn check_type(&self, data: &Data, target: &TargetBuffer) -> Result<()> {
        let Some([ours, theirs]) =
            data.datatype().clash_with(data.count(), &target.datatype, target.count)
        else {
            return Ok(());
        };
        self.comm().runtime().findings().judge(error!(
            Type,
            "the origin has {ours}, but the target has {theirs}: give both the same type signature"
        ))
    }

    #[inline(never)]
    pub(crate) fn begin_any(
        &self,
        races: Races,
        operation: RmaOperation<'_>,
        target_buffer: &TargetBuffer,
        request: Option<Completed>,
    ) -> Result<Request> {
        if target_buffer.rank == PROC_NULL {
            return Ok(Request::DONE);
        }
        let target = self.target(target_buffer.rank)?;
        let is_untried = self.shared.targets.by_index(target_buffer.rank).is_none();
        if is_untried && self.try_fast_path(races, target, operation, target_buffer).is_some() {
            return Ok(Request::DONE);
        }
        let room = (target_buffer.count.checked_mul(target_buffer.datatype.size()))
            .ok_or_else(|| outside(target_buffer, target.known_size()))?;
        if !self.epochs.is_open(target) {
            return Err(no_epoch(target_buffer, room));
        }
        let (operand, fetched) = operation.sides();
        let bytes = moved_bytes(operand, room, fetched)?;
        if bytes == 0 {
            return Ok(Request::DONE);
        }
        let update = operation.update(&target_buffer.datatype)?;
        let offset =
            target.known_size().map(|it| self.shared.offset_of(target_buffer, it)).transpose()?;
        match if update.element.is_some() { &target.mapped_for_atomics } else { &target.mapped } {
            Some(mapped) => apply_mapped(
                (mapped, &self.shared.channel),
                (update, races),
                (offset.expect("a mapped part has a size"), target_buffer, bytes),
                operand,
                fetched,
            )
            .map(|()| Request::DONE),
            None => {
                update.reducer()?;
                let (operand, fetched) = (Operand::new(buffer_of(operand)), buffer_of(fetched));
                let TargetBuffer { rank, displacement, count, ref datatype } = *target_buffer;
                let (start, gaps) = match datatype.gapless(0..bytes) {
                    Some(start) => (start, None),
                    None => (0, Some(datatype.clone())),
                };
                let needs = Preliminaries {
                    lock: self.epochs.defers_locks(),
                    offset_of: offset.is_none().then(|| TargetBuffer {
                        rank,
                        displacement,
                        count,
                        datatype: datatype.clone(),
                    }),
                };
                let offset = offset.unwrap_or_default().wrapping_add(start);
                let access = Access { update, races, operand, fetched, offset, gaps, bytes };
                Ok(self.shared.start_remote((rank, target), access, needs, request))
            }
        }
    }
}

impl Shared {
    /// The byte offset of the first element. Fails unless all elements lie in a part of `size`. In a
    /// dynamic window only the target can tell, so the upper bound is not checked here.
    #[inline(always)]
    pub(crate) fn offset_of(&self, target_buffer: &TargetBuffer, size: PartSize) -> Result<isize> {
        let may_fit =
            |end: isize| end.cast_unsigned() <= size.bytes || self.flavor == Flavor::Dynamic;
        match span(target_buffer, size.unit_bytes) {
            Some((offset, span)) if span.start >= 0 && may_fit(span.end) => Ok(offset),
            _ => Err(outside(target_buffer, Some(size))),
        }
    }
}

impl<'a> RmaOperation<'a> {
    /// The origin's two buffers: the operand that goes to the target, and the result that comes
    /// back.
    #[inline(always)]
    pub(crate) fn sides(self) -> (Option<&'a Data>, Option<&'a Data>) {
        match self {
            Self::Put(data) | Self::Accumulate(data, _) => (Some(data), None),
            Self::Get(data) | Self::Fetch(_, Builtin::NoOp, data) => (None, Some(data)),
            Self::Fetch(new, _, found) | Self::CompareAndSwap { new, found, .. } => {
                (Some(new), Some(found))
            }
        }
    }

    #[inline(always)]
    fn update(self, target: &Datatype) -> Result<TargetUpdate> {
        let (operand, fetched) = self.sides();
        match self {
            Self::Put(_) => Ok(TargetUpdate::PUT),
            Self::Get(_) => Ok(TargetUpdate::GET),
            Self::Accumulate(_, Builtin::NoOp) => {
                Err(error!(Op, "the operation is MPI_NO_OP: use it only in a call that fetches"))
            }
            Self::Accumulate(_, op) | Self::Fetch(_, op, _) => {
                TargetUpdate::accumulate(op, fetched.is_some(), target, [operand, fetched])
            }
            Self::CompareAndSwap { expected, .. } => TargetUpdate::compare_and_swap(expected),
        }
    }
}

/// How many bytes an access moves. As with a message, the receiving side may have room for more.
#[inline(always)]
fn moved_bytes(operand: Option<&Data>, target: usize, fetched: Option<&Data>) -> Result<usize> {
    let (operand, fetched) = (operand.map(Data::bytes), fetched.map(Data::bytes));
    match (operand, fetched) {
        (Some(sent), None) if sent <= target => Ok(sent),
        (_, Some(room)) if operand.is_none_or(|sent| sent == target) && target <= room => {
            Ok(target)
        }
        _ => Err(mismatch(operand.filter(|&sent| sent != target).or(fetched).unwrap_or(0), target)),
    }
}

/// The byte offset of the first element of `target_buffer`, which is not empty, and the range of
/// offsets that its data covers.
#[inline(always)]
fn span(
    target_buffer: &TargetBuffer,
    unit_bytes: usize,
) -> Option<(isize, std::ops::Range<isize>)> {
    let offset = target_buffer.displacement.checked_mul(unit_bytes.cast_signed())?;
    let (lower, reach) = target_buffer.datatype.true_bounds();
    let last = target_buffer
        .datatype
        .extent()
        .checked_mul(isize::try_from(target_buffer.count).ok()? - 1)?;
    let first_byte = offset.checked_add(lower)?;
    let end = first_byte.checked_add(reach)?.checked_add(last.max(0))?;
    Some((offset, first_byte.checked_add(last.min(0))?..end))
}

#[inline(always)]
fn buffer_of(data: Option<&Data>) -> Buffer {
    match data {
        Some(data) => data.buffer(),
        None => Buffer::EMPTY,
    }
}

#[inline(always)]
fn apply_mapped(
    (mapped, channel): (&MappedPart, &WindowChannel),
    (update, races): (TargetUpdate, Races),
    (offset, target_buffer, bytes): (isize, &TargetBuffer, usize),
    operand: Option<&Data>,
    fetched: Option<&Data>,
) -> Result<()> {
    // SAFETY: the elements were seen to lie in the window, and an epoch is open.
    let target = unsafe {
        Data::from_raw(
            mapped.start.wrapping_offset(offset),
            target_buffer.count,
            target_buffer.datatype.clone(),
        )
    }?;
    let apply_racing =
        || racing::apply(update, &buffer_of(operand), (&target, bytes), &buffer_of(fetched));
    match (update.element, update.change) {
        (None, _) if races == Races::Tolerated => return apply_racing(),
        (None, Change::Replace) => target.buffer().copy_message(&buffer_of(operand)),
        (None, _) => buffer_of(fetched).copy_message(&target.buffer()),
        (Some(_), _) => {
            let target = target.buffer().slice(0..bytes);
            return mapped.control().atomically(
                channel,
                #[inline(always)]
                || match races {
                    Races::Excluded => {
                        update.apply(&buffer_of(operand), &target, &buffer_of(fetched))
                    }
                    Races::Tolerated => apply_racing(),
                },
            )?;
        }
    }
    Ok(())
}

#[cold]
#[inline(never)]
fn outside(target_buffer: &TargetBuffer, size: Option<PartSize>) -> Error {
    let TargetBuffer { rank, displacement, count, .. } = *target_buffer;
    let what = match size.and_then(|it| span(target_buffer, it.unit_bytes)) {
        Some((_, span)) => format!("{} bytes at offset {}", span.len(), span.start),
        None => format!("{count} elements"),
    };
    let bytes = size.map(|it| format!("{} ", it.bytes)).unwrap_or_default();
    error!(
        RmaRange,
        "the access to {what}, from displacement {displacement}, is outside the {bytes}bytes that \
         rank {rank} has in the window: check the displacement and the count"
    )
}

#[cold]
#[inline(never)]
fn no_epoch(target_buffer: &TargetBuffer, bytes: usize) -> Error {
    let TargetBuffer { rank, displacement, .. } = target_buffer;
    error!(
        RmaSync,
        "no epoch is open for the access to {bytes} bytes at displacement {displacement} of rank {rank}: \
         begin one with a fence, a start or a lock"
    )
}

#[cold]
#[inline(never)]
fn mismatch(origin: usize, target: usize) -> Error {
    error!(
        Truncate,
        "the origin has {origin} bytes and the target {target}: give both the same signature"
    )
}
