//! Making and taking TCP calls, so that each pair of workers ends up with one connection.
//!
//! When two workers call each other at once, the call of the higher id wins: the lower answers
//! it and drops its own. The higher leaves the other call waiting, in case its own fails.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use ucx_ucs::span::SpanMut;

use super::config::Settings;
use super::handshake::{self, Call, Hearing};
use super::routes::{self, Route};
use crate::accept::Listener;
use crate::accept::pending::PendingAccepts;
use crate::address::{Address, Identity, WorkerId};
use crate::poller::{Poller, Watched};
use crate::sys::socket::{self, local_address};
use crate::tl::hello::Greeting;
use crate::transport::{Slot, TransportId};

/// How a call has ended.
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
pub(crate) struct Switchboard {
    pub(crate) settings: Settings,
    pub(crate) addresses: Vec<SocketAddr>,
    identity: Identity,
    pub(crate) poller: Arc<Poller>,
    listeners: Vec<Listener>,
    calls: FxHashMap<Slot, Call>,
    /// The calls that are not for a rail, by their peer.
    outgoing: FxHashMap<WorkerId, Slot>,
    calls_by_socket: FxHashMap<RawFd, Slot>,
    /// The calls that have another route to start, by when.
    timers: BTreeSet<(Instant, Slot)>,
    /// Accepted sockets whose caller has not finished its greeting.
    silent: PendingAccepts<Hearing>,
    /// Callers that have greeted, and wait for an answer.
    waiting: FxHashMap<WorkerId, Vec<Watched>>,
    waiting_by_socket: FxHashMap<RawFd, WorkerId>,
    /// Those of them that may be due for one.
    to_review: Vec<WorkerId>,
    outcomes: Vec<Outcome>,
}

impl Switchboard {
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
            calls: FxHashMap::default(),
            calls_by_socket: FxHashMap::default(),
            timers: BTreeSet::new(),
            silent: PendingAccepts::default(),
            waiting: FxHashMap::default(),
            waiting_by_socket: FxHashMap::default(),
            to_review: Vec::new(),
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

    pub(crate) fn call(&mut self, link: Slot, peer: &Address) {
        let greeting = Greeting::call(&self.identity, &peer.identity);
        self.outgoing.insert(peer.worker(), link);
        self.to_review.push(peer.worker());
        self.advance(link, Call::new(greeting, self.routes(peer), &self.settings));
    }

    pub(crate) fn call_rail(&mut self, link: Slot, peer: &Address, route: Route) {
        let greeting = Greeting {
            is_rail: true,
            ..Greeting::call(&self.identity, &peer.identity)
        };
        self.advance(link, Call::new(greeting, vec![route], &self.settings));
    }

    pub(crate) fn enable_keepalive(&mut self, link: Slot) {
        if let Some(call) = self.calls.get_mut(&link) {
            call.enable_keepalive(&self.settings);
        }
    }

    /// Forgets a link, and drops its call if it has one.
    pub(crate) fn hang_up(&mut self, link: Slot, peer: WorkerId) {
        if self.take_call(link).is_some_and(|call| !call.is_rail()) {
            self.outgoing.remove(&peer);
        }
        self.to_review.push(peer);
    }

    fn take_call(&mut self, link: Slot) -> Option<Call> {
        let call = self.calls.remove(&link)?;
        for fd in call.sockets() {
            self.calls_by_socket.remove(&fd);
        }
        if let Some(time) = call.next_start() {
            self.timers.remove(&(time, link));
        }
        Some(call)
    }

    fn resume(&mut self, link: Slot) {
        if let Some(call) = self.take_call(link) {
            self.advance(link, call);
        }
    }

    fn advance(&mut self, slot: Slot, mut call: Call) {
        let (link, peer) = (Some(slot), call.callee);
        let outcome = match call.advance(&self.settings, &self.poller) {
            Ok(None) => {
                // Our call may be retried for long, while the peer's has got through.
                let answered = call.is_paused().then(|| self.answer(peer)).flatten();
                let Some(socket) = answered else {
                    self.calls_by_socket
                        .extend(call.sockets().map(|fd| (fd, slot)));
                    self.timers
                        .extend(call.next_start().map(|time| (time, slot)));
                    self.calls.insert(slot, call);
                    return;
                };
                Outcome::Connected { link, peer, socket }
            }
            Ok(Some(socket)) if call.is_rail() => Outcome::Rail { link, peer, socket },
            Ok(Some(socket)) => Outcome::Connected { link, peer, socket },
            Err(failure) if call.is_rail() => {
                tracing::info!("going on without a further lane to worker {peer} ({failure})");
                Outcome::Unreachable(slot)
            }
            Err(failures) => match self.answer(peer) {
                Some(socket) => Outcome::Connected { link, peer, socket },
                None => {
                    tracing::warn!(
                        "cannot reach worker {peer} over TCP ({failures}); if it is running, check the firewall and UCX_NET_DEVICES"
                    );
                    Outcome::Unreachable(slot)
                }
            },
        };
        if !call.is_rail() {
            self.outgoing.remove(&peer);
        }
        self.outcomes.push(outcome);
    }

    /// Answers a call of `caller`'s, if one still waits.
    fn answer(&mut self, caller: WorkerId) -> Option<Watched> {
        let answer = Greeting::answer(&self.identity, caller);
        loop {
            let fd = self.waiting.get(&caller)?.first()?.raw();
            let socket = self.take_waiting(fd)?;
            if still_waits(&socket) && handshake::greet(&socket, &answer).unwrap_or(false) {
                return Some(socket);
            }
        }
    }

    fn add_waiting(&mut self, caller: WorkerId, socket: Watched) {
        self.waiting_by_socket.insert(socket.raw(), caller);
        self.waiting.entry(caller).or_default().push(socket);
        self.to_review.push(caller);
    }

    fn take_waiting(&mut self, fd: RawFd) -> Option<Watched> {
        let caller = self.waiting_by_socket.remove(&fd)?;
        let sockets = self.waiting.get_mut(&caller)?;
        let socket = sockets.remove(sockets.iter().position(|socket| socket.raw() == fd)?);
        if sockets.is_empty() {
            self.waiting.remove(&caller);
        }
        Some(socket)
    }

    /// The next call that has ended. `has_link` tells whether a link to a worker exists.
    pub(crate) fn next_outcome(&mut self, has_link: impl Fn(WorkerId) -> bool) -> Option<Outcome> {
        if let Some(outcome) = self.outcomes.pop() {
            return Some(outcome);
        }
        loop {
            let (peer, own) = (self.to_review.pop()?, self.identity.id);
            let ours = self.outgoing.get(&peer).copied();
            if peer != own && has_link(peer) && (peer < own || ours.is_none()) {
                continue;
            }
            if let Some(socket) = self.answer(peer) {
                // A worker that calls itself needs both ends, as two links.
                let link = ours.filter(|_| peer != own);
                if let Some(link) = link {
                    self.hang_up(link, peer);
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
                self.hear(Hearing::new(socket));
            }
        } else if let Some(hearing) = self.silent.remove(fd) {
            self.hear(hearing);
        } else if let Some(&link) = self.calls_by_socket.get(&fd) {
            self.resume(link);
        } else if let Some(&caller) = self.waiting_by_socket.get(&fd) {
            if let Some(socket) = self.take_waiting(fd).filter(still_waits) {
                self.add_waiting(caller, socket);
            }
        }
    }

    /// Whether the answers to a caller can keep to the allowed devices.
    fn confine(&self, caller: &Watched) -> bool {
        let (Ok(local), Ok(remote)) = (local_address(caller), socket::remote_address(caller))
        else {
            return false;
        };
        (self
            .settings
            .exclusions
            .confine(caller, Some(local.ip()), remote.ip()))
        .inspect_err(|error| tracing::warn!("dropped a call from {remote}: {error}"))
        .is_ok()
    }

    fn hear(&mut self, mut hearing: Hearing) {
        match hearing.listen() {
            Ok(None) => {
                self.silent.insert(hearing.socket.raw(), hearing);
            }
            Ok(Some(call)) if call.is_call_to(&self.identity) && !self.confine(&hearing.socket) => {
            }
            Ok(Some(call)) if call.is_rail && call.is_call_to(&self.identity) => {
                let (peer, socket) = (call.from, hearing.socket);
                if handshake::greet(&socket, &Greeting::answer(&self.identity, peer))
                    .unwrap_or(false)
                {
                    self.outcomes.push(Outcome::Rail {
                        link: None,
                        peer,
                        socket,
                    });
                }
            }
            Ok(Some(call)) if call.is_call_to(&self.identity) => {
                self.add_waiting(call.from, hearing.socket)
            }
            Ok(Some(call)) => tracing::debug!(
                "dropped a call from worker {}, which has another's address",
                call.from
            ),
            Err(error) => tracing::debug!("dropped a stranger's call: {error}"),
        }
    }

    pub(crate) fn tick(&mut self) {
        self.silent.expire(|hearing| &hearing.socket);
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
        self.silent.arm(&self.poller);
        if let Some((time, _)) = self.timers.first() {
            let left = time.saturating_duration_since(Instant::now());
            self.poller.set_alarm(left + Duration::from_millis(1));
        }
    }
}

/// A caller says nothing between its greeting and the answer, unless it hangs up.
fn still_waits(caller: &Watched) -> bool {
    matches!(
        socket::receive(caller, SpanMut::from(&mut [0][..]), SpanMut::EMPTY),
        Ok(0)
    )
}
