//! A typical program: a dup, splits, a grid with a halo, reductions, a window and a collective write.

use std::cell::OnceCell;
use std::path::Path;
use std::sync::Arc;

use weft_comm::datatype::{Order, Representation};
use weft_comm::topology::{self, Dimension, Grid, balance};
use weft_comm::{
    Builtin, Comm, Data, Datatype, Info, Level, Mode, Op, Predefined, Request, Result, Sharing,
};
use weft_io::{
    AccessMode, Coordination, File, FileAccess, IoDirection, Position, UserBuffer, View,
};
use weft_rma::{RmaOperation, TargetBuffer, Window, WindowMemory};

use crate::cost::{Cost, cost_of};

/// Each rank writes a square of this many cells a side.
const SIDE: usize = 4;

fn lend(values: &mut [u32]) -> Data {
    let datatype = Datatype::new(Predefined::Uint32);
    // SAFETY: the programs keep their values, untouched, until their operation has ended.
    unsafe { Data::from_raw(values.as_mut_ptr().cast(), values.len(), datatype) }.unwrap()
}

async fn wait(comm: &Comm, request: Request) -> Result<()> {
    comm.runtime().completion(request).await.result().map(drop)
}

/// Sends this rank's number to `to`, and checks that of `from`.
pub async fn shift(comm: &Comm, [from, to]: [u32; 2]) -> Result<()> {
    let (mut own, mut theirs) = ([comm.rank()], [u32::MAX]);
    let sending = comm.isend(&lend(&mut own), to, 0, Mode::Standard)?;
    wait(comm, comm.irecv(&lend(&mut theirs), from, 0)?).await?;
    assert_eq!(theirs, [from]);
    wait(comm, sending).await
}

/// Checks that the ranks of `comm` count each other.
async fn count_ranks(comm: &Comm, expected: usize) -> Result<()> {
    let mut count = [1];
    wait(comm, comm.allreduce(None, lend(&mut count), Op::Builtin(Builtin::Sum))?.start()).await?;
    assert_eq!(count, [expected as u32]);
    Ok(())
}

/// Puts this rank's number into the window of `to`, and checks that of `from`.
async fn shift_by_window(comm: &Comm, [from, to]: [u32; 2]) -> Result<()> {
    let (mut own, mut theirs) = ([comm.rank()], [u8::MAX; 4]);
    let (memory, hints) = (WindowMemory::Given(&raw mut theirs), Info::default());
    // SAFETY: the memory outlives the window.
    let window = unsafe { Window::new(comm, memory, 4, &hints) }.await?;
    let datatype = Datatype::new(Predefined::Uint32);
    let place = TargetBuffer { rank: to, displacement: 0, count: 1, datatype };
    window.lock_all(false).await?;
    window.start(RmaOperation::Put(&lend(&mut own)), &place)?;
    window.unlock_all().await?;
    window.free().await?;
    assert_eq!(u32::from_ne_bytes(theirs), from);
    Ok(())
}

/// Writes this rank's square of an array in which each cell holds its own index.
async fn write_square(
    grid: &Comm,
    path: &Path,
    shared: &OnceCell<Arc<std::fs::File>>,
) -> Result<()> {
    let mode = AccessMode { writes: true, ..AccessMode::default() };
    // No process may have a descriptor for each of so many ranks.
    let open = |options: &std::fs::OpenOptions| {
        Ok(Arc::clone(shared.get_or_init(|| options.open(path).unwrap().into())))
    };
    let file = File::open_by(grid, path, (mode, Default::default()), open).await?;
    let (cell, corner) =
        (Datatype::new(Predefined::Uint32), grid.grid()?.coordinates(grid.rank())?);
    let dimensions = grid.grid()?.dimensions();
    let sides =
        [0, 1].map(|it| (SIDE * dimensions[it].length, SIDE * corner[it]..SIDE * (corner[it] + 1)));
    file.set_view(View::new(0, &cell, cell.subarray(&sides, Order::C)?), false).await?;
    let [(_, rows), (width, columns)] = sides;
    let cells = rows.flat_map(|row| columns.clone().map(move |it| (row * width + it) as u32));
    let mut cells = Vec::from_iter(cells);
    let access = FileAccess {
        direction: IoDirection::Write,
        coordination: Coordination::Collective,
        position: Position::At(0),
        memory: UserBuffer::new(lend(&mut cells), Representation::NATIVE),
    };
    file.perform(access).await?;
    file.close().await
}

fn cost_of_a_typical_program(ranks: u32, ranks_per_host: u32) -> Cost {
    let (output, descriptor) = (tempfile::NamedTempFile::new().unwrap(), OnceCell::new());
    let mut lengths = [0; 2];
    balance(ranks, &mut lengths).unwrap();
    let program = async |world: &Comm| {
        let world = world.dup();
        let (host, _) = world.split_by(Some(Sharing::At(Level::Host)), 0).await?.unwrap();
        count_ranks(&host, ranks_per_host as usize).await?;
        if let Some(leaders) = world.split((host.rank() == 0).then_some(0), 0).await? {
            count_ranks(&leaders, (ranks / ranks_per_host) as usize).await?;
        }

        let dimensions = lengths.map(|length| Dimension { length, is_periodic: true });
        let grid =
            world.create_grid(Grid::new(dimensions.into())?, topology::Order::ByHost)?.unwrap();
        for (dimension, by) in [(0, 1), (0, -1), (1, 1), (1, -1)] {
            shift(&grid, grid.grid()?.shift(grid.rank(), dimension, by)?).await?;
        }
        count_ranks(&grid.sub_grid(&[true, false])?, lengths[0]).await?;
        count_ranks(&grid, ranks as usize).await?;
        shift_by_window(&grid, grid.grid()?.shift(grid.rank(), 0, 1)?).await?;
        write_square(&grid, output.path(), &descriptor).await?;
        wait(&world, world.barrier().start()).await
    };
    let cost = cost_of(program, ranks, ranks_per_host);
    let indices = (0..ranks * (SIDE * SIDE) as u32).flat_map(u32::to_ne_bytes);
    assert!(std::fs::read(output.path()).unwrap().into_iter().eq(indices));
    cost
}

/// From each of `sizes` to the next, no figure of the cost grows by more than the logarithm of the size does.
pub fn assert_growth_is_logarithmic(sizes: &[u32], ranks_per_host: u32) {
    let figures = |&ranks: &u32| {
        let Cost { heap_bytes, packets_received } =
            cost_of_a_typical_program(ranks, ranks_per_host);
        (ranks.ilog2() as usize, [heap_bytes, packets_received].concat())
    };
    let all = Vec::from_iter(sizes.iter().map(figures));
    for [(small_log, small), (large_log, large)] in all.array_windows() {
        let is_bounded = |(small, large): (&usize, &usize)| large * small_log <= small * large_log;
        assert!(small.iter().zip(large).all(is_bounded), "{small:?} has grown to {large:?}");
    }
}
