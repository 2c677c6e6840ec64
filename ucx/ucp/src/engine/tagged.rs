//! Tagged messages: choosing how to send them, matching them, and keeping the early ones.

use ucx_ucs::span::{HeapBytes, Span, SpanMut};
use ucx_ucs::{Error, Result};
use ucx_uct::{LinkId, MAX_MESSAGE, Urgency};

use super::inbox::{Destination, Inbox, Receive, Violation};
use super::outbox::{Attempt, Done, Outgoing};
use super::rendezvous::{Awaited, Awaiting};
use super::{EndpointKey, Engine, ack, id_of};
use crate::datatype::{Sink, Source};
use crate::request::Completion;
use crate::selection::Operation;
use crate::wire::{Header, Offer};

/// Early messages up to this long need no allocation.
const INLINE: usize = 22;

slotmap::new_key_type! {
    pub(super) struct AssemblyKey;
}

/// Room for an early message that has a body.
pub(super) struct Assembly {
    bytes: Result<HeapBytes>,
    /// The link on which it is still arriving.
    arriving_on: Option<LinkId>,
    /// A receive that has matched it, and takes it when it is whole.
    taker: Option<Receive>,
}

impl Assembly {
    /// Where the last `left` bytes go.
    pub(super) fn tail(&mut self, left: usize) -> SpanMut<'_> {
        let bytes = self
            .bytes
            .as_mut()
            .map_or(SpanMut::EMPTY, HeapBytes::span_mut);
        bytes.skip(bytes.len().saturating_sub(left))
    }
}

/// A message that came before its receive. The common kinds are kept small.
pub(super) enum Arrival {
    Inline {
        len: u8,
        bytes: [u8; INLINE],
    },
    Copied(HeapBytes),
    /// There was no memory to keep it. Its receive reports that.
    Lost {
        len: usize,
    },
    Other(Box<OtherArrival>),
}

pub(super) enum OtherArrival {
    Long {
        key: AssemblyKey,
        len: usize,
    },
    Sync {
        link: LinkId,
        send: u64,
        message: Arrival,
    },
    Offer {
        link: LinkId,
        offer: Offer,
    },
}

impl Arrival {
    #[inline(always)]
    fn copy_of(data: Span<'_>) -> Self {
        if data.len() <= INLINE {
            let mut bytes = [0; INLINE];
            SpanMut::from(&mut bytes[..]).copy_from(data);
            return Self::Inline {
                len: data.len() as u8,
                bytes,
            };
        }
        HeapBytes::copy_of(data).map_or(Self::Lost { len: data.len() }, Self::Copied)
    }

    /// Its bytes, if receiving it is only a copy.
    #[inline(always)]
    fn bytes(&self) -> Option<Span<'_>> {
        match self {
            Self::Inline { len, bytes } => Some(Span::from(&bytes[..]).take(usize::from(*len))),
            Self::Copied(bytes) => Some(bytes.span()),
            Self::Lost { .. } | Self::Other(_) => None,
        }
    }

    /// How many of its bytes are here, or on their way.
    #[inline(always)]
    pub(super) fn stored_len(&self) -> usize {
        match self {
            Self::Lost { .. } => 0,
            Self::Other(other) if matches!(**other, OtherArrival::Offer { .. }) => 0,
            _ => self.len(),
        }
    }

    #[inline]
    fn len(&self) -> usize {
        match self {
            Self::Inline { len, .. } => usize::from(*len),
            Self::Copied(bytes) => bytes.span().len(),
            Self::Lost { len } => *len,
            Self::Other(other) => match &**other {
                OtherArrival::Long { len, .. } => *len,
                OtherArrival::Sync { message, .. } => message.len(),
                OtherArrival::Offer { offer, .. } => offer.len,
            },
        }
    }
}

impl From<OtherArrival> for Arrival {
    fn from(other: OtherArrival) -> Self {
        Self::Other(Box::new(other))
    }
}

/// A message that a probe has taken out of matching. It has to be received on the same worker.
pub struct Message {
    tag: u64,
    arrival: Arrival,
}

impl Message {
    /// The sender's tag and the length.
    pub fn envelope(&self) -> (u64, usize) {
        (self.tag, self.arrival.len())
    }
}

impl Inbox {
    #[inline(always)]
    fn take_posted(&mut self, tag: u64, len: usize) -> Option<Receive> {
        self.posted
            .take(tag)
            .inspect(|receive| receive.completion.set_info(tag, len))
    }

    #[inline(always)]
    fn keep(&mut self, link: LinkId, tag: u64, arrival: Arrival) {
        if self.may_keep(link) {
            self.add_to_backlog(link, arrival.stored_len());
            self.unexpected.push(tag, arrival);
        }
    }

    #[inline(never)]
    pub(super) fn on_tag(&mut self, link: LinkId, tag: u64, data: Span<'_>) {
        match self.take_posted(tag, data.len()) {
            Some(receive) => receive.fill(data, &mut self.events),
            None => self.keep(link, tag, Arrival::copy_of(data)),
        }
    }

    pub(super) fn on_long_tag(
        &mut self,
        link: LinkId,
        tag: u64,
        len: usize,
        first: Span<'_>,
    ) -> Result<(), Violation> {
        let destination = match self.take_posted(tag, len) {
            Some(receive) => Destination::Receive(receive, Ok(()), None),
            None if !self.may_keep(link) => return Ok(()),
            None => {
                let key = self.assemblies.insert(Assembly {
                    bytes: HeapBytes::new(len),
                    arriving_on: Some(link),
                    taker: None,
                });
                self.add_to_backlog(link, len);
                self.unexpected
                    .push(tag, OtherArrival::Long { key, len }.into());
                Destination::Assembly(key)
            }
        };
        self.start_body(link, destination, len, first)
    }

    pub(super) fn on_sync_tag(&mut self, link: LinkId, tag: u64, send: u64, data: Span<'_>) {
        match self.take_posted(tag, data.len()) {
            Some(receive) => {
                self.reply(link, ack(send, Ok(()), 0));
                receive.fill(data, &mut self.events);
            }
            None => self.keep(
                link,
                tag,
                OtherArrival::Sync {
                    link,
                    send,
                    message: Arrival::copy_of(data),
                }
                .into(),
            ),
        }
    }

    pub(super) fn on_tag_offer(&mut self, link: LinkId, tag: u64, offer: Offer) {
        match self.take_posted(tag, offer.len) {
            Some(receive) => self.accept_offer(link, offer, receive),
            None => self.keep(link, tag, OtherArrival::Offer { link, offer }.into()),
        }
    }

    #[inline(always)]
    fn deliver(&mut self, tag: u64, arrival: Arrival, receive: Receive) {
        let Some(data) = arrival.bytes() else {
            return self.deliver_other(tag, arrival, receive);
        };
        receive.completion.set_info(tag, data.len());
        receive.fill(data, &mut self.events);
    }

    #[inline(never)]
    fn deliver_other(&mut self, tag: u64, arrival: Arrival, receive: Receive) {
        receive.completion.set_info(tag, arrival.len());
        let Arrival::Other(other) = arrival else {
            return receive.end(Err(Error::NoMemory), &mut self.events);
        };
        match *other {
            OtherArrival::Long { key, .. } => self.deliver_assembly(key, receive),
            OtherArrival::Sync {
                link,
                send,
                message,
            } => {
                self.reply(link, ack(send, Ok(()), 0));
                self.deliver(tag, message, receive);
            }
            OtherArrival::Offer { link, offer } => self.accept_offer(link, offer, receive),
        }
    }

    pub(super) fn end_assembly(&mut self, key: AssemblyKey, ending: Result) {
        let assembly = &mut self.assemblies[key];
        assembly.arriving_on = None;
        if let Err(error) = ending {
            assembly.bytes = Err(error);
        }
        if let Some(receive) = assembly.taker.take() {
            self.deliver_assembly(key, receive);
        }
    }

    /// Hands over what has arrived, and sends the rest straight to the receive.
    fn deliver_assembly(&mut self, key: AssemblyKey, mut receive: Receive) {
        // What has arrived may end in the middle of a number, which MPICH's datatypes cannot take.
        let must_wait = |assembly: &&mut Assembly| {
            assembly.arriving_on.is_some() && receive.sink.borrowed().is_none()
        };
        if let Some(assembly) = self.assemblies.get_mut(key).filter(must_wait) {
            assembly.taker = Some(receive);
            return;
        }
        let Some(Assembly {
            bytes, arriving_on, ..
        }) = self.assemblies.remove(key)
        else {
            return receive.end(Err(Error::InvalidParam), &mut self.events);
        };
        let body = arriving_on.and_then(|link| self.bodies.get_mut(link));
        let left = body.as_ref().map_or(0, |body| body.left);
        let result = bytes.and_then(|bytes| {
            receive
                .sink
                .write(bytes.span().take(bytes.span().len() - left))
        });
        match body {
            Some(body) => body.destination = Destination::Receive(receive, result, None),
            None => receive.end(result, &mut self.events),
        }
    }
}

impl Engine {
    #[inline(always)]
    pub(crate) fn send_tag_at_once(
        &mut self,
        endpoint: EndpointKey,
        tag: u64,
        data: Span<'_>,
        operation: Operation,
        urgency: Urgency,
    ) -> Result<Attempt> {
        let path = self.path(endpoint)?;
        if !path.is_eager(operation, data.len()) {
            return Ok(Attempt::NotSent);
        }
        Ok(self.send_at_once(path.link, Header::Tag { tag }, Span::EMPTY, data, urgency))
    }

    pub(crate) fn send_tag(
        &mut self,
        endpoint: EndpointKey,
        tag: u64,
        source: Source,
        operation: Operation,
        completion: Completion,
    ) -> Result {
        completion.set_info(tag, 0);
        let (path, len) = (self.path(endpoint)?, source.remaining());
        if !path.is_eager(operation, len) {
            self.offer_tag(path.link, endpoint, tag, source, completion);
            return Ok(());
        }
        let whole = Header::Tag { tag };
        let header = if len <= MAX_MESSAGE - whole.packed_len() {
            whole
        } else {
            Header::TagLong { tag, len }
        };
        self.send(
            path.link,
            Outgoing::new(header, source, endpoint, Done::Request(completion)),
        );
        Ok(())
    }

    /// A send that ends only when it has been matched, as a rendezvous does by nature.
    pub(crate) fn send_tag_sync(
        &mut self,
        endpoint: EndpointKey,
        tag: u64,
        source: Source,
        completion: Completion,
    ) -> Result {
        completion.set_info(tag, 0);
        let path = self.path(endpoint)?;
        let link = path.link;
        if let Some(data) = source
            .borrowed()
            .filter(|data| path.is_eager(Operation::Tagged, data.len()))
        {
            let key = self.awaiting.insert(Awaiting {
                link,
                owner: endpoint,
                done: Done::Nobody,
                what: Awaited::Match,
            });
            let header = Header::TagSync {
                tag,
                send: id_of(key),
            };
            if !matches!(
                self.send_at_once(link, header, Span::EMPTY, data, Urgency::Now),
                Attempt::NotSent
            ) {
                self.awaiting[key].done = Done::Request(completion);
                return Ok(());
            }
            self.awaiting.remove(key);
        }
        self.offer_tag(link, endpoint, tag, source, completion);
        Ok(())
    }

    fn offer_tag(
        &mut self,
        link: LinkId,
        endpoint: EndpointKey,
        tag: u64,
        source: Source,
        completion: Completion,
    ) {
        let offer = self.make_offer(link, endpoint, source, completion);
        self.send(
            link,
            Outgoing::new(
                Header::TagOffer { tag, offer },
                Source::EMPTY,
                endpoint,
                Done::Nobody,
            ),
        );
    }

    #[inline(always)]
    pub(crate) fn receive_tag(&mut self, tag: u64, mask: u64, sink: Sink, completion: Completion) {
        match self.inbox.unexpected.take(tag, mask) {
            Some((tag, arrival)) => {
                self.receive_message(Message { tag, arrival }, sink, completion)
            }
            None => self
                .inbox
                .posted
                .push(tag, mask, Receive::posted(tag, sink, completion)),
        }
    }

    /// Receives the oldest match if that is only a copy, and returns its tag and length.
    #[inline(always)]
    pub(crate) fn receive_tag_at_once(
        &mut self,
        tag: u64,
        mask: u64,
        buffer: SpanMut<'_>,
    ) -> Option<(u64, usize)> {
        let mut len = 0;
        let (tag, _) = self.inbox.unexpected.take_if(
            tag,
            mask,
            #[inline(always)]
            |arrival| {
                let data = arrival.bytes().filter(|data| data.len() <= buffer.len());
                data.map(|data| len = buffer.copy_from(data)).is_some()
            },
        )?;
        self.inbox.take_from_backlog(len);
        self.take_steps();
        Some((tag, len))
    }

    #[inline(always)]
    pub(crate) fn receive_message(&mut self, message: Message, sink: Sink, completion: Completion) {
        self.inbox.take_from_backlog(message.arrival.stored_len());
        self.inbox
            .deliver(message.tag, message.arrival, Receive { sink, completion });
        self.take_steps();
    }

    /// Whether a receive would end at once.
    pub(crate) fn has_whole_match(&mut self, tag: u64, mask: u64) -> bool {
        match self.inbox.unexpected.peek(tag, mask) {
            Some((_, Arrival::Other(other))) => match **other {
                OtherArrival::Long { key, .. } => self.inbox.assemblies[key].arriving_on.is_none(),
                OtherArrival::Offer { .. } => false,
                OtherArrival::Sync { .. } => true,
            },
            found => found.is_some(),
        }
    }

    pub(crate) fn probe(&mut self, tag: u64, mask: u64) -> Option<(u64, usize)> {
        self.inbox
            .unexpected
            .peek(tag, mask)
            .map(|(tag, arrival)| (tag, arrival.len()))
    }

    pub(crate) fn take_message(&mut self, tag: u64, mask: u64) -> Option<Message> {
        self.inbox
            .unexpected
            .take(tag, mask)
            .map(|(tag, arrival)| Message { tag, arrival })
    }
}
