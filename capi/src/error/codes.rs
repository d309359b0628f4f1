//! Error codes. A code is its class, plus the number of a remembered message in the bits above.
//!
//! Open MPI's `MPI_ERR_LASTCODE` leaves no such bits. There a code is its class, which keeps the latest message.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use weft_comm::Class;

use super::user_codes;
use crate::abi::abi;

/// Enough for every class in every ABI.
const CLASS_BITS: u32 = 7;
/// The most messages for which every code stays within the standard ABI's `MPI_ERR_LASTCODE`.
const MESSAGES_PER_CLASS: usize = 127;

static IS_RECOVERING: AtomicBool = AtomicBool::new(false);
static MESSAGES: Mutex<BTreeMap<c_int, RecentMessages>> = Mutex::new(BTreeMap::new());

/// The latest messages of one class.
#[derive(Default)]
struct RecentMessages {
    texts: Vec<String>,
    issued: usize,
}

/// A code that this library knows.
pub struct Code {
    pub class: c_int,
    text: Vec<u8>,
}

/// Has a lost process reported as ULFM does, and not as the standard does.
pub fn set_recovery(is_on: bool) {
    IS_RECOVERING.store(is_on, Relaxed);
}

/// The ABI's name for `class`. Only Open MPI's names for ULFM's classes lack the `X`.
pub fn name_of(class: Class) -> String {
    let is_failure = class == Class::ProcAborted && IS_RECOVERING.load(Relaxed);
    let name = if is_failure { "MPI_ERR_PROC_FAILED" } else { class.name() };
    let extension = Some(name.replacen("MPI", "MPIX", 1)).filter(|it| abi().value_of(it).is_some());
    extension.unwrap_or_else(|| name.into())
}

/// The ABI's number for `class`. A class that the ABI lacks becomes `MPI_ERR_OTHER`.
pub fn of_class(class: Class) -> c_int {
    abi().value_of(&name_of(class)).map_or(abi().ERR_OTHER, |it| it as c_int)
}

fn class_named(name: &str) -> Option<Class> {
    let name = name.replacen("MPIX", "MPI", 1);
    let name = if name == "MPI_ERR_PROC_FAILED" { Class::ProcAborted.name() } else { &name };
    Class::ALL.iter().copied().find(|class| class.name() == name)
}

fn has_bits_for_messages() -> bool {
    abi().ERR_LASTCODE >> CLASS_BITS > 0
}

/// A code of `class` for which `MPI_Error_string` gives `message`.
pub fn issue(class: Class, message: &str) -> c_int {
    let class = of_class(class);
    // Programs compare a code with `MPI_ERR_IN_STATUS` directly, as the standard allows.
    if class == abi().ERR_IN_STATUS {
        return class;
    }
    let mut messages = MESSAGES.lock();
    let recent = messages.entry(class).or_default();
    if !has_bits_for_messages() {
        recent.texts = vec![message.into()];
        return class;
    }
    let slot = recent.issued % MESSAGES_PER_CLASS;
    recent.issued += 1;
    recent.texts.resize(recent.issued.min(MESSAGES_PER_CLASS), String::new());
    message.clone_into(&mut recent.texts[slot]);
    class | (slot as c_int + 1) << CLASS_BITS
}

/// The class of `code`. A class that the program added counts as [`Class::Other`].
pub fn class_of(code: c_int) -> Class {
    Code::find(code).and_then(|it| class_named(class_name(it.class)?)).unwrap_or(Class::Other)
}

impl Code {
    pub fn find(code: c_int) -> Option<Self> {
        if let Some(name) = class_name(code) {
            let latest = || MESSAGES.lock().get(&code)?.texts.first().cloned();
            let latest = (!has_bits_for_messages()).then(latest).flatten();
            return Some(Self {
                class: code,
                text: latest.unwrap_or_else(|| describe(name)).into(),
            });
        } else if let Some((class, text)) = user_codes::find(code) {
            return Some(Self { class, text });
        } else if !has_bits_for_messages() && (0..abi().ERR_LASTCODE).contains(&code) {
            // Open MPI takes every number up to its last code, so its programs may list them all.
            return Self::find(abi().ERR_UNKNOWN);
        }
        let class = code & ((1 << CLASS_BITS) - 1);
        let slot = usize::try_from((code >> CLASS_BITS) - 1).ok()?;
        Some(Self { class, text: MESSAGES.lock().get(&class)?.texts.get(slot)?.clone().into() })
    }

    /// What `MPI_Error_string` says.
    pub fn text(self) -> Vec<u8> {
        self.text
    }
}

fn describe(class_name: &str) -> String {
    match class_named(class_name) {
        Some(class) => format!("{} ({class_name})", class.meaning()),
        None if class_name == "MPI_SUCCESS" => format!("no error ({class_name})"),
        None => class_name.into(),
    }
}

fn class_name(code: c_int) -> Option<&'static str> {
    abi().names_of("int", code.into()).find(|&name| name == "MPI_SUCCESS" || name.contains("_ERR_"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_keeps_its_class_and_message() {
        for &class in Class::ALL.iter().filter(|&&class| class != Class::InStatus) {
            for number in 0..=MESSAGES_PER_CLASS {
                let code = issue(class, &number.to_string());
                let found = Code::find(code).unwrap();
                assert!(code <= abi().ERR_LASTCODE);
                assert_eq!(class_name(found.class), Some(&*name_of(class)));
                assert_eq!(found.text(), number.to_string().as_bytes());
            }
        }
    }
}
