//! The live objects of a process, with their counters. It holds no payload.
//!
//! `ucx_top --json` stores these types, so a field may be added, with a default, but not changed.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A queue lists this many of its oldest entries.
pub const MOST_LISTED: usize = 32;

/// A tag or an id. JSON has it as text, since many readers keep only 53 bits of a number.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(into = "String", try_from = "String")]
pub struct Hex(pub u64);

impl fmt::Display for Hex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl From<Hex> for String {
    fn from(number: Hex) -> Self {
        number.to_string()
    }
}

impl TryFrom<String> for Hex {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&text, 16).map(Self)
    }
}

/// The library's state in one process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// As in `UCX_LOG_LEVEL`.
    pub log_level: String,
    /// Its UCP workers, oldest first.
    pub workers: Vec<Worker>,
    /// How many more stayed inside one call for as long as the look waited.
    pub busy_workers: usize,
}

/// What the application is doing with a worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    /// It is calling progress.
    #[default]
    Polling,
    /// It has armed the worker, and waits for an event.
    Asleep,
    /// Something else.
    Away,
}

/// A UCP worker.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Worker {
    /// What its peers know it by.
    pub id: Hex,
    /// The application's name for it, or else its id.
    pub name: String,
    /// The bits of a tag that name its sender, if the application has said.
    pub tag_sender_mask: Hex,
    /// What the application is doing with it.
    pub activity: Activity,
    /// The time since it was last polled by the application.
    pub idle_seconds: f64,
    /// What each transport has carried.
    pub transports: Vec<Transport>,
    /// The workers that it has sent to, or is connected to.
    pub peers: Vec<Peer>,
    /// Receives that no message has matched.
    pub posted: Queue,
    /// Messages that no receive has matched.
    pub unexpected: Queue,
    /// Rendezvous, flushes and closes that have not ended.
    pub open: Queue,
}

/// The bytes of one transport, headers included.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Transport {
    /// As in `UCX_TLS`.
    pub name: String,
    /// Sent, read directly by a peer, or loaded and stored in a peer's memory.
    pub sent_bytes: u64,
    /// Received in any way.
    pub received_bytes: u64,
}

/// Another worker, over all the endpoints to it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Peer {
    /// Its id. Zero stands for former peers that there was no room to keep apart.
    pub id: Hex,
    /// Its host, if its address is known.
    pub host: Option<String>,
    /// Its process id there.
    pub pid: Option<u32>,
    /// Whether that is this host.
    pub is_on_this_host: bool,
    /// The transport to it.
    pub transport: String,
    /// Why that one.
    pub reason: String,
    /// Why it is out of reach.
    pub failure: Option<String>,
    /// How many endpoints to it are open.
    pub endpoints: usize,
    /// How many messages wait for room on its link, or for the link to come up.
    pub queued: usize,
    /// Whether it has asked this worker to slow down.
    pub is_throttled: bool,
    /// The operations that were started towards it.
    pub sent: Vec<Sent>,
}

/// The operations of one protocol.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sent {
    /// `eager`, `rendezvous`, `put`, `get` or `atomic`.
    pub name: String,
    /// Their payload.
    pub bytes: u64,
    /// How many there were of each of the [`SIZES`].
    pub by_size: [u64; SIZES.len()],
}

/// The classes of size. Each ends at 16 times the end of the one before.
pub const SIZES: [&str; 6] = ["64 B", "1 KiB", "16 KiB", "256 KiB", "4 MiB", "more"];

impl Sent {
    /// How many there were.
    pub fn messages(&self) -> u64 {
        self.by_size
            .iter()
            .fold(0, |sum, &it| sum.saturating_add(it))
    }
}

/// Things that wait.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Queue {
    /// How many there are.
    pub count: usize,
    /// The oldest of them, oldest first.
    pub oldest: Vec<Entry>,
}

/// What kind of thing waits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A posted receive.
    #[default]
    Receive,
    /// An unexpected message that has brought its data.
    Eager,
    /// An unexpected message whose data is still with its sender.
    Rts,
    /// A rendezvous or a synchronous send, until its receiver has taken it.
    Send,
    /// A matched rendezvous, until its data has come.
    Fetch,
    /// A flush of an endpoint or of the worker.
    Flush,
    /// The close of an endpoint.
    Close,
}

/// One thing that waits.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    /// What it is.
    pub kind: Kind,
    /// Its tag, if it has one.
    pub tag: Option<Hex>,
    /// The bits of that which a receive compares.
    pub mask: Option<Hex>,
    /// Its length, or a receive's room.
    pub bytes: Option<u64>,
    /// The worker at the other end, if that is known.
    pub peer: Option<Hex>,
    /// Its age.
    pub seconds: f64,
}
