//! How a parallel file system deals a file's bytes to its servers, and asking Lustre for a way.
//!
//! Two clients that write one stripe take its lock from each other. So a collective access gives each stripe to one
//! aggregator, and each aggregator as few servers as it can.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use serde::{Deserialize, Serialize};

/// With these flags Lustre makes a file that has no layout yet: its `O_LOV_DELAY_CREATE`.
pub const DELAY_LAYOUT: libc::c_int = libc::O_NOCTTY | libc::O_ASYNC;
/// Lustre's `LL_IOC_LOV_SETSTRIPE`.
const SET_LAYOUT: libc::Ioctl = libc::_IOW::<libc::c_long>(b'f' as u32, 154);
/// Lustre's stripes are multiples of this.
const GRAIN_BYTES: usize = 64 << 10;
/// To ask for more is to ask for all.
const MOST_SERVERS: usize = 2000;

/// The first words of Lustre's layouts: plain, plain with a pool, and of several components.
const PLAIN: u32 = 0x0bd1_0bd0;
const POOLED: u32 = 0x0bd3_0bd0;
const COMPOSITE: u32 = 0x0bd6_0bd0;
const PLAIN_BYTES: usize = 32;
const COMPONENT_BYTES: usize = 48;

/// A file's stripes. 0 stands for a value that is unknown, or left to the file system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Striping {
    /// The length of a stripe: `striping_unit`.
    pub unit_bytes: usize,
    /// How many servers take the stripes in turn: `striping_factor`.
    pub servers: usize,
}

impl Striping {
    /// Asks Lustre for these stripes. It refuses if `file` has a layout already.
    pub(crate) fn request(self, file: &File) -> io::Result<()> {
        let layout = self.to_layout();
        // SAFETY: the descriptor is open, and the request reads one plain layout.
        match unsafe { libc::ioctl(file.as_raw_fd(), SET_LAYOUT, layout.as_ptr()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// The stripes of a file on Lustre.
    pub(crate) fn of(file: &File) -> Option<Self> {
        let mut layout = vec![0; 64 << 10];
        let len = rustix::fs::fgetxattr(file, "lustre.lov", &mut layout[..]).ok()?;
        Self::from_layout(&layout[..len])
    }

    fn to_layout(self) -> [u8; PLAIN_BYTES] {
        let unit = self.unit_bytes.min(1 << 31).next_multiple_of(GRAIN_BYTES) as u32;
        let servers = if self.servers > MOST_SERVERS { u16::MAX } else { self.servers as u16 };
        let mut layout = [0; PLAIN_BYTES];
        layout[..4].copy_from_slice(&PLAIN.to_ne_bytes());
        layout[24..28].copy_from_slice(&unit.to_ne_bytes());
        layout[28..30].copy_from_slice(&servers.to_ne_bytes());
        // Any server may be the first.
        layout[30..].fill(0xff);
        layout
    }

    /// Of several components the last counts, since it holds the bulk of a long file.
    fn from_layout(layout: &[u8]) -> Option<Self> {
        let word = |at: usize| Some(u32::from_ne_bytes(*layout.get(at..)?.first_chunk()?));
        let half =
            |at: usize| Some(usize::from(u16::from_ne_bytes(*layout.get(at..)?.first_chunk()?)));
        match word(0)? {
            PLAIN | POOLED => Some(Self {
                unit_bytes: word(24)? as usize,
                servers: Some(half(28)?).filter(|&it| it <= MOST_SERVERS).unwrap_or(0),
            }),
            COMPOSITE => {
                let last = PLAIN_BYTES + half(14)?.checked_sub(1)? * COMPONENT_BYTES;
                let offset = Some(word(last + 24)? as usize).filter(|&it| it > 0)?;
                Self::from_layout(layout.get(offset..)?)
            }
            _ => None,
        }
    }

    /// As many of `wanted` aggregators as share the servers evenly.
    pub(crate) fn aggregators(self, wanted: usize) -> usize {
        match self.servers {
            servers if !(1..=MOST_SERVERS).contains(&servers) => wanted,
            servers if wanted >= servers => wanted - wanted % servers,
            // A prime number of servers is no reason to leave most aggregators idle.
            servers => (wanted.div_ceil(2)..=wanted)
                .rfind(|&it| servers.is_multiple_of(it))
                .unwrap_or(wanted),
        }
    }

    /// A domain of whole stripes, in place of one of `wanted` bytes. Where the servers are known, it is one stripe, so
    /// that an aggregator meets the same servers in every round.
    pub(crate) fn domain_bytes(self, wanted: usize) -> usize {
        match self.unit_bytes {
            0 => wanted,
            unit if self.servers > 1 && unit >= GRAIN_BYTES => unit,
            unit => (wanted - wanted % unit).max(unit),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layout_is_read_as_it_was_asked_for_and_as_the_last_of_several() {
        let asked = Striping { unit_bytes: 1_000_000, servers: 12 }.to_layout();
        let granted = Some(Striping { unit_bytes: 1 << 20, servers: 12 });
        assert_eq!(Striping::from_layout(&asked), granted);

        let mut composite = vec![0; PLAIN_BYTES + 2 * COMPONENT_BYTES];
        composite[..4].copy_from_slice(&COMPOSITE.to_ne_bytes());
        composite[14..16].copy_from_slice(&2_u16.to_ne_bytes());
        composite[104..108].copy_from_slice(&160_u32.to_ne_bytes());
        composite.extend(Striping { unit_bytes: 1, servers: 1 }.to_layout().iter().chain(&asked));
        assert_eq!(Striping::from_layout(&composite), granted);
        assert_eq!(Striping::from_layout(&composite[..170]), None);
    }

    #[test]
    fn no_stripe_has_two_aggregators_and_the_servers_are_shared_evenly() {
        let striping = Striping { unit_bytes: 1 << 20, servers: 12 };
        assert_eq!([1, 5, 7, 12, 30].map(|it| striping.aggregators(it)), [1, 4, 6, 12, 24]);
        assert_eq!(Striping { servers: 13, ..striping }.aggregators(8), 8);
        assert_eq!([100, 4 << 20].map(|it| striping.domain_bytes(it)), [1 << 20; 2]);
        assert_eq!(Striping { unit_bytes: 3 << 20, servers: 0 }.domain_bytes(7 << 20), 6 << 20);
    }
}
