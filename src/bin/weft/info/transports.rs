//! Tries each transport, as a rank would.

use std::fs;

use weft_settings::Settings;
use weft_transport::Transport;
use weft_transport::shm::Shm;

use super::Section;

/// What loading UCX showed.
pub enum Ucx {
    #[cfg_attr(not(feature = "ucx"), allow(dead_code))]
    Usable {
        version: String,
        /// Each of UCX's own transports, with its devices.
        transports: Vec<(String, Vec<String>)>,
    },
    Unusable(String),
}

impl Ucx {
    #[cfg(feature = "ucx")]
    pub fn probe() -> Self {
        match weft_transport::ucx::describe() {
            Ok(found) => Self::Usable { version: found.version, transports: found.transports },
            Err(error) => Self::Unusable(error.to_string()),
        }
    }

    #[cfg(not(feature = "ucx"))]
    pub fn probe() -> Self {
        Self::Unusable("this build leaves it out; build weft with the Cargo feature `ucx`".into())
    }
}

pub fn section(settings: &Settings, ucx: &Ucx) -> Section {
    let mut section = Section::new("Transports");
    let shm = shared_memory(settings).unwrap_or_else(|error| format!("unusable: {error}"));
    section.add("shm", shm);
    match ucx {
        Ucx::Usable { version, transports } => {
            let lines =
                transports.iter().map(|(name, on)| format!("\n{name} on {}", on.join(", ")));
            section.add("ucx", format!("usable: UCX {version}{}", lines.collect::<String>()));
        }
        Ucx::Unusable(why) => section.add("ucx", format!("unusable: {why}")),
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

/// Yama never keeps a process from itself, so trying does not show this.
fn yama_parts_siblings() -> bool {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    scope.trim() == "3" || (scope.trim() == "2" && !rustix::process::geteuid().is_root())
}
