//! The state of one connection: a link, or either end of one of its RMA QPs.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ucx_module::transport::{MAX_PORTS, Route};
use ucx_ucs::Error;
use ucx_ucs::config::Config;

use super::Key;
use super::port_iface::PortIface;
use super::rc_qp::RcQp;
use super::rma::Chunk;
use crate::addressing::Layer;
use crate::pending::Waits;
use crate::ud_window::UdWindow;
use crate::verbs::Ah;
use crate::wire::{Ack, Body, PortAddress, QpParams};

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Connecting,
    /// It may receive. It does not send until the caller is known to be ready, since a device
    /// would wait a whole time-out to repeat a packet that came too early.
    Accepting,
    Up,
    /// Its last completions are awaited.
    Ending(Error),
    /// Only the ACK of that is left.
    Gone,
}

pub struct Connection {
    /// What notes and datagrams call it. Later connections have higher ones.
    pub token: u64,
    /// The same on the other side, or 0 if that has not answered.
    pub peers_token: u64,
    pub iface: usize,
    /// The other side.
    pub port_addr: PortAddress,
    pub ah: Arc<Ah>,
    pub stage: Stage,
    /// The call or the answer, for repeating it.
    pub wireup_msg: Body,
    /// `None` for a link of datagrams.
    pub rc_qp: Option<RcQp>,
    pub role: Role,
    pub timer: Timer,
    pub waits: Waits,
    /// Whether a lost peer has to be noticed within seconds.
    pub has_keepalive: bool,
    /// Whether the QP was connected with an ACK timeout that outlasts an outage.
    pub has_long_timeout: bool,
}

/// What the timers know of a connection.
#[derive(Default)]
pub struct Timer {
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
    Rma {
        link: Key,
        index: usize,
        waiting: VecDeque<Chunk>,
    },
    /// It carries the peer's.
    RmaTarget {
        link: Key,
    },
}

pub struct Link {
    pub peer: u64,
    /// Whether `connect` gives it out. The called end of a worker's link to itself is not.
    pub is_shared: bool,
    pub route: Route,
    /// For each RMA QP, its port here, and the peer's with its place.
    pub port_pairs: Vec<(usize, usize, PortAddress)>,
    pub flow: Flow,
    /// Once it is gone: what the peer had acknowledged, and whether that was all.
    pub last_acked: u64,
    pub is_delivered: bool,
    pub rma_qps: [Option<Key>; MAX_PORTS],
    pub rma_targets: Vec<Key>,
    /// Why it has failed. Empty if either side has closed it.
    pub cause: String,
}

/// How a link keeps from flooding its peer.
pub enum Flow {
    /// How many messages it may still send, and how many it has taken without saying so.
    Credits { left: u32, owed: u32, window: u32 },
    /// With the peer's QP.
    UdWindow(Box<UdWindow>, u32),
}

impl Connection {
    #[inline]
    pub fn link(&mut self) -> Option<&mut Link> {
        match &mut self.role {
            Role::Link(link) => Some(link),
            _ => None,
        }
    }

    pub fn ud(&mut self) -> Option<&mut UdWindow> {
        match &mut self.link()?.flow {
            Flow::UdWindow(ud, _) => Some(ud),
            Flow::Credits { .. } => None,
        }
    }

    /// How many WRs or datagrams a link has sent.
    pub fn sent(&mut self) -> u64 {
        match &self.rc_qp {
            Some(rc_qp) => rc_qp.posted,
            None => self.ud().map_or(0, |ud| ud.end()),
        }
    }

    /// How many of them the peer has acknowledged.
    pub fn acked(&mut self) -> u64 {
        match &self.rc_qp {
            _ if self.stage == Stage::Gone => self.link().map_or(0, |link| link.last_acked),
            Some(rc_qp) => rc_qp.completed,
            None => self.ud().map_or(0, |ud| ud.acked()),
        }
    }

    /// How far this side has come as a receiver.
    pub fn ack(&mut self) -> Ack {
        match self.link().map(|link| &link.flow) {
            Some(Flow::UdWindow(ud, _)) => ud.ack(),
            Some(&Flow::Credits { owed, .. }) => Ack {
                arrived: owed,
                limit: 0,
            },
            None => Ack::default(),
        }
    }

    pub fn on_last_ack(&mut self, ack: Ack) {
        match self.link().map(|link| &mut link.flow) {
            Some(Flow::UdWindow(ud, _)) => _ = ud.on_ack(ack),
            Some(Flow::Credits { left, .. }) => *left = left.saturating_add(ack.arrived),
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

    /// Takes on the other side's QP parameters.
    pub fn join(
        &mut self,
        peers_token: u64,
        params: QpParams,
        ifaces: &[PortIface],
        config: &Config,
    ) -> io::Result<()> {
        self.peers_token = peers_token;
        if params.is_rc != self.rc_qp.is_some() {
            return Err(io::Error::other(
                "the peer has answered with another transport",
            ));
        }
        if let Some(rc_qp) = &self.rc_qp {
            self.has_long_timeout = !self.has_keepalive && config.rc_timeout.0.is_none();
            // The HCA gives up after seven timeouts. It also waits that long to repeat a burst's
            // lost last packet, which is commoner on Ethernet.
            let default = Duration::from_secs(match self.port_addr.layer {
                _ if self.has_keepalive => 1,
                Layer::InfiniBand => 32,
                Layer::RoceV1 | Layer::RoceV2 => 8,
            });
            (rc_qp.qp).connect(
                (&self.port_addr, params.qpn),
                [self.token, peers_token],
                config.rc_timeout.0.unwrap_or(default),
                config,
            )?;
        }
        let mtu = self
            .port_addr
            .mtu
            .min(ifaces[self.iface].port.port_addr.mtu);
        match self.link().map(|link| &mut link.flow) {
            Some(Flow::Credits { left, window, .. }) => {
                [*left, *window] = [params.window.into(); 2]
            }
            Some(Flow::UdWindow(ud, qpn)) => {
                *qpn = params.qpn;
                ud.open(params.window, mtu);
            }
            None => {}
        }
        Ok(())
    }
}
