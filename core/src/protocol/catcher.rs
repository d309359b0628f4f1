//! A blocking receive's short way: its message is taken as it arrives, with no request and no matching.
//!
//! That is right only while no other receive is posted and no message waits, and only for the first packet.

use weft_transport::Sink;

use super::Protocol;
use super::wire::Header;
use crate::{ANY_SOURCE, ANY_TAG, Buffer, Length, PeerId, Selector, Status};

/// Stands in front of the protocol, which gets every packet that is not the one wanted.
pub struct Catcher<'a> {
    protocol: &'a mut Protocol,
    selector: Selector,
    data: &'a Buffer,
    has_had_a_packet: bool,
    pub caught: Option<Status>,
}

impl<'a> Catcher<'a> {
    /// `None` unless the protocol has nothing else to see to.
    #[inline(always)]
    pub fn new(protocol: &'a mut Protocol, selector: Selector, data: &'a Buffer) -> Option<Self> {
        let is_idle = protocol.posted.is_empty() && protocol.unexpected.is_empty();
        let may_catch = is_idle && !protocol.has_output() && !protocol.has_losses;
        may_catch.then_some(Self {
            protocol,
            selector,
            data,
            has_had_a_packet: false,
            caught: None,
        })
    }

    #[inline(always)]
    fn catch(&mut self, from: PeerId, header: &Header, bytes: &[u8]) -> Option<Status> {
        let (found, Selector { envelope: wanted, element, .. }) =
            (header.envelope(), self.selector);
        let is_it = header.is_plain(self.protocol.representation)
            && found.context == wanted.context
            && (found.source == wanted.source || wanted.source == ANY_SOURCE)
            && (found.tag == wanted.tag || wanted.tag == ANY_TAG)
            && header.element().agrees_with(element)
            && bytes.len() <= self.data.len();
        let peer =
            self.protocol.peers.get_mut(from).filter(|peer| is_it && peer.is_next(header))?;
        self.data.write(0, bytes);
        if peer.count_delivered(header, bytes.len(), &mut self.protocol.budget) {
            self.protocol.tell(from, super::Control::Credit);
        }
        Some(Status::of(found, Length::new(bytes.len())))
    }
}

impl Sink for Catcher<'_> {
    #[inline(always)]
    fn packet(&mut self, from: PeerId, header: &weft_transport::Header, payload: &[u8]) {
        if !std::mem::replace(&mut self.has_had_a_packet, true) {
            self.caught = self.catch(from, Header::decode(header), payload);
            if self.caught.is_some() {
                return;
            }
        }
        self.protocol.take_in(from, Header::decode(header), payload);
    }

    fn transferred(&mut self, cookie: u64, result: weft_transport::Result<()>) {
        self.protocol.transferred(cookie, result);
    }

    fn lost(&mut self, peer: PeerId, cause: weft_transport::Error) {
        self.protocol.lost(peer, cause);
    }

    #[inline(always)]
    fn is_sated(&self) -> bool {
        self.has_had_a_packet
    }
}
