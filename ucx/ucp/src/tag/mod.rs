//! Tagged messages: choosing how to send them, matching them, and keeping the unexpected ones.

mod matching;
mod unexpected;

use ucx_inspect::Kind;
use ucx_ucs::codec::Message as _;
use ucx_ucs::span::{HeapBytes, Span, SpanMut};
use ucx_ucs::{Error, Result, memory};
use ucx_uct::{LinkId, MAX_MESSAGE};

use self::matching::{Posted, Unexpected};
pub use self::unexpected::Message;
use self::unexpected::{Rare, UnexpectedDesc};
use crate::dt::{Sink, Source};
use crate::proto::select::Operation;
use crate::proto::{
    AssemblyKey, Done, Header, Incoming, Io, Links, Method, Outgoing, Path, Receive, Rts, Stamp,
    Violation, Waiting,
};
use crate::request::{Completion, Request};
use crate::rndv::{Rndv, ats};

/// A tagged send.
pub(crate) struct TagSend {
    pub(crate) tag: u64,
    pub(crate) source: Source,
    /// `None` if it ends only when it has been matched.
    pub(crate) operation: Option<Operation>,
    pub(crate) completion: Completion,
}

impl TagSend {
    pub(crate) fn start(
        self,
        net: &mut dyn Links,
        path: &Path,
        rndv: &mut Rndv,
        io: &mut Io,
    ) -> Method {
        let Self {
            tag,
            source,
            operation,
            completion,
        } = self;
        let len = source.remaining();
        let fits = |header: Header| len <= MAX_MESSAGE - header.fields_len();
        let is_eager = path.is_eager(operation.unwrap_or(Operation::Tagged), len)
            && !path.outgrows_ring(net, len)
            && !path.prefers_read_of(&source)
            && !io.pending.is_throttled(path.link, None);
        let (header, source, done) = match operation {
            Some(_) if is_eager => {
                let whole = Header::Tag { tag };
                (
                    if fits(whole) {
                        whole
                    } else {
                        Header::TagLong { tag, len }
                    },
                    source,
                    Done::Request(completion),
                )
            }
            None if is_eager && fits(Header::TagSync { tag, send: 0 }) => {
                let send = rndv.await_match(path, (tag, len), completion, io);
                (Header::TagSync { tag, send }, source, Done::Nobody)
            }
            _ => {
                let rts = rndv.start(net, path, Some(tag), source, completion, io);
                (Header::TagRts { tag, rts }, Source::EMPTY, Done::Nobody)
            }
        };
        io.send(path.link, Outgoing::new(header, source, path.ep, done));
        match header {
            Header::TagRts { .. } => Method::Rendezvous,
            _ => Method::Eager,
        }
    }
}

/// Where the body of a long message goes.
pub(crate) enum TagBody {
    Receive(Incoming),
    Unexpected(AssemblyKey),
}

/// The matching queues.
#[derive(Default)]
pub(crate) struct Tags {
    posted: Posted<(Receive, Stamp)>,
    /// Each with its link and the time of its arrival.
    unexpected: Unexpected<(UnexpectedDesc, LinkId, Stamp)>,
}

/// Records the tag in the request, which is how cancelling finds the receive again.
#[inline(always)]
fn posted(tag: u64, sink: Sink, completion: Completion, now: Stamp) -> (Receive, Stamp) {
    completion.set_info(tag, 0);
    (Receive { sink, completion }, now)
}

impl Tags {
    pub(crate) fn has_posted(&self) -> bool {
        !self.posted.is_empty()
    }

    pub(crate) fn unexpected_count(&self) -> usize {
        self.unexpected.len()
    }

    pub(crate) fn posted_count(&self) -> usize {
        self.posted.len()
    }

    /// Some receives, among which are the `most` oldest.
    pub(crate) fn oldest_posted(&self, most: usize) -> impl Iterator<Item = Waiting> {
        self.posted
            .oldest(most)
            .map(|(tag, mask, (receive, since))| Waiting {
                tag: Some(tag),
                mask: Some(mask),
                len: receive.sink.borrowed().map(|buffer| buffer.len()),
                ..Waiting::new(Kind::Receive, *since)
            })
    }

    pub(crate) fn oldest_unexpected(&self, most: usize) -> impl Iterator<Item = Waiting> {
        self.unexpected
            .oldest(most)
            .map(|(tag, (desc, link, since))| Waiting {
                tag: Some(tag),
                len: Some(desc.len()),
                link: Some(*link),
                ..Waiting::new(
                    if desc.is_rts() {
                        Kind::Rts
                    } else {
                        Kind::Eager
                    },
                    *since,
                )
            })
    }

    #[inline(always)]
    fn take_posted(&mut self, tag: u64, len: usize) -> Option<Receive> {
        let (receive, _) = self.posted.take(tag)?;
        receive.completion.set_info(tag, len);
        Some(receive)
    }

    #[inline(always)]
    fn keep(
        &mut self,
        link: LinkId,
        tag: u64,
        desc: UnexpectedDesc,
        io: &mut Io,
    ) -> Result<(), Violation> {
        if let Some(count) = self.unexpected.full_at() {
            io.flow.check_growth(link, count)?;
        }
        let len = desc.stored_len();
        self.unexpected.push(tag, (desc, link, io.events.now));
        io.add_unexpected(link, len)
    }

    /// Delivers a message that fits the buffer of the oldest receive. False for any other.
    #[inline(always)]
    pub(crate) fn try_deliver(&mut self, tag: u64, data: Span<'_>, io: &mut Io) -> bool {
        let fits = |(receive, _): &(Receive, Stamp)| {
            receive
                .sink
                .borrowed()
                .is_some_and(|buffer| data.len() <= buffer.len())
        };
        let Some((Receive { sink, completion }, _)) = self.posted.take_front(tag, fits) else {
            return false;
        };
        if let Some(buffer) = sink.borrowed() {
            buffer.copy_from(data);
        }
        drop(sink);
        completion.set_info(tag, data.len());
        io.events.complete(completion, Ok(()));
        true
    }

    #[inline(always)]
    pub(crate) fn on_eager(
        &mut self,
        link: LinkId,
        tag: u64,
        data: Span<'_>,
        io: &mut Io,
    ) -> Result<(), Violation> {
        match self.take_posted(tag, data.len()) {
            Some(receive) => receive.fill(data, &mut io.events),
            None => self.keep(link, tag, UnexpectedDesc::copy_of(data), io)?,
        }
        Ok(())
    }

    pub(crate) fn on_long(
        &mut self,
        link: LinkId,
        tag: u64,
        len: usize,
        io: &mut Io,
    ) -> Result<TagBody, Violation> {
        if let Some(receive) = self.take_posted(tag, len) {
            return Ok(TagBody::Receive(receive.into()));
        }
        let key = io.assemblies.start(HeapBytes::new(len));
        let kept = self.keep(link, tag, Rare::Long { key, len }.into(), io);
        kept.inspect_err(|_| io.assemblies.end(key, Err(Error::NoMemory), &mut io.events))?;
        Ok(TagBody::Unexpected(key))
    }

    pub(crate) fn on_sync(
        &mut self,
        (link, send): (LinkId, u64),
        tag: u64,
        data: Span<'_>,
        io: &mut Io,
    ) -> Result<(), Violation> {
        let Some(receive) = self.take_posted(tag, data.len()) else {
            let message = UnexpectedDesc::copy_of(data);
            return self.keep(
                link,
                tag,
                Rare::Sync {
                    link,
                    send,
                    message,
                }
                .into(),
                io,
            );
        };
        io.control(link, ats(send, Ok(())));
        receive.fill(data, &mut io.events);
        Ok(())
    }

    pub(crate) fn on_rts(
        &mut self,
        link: LinkId,
        tag: u64,
        rts: Rts,
        rndv: &mut Rndv,
        io: &mut Io,
    ) -> Result<(), Violation> {
        match self.take_posted(tag, rts.len) {
            Some(receive) => rndv.accept(link, (rts, Some(tag)), receive, io),
            None => self.keep(link, tag, Rare::Rts { link, rts }.into(), io)?,
        }
        Ok(())
    }

    /// Drops the message of the send `id`, if it came on a link that `is_from` and is not matched.
    /// Returns that link.
    pub(crate) fn withdraw(
        &mut self,
        tag: u64,
        id: u64,
        is_from: impl Fn(LinkId) -> bool,
        io: &mut Io,
    ) -> Option<LinkId> {
        let is_it = |(desc, ..): &(UnexpectedDesc, _, _)| {
            desc.sender()
                .is_some_and(|(link, send)| send == id && is_from(link))
        };
        let (desc, ..) = self.unexpected.cancel(tag, is_it)?;
        io.remove_unexpected(desc.stored_len());
        desc.sender().map(|(link, _)| link)
    }

    /// Posts a receive if no message is waiting, and if that needs no allocation.
    #[inline(always)]
    pub(crate) fn try_post<const MAY_SCAN: bool>(
        &mut self,
        (tag, mask): (u64, u64),
        buffer: SpanMut<'static>,
        io: &Io,
        issue: impl FnOnce() -> Option<Completion>,
    ) -> Option<Request> {
        if !self.unexpected.is_empty() && (!MAY_SCAN || self.unexpected.may_match(tag, mask)) {
            return None;
        }
        let mut request = None;
        self.posted.try_push(
            tag,
            mask,
            #[inline(always)]
            || {
                let completion = issue()?;
                request = Some(completion.request());
                Some(posted(
                    tag,
                    Sink::contiguous(buffer),
                    completion,
                    io.events.now,
                ))
            },
        )?;
        request
    }

    /// Receives the oldest match if that is only a copy, and returns its tag and length.
    #[inline(always)]
    pub(crate) fn try_take(
        &mut self,
        (tag, mask): (u64, u64),
        buffer: SpanMut<'_>,
        io: &mut Io,
    ) -> Option<(u64, usize)> {
        let mut len = 0;
        let (tag, _) = self.unexpected.take_if(
            tag,
            mask,
            #[inline(always)]
            |(desc, ..)| {
                let data = desc.bytes().filter(|data| data.len() <= buffer.len());
                data.map(|data| len = buffer.copy_from(data)).is_some()
            },
        )?;
        io.remove_unexpected(len);
        Some((tag, len))
    }

    #[inline(always)]
    pub(crate) fn receive(
        &mut self,
        (tag, mask): (u64, u64),
        receive: Receive,
        rndv: &mut Rndv,
        io: &mut Io,
    ) -> Result {
        if let Some(message) = self.take_message(tag, mask) {
            message.deliver(receive, rndv, io);
            return Ok(());
        }
        if let Some(count) = self.posted.full_at() {
            // With its index, a receive that is passed over takes about this much.
            memory::admit("posted receives", count, 4 * size_of::<Receive>())?;
        }
        self.posted.push(
            tag,
            mask,
            posted(tag, receive.sink, receive.completion, io.events.now),
        );
        Ok(())
    }

    /// Takes back a receive that is not matched.
    pub(crate) fn cancel(&mut self, tag: u64, request: Request) -> Option<Receive> {
        let is_it = |(receive, _): &(Receive, _)| receive.completion.request() == request;
        self.posted.cancel(tag, is_it).map(|(receive, _)| receive)
    }

    /// Whether a receive would end at once.
    pub(crate) fn has_whole_match(&mut self, tag: u64, mask: u64, io: &Io) -> bool {
        self.unexpected
            .peek(tag, mask)
            .is_some_and(|(_, (desc, ..))| desc.is_whole(io))
    }

    #[inline(always)]
    pub(crate) fn probe(&mut self, tag: u64, mask: u64) -> Option<(u64, usize)> {
        self.unexpected
            .peek(tag, mask)
            .map(|(tag, (desc, ..))| (tag, desc.len()))
    }

    #[inline(always)]
    pub(crate) fn take_message(&mut self, tag: u64, mask: u64) -> Option<Message> {
        self.unexpected
            .take(tag, mask)
            .map(|(tag, (desc, ..))| Message { tag, desc })
    }
}
