//! Receiving: which protocol gets each message, and the body that follows it.
//!
//! The transports are borrowed by their poll meanwhile, so replies are only queued.

use ucx_ucs::codec::Message;
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result};
use ucx_uct::md::rma::PutBody;
use ucx_uct::{Address, CmReceiver, ConnRequest, LinkId, ListenerId, Loss, Receiver, WorkerId};

use super::protocols::{LinkEvent, Protocols};
use crate::proto::{
    AmDesc, AssemblyKey, ConnEvent, EpId, Event, Header, Incoming, MALFORMED, MAX_EAGER, Violation,
    kind,
};
use crate::rma::RmaBody;
use crate::rndv::{RndvBody, Stripe};
use crate::tag::TagBody;

enum Destination {
    Receive(Incoming),
    Assembly(AssemblyKey),
    Am(Box<AmDesc>),
    Stream(EpId),
    Stripe(Stripe),
    Put(PutBody),
    Get,
    Discard,
}

/// The body that is arriving on a link.
pub(super) struct Body {
    left: usize,
    to: Destination,
}

impl Protocols {
    /// The kinds that carry short messages get a copy of the code each, with no jump table in it.
    #[inline(never)]
    fn handle_only<const KIND: u8>(&mut self, link: LinkId, data: Span<'_>) {
        self.interpret(link, KIND, data)
            .unwrap_or_else(|why| self.reject(link, why));
    }

    #[inline(never)]
    fn handle_any(&mut self, link: LinkId, kind: u8, data: Span<'_>) {
        self.interpret(link, kind, data)
            .unwrap_or_else(|why| self.reject(link, why));
    }

    #[inline(always)]
    fn interpret(&mut self, link: LinkId, kind: u8, mut data: Span<'_>) -> Result<(), Violation> {
        let header = Header::get_fields(kind, &mut data).ok_or(MALFORMED)?;
        let is_in_place = self.bodies.get(link).is_some() == matches!(header, Header::Fragment {});
        if !is_in_place || self.rejected.contains(&link) {
            return Err(MALFORMED);
        }
        let Self {
            io,
            tag: tags,
            rndv,
            ..
        } = self;
        let (len, to) = match header {
            Header::TagLong { len, .. } | Header::Am { len, .. } if len > MAX_EAGER => {
                return Err(MALFORMED);
            }
            Header::Tag { tag } => return tags.on_eager(link, tag, data, io),
            Header::TagSync { tag, send } => return tags.on_sync((link, send), tag, data, io),
            Header::TagRts { tag, rts } => return tags.on_rts(link, tag, rts, rndv, io),
            Header::TagLong { tag, len } => match tags.on_long(link, tag, len, io)? {
                TagBody::Receive(incoming) => (len, Destination::Receive(incoming)),
                TagBody::Unexpected(key) => (len, Destination::Assembly(key)),
            },
            Header::Am { envelope, len } => {
                let mut desc = self.am.open(link, envelope, (len, None), &mut data)?;
                if data.len() == len {
                    desc.tail(len).copy_from(data);
                    io.events.queue.push_with(|| Event::Am(desc));
                    return Ok(());
                }
                (len, Destination::Am(desc))
            }
            Header::AmRts { envelope, rts } => {
                let desc = self
                    .am
                    .open(link, envelope, (rts.len, Some(rts)), &mut data)?;
                io.events.queue.push(Event::Am(desc));
                return Ok(());
            }
            Header::Stream { to, len } if data.len() == len => {
                if !self.stream.try_deliver(to, data, io) {
                    self.stream.write(to, data, &self.directory, io);
                    self.stream.end_send(link, to, &self.directory, io);
                }
                return Ok(());
            }
            Header::Stream { to, len } => (len, Destination::Stream(to)),
            Header::Fragment {} => return self.continue_body(link, data),
            Header::Rndv { msg } => match rndv.on_message(link, msg, data, io)? {
                Some((len, RndvBody::Receive(incoming))) => (len, Destination::Receive(incoming)),
                Some((len, RndvBody::Copy(key))) => (len, Destination::Assembly(key)),
                Some((len, RndvBody::Stripe(stripe))) => (len, Destination::Stripe(stripe)),
                Some((len, RndvBody::Discard)) => (len, Destination::Discard),
                None => return Ok(()),
            },
            Header::Rma { msg } => match self.rma.on_message(link, msg, data, io)? {
                Some((len, RmaBody::Put(body))) => (len, Destination::Put(body)),
                Some((len, RmaBody::Get)) => (len, Destination::Get),
                None => return Ok(()),
            },
            other => {
                self.on_control(link, other);
                return Ok(());
            }
        };
        self.bodies.insert(link, Body { left: len, to });
        self.continue_body(link, data)
    }

    #[cold]
    fn on_control(&mut self, link: LinkId, header: Header) {
        let io = &mut self.io;
        match header {
            Header::Cancel { tag, send }
                if self.tag.withdraw(tag, send, |it| it == link, io).is_some() =>
            {
                self.rndv
                    .decline(link, send, Some(Err(Error::Canceled)), io);
            }
            Header::Throttle { stream, is_on } => io.on_throttle(link, stream, is_on),
            Header::Disconnect { to } => self.defer(link, LinkEvent::Disconnect(to)),
            Header::Absent {} => self.defer(link, LinkEvent::Absent),
            Header::ReleaseEp { to } => self.queue_release(to),
            Header::Close { msg } => self.defer(link, LinkEvent::Close(msg)),
            _ => {}
        }
    }

    fn defer(&mut self, link: LinkId, event: LinkEvent) {
        self.link_events.push_back((link, event));
        self.io.is_busy = true;
    }

    #[cold]
    fn reject(&mut self, link: LinkId, Violation(why): Violation) {
        if !self.rejected.contains(&link) {
            self.rejected.push(link);
            self.end_body(link, Err(Error::ConnectionReset));
            tracing::error!("{why}; closing the connection");
            self.defer(link, LinkEvent::Rejected);
        }
    }

    fn continue_body(&mut self, link: LinkId, data: Span<'_>) -> Result<(), Violation> {
        let body = self
            .bodies
            .get_mut(link)
            .filter(|body| data.len() <= body.left)
            .ok_or(MALFORMED)?;
        match &mut body.to {
            Destination::Receive(incoming) => incoming.write(data),
            Destination::Assembly(key) => self.io.assemblies.write(*key, data),
            Destination::Stream(to) => self.stream.write(*to, data, &self.directory, &mut self.io),
            Destination::Put(put) => self.rma.write_put(link, put, data),
            Destination::Get => self
                .rma
                .incoming(link)
                .into_iter()
                .for_each(|it| it.write(data)),
            Destination::Am(_) | Destination::Stripe(_) | Destination::Discard => {
                self.bulk_target(link).map(|room| room.copy_from(data));
            }
        }
        self.advance_body(link, data.len());
        Ok(())
    }

    fn advance_body(&mut self, link: LinkId, len: usize) {
        if let Some(body) = self.bodies.get_mut(link) {
            body.left -= len;
            if body.left == 0 {
                self.end_body(link, Ok(()));
            }
        }
    }

    /// Ends the link's body: whole, or cut short by an error.
    fn end_body(&mut self, link: LinkId, ending: Result) {
        let io = &mut self.io;
        match self.bodies.remove(link).map(|body| body.to) {
            Some(Destination::Receive(incoming)) => incoming.end(ending, &mut io.events),
            Some(Destination::Assembly(key)) => io.assemblies.end(key, ending, &mut io.events),
            Some(Destination::Am(desc)) if ending.is_ok() => io.events.queue.push(Event::Am(desc)),
            Some(Destination::Stream(to)) => self.stream.end_send(link, to, &self.directory, io),
            Some(Destination::Stripe(stripe)) => self.rndv.end_stripe(stripe, ending, io),
            // The body began only because this reply was due.
            Some(Destination::Get) => _ = self.rma.on_reply(link, ending.map(|()| 0), io),
            _ => {}
        }
    }
}

impl Receiver for Protocols {
    #[inline(always)]
    fn on_message(&mut self, link: LinkId, kind: u8, data: Span<'_>) {
        // Nothing more may be taken from a rejected link, which only the general code looks for.
        let (is_sound, mut payload) = (self.rejected.is_empty(), data);
        let tagged =
            (kind == kind::TAG && is_sound).then(|| Header::get_fields(kind::TAG, &mut payload));
        if let Some(Some(Header::Tag { tag })) = tagged {
            if !self.tag.try_deliver(tag, payload, &mut self.io) {
                self.handle_only::<{ kind::TAG }>(link, data);
            }
            return;
        }
        match kind {
            kind::AM if is_sound && self.am.try_queue(link, data, &mut self.io) => {}
            kind::AM => self.handle_only::<{ kind::AM }>(link, data),
            kind::STREAM => self.handle_only::<{ kind::STREAM }>(link, data),
            kind::RMA => self.handle_only::<{ kind::RMA }>(link, data),
            _ => self.handle_any(link, kind, data),
        }
    }

    #[inline(never)]
    fn on_bulk(&mut self, link: LinkId, data: Span<'_>) {
        self.continue_body(link, data)
            .unwrap_or_else(|why| self.reject(link, why));
    }

    fn bulk_target(&mut self, link: LinkId) -> Option<SpanMut<'_>> {
        let Body { left, to } = self.bodies.get_mut(link)?;
        let room = match to {
            Destination::Receive(incoming) => incoming.target(),
            Destination::Assembly(key) => self.io.assemblies.target(*key),
            Destination::Am(desc) => Some(desc.tail(*left)),
            Destination::Stream(to) => self.stream.target(*to),
            Destination::Stripe(stripe) => self.rndv.stripe_target(stripe, *left),
            Destination::Get => self.rma.incoming(link)?.target(),
            Destination::Put(_) | Destination::Discard => None,
        };
        Some(room?.take(*left))
    }

    fn on_bulk_placed(&mut self, link: LinkId, len: usize) {
        match self.bodies.get_mut(link).map(|body| &mut body.to) {
            Some(Destination::Receive(incoming)) => incoming.placed(len),
            Some(Destination::Assembly(key)) => self.io.assemblies.placed(*key, len),
            Some(Destination::Stream(to)) => self.stream.placed(*to, len, &mut self.io),
            Some(Destination::Get) => self
                .rma
                .incoming(link)
                .into_iter()
                .for_each(|it| it.placed(len)),
            _ => {}
        }
        self.advance_body(link, len);
    }

    fn on_read(&mut self, _link: LinkId, token: u64, succeeded: bool) {
        self.rndv.on_read(token, succeeded, &mut self.io);
    }

    fn on_accessed(&mut self, link: LinkId, token: u64, outcome: Result<u64>) {
        self.defer(link, LinkEvent::HcaDone(token, outcome));
    }

    fn on_undelivered(&mut self, link: LinkId, lost: std::ops::Range<u64>) {
        self.undelivered = (!self.io.pending.is_only_control(link, lost)).then_some(link);
    }

    fn on_link_settled(&mut self, link: LinkId) {
        self.defer(link, LinkEvent::Settled);
    }

    fn on_tick(&mut self, now: std::time::Instant) {
        self.io.events.set_time(now);
    }

    fn on_timer(&mut self, link: LinkId) {
        self.defer(link, LinkEvent::Timer);
    }

    fn on_loss(&mut self, link: LinkId, loss: Loss) {
        self.defer(
            link,
            LinkEvent::Lost(Box::new(loss), self.bodies.get(link).is_some()),
        );
    }

    fn on_link_down(&mut self, link: LinkId, lost: Option<WorkerId>, error: Error) {
        // Now, because a new link may take this one's slot before the poll is over.
        self.end_body(link, Err(error));
        self.rejected.retain(|&other| other != link);
        let is_undelivered = self.undelivered.take() == Some(link);
        self.defer(link, LinkEvent::Down(lost, error, is_undelivered));
    }
}

impl CmReceiver for Protocols {
    fn on_conn_request(&mut self, listener: ListenerId, request: ConnRequest) {
        self.io
            .events
            .push(ConnEvent::Request(listener, Box::new(request)));
    }

    fn on_connected(&mut self, from: LinkId, to: LinkId, peer: Address) {
        self.defer(from, LinkEvent::Chosen(to, Box::new(peer)));
    }
}
