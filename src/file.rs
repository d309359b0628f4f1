//! Files that ranks read and write together.

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;

use weft_comm::datatype::Representation;
use weft_comm::{Data, Datatype, error};
use weft_io::{
    self as file, AccessMode, Coordination, FileAccess, IoDirection, Position, UserBuffer,
};

use crate::element::{lend, message_bytes, whole_datatype};
use crate::{
    Comm, Communicator, Element, Fillable, Holds, Info, Layout, Request, Result, Sendable,
};

/// A file that all ranks of a communicator have open. It holds just the bytes that they write.
///
/// Four ranks each write a quarter of a grid, and three read it back by columns:
///
/// ```
/// use weft::{File, Layout};
/// # let directory = tempfile::tempdir().unwrap();
/// # let path = &directory.path().join("grid");
///
/// weft::with_ranks(4, |world| {
///     let (top, left) = (world.rank() / 2 * 2, world.rank() % 2 * 3);
///     let block = Layout::subarray(&[(4, top..top + 2), (6, left..left + 3)])?;
///     let file = File::create(&world, path)?;
///     file.view(0, &block)?.write_at_all(0, &vec![world.rank() as f64; 6])?;
///     file.close()
/// })?;
///
/// let strips = weft::with_ranks(3, |world| {
///     let left = world.rank() * 2;
///     let block = Layout::subarray(&[(4, 0..4), (6, left..left + 2)])?;
///     let mut strip = vec![0.0; 8];
///     let count = File::open(&world, path)?.view(0, &block)?.read_at_all(0, &mut strip)?;
///     assert_eq!(count, 8);
///     Ok(strip)
/// })?;
/// assert_eq!(strips[1], [0., 1., 0., 1., 2., 3., 2., 3.]);
/// # Ok::<(), weft::Error>(())
/// ```
///
/// Every rank makes the *collective* calls, in the same order, and if one fails on any rank it fails on
/// all. A rank is sure to see what another has written only after a [`sync`](Self::sync).
///
/// [`close`](Self::close) a file that was written. Dropping it waits for nothing and reports nothing,
/// and the other ranks' collective calls on it then fail. So an error that leaves a function on one rank
/// reaches those that would have waited for it.
pub struct File {
    inner: file::File,
    comm: Communicator,
}

/// Some of a [`File`]'s bytes, seen as a sequence of elements. An *offset* counts those elements.
///
/// An element lies in the file as its numbers do in memory, but a struct's fields are in the order of
/// their declaration, with no padding. A write touches no byte outside the view.
///
/// Data of another type is refused:
///
/// ```compile_fail,E0277
/// fn write(view: weft::FileView<f64>) -> weft::Result<()> {
///     view.write_at(0, &[1_u8; 8])
/// }
/// ```
pub struct FileView<'a, T> {
    file: &'a File,
    view: file::View,
    /// How many elements the view has. `None` if it has no end.
    len: Option<usize>,
    format: Representation,
    element: PhantomData<T>,
}

impl File {
    /// Opens a file to read. It is collective.
    pub fn open(comm: &Comm, path: impl AsRef<Path>) -> Result<Self> {
        Self::with_mode(
            comm,
            "File::open",
            path.as_ref(),
            AccessMode { reads: true, ..AccessMode::default() },
        )
    }

    /// Makes a file to write and read, or empties the one that is there. It is collective.
    pub fn create(comm: &Comm, path: impl AsRef<Path>) -> Result<Self> {
        Self::with_mode(
            comm,
            "File::create",
            path.as_ref(),
            AccessMode { truncates: true, ..writable() },
        )
    }

    /// As [`create`](Self::create), but keeps what the file holds.
    pub fn edit(comm: &Comm, path: impl AsRef<Path>) -> Result<Self> {
        Self::with_mode(comm, "File::edit", path.as_ref(), writable())
    }

    fn with_mode(comm: &Comm, call: &'static str, path: &Path, mode: AccessMode) -> Result<Self> {
        let inner =
            comm.wait_for(call, file::File::open(&comm.inner, path, mode, Default::default()))?;
        Ok(Self { comm: Communicator::new(inner.comm().clone()), inner })
    }

    /// The elements that `layout` chooses of an array at byte `start`. Each rank may choose its own.
    pub fn view<T: Element>(&self, start: u64, layout: &Layout<T>) -> Result<FileView<'_, T>> {
        let len = layout.stored().size().checked_div(message_bytes::<T>());
        self.view_of("view", start, layout.stored().clone(), len)
    }

    /// All the elements from byte `start` on, however far the file grows.
    ///
    /// ```
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let path = &directory.path().join("squares");
    /// # weft::with_ranks(3, |world| {
    /// let file = weft::File::create(&world, path)?;
    /// let squares = file.elements::<usize>(0)?;
    /// squares.write_at(world.rank(), &world.rank().pow(2))?;
    /// file.sync()?;
    /// let mut found = [9; 4];
    /// assert_eq!(squares.read_at(0, &mut found)?, 3);
    /// assert_eq!(found, [0, 1, 4, 9]);
    /// # file.close() })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn elements<T: Element>(&self, start: u64) -> Result<FileView<'_, T>> {
        self.view_of("elements", start, whole_datatype::<T>().packed(), None)
    }

    fn view_of<T: Element>(
        &self,
        call: &'static str,
        start: u64,
        filetype: Datatype,
        len: Option<usize>,
    ) -> Result<FileView<'_, T>> {
        let element = whole_datatype::<T>();
        let view = self.comm.call(call, || file::View::new(signed(start), &element, filetype))?;
        Ok(FileView { file: self, view, len, format: Representation::NATIVE, element: PhantomData })
    }

    /// Writes `data` in one piece, after what the file held when it was opened and all that any rank
    /// has appended since.
    pub fn append(&self, data: &(impl Sendable + ?Sized)) -> Result<()> {
        self.append_as("append", Coordination::Independent, data)
    }

    /// Appends the `data` of every rank, in the order of the ranks. It is collective.
    ///
    /// ```
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let path = &directory.path().join("log");
    /// # weft::with_ranks(3, |world| {
    /// let log = weft::File::create(&world, path)?;
    /// log.append_all(format!("rank {} is well\n", world.rank()).as_bytes())?;
    /// log.close()?;
    /// assert!(std::fs::read(path).unwrap().starts_with(b"rank 0 is well\nrank 1 is well\n"));
    /// # Ok(()) })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn append_all(&self, data: &(impl Sendable + ?Sized)) -> Result<()> {
        self.append_as("append_all", Coordination::Collective, data)
    }

    fn append_as(
        &self,
        call: &'static str,
        coordination: Coordination,
        data: &(impl Sendable + ?Sized),
    ) -> Result<()> {
        // SAFETY: the access ends before the borrow does.
        let memory = UserBuffer::new(unsafe { data.lend() }, Representation::NATIVE);
        let position = Position::Shared;
        self.perform(
            call,
            FileAccess { direction: IoDirection::Write, coordination, position, memory },
        )
        .map(drop)
    }

    /// The file's length in bytes.
    pub fn size(&self) -> Result<u64> {
        self.comm.call("size", || self.inner.size())
    }

    /// Cuts the file, or extends it with zeros, to `bytes`. It is collective.
    pub fn set_size(&self, bytes: u64) -> Result<()> {
        self.comm.wait_for("set_size", self.inner.set_size(signed(bytes)))
    }

    /// Reserves room on the disk for the file's first `bytes`, and extends a shorter file. It is collective.
    pub fn preallocate(&self, bytes: u64) -> Result<()> {
        self.comm.wait_for("preallocate", self.inner.preallocate(signed(bytes)))
    }

    /// Sets whether each access locks its bytes, so that overlapping ones never mix. At first none
    /// does. It is collective.
    pub fn set_atomic(&self, is_atomic: bool) -> Result<()> {
        self.comm.wait_for("set_atomic", self.inner.set_atomic(is_atomic))
    }

    /// Gives hints for collective accesses, under the keys `cb_nodes`, `cb_buffer_size` and
    /// `collective_buffering`. It sends no message, and the values of rank 0 hold.
    ///
    /// ```
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let path = &directory.path().join("grid");
    /// # weft::with_ranks(4, |world| {
    /// let file = weft::File::create(&world, path)?;
    /// file.set_info(&weft::Info::new().with("cb_nodes", 2));
    /// assert_eq!(file.info().get("cb_nodes"), Some("2"));
    /// # file.close() })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn set_info(&self, info: &Info) {
        self.inner.set_info(&info.0);
    }

    /// The hints in force, which are the nearest to the given ones that weft can follow.
    pub fn info(&self) -> Info {
        Info(self.inner.info())
    }

    /// Returns once all that any rank has written is on the disk. It is collective.
    pub fn sync(&self) -> Result<()> {
        self.comm.wait_for("sync", self.inner.sync())
    }

    /// Syncs the file and closes it. It is collective.
    pub fn close(self) -> Result<()> {
        self.comm.wait_for("close", self.inner.close())
    }

    fn perform(&self, call: &'static str, access: FileAccess) -> Result<usize> {
        self.comm.wait_for(call, self.inner.perform(access))
    }
}

impl<'a, T: Element> FileView<'a, T> {
    /// The same elements, stored in [MPI's portable format](crate::external32).
    ///
    /// ```
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let path = &directory.path().join("portable");
    /// # weft::with_ranks(1, |world| {
    /// let file = weft::File::create(&world, path)?;
    /// file.elements::<u16>(0)?.external32().write_at(0, &[1, 2])?;
    /// assert_eq!(std::fs::read(path).unwrap(), [0, 1, 0, 2]);
    /// # file.close() })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    #[must_use]
    pub fn external32(self) -> Self {
        // Rust's numbers have the same sizes in this format, so the view stays as it is.
        Self { format: Representation::EXTERNAL32, ..self }
    }

    /// Writes all of `data` from `offset` on, or fails.
    pub fn write_at(
        &self,
        offset: usize,
        data: &(impl Sendable + Holds<T> + ?Sized),
    ) -> Result<()> {
        // SAFETY: the access ends before the borrow does.
        let access = self
            .access(IoDirection::Write, Coordination::Independent, offset, unsafe { data.lend() });
        self.file.perform("write_at", access).map(drop)
    }

    /// As [`write_at`](Self::write_at), but collective. Where the ranks' pieces interleave, they reach
    /// the file as a few large ones.
    pub fn write_at_all(
        &self,
        offset: usize,
        data: &(impl Sendable + Holds<T> + ?Sized),
    ) -> Result<()> {
        // SAFETY: the access ends before the borrow does.
        let access = self
            .access(IoDirection::Write, Coordination::Collective, offset, unsafe { data.lend() });
        self.file.perform("write_at_all", access).map(drop)
    }

    /// Starts a [`write_at_all`](Self::write_at_all), and waits for no other rank. It advances within this
    /// rank's other calls, and the request gives `data` back.
    ///
    /// ```
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let path = &directory.path().join("state");
    /// # weft::with_ranks(2, |world| {
    /// let file = weft::File::create(&world, path)?;
    /// let writing = file.elements(0)?.iwrite_at_all(100 * world.rank(), vec![0.5_f32; 100])?;
    /// world.barrier()?;
    /// writing.wait()?;
    /// assert_eq!(file.size()?, 800);
    /// # file.close() })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn iwrite_at_all(&self, offset: usize, data: Vec<T>) -> Result<Request<'a, Vec<T>>> {
        const CALL: &str = "iwrite_at_all";
        let File { inner, comm } = self.file;
        // SAFETY: a vector's elements do not move with it, and the request keeps it to the end.
        let access = self
            .access(IoDirection::Write, Coordination::Collective, offset, unsafe { lend(&*data) });
        Ok(Request::owning(comm, CALL, comm.call(CALL, || inner.start(access))?, data, |_, _| {}))
    }

    /// Fills `buffer` from `offset` on. Returns how many elements it read, which are fewer if the file
    /// ends first.
    pub fn read_at(
        &self,
        offset: usize,
        buffer: &mut (impl Fillable + Holds<T> + ?Sized),
    ) -> Result<usize> {
        // SAFETY: the access ends before the borrow does.
        let access = self.access(IoDirection::Read, Coordination::Independent, offset, unsafe {
            buffer.lend_mut()
        });
        Ok(self.file.perform("read_at", access)? / message_bytes::<T>())
    }

    /// As [`read_at`](Self::read_at), but collective. Where the ranks' pieces interleave, they leave the
    /// file as a few large ones.
    pub fn read_at_all(
        &self,
        offset: usize,
        buffer: &mut (impl Fillable + Holds<T> + ?Sized),
    ) -> Result<usize> {
        // SAFETY: the access ends before the borrow does.
        let access = self.access(IoDirection::Read, Coordination::Collective, offset, unsafe {
            buffer.lend_mut()
        });
        Ok(self.file.perform("read_at_all", access)? / message_bytes::<T>())
    }

    fn access(
        &self,
        direction: IoDirection,
        coordination: Coordination,
        offset: usize,
        data: Data,
    ) -> FileAccess {
        let count = data.bytes() / message_bytes::<T>();
        let memory = match self.len {
            Some(len) if offset.saturating_add(count) > len => Err(error!(
                Count,
                "the view has {len} elements, but {count} are to move from offset {offset}: pass \
                 fewer, or a larger layout"
            )),
            _ => UserBuffer::new(data, self.format),
        };
        let position = Position::Within(self.view.clone(), signed(offset as u64));
        FileAccess { direction, coordination, position, memory }
    }
}

fn writable() -> AccessMode {
    AccessMode {
        reads: true,
        writes: true,
        creates: true,
        starts_at_end: true,
        ..AccessMode::default()
    }
}

/// Converts an offset or a size. A number that does not fit becomes `i64::MAX`, which is also too large for a file.
fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

impl Drop for File {
    fn drop(&mut self) {
        self.inner.abandon();
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File").field("path", &self.inner.path()).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for FileView<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("FileView");
        fields.field("file", self.file).field("len", &self.len).finish_non_exhaustive()
    }
}
