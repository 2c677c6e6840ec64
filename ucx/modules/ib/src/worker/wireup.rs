//! Setting connections up, by notes between the workers' mailboxes.
//!
//! A caller makes its QP and repeats its call until the answer comes. The callee connects
//! its own, and repeats its answer until the caller shows that it has done so too.

use std::collections::TryReserveError;
use std::io;

use ucx_module::transport::{Identity, MAX_PORTS, RC, Route, UD};
use ucx_ucs::Error;

use super::connection::{Connection, Flow, Link, Role, Stage, Timer};
use super::rc::window;
use super::rc_qp::{QpRole, RcQp};
use super::timers::FIRST_PAUSE;
use super::{Key, Ready, Worker};
use crate::addressing::{ip_of, pair_ports};
use crate::pending::Waits;
use crate::ud_window::UdWindow;
use crate::wire::{Ack, Body, IfaceAddress, PortAddress, QpParams, Wire, WireupMsg};

type PortPairs = Vec<(usize, usize, PortAddress)>;

impl Worker {
    /// The route of a new link to a peer, and the ports that face each other.
    pub fn route(&self, peer: &IfaceAddress) -> Option<(Route, PortPairs)> {
        let (own, config) = (self.address(), &self.domain.config);
        let (has_rc, has_ud) = (own.has_rc && peer.has_rc, own.has_ud && peer.has_ud);
        let is_crowded = self.rc_links >= config.rc_max_num_eps.or(256);
        let mut route = Route {
            mode: match (has_rc, has_ud) {
                (false, false) => return None,
                (true, _) if !(has_ud && is_crowded) => RC,
                _ => UD,
            },
            ..Route::default()
        };
        let port_pairs = pair_ports(&own.ports, &peer.ports, config.ib_is_global);
        route.rma_ports = if has_rc { port_pairs.len() as u8 } else { 0 };
        for (port, ports) in route.ports.iter_mut().zip(&port_pairs) {
            *port = ports.0 as u8;
        }
        let port_pairs: PortPairs = port_pairs
            .into_iter()
            .map(|(a, b)| (a, b, peer.ports[b]))
            .collect();
        (!port_pairs.is_empty()).then_some((route, port_pairs))
    }

    /// Makes room in the tables for one more connection.
    fn reserve(&mut self) -> Result<(), TryReserveError> {
        self.connections.try_reserve(1)?;
        self.by_token.try_reserve(1)?;
        self.by_peer.try_reserve(1)
    }

    pub fn connect(
        &mut self,
        peer: &Identity,
        address: IfaceAddress,
    ) -> Result<(Key, Route), Error> {
        if let Some(&key) = self.by_peer.get(&peer.id) {
            return Ok((key, self.connections[key].link().ok_or(Error::Io)?.route));
        }
        self.reserve().map_err(|_| Error::NoMemory)?;
        let (route, port_pairs) = self.route(&address).ok_or(Error::Unreachable)?;
        let ((iface, _, port_addr), token) = (port_pairs[0], self.new_token());
        let role = self.new_link(peer.id, true, (route, port_pairs), iface);
        let (mut connection, params) = self
            .prepare(token, (iface, port_addr), role)
            .ok_or(Error::Unreachable)?;
        connection.wireup_msg = Body::Connect {
            worker_id: self.identity.id,
            secret: u128::from_le_bytes(peer.secret),
            params,
            address: self.address(),
        };
        let key = self.install(None, connection);
        self.send_wireup(key);
        Ok((key, route))
    }

    pub(super) fn new_token(&mut self) -> u64 {
        self.last_token += 1;
        self.last_token
    }

    fn new_link(
        &self,
        peer: u64,
        is_shared: bool,
        (route, port_pairs): (Route, PortPairs),
        iface: usize,
    ) -> Role {
        let flow = match route.mode {
            RC => Flow::Credits {
                left: 0,
                owed: 0,
                window: 0,
            },
            _ => Flow::UdWindow(
                Box::new(UdWindow::new(2 * window(&self.ifaces[iface]) as u16)),
                0,
            ),
        };
        Role::Link(Box::new(Link {
            peer,
            is_shared,
            route,
            port_pairs,
            flow,
            rma_qps: [None; MAX_PORTS],
            rma_targets: Vec::new(),
            last_acked: 0,
            is_delivered: false,
            cause: String::new(),
        }))
    }

    /// Makes this side of a connection, or logs why that fails.
    pub(super) fn prepare(
        &mut self,
        token: u64,
        (index, port_addr): (usize, PortAddress),
        role: Role,
    ) -> Option<(Connection, QpParams)> {
        let reserved = self.reserve().map_err(io::Error::from);
        let iface = &mut self.ifaces[index];
        let qp_role = match &role {
            Role::Link(link) => (link.route.mode == RC).then_some(QpRole::Messages),
            Role::Rma { .. } => Some(QpRole::Rma),
            Role::RmaTarget { .. } => Some(QpRole::RmaTarget),
        };
        let made = reserved.and_then(|()| {
            let ah = iface.path_to(&port_addr)?;
            let rc_qp = qp_role
                .map(|qp_role| RcQp::new(iface, token, qp_role))
                .transpose()?;
            let (qpn, window) = match &rc_qp {
                Some(rc_qp) => (rc_qp.qp.number, window(iface) as u16),
                None => (iface.need_ud_qp()?.qp.number, 2 * window(iface) as u16),
            };
            let params = QpParams {
                is_rc: rc_qp.is_some(),
                qpn,
                window,
            };
            let connection = Connection {
                token,
                peers_token: 0,
                iface: index,
                port_addr,
                ah,
                stage: Stage::Connecting,
                wireup_msg: Body::Accept(params),
                rc_qp,
                role,
                timer: Timer::default(),
                waits: Waits::default(),
                has_keepalive: false,
                has_long_timeout: false,
            };
            Ok((connection, params))
        });
        made.map_err(|error| self.log_failure(index, &port_addr, &error))
            .ok()
    }

    /// A worker warns once, since the cause is usually the same for every peer.
    fn log_failure(&mut self, iface: usize, port_addr: &PortAddress, error: &io::Error) {
        let (port, peer) = (&self.ifaces[iface].port.name, ip_of(port_addr.gid));
        match std::mem::replace(&mut self.has_warned, true) {
            false => tracing::warn!("no RDMA from {port} to {peer}: {error}"),
            true => tracing::info!("no RDMA from {port} to {peer}: {error}"),
        }
    }

    /// Enters a connection in the tables, perhaps in place of a call that is given up.
    pub(super) fn install(&mut self, replaced: Option<Key>, connection: Connection) -> Key {
        let key = match replaced {
            Some(key) => {
                self.unschedule(key);
                self.destroy_qp(key);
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
            if let Some(rc_qp) = &connection.rc_qp {
                self.ifaces[connection.iface]
                    .links
                    .insert(rc_qp.qp.number, key);
                self.rc_links += 1;
            }
        }
        key
    }

    pub(super) fn send_control(&mut self, key: Key, body: Body) {
        let connection = &self.connections[key];
        let to = match (&body, &connection.role) {
            (Body::ConnectRma(_), &Role::Rma { link, .. }) => self.connections[link].peers_token,
            _ => connection.peers_token,
        };
        let iface = &mut self.ifaces[connection.iface];
        let msg = WireupMsg {
            to,
            from: connection.token,
            port_addr: iface.port_addr(),
            body,
        };
        iface.wireup_qp.send(
            &connection.ah,
            connection.port_addr.wireup_qpn,
            &[&msg.pack()],
        );
    }

    /// Sends the call or the answer. That of an RMA QP waits for its link.
    pub(super) fn send_wireup(&mut self, key: Key) {
        let connection = &self.connections[key];
        if !matches!(connection.role, Role::Rma { link, .. } if self.connections[link].stage != Stage::Up)
        {
            self.send_control(key, connection.wireup_msg.clone());
            self.schedule(key, FIRST_PAUSE);
        }
    }

    /// Says that the connection of a note is unknown or unwelcome.
    fn reject(&mut self, iface: usize, msg: &WireupMsg) -> Option<()> {
        let iface = &mut self.ifaces[iface];
        let ah = iface.path_to(&msg.port_addr).ok()?;
        let bye = WireupMsg {
            to: msg.from,
            from: msg.to,
            port_addr: iface.port_addr(),
            body: Body::Disconnect(Ack::default()),
        };
        iface
            .wireup_qp
            .send(&ah, msg.port_addr.wireup_qpn, &[&bye.pack()]);
        None
    }

    /// Connects this side to the other.
    fn join(
        &mut self,
        connection: &mut Connection,
        msg: &WireupMsg,
        params: QpParams,
    ) -> Option<()> {
        let joined = connection.join(msg.from, params, &self.ifaces, &self.domain.config);
        joined
            .map_err(|error| self.log_failure(connection.iface, &msg.port_addr, &error))
            .ok()
    }

    pub(super) fn on_wireup_msg(&mut self, iface: usize, msg: WireupMsg) -> Option<()> {
        let key = match (&msg.body, self.by_token.get(&msg.to)) {
            (Body::Connect { .. }, _) => {
                return self
                    .on_connect(iface, &msg)
                    .or_else(|| self.reject(iface, &msg));
            }
            (_, Some(&key)) => key,
            (Body::Disconnect(_) | Body::Pong(_), None) => return None,
            (_, None) => return self.reject(iface, &msg),
        };
        let connection = &mut self.connections[key];
        let (is_connecting, is_peer) = (
            connection.stage == Stage::Connecting,
            connection.peers_token == msg.from,
        );
        match msg.body {
            _ if connection.is_over() => {}
            Body::ConnectRma(params) if !is_connecting => {
                self.hear_from(key);
                self.accept_rma_qp(key, iface, &msg, params)
                    .or_else(|| self.reject(iface, &msg));
            }
            Body::Accept(params) if is_connecting => self.on_accept(key, &msg, params),
            Body::Disconnect(_) if is_connecting => self.fail(
                key,
                Error::Unreachable,
                "it has refused the connection".into(),
            ),
            Body::Accept(_) if !is_peer => return self.reject(iface, &msg),
            _ if !is_peer => {}
            Body::Disconnect(ack) => {
                connection.on_last_ack(ack);
                self.end(key, Error::ConnectionReset, String::new());
            }
            Body::Pong(ack) => {
                if let Some(ud) = connection.ud() {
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
        let ack = self.connections[key].ack();
        self.send_control(key, Body::Pong(ack));
    }

    /// `None` if the caller is to be turned away.
    fn on_connect(&mut self, iface: usize, msg: &WireupMsg) -> Option<()> {
        let &Body::Connect {
            worker_id,
            secret,
            params,
            ref address,
        } = &msg.body
        else {
            return None;
        };
        let mode = if params.is_rc { RC } else { UD };
        if secret != u128::from_le_bytes(self.identity.secret)
            || self.domain.modes & mode == 0
            || self.is_closing
        {
            return None;
        }
        let is_shared = worker_id != self.identity.id;
        let existing = match is_shared {
            true => self.by_peer.get(&worker_id).copied(),
            false => self.from_self.filter(|&key| {
                self.connections
                    .get(key)
                    .is_some_and(|it| it.peers_token == msg.from)
            }),
        };
        let mut replaced = None;
        if let Some(key) = existing {
            match &self.connections[key] {
                // Both have called, and the call of the higher id stands.
                own if own.stage == Stage::Connecting && self.identity.id > worker_id => {
                    return Some(());
                }
                own if own.stage == Stage::Connecting => replaced = Some(key),
                own if msg.from <= own.peers_token => return Some(()),
                // The peer has given the old link up.
                _ => self.end(key, Error::ConnectionReset, String::new()),
            }
        }
        let (mut route, mut port_pairs) = self.route(address)?;
        // Writes must share the link's port, or a later message could overtake them on the way
        // from the peer's HCA to its memory.
        if let Some(at) = port_pairs.iter().position(|ports| ports.0 == iface) {
            port_pairs.swap(0, at);
            route.ports.swap(0, at);
        }
        (route.mode, route.ports[0]) = (mode, iface as u8);
        let role = self.new_link(worker_id, is_shared, (route, port_pairs), iface);
        let token = match replaced {
            Some(key) => self.connections[key].token,
            None => self.new_token(),
        };
        let (mut connection, _) = self.prepare(token, (iface, msg.port_addr), role)?;
        connection.has_keepalive = replaced.is_some_and(|key| self.connections[key].has_keepalive);
        self.join(&mut connection, msg, params)?;
        connection.stage = Stage::Accepting;
        // The RMA QPs of our own call have carried nothing yet, and may be on other ports.
        let waiting = replaced.map(|key| self.remove_rma_qps(key));
        let key = self.install(replaced, connection);
        if !is_shared {
            self.from_self = Some(key);
        }
        for (index, chunk) in waiting.into_iter().flatten() {
            self.enqueue(key, index, chunk);
        }
        self.ready.push_back(Ready::Up(key));
        self.send_wireup(key);
        Some(())
    }

    /// `None` if the caller is to be turned away.
    fn accept_rma_qp(
        &mut self,
        link: Key,
        iface: usize,
        msg: &WireupMsg,
        params: QpParams,
    ) -> Option<()> {
        let rma_targets = self.connections[link].link()?.rma_targets.clone();
        let known = rma_targets
            .into_iter()
            .find(|&key| self.connections[key].peers_token == msg.from);
        let key = match known {
            Some(key) => key,
            None if self.domain.modes & RC == 0 => return None,
            None => {
                let token = self.new_token();
                let (mut connection, _) =
                    self.prepare(token, (iface, msg.port_addr), Role::RmaTarget { link })?;
                self.join(&mut connection, msg, params)?;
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
        if let Err(error) = connection.join(msg.from, params, &self.ifaces, &self.domain.config) {
            let iface = connection.iface;
            self.log_failure(iface, &msg.port_addr, &error);
            return self.fail(key, Error::Unreachable, error.to_string());
        }
        if connection.link().is_some() {
            self.ready.push_back(Ready::Up(key));
            self.pong(key);
        }
        self.come_up(key);
    }

    /// Notes a sign of life, which also shows that the caller is ready.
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
        let rma_qps = connection
            .link()
            .map(|link| link.rma_qps)
            .unwrap_or_default();
        rma_qps
            .into_iter()
            .flatten()
            .for_each(|rma_qp| self.send_wireup(rma_qp));
        self.mark_pending(key);
    }
}
