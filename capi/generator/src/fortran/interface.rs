//! The interface blocks of the modules `mpi` and `mpi_f08`.

use super::Procedure;
use crate::declaration::Declaration;

/// The names of MPI-1 that were deprecated before `mpi_f08`, and that it lacks.
const OLD: &str = "Address Attr_delete Attr_get Attr_put Errhandler_create Errhandler_get Errhandler_set \
                   Keyval_create Keyval_free Type_extent Type_hindexed Type_hvector Type_lb Type_struct Type_ub";

/// How a procedure is declared.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    /// As in `mpi`: handles are integers, and buffers are addresses.
    Plain,
    /// As `Plain`, with `TYPE(C_PTR)` for an address that the procedure returns.
    WithPointer,
    /// As in `mpi_f08`.
    Modern,
}

/// The interfaces of `mpi`. Few are generic, since a generic name would refuse an element in place of an array.
pub(super) fn plain(procedures: &[Procedure], prefix: &str) -> String {
    let block = |it: &Procedure| {
        let name = format!("{}_{}", it.prefixed(prefix), it.stem());
        let first = body(it, &name, Style::Plain);
        match it.has("pointer") && !it.has("detached") {
            true => {
                generic(&name, &(first + &body(it, &format!("{name}_cptr"), Style::WithPointer)))
            }
            false => generic("", &first),
        }
    };
    procedures.iter().filter(|it| !it.is_large()).map(block).collect()
}

/// The interfaces of `mpi_f08`, where a procedure and its large-count twin share a generic name.
pub(super) fn modern(procedures: &[Procedure], prefix: &str) -> String {
    let specific = |it: &Procedure| {
        let (large, suffix) =
            (if it.is_large() { "_c" } else { "" }, if it.has_buffer() { "ts" } else { "" });
        body(
            it,
            &format!("{}_{}{large}_f08{suffix}", it.prefixed(prefix), it.stem()),
            Style::Modern,
        )
    };
    let block = |it: &Procedure| {
        let name = format!("{}_{}", it.prefixed(prefix), it.stem());
        match procedures.iter().find(|large| large.is_large() && large.stem() == it.stem()) {
            // A callback's type cannot choose between two procedures.
            Some(large) if large.function.declarations().any(Declaration::is_callback) => {
                generic(&name, &specific(it)) + &generic(&format!("{name}_c"), &specific(large))
            }
            Some(large) if widths(large) != widths(it) => {
                generic(&name, &(specific(it) + &specific(large)))
            }
            _ => generic(&name, &specific(it)),
        }
    };
    let is_wanted = |it: &&Procedure| !it.is_large() && OLD.split(' ').all(|old| old != it.stem());
    procedures.iter().filter(is_wanted).map(block).collect()
}

/// Which arguments are default integers. Addresses, offsets and counts are all of one other kind.
fn widths(procedure: &Procedure) -> Vec<bool> {
    procedure.function.declarations().map(|it| it.base == "int").collect()
}

fn generic(name: &str, bodies: &str) -> String {
    format!("  interface {name}\n{bodies}  end interface\n")
}

/// One interface body. It is not `BIND(C)`, because gfortran would then pass undefined strides for an array that an
/// assignment such as `a = pack(...)` has allocated. The price is that `array%component` is passed as a copy.
fn body(procedure: &Procedure, name: &str, style: Style) -> String {
    let function = &procedure.function;
    let mut names = Vec::from_iter(function.declarations().map(|it| &*it.name));
    let mut lines =
        Vec::from_iter(function.declarations().flat_map(|it| dummy(procedure, it, style)));
    if procedure.has_ierror() {
        names.push("ierror");
        let attributes = if style == Style::Modern { ", optional, intent(out)" } else { "" };
        lines.push(format!("integer{attributes} :: ierror"));
    }
    lines.extend(function.value.iter().map(|it| format!("{} :: {name}", number_type(it))));
    let unit = if function.value.is_some() { "function" } else { "subroutine" };
    let names = Vec::from_iter(names.chunks(4).map(|it| it.join(", "))).join(", &\n        ");
    let lines = String::from_iter(lines.iter().map(|it| format!("      {it}\n")));
    format!("    {unit} {name}({names})\n      import\n{lines}    end {unit}\n")
}

/// The lines that declare one argument.
fn dummy(procedure: &Procedure, it: &Declaration, style: Style) -> Vec<String> {
    let (name, is_modern) = (&it.name, style == Style::Modern);
    // gfortran assumes that only a target's address is kept, and would move loads and stores across `MPI_Wait`.
    let is_kept = it.is("any") || (it.is_buffer() && keeps_buffers(procedure));
    let target = if is_kept { ", target" } else { "" };
    if !is_modern && (it.is_buffer() || it.is("detached")) {
        return vec![
            format!("!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}"),
            format!("!DIR$ IGNORE_TKR {name}"),
            format!("type(*){target} :: {name}(*)"),
        ];
    }
    let attribute = match it.intent() {
        _ if !is_modern => String::new(),
        _ if it.is_buffer() && is_kept => ", asynchronous".into(),
        "" => String::new(),
        intent => format!(", intent({intent})"),
    };
    let is_array_status = it.is("status") || (it.base == "MPI_Status" && !is_modern);
    let type_name = match it.handle() {
        Some(handle) if is_modern => format!("type(MPI_{handle})"),
        _ if it.is_buffer() => "type(*)".into(),
        _ if it.is_callback() && is_modern => format!("procedure({})", it.base),
        _ if it.is_callback() => "external".into(),
        _ if it.is_status() && !is_array_status => "type(MPI_Status)".into(),
        _ if it.is_text() => "character(len=*)".into(),
        _ if it.is("logical") => "logical".into(),
        _ if it.is("pointer") && style == Style::Plain => number_type("MPI_Aint").into(),
        _ if it.is("pointer") => "type(c_ptr)".into(),
        _ if it.is("narrow") => "integer".into(),
        _ => number_type(&it.base).into(),
    };
    let shape = match &*it.brackets {
        _ if it.is_buffer() => "(..)",
        _ if is_array_status && it.is("many") => "(MPI_STATUS_SIZE, *)",
        _ if is_array_status => "(MPI_STATUS_SIZE)",
        _ if it.is("many") => "(*)",
        "" => "",
        "[][3]" => "(3, *)",
        "[][]" => "(count, *)",
        _ => "(*)",
    };
    vec![format!("{type_name}{attribute}{target} :: {name}{shape}")]
}

/// Whether the library may use the procedure's buffers after it returns, or the procedure ends such a use.
fn keeps_buffers(procedure: &Procedure) -> bool {
    procedure.new_request().is_some()
        || procedure.has("whole")
        || procedure.has("first")
        || procedure.stem().ends_with("_begin")
        || procedure.function.declarations().any(|it| it.base == "MPI_Win")
}

fn number_type(c_type: &str) -> &'static str {
    match c_type {
        "double" => "double precision",
        "MPI_Aint" => "integer(MPI_ADDRESS_KIND)",
        "MPI_Count" => "integer(MPI_COUNT_KIND)",
        "MPI_Offset" => "integer(MPI_OFFSET_KIND)",
        _ => "integer",
    }
}
