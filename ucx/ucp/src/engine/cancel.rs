//! Cancelling tagged operations that are not matched yet.
//!
//! A message that has not started to leave is simply taken back. One that waits for its match is
//! either matched or dropped by the receiver, who decides when it next progresses.
//!
//! A program that has sent to itself may look once, and receive the message if it is not cancelled
//! by then. A later verdict would leave it waiting for ever, so that case is settled in the call.

use std::time::{Duration, Instant};

use slotmap::Key;
use ucx_ucs::Error;
use ucx_uct::{LinkId, Network};

use super::inbox::{Inbox, Receive};
use super::outbox::{Done, Outgoing};
use super::tagged::{Arrival, OtherArrival};
use super::{EndpointKey, Engine, Event, ack, id_of};
use crate::request::Request;
use crate::wire::Header;

/// Only a worker that cannot connect to itself waits this long.
const OWN_LINK_PATIENCE: Duration = Duration::from_secs(5);

impl Done {
    fn is(&self, request: Request) -> bool {
        matches!(self, Self::Request(completion) if completion.request() == request)
    }
}

impl Inbox {
    /// Drops the message of the send `id`, if it came on a link that `is_from` and is not matched.
    fn withdraw(&mut self, tag: u64, id: u64, is_from: impl Fn(LinkId) -> bool) -> bool {
        let is_it = |arrival: &Arrival| match arrival {
            Arrival::Other(other) => match **other {
                OtherArrival::Sync { link, send, .. } => send == id && is_from(link),
                OtherArrival::Offer { link, offer } => offer.send == id && is_from(link),
                _ => false,
            },
            _ => false,
        };
        let arrival = self.unexpected.cancel(tag, is_it);
        arrival
            .map(|arrival| self.take_from_backlog(arrival.stored_len()))
            .is_some()
    }

    pub(super) fn on_cancel(&mut self, from: LinkId, tag: u64, id: u64) {
        if self.withdraw(tag, id, |link| link == from) {
            self.reply(from, ack(id, Err(Error::Canceled), 0));
        }
    }
}

impl Engine {
    /// Returns the request's callback, if that is due now.
    pub(crate) fn cancel(
        &mut self,
        request: Request,
        tag: u64,
        includes_sends: bool,
    ) -> Vec<Event> {
        let is_it = |receive: &Receive| receive.completion.request() == request;
        let events = match self.inbox.posted.cancel(tag, is_it) {
            Some(receive) => self.set_aside_events(|engine| {
                receive.end(Err(Error::Canceled), &mut engine.inbox.events)
            }),
            None if includes_sends => self.cancel_send(request, tag),
            None => Vec::new(),
        };
        self.rouse_for_deferred_work();
        events
    }

    fn cancel_send(&mut self, request: Request, tag: u64) -> Vec<Event> {
        let waiting = self
            .awaiting
            .iter()
            .find(|(_, awaiting)| awaiting.done.is(request));
        let waiting = waiting.map(|(key, awaiting)| (awaiting.link, id_of(key)));
        let unsent = self.outbox.take_queued(|outgoing| match outgoing.header {
            Some(Header::Tag { .. } | Header::TagLong { .. }) => outgoing.done.is(request),
            Some(Header::TagOffer { offer, .. }) => {
                waiting.is_some_and(|(_, send)| send == offer.send)
            }
            _ => false,
        });
        match (unsent, waiting) {
            (Some(outgoing), None) => {
                self.set_aside_events(|engine| engine.retire(outgoing, Err(Error::Canceled)))
            }
            (Some(_), Some((link, send))) => self.end_cancelled(link, send),
            // The receiver finds nothing for an operation of another kind.
            (None, Some((link, send))) if self.cancels_at_receiver => {
                if is_own(&self.network, link) {
                    return self.cancel_own_send(link, tag, send);
                }
                self.send(link, Outgoing::control(Header::Cancel { tag, send }));
                Vec::new()
            }
            (None, _) => Vec::new(),
        }
    }

    fn end_cancelled(&mut self, link: LinkId, send: u64) -> Vec<Event> {
        self.set_aside_events(|engine| engine.on_ack(link, send, Err(Error::Canceled), 0))
    }

    fn cancel_own_send(&mut self, link: LinkId, tag: u64, send: u64) -> Vec<Event> {
        // The polls below would make a thread that is about to sleep look awake.
        self.network.rouse();
        // The message may still be on its way. Callbacks wait for the application's own progress.
        let arrival = self.ask_for_confirmation(link, EndpointKey::null(), Done::Nobody);
        let start = Instant::now();
        while self.awaiting.contains_key(arrival) && start.elapsed() < OWN_LINK_PATIENCE {
            self.progress();
        }
        if !self
            .inbox
            .withdraw(tag, send, |link| is_own(&self.network, link))
        {
            return Vec::new();
        }
        self.take_steps();
        self.end_cancelled(link, send)
    }
}

fn is_own(network: &Network, link: LinkId) -> bool {
    network
        .describe(link)
        .is_some_and(|(peer, _)| peer == network.address().worker())
}
