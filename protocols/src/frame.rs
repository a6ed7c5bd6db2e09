//! The control socket's wire format: a big-endian `u32` length, then one bincode [`Frame`].
//!
//! The client sends [`Frame::Hello`] and the daemon answers [`Frame::Welcome`]. Then each
//! [`Frame::Request`] is answered by any number of [`Frame::Progress`] and one [`Frame::Response`].
//! These shapes never change, so that any maestro can greet, query and stop any other.

use serde::{Deserialize, Serialize};

/// Raised whenever an operation changes shape. Only lasting operations cross a difference.
pub const PROTOCOL_VERSION: u32 = 2;

/// The most that one frame may hold.
pub const FRAME_LIMIT: usize = 32 << 20;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Frame {
    Hello {
        protocol: u32,
    },
    Welcome(Welcome),
    Request {
        operation: String,
        body: Json,
    },
    Progress(Json),
    /// The operation's output, or a [`Problem`](crate::Problem).
    Response(Result<Json, Json>),
    /// The [`Place`](crate::caller::Place) of the requests that follow. It gets no answer.
    Place(Json),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Welcome {
    pub protocol: u32,
    pub version: String,
    pub pid: u32,
    pub mode: Mode,
}

/// Why the daemon is running.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// `maestro run`: the whole agent.
    Agent,
    /// Started by a command that needed the store. It serves the terminal only, and leaves when idle.
    OnDemand,
}

/// JSON text. Bodies are JSON so that a field can be added without breaking older readers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Json(pub String);

impl Json {
    pub fn of(value: &impl Serialize) -> Self {
        Self(serde_json::to_string(value).expect("operations hold only what JSON can express"))
    }

    pub fn parse<T: serde::de::DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.0)
    }
}
