//! Cancelling tagged operations that are not matched yet.
//!
//! A message that has not started to leave is simply taken back. With `UCX_CANCEL_AT_RECEIVER`, one
//! that waits for its match is either matched or dropped by the receiver, who decides.

use ucx_ucs::Error;
use ucx_uct::LinkId;

use super::inbox::{Inbox, Receive};
use super::outbox::{Done, Outgoing};
use super::tagged::{Arrival, OtherArrival};
use super::{Engine, Event, ack, id_of};
use crate::request::Request;
use crate::wire::Header;

impl Done {
    fn is(&self, request: Request) -> bool {
        matches!(self, Self::Request(completion) if completion.request() == request)
    }
}

impl Inbox {
    pub(super) fn on_cancel(&mut self, from: LinkId, tag: u64, id: u64) {
        let is_it = |arrival: &Arrival| match arrival {
            Arrival::Other(other) => match **other {
                OtherArrival::Sync { link, send, .. } => (link, send) == (from, id),
                OtherArrival::Offer { link, offer } => (link, offer.send) == (from, id),
                _ => false,
            },
            _ => false,
        };
        if let Some(arrival) = self.unexpected.cancel(tag, is_it) {
            self.take_from_backlog(arrival.stored_len());
            self.reply(from, ack(id, Err(Error::Canceled), 0));
        }
    }
}

impl Engine {
    /// Returns the request's callback, if that is due now.
    pub(crate) fn cancel(&mut self, request: Request, includes_sends: bool) -> Vec<Event> {
        // Both kinds of operation keep their tag in the request.
        let tag = request.info().sender_tag;
        let events = self.set_aside_events(|engine| {
            match engine.inbox.posted.cancel(tag, |receive: &Receive| {
                receive.completion.request() == request
            }) {
                Some(receive) => receive.end(Err(Error::Canceled), &mut engine.inbox.events),
                None if includes_sends => engine.cancel_send(request, tag),
                None => {}
            }
        });
        self.rouse_for_deferred_work();
        events
    }

    fn cancel_send(&mut self, request: Request, tag: u64) {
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
            (Some(outgoing), None) => self.retire(outgoing, Err(Error::Canceled)),
            (Some(_), Some((link, send))) => self.on_ack(link, send, Err(Error::Canceled), 0),
            // The receiver finds nothing for an operation of another kind.
            (None, Some((link, send))) if self.cancels_at_receiver => {
                self.send(link, Outgoing::control(Header::Cancel { tag, send }))
            }
            (None, _) => {}
        }
    }
}
