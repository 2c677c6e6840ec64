//! Express calls: the common case of a send and of a receive, and nothing else.
//!
//! Each either succeeds, or does nothing and leaves the work to the general call. They are kept
//! free of function calls, because then the compiler keeps their values in registers. That counts
//! for more than the instructions saved: stores leave the core in order, so every spilled value
//! queues behind the store to the ring, which misses the cache.

use ucx_ucs::span::{Span, SpanMut};

use super::{Endpoint, Worker};
use crate::request::{Completion, Immediate, Notify, Request};

impl Endpoint {
    /// Sends a tagged message for good, or returns false.
    #[inline(always)]
    pub fn send_tag_express(self, tag: u64, data: Span<'_>) -> bool {
        let worker = self.worker();
        if worker.lock.is_shared() {
            return false;
        }
        let Ok(mut engine) = worker.engine.try_borrow_mut() else {
            return false;
        };
        engine.send_tag_directly(self.key, tag, data)
    }
}

impl Worker {
    /// Posts a receive that has nothing to match yet, or returns nothing.
    #[inline(always)]
    pub fn receive_tag_express(
        &self,
        tag: u64,
        mask: u64,
        buffer: SpanMut<'static>,
        notify: Notify,
    ) -> Option<Request> {
        if self.lock.is_shared() || notify.immediate == Immediate::Required {
            return None;
        }
        let mut engine = self.engine.try_borrow_mut().ok()?;
        engine.post_directly(
            tag,
            mask,
            buffer,
            #[inline(always)]
            || Completion::pending(&self.pool, notify.callback, notify.storage),
        )
    }
}
