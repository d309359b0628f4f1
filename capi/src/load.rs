//! What happens as the library of an ABI loads.

use std::io::Write;
use std::sync::OnceLock;

use crate::abi::{Abi, FAMILIES};
use crate::handles::{numbering, predefined};

/// Chooses the ABI in `column` of `table/constants.txt`, whose library has `count` predefined objects at
/// `addresses`. If a process loads the libraries of two ABIs, the first choice stands.
///
/// # Safety
/// The loader calls it, from a constructor, before the program can call MPI.
#[unsafe(no_mangle)]
unsafe extern "C" fn weft_choose_abi(column: usize, addresses: *const usize, count: usize) {
    static CHOSEN: OnceLock<usize> = OnceLock::new();
    // SAFETY: the library passes its own array, and no call has begun.
    let &first = CHOSEN.get_or_init(|| unsafe {
        Abi::choose(column, std::slice::from_raw_parts(addresses, count));
        predefined::index();
        numbering::index();
        column
    });
    if first != column {
        let [first, second] = [first, column].map(|it| FAMILIES[it].name);
        let words = format!(
            "weft: this process uses the {first} ABI, and has now loaded code for the {second} ABI, whose MPI \
             calls will fail: build all its parts for one MPI\n"
        );
        _ = std::io::stderr().write_all(words.as_bytes());
    }
}
