//! The entries for Fortran. Each converts its arguments, with the functions of `src/fortran/`, and calls C's.

use crate::Table;
use crate::declaration::{Declaration, rust_type};
use crate::fortran::{Procedure, procedures};

/// The parameters that may give the length of an array, in order of preference.
const LENGTHS: [&str; 3] = ["max_datatypes", "incount", "count"];

/// How one argument gets from Fortran to C and back.
#[derive(Default)]
struct Conversion {
    before: String,
    argument: String,
    after: String,
}

pub fn entries(table: &Table) -> String {
    let both = |it: &Procedure| {
        let modern = match (it.has_buffer(), it.has("detached")) {
            (true, _) => with_descriptors(it),
            (_, true) => entry(it, &it.modern_export(), true),
            _ => String::new(),
        };
        entry(it, &it.plain_export(), false) + &modern
    };
    procedures(table).iter().map(both).collect()
}

/// A subroutine's entry also returns its code, which Fortran ignores.
fn entry(procedure: &Procedure, export: &str, is_modern: bool) -> String {
    let function = &procedure.function;
    let conversions =
        Vec::from_iter(function.declarations().map(|it| conversion(procedure, it, is_modern)));
    let before = String::from_iter(conversions.iter().map(|it| &*it.before));
    let arguments = Vec::from_iter(conversions.iter().map(|it| &*it.argument)).join(", ");
    let after = String::from_iter(conversions.iter().map(|it| &*it.after));
    let module = if procedure.is_varied { "varied_for_fortran::" } else { "" };
    let result = if procedure.has_ierror() { "report(returned, ierror)" } else { "returned" };
    let call = format!("entries::{module}weft_{}({arguments})", function.name);
    definition(procedure, export, &format!("{before}let returned = {call};\n{after}{result}"))
}

/// The entry for `mpi_f08`, which finds the data behind each descriptor and calls the plain entry.
fn with_descriptors(procedure: &Procedure) -> String {
    let (mut tests, mut addresses, mut steps) = (Vec::new(), String::new(), String::new());
    let declarations = Vec::from_iter(procedure.function.declarations());
    for (at, buffer) in declarations.iter().enumerate().filter(|(_, it)| it.is_buffer()) {
        let name = &buffer.name;
        let next = |count: usize| {
            Vec::from_iter(declarations[at + 1..][..count].iter().map(|it| &*it.name)).join(", ")
        };
        let with = |method: &str, others: &str| {
            format!("let ({name}, {others}) = sections.{method}({name}, {:?}, {others});\n", name)
        };
        addresses += &format!("let {name} = descriptor::address({name});\n");
        tests.push(format!("descriptor::is_plain({name})"));
        steps += &match () {
            () if buffer.is("typed") => with("typed", &next(2)),
            () if buffer.is("partitioned") => with("partitioned", &next(3)),
            () if buffer.is("whole") => with("whole", &next(1)),
            () if buffer.is("element") => with("element", "datatype"),
            () if buffer.is("first") => format!("let {name} = descriptor::address({name});\n"),
            () => format!("let {name} = sections.copied({name}, {});\n", !buffer.constant),
        };
    }
    let names = Vec::from_iter(parameters(procedure).into_iter().map(|(name, _)| name)).join(", ");
    let call = format!("weft_{}({names})", procedure.plain_export());
    let request = procedure.new_request().map_or("std::ptr::null()", |it| &it.name);
    // The rare case is a function of its own, so that the common one needs no frame.
    let (export, tests) = (procedure.modern_export(), tests.join(" && "));
    let quick =
        format!("if {tests} {{\n{addresses}return {call};\n}}\nwith_sections_{export}({names})");
    let slow = format!(
        "let mut sections = Sections::default();\n{steps}sections.finish({call}, {request})"
    );
    let slow = function(
        procedure,
        "#[cold]\n#[allow(non_snake_case)]",
        &format!("with_sections_{export}"),
        &slow,
    );
    definition(procedure, &export, &quick) + &slow
}

fn definition(procedure: &Procedure, export: &str, block: &str) -> String {
    function(procedure, "#[unsafe(no_mangle)]", &format!("weft_{export}"), block)
}

fn function(procedure: &Procedure, attribute: &str, name: &str, block: &str) -> String {
    let typed = parameters(procedure).into_iter().map(|(name, it)| format!("{name}: {it}"));
    format!(
        "{attribute}\n#[inline(never)]\npub unsafe extern \"C\" fn {name}({}) -> {} {{ unsafe {{\n{block}\n}} }}\n\n",
        Vec::from_iter(typed).join(", "),
        rust_type(procedure.function.return_type())
    )
}

/// The name and the Rust type of each parameter. Fortran passes addresses, and the lengths of strings at the end.
fn parameters(procedure: &Procedure) -> Vec<(String, String)> {
    let declared = procedure.function.declarations().map(|it| {
        let target = match () {
            () if it.handle().is_some() || it.is("narrow") => "c_int",
            () if it.is_text() => "u8",
            () => rust_type(&it.base),
        };
        (it.rust_name().into(), format!("*mut {target}"))
    });
    let ierror = procedure.has_ierror().then(|| ("ierror".into(), "*mut c_int".into()));
    let texts = procedure.function.declarations().filter(|it| it.is_text());
    declared
        .chain(ierror)
        .chain(texts.map(|it| (format!("len_of_{}", it.name), "usize".into())))
        .collect()
}

fn conversion(procedure: &Procedure, it: &Declaration, is_modern: bool) -> Conversion {
    let (name, intent, is_array) = (it.rust_name(), it.intent(), !it.brackets.is_empty());
    let as_is = |argument: String| Conversion { argument, ..Conversion::default() };
    let through = |function: &str| as_is(format!("{function}({name}.cast()) as _"));
    let converted = |value: String| Conversion {
        before: format!("let mut {name} = {value};\n"),
        argument: format!("{name}.as_ptr()"),
        after: if intent == "in" { String::new() } else { format!("{name}.write_back();\n") },
    };
    let text = format!("Characters::new({name}, len_of_{})", it.name);
    match it.handle() {
        _ if it.is("numbers") => as_is(format!("{name} as _")),
        Some("File") if it.depth() == 0 => as_is(format!("to_handle(HandleKind::File, *{name})")),
        Some(kind) if it.depth() == 0 => {
            as_is(format!("Handle::from_word(to_handle(HandleKind::{kind}, *{name}))"))
        }
        Some("Request") if is_array => {
            let conversion = converted(format!(
                "FortranRequestArray::new({name}, {}, &raw mut room)",
                length(procedure, it)
            ));
            Conversion {
                before: format!("let mut room = StackCopy::uninit();\n{}", conversion.before),
                ..conversion
            }
        }
        Some(kind) if is_array => converted(format!(
            "FortranHandleArray::new(HandleKind::{kind}, {name}, {}, {})",
            length(procedure, it),
            intent != "out"
        )),
        Some(kind) => converted(format!(
            "FortranHandle::new(HandleKind::{kind}, {name}, {})",
            intent != "out"
        )),
        _ if it.base == "Characters" && is_array => as_is(format!("sentinels::words({text})")),
        _ if it.base == "Characters" => as_is(text),
        _ if it.is_text() && intent == "in" => {
            converted(format!("FortranTextIn::new({text}, {})", it.is("stripped")))
        }
        _ if it.is_text() => converted(format!("FortranTextOut::new({text})")),
        _ if it.is("length") => converted(format!("FortranTextLength::new({name})")),
        _ if it.is("whole") => through("sentinels::memory"),
        _ if it.is_buffer() => through("sentinels::buffer"),
        _ if it.is_status() => through("sentinels::status"),
        _ if it.is("weights") => through("sentinels::weights"),
        _ if it.is("codes") => through("sentinels::error_codes"),
        _ if it.base.contains("conversion_function") => through("sentinels::conversion"),
        // Programs pass a variable of any size here, unless it is a `TYPE(C_PTR)`.
        _ if it.is("detached") && !is_modern => Conversion {
            before: format!("let _ = {name};\nlet mut {name} = 0_usize;\n"),
            ..as_is(format!("(&raw mut {name}).cast()"))
        },
        _ if it.is("from_one") => {
            let (written, count) = if is_array { ("outcount", "*outcount") } else { (name, "1") };
            Conversion {
                before: format!("*{written} = abi().UNDEFINED;\n"),
                argument: name.into(),
                after: format!("count_from_one({name}, {count});\n"),
            }
        }
        _ if it.is("narrow") && is_array => converted(format!("Widened::array({name}, *count)")),
        _ if it.is("narrow") && it.depth() == 1 => converted(format!("Widened::result({name})")),
        _ if it.depth() == 0 => as_is(format!("*{name} as _")),
        _ => as_is(name.into()),
    }
}

/// The Rust expression for the length of an array of handles.
fn length(procedure: &Procedure, array: &Declaration) -> String {
    if let Some(role) = ["peers", "sources", "destinations"].into_iter().find(|it| array.is(it)) {
        let buffer = array.name.replace("types", "buf");
        return format!("lengths::{role}(*comm, {buffer})");
    }
    let names = Vec::from_iter(procedure.function.declarations().map(|it| &*it.name));
    let count = LENGTHS.iter().find(|it| names.contains(it)).unwrap_or(&"length_is_missing");
    format!("usize::try_from(*{count}).unwrap_or(0)")
}
