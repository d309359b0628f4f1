//! Each function's entry, which checks its arguments and calls its body, and its export.

use std::collections::BTreeSet;

use crate::Table;
use crate::declaration::{Declaration, rust_type};
use crate::function::{Chapter, Function, OnFailure, Parameter};

/// The C types whose handler can get a function's errors, in order of preference, each with its variant of
/// `ErrorTarget`.
const ERROR_TARGETS: &[(&str, &str)] = &[
    ("MPI_Comm", "Comm"),
    ("MPI_Win", "Win"),
    ("MPI_Session", "Session"),
    ("MPI_Errhandler", "Errhandler"),
];

/// The chapter whose errors all go to a file, and to `MPI_FILE_NULL` if the function has none.
const FILES: &str = "files";

/// The entries, each with its export, the exports of the extensions that only fail, and the entries that Fortran
/// cannot share.
pub fn entries(table: &Table) -> String {
    let functions = table.chapters.iter().flat_map(|c| c.functions.iter().map(move |f| (c, f)));
    let varied =
        functions.clone().filter_map(|(chapter, it)| Some((chapter, it.varied_for_fortran()?)));
    let varied = String::from_iter(varied.map(|(chapter, it)| entry(chapter, &it) + &export(&it)));
    let functions =
        functions.map(|(chapter, it)| entry(chapter, it) + "#[unsafe(no_mangle)]\n" + &export(it));
    let missing = BTreeSet::from_iter(table.libraries.iter().flat_map(|it| &it.missing));
    String::from_iter(functions.chain(missing.into_iter().map(|name| missing_extension(name))))
        + &format!("pub mod varied_for_fortran {{\nuse super::*;\n\n{varied}}}\n")
}

fn missing_extension(name: &str) -> String {
    format!(
        "#[unsafe(no_mangle)]\nextern \"C\" fn weft_{name}() -> c_int {{\n    unsupported_extension({name:?})\n}}\n\n"
    )
}

/// An entry is never inlined, so its export ends in a jump and the code exists once.
fn entry(chapter: &Chapter, function: &Function) -> String {
    let (name, signature) = (&function.name, signature(function));
    let block = checked_call(&chapter.module, function);
    let entry = format!(
        "#[inline(never)]\nunsafe extern \"C\" fn {name}{signature} {{\n    {block}\n}}\n\n"
    );
    if function.value.is_some() { entry } else { entry + &observed_entry(function) }
}

/// The entry for a call that is profiled or checked, or is not on the favoured thread. It has the plain entry's
/// signature, so that an export needs no stack frame to choose between the two.
fn observed_entry(function: &Function) -> String {
    let (name, signature, arguments) = (&function.name, signature(function), arguments(function));
    format!(
        "#[cold]\n#[inline(never)]\nunsafe extern \"C\" fn observed_{name}{signature} {{\n    \
         observe({name:?}, &|| unsafe {{ {name}({arguments}) }})\n}}\n\n"
    )
}

fn checked_call(module: &str, function: &Function) -> String {
    let Function { name, parameters, body, fixed_arguments, value, on_failure, .. } = function;
    let passed =
        |(i, p): (usize, &Parameter)| format!("{}p{i}", if p.is_borrowed { "&" } else { "" });
    let mut arguments: Vec<String> = parameters.iter().enumerate().map(passed).collect();
    arguments.extend(fixed_arguments.clone());
    let work = format!("functions::{module}::{body}({})", arguments.join(", "));

    // The object that gets the errors is checked first: the other arguments mean nothing without it.
    let error_target =
        if module == FILES { Some(file_error_target(function)) } else { error_target(function) };
    let mut numbered: Vec<_> = parameters.iter().enumerate().collect();
    numbered.sort_by_key(|(index, _)| error_target.as_ref().is_none_or(|(at, _)| at != index));
    let fallible = if value.is_none() { "?" } else { ".expect(\"it cannot be wrong\")" };
    let checks =
        numbered.iter().map(|(i, p)| format!("        let p{i} = {}{fallible};\n", check(p)));
    let mut checks = Vec::from_iter(checks);
    let other_checks = checks.split_off(checks.len().min(1)).concat();

    let work = if value.is_some() { work } else { format!("Ok({work}?)") };
    let rest = match (on_failure, &numbered[..]) {
        (Some(OnFailure::Guard(guard)), [(first, _), ..]) => format!(
            "        Ok({guard}(&p{first}, #[inline(always)] || {{\n{other_checks}        {work} }})?)"
        ),
        (Some(OnFailure::Hook(hook)), [(first, _), others @ ..]) => {
            let others = String::from_iter(others.iter().map(|(i, _)| format!("p{i}, ")));
            format!(
                "        let checked = (|| {{\n{other_checks}        Ok(({others})) }})();\n        \
                 let ({others}) = checked.map_err(|error| functions::{module}::{hook}(&p{first}, error))?;\n        \
                 {work}"
            )
        }
        _ => format!("{other_checks}        {work}"),
    };
    let block = format!("unsafe {{\n{}{rest}\n    }}", checks.concat());
    if value.is_some() {
        return block;
    } else if function.is_for_tools() {
        return format!("call_tool({name:?}, || {block})");
    }
    let error_target =
        error_target.map_or("ErrorTarget::None".into(), |(_, error_target)| error_target);
    format!(
        "const NAME: &str = {name:?};\n    call(NAME, {error_target}, #[inline(always)] || {block})"
    )
}

/// Which parameter's error handler gets the function's errors, and that object as a `ErrorTarget`.
fn error_target(function: &Function) -> Option<(usize, String)> {
    ERROR_TARGETS.iter().find_map(|(c_type, variant)| {
        function.parameters.iter().enumerate().find_map(|(index, parameter)| {
            let [declaration] = &parameter.declarations[..] else { return None };
            let error_target =
                format!("ErrorTarget::{variant}({}.word())", declaration.rust_name());
            (declaration.base == *c_type && declaration.depth() == 0)
                .then_some((index, error_target))
        })
    })
}

/// As [`error_target`], for a function of [`FILES`]. A file is always the first parameter.
fn file_error_target(function: &Function) -> (usize, String) {
    let file = function.declarations().next().filter(|it| it.base == "MPI_File" && it.depth() == 0);
    (0, format!("ErrorTarget::File({})", file.map_or("abi().FILE_NULL", Declaration::rust_name)))
}

fn check(Parameter { method, declarations, .. }: &Parameter) -> String {
    let argument = |d: &Declaration| format!("Arg::new({:?}, {})", d.name, d.rust_name());
    let arguments: Vec<_> = declarations.iter().map(argument).collect();
    format!("Check::{method}({})", arguments.join(", "))
}

/// The exported function, which records the call's name and jumps to an entry. A function that returns a value, such
/// as the time, waits for nothing, so its name is not recorded.
fn export(function: &Function) -> String {
    let (name, arguments) = (&function.name, arguments(function));
    let enter = |prefix| format!("{prefix}{name}({arguments})");
    let (plain, observed) = (enter(""), enter("observed_"));
    let choice = match function.value {
        Some(_) => plain,
        None => format!("if begin_quickly(&{name:?}) {{ {plain} }} else {{ {observed} }}"),
    };
    format!(
        "pub unsafe extern \"C\" fn weft_{name}{} {{\n    \
         // SAFETY: the caller keeps the rules that MPI sets for this function.\n    \
         unsafe {{ {choice} }}\n}}\n\n",
        signature(function)
    )
}

fn arguments(function: &Function) -> String {
    Vec::from_iter(function.declarations().map(Declaration::rust_name)).join(", ")
}

fn signature(function: &Function) -> String {
    let typed = |d: &Declaration| format!("{}: {}", d.rust_name(), d.rust_type());
    let parameters: Vec<_> = function.declarations().map(typed).collect();
    format!("({}) -> {}", parameters.join(", "), rust_type(function.return_type()))
}
