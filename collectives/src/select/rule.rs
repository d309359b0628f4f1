//! The conditions and requirements that the selection table is written with.

use bytesize::ByteSize;

/// How the ranks of a subgroup are placed on the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// No hierarchy is known among the ranks.
    Flat,
    /// The ranks are on several hosts, and some share a host.
    Hosts,
    /// The ranks are on several hosts, one on each.
    OnePerHost,
    /// The ranks are on several packages, NUMA nodes or caches of one host, and some share one of those.
    HostParts,
    /// The ranks are on one host, which has more ranks than CPUs.
    Oversubscribed,
}

/// Everything that the choice of an algorithm may depend on.
#[derive(Clone, Copy)]
pub struct Case {
    pub ranks: usize,
    pub bytes: usize,
    pub placement: Placement,
    pub has_hierarchy: bool,
    /// Whether the ranks are all of a team's on one host, and may use shared memory for this call.
    pub shares_memory: bool,
    pub commutes: bool,
}

/// What an algorithm requires: any of a hierarchy, shared memory and a commutative operation.
#[derive(Clone, Copy)]
pub struct Needs {
    pub hierarchy: bool,
    pub shared_memory: bool,
    pub commuting: bool,
}

impl Needs {
    pub const NOTHING: Self = Self { hierarchy: false, shared_memory: false, commuting: false };

    #[inline(always)]
    pub fn are_met(self, case: Case) -> bool {
        (case.has_hierarchy || !self.hierarchy)
            && (case.shares_memory || !self.shared_memory)
            && (case.commutes || !self.commuting)
    }
}

/// The condition of a rule.
#[derive(Clone, Copy)]
pub struct When {
    placement: Option<Placement>,
    least_ranks: usize,
    most_ranks: usize,
    most_bytes: usize,
    most_bytes_per_rank: usize,
}

pub const ANY: When = When {
    placement: None,
    least_ranks: 0,
    most_ranks: usize::MAX,
    most_bytes: usize::MAX,
    most_bytes_per_rank: usize::MAX,
};

impl When {
    pub const fn on(self, placement: Placement) -> Self {
        Self { placement: Some(placement), ..self }
    }

    pub const fn least_ranks(self, least_ranks: usize) -> Self {
        Self { least_ranks, ..self }
    }

    pub const fn most_ranks(self, most_ranks: usize) -> Self {
        Self { most_ranks, ..self }
    }

    pub const fn most_bytes(self, most_bytes: usize) -> Self {
        Self { most_bytes, ..self }
    }

    pub const fn most_bytes_per_rank(self, most_bytes_per_rank: usize) -> Self {
        Self { most_bytes_per_rank, ..self }
    }

    #[inline(always)]
    pub fn holds(&self, case: Case) -> bool {
        self.placement.is_none_or(|placement| placement == case.placement)
            && (self.least_ranks..=self.most_ranks).contains(&case.ranks)
            && case.bytes <= self.most_bytes
            && case.bytes <= self.most_bytes_per_rank.saturating_mul(case.ranks)
    }

    /// The condition in words, including the `needs` of the rule's algorithm.
    pub fn describe(&self, needs: Needs) -> String {
        let limit = |most: usize| (most < usize::MAX).then_some(most);
        let size = |most: usize| limit(most).map(|bytes| ByteSize::b(bytes as u64));
        let conditions = [
            self.placement.map(|placement| match placement {
                Placement::Flat => "with no hierarchy".into(),
                Placement::Hosts => "across hosts".into(),
                Placement::OnePerHost => "with one rank on each host".into(),
                Placement::HostParts => "across parts of a host".into(),
                Placement::Oversubscribed => "with more ranks than CPUs".into(),
            }),
            (self.least_ranks > 0).then(|| format!("from {} ranks", self.least_ranks)),
            limit(self.most_ranks).map(|ranks| format!("to {ranks} ranks")),
            size(self.most_bytes).map(|bytes| format!("to {bytes}")),
            size(self.most_bytes_per_rank).map(|bytes| format!("to {bytes} for each rank")),
            needs.shared_memory.then(|| "among three or more ranks of a host".into()),
            needs.commuting.then(|| "if the operation commutes".into()),
        ];
        let conditions: Vec<String> = conditions.into_iter().flatten().collect();
        if conditions.is_empty() { "otherwise".into() } else { conditions.join(", ") }
    }
}
