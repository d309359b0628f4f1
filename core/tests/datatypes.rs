//! Datatypes, against a type map that lists every value as the standard does.

use fastrand::Rng;
use weft_core::datatype::{Axis, Distribution, Order, Predefined, Representation};
use weft_core::sim::seeds;
use weft_core::{Buffer, Class, Data, Datatype, Length};

/// Each value and its displacement, and the marks that resizing has left.
#[derive(Clone, Default)]
struct Naive {
    values: Vec<(Predefined, isize)>,
    marks: Vec<(isize, isize)>,
    /// Where the extent of each of its parts that has data ends.
    ends: Vec<isize>,
}

impl Naive {
    fn true_bounds(&self) -> (isize, isize) {
        let lower = self.values.iter().map(|&(_, at)| at).min().unwrap_or(0);
        let upper = self.values.iter().map(|&(basic, at)| at + basic.size() as isize).max();
        (lower, upper.unwrap_or(0) - lower)
    }

    fn bounds(&self) -> (isize, isize) {
        if let Some(lower) = self.marks.iter().map(|mark| mark.0).min() {
            return (lower, self.marks.iter().map(|mark| mark.1).max().unwrap() - lower);
        }
        let alignments = self.values.iter().map(|(basic, _)| basic.size() / basic.scalars());
        let (lower, data) = self.true_bounds();
        let reach = self.ends.iter().map(|end| end - lower).fold(data, isize::max);
        (lower, (reach as usize).next_multiple_of(alignments.max().unwrap_or(1)) as isize)
    }

    fn extent(&self) -> isize {
        self.bounds().1
    }

    /// Blocks, each of a type, a number of elements and a displacement.
    fn of_blocks<'a>(blocks: impl IntoIterator<Item = (&'a Self, usize, isize)>) -> Self {
        let mut whole = Self::default();
        for (part, length, displacement) in blocks {
            for by in (0..length as isize).map(|at| displacement + at * part.extent()) {
                whole.values.extend(part.values.iter().map(|&(basic, at)| (basic, at + by)));
                whole.marks.extend(part.marks.iter().map(|&(lb, ub)| (lb + by, ub + by)));
                whole
                    .ends
                    .extend(part.values.first().map(|_| by + part.bounds().0 + part.extent()));
            }
        }
        whole
    }

    /// The elements of an array for whose indices `holds` is true in every dimension.
    fn of_array(
        &self,
        sizes: &[usize],
        order: Order,
        holds: impl Fn(usize, usize) -> bool,
    ) -> Self {
        let mut fastest_first: Vec<_> = (0..sizes.len()).collect();
        if order == Order::C {
            fastest_first.reverse();
        }
        let is_held = |&place: &usize| {
            let mut rest = place;
            fastest_first.iter().all(|&dimension| {
                let index = rest % sizes[dimension];
                rest /= sizes[dimension];
                holds(dimension, index)
            })
        };
        let all: usize = sizes.iter().product();
        let held = (0..all).filter(is_held).map(|place| (self, 1, place as isize * self.extent()));
        Self { marks: vec![(0, all as isize * self.extent())], ..Self::of_blocks(held) }
    }

    /// The offset of each byte, in order.
    fn bytes(&self) -> Vec<isize> {
        self.values.iter().flat_map(|&(basic, at)| at..at + basic.size() as isize).collect()
    }
}

fn random_type(random: &mut Rng, depth: u32) -> (Datatype, Naive) {
    use Predefined::{CDoubleComplex, Char, Double, Int, Short};
    if depth == 0 {
        let basic = [Char, Short, Int, Int, Double, CDoubleComplex][random.usize(..6)];
        return (Datatype::new(basic), Naive { values: vec![(basic, 0)], ..Naive::default() });
    }
    let shallower = |random: &mut Rng| {
        let depth = depth - 1 - u32::from(depth > 1 && random.bool());
        random_type(random, depth)
    };
    let (old, naive) = shallower(random);
    // Multiples of the extent make blocks touch and repeat, which is where types are simplified.
    let distance = |random: &mut Rng| match random.u8(..4) {
        0 => random.isize(-40..60),
        _ => random.isize(-2..5) * naive.extent(),
    };
    let few = |random: &mut Rng| [0, 1, 1, 1, 2, 2, 2, 3, 3, 4][random.usize(..10)];
    let (count, order) = (few(random), if random.bool() { Order::C } else { Order::Fortran });
    let sizes: Vec<_> = (0..random.usize(1..3)).map(|_| random.usize(1..6)).collect();
    let (made, naive) = match random.u8(..7) {
        0 => (old.contiguous(count), Naive::of_blocks([(&naive, count, 0)])),
        1 => {
            let (length, stride) = (few(random), distance(random));
            let blocks = (0..count as isize).map(|at| (&naive, length, at * stride));
            (old.strided(count, length, stride), Naive::of_blocks(blocks))
        }
        2 => {
            let blocks: Vec<_> = (0..count).map(|_| (few(random), distance(random))).collect();
            let all = Naive::of_blocks(blocks.iter().map(|&(length, at)| (&naive, length, at)));
            (old.indexed(blocks), all)
        }
        3 => {
            let field = |_| (shallower(random), few(random), distance(random));
            let fields: Vec<_> = (0..count).map(field).collect();
            let made =
                Datatype::structure(fields.iter().map(|(it, length, at)| (*length, *at, &it.0)));
            (made, Naive::of_blocks(fields.iter().map(|(it, length, at)| (&it.1, *length, *at))))
        }
        4 => {
            let (lower, extent) = (distance(random), distance(random));
            (old.resized(lower, extent), Naive { marks: vec![(lower, lower + extent)], ..naive })
        }
        5 => {
            let with_range = |&size: &usize| {
                let start = random.usize(..size);
                (size, start..random.usize(start..=size))
            };
            let dimensions: Vec<_> = sizes.iter().map(with_range).collect();
            let holds = |dimension: usize, index| dimensions[dimension].1.contains(&index);
            (old.subarray(&dimensions, order), naive.of_array(&sizes, order, holds))
        }
        _ => random_darray(random, (&old, &naive), &sizes, order),
    };
    (made.unwrap(), naive)
}

/// Short blocks that do not overlap, as the fields of a record or the nodes of a mesh are.
fn random_blocks(random: &mut Rng, count: std::ops::Range<usize>) -> (Datatype, Naive) {
    let (unit, mut end) = ([1, 4, 8, 12, 24, 40, 100][random.usize(..7)], 0);
    let byte = Naive { values: vec![(Predefined::Char, 0)], ..Naive::default() };
    let blocks = Vec::from_iter((0..random.usize(count)).map(|_| {
        let length = random.usize(1..=if unit == 1 { 30 } else { 3 }) * unit;
        end += length + random.usize(..3) * unit;
        (length, (end - length) as isize)
    }));
    let naive = Naive::of_blocks(blocks.iter().map(|&(length, at)| (&byte, length, at)));
    (Datatype::new(Predefined::Char).indexed(blocks).unwrap(), naive)
}

fn random_darray(
    random: &mut Rng,
    (old, naive): (&Datatype, &Naive),
    sizes: &[usize],
    order: Order,
) -> (weft_core::Result<Datatype>, Naive) {
    // Each axis, the length of its blocks, and this process's coordinate.
    let axis = |&size: &usize| {
        let processes = random.usize(1..4);
        let (least, short) = (size.div_ceil(processes), random.usize(1..4));
        let (processes, distribution, length) = match random.u8(..4) {
            0 => (1, Distribution::Whole, size),
            1 => (processes, Distribution::Block(None), least),
            2 => (processes, Distribution::Block(Some(least + 1)), least + 1),
            _ => (processes, Distribution::Cyclic(short), short),
        };
        (Axis { size, processes, distribution }, length, random.usize(..processes))
    };
    let axes: Vec<_> = sizes.iter().map(axis).collect();
    let size = axes.iter().map(|(axis, ..)| axis.processes).product();
    let rank = axes.iter().fold(0, |rank, (axis, _, at)| rank * axis.processes + at);
    let holds = |dimension: usize, index: usize| {
        let (axis, length, at) = axes[dimension];
        index / length % axis.processes == at
    };
    let made = old.darray(size, rank, &axes.iter().map(|it| it.0).collect::<Vec<_>>(), order);
    (made, naive.of_array(sizes, order, holds))
}

/// Some elements of a random type, in random memory that covers them.
struct Case {
    data: Data,
    naive: Naive,
    memory: Vec<u8>,
    /// Where each of the data's bytes is in the memory.
    places: Vec<usize>,
}

fn for_random_cases(check: impl Fn(&mut Rng, Case)) {
    for seed in seeds(3000) {
        let mut random = Rng::with_seed(seed);
        let (datatype, one) = match seed % 6 {
            depth @ 0..4 => random_type(&mut random, 1 + depth as u32),
            4 => random_blocks(&mut random, 1..6),
            _ => random_blocks(&mut random, 17..60),
        };
        // A failing test shows its output, whose last line is then its seed.
        println!("WEFT_SEED={seed}");
        assert_eq!(datatype.size(), one.bytes().len());
        assert_eq!((datatype.lower_bound(), datatype.extent()), one.bounds());
        assert_eq!(datatype.true_bounds(), one.true_bounds());

        let count = random.usize(1..if seed % 6 == 4 { 40 } else { 4 });
        let naive = Naive::of_blocks([(&one, count, 0)]);
        let (lowest, reach) = naive.true_bounds();
        let mut memory = vec![0; reach as usize];
        random.fill(&mut memory);
        let places = naive.bytes().into_iter().map(|at| (at - lowest) as usize).collect();
        // SAFETY: the memory covers the elements, and outlives the check.
        let data = unsafe {
            Data::from_raw(memory.as_mut_ptr().wrapping_offset(-lowest), count, datatype)
        };
        check(&mut random, Case { data: data.unwrap(), naive, memory, places });
    }
}

fn lend(bytes: &mut [u8]) -> Buffer {
    // SAFETY: every test keeps its bytes for as long as the buffer.
    unsafe { Buffer::from_raw(bytes.as_mut_ptr(), bytes.len()) }
}

#[test]
fn any_stretch_of_a_random_type_reads_the_bytes_of_its_type_map() {
    for_random_cases(|random, Case { data, memory, places, .. }| {
        let packed: Vec<_> = places.iter().map(|&place| memory[place]).collect();
        for round in 0..6 {
            let start = if round == 0 { 0 } else { random.usize(..=packed.len()) };
            let end = if round == 0 { packed.len() } else { random.usize(start..=packed.len()) };
            let (skip, mut got) = (random.usize(..=start), vec![0; end - start]);
            data.buffer().slice(skip..end).read(start - skip, &mut got);
            assert_eq!(got, packed[start..end]);
            if let Some(direct) = data.buffer().slice(start..end).memory() {
                // SAFETY: it claims to be bytes of the data.
                assert_eq!(unsafe { &*direct }, got);
            }
        }
    });
}

#[test]
fn writing_a_random_type_in_pieces_touches_just_the_bytes_of_its_type_map() {
    for_random_cases(|random, Case { data, memory, places, .. }| {
        let (mut packed, mut expected) = (vec![0; places.len()], memory.clone());
        random.fill(&mut packed);
        let longest = if random.bool() { 50 } else { 5000 };
        let piece = random.usize(1..longest);
        for (index, bytes) in packed.chunks(piece).enumerate() {
            data.buffer().write(index * piece, bytes);
        }
        // Where a type overlaps itself, any of the bytes for a place may stay.
        let mut is_right = vec![false; memory.len()];
        for (&place, &byte) in places.iter().zip(&packed) {
            is_right[place] |= memory[place] == byte;
            expected[place] = memory[place];
        }
        assert!(places.iter().all(|&place| is_right[place]));
        assert_eq!(memory, expected);
    });
}

#[test]
fn basic_elements_of_a_random_type_are_counted_only_where_one_ends() {
    for_random_cases(|_, Case { data, naive, .. }| {
        let mut bytes = 0;
        for (count, (basic, _)) in naive.values.iter().enumerate().take(200) {
            assert_eq!(data.datatype().basics_in(Length::new(bytes)), Some(count));
            assert!(
                basic.size() == 1 || data.datatype().basics_in(Length::new(bytes + 1)).is_none()
            );
            bytes += basic.size();
        }
    });
}

#[test]
fn external32_of_a_random_type_is_each_scalar_big_endian() {
    for_random_cases(|_, Case { data, naive, memory, places }| {
        let (before, mut rest) = (memory.clone(), &places[..]);
        let mut expected = Vec::new();
        for (basic, _) in &naive.values {
            for scalar in
                rest.split_off(..basic.size()).unwrap().chunks(basic.size() / basic.scalars())
            {
                let mut bytes: Vec<_> = scalar.iter().map(|&place| memory[place]).collect();
                if cfg!(target_endian = "little") {
                    bytes.reverse();
                }
                expected.extend(bytes);
            }
        }
        let mut packed = vec![0; expected.len()];
        assert_eq!(data.pack(Representation::EXTERNAL32, &lend(&mut packed)), Ok(expected.len()));
        assert_eq!(packed, expected);
        data.buffer().write(0, &vec![0; packed.len()]);
        assert_eq!(data.unpack(Representation::EXTERNAL32, &lend(&mut packed)), Ok(expected.len()));
        assert_eq!(memory, before);
    });
}

/// Listing the values of these would take terabytes.
#[test]
fn type_takes_the_room_of_its_description() {
    let [int, double] = [Predefined::Int, Predefined::Double].map(Datatype::new);
    let record = Datatype::structure([(1, 0, &int), (2, 8, &double)]).unwrap();
    let strided = record.strided(1 << 20, 3, 1000).unwrap().strided(1 << 20, 1, 1 << 31).unwrap();
    assert_eq!(strided.size(), 60 << 40);
    assert_eq!(strided.basics_in(Length::new((20 << 40) + 12)), Some((3 << 40) + 2));

    let axis = Axis { size: 1 << 25, processes: 4, distribution: Distribution::Cyclic(2) };
    assert_eq!(int.darray(16, 5, &[axis; 2], Order::C).unwrap().size(), 4 << 46);
    assert_eq!(strided.contiguous(1 << 20).unwrap_err().class(), Class::Count);
}
