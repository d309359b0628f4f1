//! Shows a job's hosts and ranks before it starts.

use std::io::{self, Write};

use weft_topology::Topology;

use crate::job::Placement;
use crate::{JobSpec, Listing};

pub(super) fn print(job: &JobSpec, placement: &Placement) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    let mut ranks_of = vec![Vec::new(); placement.hosts.len()];
    for (rank, &(host, program)) in placement.ranks.iter().enumerate() {
        ranks_of[host as usize].push((rank, &job.programs[program as usize].name));
    }
    for listing in &job.listings {
        match listing {
            Listing::Allocation => {
                writeln!(out, "Allocated nodes:")?;
                for (host, slots) in &placement.slots {
                    writeln!(out, "  {host}: slots={slots}")?;
                }
            }
            Listing::Topology => {
                writeln!(out, "Topology: {}", Topology::load().map_err(io::Error::other)?)?;
            }
            Listing::Map => {
                writeln!(out, "Job map:")?;
                for (host, ranks) in placement.hosts.iter().zip(&ranks_of) {
                    for (rank, program) in ranks {
                        writeln!(out, "  rank {rank} on {host}: {}", program.display())?;
                    }
                }
            }
            Listing::RanksOfHosts => {
                for (host, ranks) in placement.hosts.iter().zip(&ranks_of) {
                    let ranks = Vec::from_iter(ranks.iter().map(|(rank, _)| rank.to_string()));
                    writeln!(out, "({host}:{})", ranks.join(","))?;
                }
                writeln!(out)?;
            }
        }
    }
    out.flush()
}
