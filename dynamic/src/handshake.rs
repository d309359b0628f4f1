//! The handshake that connects two groups, which may be of any jobs.
//!
//! It takes three rounds, in each of which every process hears from all: their names, their
//! addresses, and that they are ready. A process that fails sends its error in place of its value,
//! so all fail alike.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weft_core::{Error, PeerAddress, PeerId, Rank, Result, error};
use weft_monitor::{ConnectedProcess, MonitorAddress, ProcessName};

use crate::port::MAX_ADDRESSES;
use weft_comm::Comm;
use weft_comm::metadata::{Metadata, decode, encode, malformed};
use weft_comm::{Connection, Leaders, Runtime, host_identity, overlapping_groups};
use weft_comm::{Contexts, hash};
use weft_transport::limits;
use weft_transport::nic::{self, probe};

/// What a process sends in the first round.
#[derive(Serialize, Deserialize)]
struct Hello {
    name: ProcessName,
    host: u64,
    pid: i32,
    /// A hash of the settings that all processes must have alike.
    settings_hash: u64,
    proposal: u64,
}

/// What a process sends in the second round.
#[derive(Serialize, Deserialize)]
struct ProcessAddress {
    /// The id that the sender has for rank 0 of the other group, if that process is new to it. New
    /// processes of higher ranks follow.
    first_id: PeerId,
    /// The ranks of the other group that the sender knew already, in order, each with its id.
    known: Vec<(Rank, PeerId)>,
    address: Vec<u8>,
    monitor: Option<MonitorAddress>,
}

impl ProcessAddress {
    /// The id that the sender has for `rank` of the other group.
    fn id_of(&self, rank: Rank) -> PeerId {
        let at = self.known.binary_search_by_key(&rank, |(rank, _)| *rank);
        at.map_or(self.first_id.wrapping_add(rank), |at| self.known[at].1)
    }
}

/// Connects the group of `comm` to another, and returns their intercommunicator. Only `root` calls
/// `swap`, which exchanges bytes with the other group's leader.
pub(crate) async fn handshake(
    comm: &Comm,
    root: Rank,
    mut swap: impl AsyncFnMut(Vec<u8>) -> Result<Vec<u8>>,
) -> Result<Comm> {
    let (runtime, settings) = (comm.runtime(), comm.runtime().settings());
    runtime.remove_lost_connections();
    let hello = Hello {
        name: ProcessName { job: runtime.identity().job, rank: runtime.rank() },
        host: host_identity(),
        pid: std::process::id().cast_signed(),
        settings_hash: hash(
            format!("{:?}", (&settings.algorithm, settings.reproducible, settings.check))
                .as_bytes(),
        ),
        proposal: comm.fresh_contexts().to_word(),
    };
    let [ours, theirs] = exchange(comm, root, &mut swap, Ok(hello)).await?;
    let names: std::collections::HashSet<_> = theirs.iter().map(|it| it.name).collect();
    if let Some(rank) = ours.iter().position(|it| names.contains(&it.name)) {
        return Err(overlapping_groups(rank as Rank));
    }
    if ours.iter().chain(&theirs).any(|it| it.settings_hash != ours[0].settings_hash) {
        return Err(error!(
            Other,
            "the jobs differ in WEFT_ALGORITHM, WEFT_REPRODUCIBLE or WEFT_CHECK: set them alike"
        ));
    }

    let proposals = [&ours, &theirs].map(|it| Contexts::from_word(it[0].proposal));
    let (connection, first_id) =
        runtime.add_connection(comm, proposals, theirs.iter().map(|it| it.name));
    weft_process::make_room_for_peers(runtime.job_size() as usize + runtime.remote_process_count());
    let exchanged = exchange_addresses(comm, root, swap, (&connection, first_id), &theirs).await;
    exchanged.inspect_err(|_| runtime.remove_connection(&connection))?;
    Ok(connection.intercomm(runtime))
}

async fn exchange_addresses(
    comm: &Comm,
    root: Rank,
    mut swap: impl AsyncFnMut(Vec<u8>) -> Result<Vec<u8>>,
    (connection, first_id): (&Connection, PeerId),
    theirs: &[Hello],
) -> Result<()> {
    let is_on_this_host = |hello: &Hello| hello.host == host_identity();
    let (runtime, spans_hosts) = (comm.runtime(), !theirs.iter().all(is_on_this_host));
    let ids = Vec::from_iter(connection.remote_group());
    let ours = || {
        let start = || comm.worker().with(|it| it.address(spans_hosts, runtime.settings()));
        let address = weft_process::mark_new_threads(start)?;
        let known = (0..).zip(ids.iter().copied()).filter(|&(_, id)| id < first_id).collect();
        Ok(ProcessAddress {
            first_id,
            known,
            address,
            monitor: monitor_address(runtime, spans_hosts)?,
        })
    };
    let [_, addresses] = exchange(comm, root, &mut swap, ours()).await?;
    let mut remote_processes = Vec::new();
    let add_peer = |((peer, hello), address): ((PeerId, &Hello), ProcessAddress)| {
        let (known_as, same_host) = (address.id_of(comm.rank()), is_on_this_host(hello));
        if runtime.set_remote_address(
            peer,
            PeerAddress { address: address.address, known_as, same_host },
        )? {
            let pid = same_host.then_some(hello.pid);
            remote_processes.push(ConnectedProcess {
                peer,
                name: hello.name,
                pid,
                address: address.monitor,
            });
        }
        Ok(())
    };
    let added = ids.into_iter().zip(theirs).zip(addresses).try_for_each(add_peer);
    if let Some(monitor) = runtime.monitor() {
        monitor.follow(remote_processes);
    }
    // The last round keeps a process from sending before all others have its address.
    exchange(comm, root, &mut swap, added).await.map(drop)
}

/// One round: returns the values of this group's processes, and those of the other group's.
async fn exchange<T: Serialize + DeserializeOwned>(
    comm: &Comm,
    root: Rank,
    swap: &mut impl AsyncFnMut(Vec<u8>) -> Result<Vec<u8>>,
    mine: Result<T>,
) -> Result<[Vec<T>; 2]> {
    let coll = comm.next_coll();
    let ours = encode(&Metadata::allgather_bytes(&coll, &encode(&mine)).await?);
    let theirs = if comm.rank() == root { encode(&swap(ours.clone()).await) } else { Vec::new() };
    let theirs = Metadata::of_bytes(&theirs).bcast(&coll, root as usize).await?.into_bytes();
    Ok([values_in(&ours)?, values_in(decode::<Result<_>>(&theirs)??)?])
}

/// The handshake of `MPI_Intercomm_create`, whose leaders have a communicator in place of a socket.
pub async fn over_communicator(
    comm: &Comm,
    leader: Rank,
    leaders: Option<Leaders<'_>>,
) -> Result<Comm> {
    let mut has_swapped = false;
    let swap = async |bytes: Vec<u8>| {
        has_swapped = true;
        leaders.as_ref().expect("only the leader swaps").swap_bytes(&bytes).await
    };
    let outcome = handshake(comm, leader, swap).await;
    // The other leader has already begun, and waits to hear who is in this group.
    if let (Err(error), Some(leaders), false) = (&outcome, &leaders, has_swapped) {
        _ = leaders.swap_bytes(&refusal(error)).await;
    }
    outcome
}

/// Where another job reaches this rank's monitor, if it has one. Nothing is opened to the network unless
/// the address is `for_other_hosts`.
fn monitor_address(runtime: &Runtime, for_other_hosts: bool) -> Result<Option<MonitorAddress>> {
    let listen = || Ok(probe::listen_everywhere()?.0);
    let remote =
        for_other_hosts.then(|| (listen, nic::outward_addresses().take(MAX_ADDRESSES).collect()));
    let address = runtime.monitor().map(|monitor| monitor.address(remote)).transpose();
    address
        .map_err(|cause| error!(Other, "the rank cannot be watched: {}", limits::explain(&cause)))
}

/// What a leader sends in place of a round if its group has failed with `error`. The other group
/// then fails with that error too.
fn refusal(error: &Error) -> Vec<u8> {
    encode(&vec![encode(&Err::<(), _>(error))])
}

/// Decodes one group's values in a round. There is at least one.
fn values_in<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<T>> {
    let each =
        Some(decode::<Vec<&[u8]>>(bytes)?).filter(|each| !each.is_empty()).ok_or_else(malformed)?;
    each.into_iter().map(|it| decode(it)?).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_handshake_message_is_an_error_or_no_longer_than_its_bytes() {
        let address = |first_id| {
            encode(&Result::<_>::Ok(ProcessAddress {
                first_id,
                known: vec![(1, 5), (2, 6)],
                address: vec![9; 20],
                monitor: None,
            }))
        };
        let whole = encode(&vec![address(7), address(300)]);
        assert_eq!(
            Vec::from_iter(
                values_in::<ProcessAddress>(&whole).unwrap().iter().map(|it| it.first_id)
            ),
            [7, 300]
        );
        for seed in 0..5000 {
            let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), whole.clone());
            (0..random.usize(1..6))
                .for_each(|_| bytes[random.usize(..whole.len())] = random.u8(..));
            bytes.truncate(random.usize(..2 * whole.len()));
            let addresses = values_in::<ProcessAddress>(&bytes).unwrap_or_default();
            assert!(
                addresses.iter().map(|it| it.address.len() + it.known.len()).sum::<usize>()
                    <= bytes.len(),
                "seed {seed}"
            );
        }
    }
}
