//! Setting connections up, by notes between the workers' mailboxes.
//!
//! A caller makes its queue pair and repeats its call until the answer comes. The callee connects
//! its own, and repeats its answer until the caller shows that it has done so too.

use std::collections::TryReserveError;
use std::io;

use ucx_module::transport::{CONNECTED, DATAGRAM, Identity, MAX_PORTS, Route};
use ucx_ucs::Error;

use super::connection::{Connection, Flow, Link, Role, Stage, Watch};
use super::messages::window;
use super::send_queue::{Duty, SendQueue};
use super::timers::FIRST_PAUSE;
use super::{Arrival, Key, Worker};
use crate::addressing::{ip_of, pair_ports};
use crate::pending::Waits;
use crate::reliable::Stream;
use crate::wire::{Body, Card, Note, Place, Report, Terms, Wire};

type Pairs = Vec<(usize, usize, Place)>;

impl Worker {
    /// The route of a new link to a peer, and the ports that face each other.
    pub fn route(&self, peer: &Card) -> Option<(Route, Pairs)> {
        let (own, config) = (self.card(), &self.domain.config);
        let (has_rc, has_ud) = (own.has_rc && peer.has_rc, own.has_ud && peer.has_ud);
        let is_crowded = self.reliable_links >= config.rc_max_num_eps.or(256);
        let mut route = Route {
            mode: match (has_rc, has_ud) {
                (false, false) => return None,
                (true, _) if !(has_ud && is_crowded) => CONNECTED,
                _ => DATAGRAM,
            },
            ..Route::default()
        };
        let pairs = pair_ports(&own.places, &peer.places, config.ib_is_global);
        route.lanes = if has_rc { pairs.len() as u8 } else { 0 };
        for (port, pair) in route.ports.iter_mut().zip(&pairs) {
            *port = pair.0 as u8;
        }
        let pairs: Pairs = pairs
            .into_iter()
            .map(|(a, b)| (a, b, peer.places[b]))
            .collect();
        (!pairs.is_empty()).then_some((route, pairs))
    }

    /// Makes room in the tables for one more connection.
    fn reserve(&mut self) -> Result<(), TryReserveError> {
        self.connections.try_reserve(1)?;
        self.by_token.try_reserve(1)?;
        self.by_peer.try_reserve(1)
    }

    pub fn connect(&mut self, peer: &Identity, card: Card) -> Result<(Key, Route), Error> {
        if let Some(&key) = self.by_peer.get(&peer.id) {
            return Ok((key, self.connections[key].link().ok_or(Error::Io)?.route));
        }
        self.reserve().map_err(|_| Error::NoMemory)?;
        let (route, pairs) = self.route(&card).ok_or(Error::Unreachable)?;
        let ((station, _, place), token) = (pairs[0], self.new_token());
        let role = self.new_link(peer.id, true, (route, pairs), station);
        let (mut connection, terms) = self
            .prepare(token, (station, place), role)
            .ok_or(Error::Unreachable)?;
        connection.greeting = Body::Call {
            caller: self.identity.id,
            secret: u128::from_le_bytes(peer.secret),
            terms,
            card: self.card(),
        };
        let key = self.install(None, connection);
        self.greet(key);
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
        (route, pairs): (Route, Pairs),
        station: usize,
    ) -> Role {
        let flow = match route.mode {
            CONNECTED => Flow::Credits {
                left: 0,
                owed: 0,
                window: 0,
            },
            _ => Flow::Stream(
                Box::new(Stream::new(2 * window(&self.stations[station]) as u16)),
                0,
            ),
        };
        Role::Link(Box::new(Link {
            peer,
            is_shared,
            route,
            pairs,
            flow,
            lanes: [None; MAX_PORTS],
            served: Vec::new(),
            last_acked: 0,
            is_delivered: false,
            cause: String::new(),
        }))
    }

    /// Makes this side of a connection, or logs why that fails.
    pub(super) fn prepare(
        &mut self,
        token: u64,
        (index, place): (usize, Place),
        role: Role,
    ) -> Option<(Connection, Terms)> {
        let reserved = self.reserve().map_err(io::Error::from);
        let station = &mut self.stations[index];
        let duty = match &role {
            Role::Link(link) => (link.route.mode == CONNECTED).then_some(Duty::Messages),
            Role::Lane { .. } => Some(Duty::Transfers),
            Role::Serving { .. } => Some(Duty::Serving),
        };
        let made = reserved.and_then(|()| {
            let path = station.path_to(&place)?;
            let queue = duty
                .map(|duty| SendQueue::new(station, token, duty))
                .transpose()?;
            let (queue_pair, window) = match &queue {
                Some(queue) => (queue.pair.number, window(station) as u16),
                None => (
                    station.need_datagrams()?.pair.number,
                    2 * window(station) as u16,
                ),
            };
            let terms = Terms {
                is_reliable: queue.is_some(),
                queue_pair,
                window,
            };
            let connection = Connection {
                token,
                peers_token: 0,
                station: index,
                place,
                path,
                stage: Stage::Calling,
                greeting: Body::Answer(terms),
                queue,
                role,
                watch: Watch::default(),
                waits: Waits::default(),
                has_keepalive: false,
                has_long_timeout: false,
            };
            Ok((connection, terms))
        });
        made.map_err(|error| self.complain(index, &place, &error))
            .ok()
    }

    /// A worker warns once, since the cause is usually the same for every peer.
    fn complain(&mut self, station: usize, place: &Place, error: &io::Error) {
        let (port, peer) = (&self.stations[station].port.name, ip_of(place.gid));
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
                self.drop_queue(key);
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
            if let Some(queue) = &connection.queue {
                self.stations[connection.station]
                    .links
                    .insert(queue.pair.number, key);
                self.reliable_links += 1;
            }
        }
        key
    }

    pub(super) fn tell(&mut self, key: Key, body: Body) {
        let connection = &self.connections[key];
        let to = match (&body, &connection.role) {
            (Body::Lane(_), &Role::Lane { link, .. }) => self.connections[link].peers_token,
            _ => connection.peers_token,
        };
        let station = &mut self.stations[connection.station];
        let note = Note {
            to,
            from: connection.token,
            place: station.place(),
            body,
        };
        station
            .notes
            .send(&connection.path, connection.place.control, &[&note.pack()]);
    }

    /// Sends the call or the answer. That of a lane waits for its link.
    pub(super) fn greet(&mut self, key: Key) {
        let connection = &self.connections[key];
        if !matches!(connection.role, Role::Lane { link, .. } if self.connections[link].stage != Stage::Up)
        {
            self.tell(key, connection.greeting.clone());
            self.schedule(key, FIRST_PAUSE);
        }
    }

    /// Says that the connection of a note is unknown or unwelcome.
    fn turn_away(&mut self, station: usize, note: &Note) -> Option<()> {
        let station = &mut self.stations[station];
        let path = station.path_to(&note.place).ok()?;
        let bye = Note {
            to: note.from,
            from: note.to,
            place: station.place(),
            body: Body::Bye(Report::default()),
        };
        station
            .notes
            .send(&path, note.place.control, &[&bye.pack()]);
        None
    }

    /// Connects this side to the other.
    fn join(&mut self, connection: &mut Connection, note: &Note, terms: Terms) -> Option<()> {
        let joined = connection.join(note.from, terms, &self.stations, &self.domain.config);
        joined
            .map_err(|error| self.complain(connection.station, &note.place, &error))
            .ok()
    }

    pub(super) fn on_note(&mut self, station: usize, note: Note) -> Option<()> {
        let key = match (&note.body, self.by_token.get(&note.to)) {
            (Body::Call { .. }, _) => {
                return self
                    .on_call(station, &note)
                    .or_else(|| self.turn_away(station, &note));
            }
            (_, Some(&key)) => key,
            (Body::Bye(_) | Body::Pong(_), None) => return None,
            (_, None) => return self.turn_away(station, &note),
        };
        let connection = &mut self.connections[key];
        let (is_calling, is_peer) = (
            connection.stage == Stage::Calling,
            connection.peers_token == note.from,
        );
        match note.body {
            _ if connection.is_over() => {}
            Body::Lane(terms) if !is_calling => {
                self.hear_from(key);
                self.serve_lane(key, station, &note, terms)
                    .or_else(|| self.turn_away(station, &note));
            }
            Body::Answer(terms) if is_calling => self.on_answer(key, &note, terms),
            Body::Bye(_) if is_calling => self.fail(
                key,
                Error::Unreachable,
                "it has refused the connection".into(),
            ),
            Body::Answer(_) if !is_peer => return self.turn_away(station, &note),
            _ if !is_peer => {}
            Body::Bye(report) => {
                connection.on_last_report(report);
                self.end(key, Error::ConnectionReset, String::new());
            }
            Body::Pong(report) => {
                if let Some(stream) = connection.stream() {
                    stream.on_answer(report);
                    self.list(key);
                }
                self.hear_from(key);
            }
            _ => {
                connection.watch.has_heard = true;
                self.pong(key);
            }
        }
        Some(())
    }

    fn pong(&mut self, key: Key) {
        let report = self.connections[key].report();
        self.tell(key, Body::Pong(report));
    }

    /// Nothing if the caller is to be turned away.
    fn on_call(&mut self, station: usize, note: &Note) -> Option<()> {
        let &Body::Call {
            caller,
            secret,
            terms,
            ref card,
        } = &note.body
        else {
            return None;
        };
        let mode = if terms.is_reliable {
            CONNECTED
        } else {
            DATAGRAM
        };
        if secret != u128::from_le_bytes(self.identity.secret)
            || self.domain.modes & mode == 0
            || self.is_closing
        {
            return None;
        }
        let is_shared = caller != self.identity.id;
        let existing = match is_shared {
            true => self.by_peer.get(&caller).copied(),
            false => self.from_self.filter(|&key| {
                self.connections
                    .get(key)
                    .is_some_and(|it| it.peers_token == note.from)
            }),
        };
        let mut replaced = None;
        if let Some(key) = existing {
            match &self.connections[key] {
                // Both have called, and the call of the higher id stands.
                own if own.stage == Stage::Calling && self.identity.id > caller => return Some(()),
                own if own.stage == Stage::Calling => replaced = Some(key),
                own if note.from <= own.peers_token => return Some(()),
                // The peer has given the old link up.
                _ => self.end(key, Error::ConnectionReset, String::new()),
            }
        }
        let (mut route, mut pairs) = self.route(card)?;
        // Writes must share the link's port, or a later message could overtake them on the way
        // from the peer's adapter to its memory.
        if let Some(at) = pairs.iter().position(|pair| pair.0 == station) {
            pairs.swap(0, at);
            route.ports.swap(0, at);
        }
        (route.mode, route.ports[0]) = (mode, station as u8);
        let role = self.new_link(caller, is_shared, (route, pairs), station);
        let token = match replaced {
            Some(key) => self.connections[key].token,
            None => self.new_token(),
        };
        let (mut connection, _) = self.prepare(token, (station, note.place), role)?;
        connection.has_keepalive = replaced.is_some_and(|key| self.connections[key].has_keepalive);
        self.join(&mut connection, note, terms)?;
        connection.stage = Stage::Answering;
        // The lanes of our own call have carried nothing yet, and may be on other ports.
        let waiting = replaced.map(|key| self.dissolve_lanes(key));
        let key = self.install(replaced, connection);
        if !is_shared {
            self.from_self = Some(key);
        }
        for (index, piece) in waiting.into_iter().flatten() {
            self.enqueue(key, index, piece);
        }
        self.arrivals.push_back(Arrival::Up(key));
        self.greet(key);
        Some(())
    }

    /// Nothing if the caller is to be turned away.
    fn serve_lane(&mut self, link: Key, station: usize, note: &Note, terms: Terms) -> Option<()> {
        let served = self.connections[link].link()?.served.clone();
        let known = served
            .into_iter()
            .find(|&key| self.connections[key].peers_token == note.from);
        let key = match known {
            Some(key) => key,
            None if self.domain.modes & CONNECTED == 0 => return None,
            None => {
                let token = self.new_token();
                let (mut connection, _) =
                    self.prepare(token, (station, note.place), Role::Serving { link })?;
                self.join(&mut connection, note, terms)?;
                connection.stage = Stage::Up;
                let key = self.install(None, connection);
                self.connections[link].link()?.served.push(key);
                key
            }
        };
        self.tell(key, self.connections[key].greeting.clone());
        Some(())
    }

    fn on_answer(&mut self, key: Key, note: &Note, terms: Terms) {
        let connection = &mut self.connections[key];
        if let Err(error) = connection.join(note.from, terms, &self.stations, &self.domain.config) {
            let station = connection.station;
            self.complain(station, &note.place, &error);
            return self.fail(key, Error::Unreachable, error.to_string());
        }
        if connection.link().is_some() {
            self.arrivals.push_back(Arrival::Up(key));
            self.pong(key);
        }
        self.come_up(key);
    }

    /// Notes a sign of life, which also shows that the caller is ready.
    #[inline]
    pub(super) fn hear_from(&mut self, key: Key) {
        let connection = &mut self.connections[key];
        connection.watch.has_heard = true;
        if connection.stage == Stage::Answering {
            self.come_up(key);
        }
    }

    #[cold]
    fn come_up(&mut self, key: Key) {
        let connection = &mut self.connections[key];
        (connection.stage, connection.watch.has_heard) = (Stage::Up, true);
        let lanes = connection.link().map(|link| link.lanes).unwrap_or_default();
        lanes
            .into_iter()
            .flatten()
            .for_each(|lane| self.greet(lane));
        self.list(key);
    }
}
