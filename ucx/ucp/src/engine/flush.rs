//! Flushes.
//!
//! A flush waits for what has been sent to leave, and for puts, gets and atomics to be done at the
//! peer. It does not wait for a tagged message to be received. With nothing of that kind
//! outstanding it ends at once, and never involves the peer.

use slotmap::{Key, SlotMap};
use ucx_ucs::{Error, Result};
use ucx_uct::LinkId;

use super::inbox::{Body, Destination, Purpose};
use super::outbox::{Done, Outgoing};
use super::rendezvous::{Awaited, Awaiting};
use super::{EndpointKey, Engine, id_of};
use crate::datatype::Source;
use crate::request::Completion;
use crate::wire::Header;

slotmap::new_key_type! {
    pub(super) struct GroupKey;
}

/// A worker's flush, which has one share for each link.
pub(super) struct Group {
    shares_left: usize,
    result: Result,
    completion: Completion,
}

pub(super) type FlushGroups = SlotMap<GroupKey, Group>;

impl Engine {
    pub(crate) fn flush_endpoint(
        &mut self,
        endpoint: EndpointKey,
        completion: Completion,
    ) -> Result {
        let Some(state) = self.endpoints.states.get(endpoint) else {
            return Err(Error::InvalidParam);
        };
        let done = Done::Request(completion);
        match (state.path, state.failure) {
            (Some(path), _) => self.flush_link(path.link, Some(endpoint), state.last_write, done),
            // A peer that has simply finished first is no error, unless the caller wants to know.
            (None, Some(error)) if state.params.reports_peer_failure || state.has_lost_writes => {
                return Err(error);
            }
            (None, _) => self.finish(done, Ok(())),
        }
        Ok(())
    }

    pub(crate) fn flush_worker(&mut self, completion: Completion) {
        let result = self.lost_writes.take().map_or(Ok(()), Err);
        let group = self.flush_groups.insert(Group {
            shares_left: 1,
            result,
            completion,
        });
        let links: Vec<_> = self
            .outbox
            .channels
            .iter()
            .map(|(link, channel)| (link, channel.writes))
            .collect();
        self.flush_groups[group].shares_left += links.len();
        for (link, writes) in links {
            self.flush_link(link, None, writes, Done::Group(group));
        }
        self.finish_share(group, Ok(()));
    }

    pub(super) fn finish_share(&mut self, key: GroupKey, result: Result) {
        let group = &mut self.flush_groups[key];
        group.result = group.result.and(result);
        group.shares_left -= 1;
        if let Some(group) = (group.shares_left == 0)
            .then(|| self.flush_groups.remove(key))
            .flatten()
        {
            self.inbox.events.complete(group.completion, group.result);
        }
    }

    /// Flushes the operations of one endpoint, or of all.
    fn flush_link(
        &mut self,
        link: LinkId,
        endpoint: Option<EndpointKey>,
        last_write: u64,
        done: Done,
    ) {
        let _ = self.network.flush(link);
        self.collect_departed(link);
        let Some(channel) = self.outbox.channels.get(link) else {
            return self.finish(done, Ok(()));
        };
        // Answers belong to no endpoint, and the peer's requests cannot end until they have left.
        let is_covered = |owner: EndpointKey| {
            owner.is_null() || endpoint.is_none_or(|endpoint| endpoint == owner)
        };
        let owner = endpoint.unwrap_or(EndpointKey::null());

        if last_write > channel.flushed_writes || self.is_fetching(link, is_covered) {
            let what = Awaited::Flush {
                writes: channel.writes,
            };
            let key = self.awaiting.insert(Awaiting {
                link,
                owner,
                done,
                what,
            });
            self.send(
                link,
                Outgoing::new(
                    Header::Flush { send: id_of(key) },
                    Source::EMPTY,
                    owner,
                    Done::Nobody,
                ),
            );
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
                    preamble: Box::default(),
                    source: Source::EMPTY,
                    owner,
                    done,
                },
            );
        } else {
            let result = self.on_flushed(link, 0, Ok(()));
            self.finish(done, result);
        }
    }

    fn is_fetching(&self, link: LinkId, is_covered: impl Fn(EndpointKey) -> bool) -> bool {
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

    /// Records that the peer has done `writes`, and adds any failure that nobody has heard of.
    pub(super) fn on_flushed(&mut self, link: LinkId, writes: u64, result: Result) -> Result {
        if let Some(channel) = self.outbox.channels.get_mut(link) {
            channel.flushed_writes = channel.flushed_writes.max(writes);
        }
        result.and(self.inbox.unreported.remove(link).map_or(Ok(()), Err))
    }
}
