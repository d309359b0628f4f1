//! Memory lent to an operation.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use weft_gpu::{Allocation, Device};
use weft_transport::Payload;
use weft_transport::sim::hollow;
use weft_transport::sim::meter::{self, Task};

use super::fold::{Fold, Kernel};
use super::{Data, copy, uncached};
use crate::datatype::{Datatype, Predefined, Shape, Signature, Stripe};

/// Two scattered buffers exchange their bytes through this many on the stack.
const BOUNCE_BYTES: usize = 4 << 10;
/// A shorter copy is made by short stores anyway.
const LEAST_BOUNCED_BYTES: usize = 3 << 10;

/// Where a buffer's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// The CPU and the transports can reach them.
    Host,
    /// Only their device can copy them. Sends, receives and [`Buffer::copy_across`] take such a buffer.
    Device,
}

/// The bytes that an operation reads or writes, in the order in which they travel, wherever they
/// lie. It borrows nothing that the compiler can see.
#[derive(Clone, Debug)]
pub struct Buffer {
    start: *mut u8,
    len: usize,
    content: Content,
}

#[derive(Clone, Debug)]
enum Content {
    /// Values of one type in host memory, from `start` on with no gaps.
    Plain(Predefined),
    /// The bytes of `form` at `start`, after the first `skip`.
    Formed { form: Arc<Form>, skip: usize },
}

/// All that is not plain. It is behind one pointer, so that a buffer is small and quick to drop.
#[derive(Debug)]
enum Form {
    /// Elements of a derived type, in host memory.
    Typed(Shape),
    /// Bytes that arrive are combined with others, and the result is stored.
    Folding(Fold),
    /// Elements of any type, at addresses that are a device's.
    OnDevice(Shape, Allocation),
}

// SAFETY: whoever made the buffer vouched for its memory, on whichever thread makes progress.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// No bytes.
    pub const EMPTY: Self =
        Self { start: std::ptr::dangling_mut(), len: 0, content: Content::Plain(Predefined::Byte) };

    /// The `len` bytes at `start`.
    ///
    /// # Safety
    /// They stay valid until the last use of this buffer or one made from it, which for an
    /// operation is its completion. If any use writes, they are writable and nothing else touches
    /// them meanwhile; otherwise nothing else writes them.
    #[inline]
    pub unsafe fn from_raw(start: *const u8, len: usize) -> Self {
        Self { start: start.cast_mut(), len, content: Content::Plain(Predefined::Byte) }
    }

    /// # Safety
    /// As for [`from_raw`](Self::from_raw).
    #[inline(always)]
    pub(super) unsafe fn of_basics(start: *mut u8, len: usize, basic: Predefined) -> Self {
        Self { start, len, content: Content::Plain(basic) }
    }

    /// # Safety
    /// As for [`from_raw`](Self::from_raw), over the first `len` bytes of `shape` at `start`.
    #[inline(always)]
    pub(super) unsafe fn of_elements(start: *mut u8, len: usize, shape: &Shape) -> Self {
        match shape.as_plain(len) {
            Some((offset, basic)) => {
                Self { start: start.wrapping_offset(offset), len, content: Content::Plain(basic) }
            }
            None => {
                Self { start, len, content: Content::Formed { form: Form::of(shape), skip: 0 } }
            }
        }
    }

    /// The `packed` bytes of the elements of `datatype` that lie from `start` on.
    ///
    /// # Safety
    /// As for [`from_raw`](Self::from_raw), over just those bytes.
    pub unsafe fn of_type(start: *mut u8, datatype: &Datatype, packed: Range<usize>) -> Self {
        // SAFETY: the slice leaves only the bytes that the caller vouches for.
        let whole = unsafe {
            match datatype.shape_or_basic() {
                Err(basic) => Self::of_basics(start, packed.end, basic),
                Ok(shape) => Self::of_elements(start, packed.end, shape),
            }
        };
        whole.slice(packed)
    }

    /// A buffer to receive into, which stores in `result` what `kernel` makes of the elements that
    /// arrive and of `ours`. `None` unless they are of a predefined type.
    ///
    /// # Safety
    /// `kernel` is one for that type.
    pub unsafe fn folding(
        kernel: Kernel,
        (ours, is_ours_left): (&Data, bool),
        result: &Data,
    ) -> Option<Self> {
        let basic = result.datatype().predefined()?;
        assert!(ours.datatype().predefined() == Some(basic) && ours.count() == result.count());
        let form =
            Arc::new(Form::Folding(Fold { kernel, basic, ours: ours.start(), is_ours_left }));
        let content = Content::Formed { form, skip: 0 };
        Some(Self { start: result.start(), len: result.bytes(), content })
    }

    /// The same bytes, with their addresses taken to be those of the device of `allocation`.
    pub(crate) fn on_device(self, allocation: Allocation) -> Self {
        let (shape, skip) = match &self.content {
            Content::Plain(basic) => (Shape::of(*basic), 0),
            Content::Formed { form, skip } => {
                (form.host_shape().expect("it is not a fold").clone(), *skip)
            }
        };
        let form = Arc::new(Form::OnDevice(shape, allocation));
        Self { content: Content::Formed { form, skip }, ..self }
    }

    /// Its length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether it is values of one type in host memory, with no gaps.
    #[inline(always)]
    pub(crate) fn is_plain(&self) -> bool {
        matches!(self.content, Content::Plain(_))
    }

    /// Where its bytes are.
    #[inline(always)]
    pub fn kind(&self) -> MemoryKind {
        match &self.content {
            Content::Formed { form, .. } if matches!(**form, Form::OnDevice(..)) => {
                MemoryKind::Device
            }
            _ => MemoryKind::Host,
        }
    }

    /// Whether [`write`](Self::write) can store `len` bytes at its start.
    #[inline(always)]
    pub fn takes_at_once(&self, len: usize) -> bool {
        len <= self.len && self.kind() == MemoryKind::Host
    }

    /// A part of it.
    #[inline]
    #[must_use]
    pub fn slice(&self, bytes: Range<usize>) -> Self {
        assert!(bytes.start <= bytes.end && bytes.end <= self.len);
        let mut part = Self { len: bytes.len(), ..self.clone() };
        match &mut part.content {
            Content::Plain(_) => part.start = self.start.wrapping_add(bytes.start),
            Content::Formed { skip, .. } => *skip += bytes.start,
        }
        part
    }

    /// As [`slice`](Self::slice), for a buffer that is empty if the operation does not use it.
    #[must_use]
    pub fn slice_unless_empty(&self, bytes: Range<usize>) -> Self {
        if self.is_empty() { Self::EMPTY } else { self.slice(bytes) }
    }

    /// The same bytes with no meaning, so that no receiver converts them.
    #[must_use]
    pub fn untyped(&self) -> Self {
        let content = match &self.content {
            Content::Plain(_) => Content::Plain(Predefined::Byte),
            Content::Formed { form, skip } => {
                let form = match &**form {
                    Form::Typed(shape) => Form::Typed(shape.untyped()),
                    Form::OnDevice(shape, it) => Form::OnDevice(shape.untyped(), it.clone()),
                    Form::Folding(_) => unreachable!("a fold needs its type"),
                };
                Content::Formed { form: Arc::new(form), skip: *skip }
            }
        };
        Self { content, ..*self }
    }

    /// Its memory, if that is the host's and a plain copy can read or fill it.
    #[inline]
    pub fn memory(&self) -> Option<*mut [u8]> {
        let offset = match &self.content {
            Content::Formed { form, skip } if self.len > 0 => {
                form.host_shape()?.gapless(*skip..skip + self.len)?
            }
            _ => 0,
        };
        Some(std::ptr::slice_from_raw_parts_mut(self.start.wrapping_offset(offset), self.len))
    }

    /// What its bytes mean: a signature, and how many bytes into that they begin.
    pub(super) fn signature(&self) -> (Signature, usize) {
        match &self.content {
            Content::Plain(basic) => (Signature::of(*basic), 0),
            Content::Formed { form, skip } => match &**form {
                Form::Typed(shape) | Form::OnDevice(shape, _) => (shape.signature().clone(), *skip),
                Form::Folding(fold) => (Signature::of(fold.basic), *skip),
            },
        }
    }

    /// Its shape, where in that it begins, and its allocation, if it is on a device.
    fn device_form(&self) -> Option<(&Shape, usize, &Allocation)> {
        match &self.content {
            Content::Formed { form, skip } if let Form::OnDevice(shape, allocation) = &**form => {
                Some((shape, *skip, allocation))
            }
            _ => None,
        }
    }

    /// The allocation of a buffer on a device.
    pub(crate) fn allocation(&self) -> Option<&Allocation> {
        self.device_form().map(|(.., allocation)| allocation)
    }

    /// The device of a buffer that is on one.
    pub(crate) fn device(&self) -> &Arc<Device> {
        &self.allocation().expect("the buffer is on a device").device
    }

    /// Its memory, if that is a device's and has no gaps.
    pub(crate) fn device_memory(&self) -> Option<*mut [u8]> {
        let (shape, skip, _) = self.device_form().filter(|_| self.len > 0)?;
        let start = self.start.wrapping_offset(shape.gapless(skip..skip + self.len)?);
        Some(std::ptr::slice_from_raw_parts_mut(start, self.len))
    }

    /// The same with the GPU's ordinal, if a NIC may be given that memory.
    pub(crate) fn memory_for_nic(&self) -> Option<(*mut [u8], u32)> {
        let allocation = self.allocation().filter(|it| !it.is_managed)?;
        Some((self.device_memory()?, allocation.device.ordinal))
    }

    /// Visits the stripes of a buffer on a device, each with the address of its first block.
    pub(super) fn walk_on_device(&self, mut visit: impl FnMut(usize, Stripe)) {
        let (shape, skip, _) = self.device_form().expect("the buffer is on a device");
        let start = self.start.expose_provenance();
        shape
            .walk(skip..skip + self.len, &mut |it| visit(start.wrapping_add_signed(it.offset), it));
    }

    /// Fills `to` with the bytes from `offset` on.
    #[inline(always)]
    pub fn read(&self, offset: usize, to: &mut [u8]) {
        self.payload().read(offset, to);
    }

    /// All its bytes, for a transport to copy.
    #[inline(always)]
    pub(crate) fn payload(&self) -> BufferPayload<'_> {
        let formed = match &self.content {
            Content::Plain(_) => None,
            Content::Formed { form, skip } => Some((&**form, *skip)),
        };
        BufferPayload { start: self.start, len: self.len, formed }
    }

    /// Stores `from` at `offset`.
    #[inline(always)]
    pub fn write(&self, offset: usize, from: &[u8]) {
        assert!(from.len() <= self.len && offset <= self.len - from.len());
        // SAFETY: the range was just checked, and `from_raw` vouches for it.
        unsafe {
            match &self.content {
                Content::Plain(_) => {
                    copy::block(from.as_ptr(), self.start.wrapping_add(offset), from.len());
                }
                Content::Formed { form, skip } => form.write(self.start, skip + offset, from),
            }
        }
    }

    /// As [`write`](Self::write), for a buffer that is one whole message. A very long one bypasses the caches.
    pub(super) fn write_fragment(&self, offset: usize, from: &[u8]) {
        let memory = || self.slice(offset..offset + from.len()).memory();
        let is_uncached = uncached::outgrows_caches(self.len) && !hollow::holds(self.start);
        match is_uncached.then(memory).flatten() {
            // SAFETY: `from_raw` vouches for the memory.
            Some(to) => uncached::store(from, unsafe { &mut *to }),
            None => self.write(offset, from),
        }
    }

    /// As [`copy_from`](Self::copy_from), for a whole message to or from another rank's memory.
    pub fn copy_message(&self, from: &Self) {
        match uncached::outgrows_caches(from.len).then(|| from.memory()).flatten() {
            // SAFETY: `from_raw` vouches for the memory.
            Some(bytes) => self.write_fragment(0, unsafe { &*bytes }),
            None => self.copy_from(from),
        }
    }

    /// Stores all of `from`, which does not overlap it, at its start.
    #[inline(always)]
    pub fn copy_from(&self, from: &Self) {
        assert!(from.len <= self.len);
        if meter::note(Task::Copy, from.len, || [from.start, self.start, self.start]) {
            return;
        }
        if let (Content::Plain(_), Content::Plain(_)) = (&self.content, &from.content) {
            // SAFETY: the length was just checked, and `from_raw` vouches for both.
            return unsafe { copy::block(from.start, self.start, from.len) };
        }
        self.copy_scattered(from);
    }

    #[inline(never)]
    fn copy_scattered(&self, from: &Self) {
        let to = self.slice(0..from.len);
        match (from.memory(), to.memory()) {
            _ if from.is_empty() => {}
            // SAFETY: `from_raw` vouches for the memory.
            (Some(bytes), _) => to.write(0, unsafe { &*bytes }),
            // SAFETY: as above.
            (_, Some(bytes)) => from.read(0, unsafe { &mut *bytes }),
            (None, None) => {
                let mut bounce = [0; BOUNCE_BYTES];
                for offset in (0..from.len).step_by(BOUNCE_BYTES) {
                    let piece = &mut bounce[..BOUNCE_BYTES.min(from.len - offset)];
                    from.read(offset, piece);
                    to.write(offset, piece);
                }
            }
        }
    }
}

impl Form {
    #[inline(never)]
    fn of(shape: &Shape) -> Arc<Self> {
        shape.cached(|| Self::Typed(shape.clone()))
    }

    fn host_shape(&self) -> Option<&Shape> {
        match self {
            Self::Typed(shape) => Some(shape),
            Self::Folding(_) | Self::OnDevice(..) => None,
        }
    }

    /// # Safety
    /// The form's bytes at `start` are valid, for the length of `to` from `offset` on.
    #[inline(never)]
    unsafe fn read(&self, start: *mut u8, offset: usize, to: &mut [u8]) {
        let shape = self.host_shape().expect("the CPU reads neither a fold nor a device");
        // SAFETY: the caller makes the same promise.
        unsafe { copy::pack(shape, start, offset, to) }
    }

    /// As [`read`](Self::read), into lines that another core has read. Short stores fetch each such line, which takes
    /// three times as long as one long copy that replaces them whole.
    ///
    /// # Safety
    /// As for `read`.
    #[inline(never)]
    unsafe fn read_into_packet(&self, start: *mut u8, offset: usize, to: &mut [u8]) {
        if to.len() < LEAST_BOUNCED_BYTES {
            // SAFETY: the caller makes the same promise.
            return unsafe { self.read(start, offset, to) };
        }
        let shape = self.host_shape().expect("the CPU reads neither a fold nor a device");
        let mut bounce = [MaybeUninit::<u8>::uninit(); 2 * BOUNCE_BYTES];
        for (index, to) in to.chunks_mut(bounce.len()).enumerate() {
            let (offset, piece) = (offset + index * bounce.len(), bounce.as_mut_ptr().cast());
            // SAFETY: as above, and the piece is filled before it is read.
            unsafe {
                copy::pack(
                    shape,
                    start,
                    offset,
                    std::ptr::slice_from_raw_parts_mut(piece, to.len()),
                );
                copy::block(piece, to.as_mut_ptr(), to.len());
            }
        }
    }

    /// # Safety
    /// As for [`read`](Self::read), and the bytes are writable.
    #[inline(never)]
    unsafe fn write(&self, start: *mut u8, offset: usize, from: &[u8]) {
        // SAFETY: the caller makes the same promise, and a fold's operand is as long as its buffer.
        unsafe {
            match self {
                Self::Typed(shape) => copy::unpack(shape, start, offset, from),
                Self::Folding(fold) => fold.apply(from, start, offset),
                Self::OnDevice(..) => unreachable!("the CPU does not write a device"),
            }
        }
    }
}

/// A [`Buffer`] as the payload of a packet. It has copies of the buffer's fields, and not its address, so a buffer can
/// stay in registers though some transport takes the payload in a call.
pub(crate) struct BufferPayload<'a> {
    start: *mut u8,
    len: usize,
    formed: Option<(&'a Form, usize)>,
}

impl BufferPayload<'_> {
    #[inline(always)]
    fn read(&self, offset: usize, to: &mut [u8]) {
        assert!(to.len() <= self.len && offset <= self.len - to.len());
        // SAFETY: the range was just checked, and `Buffer::from_raw` vouches for it.
        unsafe {
            match self.formed {
                None => copy::block(self.start.wrapping_add(offset), to.as_mut_ptr(), to.len()),
                Some((form, skip)) => form.read(self.start, skip + offset, to),
            }
        }
    }
}

impl Payload for BufferPayload<'_> {
    #[inline(always)]
    fn size(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn contiguous(&self) -> Option<&[u8]> {
        match (self.formed, self.len) {
            (_, 0) => Some(&[]),
            // SAFETY: `Buffer::from_raw` vouches for the bytes, and nothing writes to a buffer that is being sent.
            (None, len) => Some(unsafe { std::slice::from_raw_parts(self.start, len) }),
            (Some(_), _) => None,
        }
    }

    #[inline(always)]
    fn copy_to(&self, to: &mut [u8]) {
        match self.formed {
            None => self.read(0, to),
            Some((form, skip)) => {
                assert!(to.len() <= self.len);
                // SAFETY: the length was just checked, and `Buffer::from_raw` vouches for the bytes.
                unsafe { form.read_into_packet(self.start, skip, to) }
            }
        }
    }
}
