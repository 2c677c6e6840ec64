//! The engine's side of the express calls; `worker/express.rs` says why they exist.

use ucx_ucs::span::{Span, SpanMut};
use ucx_uct::MAX_MESSAGE;

use super::inbox::{Inbox, Receive};
use super::{EndpointKey, Engine, Remote, StreamGoal};
use crate::datatype::Sink;
use crate::memory::{Access, Window};
use crate::request::{Completion, Request};
use crate::wire::{Header, Party};

impl Engine {
    /// Sends the header that `make_header` gives for the endpoint's partner, and what follows it.
    #[inline(always)]
    pub(crate) fn send_directly(
        &mut self,
        endpoint: EndpointKey,
        make_header: impl FnOnce(Party) -> Header,
        preamble: Span<'_>,
        data: Span<'_>,
    ) -> bool {
        let Some((Some(path), partner)) = self
            .endpoints
            .states
            .get(endpoint)
            .map(|state| (state.path, state.pair.partner))
        else {
            return false;
        };
        let header = make_header(partner);
        let fixed = header.packed_len() + preamble.len();
        if data.len() >= path.express_below
            || data.len() > MAX_MESSAGE - fixed
            || self.outbox.is_busy()
        {
            return false;
        }
        self.network.send_directly(
            path.link,
            header.kind(),
            fixed + data.len(),
            #[inline(always)]
            |room| header.pack_with(room, preamble, data),
        )
    }

    /// The peer's bytes, if they are mapped here and nothing has to be waited for.
    #[inline(always)]
    pub(crate) fn reach_directly<'a>(
        &mut self,
        endpoint: EndpointKey,
        at: Remote<'a>,
        len: usize,
        wanted: Access,
    ) -> Option<Window<'a>> {
        let window = at.memory.window(at.address, len, wanted)?;
        let state = self.endpoints.states.get(endpoint)?;
        let link = state
            .path
            .filter(|_| !state.ordering.may_be_held(self.fences))?
            .link;
        self.network.count_access(link, len);
        Some(window)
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

    /// The same for a receive from the stream of an endpoint that is connected.
    #[inline(always)]
    pub(crate) fn post_to_stream_directly(
        &mut self,
        endpoint: EndpointKey,
        buffer: SpanMut<'static>,
        goal: StreamGoal,
        issue: impl FnOnce() -> Option<Completion>,
    ) -> Option<Request> {
        let state = self
            .endpoints
            .states
            .get(endpoint)
            .filter(|state| state.path.is_some() && !buffer.is_empty())?;
        let mut request = None;
        self.inbox
            .directory
            .open_stream(state.pair.name)?
            .post_directly(
                goal,
                #[inline(always)]
                || {
                    let completion = issue()?;
                    request = Some(completion.request());
                    Some(Receive {
                        sink: Sink::contiguous(buffer),
                        completion,
                    })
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
