//! The rows of `constants.txt`.

use crate::{Result, for_each_row};

/// The ABIs, in the order of the table's columns.
pub const ABIS: [&str; 3] = ["standard", "mpich", "openmpi"];

/// Constants of one C type.
pub struct Section {
    pub c_type: String,
    pub heading: Option<String>,
    pub constants: Vec<Constant>,
}

pub struct Constant {
    pub name: String,
    /// In the order of [`ABIS`].
    pub values: [Value; ABIS.len()],
}

#[derive(Clone, PartialEq, Eq)]
pub enum Value {
    Absent,
    Number(String),
    /// The address of the library's `symbol`, which Fortran knows as `number`.
    Object {
        symbol: String,
        number: String,
    },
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
        let [name, standard, mpich, openmpi] = words[..] else {
            return Err("a constant has a name and three values".into());
        };
        let values = [Value::parse(standard)?, Value::parse(mpich)?, Value::parse(openmpi)?];
        Ok(Self { name: name.into(), values })
    }

    /// The constant's value in the standard ABI, if it has one there.
    pub fn standard(&self) -> Option<&str> {
        if let Value::Number(number) = &self.values[0] { Some(number) } else { None }
    }
}

impl Value {
    /// The value as a Fortran integer.
    pub fn in_fortran(&self) -> Option<i32> {
        let (Self::Number(text) | Self::Object { number: text, .. }) = self else { return None };
        match text.strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16).ok().map(u32::cast_signed),
            None => text.parse().ok(),
        }
    }

    fn parse(text: &str) -> Result<Self> {
        let Some(object) = text.strip_prefix('&') else {
            return Ok(if text == "-" { Self::Absent } else { Self::Number(text.into()) });
        };
        let (symbol, number) = object.split_once('=').ok_or("an object is `&SYMBOL=NUMBER`")?;
        Ok(Self::Object { symbol: symbol.into(), number: number.into() })
    }
}
