//! `logs`. It reads the file, so it works whether or not the daemon does.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::time::Duration;

use maestro_config::Home;
use maestro_protocols::{Code, Problem};

use crate::console::Console;

pub fn show(home: &Home, lines: usize, follow: bool, console: Console) -> Result<(), Problem> {
    let path = home.log_file();
    let unreadable = |error| {
        Problem::new(
            Code::NotFound,
            format!("Cannot read {}: {error}", path.display()),
            "`maestro run` writes it",
        )
    };
    let mut file = File::open(&path).map_err(unreadable)?;
    let show = |lines: &[String]| console.show(&lines, |lines| lines.join("\n"));
    show(&tail(&mut file, lines).map_err(unreadable)?)?;
    let (mut reader, mut line) = (BufReader::new(file), Vec::new());
    if !follow {
        return Ok(());
    }
    loop {
        reader.read_until(b'\n', &mut line).map_err(unreadable)?;
        if line.pop_if(|last| *last == b'\n').is_some() {
            show(&[String::from_utf8_lossy(&std::mem::take(&mut line)).into()])?;
        } else {
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

/// Reads back from the end, twice as far each time, until it has enough whole lines.
fn tail(file: &mut File, count: usize) -> io::Result<Vec<String>> {
    let (length, mut reach) = (file.metadata()?.len(), 1 << 14);
    loop {
        let (start, mut bytes) = (length.saturating_sub(reach), Vec::new());
        file.seek(SeekFrom::Start(start))?;
        file.read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<_> = text.lines().collect();
        if lines.len() > count || start == 0 {
            return Ok(lines[lines.len().saturating_sub(count)..].iter().map(|&line| line.into()).collect());
        }
        reach *= 2;
    }
}
