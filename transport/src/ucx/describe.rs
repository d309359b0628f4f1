//! Finds out which transports and devices UCX has and uses, by parsing what its `print_info` functions print.

use std::ffi::CStr;
use std::{fmt, ptr};

use super::context::{REMEDY, UcpContext};
use super::worker::{UcpEndpoint, UcpWorker};
use super::{library, tuning};
use crate::{JobLayout, Result};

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
    let context = UcpContext::open(library::get()?, &JobLayout::default(), &[])?;
    Ok(Description { version: version(&context), transports: resources(&context).0 })
}

/// The transports of a context, each with its devices.
pub(super) struct Resources(pub Vec<(String, Vec<String>)>);

/// Reads lines such as `# resource 1 : md 1 dev 1 flags -- tcp/eth0`.
pub(super) fn resources(context: &UcpContext) -> Resources {
    // SAFETY: the context is live.
    let text = printed(|to| unsafe { context.library.ucp_context_print_info(context.handle, to) });
    let resources = text.lines().filter(|line| line.contains(" resource "));
    let mut transports: Vec<(String, Vec<String>)> = Vec::new();
    for (name, device) in resources.filter_map(|line| line.rsplit(' ').next()?.split_once('/')) {
        match transports.iter_mut().find(|(known, _)| known == name) {
            Some((_, devices)) => devices.push(device.into()),
            None => transports.push((name.into(), vec![device.into()])),
        }
    }
    Resources(transports)
}

impl Resources {
    fn devices(&self) -> impl Iterator<Item = &String> {
        self.0.iter().flat_map(|(_, devices)| devices)
    }

    /// How many pairs of a transport and an RDMA port there are. Only a port's name has a colon, as in `mlx5_0:1`.
    pub fn on_rdma(&self) -> usize {
        self.devices().filter(|device| device.contains(':')).count()
    }

    pub fn has_shm(&self) -> bool {
        self.0.iter().any(|(name, _)| matches!(&**name, "posix" | "sysv"))
    }

    /// Whether some transport has RDMA and needs no queue pair for each peer.
    pub fn have_scalable_rdma(&self) -> bool {
        self.0.iter().any(|(name, _)| matches!(&**name, "dc_mlx5" | "srd"))
    }

    /// Whether every packet wakes a sleeping worker. EFA's transport has no events.
    pub fn have_events(&self) -> bool {
        self.0.iter().all(|(name, _)| name != "srd")
    }

    /// Fails unless UCX has opened `device`. UCX itself goes on without a named device if it has shared memory.
    pub fn require_device(&self, device: &str) -> Result<()> {
        if self.devices().any(|it| it == device) || tuning::user_has_set("UCX_NET_DEVICES") {
            return Ok(());
        }
        Err(library::unavailable(
            format!("UCX cannot use WEFT_DEVICE, which is {device:?}"),
            REMEDY,
        ))
    }
}

/// Reads lines such as `# lane[0]: 2:rc_verbs/rxe0:1.0 md[3] -> md[3]/ib/sysdev[255] am rma_bw#0`.
pub(super) fn carrier(worker: &UcpWorker, endpoint: UcpEndpoint) -> String {
    // SAFETY: an endpoint lasts as long as its worker.
    let text = printed(|to| unsafe { worker.context.library.ucp_ep_print_info(endpoint.0, to) });
    let mut lanes: Vec<String> = Vec::new();
    for line in text.lines().filter_map(|line| Some(line.split_once(" lane[")?.1)) {
        let words: Vec<_> = line.split_whitespace().collect();
        let carries_data = words.iter().any(|it| it.starts_with("am") || it.starts_with("rma"));
        let lane = words.get(1).and_then(|it| Some(it.split_once(':')?.1.rsplit_once('.')?.0));
        let lane = lane.map(|lane| lane.replacen('/', " on ", 1));
        lanes.extend(lane.filter(|lane| carries_data && !lanes.contains(lane)));
    }
    format!("UCX {} ({})", version(&worker.context), lanes.join(", "))
}

fn version(context: &UcpContext) -> String {
    let [major, minor, patch] = library::version(context.library);
    format!("{major}.{minor}.{patch}")
}

fn printed(print: impl FnOnce(*mut libc::FILE)) -> String {
    let (mut text, mut len) = (ptr::null_mut(), 0);
    // SAFETY: closing the stream leaves in `text` a C string that is ours to free.
    unsafe {
        let stream = libc::open_memstream(&mut text, &mut len);
        assert!(!stream.is_null(), "out of memory");
        print(stream);
        libc::fclose(stream);
        let printed = CStr::from_ptr(text).to_string_lossy().into_owned();
        libc::free(text.cast());
        printed
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transports = self.transports.iter();
        let list = transports.map(|(name, devices)| format!("{name} ({})", devices.join(", ")));
        write!(f, "UCX {}: {}", self.version, list.collect::<Vec<_>>().join(", "))
    }
}
