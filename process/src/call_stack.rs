//! The program's calls that have led to the present one, with their source lines where there is debug information.

use std::ffi::{CStr, c_void};

/// Enough for weft's own frames, and for a library's above them.
const MOST_FRAMES: usize = 48;

/// The names with which the functions of weft and of Rust's own library begin.
const OWN_PREFIXES: [&str; 6] =
    ["weft", "backtrace::", "core::", "alloc::", "std::", "F as core::"];

/// Return addresses, innermost first. They are quick to take and slow to [resolve](Self::callers).
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct CallStack(Vec<usize>);

/// One function of a [`CallStack`].
#[derive(Clone, Default)]
pub struct Caller {
    /// Where in it the call returns to.
    pub address: usize,
    /// The program or the library that has it.
    pub object: String,
    /// Its name, if the object has one for it.
    pub function: String,
    /// As `solver.c:12`.
    pub line: Option<String>,
}

impl CallStack {
    /// This thread's.
    #[inline(never)]
    pub fn here() -> Self {
        let mut addresses = Vec::new();
        backtrace::trace(|frame| {
            addresses.push(frame.ip().addr());
            addresses.len() < MOST_FRAMES
        });
        Self(addresses)
    }

    /// The functions from the one that has called weft outwards.
    pub fn callers(&self) -> Vec<Caller> {
        let is_own = |it: &Caller| {
            let name = it.function.trim_start_matches('<');
            it.object.ends_with("/libweft_capi.so")
                || OWN_PREFIXES.iter().any(|it| name.starts_with(it))
        };
        self.0.iter().flat_map(|&address| callers_at(address)).skip_while(is_own).collect()
    }
}

/// Inlined functions share an address.
fn callers_at(address: usize) -> Vec<Caller> {
    let (address, mut found) = (address as *mut c_void, Vec::new());
    let object = object_at(address).unwrap_or_default();
    backtrace::resolve(address, |symbol| {
        let place = symbol.filename().zip(symbol.lineno());
        found.push(Caller {
            address: address.addr(),
            object: object.clone(),
            function: symbol.name().map(|it| format!("{it:#}")).unwrap_or_default(),
            line: place.map(|(file, line)| format!("{}:{line}", file.display())),
        });
    });
    if found.is_empty() {
        vec![Caller { address: address.addr(), object, ..Caller::default() }]
    } else {
        found
    }
}

fn object_at(address: *mut c_void) -> Option<String> {
    // SAFETY: zeros are null pointers. The loader fills them in with names that it keeps while the object is loaded.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let is_found = libc::dladdr(address, &raw mut info) != 0 && !info.dli_fname.is_null();
        is_found.then(|| CStr::from_ptr(info.dli_fname).to_string_lossy().into())
    }
}

impl std::fmt::Display for Caller {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.line, &*self.function) {
            (Some(line), _) => f.write_str(line),
            (None, "") => f.write_str(&self.object),
            (None, function) => write!(f, "{function} in {}", self.object),
        }
    }
}
