//! Memory lent to an operation.

mod copy;
pub(crate) mod fold;
pub(crate) mod uncached;

use std::ops::Range;
use std::sync::Arc;

use self::fold::{Fold, Kernel};
use crate::Data;
use crate::datatype::Predefined;
use crate::datatype::layout::Layout;
use crate::datatype::signature::Signature;

/// Two scattered buffers exchange their bytes through this many on the stack.
const BOUNCE_BYTES: usize = 4 << 10;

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
    /// Values of one type, from `start` on with no gaps.
    Plain(Predefined),
    /// The bytes of `form` at `start`, after the first `skip`.
    Formed { form: Arc<Form>, skip: usize },
}

/// All that is not plain.
#[derive(Debug)]
pub(crate) enum Form {
    Typed { layout: Layout, signature: Signature },
    Folding(Fold),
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
    pub(crate) unsafe fn of_basics(start: *mut u8, len: usize, basic: Predefined) -> Self {
        Self { start, len, content: Content::Plain(basic) }
    }

    /// # Safety
    /// As for [`from_raw`](Self::from_raw), over the first `len` bytes of `form` at `start`.
    #[inline(always)]
    pub(crate) unsafe fn of_elements(start: *mut u8, len: usize, form: &Arc<Form>) -> Self {
        match form.as_plain(len) {
            Some((offset, basic)) => {
                Self { start: start.wrapping_offset(offset), len, content: Content::Plain(basic) }
            }
            None => {
                Self { start, len, content: Content::Formed { form: Arc::clone(form), skip: 0 } }
            }
        }
    }

    /// A buffer to receive into, which stores in `result` what `kernel` makes of the elements that
    /// arrive and those of `right`. `None` unless they are of a predefined type.
    ///
    /// # Safety
    /// `kernel` is one for that type.
    pub unsafe fn folding(kernel: Kernel, right: &Data, result: &Data) -> Option<Self> {
        let basic = result.datatype().predefined()?;
        assert!(right.datatype().predefined() == Some(basic) && right.count() == result.count());
        let form = Arc::new(Form::Folding(Fold { kernel, basic, right: right.start() }));
        let content = Content::Formed { form, skip: 0 };
        Some(Self { start: result.start(), len: result.bytes(), content })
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

    /// The same bytes with no meaning, so that no receiver converts them.
    #[must_use]
    pub fn untyped(&self) -> Self {
        let content = match &self.content {
            Content::Plain(_) => Content::Plain(Predefined::Byte),
            Content::Formed { form, skip } => {
                let Form::Typed { layout, .. } = &**form else { unreachable!("a fold has a type") };
                let (layout, signature) = (layout.clone(), Signature::of(Predefined::Byte));
                Content::Formed { form: Arc::new(Form::Typed { layout, signature }), skip: *skip }
            }
        };
        Self { content, ..*self }
    }

    /// Its memory, if a plain copy can read or fill that.
    #[inline]
    pub fn memory(&self) -> Option<*mut [u8]> {
        let offset = match &self.content {
            Content::Formed { form, skip } if self.len > 0 => {
                form.gapless(*skip..skip + self.len)?
            }
            _ => 0,
        };
        Some(std::ptr::slice_from_raw_parts_mut(self.start.wrapping_offset(offset), self.len))
    }

    /// What its bytes mean: a signature, and how many bytes into that they begin.
    pub(crate) fn signature(&self) -> (Signature, usize) {
        match &self.content {
            Content::Plain(basic) => (Signature::of(*basic), 0),
            Content::Formed { form, skip } => match &**form {
                Form::Typed { signature, .. } => (signature.clone(), *skip),
                Form::Folding(fold) => (Signature::of(fold.basic), *skip),
            },
        }
    }

    /// Fills `to` with the bytes from `offset` on.
    #[inline(always)]
    pub fn read(&self, offset: usize, to: &mut [u8]) {
        assert!(to.len() <= self.len && offset <= self.len - to.len());
        // SAFETY: the range was just checked, and `from_raw` vouches for it.
        unsafe {
            match &self.content {
                Content::Plain(_) => {
                    copy::block(self.start.wrapping_add(offset), to.as_mut_ptr(), to.len());
                }
                Content::Formed { form, skip } => form.read(self.start, skip + offset, to),
            }
        }
    }

    /// As [`read`](Self::read), sparing the caches.
    pub(crate) fn read_uncached(&self, offset: usize, to: &mut [u8]) {
        match self.slice(offset..offset + to.len()).memory() {
            // SAFETY: `from_raw` vouches for the memory.
            Some(from) => uncached::read(unsafe { &*from }, to),
            None => self.read(offset, to),
        }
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

    /// As [`write`](Self::write), for one fragment of a message of `message_bytes`.
    pub(crate) fn write_fragment(&self, offset: usize, from: &[u8], message_bytes: usize) {
        let memory = || self.slice(offset..offset + from.len()).memory();
        match uncached::suits(message_bytes).then(memory).flatten() {
            // SAFETY: `from_raw` vouches for the memory.
            Some(to) => uncached::store(from, unsafe { &mut *to }),
            None => self.write(offset, from),
        }
    }

    /// As [`copy_from`](Self::copy_from), for a whole message to or from another rank's memory.
    pub fn copy_message(&self, from: &Self) {
        match uncached::suits(from.len).then(|| from.memory()).flatten() {
            // SAFETY: `from_raw` vouches for the memory.
            Some(bytes) => self.write_fragment(0, unsafe { &*bytes }, from.len),
            None => self.copy_from(from),
        }
    }

    /// Stores all of `from`, which does not overlap it, at its start.
    #[inline(always)]
    pub fn copy_from(&self, from: &Self) {
        assert!(from.len <= self.len);
        if let (Content::Plain(_), Content::Plain(_)) = (&self.content, &from.content) {
            // SAFETY: the length was just checked, and `from_raw` vouches for both.
            return unsafe { copy::block(from.start, self.start, from.len) };
        }
        self.copy_formed(from);
    }

    #[inline(never)]
    fn copy_formed(&self, from: &Self) {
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
    /// Where the first `len` bytes begin, and their type, if they have one and no gaps.
    #[inline(never)]
    fn as_plain(&self, len: usize) -> Option<(isize, Predefined)> {
        match self {
            _ if len == 0 => Some((0, Predefined::Byte)),
            Self::Typed { layout, signature } => layout.gapless(0..len).zip(signature.uniform()),
            Self::Folding(_) => None,
        }
    }

    fn gapless(&self, packed: Range<usize>) -> Option<isize> {
        match self {
            Self::Typed { layout, .. } => layout.gapless(packed),
            Self::Folding(_) => None,
        }
    }

    /// # Safety
    /// The form's bytes at `start` are valid, for the length of `to` from `offset` on.
    #[inline(never)]
    unsafe fn read(&self, start: *mut u8, offset: usize, to: &mut [u8]) {
        let Self::Typed { layout, .. } = self else { unreachable!("a fold is only written") };
        let mut packed = to.as_mut_ptr();
        layout.walk(0, offset..offset + to.len(), &mut |stripe| {
            // SAFETY: the stripes are the bytes vouched for, and add up to the length of `to`.
            packed = unsafe { copy::stripe::<true>(start, stripe, packed) };
        });
    }

    /// # Safety
    /// As for [`read`](Self::read), and they are writable.
    #[inline(never)]
    unsafe fn write(&self, start: *mut u8, offset: usize, from: &[u8]) {
        let mut packed = from.as_ptr().cast_mut();
        match self {
            Self::Typed { layout, .. } => layout.walk(0, offset..offset + from.len(), &mut |it| {
                // SAFETY: the stripes are the bytes vouched for, and `from` is only read.
                packed = unsafe { copy::stripe::<false>(start, it, packed) };
            }),
            // SAFETY: the operand is as long as the buffer.
            Self::Folding(fold) => unsafe { fold.apply(from, start, offset) },
        }
    }
}
