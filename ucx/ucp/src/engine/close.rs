//! Endings: an endpoint that is closed, and a link that goes down.

use slotmap::Key;
use ucx_ucs::{Error, Result};
use ucx_uct::{LinkId, WorkerId};

use super::inbox::{Destination, Fetch, Purpose};
use super::outbox::{Done, Outgoing};
use super::{EndpointKey, Engine, Event};
use crate::request::Completion;
use crate::wire::Header;

impl Engine {
    /// Flushes the endpoint and forgets it. Its offers stay open, since the link does.
    pub(crate) fn close(&mut self, endpoint: EndpointKey, completion: Completion) -> Result {
        let flushing = self.flush_endpoint(endpoint, completion);
        self.endpoints.remove(endpoint);
        flushing
    }

    /// Cancels everything that the endpoint has outstanding, and forgets it.
    /// Returns the callbacks that this makes due; other events keep their place.
    pub(crate) fn close_by_force(&mut self, endpoint: EndpointKey) -> Vec<Event> {
        let earlier = std::mem::take(&mut self.inbox.events);
        if let Some(path) = self
            .endpoints
            .states
            .get(endpoint)
            .and_then(|state| state.path)
        {
            self.cancel_all(path.link, endpoint);
        }
        self.endpoints.remove(endpoint);
        let mut cancelled = std::mem::replace(&mut self.inbox.events, earlier);
        std::iter::from_fn(|| cancelled.pop()).collect()
    }

    fn cancel_all(&mut self, link: LinkId, endpoint: EndpointKey) {
        self.cancel_queued(link, endpoint);
        self.fail_awaiting(Error::Canceled, |awaiting| awaiting.owner == endpoint);
        self.fail_fetches(
            Error::Canceled,
            |fetch| matches!(fetch.purpose, Purpose::Remote(owner) if owner == endpoint),
        );
        let body = self.inbox.bodies.get_mut(link);
        if let Some(body) = body.filter(|body| matches!(body.destination, Destination::Receive(_, _, Some(owner)) if owner == endpoint)) {
            if let Destination::Receive(receive, ..) = std::mem::replace(&mut body.destination, Destination::Discard) {
                receive.end(Err(Error::Canceled), &mut self.inbox.events);
            }
        }
    }

    fn cancel_queued(&mut self, link: LinkId, endpoint: EndpointKey) {
        let Some(channel) = self.outbox.channels.get_mut(link) else {
            return;
        };
        let mut cancelled: Vec<Done> = Vec::new();
        for leaving in channel
            .leaving
            .iter_mut()
            .filter(|leaving| leaving.owner == endpoint)
        {
            cancelled.push(std::mem::take(&mut leaving.done));
        }
        let mut is_stuck = false;
        channel.queue.retain_mut(|outgoing| {
            if outgoing.owner != endpoint {
                return true;
            }
            cancelled.push(std::mem::take(&mut outgoing.done));
            outgoing.owner = EndpointKey::null();
            match outgoing.header {
                Some(Header::Data { fetch, .. }) => *outgoing = Outgoing::withdrawal(fetch),
                Some(_) => return false,
                // Half a body cannot be taken back, so the rest goes from a copy.
                None => is_stuck |= outgoing.source.detach().is_err(),
            }
            true
        });
        if is_stuck {
            self.network.abort(link);
            self.fail_channel(link, Error::ConnectionReset);
        }
        for done in cancelled {
            self.finish(done, Err(Error::Canceled));
        }
    }

    pub(super) fn on_link_down(&mut self, link: LinkId, peer: WorkerId, error: Error) {
        let flushed_writes = self
            .outbox
            .channels
            .get(link)
            .map_or(0, |channel| channel.flushed_writes);
        let interrupted = self.fail_channel(link, error)
            + self.fail_awaiting(error, |awaiting| awaiting.link == link)
            + self.fail_fetches(error, |fetch| fetch.link == link);

        if interrupted > 0 {
            tracing::info!("lost worker {peer} ({error}); {interrupted} operations have failed");
        }
        self.fail_endpoints(link, peer, flushed_writes, error);
    }

    /// Fails all that is queued or leaving, and returns how many requests that concerned.
    fn fail_channel(&mut self, link: LinkId, error: Error) -> usize {
        let Some(channel) = self.outbox.channels.remove(link) else {
            return 0;
        };
        if channel.writes > channel.flushed_writes {
            self.lost_writes = Some(error);
        }
        let queued = channel.queue.into_iter().map(|outgoing| outgoing.done);
        let failed: Vec<_> = channel
            .leaving
            .into_iter()
            .map(|leaving| leaving.done)
            .chain(queued)
            .collect();
        let count = failed
            .iter()
            .filter(|done| !matches!(done, Done::Nobody))
            .count();
        failed
            .into_iter()
            .for_each(|done| self.finish(done, Err(error)));
        count
    }

    fn fail_fetches(&mut self, error: Error, is_affected: impl Fn(&Fetch) -> bool) -> usize {
        let keys: Vec<_> = self
            .inbox
            .fetches
            .iter()
            .filter(|(_, fetch)| is_affected(fetch))
            .map(|(key, _)| key)
            .collect();
        for fetch in keys
            .iter()
            .filter_map(|&key| self.inbox.fetches.remove(key))
        {
            fetch.receive.end(Err(error), &mut self.inbox.events);
        }
        keys.len()
    }
}
