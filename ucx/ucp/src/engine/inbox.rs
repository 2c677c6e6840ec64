//! Receiving: what each message means, and where the body that follows it goes.

use std::collections::VecDeque;
use std::hash::RandomState;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slotmap::{DenseSlotMap, SlotMap};
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::status::result_of;
use ucx_ucs::{Error, Result};
use ucx_uct::{Address, Caller, LinkId, LinkMap, ListenerId, Loss, Receiver, WorkerId};

use super::active::{ActiveMessage, Spares};
use super::events::{ConnectionEvent, Events};
use super::outbox::Outgoing;
use super::pairing::Directory;
use super::stream::Streams;
use super::tagged::{Arrival, Assembly, AssemblyKey};
use super::throttle::Backlog;
use super::{EndpointKey, Step, ack, key_of};
use crate::context::Context;
use crate::datatype::Sink;
use crate::matching::{Posted, Unexpected};
use crate::memory::{Readings, Regions};
use crate::request::Completion;
use crate::wire::{AM_KIND, Header, MAX_EAGER, Offer, Party, STREAM_KIND, TAG_KIND, Target};

slotmap::new_key_type! {
    pub(super) struct FetchKey;
}

/// A place for data, and the request that waits for it.
pub(super) struct Receive {
    pub(super) sink: Sink,
    pub(super) completion: Completion,
}

impl Receive {
    /// Records the tag in the request, which is how cancelling finds the receive again.
    #[inline(always)]
    pub(super) fn posted(tag: u64, sink: Sink, completion: Completion) -> Self {
        completion.set_info(tag, 0);
        Self { sink, completion }
    }

    /// Gives the buffer back, and only then says so.
    #[inline(always)]
    pub(super) fn end(self, result: Result, events: &mut Events) {
        let delivered = self.sink.close();
        events.complete(self.completion, delivered.and(result));
    }

    /// Ends with `data` as the whole message.
    #[inline(always)]
    pub(super) fn fill(mut self, data: Span<'_>, events: &mut Events) {
        let result = self.sink.write(data);
        self.end(result, events);
    }
}

/// Why data was asked for.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    /// The peer offered it. It may be read directly until that has been tried.
    Offer {
        offer: Offer,
        is_reading: bool,
        /// How many bytes have come in stripes.
        striped: usize,
    },
    /// This endpoint gets it, or fetches it atomically.
    Remote(EndpointKey),
}

/// A receive that waits for the peer's answer, or for a direct read.
pub(super) struct Fetch {
    pub(super) link: LinkId,
    pub(super) receive: Receive,
    pub(super) purpose: Purpose,
}

pub(super) enum Destination {
    /// The result so far, and the endpoint that asked for the data, if any.
    Receive(Receive, Result, Option<EndpointKey>),
    /// A tagged message that no receive has matched.
    Assembly(AssemblyKey),
    Active(Box<ActiveMessage>),
    Region(Target),
    /// A region on a GPU, and the bytes for it that have yet to be handed to the driver.
    Gpu(Target, Vec<u8>),
    Stream(Party),
    /// The `len` bytes before the offset `end` in the buffer of a fetch.
    Stripe {
        fetch: FetchKey,
        end: usize,
        len: usize,
    },
    Discard,
}

/// The body that is arriving on a link.
pub(super) struct Body {
    pub(super) left: usize,
    pub(super) destination: Destination,
}

pub(super) struct Inbox {
    pub(super) posted: Posted<Receive>,
    pub(super) unexpected: Unexpected<Arrival>,
    pub(super) backlog: Backlog,
    pub(super) events: Events,
    pub(super) steps: VecDeque<(LinkId, Step)>,
    pub(super) bodies: LinkMap<Body>,
    pub(super) assemblies: SlotMap<AssemblyKey, Assembly>,
    /// Dense, because every flush looks through it.
    pub(super) fetches: DenseSlotMap<FetchKey, Fetch>,
    /// The fetches whose data a GPU is copying from another process.
    pub(super) copies: Vec<FetchKey>,
    pub(super) regions: Arc<Regions>,
    /// Each peer's long gets that are being answered.
    pub(super) readings: LinkMap<Readings>,
    pub(super) directory: Directory,
    pub(super) streams: Streams,
    pub(super) pass_maker: RandomState,
    /// The first write by each peer that was refused since its last flush.
    pub(super) refused_writes: LinkMap<Error>,
    /// The first failure of each endpoint's that no request has reported.
    pub(super) unreported: FxHashMap<EndpointKey, Error>,
    /// The links that have broken the protocol or lost a message, and are about to be closed.
    rejected: Vec<LinkId>,
    pub(super) spare_messages: Spares,
}

/// The peer has sent something that no correct peer sends.
pub(super) struct Violation;

const MALFORMED: &str = "a peer has sent a malformed message";

impl Inbox {
    pub(super) fn new(context: &Context, am_alignment: usize) -> Self {
        Self {
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            events: Events::default(),
            steps: VecDeque::new(),
            bodies: LinkMap::default(),
            assemblies: SlotMap::with_key(),
            fetches: DenseSlotMap::with_key(),
            copies: Vec::new(),
            regions: Arc::clone(&context.regions),
            readings: LinkMap::default(),
            backlog: Backlog::new(context.config.unexpected_limit.or(256 << 20)),
            directory: Directory::default(),
            streams: Streams::default(),
            pass_maker: RandomState::new(),
            refused_writes: LinkMap::default(),
            unreported: FxHashMap::default(),
            rejected: Vec::new(),
            spare_messages: Spares::new(am_alignment),
        }
    }

    pub(super) fn reply(&mut self, link: LinkId, header: Header) {
        self.steps
            .push_back((link, Step::Send(Outgoing::control(header))));
    }

    /// The kinds that carry short messages get a copy of the code each, with no jump table in it.
    #[inline(always)]
    fn handle(&mut self, link: LinkId, kind: u8, data: Span<'_>) -> Result<(), Violation> {
        match kind {
            AM_KIND => self.handle_only::<AM_KIND>(link, data),
            STREAM_KIND => self.handle_only::<STREAM_KIND>(link, data),
            _ => self.handle_any(link, kind, data),
        }
    }

    #[inline(never)]
    fn handle_only<const KIND: u8>(
        &mut self,
        link: LinkId,
        data: Span<'_>,
    ) -> Result<(), Violation> {
        self.interpret(link, KIND, data)
    }

    #[inline(never)]
    fn handle_any(&mut self, link: LinkId, kind: u8, data: Span<'_>) -> Result<(), Violation> {
        self.interpret(link, kind, data)
    }

    #[inline(always)]
    fn interpret(&mut self, link: LinkId, kind: u8, mut data: Span<'_>) -> Result<(), Violation> {
        let header = Header::unpack(kind, &mut data).ok_or(Violation)?;
        let is_in_place = self.bodies.get(link).is_some() == matches!(header, Header::Piece {});
        if !is_in_place || self.rejected.contains(&link) {
            return Err(Violation);
        }
        match header {
            Header::TagLong { len, .. } | Header::Am { len, .. } if len > MAX_EAGER => {
                return Err(Violation);
            }
            Header::Tag { tag } => self.on_tag(link, tag, data),
            Header::TagLong { tag, len } => return self.on_long_tag(link, tag, len, data),
            Header::TagSync { tag, send } => self.on_sync_tag(link, tag, send, data),
            Header::TagOffer { tag, offer } => self.on_tag_offer(link, tag, offer),
            Header::Am { envelope, len } => return self.on_active(link, envelope, len, data),
            Header::AmOffer { envelope, offer } => {
                return self.on_active_offer(link, envelope, offer, data);
            }
            Header::Ack { send, status, read } => self.steps.push_back((
                link,
                Step::Acked {
                    send,
                    result: result_of(status),
                    read,
                },
            )),
            Header::Pull { send, fetch, pass } => self
                .steps
                .push_back((link, Step::Pulled { send, fetch, pass })),
            Header::Data { fetch, len } => return self.on_data(link, fetch, len, data),
            Header::Refuse { fetch, status } => {
                self.on_refusal(link, fetch, result_of(status).err().ok_or(Violation)?)
            }
            Header::Piece {} => return self.continue_body(link, data),
            Header::Put { target, len } => return self.on_put(link, target, len, data),
            Header::Get { target, len, fetch } => self.on_get(link, target, len, fetch),
            Header::Atomic {
                target,
                op,
                width,
                operand,
                compare,
                fetch,
            } => self.on_atomic(link, target, (op, width), (operand, compare), fetch),
            Header::Fetched { fetch, value } => self.on_fetched(link, fetch, value),
            Header::Flush { send } => self.on_flush(link, send),
            Header::Stripe {
                fetch,
                pass,
                offset,
                len,
            } => return self.on_stripe(link, (fetch, pass), (offset, len), data),
            Header::Stream { to, len } => return self.on_stream(link, to, len, data),
            Header::Cancel { tag, send } => self.on_cancel(link, tag, send),
            Header::Throttle { stream, is_on } => self
                .steps
                .push_back((link, Step::Throttle(stream, is_on != 0))),
            Header::Borrow { send, fetch } => {
                self.steps.push_back((link, Step::Borrowed { send, fetch }))
            }
            Header::Lend { fetch } => return self.on_lend(link, fetch, data),
            Header::Return { send, fetch } => {
                self.steps.push_back((link, Step::Returned { send, fetch }))
            }
            Header::Intact { fetch } => self.on_intact(link, fetch),
            Header::Fence {} => self.on_fence(link),
            Header::Goodbye { to } => self.steps.push_back((link, Step::Goodbye(to))),
        }
        Ok(())
    }

    #[cold]
    pub(super) fn reject(&mut self, link: LinkId, why: &str) {
        if self.rejected.contains(&link) {
            return;
        }
        self.rejected.push(link);
        self.end_body(link, Err(Error::ConnectionReset));
        tracing::error!("{why}; closing the connection");
        self.steps.push_back((link, Step::Abort));
    }

    /// Takes out the fetch that `link` names, unless it is gone or being read directly.
    pub(super) fn take_fetch(&mut self, link: LinkId, id: u64) -> Option<Fetch> {
        let fetch = self.fetches.get(key_of(id))?;
        let is_reading = matches!(
            fetch.purpose,
            Purpose::Offer {
                is_reading: true,
                ..
            }
        );
        (fetch.link == link && !is_reading)
            .then(|| self.fetches.remove(key_of(id)))
            .flatten()
    }

    fn on_data(
        &mut self,
        link: LinkId,
        fetch: u64,
        len: usize,
        data: Span<'_>,
    ) -> Result<(), Violation> {
        let destination = match self.take_fetch(link, fetch) {
            Some(Fetch {
                receive, purpose, ..
            }) => {
                let (expected, owner) = match purpose {
                    Purpose::Remote(owner) => (receive.sink.room(), Some(owner)),
                    Purpose::Offer { offer, .. } => (offer.len, None),
                };
                Destination::Receive(
                    receive,
                    if len == expected {
                        Ok(())
                    } else {
                        Err(Error::Io)
                    },
                    owner,
                )
            }
            None => Destination::Discard,
        };
        self.start_body(link, destination, len, data)
    }

    fn on_refusal(&mut self, link: LinkId, fetch: u64, error: Error) {
        let Some(Fetch {
            receive, purpose, ..
        }) = self.take_fetch(link, fetch)
        else {
            return;
        };
        match purpose {
            Purpose::Remote(owner) if receive.completion.is_unwatched() => {
                self.unreported.entry(owner).or_insert(error);
            }
            Purpose::Remote(_) => {}
            // The sender of stripes waits for this.
            Purpose::Offer { offer, .. } => self.reply(link, ack(offer.send, Err(error), 0)),
        }
        receive.end(Err(error), &mut self.events);
    }

    /// Directs the next `len` bytes of the link, of which `first` came with their header.
    pub(super) fn start_body(
        &mut self,
        link: LinkId,
        destination: Destination,
        len: usize,
        first: Span<'_>,
    ) -> Result<(), Violation> {
        self.bodies.insert(
            link,
            Body {
                left: len,
                destination,
            },
        );
        self.continue_body(link, first)
    }

    fn continue_body(&mut self, link: LinkId, data: Span<'_>) -> Result<(), Violation> {
        let body = self
            .bodies
            .get_mut(link)
            .filter(|body| data.len() <= body.left)
            .ok_or(Violation)?;
        match &mut body.destination {
            Destination::Receive(receive, result @ Ok(()), _) => *result = receive.sink.write(data),
            Destination::Receive(..) | Destination::Discard => {}
            Destination::Assembly(key) => {
                self.assemblies[*key].tail(body.left).copy_from(data);
            }
            Destination::Active(message) => {
                message.tail(body.left).copy_from(data);
            }
            Destination::Region(target) => {
                let here = *target;
                target.address = target.address.wrapping_add(data.len() as u64);
                self.write_region(link, here, data);
            }
            Destination::Gpu(..) => self.batch_for_gpu(link, data),
            Destination::Stream(to) => {
                if let Some(stream) = self.directory.stream(*to) {
                    stream.take_in(data, &mut self.events);
                }
            }
            Destination::Stripe { .. } => {
                self.bulk_target(link).map(|room| room.copy_from(data));
            }
        }
        self.advance_body(link, data.len());
        Ok(())
    }

    fn advance_body(&mut self, link: LinkId, len: usize) {
        let Some(body) = self.bodies.get_mut(link) else {
            return;
        };
        body.left -= len;
        if body.left == 0 {
            self.end_body(link, Ok(()));
        }
    }

    /// Ends the link's body: whole, or cut short by an error.
    fn end_body(&mut self, link: LinkId, ending: Result) {
        match self.bodies.remove(link).map(|body| body.destination) {
            Some(Destination::Receive(receive, result, _)) => {
                receive.end(result.and(ending), &mut self.events)
            }
            Some(Destination::Assembly(key)) => self.end_assembly(key, ending),
            Some(Destination::Active(message)) if ending.is_ok() => {
                self.events.push_active(message)
            }
            Some(Destination::Stream(to)) => self.end_stream_send(link, to, Span::EMPTY),
            Some(Destination::Stripe { fetch, len, .. }) => self.end_stripe(fetch, len, ending),
            _ => {}
        }
    }
}

impl Receiver for Inbox {
    #[inline(always)]
    fn on_message(&mut self, link: LinkId, kind: u8, data: Span<'_>) {
        let mut payload = data;
        // Nothing more may be taken from a rejected link, which only the general code looks for.
        let is_sound = self.rejected.is_empty();
        if let Some(Header::Tag { tag }) = (kind == TAG_KIND && is_sound)
            .then(|| Header::unpack(TAG_KIND, &mut payload))
            .flatten()
        {
            if !self.deliver_directly(tag, payload) {
                self.on_tag(link, tag, payload);
            }
        } else if !(kind == AM_KIND && is_sound && self.take_active_directly(link, data))
            && self.handle(link, kind, data).is_err()
        {
            self.reject(link, MALFORMED);
        }
    }

    #[inline(never)]
    fn on_bulk(&mut self, link: LinkId, data: Span<'_>) {
        if self.continue_body(link, data).is_err() {
            self.reject(link, MALFORMED);
        }
    }

    fn bulk_target(&mut self, link: LinkId) -> Option<SpanMut<'_>> {
        let body = self.bodies.get_mut(link)?;
        match &mut body.destination {
            Destination::Receive(receive, Ok(()), _) => {
                receive.sink.borrowed().map(|buffer| buffer.take(body.left))
            }
            Destination::Assembly(key) => Some(self.assemblies[*key].tail(body.left)),
            Destination::Active(message) => Some(message.tail(body.left)),
            Destination::Stream(to) => Some(self.directory.stream(*to)?.target()?.take(body.left)),
            Destination::Stripe { fetch, end, .. } => Some(
                self.fetches
                    .get(*fetch)?
                    .stripe_room()?
                    .take(*end)
                    .skip(*end - body.left),
            ),
            _ => None,
        }
    }

    fn on_bulk_placed(&mut self, link: LinkId, len: usize) {
        match self.bodies.get_mut(link).map(|body| &mut body.destination) {
            Some(Destination::Receive(receive, ..)) => receive.sink.advance(len),
            Some(Destination::Stream(to)) => {
                if let Some(stream) = self.directory.stream(*to) {
                    stream.placed(len, &mut self.events);
                }
            }
            _ => {}
        }
        self.advance_body(link, len);
    }

    fn on_read(&mut self, link: LinkId, token: u64, succeeded: bool) {
        self.on_offer_read(link, key_of(token), succeeded);
    }

    fn on_accessed(&mut self, link: LinkId, token: u64, outcome: Result<u64>) {
        self.steps.push_back((link, Step::Accessed(token, outcome)));
    }

    fn on_loss(&mut self, link: LinkId, loss: Loss) {
        let step = Step::Lost(Box::new(loss), self.bodies.get(link).is_some());
        self.steps.push_back((link, step));
    }

    fn on_link_down(&mut self, link: LinkId, lost: Option<WorkerId>, error: Error) {
        // Now, because a new link may take this one's place before the step is taken.
        self.end_body(link, Err(error));
        self.refused_writes.remove(link);

        self.readings.remove(link);
        self.rejected.retain(|&other| other != link);
        self.steps.push_back((link, Step::Down(lost, error)));
    }

    fn on_caller(&mut self, listener: ListenerId, caller: Caller) {
        self.events
            .push(ConnectionEvent::Called(listener, Box::new(caller)));
    }

    fn on_link_moved(&mut self, from: LinkId, to: LinkId, peer: Address) {
        self.steps
            .push_back((from, Step::Moved(to, Box::new(peer))));
    }
}
