//! `weft install-help`: manual pages and shell completions, made from the command's definition.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, ValueHint};
use clap_complete::{Generator, Shell};

use crate::{Command, CommandError, LAUNCHER_NAMES, run};

/// Write the manual pages, and the completions for bash, zsh and fish
#[derive(clap::Args)]
pub struct Args {
    /// The `share` folder to put them under, such as ~/.local/share
    #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
    share: PathBuf,
}

pub fn run(Args { share }: Args) -> Result<ExitCode, CommandError> {
    let launchers = LAUNCHER_NAMES.map(|name| run::Args::command().name(name));
    for command in launchers.into_iter().chain([weft_as_users_see_it()]) {
        write_help(command, &share)
            .map_err(|cause| format!("cannot write under {}: {cause}", share.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The command without its hidden subcommands, which completions would otherwise offer.
fn weft_as_users_see_it() -> clap::Command {
    let whole = Command::command();
    clap::Command::new("weft")
        .version(env!("CARGO_PKG_VERSION"))
        .about(whole.get_about().cloned().unwrap_or_default())
        .subcommand_required(true)
        .subcommands(whole.get_subcommands().filter(|it| !it.is_hide_set()).cloned())
}

fn write_help(mut command: clap::Command, share: &Path) -> io::Result<()> {
    let folder = |name| {
        let folder = share.join(name);
        fs::create_dir_all(&folder).map(|()| folder)
    };
    clap_mangen::generate_to(command.clone(), folder("man/man1")?)?;

    let name = command.get_name().to_owned();
    for (shell, place) in [
        (Shell::Bash, "bash-completion/completions"),
        (Shell::Zsh, "zsh/site-functions"),
        (Shell::Fish, "fish/vendor_completions.d"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, &name, &mut script);
        fs::write(folder(place)?.join(shell.file_name(&name)), script)?;
    }
    Ok(())
}
