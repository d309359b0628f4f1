//! Sends data between two ranks by each protocol, each way, and checks every byte.
//!
//! A message's size and layout choose its protocol, as in any program. The receiver's counters then say which
//! protocol really ran.

use std::cell::Cell;
use std::collections::BTreeMap;

use memmap2::MmapMut;
use weft::{Comm, Layout, Lock, Result, Sum};
use weft_comm::error;
use weft_job::Job;
use weft_transport::{Capabilities, Mover};

use super::finding::Finding;
use crate::bench::measure::filled;

type Check = fn(&Link<'_>, &mut Vec<Finding>) -> Result<()>;

pub const CHECKS: [(&str, Check); 10] = [
    ("inline messages", inline),
    ("eager messages", eager),
    ("long messages", long),
    ("fragments", fragments),
    ("datatype with gaps", gaps),
    ("read-only buffer", read_only),
    ("remapped buffer", remapped),
    ("window put", put),
    ("window get", get),
    ("window atomics", atomics),
];

/// A datatype with gaps has blocks of the first size, which lie the second size apart.
const BLOCK_BYTES: usize = 24;
const STRIDE_BYTES: usize = 40;
const ADDITIONS: u64 = 8;

/// One rank's end of a pair. Both ends have the same sizes.
pub struct Link<'a> {
    pub peer: u32,
    job: &'a Job,
    /// The two ranks.
    pair: Comm,
    can: Capabilities,
    inline_bytes: usize,
    eager_bytes: usize,
    /// The shortest message that is eager for neither end, and the longest to be sent.
    long_bytes: [usize; 2],
    /// The seed of the next data, so that stale data shows as well as damaged data.
    seed: Cell<u64>,
}

impl<'a> Link<'a> {
    pub fn connect(job: &'a Job, peer: u32, size: usize, found: &mut Vec<Finding>) -> Result<Self> {
        let world = weft::world_of(job);
        let (lower, higher) = (world.rank().min(peer as usize), world.rank().max(peer as usize));
        let pair = world.create_among(&world.group().include([lower, higher])?, 0)?;
        let pair = pair.expect("this rank is in the group");
        // A library may know its route only once it has carried a message.
        pair.barrier()?;
        let route = job.runtime().endpoint_info(peer)?;
        found.push(Finding::Route(route.to_string()));

        let can = route.can;
        let limits = pair.all_gather(&[can.inline_bytes, can.eager_bytes][..])?;
        let (eager_bytes, long_bytes) = (limits[1].min(limits[3]), limits[1].max(limits[3]) + 1);
        Ok(Self {
            peer,
            job,
            pair,
            can,
            inline_bytes: limits[0].min(limits[2]).min(eager_bytes),
            eager_bytes,
            long_bytes: [long_bytes, size.max(2 * long_bytes)],
            seed: Cell::new(((lower + higher) as u64) << 32),
        })
    }

    fn other(&self) -> usize {
        1 - self.pair.rank()
    }

    /// Fills `data` with new bytes, which are the same at both ends.
    fn generate(&self, data: &mut [u8]) {
        fastrand::Rng::with_seed(self.seed.replace(self.seed.get() + 1)).fill(data);
    }

    /// Whether this end has the first part, and then whether it has the second.
    fn turns(&self) -> [bool; 2] {
        [0, 1].map(|first| self.pair.rank() == first)
    }

    fn signal(&self) -> Result<()> {
        self.pair.send(self.other(), &[0_u8; 0][..])
    }

    fn await_signal(&self) -> Result<()> {
        self.pair.recv_into(self.other(), &mut [0_u8; 0][..]).map(drop)
    }

    fn counters(&self) -> BTreeMap<String, u64> {
        let counters = self.job.runtime().worker().with(|engine| engine.counters());
        let by_name = serde_json::to_value(counters).and_then(serde_json::from_value);
        by_name.expect("the counters are whole numbers")
    }

    /// Passes a message of each size, each way. `send` and `receive` are given the message's bytes, and
    /// `receive` says what is wrong with those that came. Returns how this end's counters rose as it received.
    fn exchange(
        &self,
        sizes: &[usize],
        found: &mut Vec<Finding>,
        mut send: impl FnMut(&[u8]) -> Result<()>,
        mut receive: impl FnMut(&[u8]) -> Result<Option<Finding>>,
    ) -> Result<BTreeMap<String, u64>> {
        let (mut room, mut risen) =
            (filled(*sizes.iter().max().unwrap_or(&0), 0)?, BTreeMap::new());
        // The signals keep all other messages from between the two readings of the counters.
        for is_sender in self.turns() {
            let before = self.counters();
            if is_sender {
                self.await_signal()?
            } else {
                self.signal()?
            }
            for &bytes in sizes {
                let data = &mut room[..bytes];
                self.generate(data);
                if is_sender { send(data)? } else { found.extend(receive(data)?) }
            }
            if !is_sender {
                risen = self.counters();
                risen.iter_mut().for_each(|(name, count)| *count -= before[name]);
                risen.retain(|name, count| *count > 0 && name != "out_of_order");
            }
            if is_sender { self.await_signal()? } else { self.signal()? }
        }
        let sizes = Vec::from_iter(sizes.iter().map(usize::to_string)).join(", ");
        let counts = Vec::from_iter(risen.iter().map(|(name, count)| format!("{name}={count}")));
        found.push(Finding::Detail(format!("{sizes} bytes; {}", counts.join(", "))));
        Ok(risen)
    }

    fn exchange_plainly(
        &self,
        sizes: &[usize],
        found: &mut Vec<Finding>,
    ) -> Result<BTreeMap<String, u64>> {
        self.exchange(sizes, found, |data| self.send(data), |due| self.receive(due))
    }

    fn send(&self, data: &[u8]) -> Result<()> {
        self.pair.send(self.other(), data)
    }

    fn receive(&self, due: &[u8]) -> Result<Option<Finding>> {
        Ok(compare(&self.pair.recv::<Vec<u8>>(self.other())?, due))
    }

    /// Receives into the `layout` of a buffer that should then equal `due`.
    fn receive_into(&self, layout: &Layout<u8>, due: &[u8]) -> Result<Option<Finding>> {
        let mut room = filled(due.len(), 0)?;
        self.pair.recv_into(self.other(), &mut layout.of_mut(&mut room)?)?;
        Ok(compare(&room, due))
    }
}

fn compare(got: &[u8], due: &[u8]) -> Option<Finding> {
    if got.len() != due.len() {
        return Some(Finding::WrongData(format!(
            "{} bytes came instead of {}",
            got.len(),
            due.len()
        )));
    }
    let mut wrong = got.iter().zip(due).enumerate().filter(|(_, (got, due))| got != due);
    let (at, (got, sent)) = wrong.next()?;
    Some(Finding::WrongData(format!(
        "wrong data in {} of {} bytes; the first is byte {at}, which is {got:#04x} and should be {sent:#04x}",
        wrong.count() + 1,
        due.len()
    )))
}

/// Warns unless the `counter` has risen by `messages`, since the step has then not checked its protocol.
fn expect(risen: &BTreeMap<String, u64>, counter: &str, messages: u64, found: &mut Vec<Finding>) {
    let count = risen.get(counter).copied().unwrap_or(0);
    if count < messages {
        let warning = format!("only {count} of {messages} messages were counted as `{counter}`");
        found.push(Finding::Warning(warning));
    }
}

fn inline(link: &Link<'_>, found: &mut Vec<Finding>) -> Result<()> {
    let risen = link.exchange_plainly(&[0, link.inline_bytes.min(8), link.inline_bytes], found)?;
    expect(&risen, "eager", 3, found);
    Ok(())
}

fn eager(link: &Link<'_>, found: &mut Vec<Finding>) -> Result<()> {
    let sizes = [link.eager_bytes.min(link.inline_bytes + 1), link.eager_bytes];
    let risen = link.exchange_plainly(&sizes, found)?;
    expect(&risen, "eager", 2, found);
    Ok(())
}

fn long(link: &Link<'_>, found: &mut Vec<Finding>) -> Result<()> {
    let risen = link.exchange_plainly(&link.long_bytes, found)?;
    let has_rdma = link.can.transfer_bytes > 0 && link.can.mover == Mover::Device;
    if has_rdma && risen.contains_key("fragments") {
        let warning =
            "long messages came in fragments, though the route has gets; check `ulimit -l`";
        found.push(Finding::Warning(warning.into()));
    }
    Ok(())
}

/// One gap in the receive's buffer rules out a get.
fn fragments(link: &Link<'_>, found: &mut Vec<Finding>) -> Result<()> {
    let sizes = link.long_bytes.map(|bytes| bytes.max(2));
    let receive = |due: &[u8]| {
        let layout = Layout::ranges([0..1, 2..due.len() + 1])?;
        link.receive_into(&layout, &[&due[..1], &[0], &due[1..]].concat())
    };
    let risen = link.exchange(&sizes, found, |data| link.send(data), receive)?;
    expect(&risen, "fragments", 2, found);
    Ok(())
}

fn gaps(link: &Link<'_>, found: &mut Vec<Finding>) -> Result<()> {
    let layout = |data: &[u8]| Layout::strided(data.len() / BLOCK_BYTES, BLOCK_BYTES, STRIDE_BYTES);
    let spread = |data: &[u8], gap| -> Result<Vec<u8>> {
        let mut all = filled(data.len() / BLOCK_BYTES * STRIDE_BYTES, gap)?;
        for (place, block) in all.chunks_mut(STRIDE_BYTES).zip(data.chunks(BLOCK_BYTES)) {
            place[..BLOCK_BYTES].copy_from_slice(block);
        }
        Ok(all)
    };
    let send = |data: &[u8]| link.pair.send(link.other(), &layout(data)?.of(&spread(data, 0xff)?)?);
    let receive = |due: &[u8]| link.receive_into(&layout(due)?, &spread(due, 0)?);
    let sizes = [4 * BLOCK_BYTES, link.long_bytes[1].next_multiple_of(BLOCK_BYTES)];
    link.exchange(&sizes, found, send, receive).map(drop)
}

fn map(bytes: usize) -> Result<MmapMut> {
    MmapMut::map_anon(bytes)
        .map_err(|cause| error!(NoMem, "{bytes} bytes cannot be mapped: {cause}"))
}

fn read_only(link: &Link<'_>, found: &mut Vec<Finding>) -> Result<()> {
    let send = |data: &[u8]| {
        let mut mapping = map(data.len())?;
        mapping.copy_from_slice(data);
        link.send(&mapping.make_read_only().map_err(|cause| error!(Other, "mprotect: {cause}"))?)
    };
    link.exchange(&link.long_bytes[1..], found, send, |due| link.receive(due)).map(drop)
}

/// A registration that outlived its mapping would send the old pages, or receive into them. The kernel gives a
/// new mapping the address of the one that was just removed.
fn remapped(link: &Link<'_>, found: &mut Vec<Finding>) -> Result<()> {
    let (mut sent_from, mut received_in) = (Vec::new(), Vec::new());
    let send = |data: &[u8]| {
        let mut mapping = map(data.len())?;
        mapping.copy_from_slice(data);
        sent_from.push(mapping.as_ptr());
        link.send(&mapping)
    };
    let receive = |due: &[u8]| {
        let mut mapping = map(due.len())?;
        received_in.push(mapping.as_ptr());
        link.pair.recv_into(link.other(), &mut mapping[..])?;
        Ok(compare(&mapping, due))
    };
    link.exchange(&[link.long_bytes[1]; 4], found, send, receive)?;
    if ![sent_from, received_in].iter().all(|all| all.windows(2).any(|two| two[0] == two[1])) {
        found.push(Finding::Detail(
            "no address was used twice in a row, so this shows little".into(),
        ));
    }
    Ok(())
}

/// Runs `access` on a window for a short and a long size, with whether this end is the origin, and the data.
fn on_windows(
    link: &Link<'_>,
    found: &mut Vec<Finding>,
    access: impl Fn(&mut weft::Window<u8>, bool, &[u8]) -> Result<Option<Finding>>,
) -> Result<()> {
    let longest = link.long_bytes[1].max(8);
    let (mut window, mut room) = (link.pair.window(longest)?, filled(longest, 0)?);
    for is_origin in link.turns() {
        for bytes in [8, longest] {
            link.generate(&mut room[..bytes]);
            found.extend(access(&mut window, is_origin, &room[..bytes])?);
        }
    }
    found.push(Finding::Detail(format!("8, {longest} bytes")));
    Ok(())
}

fn put(link: &Link<'_>, found: &mut Vec<Finding>) -> Result<()> {
    on_windows(link, found, |window, is_origin, data| {
        window
            .fence(|epoch| if is_origin { epoch.put((link.other(), 0), data) } else { Ok(()) })?;
        Ok(if is_origin { None } else { compare(&window.local()?[..data.len()], data) })
    })
}

fn get(link: &Link<'_>, found: &mut Vec<Finding>) -> Result<()> {
    on_windows(link, found, |window, is_origin, data| {
        if !is_origin {
            window.local_mut()?[..data.len()].copy_from_slice(data);
        }
        let place = (link.other(), 0);
        let got =
            window.fence(|epoch| is_origin.then(|| epoch.read(place, data.len())).transpose())?;
        Ok(got.and_then(|got| compare(&got, data)))
    })
}

/// A window of one element uses the NIC's atomics where there are any, and a longer one the target's CPU.
fn atomics(link: &Link<'_>, found: &mut Vec<Finding>) -> Result<()> {
    for elements in [1, 2] {
        found.extend(add_and_swap(link, elements)?);
    }
    let detail =
        format!("{ADDITIONS} additions and 2 compare-and-swaps, on a counter and in an array");
    found.push(Finding::Detail(detail));
    Ok(())
}

/// Each end adds to a number of the other's, and then swaps it: once with a wrong guess, and once with the right.
fn add_and_swap(link: &Link<'_>, elements: usize) -> Result<Option<Finding>> {
    // No two bytes are alike, so a NIC with the wrong byte order shows.
    const STEP: u64 = 0x0102_0304_0506_0708;
    const SUM: u64 = ADDITIONS * STEP;
    let (mut window, place) = (link.pair.window::<u64>(elements)?, (link.other(), 0));
    let mut got = window.passive(|locks| {
        locks.lock(link.other(), Lock::Shared, |epoch| {
            let added = (0..ADDITIONS).map(|_| epoch.fetch_and_op(place, STEP, Sum));
            let swapped = [SUM + 1, SUM]
                .into_iter()
                .map(|guess| epoch.compare_and_swap(place, guess, !guess));
            added.chain(swapped).collect::<Result<Vec<u64>>>()
        })
    })?;
    got.push(window.local()?[0]);
    let due = Vec::from_iter((0..ADDITIONS).map(|count| count * STEP).chain([SUM, SUM, !SUM]));
    Ok((got != due).then(|| {
        Finding::WrongData(format!(
            "in a window of {elements}, the values were {got:x?} instead of {due:x?}"
        ))
    }))
}

#[cfg(test)]
mod tests {
    use weft_settings::Settings;

    use super::*;

    /// Runs every check between two ranks. Returns the titles of those that found wrong data on each.
    fn wrong_data(second_ranks_seed: Option<u64>) -> Vec<Vec<&'static str>> {
        let run = |job: &Job| -> Result<_> {
            let rank = job.runtime().rank();
            let link = Link::connect(job, 1 - rank, 100_000, &mut Vec::new())?;
            second_ranks_seed.iter().filter(|_| rank == 1).for_each(|&seed| link.seed.set(seed));
            let mut wrong = Vec::new();
            for (title, check) in CHECKS {
                let mut found = Vec::new();
                check(&link, &mut found)?;
                wrong.extend(
                    found.iter().any(|it| matches!(it, Finding::WrongData(_))).then_some(title),
                );
            }
            Ok(wrong)
        };
        Job::in_process(2, &Settings::default(), run).unwrap()
    }

    /// The atomics have fixed operands, so the seed does not spoil them.
    #[test]
    fn each_check_notices_bytes_that_it_did_not_expect() {
        assert!(wrong_data(None).iter().all(Vec::is_empty));
        let all = Vec::from_iter(
            CHECKS.map(|(title, _)| title).into_iter().filter(|it| *it != "window atomics"),
        );
        assert_eq!(wrong_data(Some(7)), [&all[..]; 2]);
    }

    #[test]
    fn one_wrong_bit_is_found_and_placed() {
        let Some(Finding::WrongData(words)) = compare(&[1, 2, 7, 4], &[1, 2, 3, 4]) else {
            panic!()
        };
        assert!(
            words.contains("1 of 4 bytes; the first is byte 2, which is 0x07 and should be 0x03"),
            "{words}"
        );
    }
}
