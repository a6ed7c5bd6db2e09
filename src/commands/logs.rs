//! `logs`. It reads the files, so it works whether or not the daemon does.

use std::io::{self, ErrorKind};
use std::time::Duration;

use maestro_config::Home;
use maestro_protocols::{Code, Problem};
use maestro_runtime::telemetry::rotating::Reader;

use crate::console::Console;

const FOLLOW_PAUSE: Duration = Duration::from_millis(200);

pub fn show(home: &Home, lines: usize, follow: bool, console: Console) -> Result<(), Problem> {
    let path = home.log_file();
    let unreadable = |error: io::Error| {
        Problem::new(
            Code::NotFound,
            format!("Cannot read {}: {error}", path.display()),
            "`maestro run` writes it",
        )
    };
    let log = Reader::open(&path).map_err(unreadable)?;
    if log.is_empty() && !path.exists() {
        return Err(unreadable(ErrorKind::NotFound.into()));
    }
    let show = |lines: &[String]| console.show(&lines, |lines| lines.join("\n"));
    let mut tail: Vec<_> = log.backwards().take(lines).collect::<Result<_, _>>().map_err(unreadable)?;
    tail.reverse();
    show(&tail)?;
    if !follow {
        return Ok(());
    }
    let mut position = log.end();
    // Files that are held open keep their space after they are rotated away.
    drop(log);
    loop {
        std::thread::sleep(FOLLOW_PAUSE);
        let news = Reader::open(&path).and_then(|log| log.after(position, usize::MAX)).map_err(unreadable)?;
        news.lines.chunks(1).try_for_each(show)?;
        position = news.next;
    }
}
