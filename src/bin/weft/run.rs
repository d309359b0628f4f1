//! `weft run`, also known as `mpiexec` and `mpirun`.

use std::ffi::OsString;
use std::num::NonZero;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use weft_launch::Job;

/// Run a program as the ranks of a job on this host
#[derive(Parser)]
#[command(name = "weft", version)]
pub struct Args {
    /// How many ranks to start, also spelt -np [default: one for each core]
    #[arg(short = 'n', long = "np", value_name = "RANKS", alias = "n")]
    #[arg(value_parser = parse_ranks, allow_negative_numbers = true)]
    ranks: Option<NonZero<u32>>,

    /// The program, MPI or not, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn run(Args { ranks, mut command }: Args) -> ExitCode {
    if command.iter().any(|word| word == ":") {
        let message = "a job runs one program: `:` between programs is not supported\n";
        clap::Error::raw(ErrorKind::InvalidValue, message).exit();
    }
    let job = Job::new(command.remove(0)).args(command);
    ranks.into_iter().fold(job, Job::ranks).run()
}

/// Turns `-np` and its kin into `--np`, in the options that come before the program.
pub fn double_the_dashes(words: &mut [OsString]) {
    let grammar = Args::command();
    let takes_value = |name: &str| {
        grammar.get_arguments().filter(|option| option.get_action().takes_values()).any(|option| {
            let mut longs = option.get_all_aliases().into_iter().flatten().chain(option.get_long());
            longs.any(|long| long == name) || name.chars().eq(option.get_short())
        })
    };
    let mut words = words.iter_mut();
    while let Some(word) = words.next() {
        let Some(option) = word.to_str().and_then(|word| word.strip_prefix('-')) else { return };
        if option == "-" {
            return;
        }
        if takes_value(option.trim_start_matches('-')) {
            words.next();
        }
        if option.bytes().take_while(u8::is_ascii_alphabetic).count() > 1 {
            *word = format!("--{option}").into();
        }
    }
}

fn parse_ranks(text: &str) -> Result<NonZero<u32>, &'static str> {
    text.trim().parse().map_err(|_| "use a whole number from 1 up")
}
