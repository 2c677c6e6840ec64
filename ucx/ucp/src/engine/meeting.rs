//! Endpoints between a client and a server.
//!
//! They differ from the others in three ways. They start on a provisional link, and what they
//! queue there moves to the real one. Closing one tells the partner, whose endpoint then fails.
//! And a link that is theirs alone ends once both have been closed.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::ptr::NonNull;

use ucx_ucs::{Error, Result};
use ucx_uct::{Address, Caller, LinkId, WorkerId};

use super::outbox::Outgoing;
use super::pairing::Pair;
use super::rendezvous::Awaited;
use super::{EndpointKey, EndpointParams, Engine};
use crate::wire::{Header, Party};
use crate::worker::{Endpoint, Worker};

/// The two ends of the connection on which a client and a server met.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SocketEnds {
    /// This side.
    pub local: SocketAddr,
    /// The other side.
    pub remote: SocketAddr,
}

/// How to call a listener.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// Where it listens.
    pub server: SocketAddr,
    /// Where to call from, if that matters.
    pub local: Option<SocketAddr>,
    /// Whether the server learns the worker's client id.
    pub sends_client_id: bool,
}

pub(super) struct Meeting {
    pub(super) ends: SocketEnds,
    link: LinkId,
    is_client: bool,
    partner_has_left: bool,
    /// The application has closed it, and its flush is not over.
    pub(super) is_closing: bool,
}

impl Engine {
    pub(crate) fn call(
        &mut self,
        worker: &Worker,
        call: Call,
        client_id: u64,
        params: EndpointParams,
    ) -> Result<NonNull<Endpoint>> {
        let pairing = RandomState::new().hash_one(self.network.address().worker());
        let client_id = call.sends_client_id.then_some(client_id);
        let (link, local) = self
            .network
            .call(call.local, call.server, pairing, client_id)?;
        let ends = SocketEnds {
            local,
            remote: call.server,
        };
        self.meet(worker, link, ends, Pair::of_client(pairing), true, params)
    }

    pub(crate) fn accept(
        &mut self,
        worker: &Worker,
        caller: Caller,
        params: EndpointParams,
    ) -> Result<NonNull<Endpoint>> {
        let pair = Pair::of_server(caller.pairing);
        if self.inbox.directory.endpoint(pair.name).is_some() {
            tracing::error!(
                "the client at {} claims another client's place",
                caller.remote
            );
            caller.reject();
            return Err(Error::AlreadyExists);
        }
        let ends = SocketEnds {
            local: caller.local,
            remote: caller.remote,
        };
        let link = self.network.accept(caller)?;
        self.meet(worker, link, ends, pair, false, params)
    }

    fn meet(
        &mut self,
        worker: &Worker,
        link: LinkId,
        ends: SocketEnds,
        pair: Pair,
        is_client: bool,
        params: EndpointParams,
    ) -> Result<NonNull<Endpoint>> {
        let key = self.add_endpoint(worker, WorkerId::UNKNOWN, pair, params);
        self.endpoints.states[key].meeting = Some(Box::new(Meeting {
            ends,
            link,
            is_client,
            partner_has_left: false,
            is_closing: false,
        }));
        self.endpoints.owners.insert(link, key);
        self.bind(key, link)?;
        Ok(self.endpoints.states[key].handle())
    }

    pub(super) fn on_link_moved(&mut self, from: LinkId, to: LinkId, peer: Address) {
        let earlier_writes = match self.outbox.channel(&self.network, to) {
            Some(channel) => channel.writes,
            None => return self.on_link_down(from, None, Error::ConnectionReset),
        };
        let key = self.endpoints.owners.remove(from).unwrap_or_default();
        if !self.network.is_shared(to) {
            self.endpoints.owners.insert(to, key);
        }
        for awaiting in self
            .awaiting
            .values_mut()
            .filter(|awaiting| awaiting.link == from)
        {
            awaiting.link = to;
            if let Awaited::Flush { writes } = &mut awaiting.what {
                *writes += earlier_writes;
            }
        }
        for fetch in self
            .inbox
            .fetches
            .values_mut()
            .filter(|fetch| fetch.link == from)
        {
            fetch.link = to;
        }
        self.long_gets
            .iter_mut()
            .filter(|link| **link == from)
            .for_each(|link| *link = to);
        if let Some(state) = self.endpoints.states.get_mut(key) {
            state
                .meeting
                .iter_mut()
                .for_each(|meeting| meeting.link = to);
            if state.last_write > 0 {
                state.last_write += earlier_writes;
            }
            let has_failed = state.failure.is_some();
            self.endpoints.introduce(key, peer);
            if !has_failed {
                // The link was there a moment ago.
                let _ = self.bind(key, to);
            }
        }
        let Some(waiting) = self.outbox.channels.remove(from) else {
            return;
        };
        if let Some(channel) = self.outbox.channels.get_mut(to) {
            channel.writes += waiting.writes;
        }
        for outgoing in waiting.queue {
            self.send(to, outgoing);
        }
    }

    /// Forgets an endpoint that has been closed, and tells its partner if it has one to tell.
    pub(super) fn part(&mut self, key: EndpointKey, is_forced: bool) {
        let Some((meeting, to)) = self
            .endpoints
            .remove(key)
            .and_then(|state| Some((state.meeting?, state.pair.partner)))
        else {
            return;
        };
        let (link, is_own) = (meeting.link, !self.network.is_shared(meeting.link));
        // A server that has answered cannot just hang up: its client may be past the socket.
        let hangs_up = if link.is_provisional() {
            meeting.is_client || meeting.partner_has_left
        } else {
            is_own && is_forced
        };
        if hangs_up {
            // Nobody is left to hear of its writes.
            self.on_flushed(link, u64::MAX, Ok(()));
            self.network.abort(link);
        } else if !meeting.partner_has_left {
            self.send(link, Outgoing::control(Header::Goodbye { to }));
        } else if is_own {
            self.parting.push(link);
            self.end_parted_links();
        }
    }

    /// Ends the links of closed pairs, except those with a matched rendezvous under way.
    #[cold]
    pub(super) fn end_parted_links(&mut self) -> usize {
        let mut parting = std::mem::take(&mut self.parting);
        let before = parting.len();
        parting.retain(|&link| {
            let is_in_use = self.inbox.fetches.values().any(|fetch| fetch.link == link)
                || self.inbox.bodies.get(link).is_some()
                || self.outbox.channels.get(link).is_some_and(|channel| {
                    !channel.queue.is_empty() || !channel.leaving.is_empty()
                })
                || self.awaiting.values().any(|awaiting| {
                    awaiting.link == link && matches!(awaiting.what, Awaited::Stripes { .. })
                });
            if !is_in_use {
                self.network.abort(link);
            }
            is_in_use
        });
        self.parting = parting;
        before - self.parting.len()
    }

    pub(super) fn on_goodbye(&mut self, link: LinkId, to: Party) {
        let owner = self.endpoints.owners.get(link).copied();
        let Some(key) = owner.or(self.inbox.directory.endpoint(to)) else {
            return;
        };
        let Some(state) = self.endpoints.states.get_mut(key) else {
            return self.parting.push(link);
        };
        let Some(meeting) = &mut state.meeting else {
            return;
        };
        meeting.partner_has_left = true;
        if !meeting.is_closing {
            let confirmed = self
                .outbox
                .channels
                .get(meeting.link)
                .map_or(0, |channel| channel.flushed_writes);
            state.has_lost_writes |= state.last_write > confirmed;
            self.cancel_all(key, Error::ConnectionReset);
            self.fail_endpoint(key, Error::ConnectionReset);
        }
    }
}
