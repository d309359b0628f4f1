//! Writes `docs/coverage.md`, which says of each function whether it is built.

use crate::Table;
use crate::function::Chapter;

/// The text of the page.
pub fn text(table: &Table) -> String {
    let [(built_count, built), (missing_count, missing)] = [true, false].map(|is_built| {
        let chapters = table.chapters.iter().filter(|chapter| chapter.is_built == is_built);
        let count: usize = chapters.clone().map(|chapter| chapter.functions.len()).sum();
        (count, chapters.map(row).collect::<String>())
    });
    let head = "| Chapter | Functions, without `MPI_` |\n| --- | --- |\n";
    format!(
        "# Coverage of the C interface\n\n\
         Both libraries export each function below, as `MPI_X` and as `PMPI_X`. The page is generated \
         from `capi/table`.\n\n\
         ## Missing: {missing_count} functions\n\n\
         A program that names one of these links and loads. A call raises \
         `MPI_ERR_UNSUPPORTED_OPERATION`, with the function's name.\n\n\
         {head}{missing}\n\
         ## Built: {built_count} functions\n\n\
         {head}{built}"
    )
}

fn row(chapter: &Chapter) -> String {
    let names = chapter.functions.iter().map(|it| format!("`{}`", &it.name["MPI_".len()..]));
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
