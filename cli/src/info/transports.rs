//! Tries each transport, as a rank would.

use std::fs;

use weft_settings::Settings;
use weft_transport::Transport;
use weft_transport::shm::Shm;

use super::Section;

/// What loading UCX or libfabric showed.
pub enum Library {
    #[cfg_attr(not(any(feature = "ucx", feature = "ofi")), allow(dead_code))]
    Usable {
        version: String,
        /// Each of its own transports or providers, with its devices.
        transports: Vec<(String, Vec<String>)>,
    },
    Unusable(String),
}

impl Library {
    pub fn ucx() -> Self {
        std::cfg_select! {
            feature = "ucx" => weft_transport::ucx::describe().map_or_else(
                |error| Self::Unusable(error.to_string()),
                |it| Self::Usable { version: format!("UCX {}", it.version), transports: it.transports },
            ),
            _ => Self::left_out("ucx"),
        }
    }

    pub fn ofi() -> Self {
        std::cfg_select! {
            feature = "ofi" => weft_transport::ofi::describe().map_or_else(
                |error| Self::Unusable(error.to_string()),
                |it| Self::Usable { version: format!("libfabric {}", it.version), transports: it.providers },
            ),
            _ => Self::left_out("ofi"),
        }
    }

    #[cfg(not(all(feature = "ucx", feature = "ofi")))]
    fn left_out(feature: &str) -> Self {
        Self::Unusable(format!(
            "this build leaves it out; build weft with the Cargo feature `{feature}`"
        ))
    }
}

pub fn section(settings: &Settings, ucx: &Library, ofi: &Library) -> Section {
    let mut section = Section::new("Transports");
    let shm = shared_memory(settings).unwrap_or_else(|error| format!("unusable: {error}"));
    section.add("shm", shm);
    for (name, library) in [("ucx", ucx), ("ofi", ofi)] {
        match library {
            Library::Usable { version, transports } => {
                let lines =
                    transports.iter().map(|(name, on)| format!("\n{name} on {}", on.join(", ")));
                section.add(name, format!("usable: {version}{}", lines.collect::<String>()));
            }
            Library::Unusable(why) => section.add(name, format!("unusable: {why}")),
        }
    }
    section
}

fn shared_memory(settings: &Settings) -> weft_transport::Result<String> {
    let mut shm = Shm::start(settings)?;
    let (_, to_itself) = shm.connect(0, 0, &shm.address())?;
    let hindrance = if !settings.cross_memory {
        "WEFT_CROSS_MEMORY is off"
    } else if to_itself.transfer_bytes == 0 {
        "the kernel refuses process_vm_readv; a container may need CAP_SYS_PTRACE"
    } else if yama_parts_siblings() {
        "kernel.yama.ptrace_scope is above 1"
    } else {
        return Ok("usable, with cross-memory attach".into());
    };
    Ok(format!("usable, without cross-memory attach: {hindrance}"))
}

/// Whether Yama forbids cross-memory attach between ranks. A trial on this process cannot show that, since
/// Yama never keeps a process from itself.
fn yama_parts_siblings() -> bool {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    scope.trim() == "3" || (scope.trim() == "2" && !rustix::process::geteuid().is_root())
}
