//! Sending: straight to the link when it has room, and otherwise through its queue.
//!
//! Each link sends one thing at a time, in order. That alone gives tag ordering, fences, and the
//! rule that a body follows its header.

use std::collections::VecDeque;

use slotmap::Key;
use ucx_ucs::span::Span;
use ucx_ucs::{Error, Result};
use ucx_uct::{LinkId, LinkMap, MAX_MESSAGE, Mark, Network, Sent, Urgency};

use super::group::GroupKey;
use super::{EndpointKey, Engine};
use crate::datatype::Source;
use crate::request::Completion;
use crate::wire::Header;

/// The most that a datatype packs into one piece.
const PIECE: usize = 16 * 1024;
/// One call sends about this much on a link at most, so that others get their turn.
const BYTES_PER_TURN: usize = 4 << 20;

/// Who learns that something is over.
#[derive(Default)]
pub(crate) enum Done {
    #[default]
    Nobody,
    Request(Completion),
    Group(GroupKey),
    /// The flush of an endpoint, or with the null key, of the worker.
    Flush(EndpointKey, Completion),
    /// The flush of an endpoint that is then forgotten.
    Close(EndpointKey, Completion),
    /// A flush of the engine's own.
    Probe(LinkId),
}

/// A message and its data, or with no header, just a place in the queue.
pub(super) struct Outgoing {
    /// Nothing once it has been sent.
    pub(super) header: Option<Header>,
    /// Bytes that go between the header and the data.
    pub(super) preamble: Box<[u8]>,
    pub(super) source: Source,
    pub(super) owner: EndpointKey,
    pub(super) done: Done,
    /// How soon it has to leave, if it is one message.
    pub(super) urgency: Urgency,
}

impl Outgoing {
    /// A message that no endpoint or request waits for.
    pub(super) fn control(header: Header) -> Self {
        Self::new(header, Source::EMPTY, EndpointKey::null(), Done::Nobody)
    }

    pub(super) fn new(header: Header, source: Source, owner: EndpointKey, done: Done) -> Self {
        // Only a request can make the application come back for a held message.
        let urgency = match done {
            Done::Request(_) => Urgency::Burst,
            _ => Urgency::Now,
        };
        Self {
            header: Some(header),
            preamble: Box::default(),
            source,
            owner,
            done,
            urgency,
        }
    }

    /// Sends as much as the link takes. `NoRoom` means that something is left.
    fn transmit(&mut self, network: &mut Network, link: LinkId, turn: &mut usize) -> Result<Sent> {
        if let Some(header) = self.header {
            let fixed = header.packed_len() + self.preamble.len();
            let fits = self.source.remaining() <= MAX_MESSAGE - fixed;
            let (inline, urgency) = if fits {
                (self.source.remaining(), self.urgency)
            } else {
                (0, Urgency::MoreFollows)
            };
            let sent = network.send(link, header.kind(), fixed + inline, urgency, |mut room| {
                header.pack(&mut room);
                let room = room.skip(room.copy_from(Span::from(&*self.preamble)));
                fixed + if fits { self.source.pack_all(room) } else { 0 }
            });
            if sent == Sent::NoRoom {
                return Ok(sent);
            }
            self.header = None;
            *turn = turn.saturating_sub(fixed + inline);
            if fits {
                return if self.source.remaining() == 0 {
                    Ok(sent)
                } else {
                    Err(Error::InvalidParam)
                };
            }
        }
        while self.source.remaining() > 0 {
            let moved = if *turn == 0 {
                0
            } else {
                self.transmit_piece(network, link)?
            };
            if moved == 0 {
                return Ok(Sent::NoRoom);
            }
            *turn = turn.saturating_sub(moved);
        }
        Ok(network.flush(link))
    }

    fn transmit_piece(&mut self, network: &mut Network, link: LinkId) -> Result<usize> {
        if let Some(taken) = self.source.offer(|rest| network.send_bulk(link, rest)) {
            return Ok(taken);
        }
        let (most, mut packed) = (self.source.remaining().min(PIECE), 0);
        let sent = network.send(
            link,
            Header::Piece {}.kind(),
            most,
            Urgency::MoreFollows,
            |room| {
                packed = self.source.pack(room);
                packed
            },
        );
        if sent != Sent::NoRoom && packed == 0 {
            Err(Error::InvalidParam)
        } else {
            Ok(packed)
        }
    }
}

/// Something that the link has taken, and still holds in a buffer.
pub(super) struct Leaving {
    mark: Mark,
    pub(super) owner: EndpointKey,
    pub(super) done: Done,
}

/// The sending side of a link.
#[derive(Default)]
pub(super) struct Channel {
    pub(super) queue: VecDeque<Outgoing>,
    pub(super) leaving: VecDeque<Leaving>,
    is_listed: bool,
    pub(super) is_probing: bool,
    /// The peer wants tagged messages by rendezvous only.
    pub(super) is_throttled: bool,
    /// How many puts and atomics that get no answer were issued, and how many a flush has covered.
    pub(super) writes: u64,
    pub(super) flushed_writes: u64,
}

#[derive(Default)]
pub(super) struct Outbox {
    pub(super) channels: LinkMap<Channel>,
    /// The links that have something queued or leaving.
    busy: Vec<LinkId>,
}

impl Outbox {
    #[inline(always)]
    pub(super) fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    /// The link's channel, made on first use. Nothing if the link is gone.
    pub(super) fn channel(&mut self, network: &Network, link: LinkId) -> Option<&mut Channel> {
        if self.channels.get(link).is_none() {
            network.describe(link)?;
            self.channels.insert(link, Channel::default());
        }
        self.channels.get_mut(link)
    }

    /// Like [`channel`](Self::channel), for a caller that adds work to it.
    fn busy_channel(&mut self, network: &Network, link: LinkId) -> Option<&mut Channel> {
        if !std::mem::replace(&mut self.channel(network, link)?.is_listed, true) {
            self.busy.push(link);
        }
        self.channels.get_mut(link)
    }

    /// Takes the first message that satisfies `is_it` out of its queue.
    pub(super) fn take_queued(&mut self, is_it: impl Fn(&Outgoing) -> bool) -> Option<Outgoing> {
        self.busy.iter().find_map(|&link| {
            let queue = &mut self.channels.get_mut(link)?.queue;
            queue.remove(queue.iter().position(&is_it)?)
        })
    }

    #[inline(always)]
    fn is_clear(&self, link: LinkId) -> bool {
        !self.is_busy()
            || self
                .channels
                .get(link)
                .is_none_or(|channel| channel.queue.is_empty())
    }
}

/// How far a send got without a request.
#[derive(Clone, Copy)]
pub(crate) enum Attempt {
    Sent,
    /// It needs a request only to wait until the link has passed the mark.
    Buffered(LinkId, Mark),
    NotSent,
}

impl Engine {
    /// The fast path: one message, if nothing is queued before it and the link has room.
    #[inline(always)]
    pub(super) fn send_at_once(
        &mut self,
        link: LinkId,
        header: Header,
        preamble: Span<'_>,
        data: Span<'_>,
        urgency: Urgency,
    ) -> Attempt {
        let fixed = header.packed_len() + preamble.len();
        if data.len() > MAX_MESSAGE - fixed || !self.outbox.is_clear(link) {
            return Attempt::NotSent;
        }
        let len = fixed + data.len();
        let sent = self.network.send(
            link,
            header.kind(),
            len,
            urgency,
            #[inline(always)]
            |room| {
                header.pack_with(room, preamble, data);
                len
            },
        );
        match sent {
            Sent::Done => Attempt::Sent,
            Sent::Buffered(mark) => Attempt::Buffered(link, mark),
            Sent::NoRoom => Attempt::NotSent,
        }
    }

    /// Ends `completion` when a send that was attempted at once has left.
    pub(crate) fn follow(&mut self, attempt: Attempt, owner: EndpointKey, completion: Completion) {
        let done = Done::Request(completion);
        match attempt {
            Attempt::Buffered(link, mark) => {
                self.await_departure(link, Leaving { mark, owner, done })
            }
            Attempt::Sent | Attempt::NotSent => self.finish(done, Ok(())),
        }
    }

    /// The general path: any size and datatype, now or later.
    pub(super) fn send(&mut self, link: LinkId, mut outgoing: Outgoing) {
        if self.outbox.is_clear(link) {
            let sent = outgoing.transmit(&mut self.network, link, &mut { BYTES_PER_TURN });
            if sent != Ok(Sent::NoRoom) {
                return self.on_transmitted(link, outgoing, sent);
            }
        }
        match self.outbox.busy_channel(&self.network, link) {
            Some(channel) => channel.queue.push_back(outgoing),
            None => self.retire(outgoing, Err(Error::ConnectionReset)),
        }
    }

    fn on_transmitted(&mut self, link: LinkId, outgoing: Outgoing, sent: Result<Sent>) {
        match sent {
            Ok(Sent::Buffered(mark)) => self.await_departure(
                link,
                Leaving {
                    mark,
                    owner: outgoing.owner,
                    done: outgoing.done,
                },
            ),
            Ok(_) => self.retire(outgoing, Ok(())),
            Err(error) => {
                // The peer waits for bytes that will never come.
                tracing::error!(
                    "a GPU has failed, or a datatype's pack function yielded less than its packed_size; closing the connection"
                );
                self.network.abort(link);
                self.retire(outgoing, Err(error));
            }
        }
    }

    fn await_departure(&mut self, link: LinkId, leaving: Leaving) {
        match self.outbox.busy_channel(&self.network, link) {
            Some(channel) => channel.leaving.push_back(leaving),
            None => self.finish(leaving.done, Err(Error::ConnectionReset)),
        }
    }

    /// Gives the data back, and only then says so.
    pub(super) fn retire(&mut self, outgoing: Outgoing, result: Result) {
        drop(outgoing.source);
        self.finish(outgoing.done, result);
    }

    pub(super) fn finish(&mut self, done: Done, result: Result) {
        match done {
            Done::Nobody => {}
            Done::Request(completion) => self.inbox.events.complete(completion, result),
            Done::Group(key) => self.finish_share(key, result),
            Done::Flush(key, completion) => {
                let result = result.and(self.take_unreported(key));
                self.inbox.events.complete(completion, result);
            }
            Done::Close(key, completion) => {
                self.part(key, false);
                self.finish(Done::Flush(key, completion), result);
            }
            Done::Probe(link) => self.end_probe(link),
        }
    }

    /// Goes on with every busy link, and returns how much moved.
    #[inline(never)]
    pub(super) fn resume_sending(&mut self) -> usize {
        let mut work = 0;
        for index in (0..self.outbox.busy.len()).rev() {
            let link = self.outbox.busy[index];
            work += self.drain_queue(link) + self.collect_departed(link);
            match self.outbox.channels.get_mut(link) {
                Some(channel) if !channel.queue.is_empty() || !channel.leaving.is_empty() => {
                    continue;
                }
                Some(channel) => channel.is_listed = false,
                None => {}
            }
            self.outbox.busy.swap_remove(index);
        }
        work
    }

    fn drain_queue(&mut self, link: LinkId) -> usize {
        let (mut turn, mut finished) = (BYTES_PER_TURN, 0);
        while let Some(channel) = self.outbox.channels.get_mut(link).filter(|_| turn > 0) {
            let Some(front) = channel.queue.front_mut() else {
                break;
            };
            let sent = front.transmit(&mut self.network, link, &mut turn);
            let Some(outgoing) = (sent != Ok(Sent::NoRoom))
                .then(|| channel.queue.pop_front())
                .flatten()
            else {
                break;
            };
            self.on_transmitted(link, outgoing, sent);
            finished += 1;
        }
        finished.max(usize::from(turn < BYTES_PER_TURN))
    }

    #[inline(never)]
    pub(super) fn collect_all_departed(&mut self) -> usize {
        (0..self.outbox.busy.len())
            .map(|index| self.collect_departed(self.outbox.busy[index]))
            .sum()
    }

    pub(super) fn collect_departed(&mut self, link: LinkId) -> usize {
        let mut departed = 0;
        while let Some(channel) = self.outbox.channels.get_mut(link) {
            let has_left = channel
                .leaving
                .front()
                .is_some_and(|front| self.network.has_passed(link, front.mark));
            let Some(leaving) = has_left.then(|| channel.leaving.pop_front()).flatten() else {
                break;
            };
            self.finish(leaving.done, Ok(()));
            departed += 1;
        }
        departed
    }
}
