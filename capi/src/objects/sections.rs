//! Fortran's array sections that have gaps, and the copies that stand in for them in collective operations.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use weft_comm::{Buffer, Data, Datatype, Error, MemoryKind, Result, error, gpu};

/// Whether the process has ever made a [`SectionCopy`]. Until it has, no call has to look at `CURRENT`.
static HAS_COPIES: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The addresses of the copies that were made for this thread's current call.
    static CURRENT: RefCell<Vec<Range<usize>>> = const { RefCell::new(Vec::new()) };
}

/// The elements of a section, as runs of adjacent bytes. A call sees them as if they had no gaps.
pub struct Section {
    pub start: *mut u8,
    run_bytes: usize,
    /// The fastest-varying dimension is first. There is at least one, and each has two steps or more.
    dimensions: Vec<Dimension>,
}

#[derive(Clone, Copy)]
pub struct Dimension {
    pub steps: usize,
    pub stride_bytes: isize,
}

/// A section's contiguous copy.
pub struct SectionCopy {
    section: Section,
    /// Elements of `u128` make the copy aligned for any type.
    copy: Vec<u128>,
    /// For a result buffer: the copy as it was filled. It is kept until the write-back.
    before: Option<Vec<u128>>,
    is_result: bool,
}

// SAFETY: the memory is the program's, which may call from any thread that its level allows.
unsafe impl Send for SectionCopy {}

impl Section {
    /// `None` if the array has no gaps.
    ///
    /// # Safety
    /// The arguments describe an array of the program's for as long as the result is used.
    pub unsafe fn new(
        start: *mut u8,
        element_bytes: usize,
        all: impl Iterator<Item = Dimension>,
    ) -> Option<Self> {
        let (mut run_bytes, mut dimensions) = (element_bytes, Vec::<Dimension>::new());
        for next in all.filter(|it| it.steps != 1) {
            match dimensions.last_mut() {
                _ if next.steps == 0 || run_bytes == 0 => return None,
                None if next.stride_bytes == run_bytes as isize => run_bytes *= next.steps,
                Some(last) if next.stride_bytes == last.stride_bytes * last.steps as isize => {
                    last.steps *= next.steps
                }
                _ => dimensions.push(next),
            }
        }
        (!dimensions.is_empty()).then_some(Self { start, run_bytes, dimensions })
    }

    fn bytes(&self) -> usize {
        self.dimensions.iter().fold(self.run_bytes, |bytes, it| bytes * it.steps)
    }

    /// The offset in memory, from the section's start, of the section's byte number `at`.
    fn offset_of(&self, at: usize) -> isize {
        let (mut offset, mut runs) = ((at % self.run_bytes) as isize, at / self.run_bytes);
        for dimension in &self.dimensions {
            offset += (runs % dimension.steps) as isize * dimension.stride_bytes;
            runs /= dimension.steps;
        }
        offset
    }

    /// Whether `count` elements of `datatype` end before the first gap. Fails if they are outside the section.
    pub fn fits_first_run(&self, count: usize, datatype: &Datatype) -> Result<bool> {
        Ok(end_within(self.bytes(), 0, count, datatype)? <= self.run_bytes)
    }

    /// A datatype of which one element, at the section's start, covers `count` elements of `datatype` in the
    /// section. The caller has checked that those fit.
    pub fn type_of(&self, count: usize, datatype: &Datatype) -> Result<Datatype> {
        let Some(per_run) = self.elements_per_run(datatype) else {
            return self.type_by_values(count, datatype);
        };
        // Each level is a type and its span: the steps of one dimension that the data fills after the last whole
        // step of the next dimension.
        let (mut levels, mut step, mut rest) =
            (Vec::new(), datatype.contiguous(per_run)?, count / per_run);
        for (at, dimension) in self.dimensions.iter().enumerate() {
            let steps = if at + 1 == self.dimensions.len() { rest } else { rest % dimension.steps };
            levels.push((
                step.strided(steps, 1, dimension.stride_bytes)?,
                steps as isize * dimension.stride_bytes,
            ));
            (step, rest) =
                (step.strided(dimension.steps, 1, dimension.stride_bytes)?, rest / dimension.steps);
        }
        levels.insert(0, (datatype.contiguous(count % per_run)?, 0));
        let mut next = 0;
        Datatype::structure(levels.iter().rev().filter(|(part, _)| part.size() > 0).map(
            |(part, span)| {
                next += span;
                (1, next - span, part)
            },
        ))
    }

    /// How many elements of `datatype` one run holds. `None` unless whole elements fill each run.
    fn elements_per_run(&self, datatype: &Datatype) -> Option<usize> {
        let ((lower, true_extent), extent) = (datatype.true_bounds(), datatype.extent());
        let is_tiled = lower >= 0
            && lower + true_extent <= extent
            && self.run_bytes.is_multiple_of(extent as usize);
        is_tiled.then(|| self.run_bytes / extent as usize)
    }

    /// As [`type_of`](Self::type_of), for elements that span gaps. It lists each run of values.
    fn type_by_values(&self, count: usize, datatype: &Datatype) -> Result<Datatype> {
        let (mut blocks, mut fields, mut values) = (Vec::new(), Vec::new(), 0);
        datatype.walk(0..count * datatype.size(), |stripe| {
            blocks.extend(stripe.offsets().map(|at| (at as usize, at as usize + stripe.len)));
        });
        for (mut at, end) in blocks {
            while at < end {
                let (basic, alike) = datatype.run_at(values);
                let length =
                    alike.min((end - at).min(self.run_bytes - at % self.run_bytes) / basic.size());
                if length == 0 {
                    let remedy = "use a datatype of the array's own elements, or a contiguous copy";
                    return Err(error!(
                        Buffer,
                        "and a gap would split a value of {}: {remedy}",
                        basic.name()
                    ));
                }
                fields.push((length, self.offset_of(at), Datatype::new(basic)));
                (at, values) = (at + length * basic.size(), values + length);
            }
        }
        Datatype::structure(fields.iter().map(|(length, offset, basic)| (*length, *offset, basic)))
    }

    /// As [`type_of`](Self::type_of), for one of several partitions that each have `count` elements.
    pub fn partition_type(&self, count: usize, datatype: &Datatype) -> Result<Datatype> {
        let (last, bytes) = (self.dimensions[self.dimensions.len() - 1], datatype.extents(count)?);
        let step_bytes = (self.bytes() / last.steps) as isize;
        if bytes <= 0 || bytes % step_bytes != 0 {
            return Err(error!(
                Buffer,
                "which would differ between its partitions: make each a multiple of {step_bytes} bytes, or use a \
                 contiguous copy"
            ));
        }
        self.type_of(count, datatype)?.resized(0, bytes / step_bytes * last.stride_bytes)
    }

    /// Its bytes, if they are on a device.
    fn on_device(&self) -> Result<Option<Buffer>> {
        if !gpu::may_be_in_use() {
            return Ok(None);
        }
        let datatype = self.type_of(self.bytes(), &Datatype::BYTE)?;
        // SAFETY: the caller of `new` vouched for the runs.
        let bytes = unsafe { Data::from_raw(self.start, 1, datatype) }?.located()?;
        Ok((bytes.kind() == MemoryKind::Device).then_some(bytes))
    }

    /// Calls `visit` with each run's address, and its offset in a contiguous copy.
    fn for_each_run(&self, mut visit: impl FnMut(*mut u8, usize)) {
        let Dimension { steps, stride_bytes } = self.dimensions[0];
        for first in (0..self.bytes()).step_by(steps * self.run_bytes) {
            let start = self.start.wrapping_offset(self.offset_of(first));
            for step in 0..steps {
                visit(
                    start.wrapping_offset(step as isize * stride_bytes),
                    first + step * self.run_bytes,
                );
            }
        }
    }
}

/// Where `count` elements of `datatype` at `offset` end. Fails unless they lie within a section of `bytes`.
fn end_within(bytes: usize, offset: isize, count: usize, datatype: &Datatype) -> Result<usize> {
    if count == 0 || datatype.size() == 0 {
        return Ok(0);
    }
    let ((lower, extent), last) = (datatype.true_bounds(), datatype.extents(count - 1)?);
    let first = lower.saturating_add(offset);
    let end = first.saturating_add(extent).saturating_add(last.max(0));
    if first.saturating_add(last.min(0)) < 0 || end > bytes as isize {
        let remedy = "check the count and the datatype";
        return Err(error!(Buffer, "and the data does not lie within its {bytes} bytes: {remedy}"));
    }
    Ok(end as usize)
}

/// Fails if the argument `name`, at `buffer`, is the copy of a section, and `data` reaches out of it.
#[inline(always)]
pub fn require_inside(name: &'static str, buffer: usize, data: &Data) -> Result<()> {
    #[cold]
    #[inline(never)]
    fn look_up(name: &str, buffer: usize, data: Data) -> Result<()> {
        let find = |all: &RefCell<Vec<Range<usize>>>| {
            all.borrow().iter().find(|it| it.start == buffer).cloned()
        };
        let Ok(Some(copy)) = CURRENT.try_with(find) else { return Ok(()) };
        let offset = data.start().addr().wrapping_sub(buffer) as isize;
        end_within(copy.len(), offset, data.count(), data.datatype())
            .map(drop)
            .map_err(|it| of_argument(name, it))
    }
    if HAS_COPIES.load(Relaxed) { look_up(name, buffer, data.clone()) } else { Ok(()) }
}

/// Forgets the copies of this thread's current call, which has returned.
pub fn end_call() {
    CURRENT.take();
}

/// Names the argument that `error` is about.
pub fn of_argument(name: &str, error: Error) -> Error {
    error.within(format_args!("{name} is an array section with gaps"))
}

impl SectionCopy {
    /// Makes a copy and fills it. If `is_result`, the copy is to be written back.
    pub fn new(section: Section, is_result: bool) -> Result<Self> {
        let copy = vec![0; section.bytes().div_ceil(size_of::<u128>())];
        let mut copied = Self { section, copy, before: None, is_result };
        copied.fill()?;
        let start = copied.address().addr();
        HAS_COPIES.store(true, Relaxed);
        CURRENT.with_borrow_mut(|all| all.push(start..start + copied.section.bytes()));
        Ok(copied)
    }

    /// The address of the copy's bytes, which stays the same when `self` moves.
    pub fn address(&mut self) -> *mut u8 {
        self.copy.as_mut_ptr().cast()
    }

    pub fn fill(&mut self) -> Result<()> {
        let (copy, len) = (self.address(), self.section.run_bytes);
        // SAFETY: the caller of `Section::new` vouched for the runs, and the copy is as long as all of them.
        unsafe {
            match self.section.on_device()? {
                Some(from) => Buffer::from_raw(copy, from.len()).copy_across(&from)?,
                None => self
                    .section
                    .for_each_run(|run, at| copy.add(at).copy_from_nonoverlapping(run, len)),
            }
        }
        self.before = self.is_result.then(|| self.copy.clone());
        Ok(())
    }

    /// Writes the bytes that the operation has changed back to the section, once. The other bytes may not be part of
    /// its result, and the program or another operation may have written there since.
    pub fn write_back(&mut self) -> Result<()> {
        let Some(before) = self.before.take() else { return Ok(()) };
        let (before, copy) = (before.as_ptr().cast::<u8>(), self.address());
        let merge = |run: *mut u8, at: usize, len: usize| {
            for byte in 0..len {
                // SAFETY: as in `fill`.
                unsafe {
                    let new = copy.add(at + byte).read();
                    if new != before.add(at + byte).read() {
                        run.add(byte).write(new);
                    }
                }
            }
        };
        let Some(on_device) = self.section.on_device()? else {
            self.section.for_each_run(|run, at| merge(run, at, self.section.run_bytes));
            return Ok(());
        };
        let mut current = vec![0_u8; on_device.len()];
        let start = current.as_mut_ptr();
        // SAFETY: the vector is used only through this address.
        let on_host = unsafe { Buffer::from_raw(start, on_device.len()) };
        on_host.copy_across(&on_device)?;
        merge(start, 0, on_host.len());
        on_device.copy_across(&on_host)
    }
}
