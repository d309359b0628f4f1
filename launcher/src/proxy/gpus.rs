//! Gives each rank of this host its nearest GPUs.

use std::ffi::OsString;
use std::process::{Command, Stdio};

use weft_topology::{CpuSet, DeviceLocality, deal_devices};

/// The subcommand of `weft` that prints a driver's variable for choosing GPUs, and then the PCI address of each GPU.
pub const GPUS_SUBCOMMAND: &str = "list-gpus";

/// The GPUs of one rank.
pub struct GpuShare {
    /// The driver's variable, and its value for the rank.
    pub visible: (String, String),
    pub pci_addresses: Vec<String>,
}

/// The shares of ranks that have `bindings`, and are each to get `each` GPUs.
///
/// `lister` runs [`GPUS_SUBCOMMAND`] in the ranks' environment, whose values `variable` gives. So the driver counts
/// the GPUs as it would for a rank, within a scheduler's limits, and is not loaded into the proxy.
pub fn shares(
    mut lister: Command,
    variable: impl Fn(&str) -> Option<OsString>,
    bindings: &[CpuSet],
    each: usize,
) -> Result<Vec<GpuShare>, String> {
    let failed = |cause: &str| format!("--gpus-per-proc cannot list the GPUs: {cause}");
    let listed = lister.arg(GPUS_SUBCOMMAND).stdin(Stdio::null()).output();
    let listed = listed.map_err(|error| failed(&error.to_string()))?;
    let [printed, errors] = [&listed.stdout, &listed.stderr].map(|it| String::from_utf8_lossy(it));
    let lines = Vec::from_iter(printed.lines());
    let Some((&name, addresses)) = lines.split_first().filter(|_| listed.status.success()) else {
        return Err(failed(errors.trim().trim_start_matches("weft: ")));
    };
    if addresses.len() < each {
        let count = addresses.len();
        return Err(format!(
            "--gpus-per-proc asks for {each}, and the ranks see {count} GPUs: check {name}"
        ));
    }
    let given = variable(name).unwrap_or_default().to_string_lossy().into_owned();
    let label = |&ordinal: &usize| match given.split(',').nth(ordinal).map(str::trim) {
        Some(label) if !label.is_empty() => label.to_owned(),
        _ => ordinal.to_string(),
    };
    let localities = DeviceLocality::of_each(addresses).map_err(|error| error.to_string())?;
    let share = |gpus: Vec<usize>| GpuShare {
        visible: (name.into(), Vec::from_iter(gpus.iter().map(label)).join(",")),
        pci_addresses: gpus.iter().map(|&it| addresses[it].into()).collect(),
    };
    Ok(deal_devices(&localities, bindings, each).into_iter().map(share).collect())
}
