//! Writes `docs/coverage.md`, which lists the functions.

use crate::Table;
use crate::function::Chapter;
use crate::library::Library;

/// The text of the page.
pub fn text(table: &Table) -> String {
    let (count, rows) =
        (table.functions().count(), String::from_iter(table.chapters.iter().map(row)));
    let extensions = String::from_iter(table.libraries.iter().filter_map(extensions));
    let head = "| Chapter | Functions, without `MPI_` |\n| --- | --- |\n";
    format!(
        "# Coverage\n\n\
         weft has every function of MPI 5.0. In all three ABIs it exports each one below, as `MPI_X` and as `PMPI_X`. \
         Those that start with `MPIX_` are for [recovery](recovery.md), and are in no standard yet. The page is \
         generated from `capi/table`. [Fortran](fortran.md) has each function, except those that the standard gives \
         to C alone: the tool interface, the conversions of handles, and those to and from C's status.\n\n\
         ## Built: {count} functions\n\n\
         {head}{rows}\n\
         ## Extensions\n\n\
         These functions are not part of MPI. weft exports them so that programs built for another MPI can load. A call to one \
         that is missing raises `MPI_ERR_UNSUPPORTED_OPERATION`, with its name.\n\n\
         | Library | Built | Missing |\n| --- | --- | --- |\n{extensions}"
    )
}

fn extensions(library: &Library) -> Option<String> {
    let list = |names: Vec<&String>| {
        Vec::from_iter(names.iter().map(|name| format!("`{name}`"))).join(", ")
    };
    let built = library.aliases.iter().map(|(name, _)| name).filter(|it| it.contains("MPIX_"));
    let [built, missing] = [built.collect(), library.missing.iter().collect()].map(list);
    (!built.is_empty() || !missing.is_empty())
        .then(|| format!("| `{}` | {built} | {missing} |\n", library.file))
}

fn row(chapter: &Chapter) -> String {
    let names =
        chapter.functions.iter().map(|it| format!("`{}`", it.name.trim_start_matches("MPI_")));
    format!("| {} | {} |\n", chapter.title(), names.collect::<Vec<_>>().join(", "))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn page_in_the_docs_is_that_of_the_table() {
        let page = std::fs::read_to_string("../../docs/coverage.md").unwrap();
        assert!(
            page == text(&Table::read(Path::new("../table")).unwrap()),
            "run: cargo run -p weft-capi-generator -- capi/table --coverage >docs/coverage.md"
        );
    }
}
