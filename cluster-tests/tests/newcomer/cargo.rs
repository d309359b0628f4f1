//! Cargo installs the command and builds a crate on the library, away from this checkout.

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
    home.depend_on_the_packages();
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
    fn depend_on_the_packages(&self) {
        let script = r#"
            packages=$(cd weft; cargo tree --prefix none --edges normal,build | grep -o '^weft-[a-z-]*' | sort -u)
            (cd weft; cargo package --locked --no-verify $(printf -- '--package %s ' $packages))
            cargo new packaged; cp pi-rs/src/main.rs packaged/src; mv weft/Cargo.lock packaged
            rm -rf weft; cd packaged
            printf '%s\n' "weft-mpi = \"$VERSION\"" '[patch.crates-io]' >>Cargo.toml
            for package in $packages; do
                tar --extract --directory .. --file "$CARGO_TARGET_DIR/package/$package-$VERSION.crate"
                echo "$package.path = \"../$package-$VERSION\"" >>Cargo.toml
            done
            cargo build
            weft run -n 4 "$CARGO_TARGET_DIR/debug/packaged""#;
        assert_answers(&self.run(&format!("VERSION={}{script}", env!("CARGO_PKG_VERSION"))), 1);
    }
}
