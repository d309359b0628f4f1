//! The message sizes of a sweep, as a user writes them.

use std::iter::successors;
use std::str::FromStr;

const LARGEST: usize = 1 << 30;

/// Sizes in bytes, in the order given.
#[derive(Clone, Debug)]
pub struct Sizes(Vec<usize>);

impl Sizes {
    /// `first`, twice that and so on, and then `last` itself.
    pub fn doubling(first: usize, last: usize) -> Self {
        let next = |&size: &usize| (size < last).then(|| (2 * size).clamp(1, last));
        Self(successors(Some(first), next).collect())
    }
}

impl FromStr for Sizes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut sizes = Vec::new();
        for item in text.split(',') {
            let (first, last) = item.split_once("..").unwrap_or((item, item));
            let (first, last) = (parse_size(first)?, parse_size(last)?);
            if first > last {
                return Err(format!("{item:?} runs backward: put the smaller size first"));
            }
            sizes.extend(Self::doubling(first, last).0);
        }
        Ok(Self(sizes))
    }
}

impl From<Sizes> for Vec<usize> {
    fn from(sizes: Sizes) -> Self {
        sizes.0
    }
}

pub fn parse_size(text: &str) -> Result<usize, String> {
    match weft_settings::parse_size(text) {
        Some(bytes) if bytes <= LARGEST as u64 => Ok(bytes as usize),
        _ => Err(format!("{text:?} is not a size up to 1GiB: use one such as 512, 8KiB or 4M")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_ranges_expand_in_order() {
        let sizes = |text: &str| text.parse::<Sizes>().unwrap().0;
        assert_eq!(sizes("1 MiB, 8 ,1k..4KB"), [1 << 20, 8, 1024, 2048, 4096]);
        assert_eq!(sizes("0..5"), [0, 1, 2, 4, 5]);
        assert_eq!(sizes("3..12,0,1G"), [3, 6, 12, 0, 1 << 30]);
    }

    #[test]
    fn mistakes_are_named() {
        for (text, words) in [
            ("8,,16", "\"\" is not a size"),
            ("-1", "\"-1\" is not a size"),
            ("8-64", "\"8-64\" is not a size"),
            ("4M..8", "runs backward"),
            ("8..2G", "\"2G\" is not a size up to 1GiB"),
            ("99999999999999999999999", "up to 1GiB"),
        ] {
            let error = text.parse::<Sizes>().unwrap_err();
            assert!(error.contains(words), "{text}: {error}");
        }
    }
}
