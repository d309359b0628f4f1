//! Handles of the objects that a program makes: a number, under bits that name its kind.
//!
//! A table has a power of two of slots, and the low bits of a number are its slot. The bits above those count how
//! often the slot has been used, so a copy of a freed handle does not name the slot's next object. All of it fits
//! in an `int`, as MPICH's ABI, attribute keys and `MPI_Comm_toint` need.

use weft_comm::{Result, WorkerId, error};

use crate::abi::abi;

const INDEX_BITS: u32 = 26;
/// Each thread worker has its own tables, and its id in their handles above these bits.
const THREAD_INDEX_BITS: u32 = INDEX_BITS - WorkerId::LIMIT.ilog2();
const FIRST_SLOTS: usize = 8;

/// The number that no table gives out, which is therefore free for a special handle.
pub const SPARE_INDEX: usize = (1 << INDEX_BITS) - 1;

/// The kind of object that a handle names. It takes four bits, and has MPICH's number where MPICH has one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HandleKind {
    Comm = 0x1,
    Group = 0x2,
    Datatype = 0x3,
    File = 0x4,
    Errhandler = 0x5,
    Op = 0x6,
    Info = 0x7,
    Win = 0x8,
    Keyval = 0x9,
    /// A communicator of a thread worker.
    ThreadComm = 0xa,
    Request = 0xb,
    Message = 0xc,
    /// A request of a thread worker.
    ThreadRequest = 0xd,
    Session = 0xe,
}

impl HandleKind {
    /// The kind whose handles have this C type.
    pub fn of_c_type(c_type: &str) -> Option<Self> {
        Some(match c_type {
            "MPI_Comm" => Self::Comm,
            "MPI_Group" => Self::Group,
            "MPI_Datatype" => Self::Datatype,
            "MPI_File" => Self::File,
            "MPI_Errhandler" => Self::Errhandler,
            "MPI_Op" => Self::Op,
            "MPI_Info" => Self::Info,
            "MPI_Win" => Self::Win,
            "MPI_Request" => Self::Request,
            "MPI_Message" => Self::Message,
            "MPI_Session" => Self::Session,
            _ => return None,
        })
    }

    /// Whether `handle` is one that a table of this kind could give.
    #[inline(always)]
    pub fn is_user_handle(self, handle: usize) -> bool {
        self.index(handle) <= SPARE_INDEX || self.worker_of(handle) != WorkerId::DEFAULT
    }

    /// The kind of the handles that belong to thread workers, if there are any.
    #[inline(always)]
    fn of_thread_workers(self) -> Option<Self> {
        match self {
            Self::Comm => Some(Self::ThreadComm),
            Self::Request => Some(Self::ThreadRequest),
            _ => None,
        }
    }

    /// The worker whose table would hold `handle`.
    #[inline(always)]
    pub fn worker_of(self, handle: usize) -> WorkerId {
        let index = self.of_thread_workers().map(|kind| kind.index(handle));
        WorkerId(
            index.filter(|&it| it <= SPARE_INDEX).map_or(0, |it| it as u32 >> THREAD_INDEX_BITS),
        )
    }

    /// The first handle of `worker`'s table, and its highest number.
    #[inline(always)]
    fn numbers_of(self, worker: WorkerId) -> (usize, usize) {
        match self.of_thread_workers().filter(|_| worker != WorkerId::DEFAULT) {
            Some(kind) => (
                kind.handle((worker.0 as usize) << THREAD_INDEX_BITS),
                (1 << THREAD_INDEX_BITS) - 1,
            ),
            None => (self.handle(0), SPARE_INDEX),
        }
    }

    #[inline(always)]
    pub fn handle(self, index: usize) -> usize {
        (abi().family.user_handle_bits | (self as usize) << INDEX_BITS) + index
    }

    /// The number in `handle`. For a handle of another kind, the result is past the end of any table.
    #[inline(always)]
    pub fn index(self, handle: usize) -> usize {
        handle.wrapping_sub(self.handle(0))
    }
}

/// An object that a table can hold.
pub trait Object {
    const KIND: HandleKind;
}

/// The live objects of one kind. Unlike `Slab`, it inserts and removes with no function call.
pub struct HandleTable<T> {
    /// The last slot is never used, since one of its numbers is [`SPARE_INDEX`].
    slots: Vec<Slot<T>>,
    /// The next number of each vacant slot. Bits above [`INDEX_BITS`] do not count.
    vacant: Vec<u32>,
}

struct Slot<T> {
    /// Meaningless while there is no object.
    handle: usize,
    object: Option<T>,
}

impl<T: Object> HandleTable<T> {
    pub const fn new() -> Self {
        Self { slots: Vec::new(), vacant: Vec::new() }
    }

    /// The handle that the next object will get in the table of `worker`. Fails if the table is at its limit.
    pub fn next_handle(&mut self, worker: WorkerId) -> Result<usize> {
        let (first, highest) = T::KIND.numbers_of(worker);
        let number = self.take_vacant(highest)?;
        self.vacant.push(number);
        Ok(first + (number as usize & highest))
    }

    /// Returns the object's handle.
    #[inline(always)]
    pub fn insert(&mut self, object: T) -> Result<usize> {
        self.insert_with(WorkerId::DEFAULT, || object)
    }

    /// As [`insert`](Self::insert), for the table of `worker`. `make` builds the object in its slot, which saves a copy
    /// from the stack.
    #[inline(always)]
    pub fn insert_with(&mut self, worker: WorkerId, make: impl FnOnce() -> T) -> Result<usize> {
        let (first, highest) = T::KIND.numbers_of(worker);
        let handle = first + (self.take_vacant(highest)? as usize & highest);
        let slot = self.slot(handle).expect("a slot is vacant");
        slot.handle = handle;
        // A vacant slot has nothing to drop.
        std::mem::forget(slot.object.replace(make()));
        Ok(handle)
    }

    #[inline(always)]
    pub fn get(&mut self, handle: usize) -> Option<&mut T> {
        self.object_of(handle)?.as_mut()
    }

    /// How many objects the table has.
    pub fn len(&self) -> usize {
        self.slots.len().saturating_sub(1) - self.vacant.len()
    }

    /// How many slots a visit of all [`objects`](Self::objects) may have to look at.
    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    pub fn objects(&mut self) -> impl Iterator<Item = &mut T> {
        let live = self.len();
        self.slots.iter_mut().filter_map(|slot| slot.object.as_mut()).take(live)
    }

    /// As [`remove`](Self::remove), but quicker, for an object that exists and has nothing to drop.
    #[inline(always)]
    pub fn forget(&mut self, handle: usize) {
        debug_assert!(self.get(handle).is_some());
        std::mem::forget(self.slot(handle).and_then(|slot| slot.object.take()));
        self.vacate(handle);
    }

    pub fn remove(&mut self, handle: usize) -> Option<T> {
        let object = self.object_of(handle)?.take()?;
        self.vacate(handle);
        Some(object)
    }

    /// The content of the slot that has `handle`, or that had it last.
    #[inline(always)]
    fn object_of(&mut self, handle: usize) -> Option<&mut Option<T>> {
        let Slot { object, .. } = self.slot(handle).filter(|slot| slot.handle == handle)?;
        debug_assert!(object.is_none() || T::KIND.index(handle) != SPARE_INDEX);
        Some(object)
    }

    /// `None` only while there are no slots.
    #[inline(always)]
    fn slot(&mut self, handle: usize) -> Option<&mut Slot<T>> {
        let last = self.slots.len().checked_sub(1)?;
        // SAFETY: a mask gives no more than itself, and this one is the last index.
        Some(unsafe { self.slots.get_unchecked_mut(handle & last) })
    }

    #[inline(always)]
    fn vacate(&mut self, handle: usize) {
        self.vacant.push((handle + self.slots.len()) as u32);
    }

    #[inline(always)]
    fn take_vacant(&mut self, highest: usize) -> Result<u32> {
        self.vacant.pop().map_or_else(|| self.grow(highest), Ok)
    }

    /// Doubles a full table, and takes one of the new vacant numbers.
    #[cold]
    fn grow(&mut self, highest: usize) -> Result<u32> {
        let old = self.slots.len();
        if old > highest {
            return Err(error!(NoMem, "{highest} handles of one kind are the limit: free some"));
        }
        self.slots.resize_with(FIRST_SLOTS.max(2 * old), || Slot { handle: 0, object: None });
        let Some(last) = old.checked_sub(1) else {
            self.vacant.extend((1..FIRST_SLOTS as u32 - 1).rev());
            return Ok(0);
        };
        // Each slot becomes two. The object goes to the slot that its handle now selects, and the other slot becomes
        // vacant.
        for index in (0..last).rev() {
            let handle = self.slots[index].handle;
            self.slots.swap(index, handle & (2 * old - 1));
            self.vacant.push((handle + old) as u32);
        }
        Ok(last as u32)
    }
}
