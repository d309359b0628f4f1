//! Tests of the Rust in `capi/src`: its modules form layers, and each MPI function can be found there by name.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use crate::Table;

/// The text of each file, by its module's path, such as `objects::info`. The root's path is empty.
type Sources = BTreeMap<String, String>;

fn read_sources() -> Sources {
    let (mut sources, mut folders) = (Sources::new(), vec![Path::new("../src").to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|it| it == "rs") {
                let stem = path.strip_prefix("../src").unwrap().with_extension("");
                let names = stem
                    .iter()
                    .map(|it| it.to_str().unwrap())
                    .filter(|it| !["mod", "lib"].contains(it));
                sources.insert(Vec::from_iter(names).join("::"), fs::read_to_string(path).unwrap());
            }
        }
    }
    sources
}

/// The top-level modules, lowest first, as the README's table of layers has them.
fn layers_in_the_readme() -> Vec<String> {
    let readme = fs::read_to_string("../README.md").unwrap();
    let names =
        readme.lines().filter_map(|row| row.strip_prefix("| `src/")?.split(['/', '.']).next());
    names.map(String::from).collect()
}

/// The paths that the use tree at the start of `text` stands for, and the text after it.
fn parse_tree(text: &str) -> (Vec<String>, &str) {
    let end =
        text.find(|it: char| !it.is_alphanumeric() && !"_:".contains(it)).unwrap_or(text.len());
    let (head, rest) = text.split_at(end);
    let Some(mut rest) = rest.strip_prefix('{') else { return (vec![head.into()], rest) };
    let mut paths = Vec::new();
    loop {
        rest = rest.trim_start_matches([',', ' ', '\n']);
        if let Some(after) = rest.strip_prefix('}') {
            return (paths, after);
        }
        let (inner, after) = parse_tree(rest);
        paths
            .extend(inner.iter().map(|it| format!("{head}{it}").trim_end_matches("::self").into()));
        // A `*` or an `as NAME` may follow.
        rest = &after[after.find([',', '}']).unwrap()..];
    }
}

/// `path`, which is written in `module`, as it is from the crate's root.
fn absolute(module: &str, path: &str) -> String {
    let parent = module.rsplit_once("::").map_or("", |(parent, _)| parent);
    let full = match path.split_once("::") {
        Some(("crate", rest)) => rest.into(),
        Some(("super", rest)) => return absolute(parent, rest),
        Some(("self", rest)) => format!("{module}::{rest}"),
        _ => format!("{module}::{path}"),
    };
    full.trim_start_matches("::").into()
}

/// The paths that `module` imports or names, and then those that it re-exports. Comments and tests do not count.
fn paths_in(sources: &Sources, module: &str) -> [Vec<String>; 2] {
    let lines = sources[module].lines().take_while(|it| *it != "#[cfg(test)]");
    let code = Vec::from_iter(lines.filter(|it| !it.trim_start().starts_with("//"))).join("\n");
    let ([mut imports, mut exports], mut rest) = ([Vec::new(), Vec::new()], &*code);
    let starts = ["pub use ", "crate::", "super::", "self::"];
    while let Some(at) = starts.iter().filter_map(|it| rest.find(it)).min() {
        let exported = rest[at..].strip_prefix("pub use ");
        let (paths, after) = parse_tree(exported.unwrap_or(&rest[at..]));
        let list = if exported.is_some() { &mut exports } else { &mut imports };
        list.extend(paths.iter().map(|it| absolute(module, it)));
        rest = after;
    }
    [imports, exports]
}

/// The files that an import of `path` depends on. A re-export leads to the file that has the definition.
fn files_behind(sources: &Sources, path: &str) -> Vec<String> {
    let mut module = path;
    while !sources.contains_key(module) {
        module = module.rsplit_once("::").map_or("", |(parent, _)| parent);
    }
    let name = path[module.len()..].split("::").find(|it| !it.is_empty());
    let [_, mut exports] = paths_in(sources, module);
    exports.retain(|it| name.is_none() || it.rsplit("::").next() == name);
    let itself = (name.is_none() || exports.is_empty()).then(|| module.into());
    exports.iter().flat_map(|it| files_behind(sources, it)).chain(itself).collect()
}

/// A sentence for each import that goes up the `layers`, and for the files that import each other in a circle.
fn violations(sources: &Sources, layers: &[String]) -> Vec<String> {
    let layer_of =
        |module: &str| layers.iter().position(|it| module.split("::").next() == Some(it));
    let (mut found, mut graph) = (Vec::new(), BTreeMap::new());
    for module in sources.keys().filter(|it| !it.is_empty()) {
        let [imports, exports] = paths_in(sources, module);
        let files = |paths: &[String]| {
            BTreeSet::from_iter(paths.iter().flat_map(|it| files_behind(sources, it)))
        };
        let mut imports = files(&imports);
        imports.remove(module);
        if layer_of(module).is_none() {
            found.push(format!("{module} is in no layer"));
        }
        let exports = files(&exports);
        let upward = imports.union(&exports).filter(|it| layer_of(it) > layer_of(module));
        found.extend(upward.map(|it| format!("{module} imports {it}, which is above it")));
        graph.insert(module.clone(), imports);
    }
    // Whatever imports nothing that is left, or is imported by nothing that is left, is in no circle.
    loop {
        let before = graph.clone();
        graph.retain(|module, imports| {
            imports.iter().any(|it| before.contains_key(it))
                && before.values().any(|it| it.contains(module))
        });
        if graph.len() == before.len() {
            break;
        }
    }
    let circle = Vec::from_iter(graph.into_keys()).join(", ");
    found.extend((!circle.is_empty()).then(|| format!("these import each other: {circle}")));
    found
}

#[test]
fn modules_import_only_downward_and_never_in_a_circle() {
    assert_eq!(violations(&read_sources(), &layers_in_the_readme()), [""; 0]);
}

#[test]
fn upward_import_and_circle_are_found() {
    let with = |module: &str, code: &str| {
        let mut sources = read_sources();
        sources.get_mut(module).unwrap().insert_str(0, code);
        violations(&sources, &layers_in_the_readme())
    };
    let upward = "abi::number imports objects::window, which is above it";
    assert_eq!(with("abi::number", "use crate::{abi, objects::{Window as W}};\n")[0], upward);
    assert_eq!(with("abi::number", "type W = super::super::objects::Window;\n")[0], upward);
    assert_eq!(
        with("objects::requests", "use super::Communicator;\n"),
        ["these import each other: objects::communicator, objects::requests"]
    );
    assert_eq!(with("objects::requests", "// use super::Communicator;\n"), [""; 0]);
}

/// The names in the paragraph that starts with "Implements", in the doc comment of the function `body` in `text`.
fn documented_names<'a>(text: &'a str, body: &str) -> BTreeSet<&'a str> {
    let start = ["(", "<"].iter().find_map(|it| text.find(&format!("\npub fn {body}{it}")));
    let above = text[..start.unwrap_or(0)].rsplit("\n\n").next().unwrap_or_default();
    let paragraph = above.split("\n///\n").find(|it| it.starts_with("/// Implements "));
    paragraph.unwrap_or_default().split('`').skip(1).step_by(2).collect()
}

#[test]
fn each_body_lists_exactly_the_functions_that_it_implements() {
    let (table, sources) = (Table::read(Path::new("../table")).unwrap(), read_sources());
    let mut bodies = BTreeMap::<_, BTreeSet<_>>::new();
    for chapter in &table.chapters {
        for function in &chapter.functions {
            let path = format!("functions::{}::{}", chapter.module, function.body);
            bodies.entry(path).or_default().insert(&*function.name);
        }
    }
    assert!(bodies["functions::point_to_point::send"].contains("MPI_Send"));
    for (path, names) in bodies {
        let (module, body) = path.rsplit_once("::").unwrap();
        let advice = "must have a doc comment that starts with \"Implements\" and lists the names on the right";
        assert_eq!(documented_names(&sources[module], body), names, "{path} {advice}");
    }
}
