//! Streams: bytes from an endpoint to its partner, with no boundaries between sends.

mod queue;

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::NonNull;

use rustc_hash::FxHashMap;
use slotmap::Key;
use ucx_ucs::span::Span;
use ucx_ucs::{Error, Result};
use ucx_uct::{LinkId, Urgency};

use self::queue::Chunk;
pub(super) use self::queue::Stream;
pub use self::queue::StreamGoal;
use super::inbox::{Destination, Inbox, Receive, Violation};
use super::outbox::{Attempt, Done, Outgoing};
use super::pairing::{Directory, Entry};
use super::{EndpointKey, Engine};
use crate::datatype::{Sink, Source};
use crate::request::Completion;
use crate::wire::{Header, Party};
use crate::worker::Endpoint;

/// What the streams of a worker share.
#[derive(Default)]
pub(super) struct Streams {
    /// The endpoints on which bytes have arrived since the last poll, in that order.
    ready: BTreeMap<u64, EndpointKey>,
    last_listing: u64,
    /// The chunks that the application holds, by the address that it knows them by.
    lent: FxHashMap<usize, Chunk>,
}

impl Streams {
    /// Makes the next poll report the entry's endpoint, if it has one and there are bytes for it.
    pub(super) fn list(&mut self, entry: &mut Entry) {
        let Some(stream) = &mut entry.stream else {
            return;
        };
        if stream.has_bytes() && stream.listing.is_none() && !entry.endpoint.is_null() {
            self.last_listing += 1;
            stream.listing = Some(self.last_listing);
            self.ready.insert(self.last_listing, entry.endpoint);
        }
    }

    pub(super) fn unlist(&mut self, stream: &mut Stream) {
        if let Some(listing) = stream.listing.take() {
            self.ready.remove(&listing);
        }
    }
}

impl Directory {
    /// Nothing unless that stream has been used.
    #[inline(always)]
    pub(super) fn open_stream(&mut self, name: Party) -> Option<&mut Stream> {
        self.entries.get_mut(&name)?.stream.as_deref_mut()
    }

    /// Nothing if the endpoint of that name has been closed.
    pub(super) fn stream(&mut self, name: Party) -> Option<&mut Stream> {
        Some(self.entry(name)?.stream.get_or_insert_default())
    }
}

impl Inbox {
    #[inline(always)]
    pub(super) fn on_stream(
        &mut self,
        link: LinkId,
        to: Party,
        len: usize,
        first: Span<'_>,
    ) -> Result<(), Violation> {
        if first.len() != len {
            return self.start_body(link, Destination::Stream(to), len, first);
        }
        let stream = self.directory.open_stream(to);
        if !stream.is_some_and(|stream| stream.deliver_directly(first, &mut self.events)) {
            self.end_stream_send(link, to, first);
        }
        Ok(())
    }

    /// Takes the last bytes of one send.
    pub(super) fn end_stream_send(&mut self, link: LinkId, to: Party, last: Span<'_>) {
        if let Some(entry) = self.directory.entry(to) {
            let stream = entry.stream.get_or_insert_default();
            stream.take_in(last, &mut self.events);
            stream.pause(&mut self.events);
            let is_over =
                stream.buffered > self.backlog.limit && stream.throttled_on.replace(link).is_none();
            self.streams.list(entry);
            if is_over {
                self.throttle_stream(link, to, true);
            }
        }
    }
}

impl Engine {
    #[inline(always)]
    pub(crate) fn send_stream_at_once(
        &mut self,
        endpoint: EndpointKey,
        data: Span<'_>,
        urgency: Urgency,
    ) -> Result<Attempt> {
        let link = self.path(endpoint)?.link;
        let state = self.endpoints.state(endpoint)?;
        if state.is_stream_throttled {
            return Ok(Attempt::NotSent);
        }
        let header = Header::Stream {
            to: state.pair.partner,
            len: data.len(),
        };
        Ok(self.send_at_once(link, header, Span::EMPTY, data, urgency))
    }

    pub(crate) fn send_stream(
        &mut self,
        endpoint: EndpointKey,
        source: Source,
        completion: Completion,
    ) -> Result {
        let link = self.path(endpoint)?.link;
        let state = self.endpoints.state(endpoint)?;
        let (to, len, mut done) = (
            state.pair.partner,
            source.remaining(),
            Done::Request(completion),
        );
        if state.is_stream_throttled {
            done = self.wait_for_reader(link, endpoint, to, done);
        }
        self.send(
            link,
            Outgoing::new(Header::Stream { to, len }, source, endpoint, done),
        );
        Ok(())
    }

    /// Lets the writer of a throttled stream go on, once enough of it has been read.
    #[inline(never)]
    fn review_throttle(&mut self, name: Party) {
        let enough = self.inbox.backlog.limit / 2;
        let stream = self
            .inbox
            .directory
            .stream(name)
            .filter(|stream| stream.buffered <= enough);
        if let Some(link) = stream.and_then(|stream| stream.throttled_on.take()) {
            self.inbox.throttle_stream(link, name, false);
            self.take_steps();
        }
    }

    fn stream_of(&mut self, endpoint: EndpointKey) -> Result<&mut Stream> {
        let name = self.endpoints.state(endpoint)?.pair.name;
        self.inbox.directory.stream(name).ok_or(Error::InvalidParam)
    }

    /// Checks that more bytes can come. It connects, since only a link notices a dead peer.
    fn expect_bytes(&mut self, endpoint: EndpointKey) -> Result {
        if self.stream_of(endpoint)?.has_gap {
            return Err(Error::NoMemory);
        }
        self.path(endpoint).map(drop)
    }

    pub(crate) fn receive_stream(
        &mut self,
        endpoint: EndpointKey,
        sink: Sink,
        goal: StreamGoal,
        may_wait: bool,
        completion: Completion,
    ) -> Result {
        let state = self.endpoints.state(endpoint)?;
        let (name, is_connected) = (state.pair.name, state.path.is_some());
        let mut stream = self
            .inbox
            .directory
            .stream(name)
            .ok_or(Error::InvalidParam)?;
        if (!is_connected || stream.has_gap || !may_wait) && !stream.satisfies(sink.room(), goal) {
            self.expect_bytes(endpoint)?;
            if !may_wait {
                return Err(Error::NoResource);
            }
            stream = self
                .inbox
                .directory
                .stream(name)
                .ok_or(Error::InvalidParam)?;
        }
        stream.post(Receive { sink, completion }, goal, &mut self.inbox.events);
        if stream.throttled_on.is_some() {
            self.review_throttle(name);
        }
        Ok(())
    }

    /// Lends the next bytes that have arrived, if any have.
    pub(crate) fn lend_stream_bytes(
        &mut self,
        endpoint: EndpointKey,
    ) -> Result<Option<NonNull<[u8]>>> {
        let Some(mut chunk) = self.stream_of(endpoint)?.take_chunk() else {
            return self.expect_bytes(endpoint).map(|()| None);
        };
        self.review_throttle(self.endpoints.states[endpoint].pair.name);
        let bytes = NonNull::from(chunk.rest());
        self.inbox.streams.lent.insert(bytes.addr().get(), chunk);
        Ok(Some(bytes))
    }

    pub(crate) fn release_stream_bytes(&mut self, data: *mut c_void) -> Result {
        self.inbox
            .streams
            .lent
            .remove(&data.addr())
            .map(drop)
            .ok_or_else(|| {
                tracing::error!("{data:p} is not stream data that this worker has lent");
                Error::InvalidParam
            })
    }

    /// The next endpoint on which bytes have arrived and still wait, with its user data.
    pub(crate) fn next_ready_stream(&mut self) -> Option<(NonNull<Endpoint>, *mut c_void)> {
        loop {
            let (_, endpoint) = self.inbox.streams.ready.pop_first()?;
            let stream = self.stream_of(endpoint).ok()?;
            stream.listing = None;
            if stream.has_bytes() {
                let state = self.endpoints.state(endpoint).ok()?;
                return Some((state.handle(), state.params.user_data));
            }
        }
    }
}
