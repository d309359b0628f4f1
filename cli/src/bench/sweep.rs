//! Runs a benchmark over its sizes, on each transport and layer in turn.
//!
//! Each transport and layer is closed before the next starts, so that it has the ranks to itself.

use indicatif::ProgressBar;
use weft::Result;
use weft::gpu::Gpu;
use weft_comm::error;
use weft_job::Member;
use weft_pmi::Manager;
use weft_settings::TransportChoice;
use weft_transport::{EndpointInfo, PeerId};

use super::Args;
use super::benchmark::Subject;
use super::channel::{Channel, Mpi};
use super::collective::Trial;
use super::device::{self, MpiOnDevice};
use super::measure::Measurement;
use super::pair::{Pair, Pattern};
use super::raw::Raw;
use super::report::sweep::{Layer, Memory, Point, Series, Sweep};
use super::{register, window};

/// All ranks call it. The series are complete on rank 0.
pub fn measure(
    member: &mut Member,
    subject: Subject,
    args: &Args,
    progress: &ProgressBar,
) -> Result<Sweep> {
    let mut transports = args.transports();
    if transports.is_empty() {
        transports.push(member.settings.transport);
    }
    let gpu = args.gpu.then(|| device::gpu_of(&member.manager)).transpose()?;
    let copier = gpu.filter(|_| args.raw && member.manager.rank() == 0);
    let (on_mpi, on_raw) = (!subject.is_raw_only(), args.raw && !args.gpu || subject.is_raw_only());
    let series =
        if subject == Subject::Register { 2 } else { usize::from(on_mpi) + usize::from(on_raw) };
    let series = transports.len() * series + if copier.is_some() { 2 } else { 0 };
    progress.set_length((series * args.sizes().len()) as u64);

    let scope = scope(&member.manager, subject)?;
    let mut runner =
        Runner { subject, args, gpu, progress, transport: transports[0], series: Vec::new() };
    for transport in transports {
        (member.settings.transport, runner.transport) = (transport, transport);
        if on_mpi {
            runner.through_mpi(member)?;
        }
        if on_raw {
            runner.on_the_transport(member)?;
        }
    }
    if let Some(gpu) = copier {
        runner.transport = TransportChoice::Auto;
        for memory in [Memory::Device, Memory::Pinned] {
            runner.add(Layer::Raw, Some(memory), None, |bytes| {
                Ok(Some((device::measure_copy(gpu, memory, bytes, args.time())?, None)))
            })?;
        }
    }
    Ok(Sweep::new(args.benchmark, scope, args.check, runner.series))
}

/// Which ranks take part, in words.
fn scope(manager: &Manager, subject: Subject) -> Result<String> {
    let (ranks, hosts) = (manager.size(), manager.hosts().host_count());
    if let Subject::Collective(_) = subject {
        return Ok(format!(
            "over {ranks} ranks on {hosts} host{}",
            if hosts == 1 { "" } else { "s" }
        ));
    }
    let (here, last) = (weft::host_name(), ranks - 1);
    manager
        .put("bench-host", here.as_bytes())
        .and_then(|()| manager.fence(|| {}))
        .map_err(other)?;
    let there = manager.get(last, "bench-host").map_err(other)?;
    Ok(format!("from rank 0 on {here} to rank {last} on {}", String::from_utf8_lossy(&there)))
}

struct Runner<'a> {
    subject: Subject,
    args: &'a Args,
    gpu: Option<Gpu>,
    progress: &'a ProgressBar,
    transport: TransportChoice,
    series: Vec<Series>,
}

impl Runner<'_> {
    fn through_mpi(&mut self, member: &mut Member) -> Result<()> {
        let job = member.open()?;
        let world = weft::world_of(&job);
        match (self.subject, partner(&member.manager)) {
            (Subject::Collective(operation), _) => {
                let (time, gpu) = (self.args.time(), self.gpu);
                self.add(Layer::Mpi, gpu.map(|_| Memory::Device), None, |bytes| {
                    Ok(Some((Trial::new(&world, operation, bytes, gpu)?.measure(time)?, None)))
                })?;
            }
            (Subject::Window(access), _) => {
                let time = self.args.time();
                self.add(Layer::Mpi, None, None, |bytes| {
                    Ok(window::measure(&world, access, bytes, time)?.map(|it| (it, None)))
                })?;
            }
            (Subject::Pair(pattern), Some(peer)) if let Some(gpu) = self.gpu => {
                let info = job.runtime().endpoint_info(peer)?;
                let channel = &mut MpiOnDevice::new(&world, peer as usize, gpu)?;
                self.run_pair(channel, Layer::Mpi, info, pattern, peer)?;
            }
            (Subject::Pair(pattern), Some(peer)) => {
                let info = job.runtime().endpoint_info(peer)?;
                self.run_pair(
                    &mut Mpi::new(&world, peer as usize),
                    Layer::Mpi,
                    info,
                    pattern,
                    peer,
                )?;
            }
            _ => {}
        }
        job.close()
    }

    fn on_the_transport(&mut self, member: &mut Member) -> Result<()> {
        let (mut fabric, mut addresses) = member.start_fabric()?;
        if let Some(peer) = partner(&member.manager) {
            let for_transfers = self.subject.is_raw_only();
            let mut raw = Raw::connect(
                &mut fabric,
                &mut addresses,
                member.cpu_sharing().is_oversubscribed,
                peer,
                for_transfers,
            )?;
            let (info, time) = (raw.info(), self.args.time());
            if let Subject::Pair(pattern) = self.subject {
                self.run_pair(&mut raw, Layer::Raw, info, pattern, peer)?;
                raw.unload()?;
            } else if member.manager.rank() == 0 {
                for memory in [Memory::New, Memory::Reused] {
                    self.add(Layer::Raw, Some(memory), Some(&info), |bytes| {
                        Ok(Some((register::measure(&mut raw, memory, bytes, time)?, None)))
                    })?;
                }
            }
        }
        fabric.shut_down(|idle| member.manager.fence(idle)).map_err(other)
    }

    fn run_pair<C: Channel>(
        &mut self,
        channel: &mut C,
        layer: Layer,
        info: EndpointInfo,
        pattern: Pattern,
        peer: PeerId,
    ) -> Result<()> {
        let (args, has_protocols) = (self.args, !self.subject.is_raw_only());
        self.add(layer, self.gpu.map(|_| Memory::Device), Some(&info), |bytes| {
            let pair = Pair::new(channel, pattern, bytes, args.check)?;
            let protocol = has_protocols.then(|| C::protocol(bytes, &info.can));
            match peer {
                0 => pair.follow().map(|()| None),
                _ => Ok(Some((pair.lead(args.time())?, protocol))),
            }
        })
    }

    /// Adds a series. `measure` gives a size's figures and protocol, on the rank that has them.
    fn add(
        &mut self,
        layer: Layer,
        memory: Option<Memory>,
        info: Option<&EndpointInfo>,
        mut measure: impl FnMut(usize) -> Result<Option<(Measurement, Option<&'static str>)>>,
    ) -> Result<()> {
        let (transport, route) = (self.transport.to_string(), info.map(EndpointInfo::to_string));
        let mut series = Series { transport, layer, memory, route, points: Vec::new() };
        let unit = self.args.benchmark.unit();
        for bytes in self.args.sizes() {
            self.progress.set_message(format!("{}, {bytes} bytes", series.label()));
            let point = |(measurement, protocol)| Point::new(measurement, protocol, unit);
            series.points.extend(measure(bytes)?.map(point));
            self.progress.inc(1);
        }
        self.series.push(series);
        Ok(())
    }
}

/// The rank that this rank measures with. The first and the last rank are partners, and the others have
/// none.
fn partner(manager: &Manager) -> Option<PeerId> {
    let last = manager.size() - 1;
    [0, last].contains(&manager.rank()).then(|| last - manager.rank())
}

fn other(cause: weft_pmi::Error) -> weft::Error {
    error!(Other, "{cause}")
}
