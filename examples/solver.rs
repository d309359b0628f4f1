//! Solves Poisson's equation on a square by conjugate gradients, and goes on when ranks or hosts are lost.
//!
//! Each rank has a band of columns, and computes it on rayon's threads while the edges travel. After a failure the
//! survivors shrink, share out the columns again, and go on from the latest checkpoint.
//!
//! ```sh
//! weft run -n 4 solver plate.f64
//! weft run -n 4 --with-ft ulfm solver plate.f64 60:1               # rank 1 is killed at iteration 60
//! weft run -H a:3,b:3 --with-ft ulfm solver plate.f64 60:4:host    # the whole host of rank 4 is
//! ```

use std::error::Error;
use std::fs;
use std::ops::Range;
use std::path::Path;

use ndarray::{Array1, Array2, Zip};
use rustix::process::{Signal, getpid, getppid, kill_process};
use weft::{Class, Comm, File, Max, Sum};

const SIDE: usize = 96;
const ITERATIONS_PER_CHECKPOINT: usize = 25;
const TOLERANCE: f64 = 1e-10;

type Failure = Box<dyn Error + Send + Sync>;

fn main() -> Result<(), Failure> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let (checkpoint, kills) =
        arguments.split_first().ok_or("usage: solver CHECKPOINT [ITERATION:RANK[:host]]...")?;
    let world = weft::init()?;
    if world.size() > SIDE {
        return Err(format!("use at most {SIDE} ranks").into());
    }
    let (mut comm, mut iterations) = (world.duplicate(), 0);
    let mut count_iteration = || {
        iterations += 1;
        kill_if_asked(kills, &format!("{iterations}:{}", world.rank()))
    };
    let error = loop {
        let outcome = solve(&comm, checkpoint.as_ref(), &mut count_iteration);
        if outcome.as_ref().is_err_and(is_a_loss) {
            comm.revoke();
        } else if outcome.is_err() {
            return outcome.map(drop);
        }
        // One rank may have finished while another has failed, so all agree on which it is.
        if comm.agree(outcome.is_ok()) == Ok(true) {
            break outcome?;
        }
        comm = comm.shrink()?;
        if comm.rank() == 0 {
            println!("going on with {} ranks", comm.size());
        }
    };
    if comm.rank() == 0 {
        println!("solved on {} ranks: the greatest error is {error:.0e}", comm.size());
    }
    Ok(())
}

fn is_a_loss(failure: &Failure) -> bool {
    failure
        .downcast_ref::<weft::Error>()
        .is_some_and(|it| matches!(it.class(), Class::ProcAborted | Class::Revoked))
}

/// Stands in for a real failure. A rank's parent is its host's proxy, without which all ranks there end.
fn kill_if_asked(kills: &[String], now: &str) -> Result<(), Failure> {
    let is_host_lost = kills.contains(&format!("{now}:host"));
    let victims = [
        getppid().filter(|_| is_host_lost),
        (is_host_lost || kills.iter().any(|it| it == now)).then(getpid),
    ];
    Ok(victims.into_iter().flatten().try_for_each(|pid| kill_process(pid, Signal::KILL))?)
}

/// Solves for a right-hand side whose solution is known, and returns the greatest error.
fn solve(
    comm: &Comm,
    checkpoint: &Path,
    mut count_iteration: impl FnMut() -> Result<(), Failure>,
) -> Result<f64, Failure> {
    let columns = comm.rank() * SIDE / comm.size()..(comm.rank() + 1) * SIDE / comm.size();
    let exact = Array2::from_shape_fn((SIDE, columns.len()), |(row, column)| {
        ((row * (columns.start + column)) as f64).sin()
    });
    let dot = |a: &Array2<f64>, b: &Array2<f64>| {
        comm.all_reduce(Zip::from(a).and(b).fold(0.0, |sum, a, b| sum + a * b), Sum)
    };

    let mut solution = load(comm, checkpoint, &columns)?;
    let mut residual = laplacian(comm, &exact)? - laplacian(comm, &solution)?;
    let (mut direction, mut norm) = (residual.clone(), dot(&residual, &residual)?);
    for iteration in 1.. {
        if norm.sqrt() < TOLERANCE {
            break;
        }
        let image = laplacian(comm, &direction)?;
        let step = norm / dot(&direction, &image)?;
        solution.scaled_add(step, &direction);
        residual.scaled_add(-step, &image);
        let before = std::mem::replace(&mut norm, dot(&residual, &residual)?);
        direction = direction * (norm / before) + &residual;
        if iteration % ITERATIONS_PER_CHECKPOINT == 0 {
            save(comm, checkpoint, &columns, &solution)?;
        }
        count_iteration()?;
    }
    Ok(comm.all_reduce((solution - exact).fold(0.0, |worst: f64, it| worst.max(it.abs())), Max)?)
}

/// The five-point stencil, with zeros round the square.
fn laplacian(comm: &Comm, band: &Array2<f64>) -> weft::Result<Array2<f64>> {
    let (left, right) =
        (comm.rank().checked_sub(1), Some(comm.rank() + 1).filter(|&it| it < comm.size()));
    let (last, mut result) = (band.ncols() - 1, Array2::zeros(band.dim()));
    let (edges, mut halos) =
        ([band.column(0), band.column(last)], [Array1::<f64>::zeros(SIDE), Array1::zeros(SIDE)]);
    comm.scope(|scope| {
        for ((neighbour, edge), halo) in [left, right].into_iter().zip(&edges).zip(&mut halos) {
            _ = scope.irecv_into(neighbour, halo)?;
            _ = scope.isend(neighbour, edge)?;
        }
        let at = |row, column| band.get((row, column)).unwrap_or(&0.0);
        Zip::indexed(&mut result).par_for_each(|(row, column), it| {
            let around = at(row.wrapping_sub(1), column)
                + at(row + 1, column)
                + at(row, column.wrapping_sub(1))
                + at(row, column + 1);
            *it = 4.0 * at(row, column) - around;
        });
        Ok(())
    })?;
    for (column, halo) in [0, last].into_iter().zip(&halos) {
        result.column_mut(column).scaled_add(-1.0, halo);
    }
    Ok(result)
}

/// The file has the columns one after another. If there is none, this gives zeros.
fn load(comm: &Comm, checkpoint: &Path, columns: &Range<usize>) -> weft::Result<Array2<f64>> {
    let mut band = Array2::zeros((SIDE, columns.len()));
    if comm.all_reduce(checkpoint.exists(), weft::All)? {
        let file = File::open(comm, checkpoint)?;
        file.elements::<f64>(0)?
            .read_at_all(columns.start * SIDE, &mut band.view_mut().reversed_axes())?;
    }
    Ok(band)
}

/// A new checkpoint replaces the old one only once it is whole.
fn save(
    comm: &Comm,
    checkpoint: &Path,
    columns: &Range<usize>,
    band: &Array2<f64>,
) -> Result<(), Failure> {
    let partial = checkpoint.with_added_extension("partial");
    let file = File::create(comm, &partial)?;
    file.elements::<f64>(0)?.write_at_all(columns.start * SIDE, &band.t())?;
    file.close()?;
    if comm.rank() == 0 {
        fs::rename(partial, checkpoint)?;
    }
    Ok(())
}
