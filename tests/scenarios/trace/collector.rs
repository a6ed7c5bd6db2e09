//! A loopback OTLP/HTTP collector, and two readers of what it is sent.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use maestro_fakes::world::stdout_of;
use serde::Deserialize;

pub type Attributes = BTreeMap<String, String>;

#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    Status(u16),
    Never,
}

pub const ACCEPT: Answer = Answer::Status(200);

#[derive(Clone)]
pub struct Request {
    /// The request line and the headers.
    pub head: String,
    pub body: Vec<u8>,
    answer: Answer,
}

#[derive(Clone)]
pub struct Collector {
    pub url: String,
    answer: Arc<Mutex<Answer>>,
    requests: Arc<Mutex<Vec<Request>>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Span {
    pub trace: String,
    pub id: String,
    /// Empty for a root.
    pub parent: String,
    pub name: String,
    pub start: u64,
    pub end: u64,
    pub attributes: Attributes,
    pub resource: Attributes,
}

impl Collector {
    pub fn start(answer: Answer) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let collector = Self { url, answer: Arc::new(answer.into()), requests: Arc::default() };
        let server = collector.clone();
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let server = server.clone();
                thread::spawn(move || server.serve(connection));
            }
        });
        collector
    }

    fn serve(&self, mut connection: TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(connection.try_clone()?);
        loop {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                if reader.read_line(&mut head)? == 0 {
                    return Ok(());
                }
            }
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
            let mut body = vec![0; length.parse().unwrap()];
            reader.read_exact(&mut body)?;
            let answer = *self.answer.lock().unwrap();
            self.requests.lock().unwrap().push(Request { head, body, answer });
            if let Answer::Status(status) = answer {
                write!(connection, "HTTP/1.1 {status} \r\ncontent-length: 0\r\n\r\n")?;
            }
        }
    }

    pub fn answer(&self, answer: Answer) {
        *self.answer.lock().unwrap() = answer;
    }

    pub fn requests(&self, signal: &str) -> Vec<Request> {
        let (line, requests) = (format!("POST /v1/{signal} "), self.requests.lock().unwrap());
        requests.iter().filter(|request| request.head.starts_with(&line)).cloned().collect()
    }

    /// Protobuf messages that are joined end to end read as one.
    fn accepted_traces(&self) -> Vec<u8> {
        let accepted = self.requests("traces").into_iter().filter(|request| request.answer == ACCEPT);
        accepted.flat_map(|request| request.body).collect()
    }

    pub fn spans(&self) -> Vec<Span> {
        let (bytes, mut spans) = (self.accepted_traces(), Vec::new());
        for group in Field(&bytes).all(&[1]) {
            spans.extend(group.all(&[2, 2]).into_iter().map(|span| Span {
                trace: span.one(1).hex(),
                id: span.one(2).hex(),
                parent: span.one(4).hex(),
                name: span.one(5).text(),
                start: span.one(7).fixed(),
                end: span.one(8).fixed(),
                attributes: span.attributes(9),
                resource: group.one(1).attributes(1),
            }));
        }
        spans
    }

    /// The same spans, as OpenTelemetry's own Python package reads them.
    pub fn spans_by_python(&self) -> Vec<Span> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, self.accepted_traces()).unwrap();
        let reader =
            Command::new("python3").args(["-c", include_str!("read_otlp.py")]).arg(file.path()).output();
        serde_json::from_str(&stdout_of(reader.expect("this needs python3 on PATH"))).unwrap()
    }

    /// The latest value of a counter, or sum of a histogram, over the points that have this attribute.
    pub fn total(&self, name: &str, (key, value): (&str, &str)) -> f64 {
        let body = self.requests("metrics").pop().map(|request| request.body).unwrap_or_default();
        let metrics = Field(&body).all(&[1, 2, 2]);
        let Some(metric) = metrics.iter().find(|metric| metric.one(1).text() == name) else { return 0.0 };
        let points = |kind, attributes| {
            let matches =
                move |point: &Field| point.attributes(attributes).get(key).is_some_and(|it| it == value);
            metric.all(&[kind, 1]).into_iter().filter(matches)
        };
        let counters = points(7, 7).map(|point| point.one(4).double() + point.one(6).fixed() as f64);
        counters.chain(points(9, 9).map(|point| point.one(5).double())).sum()
    }
}

/// Just enough of protobuf. The field numbers are those of `opentelemetry/proto`.
#[derive(Clone, Copy, Default)]
struct Field<'a>(&'a [u8]);

impl Field<'_> {
    fn take(&mut self, length: usize) -> Self {
        Self(self.0.split_off(..length).unwrap())
    }

    fn take_varint(&mut self) -> Self {
        self.take(self.0.iter().position(|byte| byte & 0x80 == 0).unwrap() + 1)
    }

    fn all(mut self, path: &[u64]) -> Vec<Self> {
        let Some((&wanted, deeper)) = path.split_first() else { return vec![self] };
        let mut found = Vec::new();
        while !self.0.is_empty() {
            let key = self.take_varint().varint();
            let field = match key & 7 {
                0 => self.take_varint(),
                1 => self.take(8),
                5 => self.take(4),
                _ => {
                    let length = self.take_varint().varint();
                    self.take(length as usize)
                }
            };
            if key >> 3 == wanted {
                found.extend(field.all(deeper));
            }
        }
        found
    }

    fn one(self, number: u64) -> Self {
        self.all(&[number]).pop().unwrap_or_default()
    }

    fn attributes(self, number: u64) -> Attributes {
        let value = |any: Self| match (any.all(&[3]).pop(), any.all(&[4]).pop()) {
            (Some(integer), _) => integer.varint().to_string(),
            (_, Some(double)) => format!("{:.6}", double.double()),
            _ => any.one(1).text(),
        };
        self.all(&[number]).into_iter().map(|pair| (pair.one(1).text(), value(pair.one(2)))).collect()
    }

    fn varint(self) -> u64 {
        self.0.iter().rev().fold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f))
    }

    fn fixed(self) -> u64 {
        self.0.try_into().map_or(0, u64::from_le_bytes)
    }

    fn double(self) -> f64 {
        f64::from_bits(self.fixed())
    }

    fn text(self) -> String {
        String::from_utf8(self.0.into()).unwrap()
    }

    fn hex(self) -> String {
        self.0.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}
