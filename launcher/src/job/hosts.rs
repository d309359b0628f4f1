//! Lists of hosts, as people write them in files and on command lines.

use std::collections::HashMap;
use std::net::Ipv6Addr;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::TextFile;
use super::allocation::expand_names;

const MAX_NAME_BYTES: usize = 255;
pub(super) const MAX_SLOTS: u32 = 1 << 20;
/// The keys of Hydra's and Intel MPI's host files that weft ignores, each with what to use instead.
const IGNORED_KEYS: [[&str; 2]; 2] =
    [["binding=", "use --bind-to or a rank file"], ["ifhn=", "use -iface"]];

/// Hosts in the order in which they are filled. A name may come more than once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hosts(pub(super) Vec<HostEntry>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct HostEntry {
    pub name: String,
    pub slots: u32,
    /// The most ranks that the host may have in all.
    pub max_slots: Option<u32>,
}

impl HostEntry {
    pub fn new(name: String, slots: u32) -> Self {
        Self { name, slots, max_slots: None }
    }
}

impl Hosts {
    /// Reads a host file. An error names the file, and the line if one is at fault.
    pub fn read(path: &Path) -> Result<Self, String> {
        Ok(Self::read_with_ignored_keys(path)?.0)
    }

    /// As [`read`](Self::read). Also returns the keys in the file that have no effect, each with the remedy.
    pub fn read_with_ignored_keys(path: &Path) -> Result<(Self, Vec<[&'static str; 2]>), String> {
        let file = TextFile::read("host file", path)?;
        let words = || file.lines().flat_map(|(_, line)| line.split_whitespace());
        let is_used = |[key, _]: &[&str; 2]| words().any(|word| word.starts_with(key));
        let ignored = IGNORED_KEYS.into_iter().filter(is_used).collect();
        Ok((Self::from_file(&file, str::parse)?, ignored))
    }

    pub(super) fn from_file(
        file: &TextFile,
        parse: fn(&str) -> Result<HostEntry, String>,
    ) -> Result<Self, String> {
        let entries =
            file.lines().map(|(number, line)| parse(line).map_err(|it| file.mistake(number, it)));
        let entries = entries.collect::<Result<Vec<_>, _>>()?;
        if entries.is_empty() { Err(file.error("names no host")) } else { Ok(Self(entries)) }
    }

    /// Reads SLURM's kind of list, such as `a[01-04],b`.
    pub fn from_ranges(list: &str) -> Result<Self, String> {
        let names = expand_names(list).ok_or("write names and ranges, such as a[01-04],b")?;
        Ok(Self(names.into_iter().map(|name| HostEntry::new(name, 1)).collect()))
    }

    /// Gives each host that has one slot here, and no other entry, the slots that it has in `file`.
    #[must_use]
    pub fn with_slots_of(self, file: &Self) -> Self {
        let (own, filed) = (self.by_name(), file.by_name());
        let entries = self.0.iter().flat_map(|entry| {
            let is_bare = entry.slots == 1 && own[&*entry.name].len() == 1;
            filed.get(&*entry.name).filter(|_| is_bare).cloned().unwrap_or(vec![entry])
        });
        Self(entries.cloned().collect())
    }

    fn by_name(&self) -> HashMap<&str, Vec<&HostEntry>> {
        let mut entries = HashMap::<_, Vec<_>>::new();
        self.0.iter().for_each(|entry| entries.entry(&*entry.name).or_default().push(entry));
        entries
    }

    /// Adds `more` at the end.
    #[must_use]
    pub fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }
}

/// Reads a list such as `a:2,b`.
impl FromStr for Hosts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let items = text.split(',').filter(|item| !item.trim().is_empty());
        let entries = items.map(str::parse).collect::<Result<Vec<_>, _>>()?;
        if entries.is_empty() { Err("the list names no host".into()) } else { Ok(Self(entries)) }
    }
}

/// Reads `name[:slots] [slots=N] [max_slots=N] [user=NAME]`.
impl FromStr for HostEntry {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let counts = |word: &&str| !IGNORED_KEYS.iter().any(|[key, _]| word.starts_with(key));
        let line = Vec::from_iter(line.split_whitespace().filter(counts)).join(" ");
        let (address, line) =
            split_ipv6(&line).map_or((None, &*line), |(it, rest)| (Some(it), rest));
        let spaced = line.replace('=', " = ").replace(':', " : ");
        let mut words = spaced.split_whitespace();
        let mut name =
            checked_name(address.as_deref().or_else(|| words.next()).unwrap_or_default())?;
        let (mut slots, mut max_slots) = (None, None);
        while let Some(key) = words.next() {
            let field = match &*key.to_ascii_lowercase() {
                ":" | "slots" | "slot" | "cpu" | "count" => &mut slots,
                "max_slots" | "max-slots" | "slots_max" | "slots-max" => &mut max_slots,
                "user" | "username" if words.next() == Some("=") => {
                    name = checked_name(&format!("{}@{name}", words.next().unwrap_or("-")))?;
                    continue;
                }
                _ => {
                    return Err(format!(
                        "{key:.40?} is not known: write one host, then slots=N or max_slots=N"
                    ));
                }
            };
            let value = if key == ":" || words.next() == Some("=") { words.next() } else { None };
            let count =
                value.and_then(|it| it.parse().ok()).filter(|it| (1..=MAX_SLOTS).contains(it));
            let wrong = || {
                format!("{key:?} needs a number from 1 to {MAX_SLOTS}, as in {name}:4 or slots=4")
            };
            *field = Some(count.ok_or_else(wrong)?);
        }
        if slots.zip(max_slots).is_some_and(|(slots, most)| slots > most) {
            return Err(format!("{name} has more slots than its max_slots"));
        }
        Ok(Self { name, slots: slots.or(max_slots).unwrap_or(1), max_slots })
    }
}

/// If `line` starts with an IPv6 address, perhaps in brackets or after `user@`, splits that from the rest.
fn split_ipv6(line: &str) -> Option<(String, &str)> {
    let word = line.split(' ').next()?;
    let (user, host) = word.split_at(word.find('@').map_or(0, |at| at + 1));
    let (address, len) = match host.strip_prefix('[') {
        Some(inside) => inside.split_once(']').map(|(address, _)| (address, address.len() + 2))?,
        None => (host, host.len()),
    };
    let address: Ipv6Addr = address.parse().ok()?;
    Some((format!("{user}{address}"), &line[user.len() + len..]))
}

/// Checks a host's name. No name that passes has a special meaning to a shell, `ssh` or `srun`.
pub(super) fn checked_name(name: &str) -> Result<String, String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte);
    let (user, host) = name.rsplit_once('@').unwrap_or(("", name));
    if (1..=MAX_NAME_BYTES).contains(&name.len())
        && user.bytes().all(is_plain)
        && (host.bytes().all(is_plain) || host.parse::<Ipv6Addr>().is_ok())
        && !name.starts_with('-')
    {
        return Ok(name.into());
    }
    let name: String = name.chars().take(60).collect();
    Err(format!(
        "{name:?} is not a host's name: use letters, digits, `.`, `_` and, after the first, `-`"
    ))
}

#[cfg(test)]
mod tests {
    use weft_transport::sim::seeds;

    use super::*;

    fn read(bytes: &[u8]) -> Result<Vec<(String, u32, Option<u32>)>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Ok(Hosts::read(file.path())?
            .0
            .into_iter()
            .map(|it| (it.name, it.slots, it.max_slots))
            .collect())
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let clean = read(b"a slots=2\nb:3\na\nc max_slots=4\nd slots=1 max_slots=2\n").unwrap();
        let slots: Vec<_> =
            clean.iter().map(|(name, slots, most)| (&**name, *slots, *most)).collect();
        assert_eq!(
            slots,
            [("a", 2, None), ("b", 3, None), ("a", 1, None), ("c", 4, Some(4)), ("d", 1, Some(2))]
        );

        let typed = "\u{feff}# our cluster\r\n\r\n  a\tSlots = 2 # big\r\nb : 3\r\na#\r\n\t\r\n\
                     c\u{a0}max-slots =4\r\nd max_slots= 2 slots=1";
        assert_eq!(read(typed.as_bytes()).unwrap(), clean);
        assert_eq!(
            read(&Vec::from_iter(typed.encode_utf16().flat_map(u16::to_le_bytes))).unwrap(),
            clean
        );
        assert_eq!(read(typed.replace('\n', "").as_bytes()).unwrap(), clean);
        assert_eq!(read(b"a:2 # caf\xe9\n").unwrap(), clean[..1]);
        assert_eq!(read(b"a:2 user=me\n").unwrap(), [("me@a".into(), 2, None)]);
    }

    #[test]
    fn an_ipv6_address_needs_brackets_only_before_a_count() {
        let hosts = read(b"fd00::1:2\n[FD00::0:1]:2\nme@[::1] slots=3\nfd00::3 user=me\n").unwrap();
        let hosts = Vec::from_iter(hosts.iter().map(|(name, slots, _)| (&**name, *slots)));
        assert_eq!(hosts, [("fd00::1:2", 1), ("fd00::1", 2), ("me@::1", 3), ("me@fd00::3", 1)]);
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (line, words) in [
            ("b slots=two", "needs a number"),
            ("b:0", "needs a number"),
            ("b slots", "needs a number"),
            ("b:99999999999", "needs a number"),
            ("b c", "\"c\" is not known"),
            ("b slots=3 max_slots=2", "more slots than"),
            ("-oProxyCommand=x", "is not a host's name"),
            ("$(b)", "is not a host's name"),
        ] {
            let error = read(format!("a\n\n{line}\n").as_bytes()).unwrap_err();
            assert!(error.contains("line 3") && error.contains(words), "{line}: {error}");
        }
        assert!(read(b"# nothing\n").unwrap_err().ends_with("names no host"));
        assert!(Hosts::read("/dev/zero".as_ref()).unwrap_err().contains("16 MiB"));
    }

    #[test]
    fn garbage_is_an_error_or_a_list_of_plain_names() {
        let pieces = [
            "a",
            "b1",
            " ",
            "\n",
            ",",
            ":",
            "=",
            "slots",
            "max_slots",
            "7",
            "0",
            "-",
            "#",
            "é",
            "\0",
            "'",
        ];
        let mut accepted = 0;
        for seed in seeds(5000) {
            let mut random = fastrand::Rng::with_seed(seed);
            let text: String =
                (0..random.usize(..8)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            for entry in
                [Hosts::from_file(&TextFile::new(String::new(), &text), str::parse), text.parse()]
                    .into_iter()
                    .flatten()
                    .flat_map(|it| it.0)
            {
                let is_plain = entry.name.starts_with(char::is_alphanumeric)
                    || entry.name.starts_with('_')
                    || entry.name.parse::<Ipv6Addr>().is_ok();
                assert!(
                    is_plain && entry.name.is_ascii() && entry.slots > 0,
                    "seed {seed}: {text:?}"
                );
                accepted += 1;
            }
        }
        assert!(accepted > 100);
    }
}
