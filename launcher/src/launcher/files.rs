//! The files that take the ranks' output. The launcher writes them, so the hosts need not share them.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::{Stat, fstat};
use rustix::stdio::{stderr, stdout};

use super::tags::Fields;
use crate::Output;
use crate::failure::Failure;
use crate::proxy_protocol::{Pipe, Stream};

/// The most files that stay open. A job may have more than the launcher may open, and the rest are opened
/// for each write.
const MAX_OPEN_FILES: usize = 256;

#[derive(Default)]
pub(super) struct Files {
    /// The index of each pipe's file.
    routes: HashMap<Pipe, usize>,
    files: Vec<OutputFile>,
}

struct OutputFile {
    path: PathBuf,
    kept_open: Option<Mutex<File>>,
}

impl Files {
    /// Creates or empties the files of all `ranks`.
    pub fn create(output: &Output, ranks: u32, fields: &Fields) -> Result<Self, Failure> {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        let most_open = limit.map_or(MAX_OPEN_FILES, |it| MAX_OPEN_FILES.min(it as usize / 4));
        let (mut all, mut by_name, mut by_inode) =
            (Self::default(), HashMap::new(), HashMap::new());
        let streams = Stream::BOTH.into_iter().zip(&output.files);
        for (stream, pattern) in streams.take(if output.is_merged { 1 } else { 2 }) {
            let Some(pattern) = pattern else { continue };
            for pipe in (0..ranks).map(|rank| Pipe { rank, stream }) {
                let path = PathBuf::from(OsString::from_vec(fields.fill(pattern, pipe)));
                if !by_name.contains_key(&path) {
                    let (file, metadata) =
                        create(&path, output.makes_folders).map_err(|it| failure(&path, &it))?;
                    // Two names may be one file, whose lines must still be whole.
                    let index =
                        *by_inode.entry((metadata.dev(), metadata.ino())).or_insert_with(|| {
                            // A FIFO stays open, since its reader would take a close for the end.
                            let stays_open = all.files.len() < most_open || !metadata.is_file();
                            let kept_open = stays_open.then(|| Mutex::new(file));
                            all.files.push(OutputFile { path: path.clone(), kept_open });
                            all.files.len() - 1
                        });
                    by_name.insert(path.clone(), index);
                }
                all.routes.insert(pipe, by_name[&path]);
            }
        }
        Ok(all)
    }

    /// The index of the file that takes `pipe`, if one does.
    pub fn route(&self, pipe: Pipe) -> Option<usize> {
        self.routes.get(&pipe).copied()
    }

    pub fn append(&self, index: usize, text: &[u8]) -> Result<(), Failure> {
        let OutputFile { path, kept_open } = &self.files[index];
        let written = match kept_open {
            Some(file) => file.lock().write_all(text),
            None => open(path).and_then(|mut file| file.write_all(text)),
        };
        written.map_err(|cause| failure(path, &cause))
    }
}

fn create(path: &Path, makes_folders: bool) -> io::Result<(File, fs::Metadata)> {
    if let Some(folder) = path.parent().filter(|_| makes_folders) {
        fs::create_dir_all(folder)?;
    }
    let file = open(path)?;
    let metadata = file.metadata()?;
    // A name such as `/dev/stdout` may be the job script's log. Its other writers share our position in it,
    // so our own descriptor is used.
    let is_same = |it: Stat| (it.st_dev, it.st_ino) == (metadata.dev(), metadata.ino());
    if let Some(own) = [stdout(), stderr()].into_iter().find(|it| fstat(it).is_ok_and(is_same))
        && metadata.is_file()
    {
        return Ok((own.try_clone_to_owned()?.into(), metadata));
    }
    if metadata.len() > 0 && metadata.is_file() {
        file.set_len(0)?;
    }
    Ok((file, metadata))
}

fn open(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

fn failure(path: &Path, cause: &io::Error) -> Failure {
    Failure::Output(format!("{}: {cause}", path.display()))
}
