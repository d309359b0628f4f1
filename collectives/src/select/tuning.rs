//! A tuning table: the rules that `weft tune` writes, a user may edit, and `WEFT_TUNING` loads.
//!
//! ```text
//! version 1
//! shape hosts=3..5 ranks_per_host=96..160 placement=hosts
//! allreduce 2KiB..32KiB recursive_doubling   # a comment
//! ```

use std::fmt;

use weft_settings::{TextFile, parse_size};

use super::table::OPERATIONS;
use super::{Operation, Placement, find};
use crate::groups::Groups;
use crate::team::Team;

const PLACEMENTS: [(&str, Placement); 4] = [
    ("flat", Placement::Flat),
    ("hosts", Placement::Hosts),
    ("host_parts", Placement::HostParts),
    ("oversubscribed", Placement::Oversubscribed),
];

/// The rules of a tuning table. It prints in a canonical form, with no comments.
#[derive(Debug, PartialEq, Eq)]
pub struct Tuning(Vec<(Shapes, Vec<TunedRule>)>);

/// How the ranks of a communicator lie on the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// How many hosts have ranks.
    pub hosts: usize,
    /// The mean number of ranks on a host, rounded up.
    pub ranks_per_host: usize,
    placement: Placement,
}

/// The shapes that some rules apply to. It prints as a `shape` line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shapes {
    hosts: Bounds,
    ranks_per_host: Bounds,
    placement: Option<Placement>,
}

/// An algorithm, and the sizes at which it is used. It prints as a line of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TunedRule {
    /// An index of [`Operation::ALL`].
    pub operation: usize,
    /// The size of the whole operation on one rank.
    pub bytes: Bounds,
    /// An index of the operation's algorithms.
    pub algorithm: usize,
}

/// The least number and the greatest, which are both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds(pub usize, pub usize);

impl Tuning {
    /// The version of the format.
    pub const VERSION: u32 = 1;

    /// Reads a table, or several that were joined into one file.
    pub fn parse(file: &TextFile) -> Result<Self, String> {
        let (mut tuning, mut has_version) = (Self(Vec::new()), false);
        for (number, line) in file.lines() {
            let added = tuning.add(&line.to_ascii_lowercase(), &mut has_version);
            added.map_err(|why| file.mistake(number, why))?;
        }
        has_version.then_some(tuning).ok_or_else(|| file.error("is empty: run `weft tune`"))
    }

    fn add(&mut self, line: &str, has_version: &mut bool) -> Result<(), String> {
        if line.contains(['\0', '\u{fffd}']) {
            return Err("it is not text in UTF-8: save the file as that".into());
        }
        let (first, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let (rest, version) = (rest.trim(), Self::VERSION);
        match (first, self.0.last_mut()) {
            ("version", _) if rest.parse() == Ok(version) => *has_version = true,
            ("version", _) => {
                return Err(format!(
                    "this weft reads version {version}, not {rest:?}: run `weft tune` again"
                ));
            }
            _ if !*has_version => {
                return Err(format!(
                    "a table starts with `version {version}`, and a comment starts with #"
                ));
            }
            ("shape", _) => self.0.push((Shapes::parse(rest)?, Vec::new())),
            (_, Some((_, rules))) => rules.push(TunedRule::parse(first, rest)?),
            (_, None) => {
                return Err("put a line such as `shape hosts=2..4` before the rules".into());
            }
        }
        Ok(())
    }

    /// A checksum of the rules, which comments and spelling do not change.
    pub fn checksum(&self) -> u32 {
        crc32fast::hash(self.to_string().as_bytes())
    }

    /// Each `shape` line, with the rules under it.
    pub fn sections(&self) -> &[(Shapes, Vec<TunedRule>)] {
        &self.0
    }

    /// The first section that applies to `team`.
    pub(crate) fn section_for(&self, team: &Team) -> Option<usize> {
        let shape = Shape::of(team)?;
        self.0.iter().position(|(shapes, _)| shapes.contains(shape))
    }
}

impl Shape {
    /// The shape of a team's local group. A group that spans jobs has none, so no table applies to it, and
    /// jobs that connect may have different tables.
    pub fn of(team: &Team) -> Option<Self> {
        let (members, subgroup) = (team.members(), team.subgroup());
        let locality = &team.coll_config.locality;
        if !locality.is_of_this_job(members.highest()?) || subgroup.size < members.len() as usize {
            return None;
        }
        let hosts = Groups::by_host(members, locality.hosts()).count() as usize;
        let ranks_per_host = subgroup.size.div_ceil(hosts);
        // A table needs no word for one rank on each host, since the counts show it.
        let placement = match subgroup.placement {
            Placement::OnePerHost => Placement::Flat,
            other => other,
        };
        Some(Self { hosts, ranks_per_host, placement })
    }

    /// The shapes that have the same placement, and counts within a quarter of this one's.
    pub fn and_alike(self) -> Shapes {
        let near = |count: usize| Bounds(count - count / 4, count + count / 4);
        let (hosts, ranks_per_host) = (near(self.hosts), near(self.ranks_per_host));
        Shapes { hosts, ranks_per_host, placement: Some(self.placement) }
    }
}

impl Shapes {
    fn parse(text: &str) -> Result<Self, String> {
        let mut shapes = Self { hosts: Bounds::ANY, ranks_per_host: Bounds::ANY, placement: None };
        // A value lasts until the word before the next `=`, so it may hold spaces.
        let (mut rest, mut seen) = (text, Vec::new());
        while !rest.is_empty() {
            let no_value = || format!("{rest:?} has no value: write it as in `hosts=2..4`");
            let (key, after) = rest.split_once('=').ok_or_else(no_value)?;
            let end = after.split_once('=').map_or(after.len(), |(before, _)| {
                before.trim_end().rfind([' ', '\t', ',']).unwrap_or(0)
            });
            let value = after[..end].trim_matches([' ', '\t', ',']);
            let counts = || {
                let count = |text: &str| text.parse().ok();
                Bounds::parse(value, count, "counts, such as 4, 2..8 or 16..")
            };
            let (key, keys) = (key.trim(), ["hosts", "ranks_per_host", "placement"]);
            let at = find(key, &keys, "part of a shape")?;
            match at {
                _ if seen.contains(&at) => return Err(format!("{key} is given twice: keep one")),
                0 => shapes.hosts = counts()?,
                1 => shapes.ranks_per_host = counts()?,
                _ => {
                    let found = find(value, &PLACEMENTS.map(|(name, _)| name), "placement")?;
                    shapes.placement = Some(PLACEMENTS[found].1);
                }
            }
            seen.push(at);
            rest = after[end..].trim_start_matches([' ', '\t', ',']);
        }
        Ok(shapes)
    }

    fn contains(&self, shape: Shape) -> bool {
        self.hosts.contains(shape.hosts)
            && self.ranks_per_host.contains(shape.ranks_per_host)
            && self.placement.is_none_or(|placement| placement == shape.placement)
    }
}

impl TunedRule {
    fn parse(name: &str, rest: &str) -> Result<Self, String> {
        let operation = Operation::named(name)?;
        let (sizes, algorithm) = rest.rsplit_once(char::is_whitespace).unwrap_or(("", rest));
        let algorithm = OPERATIONS[operation].algorithm_named(algorithm)?;
        let size = |text: &str| parse_size(text)?.try_into().ok();
        let bytes = match sizes.trim() {
            "" => Bounds::ANY,
            sizes => Bounds::parse(sizes, size, "sizes, such as 0..512, 8KiB..1MiB or 4MiB..")?,
        };
        Ok(Self { operation, bytes, algorithm })
    }
}

impl Bounds {
    /// Every number.
    pub const ANY: Self = Self(0, usize::MAX);

    fn parse(
        text: &str,
        number: impl Fn(&str) -> Option<usize>,
        what: &str,
    ) -> Result<Self, String> {
        let end = |text: &str, open| if text.is_empty() { Some(open) } else { number(text) };
        let ends = match text.split_once("..") {
            // Otherwise `1...5K` would end at half a KiB.
            Some(_) if text.contains("...") => None,
            Some((least, most)) => end(least.trim(), 0).zip(end(most.trim(), usize::MAX)),
            None => number(text).map(|only| (only, only)),
        };
        match ends {
            None => Err(format!("{text:?} is not a range: use {what}")),
            Some((least, most)) if least > most => {
                Err(format!("{text:?} runs backward: put the smaller end first"))
            }
            Some((least, most)) => Ok(Self(least, most)),
        }
    }

    pub(crate) fn contains(self, number: usize) -> bool {
        (self.0..=self.1).contains(&number)
    }

    fn text(self, number: impl Fn(usize) -> String) -> String {
        match self {
            Self(least, usize::MAX) => format!("{}..", number(least)),
            Self(least, most) if least == most => number(least),
            Self(least, most) => format!("{}..{}", number(least), number(most)),
        }
    }
}

/// A size as a table writes it: exactly, in the largest unit that divides it.
pub fn size_text(bytes: usize) -> String {
    let divides = |&(bits, _): &(u32, &str)| bytes > 0 && bytes.trailing_zeros() >= bits;
    let unit = [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(divides);
    unit.map_or_else(|| bytes.to_string(), |(bits, unit)| format!("{}{unit}", bytes >> bits))
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "version {}", Self::VERSION)?;
        self.0.iter().try_for_each(|(shapes, rules)| {
            writeln!(f, "{shapes}")?;
            rules.iter().try_for_each(|rule| writeln!(f, "{rule}"))
        })
    }
}

impl fmt::Display for Shapes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("shape")?;
        for (key, bounds) in [("hosts", self.hosts), ("ranks_per_host", self.ranks_per_host)] {
            if bounds != Bounds::ANY {
                write!(f, " {key}={}", bounds.text(|count| count.to_string()))?;
            }
        }
        let placement = PLACEMENTS.iter().find(|(_, it)| Some(*it) == self.placement);
        placement.map_or(Ok(()), |(name, _)| write!(f, " placement={name}"))
    }
}

impl fmt::Display for TunedRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Operation { name, algorithms, .. } = OPERATIONS[self.operation];
        let sizes = if self.bytes == Bounds::ANY { "".into() } else { self.bytes.text(size_text) };
        write!(f, "{name:<15} {sizes:<15} {}", algorithms[self.algorithm])
    }
}

#[cfg(test)]
mod tests;
