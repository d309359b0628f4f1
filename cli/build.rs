//! Stamps what `weft info` says of the build.
//!
//! Cargo sets these variables when it runs a program too, so none may look like a setting.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let from_cargo = |name| env::var(name).expect("Cargo sets it for a build script");
    let stamp = |name, value: String| println!("cargo::rustc-env=BUILD_{name}={value}");
    stamp("TARGET", from_cargo("TARGET"));
    stamp("PROFILE", from_cargo("PROFILE"));
    stamp("COMPILER", output_of(&from_cargo("RUSTC"), &["--version"]).expect("rustc runs"));
    if let Some(commit) = commit() {
        stamp("COMMIT", commit);
    }
}

fn commit() -> Option<String> {
    // A packaged copy has no commit, though it may lie inside somebody else's repository.
    if Path::new("Cargo.toml.orig").exists() || !Path::new("../.git").exists() {
        return None;
    }
    // The reflog grows whenever HEAD comes to name another commit.
    let reflog = output_of("git", &["rev-parse", "--git-path", "logs/HEAD"])?;
    if Path::new(&reflog).exists() {
        println!("cargo::rerun-if-changed={reflog}");
    }
    output_of("git", &["rev-parse", "--short=12", "HEAD"])
}

fn output_of(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
