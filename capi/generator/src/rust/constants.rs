//! The constants, as a trait that both ABIs implement.

use crate::Table;
use crate::constant::{Constant, Section};

/// The trait `Constants`, and its implementations for `Standard` and `Mpich`.
pub fn all(table: &Table) -> String {
    let declarations: String = constants(table)
        .map(|(section, c)| format!("    /// `{}`\n    {};\n", c.name, declaration(section, c)))
        .collect();
    format!(
        "/// An ABI's value for each constant. Handles and addresses are plain words.\n\
         pub trait Constants {{\n    \
         /// Every constant that the ABI has.\n    \
         const ALL: &[Constant];\n{declarations}}}\n{}{}",
        implementation(table, "Standard", |constant| constant.standard.as_deref()),
        implementation(table, "Mpich", |constant| constant.mpich.as_deref()),
    )
}

fn implementation(table: &Table, abi: &str, value_of: fn(&Constant) -> Option<&str>) -> String {
    let (mut definitions, mut list) = (String::new(), String::new());
    for (section @ Section { c_type, .. }, constant @ Constant { name, .. }) in constants(table) {
        let value = value_of(constant).map(|value| {
            list += &format!(
                "        Constant {{ name: {name:?}, c_type: {c_type:?}, value: {value} }},\n"
            );
            literal(value, rust_type(c_type))
        });
        let value = match value {
            None => "None".into(),
            Some(value) if is_optional(constant) => format!("Some({value})"),
            Some(value) => value,
        };
        definitions += &format!("    {} = {value};\n", declaration(section, constant));
    }
    format!(
        "\nimpl Constants for {abi} {{\n{definitions}    \
         const ALL: &[Constant] = &[\n{list}    ];\n}}\n"
    )
}

fn constants(table: &Table) -> impl Iterator<Item = (&Section, &Constant)> {
    let sections = table.sections.iter();
    sections.flat_map(|section| section.constants.iter().map(move |constant| (section, constant)))
}

/// The Rust name lacks `MPI_`, and is spelt so that it does not start with a digit.
fn declaration(section: &Section, constant: &Constant) -> String {
    let name = constant.name.replace("MPI_2", "MPI_TWO_").replacen("MPI_", "", 1);
    match rust_type(&section.c_type) {
        plain if is_optional(constant) => format!("const {name}: Option<{plain}>"),
        plain => format!("const {name}: {plain}"),
    }
}

fn is_optional(constant: &Constant) -> bool {
    constant.standard.is_none() || constant.mpich.is_none()
}

fn rust_type(c_type: &str) -> &'static str {
    match c_type {
        "MPI_Offset" => "i64",
        _ if c_type == "int" || c_type.starts_with("enum ") => "c_int",
        _ => "usize",
    }
}

fn literal(value: &str, rust_type: &str) -> String {
    if rust_type == "usize" && value.starts_with('-') {
        format!("({value}_isize).cast_unsigned()")
    } else {
        value.into()
    }
}
