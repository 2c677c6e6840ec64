//! What the application has to be told, once the engine is no longer borrowed.

use ucx_ucs::Result;
use ucx_uct::{Caller, ListenerId};

use super::{ActiveMessage, EndpointKey};
use crate::fifo::Fifo;
use crate::request::{Completion, Finished};

pub(crate) enum Event {
    Finished(Finished),
    Active(Box<ActiveMessage>),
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

    #[inline(always)]
    pub(super) fn push(&mut self, event: Event) {
        self.0.push(event);
    }

    #[inline(always)]
    pub(super) fn push_active(&mut self, message: Box<ActiveMessage>) {
        self.0.push_with(|| Event::Active(message));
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
