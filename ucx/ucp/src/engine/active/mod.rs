//! Active messages: data for a handler of the receiver's, with no receive posted.

mod loans;
mod message;

use ucx_ucs::span::Span;
use ucx_ucs::{Error, Result};
use ucx_uct::{LinkId, POLLED_PREFIX, Urgency};

pub(crate) use self::loans::Loan;
pub(super) use self::loans::Loans;
pub(crate) use self::message::ActiveMessage;
pub(super) use self::message::Spares;
use super::inbox::{Destination, Inbox, Violation};
use super::outbox::{Attempt, Done, Outgoing};
use super::{EndpointKey, Engine, ack};
use crate::datatype::Source;
use crate::request::Completion;
use crate::selection::Operation;
use crate::wire::{AM_KIND, Envelope, Header, MAX_EAGER, Offer};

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

#[cold]
fn report_loss(len: usize) {
    tracing::error!(
        "dropping an active message: no memory for its {len} bytes; send it by rendezvous"
    );
}

impl Inbox {
    /// Queues a message of one cache line with no call. False if it has done nothing.
    #[inline(always)]
    pub(super) fn take_active_directly(&mut self, link: LinkId, mut data: Span<'_>) -> bool {
        if data.len() > POLLED_PREFIX {
            return false;
        }
        let Some(Header::Am { envelope, len }) = Header::unpack(AM_KIND, &mut data) else {
            return false;
        };
        let header_len = usize::from(envelope.header_len);
        data.len().checked_sub(header_len) == Some(len)
            && self.events.try_push_active(
                #[inline(always)]
                || {
                    self.spare_messages.make_short(
                        link,
                        (envelope, data.take(header_len)),
                        data.skip(header_len),
                    )
                },
            )
    }

    /// Splits off the application's header. Nothing if there is no memory for the data.
    #[inline(always)]
    fn open_envelope(
        &mut self,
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
        let header = data.take(header_len);
        *data = data.skip(header_len);
        let message = self
            .spare_messages
            .make(link, (envelope, header), len, offer);
        Ok(message.inspect_err(|_| report_loss(len)).ok())
    }

    #[inline(always)]
    pub(super) fn on_active(
        &mut self,
        link: LinkId,
        envelope: Envelope,
        len: usize,
        mut data: Span<'_>,
    ) -> Result<(), Violation> {
        match self.open_envelope(link, envelope, len, None, &mut data)? {
            Some(mut message) if data.len() == len => {
                message.tail(len).copy_from(data);
                self.events.push_active(message);
                Ok(())
            }
            message => self.start_body(
                link,
                message.map_or(Destination::Discard, Destination::Active),
                len,
                data,
            ),
        }
    }

    pub(super) fn on_active_offer(
        &mut self,
        link: LinkId,
        envelope: Envelope,
        offer: Offer,
        mut data: Span<'_>,
    ) -> Result<(), Violation> {
        match self.open_envelope(link, envelope, offer.len, Some(offer), &mut data)? {
            Some(message) => self.events.push_active(message),
            None => self.reply(link, ack(offer.send, Err(Error::NoMemory), 0)),
        }
        Ok(())
    }
}

#[cold]
fn refuse_header(len: usize) -> Error {
    tracing::error!(
        "an active message header of {len} bytes is over the limit of {MAX_AM_HEADER}; send the rest as data"
    );
    Error::InvalidParam
}

#[cold]
fn refuse_eager(len: usize) -> Error {
    tracing::error!(
        "an eager active message of {len} bytes is over the limit of {MAX_EAGER}; send it by rendezvous"
    );
    Error::InvalidParam
}

impl Engine {
    /// The link, the envelope, and whether the data goes with it.
    #[inline(always)]
    fn plan_active(
        &mut self,
        endpoint: EndpointKey,
        options: &AmOptions<'_>,
        len: usize,
    ) -> Result<(LinkId, Envelope, bool)> {
        let header_len = options.header.len();
        if header_len > MAX_AM_HEADER {
            return Err(refuse_header(header_len));
        }
        let path = self.path(endpoint)?;
        let reply_to = if options.wants_reply {
            Some(self.endpoints.state(endpoint)?.pair.partner)
        } else {
            None
        };
        let is_eager = match options.protocol {
            Protocol::Automatic => len == 0 || path.is_eager(Operation::Active, len),
            Protocol::Eager if len > MAX_EAGER => return Err(refuse_eager(len)),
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

    #[inline(always)]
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
}
