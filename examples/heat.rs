//! Heat spreads over a plate. Each rank has a band of rows, and puts its edges into its neighbours'
//! halos. The plate is kept in one file, from which any number of ranks can go on:
//!
//! ```sh
//! weft run -n 4 heat plate.f64 100
//! weft run -n 3 heat plate.f64 100
//! ```

use std::error::Error;
use std::path::Path;

use weft::{Comm, File, Sum};

const ROWS: usize = 50;
const COLUMNS: usize = 32;

type Row = [f64; COLUMNS];
type Failure = Box<dyn Error + Send + Sync>;

/// The temperature beyond the first row. All other sides are cold.
const HEATER: Row = [100.0; COLUMNS];

fn main() -> Result<(), Failure> {
    let [path, steps] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("usage: heat FILE STEPS".into());
    };
    let world = weft::init()?;
    let band = go_on(&world, path.as_ref(), steps.parse()?)?;
    let heat = world.all_reduce(band.as_flattened().iter().sum::<f64>(), Sum)?;
    if world.rank() == 0 {
        println!("the mean temperature is {:.6}", heat / (ROWS * COLUMNS) as f64);
    }
    Ok(())
}

/// Runs `steps` steps from the plate at `path`, or from a cold plate, and returns this rank's rows.
fn go_on(world: &Comm, path: &Path, steps: u32) -> Result<Vec<Row>, Failure> {
    let (rank, size) = (world.rank(), world.size());
    if size > ROWS {
        return Err(format!("use at most {ROWS} ranks").into());
    }
    let rows = rank * ROWS / size..(rank + 1) * ROWS / size;
    let mut band = vec![[0.0; COLUMNS]; rows.len()];

    let file = File::edit(world, path)?;
    let plate = file.elements::<Row>(0)?;
    if ![0, ROWS].contains(&world.all_reduce(plate.read_at_all(rows.start, &mut band)?, Sum)?) {
        return Err(format!("{} holds only part of a plate", path.display()).into());
    }

    // The row above the band, and the row below it.
    let mut halos = world.window::<Row>(2)?;
    if rank == 0 {
        halos.local_mut()?[0] = HEATER;
    }
    for _ in 0..steps {
        halos.fence(|epoch| {
            if rank > 0 {
                epoch.put((rank - 1, 1), &band[0])?;
            }
            if rank + 1 < size {
                epoch.put((rank + 1, 0), &band[band.len() - 1])?;
            }
            Ok(())
        })?;
        let (above, below) = halos.local()?.split_at(1);
        band = relax(&[above, &band, below].concat());
    }

    plate.write_at_all(rows.start, &band)?;
    file.close()?;
    Ok(band)
}

/// Each cell of the inner rows becomes the mean of its four neighbours.
fn relax(rows: &[Row]) -> Vec<Row> {
    let cell = |near: &[Row], at: usize| {
        let beside = |at| near[1].get(at).unwrap_or(&0.0);
        (near[0][at] + near[2][at] + beside(at.wrapping_sub(1)) + beside(at + 1)) / 4.0
    };
    rows.windows(3).map(|near| std::array::from_fn(|at| cell(near, at))).collect()
}

#[test]
fn three_ranks_go_on_from_the_file_of_four_as_one_would_with_no_file() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("plate.f64");
    let run = |ranks| weft::with_ranks(ranks, |world| Ok(go_on(&world, &path, 40).unwrap()));
    run(4).unwrap();
    let restarted = run(3).unwrap().concat();

    let step = |plate: Vec<Row>, _| relax(&[&[HEATER], &plate[..], &[[0.0; COLUMNS]]].concat());
    let serial = (0..80).fold(vec![[0.0; COLUMNS]; ROWS], step);
    assert!(restarted == serial && serial[ROWS - 1][0] > 0.0);
    let bytes = serial.as_flattened().iter().flat_map(|cell| cell.to_ne_bytes());
    assert_eq!(std::fs::read(path).unwrap(), Vec::from_iter(bytes));
}
