//! Making and taking TCP calls, so that each pair of workers ends up with one connection.
//!
//! When two workers call each other at once, the call of the higher id wins: the lower answers
//! it and drops its own. The higher leaves the other call waiting, in case its own fails.

use std::io;
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use ucx_ucs::span::SpanMut;

use super::handshake::{self, Call, HEAD_START, Hearing};
use super::routes::{self, Route};
use super::settings::Settings;
use crate::address::{Address, Identity, WorkerId};
use crate::greeting::Greeting;
use crate::link::{Carrier, Slot};
use crate::listener::Listener;
use crate::poller::{Poller, Watched};
use crate::silent::Silent;
use crate::sys::socket;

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
    outgoing: FxHashMap<WorkerId, (Slot, Call)>,
    rails: Vec<(Slot, WorkerId, Call)>,
    /// Accepted sockets whose caller has not finished its greeting.
    silent: Silent<Hearing>,
    /// Callers that have greeted, and wait for an answer.
    waiting: Vec<(WorkerId, Watched)>,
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
            match settings.listen(interface.ip) {
                Ok((socket, address)) => {
                    listeners.push(Listener::new(socket, poller, Carrier::Tcp)?);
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
            rails: Vec::new(),
            silent: Silent::default(),
            waiting: Vec::new(),
            outcomes: Vec::new(),
        })
    }

    pub(crate) fn routes(&self, peer: &Address) -> Vec<Route> {
        let may_be_local = peer.identity.locality.may_equal(self.identity.locality);
        routes::rank(
            &peer.tcp,
            &self.settings.interfaces,
            &self.settings.own_addresses,
            may_be_local,
        )
    }

    pub(crate) fn call(&mut self, link: Slot, peer: &Address) {
        let call = Call::new(
            Greeting::call(&self.identity, &peer.identity),
            peer.worker(),
            self.routes(peer),
        );
        self.outgoing.insert(peer.worker(), (link, call));
        self.advance(peer.worker());
    }

    pub(crate) fn call_rail(&mut self, link: Slot, peer: &Address, route: Route) {
        let greeting = Greeting {
            is_rail: true,
            ..Greeting::call(&self.identity, &peer.identity)
        };
        self.rails.push((
            link,
            peer.worker(),
            Call::new(greeting, peer.worker(), vec![route]),
        ));
        self.advance_rail(self.rails.len() - 1);
    }

    fn advance_rail(&mut self, index: usize) {
        let (link, peer, ref mut call) = self.rails[index];
        self.outcomes
            .push(match call.advance(&self.settings, &self.poller) {
                Ok(None) => return,
                Ok(Some(socket)) => Outcome::Rail {
                    link: Some(link),
                    peer,
                    socket,
                },
                Err(failure) => {
                    tracing::info!("going on without a further lane to worker {peer} ({failure})");
                    Outcome::Unreachable(link)
                }
            });
        self.rails.swap_remove(index);
    }

    pub(crate) fn hang_up(&mut self, link: Slot) {
        self.rails.retain(|(caller, ..)| *caller != link);
        self.outgoing.retain(|_, (caller, _)| *caller != link);
    }

    fn advance(&mut self, peer: WorkerId) {
        let Some((link, call)) = self.outgoing.get_mut(&peer) else {
            return;
        };
        let link = *link;
        let outcome = match call.advance(&self.settings, &self.poller) {
            Ok(None) => return,
            Ok(Some(socket)) => Outcome::Connected {
                link: Some(link),
                peer,
                socket,
            },
            Err(failures) => match self
                .waiting
                .iter()
                .position(|(caller, _)| *caller == peer)
                .and_then(|index| self.answer(index))
            {
                Some(socket) => Outcome::Connected {
                    link: Some(link),
                    peer,
                    socket,
                },
                None => {
                    tracing::warn!(
                        "cannot reach worker {peer} over TCP ({failures}); if it is running, check the firewall and UCX_NET_DEVICES"
                    );
                    Outcome::Unreachable(link)
                }
            },
        };
        self.outgoing.remove(&peer);
        self.outcomes.push(outcome);
    }

    fn answer(&mut self, index: usize) -> Option<Watched> {
        let (caller, socket) = self.waiting.swap_remove(index);
        let answer = Greeting::answer(&self.identity, caller);
        (still_waits(&socket) && handshake::greet(&socket, &answer).ok()?).then_some(socket)
    }

    /// The next call that has ended. `has_link` tells whether a link to a worker exists.
    pub(crate) fn next_outcome(&mut self, has_link: impl Fn(WorkerId) -> bool) -> Option<Outcome> {
        if let Some(outcome) = self.outcomes.pop() {
            return Some(outcome);
        }
        loop {
            let own = self.identity.id;
            let index = self.waiting.iter().position(|&(caller, _)| {
                caller == own
                    || !has_link(caller)
                    || (caller > own && self.outgoing.contains_key(&caller))
            })?;
            let peer = self.waiting[index].0;
            if let Some(socket) = self.answer(index) {
                // A worker that calls itself needs both ends, as two links.
                let link = (peer != own)
                    .then(|| self.outgoing.remove(&peer))
                    .flatten()
                    .map(|(link, _)| link);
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
        } else if let Some((&peer, _)) = self.outgoing.iter().find(|(_, (_, call))| call.owns(fd)) {
            self.advance(peer);
        } else if let Some(index) = self.rails.iter().position(|(.., call)| call.owns(fd)) {
            self.advance_rail(index);
        } else {
            self.waiting
                .retain(|(_, socket)| socket.raw() != fd || still_waits(socket));
        }
    }

    fn hear(&mut self, mut hearing: Hearing) {
        match hearing.listen() {
            Ok(None) => {
                self.silent.insert(hearing.socket.raw(), hearing);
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
                self.waiting.push((call.from, hearing.socket))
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
        let slow: Vec<_> = self
            .outgoing
            .iter()
            .filter(|(_, (_, call))| call.is_overdue())
            .map(|(&peer, _)| peer)
            .collect();
        slow.into_iter().for_each(|peer| self.advance(peer));
    }

    pub(crate) fn arm(&self) {
        self.silent.arm(&self.poller);
        if self.outgoing.values().any(|(_, call)| call.awaits_rival()) {
            self.poller.set_alarm(HEAD_START);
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
