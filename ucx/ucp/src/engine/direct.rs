//! Puts, gets and atomics by loads and stores, on memory that this process has mapped too.
//!
//! They are over when the call returns, so they could overtake operations that travel as messages.
//! Where a fence forbids that, they travel as messages too, until the peer has caught up.

use std::sync::atomic::Ordering::SeqCst;

use slotmap::Key;
use ucx_ucs::Result;
use ucx_uct::LinkId;

use super::outbox::{Done, Outgoing};
use super::{EndpointKey, Engine, Remote};
use crate::memory::{Access, Window};
use crate::wire::Header;

/// An endpoint's place relative to the worker's fences.
#[derive(Default)]
pub(super) struct Ordering {
    /// How many fences there were at its last operation.
    fences: u64,
    /// It has sent operations as messages, and does not know them to be done.
    has_messages: bool,
    /// A fence has followed them.
    is_held: bool,
}

impl Ordering {
    #[inline(always)]
    pub(super) fn may_be_held(&self, fences: u64) -> bool {
        self.has_messages && (self.is_held || self.fences != fences)
    }
}

impl Engine {
    pub(crate) fn fence(&mut self) {
        self.accesses.fence();
        self.fence_messages();
    }

    pub(super) fn fence_messages(&mut self) {
        self.fences += 1;
        while let Some(link) = self.long_gets.pop() {
            // A fence may come long after the answers.
            if self.has_unconfirmed(link, None) {
                self.send(link, Outgoing::control(Header::Fence {}));
            }
        }
        self.rouse_for_deferred_work();
        self.publish_stores();
    }

    /// Makes direct stores visible to everyone before any later access.
    pub(super) fn publish_stores(&self) {
        std::sync::atomic::fence(SeqCst);
    }

    /// Whether the endpoint's next operation has to queue behind those that went as messages.
    #[inline(always)]
    pub(super) fn is_held(&mut self, endpoint: EndpointKey, link: LinkId) -> bool {
        self.endpoints.states[endpoint]
            .ordering
            .may_be_held(self.fences)
            && self.review_hold(endpoint, link)
    }

    #[cold]
    fn review_hold(&mut self, endpoint: EndpointKey, link: LinkId) -> bool {
        let is_held = self.has_unconfirmed(link, Some(endpoint));
        self.endpoints.states[endpoint].ordering = Ordering {
            fences: self.fences,
            has_messages: is_held,
            is_held,
        };
        is_held
    }

    /// Notes an operation that is about to travel as a message.
    pub(super) fn note_message(&mut self, endpoint: EndpointKey, link: LinkId) {
        let fences = self.fences;
        let ordering = &self.endpoints.states[endpoint].ordering;
        if ordering.has_messages && ordering.fences != fences {
            self.review_hold(endpoint, link);
        }
        let ordering = &mut self.endpoints.states[endpoint].ordering;
        (ordering.fences, ordering.has_messages) = (fences, true);
    }

    /// After an operation that could have been direct, asks the peer to say when it has caught up.
    pub(super) fn probe_if_held(&mut self, endpoint: EndpointKey, link: LinkId, at: Remote<'_>) {
        let is_held = self
            .endpoints
            .states
            .get(endpoint)
            .is_some_and(|state| state.ordering.is_held);
        let Some(channel) = self
            .outbox
            .channels
            .get_mut(link)
            .filter(|_| is_held && (at.memory.is_in_view() || at.memory.has_adapter_key()))
        else {
            return;
        };
        if channel.writes > channel.flushed_writes
            && !std::mem::replace(&mut channel.is_probing, true)
        {
            self.ask_for_confirmation(link, EndpointKey::null(), Done::Probe(link));
        }
    }

    pub(super) fn end_probe(&mut self, link: LinkId) {
        if let Some(channel) = self.outbox.channels.get_mut(link) {
            channel.is_probing = false;
        }
    }

    /// Does `work` on the peer's bytes. Nothing if the operation has to travel as a message,
    /// which is also how a bad one gets refused.
    #[inline(always)]
    pub(super) fn directly(
        &mut self,
        endpoint: EndpointKey,
        at: Remote<'_>,
        len: usize,
        wanted: Access,
        work: impl FnOnce(Window<'_>) -> Result,
    ) -> Option<Result> {
        if !at.memory.is_in_view() {
            return None;
        }
        let link = self.path(endpoint).ok()?.link;
        if self.is_held(endpoint, link) {
            return None;
        }
        let result = at.memory.access(at.address, len, wanted, work)?;
        self.network.count_access(link, len);
        Some(result)
    }
}
