//! Lists the GPUs, as their driver gives them.

use std::process::ExitCode;

use weft_comm::gpu::{self, Gpu};
use weft_settings::Settings;

use super::Section;
use crate::CommandError;

pub fn section(settings: &Settings) -> Section {
    let mut section = Section::new("GPUs");
    if !settings.gpu {
        gpu::ignore_drivers();
    }
    match gpu::load_driver().and_then(|driver| Ok((driver.vendor(), driver.gpus()?))) {
        Ok((vendor, gpus)) if gpus.is_empty() => {
            section.add(
                vendor.name,
                format!("no GPU is visible; check {}", vendor.visibility_variable),
            );
        }
        Ok((vendor, gpus)) => {
            for (ordinal, Gpu { name, pci_address }) in gpus.iter().enumerate() {
                section
                    .add(format!("{} {ordinal}", vendor.name), format!("{name} at {pci_address}"));
            }
        }
        Err(error) => section.add("none", format!("buffers must be in host memory, since {error}")),
    }
    section
}

/// Prints for a proxy the variable that chooses among the GPUs, and then the PCI address of each.
pub fn print_for_proxy() -> Result<ExitCode, CommandError> {
    let listed = gpu::load_driver().and_then(|driver| Ok((driver.vendor(), driver.gpus()?)));
    let (vendor, gpus) = listed?;
    println!("{}", vendor.visibility_variable);
    gpus.iter().for_each(|gpu| println!("{}", gpu.pci_address));
    Ok(ExitCode::SUCCESS)
}
