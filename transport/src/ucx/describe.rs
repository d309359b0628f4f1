//! What `weft info` says of UCX.

use std::fmt;

use super::context::Context;
use super::library;
use crate::Result;

/// The UCX that this process loads, and what it can use here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    /// The library's version, such as `1.13.1`.
    pub version: String,
    /// Each of UCX's transports with its devices, after the user's `UCX_*` settings.
    pub transports: Vec<(String, Vec<String>)>,
}

/// Loads UCX and looks for devices. It connects to nothing.
pub fn describe() -> Result<Description> {
    let library = library::get()?;
    let [major, minor, patch] = library::version(library);
    let report = Context::open(library, &[])?.report();
    Ok(Description { version: format!("{major}.{minor}.{patch}"), transports: transports(&report) })
}

/// Reads lines such as `# resource 1 : md 1 dev 1 flags -- tcp/eth0`.
fn transports(report: &str) -> Vec<(String, Vec<String>)> {
    let resources = report.lines().filter(|line| line.contains(" resource "));
    let mut transports: Vec<(String, Vec<String>)> = Vec::new();
    for (name, device) in resources.filter_map(|line| line.rsplit(' ').next()?.split_once('/')) {
        match transports.iter_mut().find(|(known, _)| known == name) {
            Some((_, devices)) => devices.push(device.into()),
            None => transports.push((name.into(), vec![device.into()])),
        }
    }
    transports
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transports = self.transports.iter();
        let list = transports.map(|(name, devices)| format!("{name} ({})", devices.join(", ")));
        write!(f, "UCX {}: {}", self.version, list.collect::<Vec<_>>().join(", "))
    }
}
