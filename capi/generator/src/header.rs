//! Writes `mpi.h`, which has the standard ABI.

use crate::Table;
use crate::constant::Section;
use crate::function::{Chapter, Function};

/// The text of `mpi.h`.
pub fn text(table: &Table) -> String {
    let constants: String = table.sections.iter().map(constants).collect();
    let functions: String = table.chapters.iter().map(prototypes).collect();
    let template = &table.header_template;
    template.replace("\n@CONSTANTS@", &constants).replace("\n@FUNCTIONS@", &functions)
}

fn constants(section: &Section) -> String {
    let heading = section.heading.as_ref().map(|heading| format!("\n/* {heading} */\n"));
    let rows = section.constants.iter().filter_map(|c| Some((&c.name, c.standard()?)));
    let c_type = &section.c_type;
    let definitions = if let Some(name) = c_type.strip_prefix("enum ") {
        let members: Vec<_> = rows.map(|(name, value)| format!("    {name} = {value}")).collect();
        format!("typedef {c_type} {{\n{}\n}} {name};\n", members.join(",\n"))
    } else {
        rows.map(|(name, value)| match c_type.as_str() {
            "int" if value.starts_with('-') => format!("#define {name} ({value})\n"),
            "int" => format!("#define {name} {value}\n"),
            _ => format!("#define {name} (({c_type}){value})\n"),
        })
        .collect()
    };
    heading.unwrap_or_default() + &definitions
}

fn prototypes(chapter: &Chapter) -> String {
    let title = chapter.title();
    let list = |prefix| chapter.functions.iter().map(|f| prototype(f, prefix) + "\n").collect();
    let (plain, profiling): (String, String) = (list(""), list("P"));
    format!("\n/* Functions: {title} */\n{plain}\n{profiling}")
}

pub(crate) fn prototype(function: &Function, prefix: &str) -> String {
    let mut parameters: Vec<_> = function.declarations().map(ToString::to_string).collect();
    parameters.extend(function.is_variadic.then(|| "...".into()));
    let parameters = if parameters.is_empty() { "void".into() } else { parameters.join(", ") };
    format!("{} {prefix}{}({parameters});", function.return_type(), function.name)
}
