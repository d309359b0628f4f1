//! The frames of a thread that a signal has stopped, and their names. Nothing here allocates.

use std::ffi::{CStr, c_int, c_void};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{ptr, slice};

use elf::ElfBytes;
use elf::abi::STT_FUNC;
use elf::endian::NativeEndian;
use rustix::fs::{Mode, OFlags};

const MAX_FRAMES: usize = 32;
/// Longer names are cut, since those of C++ templates would leave no room for the other frames.
const LONGEST_NAME: usize = 120;

static FRAMES: [AtomicUsize; MAX_FRAMES] = [const { AtomicUsize::new(0) }; MAX_FRAMES];
static COUNT: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIPInfo(frame: *mut c_void, is_interrupted: *mut c_int) -> usize;
}

/// Records the frames below the calling signal handler. Those so far are kept if it faults.
///
/// # Safety
/// `context` is null or that handler's, and `fault` is the address at which its signal was raised.
pub(super) unsafe fn collect(context: *mut c_void, fault: usize) {
    // After a call to an address with no code, the unwinder can go on only from the caller.
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a call has left its return address on top of the stack. The registers are put back.
    unsafe {
        let [ip, sp] = [libc::REG_RIP, libc::REG_RSP].map(|it| it as usize);
        let registers =
            context.cast::<libc::ucontext_t>().as_mut().map(|it| &raw mut it.uc_mcontext.gregs);
        if let Some(registers) = registers.filter(|&it| (*it)[ip] as usize == fault) {
            let saved = *registers;
            record(fault);
            (*registers)[ip] = (saved[sp] as *const i64).read_unaligned().wrapping_sub(1);
            (*registers)[sp] += 8;
            unwind();
            return *registers = saved;
        }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a call has left its return address in the link register. The program counter is put back.
    unsafe {
        const LINK_REGISTER: usize = 30;
        let registers =
            context.cast::<libc::ucontext_t>().as_mut().map(|it| &raw mut it.uc_mcontext);
        if let Some(registers) = registers.filter(|&it| (*it).pc as usize == fault) {
            record(fault);
            (*registers).pc = (*registers).regs[LINK_REGISTER].wrapping_sub(4);
            unwind();
            return (*registers).pc = fault as u64;
        }
    }
    _ = (context, fault);
    unwind();
}

fn unwind() {
    static IS_BELOW_THE_HANDLER: AtomicBool = AtomicBool::new(false);
    extern "C" fn visit(frame: *mut c_void, _: *mut c_void) -> c_int {
        let mut is_interrupted = 0;
        // SAFETY: the unwinder has passed this frame.
        let address = unsafe { _Unwind_GetIPInfo(frame, &mut is_interrupted) };
        IS_BELOW_THE_HANDLER.fetch_or(is_interrupted != 0, SeqCst);
        if IS_BELOW_THE_HANDLER.load(SeqCst) && address != 0 {
            // A return address is already in the next line, or the next function.
            record(address - usize::from(is_interrupted == 0));
        }
        (COUNT.load(SeqCst) == MAX_FRAMES).into()
    }
    // SAFETY: `visit` uses no data.
    unsafe { _Unwind_Backtrace(visit, ptr::null_mut()) };
}

fn record(address: usize) {
    FRAMES[COUNT.fetch_add(1, SeqCst)].store(address, SeqCst);
}

/// Writes a line for each frame, with an address within its file that `addr2line` takes.
pub(super) fn write(out: &mut impl Write, with_names: bool) -> io::Result<()> {
    for (index, frame) in FRAMES[..COUNT.load(SeqCst)].iter().enumerate() {
        let address = frame.load(SeqCst);
        write!(out, "  #{index} ")?;
        let Some((file, base)) = with_names.then(|| object_at(address)).flatten() else {
            writeln!(out, "{address:#x}")?;
            continue;
        };
        // The loader has no name for the program itself.
        let (is_program, mut program) = (file.is_empty(), [0; 1024]);
        let file = if is_program { this_program() } else { file };
        if let Some(name) = map(file).and_then(|bytes| function_at(bytes, (address - base) as u64))
        {
            write!(out, "{name:.LONGEST_NAME$} ")?;
        }
        let link =
            is_program.then(|| rustix::fs::readlinkat_raw(rustix::fs::CWD, file, &mut program[..]));
        out.write_all(b"in ")?;
        out.write_all(
            link.and_then(Result::ok).map_or(file.to_bytes(), |length| &program[..length]),
        )?;
        writeln!(out, " at {:#x}", address - base)?;
    }
    Ok(())
}

/// The path of the program's file. The first path vanishes when the main thread ends, but under valgrind
/// only the first is the program.
fn this_program() -> &'static CStr {
    let [first, second] = [c"/proc/self/exe", c"/proc/thread-self/exe"];
    if rustix::fs::stat(first).is_ok() { first } else { second }
}

/// The path of the loaded file that holds `address`, and by how much the loader has moved it.
fn object_at(address: usize) -> Option<(&'static CStr, usize)> {
    type Search = (usize, Option<(&'static CStr, usize)>);
    unsafe extern "C" fn visit(
        object: *mut libc::dl_phdr_info,
        _: usize,
        search: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a file, whose name lasts while it is loaded, and passes on our search.
        unsafe {
            let (object, (address, found)) = (&*object, &mut *search.cast::<Search>());
            let offset = address.wrapping_sub(object.dlpi_addr as usize) as u64;
            let holds = |it: &libc::Elf64_Phdr| {
                it.p_type == libc::PT_LOAD && offset.wrapping_sub(it.p_vaddr) < it.p_memsz
            };
            if slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()).iter().any(holds) {
                *found = Some((CStr::from_ptr(object.dlpi_name), object.dlpi_addr as usize));
            }
            found.is_some().into()
        }
    }
    let mut search: Search = (address, None);
    // SAFETY: `visit` takes the data for what it is.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}

/// Maps a file for good, since the process is about to end.
fn map(path: &CStr) -> Option<&'static [u8]> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let size = rustix::fs::fstat(&file).ok()?.st_size as usize;
    // SAFETY: the mapping is new and is never removed. If the file shrinks, the fault ends this stage.
    unsafe {
        let start = libc::mmap(
            ptr::null_mut(),
            size,
            libc::PROT_READ,
            libc::MAP_PRIVATE,
            file.as_raw_fd(),
            0,
        );
        (start != libc::MAP_FAILED).then(|| slice::from_raw_parts(start.cast(), size))
    }
}

/// The name of the function at `address`. A stripped file has only the names that it exports.
fn function_at(file: &[u8], address: u64) -> Option<&str> {
    let elf = ElfBytes::<NativeEndian>::minimal_parse(file).ok()?;
    let (symbols, names) = elf.symbol_table().ok()?.or(elf.dynamic_symbol_table().ok()?)?;
    let mut functions = symbols.iter().filter(|it| it.st_symtype() == STT_FUNC);
    let function = functions.find(|it| address.wrapping_sub(it.st_value) < it.st_size)?;
    names.get(function.st_name as usize).ok()
}
