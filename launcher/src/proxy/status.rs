//! Asks the ranks what they are doing when the job has reached its time limit.
//!
//! The query has a thread of its own. A monitor may need an address from the proxy in order to answer.

use std::io::{self, PipeReader};

use weft_monitor::{RunningJob, frame};
use weft_process::detach;

use super::poller::{Poller, Source};
use crate::proxy_protocol::ProxyEvent;

pub(super) struct StatusQuery {
    /// Turns readable when the report is ready.
    result: PipeReader,
}

impl StatusQuery {
    pub fn start(job_name: String, poller: &mut Poller) -> io::Result<Self> {
        let (result, writer) = io::pipe()?;
        poller.add_source(&result, Source::Status)?;
        detach("status", move || _ = frame::send(writer, &report(&job_name)))?;
        Ok(Self { result })
    }

    pub fn finish(self, poller: &Poller) -> io::Result<ProxyEvent> {
        poller.forget(&self.result)?;
        Ok(ProxyEvent::Report(frame::receive(&self.result).unwrap_or(None)))
    }
}

/// It also shuts down the ranks' monitors, since the ranks are about to be ended.
fn report(job_name: &str) -> Option<String> {
    let job = RunningJob::all().ok()?.into_iter().find(|it| it.is_called(job_name))?;
    let report = job.report().to_string();
    job.shut_down_monitors();
    Some(report)
}
