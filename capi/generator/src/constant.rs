//! The rows of `constants.txt`.

use crate::{Result, for_each_row};

/// Constants of one C type.
pub struct Section {
    pub c_type: String,
    pub heading: Option<String>,
    pub constants: Vec<Constant>,
}

pub struct Constant {
    pub name: String,
    pub standard: Option<String>,
    pub mpich: Option<String>,
}

impl Section {
    pub fn parse_all(text: &str) -> Result<Vec<Self>> {
        let mut sections = Vec::new();
        for_each_row(text, |row| {
            if let Some((c_type, heading)) = row.strip_prefix('[').and_then(|r| r.split_once(']')) {
                let heading = (!heading.is_empty()).then(|| heading.trim().into());
                sections.push(Self { c_type: c_type.into(), heading, constants: Vec::new() });
            } else {
                let section = sections.last_mut().ok_or("a C type in brackets must come first")?;
                section.constants.push(Constant::parse(row)?);
            }
            Ok(())
        })?;
        Ok(sections)
    }
}

impl Constant {
    fn parse(row: &str) -> Result<Self> {
        let words: Vec<&str> = row.split_whitespace().collect();
        let [name, standard, mpich] = words[..] else {
            return Err("a constant has a name and two values".into());
        };
        let value = |text: &str| (text != "-").then(|| text.into());
        Ok(Self { name: name.into(), standard: value(standard), mpich: value(mpich) })
    }
}
