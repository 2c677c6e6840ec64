//! The state of one connection: a link, or either end of one of its lanes.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use ucx_module::transport::{MAX_PORTS, Route};
use ucx_ucs::Error;
use ucx_ucs::config::Config;

use super::Key;
use super::lanes::Piece;
use super::send_queue::SendQueue;
use super::station::Station;
use crate::reliable::Stream;
use crate::verbs::Path;
use crate::wire::{Body, Place, Terms};

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Calling,
    /// It may receive. It does not send until the caller is known to be ready, since a device
    /// would wait a whole time-out to repeat a packet that came too early.
    Answering,
    Up,
    /// Its last completions are awaited.
    Ending(Error),
    /// Only the report of that is left.
    Gone,
}

pub struct Connection {
    /// What notes and datagrams call it. Later connections have higher ones.
    pub token: u64,
    /// The same on the other side, or 0 if that has not answered.
    pub peers_token: u64,
    pub station: usize,
    /// The other side.
    pub place: Place,
    pub path: Arc<Path>,
    pub stage: Stage,
    /// The call or the answer, for repeating it.
    pub greeting: Body,
    /// Nothing for a link of datagrams.
    pub queue: Option<SendQueue>,
    pub role: Role,
    pub watch: Watch,
    /// It is among those that have something to send.
    pub is_listed: bool,
}

/// What the timers know of a connection.
#[derive(Default)]
pub struct Watch {
    pub due: Option<Instant>,
    /// Something has come since the last review.
    pub has_heard: bool,
    /// When the first unanswered question was sent, and how many have been.
    pub silence: Option<(Instant, u32)>,
    /// The stream's progress at the last review, and how many reviews have found it there.
    pub progress: u64,
    pub stalls: u32,
}

pub enum Role {
    Link(Box<Link>),
    /// It carries this side's transfers.
    Lane {
        link: Key,
        index: usize,
        waiting: VecDeque<Piece>,
    },
    /// It carries the peer's.
    Serving {
        link: Key,
    },
}

pub struct Link {
    pub peer: u64,
    /// Whether `connect` gives it out. The called end of a worker's link to itself is not.
    pub is_shared: bool,
    pub route: Route,
    /// For each lane, its port here, and the peer's with its place.
    pub pairs: Vec<(usize, usize, Place)>,
    pub flow: Flow,
    pub lanes: [Option<Key>; MAX_PORTS],
    pub served: Vec<Key>,
}

/// How a link keeps from flooding its peer.
pub enum Flow {
    /// How many messages it may still send, and how many it has taken without saying so.
    Credits { left: u32, owed: u32 },
    /// With the peer's queue pair.
    Stream(Box<Stream>, u32),
}

impl Connection {
    #[inline]
    pub fn link(&mut self) -> Option<&mut Link> {
        match &mut self.role {
            Role::Link(link) => Some(link),
            _ => None,
        }
    }

    pub fn stream(&mut self) -> Option<&mut Stream> {
        match &mut self.link()?.flow {
            Flow::Stream(stream, _) => Some(stream),
            Flow::Credits { .. } => None,
        }
    }

    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Ending(_) | Stage::Gone)
    }

    /// Takes on the other side's terms.
    pub fn join(
        &mut self,
        peers_token: u64,
        terms: Terms,
        stations: &[Station],
        config: &Config,
    ) -> io::Result<()> {
        self.peers_token = peers_token;
        if terms.is_reliable != self.queue.is_some() {
            return Err(io::Error::other(
                "the peer has answered with another transport",
            ));
        }
        if let Some(queue) = &self.queue {
            (queue.pair).connect(
                (&self.place, terms.queue_pair),
                [self.token, peers_token],
                config,
            )?;
        }
        let mtu = self.place.mtu.min(stations[self.station].port.place.mtu);
        match self.link().map(|link| &mut link.flow) {
            Some(Flow::Credits { left, .. }) => *left = terms.window.into(),
            Some(Flow::Stream(stream, queue_pair)) => {
                *queue_pair = terms.queue_pair;
                stream.open(terms.window, mtu);
            }
            None => {}
        }
        Ok(())
    }
}
