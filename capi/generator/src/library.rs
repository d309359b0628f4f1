//! The libraries that programs link. Each is a file of `libraries/`, which becomes a C source of data and jumps.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use crate::constant::ABIS;
use crate::fortran::Bindings;
use crate::{Result, Table, for_each_row};

/// A function is one jump, which leaves its arguments as they are, whatever their types.
const PREAMBLE: &str = r#"/* Generated from capi/table. */
#include <stddef.h>

#if defined __x86_64__
#define JUMP(target) "jmp *" target "@GOTPCREL(%rip)"
#elif defined __aarch64__
/* The hint is `bti c`. Without it a call faults, if the compiler marks its libraries for branch protection. */
#define JUMP(target) "hint 34\nb " target
#elif defined __riscv
#define JUMP(target) "tail " target "@plt"
#else
#error "weft's libraries need this CPU's instruction for a jump: see capi/generator/src/library.rs"
#endif

#define FUNCTION(name, target) __asm__(".text\n.p2align 3\n.globl " name "\n.type " name ", %function\n" name ":\n" \
    JUMP("weft_" target) "\n.size " name ", . - " name);
/* Fortran compilers align a common block for the widest vectors. If this were in .bss, the linker would give each
   library that uses the block a copy, and one that is loaded with RTLD_LOCAL would have its own MPI_IN_PLACE. */
#define OBJECT(name, bytes) char name[bytes] __attribute__((aligned(64), section(".data")));

"#;

/// One shared library.
#[derive(Default)]
pub struct Library {
    /// Where the library is installed, under the prefix. The file's name is its soname.
    pub file: String,
    /// The library's other names, in the same folder.
    pub links: Vec<String>,
    /// The files of the libraries that this library loads.
    pub needs: Vec<String>,
    /// The column of the ABI that the library chooses, if it has MPI's C functions.
    pub(crate) abi: Option<usize>,
    /// How many bytes each predefined object of a C type has.
    object_bytes: HashMap<String, String>,
    /// C definitions of the library's other data.
    data: Vec<String>,
    /// The library's other functions, each with the export that does its work, without `weft_`.
    pub(crate) aliases: Vec<(String, String)>,
    /// The library's functions that only fail.
    pub(crate) missing: Vec<String>,
    /// The library's symbols for Fortran.
    bindings: Option<Bindings>,
}

impl Library {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut library = Self::default();
        for_each_row(text, |row| {
            let words = Vec::from_iter(row.split_whitespace().flat_map(expand));
            library.add(&Vec::from_iter(words.iter().map(String::as_str)))
        })?;
        Ok(library)
    }

    fn add(&mut self, row: &[&str]) -> Result<()> {
        let owned = |names: &[&str]| Vec::from_iter(names.iter().map(ToString::to_string));
        match *row {
            ["file", file] => self.file = file.into(),
            ["links", ref names @ ..] => self.links = owned(names),
            ["needs", ref files @ ..] => self.needs = owned(files),
            ["abi", name] => self.abi = Some(column_of(name)?),
            ["fortran", name] => self.bindings = Some(Bindings::new(column_of(name)?)),
            ["objects", c_type, bytes] => _ = self.object_bytes.insert(c_type.into(), bytes.into()),
            ["object", name, bytes] => self.data.push(format!("OBJECT({name}, {bytes})")),
            ["pointer", name, value] => self.data.push(format!("void *{name} = (void *){value};")),
            ["function", target, ref names @ ..] => {
                self.aliases.extend(owned(names).into_iter().map(|name| (name, target.into())))
            }
            ["missing", ref names @ ..] => self.missing.extend(owned(names)),
            _ => self.bindings.as_mut().ok_or("no row has this form")?.add(row)?,
        }
        Ok(())
    }

    /// The library's C source.
    pub fn source(&self, table: &Table) -> Result<String> {
        let mut text = String::from(PREAMBLE);
        if let Some(column) = self.abi {
            text += &self.choice_of_abi(table, column)?;
        }
        self.data.iter().for_each(|line| _ = writeln!(text, "{line}"));
        let standard = table.functions().filter(|_| self.abi.is_some()).map(|it| &it.name);
        let own = standard.chain(&self.missing).map(|name| (name, name));
        let mut functions = BTreeMap::new();
        if let Some(bindings) = &self.bindings {
            text += &bindings.data(table);
            functions.extend(bindings.functions(table));
        }
        for (name, target) in own.chain(self.aliases.iter().map(|(name, target)| (name, target))) {
            functions.insert(name.clone(), target.clone());
            if name.starts_with("MPI_") || name.starts_with("MPIX_") {
                functions.insert(format!("P{name}"), target.clone());
            }
        }
        functions
            .iter()
            .for_each(|(name, target)| _ = writeln!(text, "FUNCTION({name:?}, {target:?})"));
        Ok(text)
    }

    /// The predefined objects, and the constructor that chooses the ABI. A program may copy the objects into itself,
    /// so only the loader knows their addresses.
    fn choice_of_abi(&self, table: &Table, column: usize) -> Result<String> {
        let (objects, mut definitions, mut addresses) =
            (table.objects(column), String::new(), String::new());
        for (c_type, symbol) in &objects {
            let bytes = self.object_bytes.get(*c_type);
            let bytes = bytes.ok_or(format!("{} gives no size for {c_type}", self.file))?;
            _ = writeln!(definitions, "OBJECT({symbol}, {bytes})");
            _ = writeln!(addresses, "        {symbol},");
        }
        Ok(format!(
            "{definitions}\n\
             void weft_choose_abi(size_t column, void *const *addresses, size_t count);\n\n\
             __attribute__((constructor)) static void choose_abi(void) {{\n    \
             static void *const addresses[] = {{\n{addresses}        NULL,\n    }};\n    \
             weft_choose_abi({column}, addresses, {});\n}}\n\n",
            objects.len()
        ))
    }
}

fn column_of(abi: &str) -> Result<usize> {
    Ok(ABIS.iter().position(|&it| it == abi).ok_or("there is no such ABI")?)
}

/// Expands the braces in `word` as a shell does: `a{b,c}` gives `ab` and `ac`.
fn expand(word: &str) -> Vec<String> {
    let parts = word.split_once('{').and_then(|(head, rest)| Some((head, rest.split_once('}')?)));
    let Some((head, (choices, tail))) = parts else { return vec![word.into()] };
    choices.split(',').flat_map(|choice| expand(&format!("{head}{choice}{tail}"))).collect()
}

/// The table's libraries in an order for linking: each comes after the libraries that it needs.
pub fn all(table: &Table) -> Result<Vec<&Library>> {
    in_link_order(&table.libraries)
}

fn in_link_order(libraries: &[Library]) -> Result<Vec<&Library>> {
    let (mut ordered, mut waiting) = (Vec::<&Library>::new(), Vec::from_iter(libraries));
    while let Some(first) = waiting.first() {
        let is_ready =
            |it: &&Library| it.needs.iter().all(|need| ordered.iter().any(|it| it.file == *need));
        let stuck = || {
            format!("{} needs a library that is not in the table, or a circle of them", first.file)
        };
        let next = waiting.iter().position(is_ready).ok_or_else(stuck)?;
        ordered.push(waiting.remove(next));
    }
    Ok(ordered)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(texts: &[&str]) -> Result<String> {
        let libraries = Vec::from_iter(texts.iter().map(|text| Library::parse(text).unwrap()));
        Ok(in_link_order(&libraries)?.iter().map(|it| &*it.file).collect())
    }

    #[test]
    fn library_comes_after_those_that_it_needs_however_few_it_names() {
        assert_eq!(
            order(&["file d\nneeds c", "file c\nneeds a b", "file b", "file a"]).unwrap(),
            "bacd"
        );
    }

    #[test]
    fn unknown_or_circular_need_is_refused() {
        assert!(order(&["file a\nneeds z"]).unwrap_err().starts_with("a needs"));
        assert!(order(&["file a\nneeds b", "file b\nneeds a"]).is_err());
    }
}
