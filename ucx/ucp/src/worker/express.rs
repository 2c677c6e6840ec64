//! Express calls: the common case of each short operation, and nothing else.
//!
//! Each either succeeds, or does nothing and leaves the work to the general call. They are kept
//! free of function calls, because then the compiler keeps their values in registers. That counts
//! for more than the instructions saved: stores leave the core in order, so every spilled value
//! queues behind the store to the ring, which misses the cache.

use ucx_ucs::span::{Span, SpanMut};

use super::{Endpoint, Worker};
use crate::engine::{Atomic, Engine, MAX_AM_HEADER, Remote, StreamGoal};
use crate::memory::{Access, Window};
use crate::request::{Completion, Immediate, Notify, Request};
use crate::wire::{Envelope, Header, Party};

impl Endpoint {
    #[inline(always)]
    fn express<T>(self, work: impl FnOnce(&mut Engine) -> Option<T>) -> Option<T> {
        let worker = self.worker();
        if !worker.has_express {
            return None;
        }
        work(&mut *worker.engine.try_borrow_mut().ok()?)
    }

    #[inline(always)]
    fn send_express(
        self,
        make_header: impl FnOnce(Party) -> Header,
        preamble: Span<'_>,
        data: Span<'_>,
    ) -> bool {
        self.express(
            #[inline(always)]
            |engine| {
                engine
                    .send_directly(self.key, make_header, preamble, data)
                    .then_some(())
            },
        )
        .is_some()
    }

    /// Sends a tagged message for good, or returns false.
    #[inline(always)]
    pub fn send_tag_express(self, tag: u64, data: Span<'_>) -> bool {
        self.send_express(|_| Header::Tag { tag }, Span::EMPTY, data)
    }

    /// The same for an active message that may go eagerly.
    #[inline(always)]
    pub fn send_active_express(
        self,
        handler: u16,
        header: Span<'_>,
        wants_reply: bool,
        data: Span<'_>,
    ) -> bool {
        let make_header = |partner| Header::Am {
            envelope: Envelope {
                handler,
                header_len: header.len() as u16,
                reply_to: wants_reply.then_some(partner),
            },
            len: data.len(),
        };
        header.len() <= MAX_AM_HEADER && self.send_express(make_header, header, data)
    }

    /// The same for bytes of a stream.
    #[inline(always)]
    pub fn send_stream_express(self, data: Span<'_>) -> bool {
        !data.is_empty()
            && self.send_express(
                |to| Header::Stream {
                    to,
                    len: data.len(),
                },
                Span::EMPTY,
                data,
            )
    }

    /// Posts a receive from a stream on which no bytes wait, or returns nothing.
    #[inline(always)]
    pub fn receive_stream_express(
        self,
        buffer: SpanMut<'static>,
        goal: StreamGoal,
        notify: Notify,
    ) -> Option<Request> {
        if notify.immediate == Immediate::Required {
            return None;
        }
        let pool = &self.worker().pool;
        self.express(
            #[inline(always)]
            |engine| {
                engine.post_to_stream_directly(
                    self.key,
                    buffer,
                    goal,
                    #[inline(always)]
                    || Completion::pending(pool, notify.callback, notify.storage),
                )
            },
        )
    }

    #[inline(always)]
    fn reach_express<'a>(self, at: Remote<'a>, len: usize, wanted: Access) -> Option<Window<'a>> {
        self.express(
            #[inline(always)]
            |engine| engine.reach_directly(self.key, at, len, wanted),
        )
    }

    /// Does a put by stores, or returns false.
    #[inline(always)]
    pub fn put_express(self, data: Span<'_>, to: Remote<'_>) -> bool {
        let Some(window) = self.reach_express(to, data.len(), Access::WRITE) else {
            return false;
        };
        window.0.copy_from(data);
        true
    }

    /// Does a get by loads, or returns false.
    #[inline(always)]
    pub fn get_express(self, buffer: SpanMut<'_>, from: Remote<'_>) -> bool {
        let Some(window) = self.reach_express(from, buffer.len(), Access::READ) else {
            return false;
        };
        buffer.copy_from(window.read());
        true
    }

    /// Does an atomic operation by an instruction, or returns false.
    #[inline(always)]
    pub fn atomic_express(self, atomic: Atomic, at: Remote<'_>) -> bool {
        match self.reach_express(at, atomic.width.into(), atomic.access()) {
            Some(word) => atomic.apply(word).is_ok(),
            None => false,
        }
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
        if !self.has_express || notify.immediate == Immediate::Required {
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
