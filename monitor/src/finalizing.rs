//! A barrier through the tree, for ranks that finalize in a job whose broken connections rule out any other.

use rangemap::RangeSet;

use crate::channel::MonitorMessage;
use crate::monitor_thread::MonitorThread;

/// The ranks of this rank's subtree that wait for the others to finalize too.
#[derive(Default)]
pub struct Finalizing {
    ranks: RangeSet<u32>,
    /// Whether this rank's parent has been sent all of them.
    pub is_sent: bool,
}

impl MonitorThread {
    pub(crate) fn note_finalizing(&mut self, ranks: RangeSet<u32>) {
        self.finalizing.ranks.extend(ranks);
        self.finalizing.is_sent = false;
    }

    /// Tells the parent once this rank and its children are finalizing. The root releases all ranks once all
    /// the living are.
    pub(crate) fn advance_finalizing(&mut self) {
        let (own, ranks) = (self.manager.rank(), &self.finalizing.ranks);
        if !ranks.contains(&own) || self.finalizing.is_sent {
            return;
        }
        if let Some(parent) = self.parent() {
            if self.tree().children_of(own).iter().all(|child| ranks.contains(child)) {
                self.contacts[parent].channel.send(&MonitorMessage::Finalizing(ranks.clone()));
                self.finalizing.is_sent = true;
            }
        } else if (ranks | self.lost_ranks.ranks()).gaps(&(0..self.manager.size())).count() == 0 {
            self.shut_down(None);
            self.monitored.release();
        }
    }
}
