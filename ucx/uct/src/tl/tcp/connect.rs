//! Opening and accepting TCP connections, so that each pair of workers ends up with one.
//!
//! When two workers connect at once, the loser replies to the winner's hello and drops its own
//! connect. The winner leaves the loser's hello unanswered, in case its own connect fails.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use ucx_module::transport::wins_simultaneous_connect;
use ucx_ucs::codec::Field;
use ucx_ucs::span::SpanMut;

use super::config::Settings;
use super::handshake::{Connect, HelloReader};
use super::routes::{self, Route};
use crate::accept::Listener;
use crate::accept::pending::PendingAccepts;
use crate::address::{Address, Identity, WorkerId};
use crate::poller::{Poller, Watched};
use crate::sys::socket::{self, local_address};
use crate::tl::hello::Hello;
use crate::transport::{Slot, TransportId};

/// How a connect has ended.
#[derive(Debug)]
pub(crate) enum Outcome {
    /// There is a connection to `peer`, for the link that asked for one, if any did.
    Connected {
        link: Option<Slot>,
        peer: WorkerId,
        socket: Watched,
    },
    /// The same for a further connection, which the two workers do not share.
    Rail {
        link: Option<Slot>,
        peer: WorkerId,
        socket: Watched,
    },
    Unreachable(Slot),
}

#[derive(Debug)]
pub(crate) struct Connector {
    pub(crate) settings: Settings,
    pub(crate) addresses: Vec<SocketAddr>,
    identity: Identity,
    pub(crate) poller: Arc<Poller>,
    listeners: Vec<Listener>,
    connects: FxHashMap<Slot, Connect>,
    /// The connects that are not for a rail, by their peer.
    outgoing: FxHashMap<WorkerId, Slot>,
    connects_by_socket: FxHashMap<RawFd, Slot>,
    /// The connects that have another route to start, by when.
    timers: BTreeSet<(Instant, Slot)>,
    /// Accepted sockets whose hello is not whole yet.
    pending: PendingAccepts<HelloReader>,
    /// The sockets whose hello has arrived, and waits for a reply.
    waiting: FxHashMap<WorkerId, Vec<Watched>>,
    waiting_by_socket: FxHashMap<RawFd, WorkerId>,
    /// Those of them that may be due for one.
    to_check: Vec<WorkerId>,
    outcomes: Vec<Outcome>,
}

impl Connector {
    /// Listens on every interface where that works, and fails only if there is none.
    pub(crate) fn open(
        settings: &Settings,
        identity: Identity,
        poller: &Arc<Poller>,
    ) -> io::Result<Self> {
        let (mut listeners, mut addresses, mut failure) = (Vec::new(), Vec::new(), None);
        for interface in &settings.interfaces {
            match settings.listen(interface) {
                Ok((socket, address)) => {
                    listeners.push(Listener::new(socket, poller, TransportId::Tcp)?);
                    addresses.push(address);
                }
                Err(error) => {
                    tracing::info!(
                        "cannot listen on {} at {}: {error}",
                        interface.name,
                        interface.ip
                    );
                    failure.get_or_insert(error);
                }
            }
        }
        if let Some(error) = failure.filter(|_| listeners.is_empty()) {
            return Err(error);
        }
        Ok(Self {
            settings: settings.clone(),
            addresses,
            identity,
            poller: Arc::clone(poller),
            listeners,
            outgoing: FxHashMap::default(),
            connects: FxHashMap::default(),
            connects_by_socket: FxHashMap::default(),
            timers: BTreeSet::new(),
            pending: PendingAccepts::default(),
            waiting: FxHashMap::default(),
            waiting_by_socket: FxHashMap::default(),
            to_check: Vec::new(),
            outcomes: Vec::new(),
        })
    }

    pub(crate) fn may_be_local(&self, peer: &Address) -> bool {
        peer.identity.locality.may_equal(self.identity.locality)
    }

    pub(crate) fn routes(&self, peer: &Address) -> Vec<Route> {
        routes::rank(
            &peer.tcp,
            &self.settings.interfaces,
            &self.settings.own_addresses,
            self.may_be_local(peer),
        )
    }

    pub(crate) fn connect(&mut self, link: Slot, peer: &Address, peer_goes_first: bool) {
        let hello = Hello::request(&self.identity, &peer.identity);
        self.outgoing.insert(peer.worker(), link);
        self.to_check.push(peer.worker());
        let mut connect = Connect::new(hello, self.routes(peer), &self.settings);
        if peer_goes_first {
            connect.defer();
        }
        self.advance(link, connect);
    }

    pub(crate) fn connect_rail(&mut self, link: Slot, peer: &Address, route: Route) {
        let hello = Hello::request(&self.identity, &peer.identity).for_rail();
        self.advance(link, Connect::new(hello, vec![route], &self.settings));
    }

    pub(crate) fn enable_keepalive(&mut self, link: Slot) {
        if let Some(connect) = self.connects.get_mut(&link) {
            connect.enable_keepalive(&self.settings);
        }
    }

    /// Forgets a link, and drops its connect if it has one.
    pub(crate) fn forget(&mut self, link: Slot, peer: WorkerId) {
        if self
            .take_connect(link)
            .is_some_and(|connect| !connect.is_rail())
        {
            self.outgoing.remove(&peer);
        }
        self.to_check.push(peer);
    }

    fn take_connect(&mut self, link: Slot) -> Option<Connect> {
        let connect = self.connects.remove(&link)?;
        for fd in connect.sockets() {
            self.connects_by_socket.remove(&fd);
        }
        if let Some(time) = connect.next_start() {
            self.timers.remove(&(time, link));
        }
        Some(connect)
    }

    fn resume(&mut self, link: Slot) {
        if let Some(connect) = self.take_connect(link) {
            self.advance(link, connect);
        }
    }

    fn advance(&mut self, slot: Slot, mut connect: Connect) {
        let (link, peer) = (Some(slot), connect.peer);
        let outcome = match connect.advance(&self.settings, &self.poller) {
            Ok(None) => {
                // Our connect may be retried for long, while the peer's has got through.
                let replied = connect.is_paused().then(|| self.reply(peer)).flatten();
                let Some(socket) = replied else {
                    self.connects_by_socket
                        .extend(connect.sockets().map(|fd| (fd, slot)));
                    self.timers
                        .extend(connect.next_start().map(|time| (time, slot)));
                    self.connects.insert(slot, connect);
                    return;
                };
                Outcome::Connected { link, peer, socket }
            }
            Ok(Some(socket)) if connect.is_rail() => Outcome::Rail { link, peer, socket },
            Ok(Some(socket)) => Outcome::Connected { link, peer, socket },
            Err(failure) if connect.is_rail() => {
                tracing::info!("going on without a further lane to worker {peer} ({failure})");
                Outcome::Unreachable(slot)
            }
            Err(failures) => match self.reply(peer) {
                Some(socket) => Outcome::Connected { link, peer, socket },
                None => {
                    tracing::warn!(
                        "cannot reach worker {peer} over TCP ({failures}); if it is running, check the firewall and UCX_NET_DEVICES"
                    );
                    Outcome::Unreachable(slot)
                }
            },
        };
        if !connect.is_rail() {
            self.outgoing.remove(&peer);
        }
        self.outcomes.push(outcome);
    }

    /// Replies to a hello from `peer`, if one still waits.
    fn reply(&mut self, peer: WorkerId) -> Option<Watched> {
        loop {
            let fd = self.waiting.get(&peer)?.first()?.raw();
            let socket = self.take_waiting(fd)?;
            if still_waits(&socket) && self.send_reply(&socket, peer) {
                return Some(socket);
            }
        }
    }

    fn send_reply(&self, socket: &Watched, peer: WorkerId) -> bool {
        let reply = Hello::reply(&self.identity, peer).to_bytes();
        socket::send_whole(socket, &reply).unwrap_or(false)
    }

    fn add_waiting(&mut self, peer: WorkerId, socket: Watched) {
        self.waiting_by_socket.insert(socket.raw(), peer);
        self.waiting.entry(peer).or_default().push(socket);
        self.to_check.push(peer);
    }

    fn take_waiting(&mut self, fd: RawFd) -> Option<Watched> {
        let peer = self.waiting_by_socket.remove(&fd)?;
        let sockets = self.waiting.get_mut(&peer)?;
        let socket = sockets.remove(sockets.iter().position(|socket| socket.raw() == fd)?);
        if sockets.is_empty() {
            self.waiting.remove(&peer);
        }
        Some(socket)
    }

    /// The next connect that has ended. `has_link` tells whether a link to a worker exists.
    pub(crate) fn next_outcome(&mut self, has_link: impl Fn(WorkerId) -> bool) -> Option<Outcome> {
        if let Some(outcome) = self.outcomes.pop() {
            return Some(outcome);
        }
        loop {
            let (peer, own) = (self.to_check.pop()?, self.identity.id);
            let ours = self.outgoing.get(&peer).copied();
            let is_paused = |link| self.connects.get(&link).is_some_and(Connect::is_paused);
            let keeps_own = ours
                .is_none_or(|link| !is_paused(link) && wins_simultaneous_connect(own.0, peer.0));
            if peer != own && has_link(peer) && keeps_own {
                continue;
            }
            if let Some(socket) = self.reply(peer) {
                // A worker that connects to itself needs both ends, as two links.
                let link = ours.filter(|_| peer != own);
                if let Some(link) = link {
                    self.forget(link, peer);
                }
                return Some(Outcome::Connected { link, peer, socket });
            }
        }
    }

    pub(crate) fn on_ready(&mut self, fd: RawFd) {
        if let Some(index) = self
            .listeners
            .iter()
            .position(|listener| listener.socket.raw() == fd)
        {
            while let Some(socket) = self.listeners[index].accept() {
                self.read_hello(HelloReader::new(socket));
            }
        } else if let Some(reader) = self.pending.remove(fd) {
            self.read_hello(reader);
        } else if let Some(&link) = self.connects_by_socket.get(&fd) {
            self.resume(link);
        } else if let Some(&peer) = self.waiting_by_socket.get(&fd) {
            if let Some(socket) = self.take_waiting(fd).filter(still_waits) {
                self.add_waiting(peer, socket);
            }
        }
    }

    /// Whether what we send on an accepted socket can keep to the allowed devices.
    fn confine(&self, accepted: &Watched) -> bool {
        let (Ok(local), Ok(remote)) = (local_address(accepted), socket::remote_address(accepted))
        else {
            return false;
        };
        (self
            .settings
            .exclusions
            .confine(accepted, Some(local.ip()), remote.ip()))
        .inspect_err(|error| tracing::warn!("dropped a connection from {remote}: {error}"))
        .is_ok()
    }

    fn read_hello(&mut self, mut reader: HelloReader) {
        let hello = match reader.read() {
            Ok(Some(hello)) => hello,
            Ok(None) => return self.pending.insert(reader.socket.raw(), reader),
            Err(error) => return tracing::debug!("dropped a connection with no hello: {error}"),
        };
        let (link, peer, socket) = (None, hello.from, reader.socket);
        if !hello.is_request_to(&self.identity) {
            return tracing::debug!("dropped worker {peer}, which has another worker's address");
        }
        if !self.confine(&socket) {
            return;
        }
        if !hello.is_rail() {
            self.add_waiting(peer, socket);
        } else if self.send_reply(&socket, peer) {
            self.outcomes.push(Outcome::Rail { link, peer, socket });
        }
    }

    pub(crate) fn tick(&mut self) {
        self.pending.expire(|reader| &reader.socket);
        if self.timers.is_empty() {
            return;
        }
        let now = Instant::now();
        let due = self.timers.iter().take_while(|&&(time, _)| time <= now);
        for link in Vec::from_iter(due.map(|&(_, link)| link)) {
            self.resume(link);
        }
    }

    pub(crate) fn arm(&self) {
        self.pending.arm(&self.poller);
        if let Some((time, _)) = self.timers.first() {
            let left = time.saturating_duration_since(Instant::now());
            self.poller.set_alarm(left + Duration::from_millis(1));
        }
    }
}

/// Whether the peer has not closed the socket. It sends nothing between its hello and the reply.
fn still_waits(accepted: &Watched) -> bool {
    matches!(
        socket::receive(accepted, SpanMut::from(&mut [0][..]), SpanMut::EMPTY),
        Ok(0)
    )
}
