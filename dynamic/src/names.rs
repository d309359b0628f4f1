//! Published names, which are files in a directory of the user's that a cluster's hosts share.
//!
//! A file is named after a hash of its service and its publisher's family of jobs, and is locked
//! for as long as the publisher lives. It holds a version line, the port's name and the service's
//! name.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use weft_core::{Result, error};

use crate::JobConnector;
use crate::port::PortAddress;
use weft_comm::Runtime;
use weft_comm::hash;

const VERSION: &[u8] = b"weft name 1";
const MAX_SERVICE_BYTES: usize = 4096;
const MAX_PORT_BYTES: usize = 1023;

/// A name that this process has published. Dropping it takes the name back.
pub struct Publication {
    path: PathBuf,
    file: File,
}

impl Drop for Publication {
    fn drop(&mut self) {
        // Another process of the family may have unpublished the name, and then published it with
        // its own file.
        if self.file.metadata().is_ok_and(|it| it.nlink() > 0) {
            _ = fs::remove_file(&self.path);
        }
    }
}

/// Lets this user's jobs find `port` as `service`, until this process ends.
pub fn publish(runtime: &Runtime, service: &[u8], port: &str) -> Result<()> {
    if service.len() > MAX_SERVICE_BYTES {
        return Err(error!(
            Service,
            "the service's name is {} bytes long: use at most {MAX_SERVICE_BYTES}",
            service.len()
        ));
    }
    if port.trim().len() > MAX_PORT_BYTES || port.trim().contains('\n') {
        return Err(error!(Port, "a port's name is one line of at most {MAX_PORT_BYTES} bytes"));
    }
    let path = own_file(runtime, service)?;
    if live_port(&path, service).is_some() {
        return Err(error!(
            Service,
            "this job has already published {}: unpublish it first",
            shown(service)
        ));
    }
    let draft = path.with_extension(format!("{:x}-{}", runtime.identity().job, runtime.rank()));
    let contents = [VERSION, port.trim().as_bytes(), service].join(&b'\n');
    let file =
        write_locked(&draft, &contents).and_then(|file| fs::rename(&draft, &path).map(|()| file));
    let file = file.map_err(|cause| {
        _ = fs::remove_file(&draft);
        error!(
            Service,
            "{} cannot be written: {cause}; set WEFT_NAMES to another directory",
            path.display()
        )
    })?;
    JobConnector::of(runtime).publications.lock().push(Publication { path, file });
    Ok(())
}

/// Takes back a name that this job, or one of its family, has published.
pub fn unpublish(runtime: &Runtime, service: &[u8], port: &str) -> Result<()> {
    let path = own_file(runtime, service)?;
    if live_port(&path, service).as_deref() != Some(port.trim()) {
        return Err(error!(
            Service,
            "this job has not published {} with that port: check both",
            shown(service)
        ));
    }
    _ = fs::remove_file(&path);
    JobConnector::of(runtime).publications.lock().retain(|publication| publication.path != path);
    Ok(())
}

/// The port that is published as `service`. A name of this job's family comes first, and then the
/// latest of any other job.
pub fn lookup(runtime: &Runtime, service: &[u8]) -> Result<String> {
    let (own, prefix) = (own_file(runtime, service)?, format!("{:016x}-", hash(service)));
    let directory = own.parent().expect("it is in a directory");
    let files = fs::read_dir(directory).into_iter().flatten().flatten();
    let files = files.filter(|it| {
        it.file_name().to_str().is_some_and(|it| it.starts_with(&prefix) && !it.contains('.'))
    });
    let mut files: Vec<_> = files.map(|file| file.path()).collect();
    files.sort_by_cached_key(|it| {
        (*it != own, Reverse(fs::metadata(it).and_then(|it| it.modified()).ok()))
    });
    files.iter().find_map(|file| live_port(file, service)).ok_or_else(|| {
        let (service, directory) = (shown(service), directory.display());
        error!(Name, "no running job has published {service} in {directory}: publish it first")
    })
}

fn own_file(runtime: &Runtime, service: &[u8]) -> Result<PathBuf> {
    let home = || Some(std::env::home_dir()?.join(".weft/names"));
    let directory = runtime.settings().names.clone().or_else(home);
    let directory =
        directory.ok_or_else(|| error!(Other, "there is no home directory: set WEFT_NAMES"))?;
    Ok(directory.join(format!("{:016x}-{:016x}", hash(service), runtime.identity().family)))
}

fn write_locked(path: &Path, contents: &[u8]) -> io::Result<File> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path.parent().expect("it is in a directory"))?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    // On a file system without locks this fails, and no name is then ever taken for stale.
    _ = file.try_lock();
    file.write_all(contents).and_then(|()| file.sync_data()).map(|()| file)
}

/// The port in `path`, if that is this user's file for `service` and its publisher lives.
fn live_port(path: &Path, service: &[u8]) -> Option<String> {
    let is_ours = fs::symlink_metadata(path)
        .is_ok_and(|it| it.is_file() && it.uid() == rustix::process::geteuid().as_raw());
    let (file, mut contents) = (File::open(is_ours.then_some(path)?).ok()?, Vec::new());
    (&file).take(2 * MAX_SERVICE_BYTES as u64).read_to_end(&mut contents).ok()?;
    let port = port_in(&contents, service)?;
    // On some file systems a lock holds on one host only, so a port that answers counts too.
    if file.try_lock_shared().is_err()
        || port.parse::<PortAddress>().is_ok_and(|it| it.dial().is_ok())
    {
        return Some(port.into());
    }
    _ = fs::remove_file(path);
    None
}

fn port_in<'a>(contents: &'a [u8], service: &[u8]) -> Option<&'a str> {
    let mut lines = contents.splitn(3, |&byte| byte == b'\n');
    let (version, port, name) = (lines.next()?, lines.next()?, lines.next()?);
    (version == VERSION && name == service && port.len() <= MAX_PORT_BYTES)
        .then(|| str::from_utf8(port).ok())?
}

fn shown(service: &[u8]) -> String {
    format!("{:?}", String::from_iter(String::from_utf8_lossy(service).chars().take(80)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_serves_only_its_own_service_and_version() {
        let whole = b"weft name 1\nport\ntwo\nlines";
        assert_eq!(port_in(whole, b"two\nlines"), Some("port"));
        for seed in 0..2000 {
            let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), whole.to_vec());
            let at = random.usize(..bytes.len());
            bytes[at] ^= random.u8(1..);
            assert!(
                port_in(&bytes, b"two\nlines").is_none() || (12..16).contains(&at),
                "seed {seed}"
            );
            assert_eq!(port_in(&whole[..at], b"two\nlines"), None);
        }
    }
}
