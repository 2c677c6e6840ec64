//! Active messages: data for a handler of the receiver's, with no receive posted.

use std::ffi::c_void;

use rustc_hash::FxHashMap;
use ucx_ucs::span::{HeapBytes, Span, SpanMut};
use ucx_ucs::{Error, Result};
use ucx_uct::{LinkId, Urgency};

use super::inbox::{Destination, Inbox, Receive, Violation};
use super::outbox::{Attempt, Done, Outgoing};
use super::{EndpointKey, Engine, Event, ack};
use crate::datatype::{Sink, Source};
use crate::request::Completion;
use crate::wire::{Envelope, Header, Offer, Party};

/// The longest header of an active message.
pub const MAX_AM_HEADER: usize = 8192;

/// How the data of an active message travels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// By its size.
    #[default]
    Automatic,
    /// With the header.
    Eager,
    /// When the receiver asks for it.
    Rendezvous,
}

/// Everything about an active message but its data.
#[derive(Clone, Copy, Debug)]
pub struct AmOptions<'a> {
    /// The number of the receiver's handler.
    pub handler: u16,
    /// Bytes that the handler always gets at once. They are copied before the call returns.
    pub header: Span<'a>,
    /// Whether the handler gets an endpoint to answer on.
    pub wants_reply: bool,
    /// How the data travels.
    pub protocol: Protocol,
}

/// The data of an active message, or the offer of it. Its address is the application's handle.
struct Content {
    link: LinkId,
    /// Never empty, so that its address is unique.
    storage: HeapBytes,
    /// Where the data starts, for the alignment that the worker asked for.
    start: usize,
    len: usize,
    offer: Option<Offer>,
}

impl Content {
    fn new(link: LinkId, len: usize, alignment: usize, offer: Option<Offer>) -> Result<Self> {
        let stored = if offer.is_some() { 0 } else { len };
        let storage = HeapBytes::new(stored.saturating_add(alignment))?;
        Ok(Self {
            link,
            start: storage.span().as_ptr().align_offset(alignment),
            storage,
            len,
            offer,
        })
    }

    fn data(&mut self) -> SpanMut<'_> {
        self.storage.span_mut().skip(self.start).take(self.len)
    }
}

/// An active message on its way to the handler.
pub(crate) struct ActiveMessage {
    pub(crate) handler: u16,
    pub(crate) reply_to: Option<Party>,
    header: Vec<u8>,
    content: Content,
}

impl ActiveMessage {
    pub(crate) fn link(&self) -> LinkId {
        self.content.link
    }

    /// Where the last `left` bytes go.
    pub(super) fn tail(&mut self, left: usize) -> SpanMut<'_> {
        let arrived = self.content.len - left;
        self.content.data().skip(arrived)
    }
}

/// What a handler sees of a message.
pub(crate) struct Loan {
    pub(crate) header: Vec<u8>,
    pub(crate) data: *mut c_void,
    pub(crate) len: usize,
    pub(crate) is_offer: bool,
    /// Tells this loan from a later one at the same address.
    serial: u64,
}

/// The messages that the application holds, by the address that it knows them by.
#[derive(Default)]
pub(super) struct Loans {
    held: FxHashMap<usize, (u64, Content)>,
    last_serial: u64,
}

impl Inbox {
    /// Splits off the application's header. Nothing if there is no memory for the data.
    fn open_envelope(
        &self,
        link: LinkId,
        envelope: Envelope,
        len: usize,
        offer: Option<Offer>,
        data: &mut Span<'_>,
    ) -> Result<Option<Box<ActiveMessage>>, Violation> {
        let header_len = usize::from(envelope.header_len);
        if header_len > data.len() {
            return Err(Violation);
        }
        let mut header = Vec::new();
        data.take(header_len).append_to(&mut header);
        *data = data.skip(header_len);

        let content = Content::new(link, len, self.am_alignment, offer).inspect_err(|_| {
            tracing::error!(
                "dropping an active message: no memory for its {len} bytes; send it by rendezvous"
            )
        });
        Ok(content.ok().map(|content| {
            Box::new(ActiveMessage {
                handler: envelope.handler,
                reply_to: envelope.reply_to,
                header,
                content,
            })
        }))
    }

    pub(super) fn on_active(
        &mut self,
        link: LinkId,
        envelope: Envelope,
        len: usize,
        mut data: Span<'_>,
    ) -> Result<(), Violation> {
        let message = self.open_envelope(link, envelope, len, None, &mut data)?;
        self.start_body(
            link,
            message.map_or(Destination::Discard, Destination::Active),
            len,
            data,
        )
    }

    pub(super) fn on_active_offer(
        &mut self,
        link: LinkId,
        envelope: Envelope,
        offer: Offer,
        mut data: Span<'_>,
    ) -> Result<(), Violation> {
        match self.open_envelope(link, envelope, offer.len, Some(offer), &mut data)? {
            Some(message) => self.events.push(Event::Active(message)),
            None => self.reply(link, ack(offer.send, Err(Error::NoMemory), 0)),
        }
        Ok(())
    }
}

impl Engine {
    /// The link, the envelope, and whether the data goes with it.
    fn plan_active(
        &mut self,
        endpoint: EndpointKey,
        options: &AmOptions<'_>,
        len: usize,
    ) -> Result<(LinkId, Envelope, bool)> {
        let header_len = options.header.len();
        if header_len > MAX_AM_HEADER {
            tracing::error!(
                "an active message header of {header_len} bytes is over the limit of {MAX_AM_HEADER}; send the rest as data"
            );
            return Err(Error::InvalidParam);
        }
        let path = self.path(endpoint)?;
        let reply_to = if options.wants_reply {
            Some(self.endpoints.state(endpoint)?.pair.partner)
        } else {
            None
        };
        let is_eager = match options.protocol {
            Protocol::Automatic => len < path.rendezvous_from.max(1),
            forced => forced == Protocol::Eager,
        };
        Ok((
            path.link,
            Envelope {
                handler: options.handler,
                header_len: header_len as u16,
                reply_to,
            },
            is_eager,
        ))
    }

    pub(crate) fn send_active_at_once(
        &mut self,
        endpoint: EndpointKey,
        options: &AmOptions<'_>,
        data: Span<'_>,
        urgency: Urgency,
    ) -> Result<Attempt> {
        let len = data.len();
        Ok(match self.plan_active(endpoint, options, len)? {
            (link, envelope, true) => self.send_at_once(
                link,
                Header::Am { envelope, len },
                options.header,
                data,
                urgency,
            ),
            _ => Attempt::NotSent,
        })
    }

    pub(crate) fn send_active(
        &mut self,
        endpoint: EndpointKey,
        options: &AmOptions<'_>,
        source: Source,
        completion: Completion,
    ) -> Result {
        let len = source.remaining();
        let (link, envelope, is_eager) = self.plan_active(endpoint, options, len)?;
        let mut outgoing = if is_eager {
            Outgoing::new(
                Header::Am { envelope, len },
                source,
                endpoint,
                Done::Request(completion),
            )
        } else {
            let offer = self.make_offer(link, endpoint, source, completion);
            Outgoing::new(
                Header::AmOffer { envelope, offer },
                Source::EMPTY,
                endpoint,
                Done::Nobody,
            )
        };
        let mut preamble = Vec::new();
        options.header.append_to(&mut preamble);
        outgoing.preamble = preamble.into();
        self.send(link, outgoing);
        Ok(())
    }

    /// Keeps a message's data until the application releases or receives it.
    pub(crate) fn lend(&mut self, message: ActiveMessage) -> Loan {
        let ActiveMessage {
            header,
            mut content,
            ..
        } = message;
        self.loans.last_serial += 1;
        let (data, serial) = (
            content.data().as_ptr().cast::<c_void>(),
            self.loans.last_serial,
        );
        let loan = Loan {
            header,
            data,
            len: content.len,
            is_offer: content.offer.is_some(),
            serial,
        };
        self.loans.held.insert(data.addr(), (serial, content));
        loan
    }

    /// Ends a loan after its handler, unless the handler has ended it already.
    pub(crate) fn reclaim(&mut self, loan: &Loan, verdict: Result) {
        if self
            .loans
            .held
            .get(&loan.data.addr())
            .is_some_and(|(serial, _)| *serial == loan.serial)
        {
            let _ = self.release_active(loan.data, verdict);
        }
    }

    fn take_loan(&mut self, data: *mut c_void) -> Result<Content> {
        self.loans
            .held
            .remove(&data.addr())
            .map(|(_, content)| content)
            .ok_or_else(|| {
                tracing::error!(
                    "{data:p} is not the data of an active message that this worker holds"
                );
                Error::InvalidParam
            })
    }

    /// Drops the data. The sender of an offer ends with `verdict`.
    pub(crate) fn release_active(&mut self, data: *mut c_void, verdict: Result) -> Result {
        let content = self.take_loan(data)?;
        if let Some(offer) = content.offer {
            self.send(content.link, Outgoing::control(ack(offer.send, verdict, 0)));
        }
        Ok(())
    }

    pub(crate) fn receive_active(
        &mut self,
        data: *mut c_void,
        sink: Sink,
        completion: Completion,
    ) -> Result {
        let Content {
            link,
            storage,
            start,
            len,
            offer,
        } = self.take_loan(data)?;
        completion.set_info(0, len);
        let receive = Receive { sink, completion };
        match offer {
            Some(offer) => self.inbox.accept_offer(link, offer, receive),
            None => receive.fill(storage.span().skip(start).take(len), &mut self.inbox.events),
        }
        self.take_steps();
        Ok(())
    }
}
