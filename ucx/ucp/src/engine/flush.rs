//! Flushes.
//!
//! A flush waits for what has been sent to leave, and for puts, gets and atomics to be done at the
//! peer. It does not wait for a tagged message to be received. With nothing of that kind
//! outstanding it ends at once, and never involves the peer.

use slotmap::Key;
use ucx_ucs::Result;
use ucx_uct::{LinkId, Urgency};

use super::inbox::{Body, Destination, Purpose};
use super::outbox::{Done, Outgoing};
use super::rendezvous::{Awaited, Awaiting, SendKey};
use super::{EndpointKey, Engine, id_of};
use crate::datatype::Source;
use crate::request::Completion;
use crate::wire::Header;

/// Whether a flush of one endpoint, or of all, waits for something of `owner`'s. Answers belong to
/// no endpoint, and the peer's requests cannot end until they have left.
fn covers(endpoint: Option<EndpointKey>, owner: EndpointKey) -> bool {
    owner.is_null() || endpoint.is_none_or(|endpoint| endpoint == owner)
}

impl Engine {
    pub(crate) fn flush_endpoint(
        &mut self,
        endpoint: EndpointKey,
        completion: Completion,
    ) -> Result {
        let done = Done::Flush(endpoint, completion);
        match self.endpoints.state(endpoint)?.path {
            // Clients flush to learn whether they are connected.
            Some(path) if path.link.is_provisional() => {
                self.ask_for_confirmation(path.link, endpoint, done);
            }
            _ => return self.start_flush(endpoint, done),
        }
        Ok(())
    }

    pub(super) fn start_flush(&mut self, endpoint: EndpointKey, done: Done) -> Result {
        self.publish_stores();
        let state = self.endpoints.state(endpoint)?;
        match (state.path, state.failure) {
            (Some(path), _) => self.flush_link(path.link, Some(endpoint), done),
            // A peer that has simply finished first is no error, unless the caller wants to know.
            (None, Some(error)) if state.params.reports_peer_failure || state.has_lost_writes => {
                return Err(error);
            }
            (None, _) => self.finish(done, Ok(())),
        }
        Ok(())
    }

    pub(crate) fn flush_worker(&mut self, completion: Completion) {
        self.publish_stores();
        let group = self.start_group(Done::Flush(EndpointKey::null(), completion));
        let links: Vec<_> = self.outbox.channels.iter().map(|(link, _)| link).collect();
        for link in links {
            let share = self.add_share(group);
            self.flush_link(link, None, share);
        }
        let result = self.lost_writes.take().map_or(Ok(()), Err);
        self.finish_share(group, result);
    }

    /// Flushes the operations of one endpoint, or of all.
    pub(super) fn flush_link(&mut self, link: LinkId, endpoint: Option<EndpointKey>, done: Done) {
        if self.accesses.is_busy(link) {
            return self.accesses.postpone_flush(link, endpoint, done);
        }
        let _ = self.network.flush(link);
        self.collect_departed(link);
        let Some(channel) = self.outbox.channels.get(link) else {
            return self.finish(done, Ok(()));
        };
        let is_covered = |owner| covers(endpoint, owner);
        let owner = endpoint.unwrap_or(EndpointKey::null());

        if self.has_unconfirmed(link, endpoint) {
            self.ask_for_confirmation(link, owner, done);
        } else if channel
            .queue
            .iter()
            .any(|outgoing| is_covered(outgoing.owner))
            || channel
                .leaving
                .iter()
                .any(|leaving| is_covered(leaving.owner))
        {
            self.send(
                link,
                Outgoing {
                    header: None,
                    urgency: Urgency::Now,
                    preamble: Box::default(),
                    source: Source::EMPTY,
                    owner,
                    done,
                },
            );
        } else {
            self.finish(done, Ok(()));
        }
    }

    pub(super) fn ask_for_confirmation(
        &mut self,
        link: LinkId,
        owner: EndpointKey,
        done: Done,
    ) -> SendKey {
        let writes = self
            .outbox
            .channels
            .get(link)
            .map_or(0, |channel| channel.writes);
        let key = self.awaiting.insert(Awaiting {
            link,
            owner,
            done,
            what: Awaited::Flush { writes },
        });
        self.send(link, Outgoing::control(Header::Flush { send: id_of(key) }));
        key
    }

    /// Whether one endpoint, or any, has puts, gets or atomics that are not known to be done.
    pub(super) fn has_unconfirmed(&self, link: LinkId, endpoint: Option<EndpointKey>) -> bool {
        let Some(channel) = self.outbox.channels.get(link) else {
            return false;
        };
        let state = endpoint.and_then(|key| self.endpoints.states.get(key));
        if state.map_or(channel.writes, |state| state.last_write) > channel.flushed_writes {
            return true;
        }
        let is_covered = |owner| covers(endpoint, owner);
        let is_arriving = matches!(self.inbox.bodies.get(link), Some(Body { destination: Destination::Receive(_, _, Some(owner)), .. }) if is_covered(*owner));
        let mut fetches = self
            .inbox
            .fetches
            .values()
            .filter(|fetch| fetch.link == link);
        is_arriving
            || fetches
                .any(|fetch| matches!(fetch.purpose, Purpose::Remote(owner) if is_covered(owner)))
    }

    /// Records that the peer has done `writes`. It does not say whose it refused, so every endpoint
    /// that has some among them hears of it.
    pub(super) fn on_flushed(&mut self, link: LinkId, writes: u64, result: Result) {
        let Some(channel) = self.outbox.channels.get_mut(link) else {
            return;
        };
        let earlier = channel.flushed_writes;
        channel.flushed_writes = earlier.max(writes);
        let Err(error) = result else { return };
        for (key, state) in &self.endpoints.states {
            if state.path.is_some_and(|path| path.link == link) && state.last_write > earlier {
                self.inbox.unreported.entry(key).or_insert(error);
            }
        }
    }

    /// Takes the failure that nobody has heard of: an endpoint's, or with the null key, anyone's.
    pub(super) fn take_unreported(&mut self, endpoint: EndpointKey) -> Result {
        let unreported = &mut self.inbox.unreported;
        match unreported.is_empty() {
            true => None,
            false if endpoint.is_null() => unreported.drain().map(|(_, error)| error).next(),
            false => unreported.remove(&endpoint),
        }
        .map_or(Ok(()), Err)
    }
}
