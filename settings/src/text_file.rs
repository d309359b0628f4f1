//! Reads the files that describe a job or its settings, as people type and save them.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// A host file, a rank file, a file of programs or a tuning table. Its errors name it.
#[derive(Debug, PartialEq, Eq)]
pub struct TextFile {
    /// Such as "the host file hosts.txt".
    title: String,
    /// Every line ends in a plain newline.
    text: String,
}

impl TextFile {
    /// Reads UTF-8 or UTF-16, with any line ends. `kind` is what the user calls such a file.
    pub fn read(kind: &str, path: &Path) -> Result<Self, String> {
        let (title, mut bytes) = (format!("the {kind} {}", path.display()), Vec::new());
        match File::open(path).and_then(|it| it.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
            Err(cause) => Err(format!("{title} cannot be read: {cause}")),
            Ok(len) if len as u64 > MAX_FILE_BYTES => Err(format!("{title} is longer than 16 MiB")),
            Ok(_) => Ok(Self::new(title, &encoding_rs::UTF_8.decode(&bytes).0)),
        }
    }

    /// A file that holds `text`. Errors call it `title`.
    pub fn new(title: String, text: &str) -> Self {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        // Files that were joined may have a byte order mark in the middle.
        Self { title, text: text.replace(['\u{a0}', '\u{feff}'], " ") }
    }

    /// The lines that hold more than a comment, trimmed, each with its number.
    pub fn lines(&self) -> impl Iterator<Item = (usize, &str)> {
        let lines = self.text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
        (1..).zip(lines).filter(|(_, line)| !line.is_empty())
    }

    /// The words of each command, with the number of its first line. They are quoted as for a shell,
    /// but nothing is expanded. A backslash at its end continues a line.
    pub fn commands(&self) -> impl Iterator<Item = Result<(usize, Vec<String>), String>> {
        let is_comment = |line: &str| line.starts_with('#') || line.starts_with("//");
        let mut lines = (1..).zip(self.text.lines().map(str::trim));
        let commands = std::iter::from_fn(move || {
            let (number, first) = lines.find(|(_, line)| !line.is_empty() && !is_comment(line))?;
            let mut command = String::from(first);
            while command.ends_with('\\') {
                command.pop();
                command.extend([" ", lines.find(|it| !is_comment(it.1)).map_or("", |it| it.1)]);
            }
            Some((number, command))
        });
        commands.map(|(number, command)| match shlex::split(&command) {
            None => Err(self.mistake(number, "a quotation mark is not closed")),
            Some(words) if words.iter().any(|it| it.contains(['\0', '\u{fffd}'])) => {
                Err(self.mistake(number, "it is not text in UTF-8: save the file as that"))
            }
            Some(words) => Ok((number, words)),
        })
    }

    /// The error for a line that is at fault.
    pub fn mistake(&self, line: usize, why: impl Display) -> String {
        self.error(format_args!("has a mistake on line {line}: {why}"))
    }

    /// The error for the file as a whole, such as "names no host".
    pub fn error(&self, why: impl Display) -> String {
        format!("{} {why}", self.title)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commands(text: &str) -> Result<Vec<(usize, String)>, String> {
        let file = TextFile::new("it".into(), text);
        file.commands().map(|it| it.map(|(line, words)| (line, words.join("|")))).collect()
    }

    #[test]
    fn commands_are_quoted_continued_and_never_expanded() {
        let text = "# a\r\n\r\n-n\t1 'b c' x#y $HOME * # it's\r\n// d\r\n-n 2 \\ \r\n# e\r\n f \\";
        let expected = [(3, "-n|1|b c|x#y|$HOME|*".into()), (5, "-n|2|f".into())];
        assert_eq!(commands(text).unwrap(), expected);
        assert!(commands("a\nb 'c\n").unwrap_err().contains("line 2: a quotation mark"));
        assert!(commands("caf\u{fffd}").unwrap_err().contains("line 1: it is not text in UTF-8"));
    }
}
