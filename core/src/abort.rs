//! Collective calls that have failed on some rank.
//!
//! That rank sends every other rank an ABORT packet, the *notice*. From then on each rank fails the call's receives and drops its messages,
//! so no rank waits for one that has left the call, and nothing stays behind for a later call to match.
//!
//! A communicator that some rank has failed to make is aborted whole. So are its descendants, which that rank
//! cannot name: each other rank aborts those that it has made.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::proto::{Control, Kind, Malformed};
use crate::{Class, Context, Engine, Envelope, Error, Members, PeerId};

/// How many of the low bits of a collective's tag hold its serial number.
pub const SERIAL_BITS: u32 = 25;

/// Stands for every tag of a context.
const ALL_SERIALS: u32 = u32::MAX;

/// A notice reaches a descendant through this many generations that have been freed.
const MOST_ANCESTORS: usize = 16;

/// Some of the messages of a call that has failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Aborted {
    /// A few contexts.
    pub contexts: Range<Context>,
    /// A few serial numbers, of which the low [`SERIAL_BITS`] count. With `None`, every tag.
    pub serials: Option<Range<u64>>,
}

/// What the rank on which a call has failed tells the others.
struct Notice {
    messages: Vec<Aborted>,
    cause: Error,
}

/// A communicator that this rank has made without hearing from all the others.
pub struct Descendant {
    /// All of its contexts.
    pub contexts: Range<Context>,
    /// The first context of each communicator that it fails with, nearest first.
    pub ancestors: Vec<Context>,
    /// This process's group.
    pub members: Members,
    /// The other group, if there are two.
    pub remote: Option<Members>,
    /// This process.
    pub own: PeerId,
}

#[derive(Default)]
pub(crate) struct Aborts {
    /// The error of each aborted context and serial.
    errors: BTreeMap<(Context, u32), Arc<Error>>,
    /// Has the [bit](bit_of) of every context in `errors`, and may have more. It spares a lookup to
    /// point-to-point messages, whose contexts never share a bit with those of collectives.
    filter: u64,
    /// The descendants that have not been aborted, by their first contexts.
    descendants: BTreeMap<Context, Descendant>,
}

impl Notice {
    /// The text of the cause comes last, with no length, so that a short packet only cuts it.
    fn to_packet(&self) -> Control {
        let mut packet = Control::new(Kind::ABORT).carrying(&(&self.messages, self.cause.class()));
        packet.payload.extend_from_slice(self.cause.to_string().as_bytes());
        packet
    }

    fn from_payload(payload: &[u8]) -> Result<Self, Malformed> {
        let ((messages, class), text): ((Vec<Aborted>, Class), _) =
            postcard::take_from_bytes(payload).map_err(|_| Malformed)?;
        let cause = Error::new(class, String::from_utf8_lossy(text));
        messages
            .iter()
            .all(Aborted::is_well_formed)
            .then_some(Self { messages, cause })
            .ok_or(Malformed)
    }
}

#[inline(always)]
fn bit_of(context: Context) -> u64 {
    1 << (context % u64::from(u64::BITS))
}

impl Aborted {
    const MOST_KEYS: usize = 64;

    fn keys(&self) -> impl Iterator<Item = (Context, u32)> {
        let serials = move || {
            let named = self.serials.clone().into_iter().flatten().map(low_bits);
            named.chain(self.serials.is_none().then_some(ALL_SERIALS))
        };
        let keys = self.contexts.clone().flat_map(move |at| serials().map(move |it| (at, it)));
        keys.take(Self::MOST_KEYS)
    }

    fn is_well_formed(&self) -> bool {
        self.contexts.end.saturating_sub(self.contexts.start) <= Self::MOST_KEYS as u64
            && self.serials.as_ref().is_none_or(|serials| !serials.is_empty())
    }
}

impl Aborts {
    /// False if no call on `context` has failed. It may be true even so.
    #[inline(always)]
    pub fn may_cover(&self, context: Context) -> bool {
        self.filter & bit_of(context) != 0
    }

    fn insert(&mut self, key: (Context, u32), error: &Arc<Error>) {
        self.errors.entry(key).or_insert_with(|| Arc::clone(error));
        self.filter |= bit_of(key.0);
    }

    fn remove_if(&mut self, contexts: Range<Context>, picks: impl Fn(u32) -> bool) {
        let keys = (contexts.start, 0)..(contexts.end, 0);
        self.errors.extract_if(keys, |&(_, serial), _| picks(serial)).for_each(drop);
        if self.errors.is_empty() {
            self.filter = 0;
        }
    }

    /// Why the call that `envelope` belongs to has failed, if it has.
    #[inline(always)]
    pub fn error_of(&self, envelope: Envelope) -> Option<&Error> {
        if !self.may_cover(envelope.context) {
            None
        } else {
            self.find(envelope.context, low_bits(envelope.tag as u64))
        }
    }

    #[inline(never)]
    fn find(&self, context: Context, serial: u32) -> Option<&Error> {
        let found = |serial| self.errors.get(&(context, serial));
        found(serial).or_else(|| found(ALL_SERIALS)).map(|error| &**error)
    }

    /// Whether all of `messages` are aborted already.
    pub fn covers(&self, messages: &Aborted) -> bool {
        messages.keys().all(|(context, serial)| self.find(context, serial).is_some())
    }

    /// Forgets all about `contexts`.
    pub fn remove(&mut self, contexts: Range<Context>) {
        self.remove_if(contexts, |_| true);
    }

    /// Forgets the descendants that have `contexts`.
    pub fn remove_descendants(&mut self, contexts: Range<Context>) {
        self.descendants.extract_if(contexts, |_, _| true).for_each(drop);
    }

    /// Forgets the calls on `contexts` that came `ages` calls before `serial`.
    pub fn expire(&mut self, contexts: Range<Context>, serial: u64, ages: Range<u32>) {
        let is_old =
            |it: u32| it != ALL_SERIALS && ages.contains(&low_bits(serial.wrapping_sub(it.into())));
        self.remove_if(contexts, is_old);
    }
}

fn low_bits(serial: u64) -> u32 {
    (serial % (1 << SERIAL_BITS)) as u32
}

impl Engine {
    /// Fails the receives of `messages` with `cause`, here and on `peers`, now and later, and drops what was
    /// sent. It does nothing if the first of `messages` are aborted already, since all ranks have then been told.
    #[cold]
    pub fn abort(
        &mut self,
        messages: Vec<Aborted>,
        peers: impl Iterator<Item = PeerId>,
        cause: Error,
    ) {
        if messages.first().is_some_and(|first| !self.aborts.covers(first)) {
            let notice = Notice { messages, cause };
            self.abort_here(&notice);
            self.send_notice(&notice, peers);
            self.run_work_and_wake();
        }
    }

    /// Fails every receive on `contexts` with `cause`, now and later, and drops every message. It tells no other rank,
    /// and leaves the communicator's descendants alone.
    #[cold]
    pub fn revoke_all(&mut self, contexts: Range<Context>, cause: &Error) {
        let shared = Arc::new(cause.clone());
        for context in contexts.clone().filter(|&it| !self.matcher.drops_all_on(it)) {
            self.aborts.insert((context, ALL_SERIALS), &shared);
        }
        self.drop_aborted(contexts, cause);
        self.sleepers.wake();
    }

    /// Acts on another rank's notice.
    #[cold]
    pub(crate) fn on_abort(&mut self, payload: &[u8]) -> Result<(), Malformed> {
        Notice::from_payload(payload).map(|notice| self.abort_here(&notice))
    }

    /// Forgets the aborted calls on `contexts` that came `ages` calls before `serial`, whose tags will be used again.
    pub fn expire_aborts(&mut self, contexts: Range<Context>, serial: u64, ages: Range<u32>) {
        self.aborts.expire(contexts, serial, ages);
    }

    /// Aborts all of `child` if one of its ancestors, or of theirs, is aborted whole, now or before `child` is freed.
    pub fn add_descendant(&mut self, mut child: Descendant) {
        let aborts = &mut self.aborts;
        if let Some(cause) = child.ancestors.iter().find_map(|&it| aborts.find(it, ALL_SERIALS)) {
            let cause = Arc::new(cause.clone());
            self.abort_descendants(vec![child], &cause);
            return self.run_work_and_wake();
        }
        let parents = child.ancestors.iter().filter_map(|it| aborts.descendants.get(it));
        child.ancestors.extend(Vec::from_iter(parents.flat_map(|it| &it.ancestors).copied()));
        child.ancestors.truncate(MOST_ANCESTORS);
        aborts.descendants.insert(child.contexts.start, child);
    }

    fn abort_here(&mut self, notice: &Notice) {
        let cause = Arc::new(notice.cause.clone());
        for messages in &notice.messages {
            let descendants = self.mark_aborted(messages, &cause);
            self.abort_descendants(descendants, &cause);
        }
    }

    /// All members are told, since a member that lacks the communicator would never end the long sends on it.
    fn abort_descendants(&mut self, mut left: Vec<Descendant>, cause: &Arc<Error>) {
        while let Some(Descendant { contexts, members, remote, own, .. }) = left.pop() {
            let whole = Aborted { contexts, serials: None };
            if !self.aborts.covers(&whole) {
                left.extend(self.mark_aborted(&whole, cause));
                let peers = members.iter().chain(remote.iter().flat_map(Members::iter));
                let notice = Notice { messages: vec![whole], cause: Error::clone(cause) };
                self.send_notice(&notice, peers.filter(|&peer| peer != own));
            }
        }
    }

    /// Returns the descendants that must follow.
    fn mark_aborted(&mut self, messages: &Aborted, cause: &Arc<Error>) -> Vec<Descendant> {
        if self.aborts.covers(messages) {
            return Vec::new();
        }
        for key in messages.keys().filter(|&(context, _)| !self.matcher.drops_all_on(context)) {
            self.aborts.insert(key, cause);
        }
        self.drop_aborted(messages.contexts.clone(), cause);
        if messages.serials.is_some() {
            return Vec::new();
        }
        let follows = |_: &_, it: &mut Descendant| it.ancestors.contains(&messages.contexts.start);
        self.aborts.descendants.extract_if(.., follows).map(|(_, it)| it).collect()
    }

    fn send_notice(&mut self, notice: &Notice, peers: impl Iterator<Item = PeerId>) {
        let packet = notice.to_packet();
        for peer in peers {
            if self.loss_of(Some(peer)).is_none() {
                self.queue_control(peer, packet.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notice_keeps_its_class_when_its_text_is_cut_and_is_refused_if_it_names_endless_contexts() {
        let payload = |contexts| {
            let messages = vec![Aborted { contexts, serials: None }];
            Notice { messages, cause: Error::new(Class::Root, "bad root") }.to_packet().payload
        };
        let whole = payload(8..16);
        let cut = Notice::from_payload(&whole[..whole.len() - 5]).ok().unwrap();
        assert_eq!(cut.cause, Error::new(Class::Root, "bad"));
        assert!(Notice::from_payload(&payload(0..u64::MAX)).is_err());
    }

    #[test]
    fn an_abort_costs_no_lookup_on_other_contexts_nor_once_it_is_forgotten() {
        let (mut aborts, error) = (Aborts::default(), Arc::new(Error::new(Class::Other, "")));
        aborts.insert((1, 5), &error);
        aborts.insert((65, 5), &error);
        assert!(aborts.may_cover(1) && !aborts.may_cover(0) && !aborts.may_cover(64));
        aborts.remove(0..8);
        assert!(aborts.error_of(Envelope { context: 1, source: 0, tag: 5 }).is_none());
        assert!(aborts.error_of(Envelope { context: 65, source: 0, tag: 5 }).is_some());
        aborts.expire(64..72, 15, 10..20);
        assert!(!aborts.may_cover(65));
    }
}
