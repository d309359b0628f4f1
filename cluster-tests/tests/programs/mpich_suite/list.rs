//! The suite's lists of tests. A line is a folder, or a program with its ranks and options.

use std::fs;
use std::path::Path;

/// The list that names a folder's folders, and its ordinary tests.
pub const MAIN: &str = "testlist";

/// One run of a program.
#[derive(Debug)]
pub struct Entry {
    /// From the suite's root, as `coll/bcast2`.
    pub program: String,
    pub ranks: usize,
    options: Vec<(String, String)>,
}

impl Entry {
    /// The values of the options called `name`, in order.
    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.options.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn folder(&self) -> Option<&Path> {
        Path::new(&self.program).parent()
    }

    /// Whether the job must end with an error.
    pub fn must_fail(&self) -> bool {
        self.values("resultTest").any(|it| it == "TestStatus" || it == "TestErrFatal")
    }
}

/// The words of each line of the file at `path`.
fn lines(path: &Path) -> Vec<Vec<String>> {
    let text = fs::read_to_string(path).unwrap_or_default();
    let words = |line: &str| {
        let line = line.split('#').next().unwrap_or_default();
        Vec::from_iter(line.split_whitespace().map(String::from))
    };
    Vec::from_iter(text.lines().map(words).filter(|words| !words.is_empty()))
}

/// The entries of the file called `list` in `folder`.
pub fn all_in(root: &Path, folder: &Path, list: &str) -> Vec<Entry> {
    let is_folder = |words: &Vec<String>| root.join(folder).join(&words[0]).is_dir();
    let entry = |words: Vec<String>| {
        let options = words.iter().skip(2).filter_map(|it| it.split_once('='));
        Entry {
            program: folder.join(&words[0]).display().to_string(),
            ranks: words.get(1).map_or(2, |it| it.parse().expect("a number of ranks")),
            options: options.map(|(key, value)| (key.into(), value.into())).collect(),
        }
    };
    lines(&root.join(folder).join(list))
        .into_iter()
        .filter(|it| !is_folder(it))
        .map(entry)
        .collect()
}

/// The entries of the files called `list`, in `folder` and below. Those that the suite marks as needing more than
/// the standard are left out, as its own driver does for another MPI.
pub fn entries(root: &Path, folder: &Path, list: &str) -> Vec<Entry> {
    let mut here = all_in(root, folder, list);
    here.retain(|it| !it.values("strict").any(|it| it.eq_ignore_ascii_case("false")));
    let below =
        lines(&root.join(folder).join(MAIN)).into_iter().map(|words| folder.join(&words[0]));
    here.extend(below.filter(|it| root.join(it).is_dir()).flat_map(|it| entries(root, &it, list)));
    here
}
