//! Connecting links and RMA QPs, by messages between the workers' wireup QPs.
//!
//! The active side makes its QP and repeats its connect until the accept comes. The passive side
//! connects its own, and repeats its accept until the active side shows that it has done so too.

use std::collections::TryReserveError;
use std::io;

use ucx_module::transport::{Identity, RC, Route, UD, wins_simultaneous_connect};
use ucx_ucs::{Error, Result};

use super::connection::{Connection, Link, PortPair, Role, Stage, Timer, Transport};
use super::rc_qp::RcQp;
use super::timers::FIRST_PAUSE;
use super::{Key, Ready, Worker};
use crate::addressing::{ip_of, pair_ports};
use crate::pending::Waits;
use crate::ud_window::UdWindow;
use crate::wire::{Ack, Body, Connect, IfaceAddress, PortAddress, QpParams, WireupMsg};

impl Worker {
    /// The route of a new link to a peer, and the ports that reach each other.
    pub fn route(&self, peer: &IfaceAddress) -> Option<(Route, Vec<PortPair>)> {
        let (own, config) = (self.address(), &self.domain.config);
        let (has_rc, has_ud) = (own.has_rc && peer.has_rc, own.has_ud && peer.has_ud);
        let rc_links: usize = self.ifaces.iter().map(|iface| iface.links.len()).sum();
        let is_crowded = rc_links >= config.rc_max_num_eps.or(256) as usize;
        let pairs = pair_ports(&own.ports, &peer.ports, config.ib_is_global);
        let route = Route {
            mode: if has_rc && !(has_ud && is_crowded) {
                RC
            } else {
                UD
            },
            rma_ports: if has_rc { pairs.len() as u8 } else { 0 },
            ports: std::array::from_fn(|at| pairs.get(at).map_or(0, |pair| pair.0 as u8)),
        };
        let pairs = Vec::from_iter(pairs.into_iter().map(|(a, b)| (a, b, peer.ports[b])));
        ((has_rc || has_ud) && !pairs.is_empty()).then_some((route, pairs))
    }

    pub fn connect(&mut self, peer: &Identity, address: &IfaceAddress) -> Result<(Key, Route)> {
        if let Some(&key) = self.by_peer.get(&peer.id) {
            return Ok((key, self.connections[key].link().ok_or(Error::Io)?.route));
        }
        self.reserve().map_err(|_| Error::NoMemory)?;
        let (route, port_pairs) = self.route(address).ok_or(Error::Unreachable)?;
        let (iface, _, peer_port) = port_pairs[0];
        let link = Link {
            peer: peer.id,
            is_shared: true,
            route,
            port_pairs,
            ..Link::default()
        };
        let prepared = self.prepare(None, iface, peer_port, Role::Link(link.into()));
        let (mut connection, params) = prepared.ok_or(Error::Unreachable)?;
        let connect = Connect {
            worker_id: self.identity.id,
            secret: peer.secret,
            params,
            address: self.address(),
        };
        connection.wireup_msg = Body::Connect { connect };
        let key = self.install(None, connection);
        self.send_wireup(key);
        Ok((key, route))
    }

    /// Makes room in the tables for one more connection.
    fn reserve(&mut self) -> Result<(), TryReserveError> {
        self.connections.try_reserve(1)?;
        self.by_token.try_reserve(1)?;
        self.by_peer.try_reserve(1)
    }

    /// Makes this side of a connection, with a new `token` unless given one. It logs a failure.
    pub(super) fn prepare(
        &mut self,
        token: Option<u64>,
        index: usize,
        peer_port: PortAddress,
        role: Role,
    ) -> Option<(Connection, QpParams)> {
        self.last_token += 1;
        let token = token.unwrap_or(self.last_token);
        let make = || {
            self.reserve()?;
            let iface = &mut self.ifaces[index];
            let (ah, window) = (iface.ah_to(&peer_port)?, iface.depths.window() as u16);
            let (qpn, window, tl) = if matches!(&role, Role::Link(link) if link.route.mode == UD) {
                let ud = UdWindow::new(2 * window);
                (
                    iface.need_ud_qp()?.qp.qpn,
                    2 * window,
                    Transport::Ud(ud.into()),
                )
            } else {
                let qp = RcQp::new(iface, token, &role)?;
                (qp.qp.qpn, window, Transport::Rc(qp))
            };
            let params = QpParams {
                is_rc: matches!(tl, Transport::Rc(_)),
                qpn,
                window,
            };
            let connection = Connection {
                token,
                peer_token: 0,
                peer_port,
                peer_qpn: 0,
                ah,
                iface: index,
                stage: Stage::Connecting,
                wireup_msg: Body::Accept { params },
                tl,
                role,
                timer: Timer::default(),
                waits: Waits::default(),
                has_keepalive: false,
                has_long_timeout: false,
            };
            Ok((connection, params))
        };
        let made = make();
        self.log_failure(index, &peer_port, made)
    }

    /// The same for the passive side, which is connected at once. It may replace our own connect.
    fn accept(
        &mut self,
        replaced: Option<Key>,
        (iface, msg): (usize, &WireupMsg),
        params: QpParams,
        role: Role,
    ) -> Option<Connection> {
        let old = replaced.map(|key| &self.connections[key]);
        let (token, has_keepalive) = (
            old.map(|it| it.token),
            old.is_some_and(|it| it.has_keepalive),
        );
        let (mut connection, _) = self.prepare(token, iface, msg.port, role)?;
        (connection.has_keepalive, connection.stage) = (has_keepalive, Stage::Accepting);
        let connected = connection.connect(
            msg.from,
            params,
            &self.ifaces[iface].port,
            &self.domain.config,
        );
        self.log_failure(iface, &msg.port, connected.map(|()| connection))
    }

    /// A worker warns once, since the cause is usually the same for every peer.
    fn log_failure<T>(
        &mut self,
        iface: usize,
        peer: &PortAddress,
        outcome: io::Result<T>,
    ) -> Option<T> {
        let (port, peer) = (&self.ifaces[iface].port.name, ip_of(peer.gid));
        let log = |error| match std::mem::replace(&mut self.has_warned, true) {
            false => tracing::warn!("no RDMA from {port} to {peer}: {error}"),
            true => tracing::info!("no RDMA from {port} to {peer}: {error}"),
        };
        outcome.map_err(log).ok()
    }

    /// Enters a connection in the tables, perhaps instead of a connect that is given up.
    pub(super) fn install(&mut self, replaced: Option<Key>, connection: Connection) -> Key {
        let key = match replaced {
            Some(key) => {
                self.close_transport(key);
                self.connections[key] = connection;
                key
            }
            None => self.connections.insert(connection),
        };
        let connection = &self.connections[key];
        self.by_token.insert(connection.token, key);
        if let Role::Link(link) = &connection.role {
            self.by_peer
                .extend(link.is_shared.then_some((link.peer, key)));
            if let Transport::Rc(qp) = &connection.tl {
                self.ifaces[connection.iface].links.insert(qp.qp.qpn, key);
            }
        }
        key
    }

    pub(super) fn send_control(&mut self, key: Key, body: Body) {
        let it = &self.connections[key];
        let to = match (&body, &it.role) {
            (Body::ConnectRma { .. }, &Role::Rma { link, .. }) => self.connections[link].peer_token,
            _ => it.peer_token,
        };
        self.ifaces[it.iface].send_wireup((&it.ah, &it.peer_port), [to, it.token], body);
    }

    /// Sends the connect or the accept. That of an RMA QP waits for its link.
    pub(super) fn send_wireup(&mut self, key: Key) {
        let connection = &self.connections[key];
        if !matches!(connection.role, Role::Rma { link, .. } if self.connections[link].stage != Stage::Up)
        {
            self.send_control(key, connection.wireup_msg.clone());
            self.schedule(key, FIRST_PAUSE);
        }
    }

    /// Answers a message whose connection is unknown or unwelcome.
    fn reject(&mut self, iface: usize, msg: &WireupMsg) -> Option<()> {
        let (iface, ack) = (&mut self.ifaces[iface], Ack::default());
        let ah = iface.ah_to(&msg.port).ok()?;
        iface.send_wireup(
            (&ah, &msg.port),
            [msg.from, msg.to],
            Body::Disconnect { ack },
        );
        None
    }

    pub(super) fn on_wireup_msg(&mut self, iface: usize, msg: &WireupMsg) -> Option<()> {
        let key = match (&msg.body, self.by_token.get(&msg.to)) {
            (Body::Connect { connect }, _) => {
                return (self.on_connect(iface, msg, connect)).or_else(|| self.reject(iface, msg));
            }
            (_, Some(&key)) => key,
            (Body::Disconnect { .. } | Body::Pong { .. }, None) => return None,
            (_, None) => return self.reject(iface, msg),
        };
        let connection = &mut self.connections[key];
        let is_connecting = connection.stage == Stage::Connecting;
        let is_peer = connection.peer_token == msg.from;
        match msg.body {
            _ if connection.is_over() => {}
            Body::ConnectRma { params } if !is_connecting => {
                self.hear_from(key);
                (self.on_connect_rma(key, iface, msg, params)).or_else(|| self.reject(iface, msg));
            }
            Body::Accept { params } if is_connecting => self.on_accept(key, msg, params),
            Body::Disconnect { .. } if is_connecting => {
                self.fail(key, Error::Unreachable, "it refuses to connect".into());
            }
            Body::Accept { .. } if !is_peer => return self.reject(iface, msg),
            _ if !is_peer => {}
            Body::Disconnect { ack } => {
                connection.tl.on_last_ack(ack);
                self.end(key, Error::ConnectionReset, String::new());
            }
            Body::Pong { ack } => {
                if let Transport::Ud(ud) = &mut connection.tl {
                    ud.on_pong(ack);
                    self.mark_pending(key);
                }
                self.hear_from(key);
            }
            _ => {
                connection.timer.has_heard = true;
                self.pong(key);
            }
        }
        Some(())
    }

    fn pong(&mut self, key: Key) {
        let ack = self.connections[key].tl.ack();
        self.send_control(key, Body::Pong { ack });
    }

    /// `None` if it is to be rejected.
    fn on_connect(&mut self, iface: usize, msg: &WireupMsg, connect: &Connect) -> Option<()> {
        let (peer, mode) = (
            connect.worker_id,
            if connect.params.is_rc { RC } else { UD },
        );
        let is_allowed = connect.secret == self.identity.secret && self.domain.modes & mode != 0;
        if !is_allowed || self.is_closing {
            return None;
        }
        let is_shared = peer != self.identity.id;
        let is_its =
            |key: &Key| (self.connections.get(*key)).is_some_and(|it| it.peer_token == msg.from);
        let existing = match is_shared {
            true => self.by_peer.get(&peer).copied(),
            false => self.from_self.filter(is_its),
        };
        let replaced = existing.filter(|&key| self.connections[key].stage == Stage::Connecting);
        match existing {
            Some(_) if replaced.is_some() && wins_simultaneous_connect(self.identity.id, peer) => {
                return Some(());
            }
            Some(_) if replaced.is_some() => {}
            Some(key) if msg.from <= self.connections[key].peer_token => return Some(()),
            // The peer has given the old link up.
            Some(key) => self.end(key, Error::ConnectionReset, String::new()),
            None => {}
        }
        let (mut route, mut port_pairs) = self.route(&connect.address)?;
        // Writes must share the link's port, or a later message could overtake them on the way
        // from the peer's HCA to its memory.
        if let Some(at) = port_pairs.iter().position(|pair| pair.0 == iface) {
            port_pairs.swap(0, at);
            route.ports.swap(0, at);
        }
        (route.mode, route.ports[0]) = (mode, iface as u8);
        let link = Link {
            peer,
            is_shared,
            route,
            port_pairs,
            ..Link::default()
        };
        let connection = self.accept(
            replaced,
            (iface, msg),
            connect.params,
            Role::Link(link.into()),
        )?;
        // The RMA QPs of our own connect have carried nothing yet, and may be on other ports.
        let waiting = replaced.map(|key| self.remove_rma_qps(key));
        let key = self.install(replaced, connection);
        if !is_shared {
            self.from_self = Some(key);
        }
        for (index, chunk) in waiting.into_iter().flatten() {
            self.enqueue(key, index, chunk);
        }
        self.ready.push_back(Ready::Up(key, peer, route));
        self.send_wireup(key);
        Some(())
    }

    /// `None` if it is to be rejected.
    fn on_connect_rma(
        &mut self,
        link: Key,
        iface: usize,
        msg: &WireupMsg,
        params: QpParams,
    ) -> Option<()> {
        let targets = self.connections[link].link()?.rma_targets.clone();
        let key =
            match (targets.into_iter()).find(|&key| self.connections[key].peer_token == msg.from) {
                Some(key) => key,
                None if self.domain.modes & RC == 0 => return None,
                None => {
                    let mut connection =
                        self.accept(None, (iface, msg), params, Role::RmaTarget { link })?;
                    connection.stage = Stage::Up;
                    let key = self.install(None, connection);
                    self.connections[link].link()?.rma_targets.push(key);
                    key
                }
            };
        self.send_control(key, self.connections[key].wireup_msg.clone());
        Some(())
    }

    fn on_accept(&mut self, key: Key, msg: &WireupMsg, params: QpParams) {
        let connection = &mut self.connections[key];
        let port = &self.ifaces[connection.iface].port;
        if let Err(error) = connection.connect(msg.from, params, port, &self.domain.config) {
            return self.fail(key, Error::Unreachable, error.to_string());
        }
        if let Some(link) = connection.link() {
            self.ready.push_back(Ready::Up(key, link.peer, link.route));
            self.pong(key);
        }
        self.come_up(key);
    }

    /// Records a sign of life, which also shows that the active side is ready.
    #[inline]
    pub(super) fn hear_from(&mut self, key: Key) {
        let connection = &mut self.connections[key];
        connection.timer.has_heard = true;
        if connection.stage == Stage::Accepting {
            self.come_up(key);
        }
    }

    #[cold]
    fn come_up(&mut self, key: Key) {
        let connection = &mut self.connections[key];
        (connection.stage, connection.timer.has_heard) = (Stage::Up, true);
        let rma_qps = connection.link().map(|link| link.rma_qps);
        for rma_qp in rma_qps.into_iter().flatten().flatten() {
            self.send_wireup(rma_qp);
        }
        self.mark_pending(key);
    }
}
