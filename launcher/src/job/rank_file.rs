//! Open MPI's rank files, which give each rank its host and its CPUs.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use weft_topology::Cpus;

use super::TextFile;
use super::hosts::checked_name;

const FORM: &str = "write `rank 0=HOST slot=0-1`, or `slot=1:0-1` for cores of socket 1";

/// The host and the CPUs of each rank, from rank 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankFile(pub(crate) Vec<(RankFileHost, Cpus)>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum RankFileHost {
    Named(String),
    /// An index into the job's hosts, written `+n2`.
    Relative(usize),
}

impl RankFile {
    /// Reads a rank file. An error names the file, and the line if one is at fault.
    pub fn read(path: &Path) -> Result<Self, String> {
        Self::from_file(&TextFile::read("rank file", path)?)
    }

    /// Reads Hydra's list of each rank's host, by its index: `0,1,1,0`. A block `(FIRST,HOSTS,RANKS)` gives
    /// so many ranks to each of so many hosts. The ranks may use all CPUs.
    pub fn from_host_indices(list: &str) -> Result<Self, &'static str> {
        const ADVICE: &str =
            "give the index of each rank's host, as in 0,1,1,0, for up to 2^20 ranks";
        let number =
            |text: Option<&str>| text.and_then(|it| it.trim().parse::<u32>().ok()).ok_or(ADVICE);
        let (mut items, mut places) = (list.split(','), Vec::new());
        while let Some(item) = items.next() {
            let [first, hosts, ranks] = match item.trim().strip_prefix('(') {
                None => [number(Some(item))?, 1, 1],
                first => [
                    number(first)?,
                    number(items.next())?,
                    number(items.next().and_then(|it| it.trim().strip_suffix(')')))?,
                ],
            }
            .map(|it| it as usize);
            if hosts * ranks == 0 || hosts * ranks > (1 << 20) - places.len() {
                return Err(ADVICE);
            }
            let hosts = (first..first + hosts).flat_map(|it| std::iter::repeat_n(it, ranks));
            places.extend(hosts.map(|index| (RankFileHost::Relative(index), Cpus::all())));
        }
        Ok(Self(places))
    }

    fn from_file(file: &TextFile) -> Result<Self, String> {
        let mut places = BTreeMap::new();
        for (number, line) in file.lines() {
            let (rank, place) = parse_line(line).map_err(|why| file.mistake(number, why))?;
            if let Some((first, _)) = places.insert(rank, (number, place)) {
                return Err(file.mistake(number, format!("rank {rank} is on line {first} too")));
            }
        }
        let missing = (0..places.len().max(1)).find(|rank| !places.contains_key(rank));
        match missing {
            Some(rank) => Err(file.error(format!("has no line for rank {rank}: {FORM}"))),
            None => Ok(Self(places.into_values().map(|(_, place)| place).collect())),
        }
    }
}

fn parse_line(line: &str) -> Result<(usize, (RankFileHost, Cpus)), String> {
    let (rank, rest) = line.split_once('=').ok_or(FORM)?;
    let rank = rank.to_ascii_lowercase();
    let rank = rank.strip_prefix("rank").and_then(|it| it.trim().parse().ok()).ok_or(FORM)?;
    let (host, slot) = rest.trim().split_once(char::is_whitespace).unwrap_or((rest.trim(), ""));
    let host = match host.strip_prefix("+n").or(host.strip_prefix("+N")) {
        Some(index) => {
            RankFileHost::Relative(index.parse().map_err(|_| "write +n0 for the first host")?)
        }
        None => RankFileHost::Named(checked_name(host)?),
    };
    let is_slot = |key: &str| ["slot", "slots"].contains(&&*key.trim().to_ascii_lowercase());
    let cpus = match slot.split_once('=') {
        Some((key, list)) if is_slot(key) => Cpus::logical(list)?,
        _ if slot.is_empty() => Cpus::all(),
        _ => return Err(FORM.into()),
    };
    Ok((rank, (host, cpus)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<RankFile, String> {
        RankFile::from_file(&TextFile::new("it".into(), text))
    }

    #[test]
    fn a_file_as_people_type_it_reads_like_a_clean_one() {
        let cpus = |list| Cpus::logical(list).unwrap();
        let expected = RankFile(vec![
            (RankFileHost::Named("a".into()), cpus("1:0-2")),
            (RankFileHost::Relative(1), cpus("0,3")),
            (RankFileHost::Named("b".into()), Cpus::all()),
        ]);
        let clean = "rank 0=a slot=1:0-2\nrank 1=+n1 slot=0,3\nrank 2=b\n";
        let typed =
            "# ours\r\nRank\t1 = +n1  Slots = 0, 3\r\n\r\n rank2=b#\rrank 0=a\u{a0}slot=S1:C0 - 2";
        assert_eq!([read(clean).unwrap(), read(typed).unwrap()], [expected.clone(), expected]);
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (line, words) in [
            ("rank 0=b slot=1", "line 3: rank 0 is on line 1 too"),
            ("rank one=b slot=1", "line 3: write `rank 0=HOST"),
            ("b slots=2", "line 3: write `rank 0=HOST"),
            ("rank 1=b core=1", "line 3: write `rank 0=HOST"),
            ("rank 1=b slot=3-1", "line 3: \"3-1\" is not a list"),
            (
                &format!("rank 1=b slot={}0", "0,".repeat(40_000)),
                "line 3: a list of cores may have",
            ),
            ("rank 1=$(b) slot=1", "line 3: \"$(b)\" is not a host's name"),
            ("rank 4000000000=b slot=1", "has no line for rank 1"),
        ] {
            let error = read(&format!("rank 0=a slot=0\n\n{line}\n")).unwrap_err();
            assert!(error.contains(words), "{line}: {error}");
        }
        assert!(read("# nothing").unwrap_err().contains("has no line for rank 0"));
    }
}
