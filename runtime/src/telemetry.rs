//! The log, which is plain lines with every secret blanked out, and the hook that takes observations.

pub mod rotating;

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
/// A file that cannot be written is no error: a full disk must not keep the daemon from starting.
pub fn start(
    path: &Path,
    filter: Option<&str>,
    redact: impl Fn(&str) -> String + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let targets = match filter {
        Some(filter) => filter.parse().with_context(|| format!("`{filter}` is not a log filter"))?,
        None => Targets::new().with_target("maestro", Level::INFO),
    };
    let sink = Arc::new(Sink {
        file: rotating::Writer::new(path.into()),
        // A service manager keeps stderr in a file that nothing rotates.
        also_stderr: std::env::var_os("MAESTRO_SERVICE").is_none_or(|value| value != "1"),
        redact: Box::new(redact),
    });
    let lines =
        tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false).with_writer(sink);
    tracing_subscriber::registry().with(targets).with(lines).try_init()?;
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    Ok(())
}

struct Sink {
    file: rotating::Writer,
    also_stderr: bool,
    redact: Box<dyn Fn(&str) -> String + Send + Sync>,
}

impl Write for &Sink {
    /// Each call holds one whole event, so no secret is split between two.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        // Line breaks in people's text must not pass for the start of another event.
        let line = (self.redact)(String::from_utf8_lossy(event).trim_end()).replace(['\r', '\n'], " ") + "\n";
        // A closed terminal must not stop the file, nor a full disk the terminal.
        if self.also_stderr {
            let _ = io::stderr().write_all(line.as_bytes());
        }
        self.file.append(line.as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
