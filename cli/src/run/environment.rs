//! The options for the ranks' variables.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use weft_launcher::Program;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Environment")]
pub(super) struct Args {
    /// Set a variable for this program, and if it is the first, for all. Others are passed on anyway
    #[arg(short = 'x', value_name = "NAME[=VALUE]", allow_hyphen_values = true)]
    export: Vec<OsString>,

    /// Set a variable for this program, also spelt -env NAME VALUE
    #[arg(long, value_name = "NAME=VALUE", allow_hyphen_values = true)]
    env: Vec<OsString>,

    /// Set a variable for all programs, also spelt -genv NAME VALUE
    #[arg(long, alias = "set-env", value_name = "NAME=VALUE", allow_hyphen_values = true)]
    genv: Vec<OsString>,

    /// Pass only these variables to other hosts. -genvnone passes none
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    genvlist: Vec<OsString>,

    #[arg(long, hide = true, value_delimiter = ',')]
    envlist: Vec<OsString>,

    /// Keep these variables from the ranks
    #[arg(long, alias = "unset-env", value_name = "NAME,...", value_delimiter = ',')]
    genvexcl: Vec<OsString>,

    #[arg(long, hide = true, value_delimiter = ',')]
    envexcl: Vec<OsString>,

    #[arg(long, hide = true, num_args = 2, allow_hyphen_values = true)]
    prepend_env: Vec<OsString>,

    #[arg(long, hide = true, num_args = 2, allow_hyphen_values = true)]
    append_env: Vec<OsString>,
}

impl Args {
    /// Applies the options that hold for all programs.
    pub fn apply_global(&self, program: &mut Program) -> Result<(), String> {
        apply(&self.genv, &self.genvlist, &self.genvexcl, program)?;
        for (pairs, is_first) in [(&self.prepend_env, true), (&self.append_env, false)] {
            pairs
                .chunks_exact(2)
                .try_for_each(|pair| extend(&pair[0], &pair[1], is_first, program))?;
        }
        Ok(())
    }

    /// Applies `-x`.
    pub fn export(&self, program: &mut Program) -> Result<(), String> {
        apply(&self.export, &[], &[], program)
    }

    /// Applies the options that hold for one program.
    pub fn apply_local(&self, program: &mut Program) -> Result<(), String> {
        self.export(program)?;
        apply(&self.env, &self.envlist, &self.envexcl, program)
    }
}

fn apply(
    set: &[OsString],
    only: &[OsString],
    unset: &[OsString],
    program: &mut Program,
) -> Result<(), String> {
    for word in set {
        let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let name = parts.next().filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| format!("{word:?} names no variable: write NAME=VALUE"))?;
        match parts.next() {
            Some(value) => program.variables.push((name.into(), value.into())),
            // A name alone has its value here, if it has one.
            None => program.variables.extend(matching(name)),
        }
    }
    if !only.is_empty() {
        program.passed_on = Some(only.to_vec());
        // The named variables are passed on even if they describe this host, as DISPLAY does.
        program.variables.splice(..0, only.iter().flat_map(|name| matching(name)));
    }
    for name in unset {
        program.withheld.extend(matching(name).map(|(name, _)| name));
    }
    Ok(())
}

/// This process's variable `name`, or with a `*` at the end, all that start so.
fn matching(name: &OsStr) -> impl Iterator<Item = (OsString, OsString)> {
    let start = name.as_bytes().strip_suffix(b"*");
    std::env::vars_os()
        .filter(move |(it, _)| start.map_or(it == name, |start| it.as_bytes().starts_with(start)))
}

/// Adds `more` to the list in a variable, which is written with its separator, as in `PATH[:]`.
fn extend(
    variable: &OsStr,
    more: &OsStr,
    is_first: bool,
    program: &mut Program,
) -> Result<(), String> {
    let parts = variable.to_str().and_then(|it| it.strip_suffix(']')?.split_once('['));
    let (name, separator) = parts
        .filter(|it| !it.0.is_empty() && !it.0.contains('='))
        .ok_or_else(|| format!("{variable:?} needs its separator, as in PATH[:]"))?;
    let given = program.variables.iter().rfind(|it| it.0 == name).map(|it| it.1.clone());
    let old = given.or_else(|| std::env::var_os(name)).filter(|it| !it.is_empty());
    let mut items = Vec::from_iter(old.as_deref());
    items.insert(if is_first { 0 } else { items.len() }, more);
    program.variables.push((name.into(), items.join(separator.as_ref())));
    Ok(())
}
