//! Describes a host for the report: part of `weft info`, the kernel, the limits and the settings.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs};

use bytesize::ByteSize;
use rustix::process::{Resource, getrlimit};
use weft_settings::{Settings, TABLE};
use weft_transport::nic::{attribute, names_in};

use super::finding::Finding;
use crate::CommandError;
use crate::info::{self, Section};

pub const SUBCOMMAND: &str = "describe-host";

/// A setting whose name has one of these may hold a secret. `WEFT_SSH` is a whole command line.
const SECRET_WORDS: [&str; 9] =
    ["AUTH", "COOKIE", "CREDENTIAL", "KEY", "PASS", "SECRET", "SSH", "TOKEN", "UUID"];

/// Runs [`print`] in a process of its own. That loads both libraries, which would disturb the one that is
/// checked, and a library may crash there.
pub fn describe() -> Finding {
    let run = |weft| Command::new(weft).arg(SUBCOMMAND).stdin(Stdio::null()).output();
    match env::current_exe().and_then(run) {
        Ok(output) if output.status.success() => {
            let text = String::from_utf8_lossy(&output.stdout);
            Finding::Host(text.split("\n\n").map(|section| section.trim_end().into()).collect())
        }
        Ok(output) => Finding::Warning(format!(
            "`weft info` fails here, with {}: {}",
            output.status,
            String::from_utf8_lossy(&output.stderr).trim()
        )),
        Err(cause) => Finding::Warning(format!("`weft info` cannot be started here: {cause}")),
    }
}

pub fn print() -> Result<ExitCode, CommandError> {
    let text = |name: std::ffi::OsString| name.to_string_lossy().into_owned();
    // The variables are read before a library can change them.
    let environment = environment(env::vars_os().map(|(name, value)| (text(name), text(value))));
    let [transports, devices] = info::network(&Settings::from_env()?.0);
    let sections = [info::build(), system(), transports, devices, drivers(), environment];
    io::stdout().write_all(sections.map(|section| section.to_string()).join("\n").as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn system() -> Section {
    let mut section = Section::new("System");
    let kernel =
        ["ostype", "osrelease", "version"].map(|it| attribute(Path::new("/proc/sys/kernel"), it));
    section.add("kernel", kernel.join(" "));
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let name = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    section.add("distribution", name.unwrap_or("unknown").trim_matches('"'));
    let limit = |resource, show: fn(u64) -> String| {
        getrlimit(resource).current.map_or("unlimited".into(), show)
    };
    section.add("locked memory", limit(Resource::Memlock, |bytes| ByteSize(bytes).to_string()));
    section.add("address space", limit(Resource::As, |bytes| ByteSize(bytes).to_string()));
    section.add("open files", limit(Resource::Nofile, |count| count.to_string()));
    section
}

fn drivers() -> Section {
    let mut section = Section::new("Drivers");
    let classes = [("infiniband", &["fw_ver", "board_id"][..]), ("net", &["mtu", "speed"])];
    for (class, attributes) in classes {
        let class = Path::new("/sys/class").join(class);
        for name in names_in(&class) {
            let device = class.join(&name);
            let driver = fs::read_link(device.join("device/driver")).ok();
            let driver =
                driver.and_then(|it| Some(format!("driver {}", it.file_name()?.display())));
            let values = attributes.iter().map(|name| (name, attribute(&device, name)));
            let values = values.filter(|(_, value)| !value.is_empty());
            let facts =
                driver.into_iter().chain(values.map(|(name, value)| format!("{name} {value}")));
            section.add(name, Vec::from_iter(facts).join(", "));
        }
    }
    section
}

/// The variables that concern the network, and no others.
fn environment(variables: impl Iterator<Item = (String, String)>) -> Section {
    let is_relevant = |name: &str| {
        name == "LD_LIBRARY_PATH" || ["WEFT_", "UCX_", "FI_"].iter().any(|it| name.starts_with(it))
    };
    let mut variables: Vec<_> = variables.filter(|(name, _)| is_relevant(name)).collect();
    variables.sort();
    let mut section = Section::new("Environment");
    if variables.is_empty() {
        section.add("none", "no WEFT_, UCX_ or FI_ variable is set");
    }
    for (name, value) in variables {
        let is_unknown = name.starts_with("WEFT_") && !TABLE.iter().any(|it| it.name == name);
        // A partition key of InfiniBand is only a number.
        let words = name.to_uppercase().replace("PKEY", "");
        let is_withheld = is_unknown || SECRET_WORDS.iter().any(|word| words.contains(word));
        section.add(name, if is_withheld { "(withheld)".into() } else { format!("{value:?}") });
    }
    section
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn environment_has_the_settings_of_the_network_and_no_secret() {
        let shown = ["FI_PROVIDER", "UCX_IB_PKEY", "UCX_TLS", "WEFT_DEVICE"];
        let withheld = ["FI_CXI_AUTH_KEY", "FI_OPX_UUID", "UCX_token", "WEFT_LOGIN", "WEFT_SSH"];
        let secret = withheld.into_iter().chain(["HOME", "SLURM_JWT", "WIFI_NAME"]);
        let variables =
            shown.map(|name| (name, "plain")).into_iter().chain(secret.map(|it| (it, "hunter2")));
        let text =
            environment(variables.map(|(name, value)| (name.into(), value.into()))).to_string();
        let counts = ["plain", "withheld", "hunter2", "\n"].map(|word| text.matches(word).count());
        assert_eq!(counts, [4, 5, 0, 10], "{text}");
    }
}
