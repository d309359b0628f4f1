//! Random views of real files, against a list of the offset of each byte.

use std::fs;
use std::path::Path;

use fastrand::Rng;
use weft_comm::datatype::{ByteOrder, LongDouble, Representation};
use weft_comm::sim::seeds;
use weft_comm::{Class, Comm, Datatype, Predefined, Result};
use weft_io::{
    AccessMode, Coordination, File, FileAccess, Hints, IoDirection, Position, Striping, UserBuffer,
    View, Whence,
};

use crate::rig::{Cluster, lend_as};

/// What memory holds where nothing is to be read.
const UNTOUCHED: u8 = 0xee;

/// A filetype, and a list of the offsets of its bytes.
#[derive(Clone)]
struct Shape {
    datatype: Datatype,
    offsets: Vec<usize>,
    extent: usize,
}

/// One rank's view, and what it moves through that.
struct RankAccess {
    displacement: usize,
    shape: Shape,
    position: usize,
    etypes: usize,
    /// How far apart the bytes lie in memory.
    spacing: usize,
}

struct Case {
    etype_bytes: usize,
    parts: Vec<RankAccess>,
    coordination: Coordination,
    hints: Hints,
    contents: Vec<u8>,
}

impl Shape {
    fn random(random: &mut Rng, etype_bytes: usize, depth: u32, may_go_back: bool) -> Self {
        let part = |random: &mut Rng| Self::random(random, etype_bytes, depth - 1, may_go_back);
        let (datatype, offsets): (_, Vec<_>) = match (depth, random.bool()) {
            (0, _) => (Datatype::BYTE.contiguous(etype_bytes), (0..etype_bytes).collect()),
            (_, true) => {
                let (part, count, length) = (part(random), random.usize(1..5), random.usize(1..3));
                let stride = match may_go_back {
                    true => random.usize(..2 * length * part.extent),
                    false => length * part.extent + random.usize(..3),
                };
                let starts =
                    (0..count * length).map(|at| at / length * stride + at % length * part.extent);
                let offsets = starts.flat_map(|start| part.offsets_from(start)).collect();
                (part.datatype.strided(count, length, stride as isize), offsets)
            }
            (_, false) => {
                let (mut fields, mut end) = (Vec::new(), 0);
                for _ in 0..random.usize(1..4) {
                    let start =
                        if may_go_back { random.usize(..=end) } else { end + random.usize(..3) };
                    let part = part(random);
                    end = start + part.extent;
                    fields.push((start, part));
                }
                let offsets =
                    fields.iter().flat_map(|(start, it)| it.offsets_from(*start)).collect();
                let fields = fields.iter().map(|(start, it)| (1, *start as isize, &it.datatype));
                (Datatype::structure(fields), offsets)
            }
        };
        let extent = offsets.iter().max().unwrap() + 1 + random.usize(..8).saturating_sub(5);
        Self { datatype: datatype.unwrap(), offsets, extent: 0 }.resized(extent)
    }

    fn resized(self, extent: usize) -> Self {
        Self { datatype: self.datatype.resized(0, extent as isize).unwrap(), extent, ..self }
    }

    fn offsets_from(&self, start: usize) -> impl Iterator<Item = usize> {
        self.offsets.iter().map(move |offset| start + offset)
    }
}

impl RankAccess {
    /// The file offset of each byte of the view, without end.
    fn offsets(&self) -> impl Iterator<Item = usize> {
        (0..).flat_map(|tile| self.shape.offsets_from(self.displacement + tile * self.shape.extent))
    }
}

impl Case {
    /// The views either take turns, or are unrelated and so overlap.
    fn random(seed: u64, may_go_back: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let most_ranks = if seed % 16 == 1 { 20 } else { 5 };
        let (ranks, etype_bytes) = (random.usize(1..=most_ranks), random.usize(1..5));
        let common = random.bool().then(|| Shape::random(&mut random, etype_bytes, 2, may_go_back));
        let part = |rank| {
            let (displacement, shape) = match &common {
                Some(shape) => (rank * shape.extent, shape.clone().resized(ranks * shape.extent)),
                None => {
                    let depth = random.u32(..4);
                    (
                        random.usize(..300),
                        Shape::random(&mut random, etype_bytes, depth, may_go_back),
                    )
                }
            };
            let (position, etypes) = (random.usize(..20), random.usize(..90).saturating_sub(10));
            RankAccess { displacement, shape, position, etypes, spacing: random.usize(1..3) }
        };
        let parts = (0..ranks).map(part).collect();
        let (buffer_bytes, aggregators) = (random.usize(5..400), random.usize(1..5));
        let striping = Striping {
            unit_bytes: random.usize(..200).saturating_sub(100),
            servers: random.usize(..4),
        };
        Self {
            etype_bytes,
            parts,
            coordination: if random.u8(..4) == 0 {
                Coordination::Independent
            } else {
                Coordination::Collective
            },
            hints: Hints { collective_buffering: true, buffer_bytes, aggregators, striping },
            contents: (0..random.usize(..1200)).map(|_| random.u8(..)).collect(),
        }
    }

    fn offsets_moved(&self, part: &RankAccess) -> impl Iterator<Item = usize> {
        part.offsets().skip(part.position * self.etype_bytes).take(part.etypes * self.etype_bytes)
    }

    /// Runs `program` on each rank, with the file open in the rank's view.
    fn run<T>(
        &self,
        (seed, path, writes): (u64, &Path, bool),
        program: impl AsyncFn(&File, &RankAccess) -> Result<T>,
    ) -> Vec<Result<T>> {
        fs::write(path, &self.contents).unwrap();
        let on_rank = async |world: &Comm| {
            let file = File::open(
                world,
                path,
                AccessMode { reads: true, writes, ..AccessMode::default() },
                self.hints.striping,
            )
            .await?;
            let part = &self.parts[world.rank() as usize];
            let etype = Datatype::BYTE.contiguous(self.etype_bytes)?;
            let view = View::new(part.displacement as i64, &etype, part.shape.datatype.clone());
            file.set_hints(self.hints);
            file.set_view(view, false).await?;
            program(&file, part).await
        };
        Cluster::random(self.parts.len(), seed).run(async |world, _| Ok(on_rank(world).await))
    }

    /// Moves the part's bytes, which are spaced out in `memory`.
    async fn perform(
        &self,
        (file, part): (&File, &RankAccess),
        direction: IoDirection,
        memory: &mut [u8],
    ) -> Result<usize> {
        let spaced = Datatype::BYTE.resized(0, part.spacing as isize)?;
        let data = lend_as(memory, part.etypes * self.etype_bytes, &spaced);
        let memory = UserBuffer::new(data, Representation::NATIVE);
        let position = Position::At(part.position as i64);
        file.perform(FileAccess { direction, coordination: self.coordination, position, memory })
            .await
    }

    fn memory_of(&self, part: &RankAccess, bytes: impl Iterator<Item = u8>) -> Vec<u8> {
        let mut memory = vec![UNTOUCHED; part.etypes * self.etype_bytes * part.spacing];
        memory.iter_mut().step_by(part.spacing).zip(bytes).for_each(|(slot, byte)| *slot = byte);
        memory
    }
}

#[test]
fn write_changes_just_the_bytes_of_the_views() {
    let scratch = tempfile::NamedTempFile::new().unwrap();
    // Ranks whose views overlap write the same there, so it does not matter which is last.
    let byte_at = |offset: usize| Rng::with_seed(offset as u64).u8(1..);
    for seed in seeds(400) {
        let case = Case::random(seed, false);
        let counts = case.run((seed, scratch.path(), true), async |file, part| {
            let mut memory = case.memory_of(part, case.offsets_moved(part).map(byte_at));
            case.perform((file, part), IoDirection::Write, &mut memory).await
        });
        let mut expected = case.contents.clone();
        for (part, count) in case.parts.iter().zip(counts) {
            assert_eq!(count, Ok(part.etypes * case.etype_bytes), "WEFT_SEED={seed}");
            for offset in case.offsets_moved(part) {
                expected.resize(expected.len().max(offset + 1), 0);
                expected[offset] = byte_at(offset);
            }
        }
        assert_eq!(fs::read(&scratch).unwrap(), expected, "WEFT_SEED={seed}");
    }
}

#[test]
fn read_gives_the_bytes_of_the_view_up_to_the_end_of_the_file() {
    let scratch = tempfile::NamedTempFile::new().unwrap();
    for seed in seeds(400) {
        let case = Case::random(seed, seed % 4 == 0);
        let found = case.run((seed, scratch.path(), false), async |file, part| {
            let mut memory = case.memory_of(part, std::iter::empty());
            Ok((case.perform((file, part), IoDirection::Read, &mut memory).await?, memory))
        });
        for (part, found) in case.parts.iter().zip(found) {
            let bytes = || case.offsets_moved(part).map_while(|it| case.contents.get(it).copied());
            let expected = (bytes().count(), case.memory_of(part, bytes()));
            assert_eq!(found, Ok(expected), "WEFT_SEED={seed}");
        }
    }
}

#[test]
fn positions_and_the_end_are_those_of_the_list() {
    let scratch = tempfile::NamedTempFile::new().unwrap();
    for seed in seeds(200) {
        let case = Case::random(seed, false);
        let found = case.run((seed, scratch.path(), false), async |file, part| {
            file.seek(0, Whence::End)?;
            Ok((file.view().offset_at(part.position as i64)? as usize, file.position()? as usize))
        });
        for (part, found) in case.parts.iter().zip(found) {
            let starts = || part.offsets().step_by(case.etype_bytes);
            let end = starts().position(|offset| offset >= case.contents.len());
            assert_eq!(found.ok(), starts().nth(part.position).zip(end), "WEFT_SEED={seed}");
        }
    }
}

#[test]
fn view_of_a_writable_file_is_refused_just_if_one_goes_back() {
    let scratch = tempfile::NamedTempFile::new().unwrap();
    for seed in seeds(300) {
        let case = Case::random(seed, true);
        let ascends = case.parts.iter().all(|it| it.shape.offsets.is_sorted_by(|a, b| a < b));
        for outcome in case.run((seed, scratch.path(), true), async |_, _| Ok(())) {
            let class = outcome.err().map(|error| error.class());
            assert_eq!(class, (!ascends).then_some(Class::Type), "WEFT_SEED={seed}");
        }
    }
}

#[test]
fn aggregator_on_an_unlike_host_leaves_the_bytes_as_they_are() {
    let scratch = tempfile::NamedTempFile::new().unwrap();
    fs::write(&scratch, b"abcdefghijklmnop").unwrap();
    let big_endian = Representation::new(ByteOrder::Big, 8, LongDouble::Quad);
    let kinds = vec![big_endian, Representation::CANONICAL];
    let cluster = Cluster { kinds, ..Cluster::random(2, 0) };
    let found = cluster.run(async |world, _| {
        let (rank, mode) = (world.rank(), AccessMode { reads: true, ..AccessMode::default() });
        let file = File::open(world, scratch.path(), mode, Striping::default()).await?;
        let (kind, mut found) = (cluster.kinds[rank as usize], Vec::new());
        let number = Datatype::stored_as(Predefined::Uint32, kind);
        let view = View::new(4 * i64::from(rank), &number, number.resized(0, 8)?)?;
        for format in [kind, Representation::EXTERNAL32] {
            let mut bytes = [0; 8];
            let memory = UserBuffer::new(lend_as(&mut bytes, 2, &number), format);
            let (direction, position) = (IoDirection::Read, Position::Within(view.clone(), 0));
            file.perform(FileAccess {
                direction,
                coordination: Coordination::Collective,
                position,
                memory,
            })
            .await?;
            found.push(bytes);
        }
        Ok(found)
    });
    assert_eq!(found, [[*b"abcdijkl", *b"abcdijkl"], [*b"efghmnop", *b"hgfeponm"]]);
}
