//! `weft tune`, and the tables that it writes. No test depends on which algorithm wins.

use std::fs;
use std::path::Path;

use weft_cluster_tests::{Job, Outcome};
use weft_comm::select::Operation;

use crate::{WEFT, weft};

const TABLE: &str = "version 1\nshape hosts=1\nallreduce 0..1KiB linear\n";

fn tune(file: &Path, options: &str) -> Job {
    weft("run -n 3").args([WEFT, "tune"]).args([file]).args(options.split(' '))
}

/// Runs two ranks, each with its own value of `WEFT_TUNING`.
fn with_tables(tables: [&Path; 2]) -> Outcome {
    let part = |job: Job, table: &Path| {
        let job = job.args(["-n", "1", "-env", "WEFT_TUNING"]).args([table]);
        job.args([WEFT, "bench", "allreduce", "--sizes=8", "--time=1"])
    };
    part(part(weft("run"), tables[0]).args([":"]), tables[1]).run()
}

#[test]
fn tune_shows_its_progress_and_writes_only_a_table_that_loads() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("table.txt");
    let tuned = tune(&file, "--memory=1K --time=0.3").env("WEFT_TUNING", &file).run();
    assert!(tuned.assert_success().stdout.contains("[  1/"), "{tuned}");
    assert!(tuned.stdout.contains(Operation::ALL[0].name), "{tuned}");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    let info = weft("info").env("WEFT_TUNING", &file).run();
    assert!(info.assert_success().stdout.contains("shape hosts=1 ranks_per_host=3 "), "{info}");

    fs::write(&file, TABLE).unwrap();
    tune(&file, "--time=1").run().assert_stderr_has(&["table.txt exists", "--force"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), TABLE);
    let hurried = tune(&file, "--force --time=0.001").run();
    assert!(hurried.assert_success().stdout.contains("did not fit the time"), "{hurried}");
    assert!(fs::read_to_string(&file).unwrap().contains("with 3 ranks on 1 host"));

    let nowhere = tune(&folder.path().join("no/table.txt"), "--time=1").run();
    nowhere.assert_stderr_has(&["cannot write", "no/table.txt"]);
    assert!(!nowhere.status.success() && nowhere.stdout.is_empty(), "{nowhere}");
}

#[test]
fn ranks_must_have_the_same_rules_however_their_files_were_saved() {
    let folder = tempfile::tempdir().unwrap();
    let save = |name: &str, bytes: &[u8]| {
        fs::write(folder.path().join(name), bytes).unwrap();
        folder.path().join(name)
    };
    let table = save("table", TABLE.as_bytes());
    let edited = format!("\u{feff}# mine\n{TABLE}").replace('\n', "\r\n").replace("1KiB", "1024");
    let utf16 = Vec::from_iter(edited.encode_utf16().flat_map(u16::to_le_bytes));
    with_tables([&table, &save("edited", &utf16)]).assert_success();

    let other = save("other", TABLE.replace("1KiB", "2KiB").as_bytes());
    let wrong = save("wrong", TABLE.replace("linear", "liner").as_bytes());
    for (second, words) in [
        (&*other, ["uses a tuning table with checksum", "the same table in WEFT_TUNING"]),
        (Path::new("off"), ["uses no tuning table, but rank 0", "WEFT_TUNING"]),
        (&folder.path().join("missing"), ["missing cannot be read", "every host"]),
        (&wrong, ["wrong has a mistake on line 3", "\"liner\" is no allreduce algorithm: use"]),
    ] {
        let outcome = with_tables([&table, second]);
        assert!(!outcome.assert_stderr_has(&words).status.success(), "{outcome}");
    }
}
