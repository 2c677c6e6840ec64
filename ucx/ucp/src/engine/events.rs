//! What the application has to be told, once the engine is no longer borrowed.

use ucx_ucs::Result;
use ucx_uct::{Caller, ListenerId};

use super::{ActiveMessage, EndpointKey};
use crate::fifo::Fifo;
use crate::request::{Completion, Finished};

/// It is two words, so that it is queued and taken in registers.
pub(crate) enum Event {
    Finished(Finished),
    Active(Box<ActiveMessage>),
    Connection(Box<ConnectionEvent>),
}

pub(crate) enum ConnectionEvent {
    EndpointFailed(EndpointKey),
    Called(ListenerId, Box<Caller>),
}

#[derive(Default)]
pub(super) struct Events(Fifo<Event>);

impl Events {
    #[inline(always)]
    pub(super) fn complete(&mut self, completion: Completion, result: Result) {
        if let Some(finished) = completion.complete(result) {
            self.0.push_with(|| Event::Finished(finished));
        }
    }

    pub(super) fn push(&mut self, event: ConnectionEvent) {
        self.0.push(Event::Connection(Box::new(event)));
    }

    #[inline(always)]
    pub(super) fn push_active(&mut self, message: Box<ActiveMessage>) {
        self.0.push_with(|| Event::Active(message));
    }

    /// The same for what `make` yields, unless that would allocate.
    #[inline(always)]
    pub(super) fn try_push_active(
        &mut self,
        make: impl FnOnce() -> Option<Box<ActiveMessage>>,
    ) -> bool {
        self.0
            .try_push(
                #[inline(always)]
                || make().map(Event::Active),
            )
            .is_some()
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<Event> {
        self.0.pop()
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
