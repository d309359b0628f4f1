//! Runs rows on this host for [`crate::method`].
//!
//! Some peers take far longer to start than a row takes to time. So in each round the rows of one
//! shape share one job for each library, which sleeps while the others have their turns.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::contender::{Contender, Row, Shape};
use crate::job::{self, Job};
use crate::machine::Machine;
use crate::method::{Track, Turn};
use crate::native::{self, Reference};

pub struct Host<'a> {
    machine: &'a Machine,
    contenders: &'a [Contender],
    /// It runs as the contender after the last.
    reference: Option<&'a Reference>,
    rows: &'a [Row],
    seconds: f64,
    /// The round and shape that the live jobs were started for.
    stage: Option<(usize, Shape)>,
    /// The live jobs, by contender.
    jobs: HashMap<usize, Job>,
}

impl<'a> Host<'a> {
    /// A host on which each run is timed for about `seconds`.
    pub fn new(
        machine: &'a Machine,
        contenders: &'a [Contender],
        reference: Option<&'a Reference>,
        rows: &'a [Row],
        seconds: f64,
    ) -> Self {
        Self { machine, contenders, reference, rows, seconds, stage: None, jobs: HashMap::new() }
    }

    pub fn end_jobs(&mut self) -> Result<()> {
        self.jobs.drain().try_for_each(|(_, job)| job.end())
    }

    fn command(&self, turn: Turn) -> std::process::Command {
        let cores = self.machine.cpus.len();
        self.contenders[turn.contender].launch(&self.rows[turn.row], cores, self.seconds)
    }

    fn describe(&self, turn: Turn) -> String {
        format!("{} on {}", self.rows[turn.row].name, self.contenders[turn.contender].name)
    }
}

impl Track for Host<'_> {
    fn trip_ns(&mut self) -> f64 {
        self.machine.trip_ns()
    }

    fn pause(&mut self) {
        thread::sleep(Duration::from_millis(100));
    }

    fn prepare(&mut self, turn: Turn) -> Result<()> {
        let row = &self.rows[turn.row];
        let earlier = self.stage.replace((turn.round, row.shape));
        if earlier.is_none_or(|(round, _)| round != turn.round) {
            eprintln!("race: round {}", turn.round + 1);
        }
        if earlier != self.stage || row.is_whole_job() {
            self.end_jobs()?;
        }
        if turn.contender == self.contenders.len() {
            return Ok(());
        }
        let (command, description) = (self.command(turn), self.describe(turn));
        if !row.is_whole_job()
            && let Entry::Vacant(place) = self.jobs.entry(turn.contender)
        {
            place.insert(Job::start(command, row.shape.ranks, self.machine).context(description)?);
        }
        Ok(())
    }

    fn run(&mut self, turn: Turn) -> Result<f64> {
        let row = &self.rows[turn.row];
        if let Some(reference) = self.reference.filter(|_| turn.contender == self.contenders.len())
        {
            let time = || reference.time(self.machine.cpus, self.seconds).context(reference.name());
            return if row.name == native::ROW { time() } else { Ok(f64::NAN) };
        }
        let figure = if row.is_whole_job() {
            job::time_whole(self.command(turn))
        } else {
            self.jobs.get_mut(&turn.contender).expect("the turn was prepared").time(&row.name)
        };
        figure.with_context(|| self.describe(turn))
    }
}
