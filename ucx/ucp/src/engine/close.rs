//! Endings: an endpoint that is closed, and a link that goes down.

use slotmap::Key;
use ucx_ucs::{Error, Result};
use ucx_uct::{LinkId, WorkerId};

use super::endpoints::Path;
use super::inbox::{Destination, Fetch, Purpose};
use super::outbox::{Done, Outgoing};
use super::rendezvous::{Awaited, Awaiting};
use super::{EndpointKey, Engine};
use crate::request::Completion;
use crate::wire::Header;

impl Engine {
    /// Flushes the endpoint and forgets it. Its offers stay open, since the link does.
    pub(crate) fn close(&mut self, endpoint: EndpointKey, completion: Completion) -> Result {
        self.close_stream(endpoint);
        let state = self.endpoints.state(endpoint)?;
        let Some(meeting) = &mut state.meeting else {
            // Operations that wait behind a fence still need their endpoint.
            if state
                .path
                .is_some_and(|path| self.accesses.is_busy(path.link))
            {
                state.params.error_handler = None;
                return self.start_flush(endpoint, Done::Close(endpoint, completion));
            }
            let flushing = self.start_flush(endpoint, Done::Flush(endpoint, completion));
            self.part(endpoint, false);
            return flushing;
        };
        (meeting.is_closing, state.params.error_handler) = (true, None);
        self.start_flush(endpoint, Done::Close(endpoint, completion))
            .inspect_err(|_| self.part(endpoint, false))
    }

    /// Cancels the endpoint's stream receives, and drops what has arrived or will arrive for it.
    pub(crate) fn close_stream(&mut self, endpoint: EndpointKey) {
        let entry = self
            .endpoints
            .states
            .get(endpoint)
            .and_then(|state| self.inbox.directory.entries.remove(&state.pair.name));
        if let Some(mut stream) = entry.and_then(|entry| entry.stream) {
            if let Some(link) = stream.throttled_on {
                self.inbox
                    .throttle_stream(link, self.endpoints.states[endpoint].pair.name, false);
                self.take_steps();
            }
            self.inbox.streams.unlist(&mut stream);
            stream.fail_receives(Error::Canceled, &mut self.inbox.events);
        }
    }

    /// Cancels everything that the endpoint has outstanding, and forgets it.
    pub(crate) fn close_by_force(&mut self, endpoint: EndpointKey) {
        self.close_stream(endpoint);
        self.cancel_all(endpoint, Error::Canceled);
        self.inbox.unreported.remove(&endpoint);
        self.part(endpoint, true);
    }

    /// Ends the endpoint's sends, gets and flushes, and leaves its link as it is.
    pub(super) fn cancel_all(&mut self, endpoint: EndpointKey, error: Error) {
        let Some(Path { link, .. }) = self
            .endpoints
            .states
            .get(endpoint)
            .and_then(|state| state.path)
        else {
            return;
        };
        for lane in self.rails_of(link).into_iter().chain([link]) {
            self.cancel_queued(lane, endpoint, error);
        }
        // The answer to a flush may concern other endpoints too, so it is still expected.
        let is_its_flush = |awaiting: &&mut Awaiting| {
            awaiting.owner == endpoint && matches!(awaiting.what, Awaited::Flush { .. })
        };
        let disown = |awaiting: &mut Awaiting| {
            awaiting.owner = EndpointKey::null();
            std::mem::take(&mut awaiting.done)
        };
        let flushes: Vec<_> = self
            .awaiting
            .values_mut()
            .filter(is_its_flush)
            .map(disown)
            .collect();
        flushes
            .into_iter()
            .for_each(|done| self.finish(done, Err(error)));
        self.end_awaiting(Err(error), |awaiting| awaiting.owner == endpoint);
        self.fail_fetches(
            error,
            |fetch| matches!(fetch.purpose, Purpose::Remote(owner) if owner == endpoint),
        );
        let body = self.inbox.bodies.get_mut(link);
        if let Some(body) = body.filter(|body| matches!(body.destination, Destination::Receive(_, _, Some(owner)) if owner == endpoint)) {
            if let Destination::Receive(receive, ..) = std::mem::replace(&mut body.destination, Destination::Discard) {
                receive.end(Err(error), &mut self.inbox.events);
            }
        }
    }

    fn cancel_queued(&mut self, link: LinkId, endpoint: EndpointKey, error: Error) {
        self.collect_departed(link);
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
                Some(Header::Data { fetch, .. } | Header::Intact { fetch }) => {
                    *outgoing = Outgoing::withdrawal(fetch)
                }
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
            self.finish(done, Err(error));
        }
    }

    pub(super) fn on_link_down(&mut self, link: LinkId, lost: Option<WorkerId>, error: Error) {
        let flushed_writes = self
            .outbox
            .channels
            .get(link)
            .map_or(0, |channel| channel.flushed_writes);
        self.fail_accesses(link, error);
        let interrupted = self.fail_channel(link, error)
            + self.end_awaiting(Err(error), |awaiting| awaiting.link == link)
            + self.fail_fetches(error, |fetch| fetch.link == link);

        if let (Some(peer), 1..) = (lost, interrupted) {
            tracing::info!("worker {peer} is gone ({error}); {interrupted} operations have failed");
            self.losses.warn_of(peer);
        }
        self.long_gets.retain(|&other| other != link);
        self.drop_rails(link);
        self.fail_endpoints(link, lost, flushed_writes, error);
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
