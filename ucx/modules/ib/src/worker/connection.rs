//! The state of one connection: a link, or either end of one of its lanes.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ucx_module::transport::{MAX_PORTS, Route};
use ucx_ucs::Error;
use ucx_ucs::config::Config;

use super::Key;
use super::lanes::Piece;
use super::send_queue::SendQueue;
use super::station::Station;
use crate::addressing::Layer;
use crate::pending::Waits;
use crate::reliable::Stream;
use crate::verbs::Path;
use crate::wire::{Body, Place, Report, Terms};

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
    pub waits: Waits,
    /// Whether a lost peer has to be noticed within seconds.
    pub has_keepalive: bool,
    /// Whether the QP was connected with an ACK timeout that outlasts an outage.
    pub has_long_timeout: bool,
}

/// What the timers know of a connection.
#[derive(Default)]
pub struct Watch {
    pub due: Option<Instant>,
    /// Something has come since the last review.
    pub has_heard: bool,
    /// The last review that found it so.
    pub heard_at: Option<Instant>,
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
    /// Once it is gone: what the peer had acknowledged, and whether that was all.
    pub last_acked: u64,
    pub is_delivered: bool,
    pub lanes: [Option<Key>; MAX_PORTS],
    pub served: Vec<Key>,
    /// Why it has failed. Empty if either side has closed it.
    pub cause: String,
}

/// How a link keeps from flooding its peer.
pub enum Flow {
    /// How many messages it may still send, and how many it has taken without saying so.
    Credits { left: u32, owed: u32, window: u32 },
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

    /// How many WRs or datagrams a link has sent.
    pub fn sent(&mut self) -> u64 {
        match &self.queue {
            Some(queue) => queue.posted,
            None => self.stream().map_or(0, |stream| stream.end()),
        }
    }

    /// How many of them the peer has acknowledged.
    pub fn acked(&mut self) -> u64 {
        match &self.queue {
            _ if self.stage == Stage::Gone => self.link().map_or(0, |link| link.last_acked),
            Some(queue) => queue.completed,
            None => self.stream().map_or(0, |stream| stream.acked()),
        }
    }

    /// How far this side has come as a receiver.
    pub fn report(&mut self) -> Report {
        match self.link().map(|link| &link.flow) {
            Some(Flow::Stream(stream, _)) => stream.report(),
            Some(&Flow::Credits { owed, .. }) => Report {
                arrived: owed,
                limit: 0,
            },
            None => Report::default(),
        }
    }

    pub fn on_last_report(&mut self, report: Report) {
        match self.link().map(|link| &mut link.flow) {
            Some(Flow::Stream(stream, _)) => _ = stream.on_report(report),
            Some(Flow::Credits { left, .. }) => *left = left.saturating_add(report.arrived),
            None => {}
        }
    }

    /// Records what has reached the peer. Unsignalled sends have if all their credits are back.
    pub fn settle(&mut self) {
        let (sent, acked) = (self.sent(), self.acked());
        if let Some(link) = self.link() {
            link.is_delivered = acked == sent
                || matches!(link.flow, Flow::Credits { left, window, .. } if left == window);
            link.last_acked = if link.is_delivered { sent } else { acked };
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
            self.has_long_timeout = !self.has_keepalive && config.rc_timeout.0.is_none();
            // The HCA gives up after seven timeouts. It also waits that long to repeat a burst's
            // lost last packet, which is commoner on Ethernet.
            let default = Duration::from_secs(match self.place.layer {
                _ if self.has_keepalive => 1,
                Layer::InfiniBand => 32,
                Layer::RoceV1 | Layer::RoceV2 => 8,
            });
            (queue.pair).connect(
                (&self.place, terms.queue_pair),
                [self.token, peers_token],
                config.rc_timeout.0.unwrap_or(default),
                config,
            )?;
        }
        let mtu = self.place.mtu.min(stations[self.station].port.place.mtu);
        match self.link().map(|link| &mut link.flow) {
            Some(Flow::Credits { left, window, .. }) => [*left, *window] = [terms.window.into(); 2],
            Some(Flow::Stream(stream, queue_pair)) => {
                *queue_pair = terms.queue_pair;
                stream.open(terms.window, mtu);
            }
            None => {}
        }
        Ok(())
    }
}
