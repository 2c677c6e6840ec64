//! The engine's side of the express calls; `worker/express.rs` says why they exist.

use ucx_arch::Reader;
use ucx_ucs::span::{Span, SpanMut};
use ucx_uct::MAX_MESSAGE;

use super::inbox::{Inbox, Receive};
use super::{EndpointKey, Engine};
use crate::datatype::Sink;
use crate::request::{Completion, Request};
use crate::wire::Header;

impl Engine {
    #[inline(always)]
    pub(crate) fn send_tag_directly(
        &mut self,
        endpoint: EndpointKey,
        tag: u64,
        data: Span<'_>,
    ) -> bool {
        let header = Header::Tag { tag };
        let Some(path) = self
            .endpoints
            .states
            .get(endpoint)
            .and_then(|state| state.path)
        else {
            return false;
        };
        if data.len() >= path.express_below
            || data.len() > MAX_MESSAGE - header.packed_len()
            || self.outbox.is_busy()
        {
            return false;
        }
        self.network.send_directly(
            path.link,
            header.kind(),
            header.packed_len() + data.len(),
            #[inline(always)]
            |mut room: SpanMut<'_>| {
                header.pack(&mut room);
                room.copy_for(Reader::OtherCore, data);
            },
        )
    }

    /// Posts a receive if no message is waiting, and if that needs no allocation.
    #[inline(always)]
    pub(crate) fn post_directly(
        &mut self,
        tag: u64,
        mask: u64,
        buffer: SpanMut<'static>,
        issue: impl FnOnce() -> Option<Completion>,
    ) -> Option<Request> {
        if !self.inbox.unexpected.is_empty() {
            return None;
        }
        let mut request = None;
        self.inbox.posted.try_push(
            tag,
            mask,
            #[inline(always)]
            || {
                let completion = issue()?;
                request = Some(completion.request());
                Some(Receive::posted(tag, Sink::contiguous(buffer), completion))
            },
        )?;
        request
    }
}

impl Inbox {
    /// Delivers a message that fits the buffer of the oldest receive. False for any other.
    #[inline(always)]
    pub(super) fn deliver_directly(&mut self, tag: u64, data: Span<'_>) -> bool {
        let fits = |receive: &Receive| {
            receive
                .sink
                .borrowed()
                .is_some_and(|buffer| data.len() <= buffer.len())
        };
        let Some(Receive { sink, completion }) = self.posted.take_front(tag, fits) else {
            return false;
        };
        if let Some(buffer) = sink.borrowed() {
            buffer.copy_from(data);
        }
        drop(sink);
        completion.set_info(tag, data.len());
        self.events.complete(completion, Ok(()));
        true
    }
}
