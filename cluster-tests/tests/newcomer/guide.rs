//! The guide's programs and commands, as the page has them.

use std::fs;

use tempfile::TempDir;
use weft_cluster_tests::{Job, Launcher, Outcome, on_cluster, prefix, scratch};

const PAGE: &str = include_str!("../../../docs/guide.md");

/// What each job of the guide prints.
const ANSWER: &str = "3.141593 from 4 ranks";

/// The blocks of code under `heading`.
pub fn blocks<const N: usize>(heading: &str) -> [&'static str; N] {
    let section = PAGE.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let fenced = section.split("```").skip(1).step_by(2);
    Vec::from_iter(fenced.map(|block| block.split_once('\n').unwrap().1)).try_into().unwrap()
}

#[track_caller]
pub fn assert_answers(outcome: &Outcome, jobs: usize) {
    let answers = outcome.assert_success().stdout.lines().filter(|&line| line == ANSWER);
    assert_eq!(answers.count(), jobs, "{outcome}");
}

fn shell(folder: &TempDir, script: &str) -> Job {
    let script = format!("cd \"$HERE\"; PATH=$PREFIX/bin:$PATH\n{script}");
    let job = Job::new("bash").args(["-ec", &script]).launcher(Launcher::Alone);
    job.env("HERE", folder.path()).env("PREFIX", prefix())
}

/// Follows the section on C, and gives the folder that then has the program.
fn first_program() -> TempDir {
    let ([source, commands], folder) = (blocks("In C"), tempfile::tempdir_in(scratch()).unwrap());
    fs::write(folder.path().join("pi.c"), source).unwrap();
    assert_answers(&shell(&folder, commands).run(), 1);
    folder
}

/// Both hosts are this one: `ssh` runs the last of its arguments.
#[test]
fn program_runs_on_one_host_and_then_on_several() {
    let ([commands], folder) = (blocks("On several hosts"), first_program());
    let ssh = r#"bash -c 'exec sh -c "${!#}"' ssh"#;
    assert_answers(&shell(&folder, commands).env("WEFT_SSH", ssh).run(), 1);
}

#[test]
fn program_runs_under_slurm() {
    let ([commands], folder) = (blocks("Under SLURM"), first_program());
    let job = on_cluster(2, &format!("cp \"$HERE/pi\" .\n{commands}"));
    assert_answers(&job.env("HERE", folder.path()).run(), 2);
}
