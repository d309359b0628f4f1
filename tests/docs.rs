//! Keeps the pages true to the tree.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use weft_settings::{Setting, TABLE};

/// What a page's text has that links may name.
#[derive(Default)]
struct Page {
    anchors: Vec<String>,
    /// Each link's target, and its text if that is code.
    links: Vec<(String, Option<String>)>,
}

fn read_page(path: &Path) -> Page {
    let (text, mut page) = (fs::read_to_string(path).unwrap(), Page::default());
    let (mut heading, mut is_in_link) = (None::<String>, false);
    for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading = Some(String::new()),
            Event::End(TagEnd::Heading(_)) => page.anchors.extend(heading.take().map(anchor_of)),
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                page.links.push((dest_url.into_string(), None));
                is_in_link = true;
            }
            Event::End(TagEnd::Link | TagEnd::Image) => is_in_link = false,
            Event::Code(code) if is_in_link => {
                page.links.last_mut().unwrap().1 = Some(code.into_string())
            }
            Event::Text(words) | Event::Code(words) => {
                heading.iter_mut().for_each(|it| *it += &words)
            }
            _ => {}
        }
    }
    page
}

fn anchor_of(heading: String) -> String {
    let kept = heading.chars().filter(|&it| it.is_alphanumeric() || " -_".contains(it));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

/// Whether the source at `path` defines the last part of `name`, or is the file that `name` names.
fn defines(path: &Path, name: &str) -> bool {
    let (source, item) = (fs::read_to_string(path).unwrap(), name.rsplit("::").next().unwrap());
    let words = Vec::from_iter(source.split(|it: char| !it.is_alphanumeric() && it != '_'));
    let is_defined =
        |pair: &[&str]| ["fn", "struct", "enum", "trait"].contains(&pair[0]) && pair[1] == item;
    // A row of a table, or a type that a macro declares.
    let starts_a_row = |line: &str| {
        [format!("{item}("), format!("{item} {{")].iter().any(|it| line.trim().starts_with(it))
    };
    path.ends_with(name)
        || words.windows(2).any(is_defined)
        || (!item.starts_with(char::is_lowercase) && source.lines().any(starts_a_row))
}

fn broken_links(path: &Path) -> Vec<String> {
    let is_sound = |(target, code): &(String, Option<String>)| {
        let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
        let file = if file.is_empty() { path.into() } else { path.with_file_name(file) };
        match file.extension().and_then(|it| it.to_str()) {
            _ if !file.exists() => false,
            Some("md") => {
                anchor.is_empty() || read_page(&file).anchors.iter().any(|it| it == anchor)
            }
            Some("rs" | "txt") => code.as_ref().is_none_or(|name| defines(&file, name)),
            _ => true,
        }
    };
    let local = read_page(path).links.into_iter().filter(|(target, _)| !target.contains("://"));
    let broken = local.filter(|link| !is_sound(link));
    broken
        .map(|(target, code)| format!("{}: {target} {}", path.display(), code.unwrap_or_default()))
        .collect()
}

#[test]
fn every_link_leads_to_a_file_a_heading_or_a_definition() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files =
        ["", "docs", "capi"].into_iter().flat_map(|it| fs::read_dir(root.join(it)).unwrap());
    let pages: Vec<PathBuf> = files
        .map(|it| it.unwrap().path())
        .filter(|it| it.extension().is_some_and(|it| it == "md"))
        .collect();
    assert!(pages.iter().any(|page| page.ends_with("docs/messages.md")));
    let broken = Vec::from_iter(pages.iter().flat_map(|page| broken_links(page)));
    assert!(broken.is_empty(), "these links are broken:\n{}", broken.join("\n"));
}

#[test]
fn missing_file_heading_or_definition_is_found() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("code.rs"), "fn send() { receive(); }").unwrap();
    let sound = "# A `b`: c\n[x](#a-b-c) [`Engine::send`](code.rs) [`code.rs`](code.rs)";
    let page = folder.path().join("page.md");
    fs::write(&page, format!("{sound} [x](gone.md) [x](#gone) [`receive`](code.rs)")).unwrap();
    assert_eq!(broken_links(&page).len(), 3);
}

#[test]
fn settings_page_lists_every_setting_as_declared() {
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
