//! Decides what becomes of a mistake that `WEFT_CHECK` has found: an error, one warning, or nothing.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;
use weft_core::{Class, Error, Rank, Result, error};
use weft_process::{CallStack, Caller};
use weft_settings::{OnFinding, Settings, TextFile};

use crate::calls;

/// The kinds of finding, as a file of suppressions names them.
const KINDS: [(&str, Class); 4] = [
    ("type", Class::Type),
    ("buffer", Class::Buffer),
    ("collective", Class::NotSame),
    ("leftover", Class::Pending),
];

/// A rank's rules for findings, and those that it has told already.
pub struct Findings {
    rank: Rank,
    warns: bool,
    /// The class of finding, or `None` for any, and the text that one of its callers must have.
    suppressions: Vec<(Option<Class>, String)>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    numbers: HashMap<(&'static str, CallStack), Site>,
    /// By [`Site`]. Only a finding has the callers resolved.
    sites: Vec<(&'static str, CallStack, Option<Vec<Caller>>)>,
    told: HashSet<(&'static str, &'static str, Option<Place>)>,
}

/// A source line, or without one an address.
type Place = std::result::Result<String, usize>;

/// A call of the program's, with the calls that led to it.
pub type Site = u32;

fn parse(file: &TextFile) -> std::result::Result<Vec<(Option<Class>, String)>, String> {
    let rule = |(number, line): (usize, &str)| {
        let (kind, text) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let class = KINDS.iter().find(|it| it.0.eq_ignore_ascii_case(kind)).map(|it| it.1);
        if class.is_none() && !kind.eq_ignore_ascii_case("any") {
            let kinds = KINDS.map(|it| it.0).join(", ");
            Err(file.mistake(number, format_args!("{kind:?} is no kind: use {kinds} or any")))
        } else if text.is_empty() {
            Err(file.mistake(number, "after the kind, name a library, a function or a source file"))
        } else {
            Ok((class, text.trim().trim_matches(['"', '\'']).into()))
        }
    };
    file.lines().map(rule).collect()
}

impl Findings {
    pub(crate) fn new(rank: Rank, settings: &Settings) -> Result<Self> {
        let read = || settings.suppressions.file("file of suppressions")?.map(parse).transpose();
        let rules =
            if settings.check { read().map_err(|why| error!(Other, "{why}"))? } else { None };
        let (warns, suppressions) =
            (settings.finding == OnFinding::Warn, rules.unwrap_or_default());
        Ok(Self { rank, warns, suppressions, state: Mutex::default() })
    }

    /// Whether some findings are not errors.
    pub fn is_lenient(&self) -> bool {
        self.warns || !self.suppressions.is_empty()
    }

    /// The call that this thread is in.
    pub fn site(&self) -> Site {
        let State { numbers, sites, .. } = &mut *self.state.lock();
        *numbers.entry((calls::current(), CallStack::here())).or_insert_with_key(|(call, stack)| {
            sites.push((call, stack.clone(), None));
            sites.len() as Site - 1
        })
    }

    /// Fails with `finding`, which is of the call that this thread is in, unless the program is to go on.
    pub fn judge(&self, finding: Error) -> Result<()> {
        if self.is_lenient() { self.judge_at(self.site(), finding) } else { Err(finding) }
    }

    /// As [`judge`](Self::judge), for an earlier call.
    pub fn judge_at(&self, site: Site, finding: Error) -> Result<()> {
        let State { sites, told, .. } = &mut *self.state.lock();
        let (call, stack, callers) = &mut sites[site as usize];
        let (callers, text) = (callers.get_or_insert_with(|| stack.callers()), finding.to_string());
        let has = |part: &str| {
            let names = callers
                .iter()
                .flat_map(|it| [&it.object, &it.function].into_iter().chain(&it.line));
            names.chain([&text]).any(|it| it.contains(part))
        };
        let applies = |class: &Option<Class>| class.is_none_or(|it| it == finding.class());
        if self.suppressions.iter().any(|(class, part)| applies(class) && has(part)) {
            return Ok(());
        } else if !self.warns {
            return Err(finding);
        }
        let caller = called_from(callers);
        // An optimizer may make several calls of one line.
        let place = callers.first().map(|it| it.line.clone().ok_or(it.address));
        if told.insert((finding.class().name(), call, place)) {
            weft_process::say(format_args!("warning: {}{caller}", finding.at(self.rank, call)));
        }
        Ok(())
    }

    /// A line, with the break before it, that says where the program has made a call.
    pub fn origin_of(&self, site: Site) -> String {
        called_from(&self.state.lock().sites[site as usize].1.callers())
    }
}

fn called_from(callers: &[Caller]) -> String {
    callers.first().map(|it| format!("\n  called from {it}")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suppressions_are_read_as_people_type_them() {
        let read = |text| parse(&TextFile::new("the file".into(), text));
        assert_eq!(
            read("\u{feff}# libraries\r\nType\tlibadios2  # its own\r\n\r\n any \"tag 7\"\r\n"),
            Ok(vec![(Some(Class::Type), "libadios2".into()), (None, "tag 7".into())])
        );
        assert!(read("\ntypes libadios2").unwrap_err().contains("line 2: \"types\" is no kind"));
        assert!(read("type").unwrap_err().contains("name a library"));
    }
}
