//! Keeps weft's log for the report. Standard error still gets what `WEFT_LOG` asks for.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use tracing::Level;
use tracing_subscriber::fmt::writer::MakeWriterExt;
use weft_settings::{LogLevel, Settings};

use super::finding::Finding;
use crate::CommandError;

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    /// Call it before weft installs its own subscriber.
    pub fn install() -> Result<Self, CommandError> {
        let shown = match Settings::from_env()?.0.log {
            LogLevel::Off => Level::ERROR,
            LogLevel::Warn => Level::WARN,
            LogLevel::Info => Level::INFO,
            LogLevel::Debug => Level::DEBUG,
        };
        let log = Self::default();
        let kept = log.clone();
        let both = io::stderr
            .with_max_level(shown)
            .and((move || kept.clone()).with_max_level(Level::INFO));
        let subscriber = tracing_subscriber::fmt()
            .without_time()
            .with_target(false)
            .with_ansi(false)
            .with_writer(both);
        subscriber
            .with_max_level(shown.max(Level::INFO))
            .try_init()
            .map_err(|it| it.to_string())?;
        Ok(log)
    }

    /// Adds the warnings since the last call to `found`, and returns the other events.
    pub fn take(&self, found: &mut Vec<Finding>) -> Vec<String> {
        let mut choices = Vec::new();
        for event in self.0.lock().expect("no holder panics").drain(..) {
            match event.trim().split_once(' ').unwrap_or_default() {
                ("INFO", message) => choices.push(message.into()),
                (_, message) => found.push(Finding::Warning(message.into())),
            }
        }
        choices
    }
}

/// The subscriber writes each event in one call.
impl Write for Log {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        self.0.lock().expect("no holder panics").push(String::from_utf8_lossy(event).into());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
