//! Copying records of a few short fields, by a loop that was compiled for that many moves of each width.

use arrayvec::ArrayVec;

use crate::datatype::{Field, Stripe};

/// Where some bytes lie in a record, and where in its packed form.
#[derive(Clone, Copy)]
struct Move {
    spread: isize,
    packed: usize,
}

/// A record as moves of 16, 8 and 4 bytes.
#[derive(Default)]
pub struct Moves([ArrayVec<Move, 3>; 3]);

/// A loop's arguments: the moves, the first record, all the records, and their packed form.
type Loop = unsafe fn(&Moves, *mut u8, Stripe, *mut u8);

impl Moves {
    /// `None` if the fields take more moves than any loop has, or one is shorter than a move.
    pub fn of(fields: &[Field]) -> Option<Self> {
        let (mut moves, mut packed) = (Self::default(), 0);
        for &Field { offset, len } in fields {
            let move_at =
                |at| Move { spread: offset.wrapping_add_unsigned(at), packed: packed + at };
            let mut done = 0;
            for (width, list) in [16, 8, 4].into_iter().zip(&mut moves.0) {
                while len - done >= width {
                    list.try_push(move_at(done)).ok()?;
                    done += width;
                }
            }
            if done < len {
                moves.0[2].try_push(move_at(len.checked_sub(4)?)).ok()?;
            }
            packed += len;
        }
        Some(moves)
    }

    /// Copies the records `all`, whose offset is from `base`, to `packed` if it `PACKS`, and otherwise from it.
    ///
    /// # Safety
    /// The records' fields and as many bytes at `packed` are valid, and do not overlap.
    pub unsafe fn copy<const PACKS: bool>(&self, base: *mut u8, all: Stripe, packed: *mut u8) {
        macro_rules! loops {
            ($($count:literal)*) => { [$(loops!(@ $count)),*] };
            (@ $a:literal) => { [loops!(@ $a 0), loops!(@ $a 1), loops!(@ $a 2), loops!(@ $a 3)] };
            (@ $a:literal $b:literal) => {
                [run::<PACKS, $a, $b, 0>, run::<PACKS, $a, $b, 1>, run::<PACKS, $a, $b, 2>, run::<PACKS, $a, $b, 3>]
            };
        }
        let loops: &[[[Loop; 4]; 4]; 4] = &loops!(0 1 2 3);
        let [wide, middling, narrow] = self.0.each_ref().map(ArrayVec::len);
        // SAFETY: the caller makes the same promise.
        unsafe {
            loops[wide][middling][narrow](self, base.wrapping_offset(all.offset), all, packed)
        }
    }
}

unsafe fn run<const PACKS: bool, const WIDE: usize, const MIDDLING: usize, const NARROW: usize>(
    Moves([wide, middling, narrow]): &Moves,
    mut spread: *mut u8,
    all: Stripe,
    mut packed: *mut u8,
) {
    let wide: [Move; WIDE] = std::array::from_fn(|at| wide[at]);
    let middling: [Move; MIDDLING] = std::array::from_fn(|at| middling[at]);
    let narrow: [Move; NARROW] = std::array::from_fn(|at| narrow[at]);
    for _ in 0..all.count {
        // SAFETY: the moves lie within the fields, which the caller vouches for.
        unsafe {
            make::<PACKS, 16, WIDE>(wide, spread, packed);
            make::<PACKS, 8, MIDDLING>(middling, spread, packed);
            make::<PACKS, 4, NARROW>(narrow, spread, packed);
        }
        (spread, packed) = (spread.wrapping_offset(all.stride), packed.wrapping_add(all.len));
    }
}

#[inline(always)]
unsafe fn make<const PACKS: bool, const WIDTH: usize, const COUNT: usize>(
    moves: [Move; COUNT],
    spread: *mut u8,
    packed: *mut u8,
) {
    for it in moves {
        let (spread, packed) = (spread.wrapping_offset(it.spread), packed.wrapping_add(it.packed));
        let (from, to) = if PACKS { (spread, packed) } else { (packed, spread) };
        // SAFETY: the caller makes the same promise.
        unsafe { to.copy_from_nonoverlapping(from, WIDTH) };
    }
}
