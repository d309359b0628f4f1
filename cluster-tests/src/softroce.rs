//! Runs jobs between two emulated hosts that have soft-RoCE, and reads what crossed their cable.
//!
//! A boot takes many seconds, so one boot runs a whole list of jobs.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use pcap_file::pcap::PcapReader;

use crate::{Outcome, network_libraries, repository, run, scratch};

const JOB_LIMIT: Duration = Duration::from_secs(150);
const BOOT_LIMIT: Duration = Duration::from_secs(25 * 60);
/// The first boot on a machine also fetches a kernel.
const SET_UP_LIMIT: Duration = Duration::from_secs(5 * 60);

/// A guest with one CPU and no AVX takes much less work to emulate. But unless a second CPU is possible, QEMU drops
/// the guest's memory barriers. Its own I/O thread can then miss a virtio notification, and the cable stalls for good.
const GUEST: &str = "-cpu Nehalem -smp 1,maxcpus=2";

const ROCE_PORT: u16 = 4791;
/// Where `softroce-job.sh` sends the name of each job.
const NAME_PORT: u16 = 9;

/// The jobs of one boot. Ranks are assigned to the guests round-robin. A job that fails does not stop the
/// later jobs. The guests start with two cables, each of which has its own subnet and RDMA devices.
#[derive(Default)]
pub struct Plan {
    script: String,
}

impl Plan {
    /// Adds a job. `words` are as `env` takes them: any variables, a program, its arguments.
    pub fn job(&mut self, name: &str, ranks: usize, words: &[impl AsRef<str>]) -> &mut Self {
        let (seconds, ranks) = (JOB_LIMIT.as_secs().to_string(), ranks.to_string());
        let libraries = format!("LD_LIBRARY_PATH={}", network_libraries().display());
        let start = ["./softroce-job.sh", name, &seconds, &ranks, "env", &libraries];
        let line = start.into_iter().chain(words.iter().map(AsRef::as_ref));
        self.command(&shlex::try_join(line).expect("no word has a NUL"))
    }

    /// Adds a line of shell, which both guests run.
    pub fn command(&mut self, line: &str) -> &mut Self {
        self.script += &format!("PATH=$PATH:/sbin {line}\n");
        self
    }

    /// Leaves the later jobs only the first cable.
    pub fn unplug_second_cable(&mut self) -> &mut Self {
        self.command("rdma link delete rxe1").command("ip link set eth1 down")
    }

    /// Boots the guests and runs the jobs in order.
    pub fn run(&self) -> Boot {
        // This folder is kept until the next boot, for debugging a failure.
        let share = scratch().join("softroce");
        _ = fs::remove_dir_all(&share);
        fs::create_dir(&share).expect("the target directory is writable");
        let captures = ["cable.pcap", "cable2.pcap"].map(|name| share.join(name));
        let folder = repository().join("cluster-tests");
        let mut rig = Command::new(folder.join("softroce.sh"));
        rig.args([&self.script; 2]).current_dir(folder);
        rig.env("SOFTROCE_SHARE", &share).env("SOFTROCE_CABLES", "2");
        rig.env("SOFTROCE_PCAP", &captures[0]).env("SOFTROCE_PCAP2", &captures[1]);
        rig.env("SOFTROCE_TIMEOUT", BOOT_LIMIT.as_secs().to_string()).env("SOFTROCE_QEMU", GUEST);
        let rig = run(&rig, BOOT_LIMIT + SET_UP_LIMIT);
        assert!(captures[1].exists(), "the guests did not start: {rig}");
        Boot { rig, packets: captures.map(|it| read_capture(&it)), share }
    }
}

/// What a [`Plan`] left behind.
pub struct Boot {
    rig: Outcome,
    packets: [HashMap<String, Vec<Packet>>; 2],
    share: PathBuf,
}

impl Boot {
    /// How a job ended and what it printed. Panics if it never ran or never ended.
    pub fn outcome(&self, job: &str) -> Outcome {
        let read = |part| fs::read_to_string(self.share.join(format!("{job}.{part}")));
        let (Ok(status), Ok(stdout), Ok(stderr)) = (read("status"), read("stdout"), read("stderr"))
        else {
            panic!("the rig failed before {job} ended: {}", self.rig);
        };
        let code: i32 = status.trim().parse().expect("a status is a number");
        let stdout = stdout.split_inclusive('\n').filter(|line| !line.starts_with("HYDRA_LAUNCH"));
        let status = ExitStatus::from_raw(code << 8);
        Outcome { status, stdout: stdout.collect(), stderr, command: format!("job {job}") }
    }

    /// The RoCE packets on the first cable, in both directions, from the start of a job to the start of the
    /// next.
    pub fn packets(&self, job: &str) -> &[Packet] {
        self.packets_on(0, job)
    }

    /// The same for the cable with the index `cable`.
    pub fn packets_on(&self, cable: usize, job: &str) -> &[Packet] {
        let packets = self.packets[cable].get(job);
        packets.unwrap_or_else(|| panic!("{job} is not in the capture: {}", self.rig))
    }
}

/// One RoCE packet.
#[derive(Debug)]
pub struct Packet {
    /// What it does.
    pub kind: Kind,
    /// The source host, queue pair and sequence number. A retransmitted packet has the same id.
    pub id: (u8, usize, usize),
    /// How many bytes follow its base transport header.
    pub len: usize,
    /// The first of those bytes: as many as the capture keeps.
    pub start: Vec<u8>,
}

/// The operations of a reliable connection, as the InfiniBand specification groups their opcodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// All or part of a send.
    Send,
    /// All or part of an RDMA WRITE.
    Write,
    /// The request of an RDMA READ.
    Read {
        /// How much it asks for.
        bytes: usize,
    },
    /// Part of the answer to an RDMA READ.
    ReadResponse,
    /// An atomic compare-and-swap.
    CompareAndSwap,
    /// An atomic fetch-and-add.
    FetchAndAdd,
    /// Anything else, such as an acknowledgement or a datagram.
    Other,
}

impl Packet {
    const HEADER_BYTES: usize = 12;

    fn parse(datagram: &Datagram<'_>) -> Self {
        let (header, rest) = datagram.start.split_at(Self::HEADER_BYTES);
        let kind = match header[0] {
            0..=5 => Kind::Send,
            6..=11 => Kind::Write,
            // The length follows an address and a key.
            12 => Kind::Read { bytes: big_endian(&rest[12..16]) },
            13..=16 => Kind::ReadResponse,
            19 => Kind::CompareAndSwap,
            20 => Kind::FetchAndAdd,
            _ => Kind::Other,
        };
        let [queue_pair, number] = [4, 8].map(|at| big_endian(&header[at..at + 4]) % (1 << 24));
        Self {
            kind,
            id: (datagram.sender, queue_pair, number),
            len: datagram.len - Self::HEADER_BYTES,
            start: rest.to_vec(),
        }
    }
}

/// A UDP datagram whose end the capture may have cut off.
struct Datagram<'a> {
    /// The last byte of its Ethernet address.
    sender: u8,
    port: u16,
    len: usize,
    start: &'a [u8],
}

impl<'a> Datagram<'a> {
    fn parse(frame: &'a [u8]) -> Option<Self> {
        let headers = etherparse::LaxPacketHeaders::from_ethernet(frame).ok()?;
        let udp = headers.transport?.udp()?;
        let len = usize::from(udp.length) - udp.header_len();
        let sender = headers.link?.ethernet2()?.source[5];
        Some(Self { sender, port: udp.destination_port, len, start: headers.payload.slice() })
    }
}

fn big_endian(bytes: &[u8]) -> usize {
    u32::from_be_bytes(bytes.try_into().expect("four bytes")) as usize
}

fn read_capture(path: &Path) -> HashMap<String, Vec<Packet>> {
    let file = File::open(path).expect("the capture is readable");
    let mut frames = PcapReader::new(file).expect("QEMU writes pcap");
    let mut jobs: Vec<(String, Vec<Packet>)> = Vec::new();
    while let Some(frame) = frames.next_raw_packet() {
        let frame = frame.expect("QEMU writes whole records");
        let Some(datagram) = Datagram::parse(&frame.data) else { continue };
        match (datagram.port, jobs.last_mut()) {
            (NAME_PORT, _) => jobs.push((String::from_utf8_lossy(datagram.start).into(), vec![])),
            (ROCE_PORT, Some((_, packets))) => packets.push(Packet::parse(&datagram)),
            _ => {}
        }
    }
    jobs.into_iter().collect()
}
