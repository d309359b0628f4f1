//! Keeps `docs/settings.md` true to the table that weft reads its settings by.

use weft_settings::{Setting, TABLE};

#[test]
fn page_lists_every_setting_as_declared() {
    let row = |setting @ Setting { name, default, help, .. }: &Setting| {
        format!("| `{name}` | `{default}` | {} | {help} |", setting.accepted())
    };
    let declared: Vec<String> = TABLE.iter().map(row).collect();
    let page = include_str!("../docs/settings.md");
    let listed: Vec<&str> = page.lines().filter(|line| line.starts_with("| `WEFT_")).collect();
    assert!(
        listed == declared,
        "docs/settings.md should have these rows:\n{}",
        declared.join("\n")
    );
}
