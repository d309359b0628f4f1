//! Cargo installs the command and builds a crate on the library, away from this checkout.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use tempfile::TempDir;
use weft_cluster_tests::{Job, Launcher, Outcome, repository, scratch};

use crate::guide::{assert_answers, blocks};

/// Only the success of the builds matters, so they are configured to be as quick as possible.
const PRELUDE: &str = r#"
export CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_PROFILE_DEV_DEBUG=0 CARGO_INCREMENTAL=0
export GIT_CONFIG_GLOBAL=/dev/null
unset GIT_DIR GIT_INDEX_FILE GIT_WORK_TREE
URL=file://$HERE/weft
PATH=$HERE/root/bin:$PATH
cd "$HERE"
"#;

/// A folder outside the checkout, and a target directory that all its builds share.
struct Home {
    folder: TempDir,
    target: TempDir,
}

/// All steps are in one test, since each reuses what the earlier steps have compiled.
#[test]
fn cargo_gets_weft_from_git_and_from_its_packages() {
    let home = Home {
        folder: tempfile::tempdir().unwrap(),
        target: tempfile::tempdir_in(scratch()).unwrap(),
    };
    home.commit_the_working_tree();
    home.install_the_command();
    home.depend_on_the_repository();
    home.install_and_depend_on_the_packages();
}

#[test]
fn library_needs_none_of_the_commands_dependencies() {
    let [library, command] = ["weft-mpi", "weft-cli"].map(dependencies_of);
    for name in ["clap", "csv", "hdrhistogram", "indicatif", "plotters"] {
        assert!(command.contains(name) && !library.contains(name), "{name}: {library:?}");
    }
}

#[test]
fn collectives_need_the_topology_and_nothing_that_starts_or_monitors_a_job() {
    let needed = dependencies_of("weft-collectives");
    let crates = ["weft-topology", "weft-pmi", "weft-monitor", "weft-launcher"];
    assert_eq!(crates.map(|it| needed.contains(it)), [true, false, false, false], "{needed:?}");
}

/// The names of all the packages that a build of `package` compiles.
fn dependencies_of(package: &str) -> BTreeSet<String> {
    let tree =
        Job::new("cargo").args("tree --locked --prefix none --edges normal,build".split(' '));
    let tree = tree
        .args(["--package", package, "--manifest-path"])
        .args([repository().join("Cargo.toml")]);
    let outcome = tree.launcher(Launcher::Alone).run();
    outcome
        .assert_success()
        .stdout
        .lines()
        .filter_map(|it| Some(it.split_once(' ')?.0.into()))
        .collect()
}

impl Home {
    fn run(&self, script: &str) -> Outcome {
        let job = Job::new("bash").args(["-ec", &[PRELUDE, script].concat()]);
        let job = job.env("HERE", self.folder.path()).env("CHECKOUT", repository());
        let job = job.env("CARGO_TARGET_DIR", self.target.path());
        job.launcher(Launcher::Alone).limit(Duration::from_secs(20 * 60)).run()
    }

    fn commit_the_working_tree(&self) {
        let script = r#"
            git init weft; cd weft
            git --work-tree="$CHECKOUT" add --all
            git -c user.name=test -c user.email=test@example.org commit --message=weft
            git reset --hard"#;
        self.run(script).assert_success();
    }

    fn install_the_command(&self) {
        let install = r#"cargo install --debug --root root --locked --git "$URL" weft-cli"#;
        self.run(install).assert_success();
        assert_eq!(self.run("find root -type f -executable").stdout, "root/bin/weft\n");

        let bench = self.run("weft bench latency --time 1 --format csv");
        assert!(bench.assert_success().stdout.contains(",4194304,"), "{bench}");
        self.run("weft run --abi mpich true").assert_stderr_has(&["`cargo install` does not"]);
    }

    /// As the guide does. weft's lock file keeps the crate to the versions that are compiled already.
    fn depend_on_the_repository(&self) {
        let [create, source, build_and_run] = blocks("In Rust");
        let link = r#"cp ../weft/Cargo.lock .; ln -s "$CARGO_TARGET_DIR" target"#;
        self.run(&[create, link].concat()).assert_success();
        fs::write(self.folder.path().join("pi-rs/src/main.rs"), source).unwrap();
        let outcome = self.run(&format!("cd pi-rs\n{build_and_run}"));
        assert_answers(&outcome, 1);
        assert!(outcome.stdout.contains("1 passed"), "{outcome}");
    }

    /// The unpacked archives stand in for the registry, and the sources that they came from are gone.
    fn install_and_depend_on_the_packages(&self) {
        let script = r#"
            packages=$(cd weft; cargo tree --package weft-cli --prefix none --edges normal,build |
                grep -o '^weft-[a-z-]*' | sort -u)
            (cd weft; cargo package --locked --no-verify $(printf -- '--package %s ' $packages))
            cargo new packaged; cp pi-rs/src/main.rs packaged/src; mv weft/Cargo.lock packaged
            rm -rf weft root; mkdir .cargo; echo '[patch.crates-io]' >.cargo/config.toml
            for package in $packages; do
                tar --extract --file "$CARGO_TARGET_DIR/package/$package-$VERSION.crate"
                [ $package = weft-cli ] || echo "$package.path = '$package-$VERSION'" >>.cargo/config.toml
            done
            (cd "weft-cli-$VERSION"; cp ../packaged/Cargo.lock .; cargo update --workspace)
            cargo install --debug --root root --locked --path "weft-cli-$VERSION"
            cd packaged; echo "weft-mpi = '$VERSION'" >>Cargo.toml
            cargo build
            weft run -n 4 "$CARGO_TARGET_DIR/debug/packaged""#;
        assert_answers(&self.run(&format!("VERSION={}{script}", env!("CARGO_PKG_VERSION"))), 1);
    }
}
