//! The error classes and codes that a program adds. Their numbers follow `MPI_ERR_LASTCODE`.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use weft_comm::{Result, error};

use crate::abi::abi;

static USER_CODES: Mutex<UserCodes> =
    Mutex::new(UserCodes { count: 0, entries: BTreeMap::new(), classes: BTreeMap::new() });

/// The value of `MPI_LASTUSEDCODE`, at an address that the program may keep.
static LAST_CLASS: AtomicI32 = AtomicI32::new(0);

struct UserCodes {
    /// How many classes and codes were ever added. No number is given twice.
    count: c_int,
    entries: BTreeMap<c_int, Entry>,
    /// How many codes each added class has.
    classes: BTreeMap<c_int, usize>,
}

struct Entry {
    /// The code's class. The class of a class is itself.
    class: c_int,
    text: Option<Vec<u8>>,
}

impl UserCodes {
    fn entry(&mut self, code: c_int) -> Result<&mut Entry> {
        self.entries.get_mut(&code).ok_or_else(|| {
            error!(Arg, "the code is {code}: pass one that the program has added and not removed")
        })
    }

    fn publish_last_class(&self) {
        let last = self.classes.last_key_value();
        LAST_CLASS.store(last.map_or(abi().ERR_LASTCODE, |(&class, _)| class), Relaxed);
    }
}

/// Adds a code of `class`, or a new class if that is `None`.
pub fn add(class: Option<c_int>) -> Result<c_int> {
    let mut added = USER_CODES.lock();
    let code = (abi().ERR_LASTCODE + 1).checked_add(added.count);
    let code = code.ok_or_else(|| error!(Other, "no error code is left: use one again"))?;
    added.count += 1;
    added.entries.insert(code, Entry { class: class.unwrap_or(code), text: None });
    match class {
        Some(class) => _ = added.classes.entry(class).and_modify(|codes| *codes += 1),
        None => _ = added.classes.insert(code, 0),
    }
    added.publish_last_class();
    Ok(code)
}

/// Removes a class, if `is_class`, or else a code. Fails if it still has a string, or a class still has codes.
pub fn remove(code: c_int, is_class: bool) -> Result<()> {
    let mut added = USER_CODES.lock();
    let has_codes = added.classes.get(&code).is_some_and(|&codes| codes > 0);
    let entry = added.entry(code)?;
    let obstacle = match (is_class, entry.class == code) {
        (true, false) => "is not a class: call MPI_Remove_error_code",
        (false, true) => "is a class: call MPI_Remove_error_class",
        _ if entry.text.is_some() => "has a string: remove that first",
        _ if has_codes => "has codes: remove those first",
        _ => {
            let class = entry.class;
            added.entries.remove(&code);
            added.classes.remove(&code);
            added.classes.entry(class).and_modify(|codes| *codes -= 1);
            added.publish_last_class();
            return Ok(());
        }
    };
    Err(error!(Arg, "error {code} {obstacle}"))
}

/// Sets or removes the string of `code`. Returns whether the code had a string before.
pub fn set_text(code: c_int, text: Option<Vec<u8>>) -> Result<bool> {
    Ok(std::mem::replace(&mut USER_CODES.lock().entry(code)?.text, text).is_some())
}

/// The class and the string of `code`, if the program added that code.
pub fn find(code: c_int) -> Option<(c_int, Vec<u8>)> {
    USER_CODES.lock().entries.get(&code).map(|it| (it.class, it.text.clone().unwrap_or_default()))
}

/// The variable that holds the largest class.
pub fn last_class() -> &'static AtomicI32 {
    USER_CODES.lock().publish_last_class();
    &LAST_CLASS
}
