//! The RDMA ports of a rank: their order, and how they pair with a peer's.

use serde::{Deserialize, Serialize};

use super::Nic;

/// A port that a rank may use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RdmaPort {
    /// Such as `mlx5_0:1`.
    pub name: String,
    /// Equal for two ports, of any hosts, that are known to be on the same network.
    pub subnet: String,
    /// Whether no port is nearer to the rank's CPUs.
    pub is_nearest: bool,
}

impl RdmaPort {
    /// An InfiniBand subnet is named by its prefix and by its manager's LID.
    pub(super) fn is_infiniband(&self) -> bool {
        self.subnet.contains(' ')
    }

    /// The part of the subnet's name that is in the port's address.
    pub(super) fn prefix(&self) -> &str {
        self.subnet.split_once(' ').map_or(&self.subnet, |(prefix, _)| prefix)
    }

    /// Pairs this rank's ports with a peer's, as indices into `ours` and `theirs`, in the order of `ours`.
    /// No port is in two pairs, and there is a pair unless a list is empty.
    ///
    /// Ports of one subnet are paired in order. If the ranks share no subnet the network is routed, perhaps
    /// only within each rail, so ports of the same name are paired, or failing that, the first by name.
    pub fn pairs(ours: &[Self], theirs: &[Self]) -> Vec<(usize, usize)> {
        let pair_by = |key: fn(&Self) -> &String| {
            let mut free = Vec::from_iter(0..theirs.len());
            let pair = |(index, port)| {
                let at = free.iter().position(|&it| key(&theirs[it]) == key(port))?;
                Some((index, free.remove(at)))
            };
            Some(Vec::from_iter(ours.iter().enumerate().filter_map(pair)))
                .filter(|it| !it.is_empty())
        };
        let first = |ports: &[Self]| (0..ports.len()).min_by_key(|&it| &ports[it].name);
        let pairs = pair_by(|port| &port.subnet).or_else(|| pair_by(|port| &port.name));
        pairs.unwrap_or_else(|| Vec::from_iter(first(ours).zip(first(theirs))))
    }
}

/// Orders equally fast `ports` by distance, and rotates the equally near ones by `local_rank`.
pub(super) fn spread(
    mut ports: Vec<&Nic>,
    local_rank: usize,
    distance: impl Fn(&Nic) -> usize,
) -> Vec<RdmaPort> {
    ports.sort_by_key(|port| distance(port));
    let (count, least) = (ports.len(), ports.first().map(|port| distance(port)));
    for equals in ports.chunk_by_mut(|a, b| distance(a) == distance(b)) {
        // If ranks are dealt to the host's packages in turn, those of one package are `packages` apart, and
        // their remainders alone would miss some ports. One more step after each period reaches them all.
        let packages = count / equals.len();
        let mut multiples = (1..).map(|factor| factor * packages);
        let period = multiples.find(|it| it % equals.len() == 0).expect("the product is one");
        equals.rotate_left((local_rank + local_rank / period) % equals.len());
    }
    let port = |nic: &Nic| RdmaPort {
        name: nic.name.clone(),
        subnet: nic.subnet.clone(),
        is_nearest: Some(distance(nic)) == least,
    };
    ports.into_iter().map(port).collect()
}
