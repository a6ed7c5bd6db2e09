//! The log: plain lines in a file and on stderr, with every secret blanked out.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use maestro_protocols::observation::Observation;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

static RECORDER: OnceLock<Box<dyn Fn(Observation) + Send + Sync>> = OnceLock::new();

/// Says where observations go. Only the first call counts.
pub fn set_recorder(recorder: impl Fn(Observation) + Send + Sync + 'static) {
    let _ = RECORDER.set(Box::new(recorder));
}

pub fn record(observation: Observation) {
    if let Some(recorder) = RECORDER.get() {
        recorder(observation);
    }
}

/// Starts logging. `filter` is a list such as `maestro=debug`; the default is our own `info` lines.
pub fn start(
    path: &Path,
    filter: Option<&str>,
    redact: impl Fn(&str) -> String + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let file = File::options().create(true).append(true).open(path);
    let file = file.with_context(|| format!("cannot open the log {}", path.display()))?;
    let targets = match filter {
        Some(filter) => filter.parse().with_context(|| format!("`{filter}` is not a log filter"))?,
        None => Targets::new().with_target("maestro", Level::INFO),
    };
    let sink = Arc::new(Sink { file, redact: Box::new(redact) });
    let lines =
        tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false).with_writer(sink);
    tracing_subscriber::registry().with(targets).with(lines).try_init()?;
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    Ok(())
}

struct Sink {
    file: File,
    redact: Box<dyn Fn(&str) -> String + Send + Sync>,
}

impl Write for &Sink {
    /// Each call holds one whole event, so no secret is split between two.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        // Line breaks in people's text must not pass for the start of another event.
        let line = (self.redact)(String::from_utf8_lossy(event).trim_end()).replace(['\r', '\n'], " ") + "\n";
        // A closed terminal must not stop the file, nor a full disk the terminal.
        let _ = io::stderr().write_all(line.as_bytes());
        (&self.file).write_all(line.as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
