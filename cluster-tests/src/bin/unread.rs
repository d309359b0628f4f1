//! Closes a libfabric connection that holds unread packets. The argument says how: `abandon`, `release`,
//! `drop`, or `hang-up`, which makes the provider close it.
//!
//! An MPI job reaches that state only if one of the provider's own packets arrives after the last poll. So
//! this program drives two endpoints of one process by hand.

use std::env;
use std::time::Duration;

use weft_settings::Settings;
use weft_transport::ofi::Ofi;
use weft_transport::{Error, Header, Link, PeerId, Result, Sink, Transport};

/// More than the provider takes in one read, and fewer than a connection holds.
const UNREAD_PACKETS: usize = 100;

/// How many packets have arrived.
struct PacketCount(usize);

impl Sink for PacketCount {
    fn packet(&mut self, _: PeerId, _: &Header, _: &[u8]) {
        self.0 += 1;
    }

    fn transferred(&mut self, _: u64, _: Result<()>) {}

    fn lost(&mut self, _: PeerId, cause: Error) {
        panic!("{cause}");
    }
}

/// The packet is too long to inject, so its sender learns when it has arrived.
fn try_to_send(sender: &mut Ofi, link: Link) -> bool {
    sender.send(link, &Header::default(), 1024, |payload| payload.fill(0)).is_ok()
}

fn main() -> Result<()> {
    let start = || Ofi::start(&Settings::default(), &Default::default());
    let (mut sender, mut receiver) = (start()?, start()?);
    let (there, _) = sender.connect(1, 0, &receiver.address())?;
    let (back, _) = receiver.connect(0, 1, &sender.address())?;

    let (mut count, mut is_sent) = (PacketCount(0), false);
    while count.0 == 0 {
        is_sent = is_sent || try_to_send(&mut sender, there);
        sender.poll(&mut count);
        receiver.poll(&mut count);
    }
    for _ in 0..UNREAD_PACKETS {
        while !try_to_send(&mut sender, there) {
            sender.poll(&mut count);
        }
    }
    while !sender.flush() {
        sender.poll(&mut count);
    }

    let protocol = sender.wire_protocol();
    match env::args().nth(1).as_deref() {
        // A loss may be noticed in two ways, and the link is still released afterwards.
        Some("abandon") => {
            receiver.abandon(0);
            receiver.abandon(0);
            receiver.release(back);
        }
        Some("release") => receiver.release(back),
        Some("hang-up") => {
            drop(sender);
            // The provider checks for connection events every 10 ms.
            std::thread::sleep(Duration::from_secs(1));
            while count.0 <= UNREAD_PACKETS {
                receiver.poll(&mut count);
            }
        }
        _ => {}
    }
    drop(receiver);
    println!("closed {protocol}");
    Ok(())
}
