//! Files, from Rust.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;

use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use tempfile::TempDir;
use weft::{Class, Comm, Element, File, Layout, Result, Sum, with_ranks};

fn scratch() -> (TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("data");
    (directory, path)
}

/// This rank's column of a table that has one for each.
fn column<T: Element>(world: &Comm, rows: usize) -> Result<Layout<T>> {
    Layout::subarray(&[(rows, 0..rows), (world.size(), world.rank()..world.rank() + 1)])
}

/// How many system calls of the kernel's `counter` this rank makes in `work`.
fn calls(counter: &str, work: impl FnOnce() -> Result<()>) -> Result<usize> {
    let read = || -> usize {
        let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.lines().find_map(|line| line.strip_prefix(counter)).unwrap().trim().parse().unwrap()
    };
    let before = read();
    work().map(|()| read() - before)
}

#[test]
fn grid_with_halos_is_written_by_four_ranks_and_read_by_three() {
    // More than one round's worth.
    const ROWS: usize = 900;
    const COLUMNS: usize = 702;
    let (_directory, path) = scratch();
    with_ranks(4, |world| {
        let (rows, columns) = (ROWS / 2, COLUMNS / 2);
        let (top, left) = (world.rank() / 2 * rows, world.rank() % 2 * columns);
        let mut own = vec![f64::NAN; (rows + 2) * (columns + 2)];
        for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |it| (row, it))) {
            own[(row + 1) * (columns + 2) + column + 1] =
                ((top + row) * COLUMNS + left + column) as f64;
        }
        let inner = Layout::subarray(&[(rows + 2, 1..rows + 1), (columns + 2, 1..columns + 1)])?;
        let block =
            Layout::<f64>::subarray(&[(ROWS, top..top + rows), (COLUMNS, left..left + columns)])?;
        let file = File::create(&world, &path)?;
        file.view(0, &block)?.write_at_all(0, &inner.of(&own)?)?;
        file.close()
    })
    .unwrap();
    let expected = (0..ROWS * COLUMNS).flat_map(|at| (at as f64).to_ne_bytes());
    assert!(fs::read(&path).unwrap().into_iter().eq(expected));

    with_ranks(3, |world| {
        let columns = world.rank() * COLUMNS / 3..(world.rank() + 1) * COLUMNS / 3;
        let block = Layout::<f64>::subarray(&[(ROWS, 0..ROWS), (COLUMNS, columns.clone())])?;
        let mut own = vec![0.0; ROWS * columns.len()];
        assert_eq!(
            File::open(&world, &path)?.view(0, &block)?.read_at_all(0, &mut own)?,
            own.len()
        );
        let expected = (0..ROWS).flat_map(|row| columns.clone().map(move |it| row * COLUMNS + it));
        assert!(own.into_iter().eq(expected.map(|at| at as f64)));
        Ok(())
    })
    .unwrap();
}

#[test]
fn interleaved_pieces_become_few_system_calls() {
    const ROWS: usize = 5000;
    let (_directory, path) = scratch();
    with_ranks(4, |world| {
        let file = File::create(&world, &path)?;
        let (view, mut own) = (file.view(0, &column::<u64>(&world, ROWS)?)?, vec![7; ROWS]);
        let counts = [
            calls("syscw:", || view.write_at(0, &own))?,
            calls("syscr:", || view.read_at(0, &mut own).map(drop))?,
            calls("syscw:", || view.write_at_all(0, &own))?,
            calls("syscr:", || view.read_at_all(0, &mut own).map(drop))?,
        ];
        // Ranks also make such calls to wake each other. Only some file systems take writes through a mapping.
        let [writes, others @ ..] = world.all_reduce(counts, Sum)?;
        assert!(!(200..4 * ROWS).contains(&writes), "{writes}");
        assert!(others.iter().all(|&it| it < 200), "{others:?}");
        file.close()
    })
    .unwrap();
}

#[test]
fn pieces_that_do_not_interleave_are_written_by_their_own_ranks() {
    const BYTES: usize = 1 << 20;
    let (_directory, path) = scratch();
    with_ranks(3, |world| {
        let file = File::create(&world, &path)?;
        let (view, own) = (file.elements::<u8>(0)?, vec![1; BYTES]);
        let written = calls("wchar:", || view.write_at_all(world.rank() * BYTES, &own))?;
        assert!((BYTES..BYTES + 4096).contains(&written), "{written}");
        file.close()
    })
    .unwrap();
}

#[test]
fn gathered_write_hands_the_kernel_no_byte_of_a_gap() {
    const ROWS: usize = 2000;
    let (_directory, path) = scratch();
    with_ranks(2, |world| {
        let file = File::create(&world, &path)?;
        let layout = Layout::<u64>::strided(ROWS, 1, 3)?;
        let view = file.view(8 * world.rank() as u64, &layout)?;
        let written = calls("wchar:", || view.write_at_all(0, &vec![1; ROWS]))?;
        let written: usize = world.all_reduce(written, Sum)?;
        assert!((16 * ROWS..17 * ROWS).contains(&written), "{written}");
        file.close()
    })
    .unwrap();
}

#[test]
fn huge_view_costs_only_what_is_moved() {
    const FAR: usize = 1 << 36;
    let (_directory, path) = scratch();
    with_ranks(2, |world| {
        let (file, rank) = (File::create(&world, &path)?, world.rank() as u8);
        let every_other = file.view(0, &column::<u8>(&world, 1 << 50)?)?;
        every_other.write_at_all(100, &[rank + 1; 3])?;
        let ends = file.view(rank.into(), &Layout::<u8>::strided(2, 1, FAR)?)?;
        ends.write_at_all(0, &[rank + 3; 2])?;
        file.close()
    })
    .unwrap();
    let plain = fs::File::open(&path).unwrap();
    for (offset, expected) in
        [(0, &[3, 4, 0][..]), (199, &[0, 1, 2, 1, 2, 1, 2, 0]), (FAR, &[3, 4])]
    {
        let mut found = vec![9; expected.len()];
        plain.read_exact_at(&mut found, offset as u64).unwrap();
        assert_eq!(found, expected);
    }
}

#[test]
fn structs_are_stored_without_padding_and_portably_if_asked() {
    #[derive(Clone, Copy, Debug, PartialEq, Element)]
    struct Sample(i8, f32);

    let (_directory, path) = scratch();
    with_ranks(2, |world| {
        let own = [Sample(world.rank() as i8, 1.0), Sample(-1, -2.5)];
        let file = File::create(&world, &path)?;
        let view = file.view(1, &column::<Sample>(&world, 3)?)?.external32();
        view.write_at_all(0, &own)?;
        file.sync()?;
        let mut found = [Sample(9, 9.0); 3];
        assert_eq!(view.read_at_all(0, &mut found)?, 2);
        assert_eq!(found, [own[0], own[1], Sample(9, 9.0)]);
        file.close()
    })
    .unwrap();
    let expected = b"\0\0\x3f\x80\0\0\x01\x3f\x80\0\0\xff\xc0\x20\0\0\xff\xc0\x20\0\0";
    assert_eq!(fs::read(&path).unwrap(), expected);
}

#[test]
fn threads_of_ranks_in_one_process_append_without_losing_a_record() {
    const EACH: u32 = 500;
    let (directory, path) = scratch();
    fs::write(&path, u32::MAX.to_ne_bytes()).unwrap();
    with_ranks(3, |world| {
        let file = File::edit(&world, &path)?;
        let append = |thread: u32| {
            let first = (2 * world.rank() as u32 + thread) * EACH;
            (first..first + EACH).try_for_each(|record| file.append(&record))
        };
        std::thread::scope(|scope| {
            let other = scope.spawn(|| append(1));
            append(0).and(other.join().unwrap())
        })?;
        file.close()
    })
    .unwrap();
    let bytes = fs::read(&path).unwrap();
    let mut records: Vec<_> = bytes.as_chunks().0.iter().copied().map(u32::from_ne_bytes).collect();
    records[1..].sort_unstable();
    assert!(records.into_iter().eq([u32::MAX].into_iter().chain(0..6 * EACH)));
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}

#[test]
fn atomic_accesses_of_ranks_in_one_process_never_mix() {
    const PIECES: usize = 1000;
    let (_directory, path) = scratch();
    with_ranks(3, |world| {
        let file = File::create(&world, &path)?;
        file.set_atomic(true)?;
        let (view, mut found) = (file.view(0, &Layout::<u8>::strided(PIECES, 1, 2)?)?, [0; PIECES]);
        for _ in 0..50 {
            view.write_at(0, &[world.rank() as u8; PIECES])?;
            view.read_at(0, &mut found)?;
            assert_eq!(found, [found[0]; PIECES]);
        }
        file.close()
    })
    .unwrap();
}

#[test]
fn abandoned_write_keeps_its_data_and_still_arrives() {
    let (_directory, path) = scratch();
    with_ranks(2, |world| {
        let file = File::create(&world, &path)?;
        let view = file.view(0, &column::<u8>(&world, 100_000)?)?;
        drop(view.iwrite_at_all(0, vec![world.rank() as u8 + 1; 100_000])?);
        file.close()?;
        assert!(fs::read(&path).unwrap() == [1, 2].repeat(100_000));
        Ok(())
    })
    .unwrap();
}

#[test]
fn permission_refused_to_one_rank_fails_on_all_with_the_path() {
    let (_directory, path) = scratch();
    let forbidden = path.with_file_name("forbidden");
    fs::write(&path, "").unwrap();
    fs::write(&forbidden, "").unwrap();
    fs::set_permissions(&forbidden, PermissionsExt::from_mode(0o000)).unwrap();
    with_ranks(3, |world| {
        // This holds for one thread, and makes root like any other user.
        let mut sets = capabilities(None).unwrap();
        sets.effective = CapabilitySet::empty();
        set_capabilities(None, sets).unwrap();
        let error =
            File::open(&world, if world.rank() == 1 { &forbidden } else { &path }).unwrap_err();
        assert_eq!(error.class(), Class::Access);
        assert!(error.to_string().contains(forbidden.to_str().unwrap()), "{error}");
        Ok(())
    })
    .unwrap();
}

#[test]
fn mistakes_are_errors_on_all_ranks_and_change_nothing() {
    let (directory, path) = scratch();
    let class = |result: Result<()>| result.unwrap_err().class();
    fs::write(&path, "abcd").unwrap();
    with_ranks(2, |world| {
        let open = |path: PathBuf| File::open(&world, path).map(drop);
        assert_eq!(class(open(path.with_extension("missing"))), Class::NoSuchFile);
        assert_eq!(class(open(directory.path().into())), Class::BadFile);
        assert_eq!(class(open("zero\0byte".into())), Class::BadFile);
        assert_eq!(class(File::open(&world, &path)?.append_all(b"x")), Class::ReadOnly);
        assert_eq!(class(File::edit(&world, "/dev/full")?.append_all(b"x")), Class::NoSpace);

        let file = File::edit(&world, &path)?;
        let two = file.view(0, &column::<u8>(&world, 2)?)?;
        assert_eq!(class(two.write_at_all(world.rank(), b"xy")), Class::Count);
        let backwards = file.view(0, &Layout::<u8>::ranges([2..3, 0..1])?)?;
        assert_eq!(class(backwards.write_at(0, b"xy")), Class::Type);
        assert_eq!(class(file.elements::<u8>(u64::MAX)?.write_at(0, b"x")), Class::Arg);
        assert_eq!(class(file.elements::<u64>(0)?.write_at(usize::MAX, &1)), Class::Arg);
        assert_eq!(class(file.elements::<[u8; 0]>(0).map(drop)), Class::Type);
        file.close()
    })
    .unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"abcd");
}
