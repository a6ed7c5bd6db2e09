//! A blocking client, so that a command starts no async runtime.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use maestro_config::Home;
use maestro_protocols::caller::Place;
use maestro_protocols::frame::{FRAME_LIMIT, Frame, Json, PROTOCOL_VERSION, Welcome};
use maestro_protocols::operations::Operation;
use maestro_protocols::record::{decode, encode};
use maestro_protocols::{Code, Problem};

use crate::socket;

/// A daemon that takes longer than this to say hello is frozen.
const GREETING_LIMIT: Duration = Duration::from_secs(10);

pub struct Client {
    stream: BufReader<UnixStream>,
    pub daemon: Welcome,
}

impl Client {
    /// Fails with [`Code::NotRunning`] if no daemon answers for this home.
    pub fn connect(home: &Home) -> Result<Self, Problem> {
        let greet = || {
            let mut stream = BufReader::new(socket::reach(home, |path| UnixStream::connect(path))?);
            stream.get_ref().set_read_timeout(Some(GREETING_LIMIT))?;
            write(&stream, &Frame::Hello { protocol: PROTOCOL_VERSION })?;
            let Frame::Welcome(daemon) = read(&mut stream)? else {
                return Err(ErrorKind::InvalidData.into());
            };
            stream.get_ref().set_read_timeout(None)?;
            Ok(Self { stream, daemon })
        };
        greet().map_err(|error: io::Error| {
            let path = home.path().display();
            match error.kind() {
                ErrorKind::WouldBlock | ErrorKind::TimedOut => Problem::new(
                    Code::Busy,
                    format!("The daemon of {path} does not answer"),
                    "Try again, or end its process",
                ),
                ErrorKind::PermissionDenied => Problem::new(
                    Code::BadHome,
                    format!("{path} belongs to another user"),
                    "Run this as its owner",
                ),
                _ => Self::not_running(home),
            }
        })
    }

    pub fn not_running(home: &Home) -> Problem {
        let message = format!("maestro is not running in {}", home.path().display());
        let remedy = if home.exists() {
            "Start it with `maestro run`"
        } else {
            "There is no agent there yet; `maestro run` makes one"
        };
        Problem::new(Code::NotRunning, message, remedy)
    }

    /// Whether a daemon that does not answer ended without warning. One that stops removes its socket.
    pub fn has_crashed(home: &Home) -> bool {
        socket::path(home).exists()
    }

    /// Says where the calls that follow are made from. A daemon of another version refuses those anyway.
    pub fn at(self, place: &Place) -> Self {
        if self.daemon.protocol == PROTOCOL_VERSION {
            // The next call finds out if the connection has gone.
            let _ = write(&self.stream, &Frame::Place(Json::of(place)));
        }
        self
    }

    pub fn call<O: Operation>(&mut self, operation: &O) -> Result<O::Output, Problem> {
        self.call_with_progress(operation, drop)
    }

    /// Fails with [`Code::NotRunning`] if the connection is lost, whether or not the operation took effect.
    pub fn call_with_progress<O: Operation>(
        &mut self,
        operation: &O,
        mut progress: impl FnMut(Json),
    ) -> Result<O::Output, Problem> {
        let lost = |_| {
            Problem::new(Code::NotRunning, "The daemon went away before it answered", "See `maestro status`")
        };
        write(&self.stream, &Frame::Request { operation: O::NAME.into(), body: Json::of(operation) })
            .map_err(lost)?;
        loop {
            match read(&mut self.stream).map_err(lost)? {
                Frame::Progress(news) => progress(news),
                Frame::Response(Ok(output)) => return output.parse().map_err(Problem::internal),
                Frame::Response(Err(problem)) => {
                    return Err(problem.parse().unwrap_or_else(Problem::internal));
                }
                other => {
                    return Err(Problem::internal(format_args!("The daemon sent {other:?} out of turn")));
                }
            }
        }
    }
}

fn write(stream: &BufReader<UnixStream>, frame: &Frame) -> io::Result<()> {
    let body = encode(frame);
    stream.get_ref().write_all(&[&(body.len() as u32).to_be_bytes(), body.as_slice()].concat())
}

fn read(stream: &mut impl Read) -> io::Result<Frame> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let length = u32::from_be_bytes(length) as usize;
    if length > FRAME_LIMIT {
        return Err(ErrorKind::InvalidData.into());
    }
    let mut body = vec![0; length];
    stream.read_exact(&mut body)?;
    decode(&body).map_err(io::Error::other)
}
