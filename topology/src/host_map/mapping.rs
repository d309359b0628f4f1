//! Reads `PMI_process_mapping`.
//!
//! ```text
//! mapping = "(vector" { "," item } ")"
//! item    = block | "[" block { "," block } "]x" times
//! block   = host | "(" first-host "," hosts "," ranks-per-host ")"
//! ```
//!
//! Numbers fit in 32 bits. Nothing is expanded, so the cost follows the length of the text, which
//! is bounded by that of a PMI line.

use super::{Block, Repeat};

pub(super) fn parse(text: &str) -> Option<Vec<Repeat>> {
    let mut text = Cursor(text);
    text.take("(")?;
    text.take("vector")?;
    text.take(",")?;
    let items = text.list(Cursor::item)?;
    text.take(")")?;
    text.0.trim().is_empty().then_some(items)
}

/// The text that is still to be read.
struct Cursor<'a>(&'a str);

impl Cursor<'_> {
    fn item(&mut self) -> Option<Repeat> {
        if self.take("[").is_none() {
            return Some((vec![self.block()?], 1));
        }
        let blocks = self.list(Self::block)?;
        self.take("]x")?;
        Some((blocks, self.number()?))
    }

    fn block(&mut self) -> Option<Block> {
        if self.take("(").is_none() {
            return Some(Block { first_host: self.number()?, hosts: 1, ranks_per_host: 1 });
        }
        let [first_host, hosts, ranks_per_host] = self.list(Self::number)?.try_into().ok()?;
        self.take(")")?;
        Some(Block { first_host, hosts, ranks_per_host })
    }

    fn list<T>(&mut self, element: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut elements = vec![element(self)?];
        while self.take(",").is_some() {
            elements.push(element(self)?);
        }
        Some(elements)
    }

    fn number(&mut self) -> Option<u32> {
        let text = self.0.trim_start();
        self.0 = text.trim_start_matches(|c: char| c.is_ascii_digit());
        text[..text.len() - self.0.len()].parse().ok()
    }

    fn take(&mut self, token: &str) -> Option<()> {
        self.0 = self.0.trim_start().strip_prefix(token)?;
        Some(())
    }
}
