//! The pending queues: what each link has yet to send, or to confirm.

mod channel;

use std::collections::VecDeque;

use rustc_hash::FxHashSet;
use ucx_ucs::Error;
use ucx_uct::{LinkId, LinkMap, Mark, Sent, Urgency};

use self::channel::{BYTES_PER_TURN, Channel, Marked};
use super::outgoing::Stage;
use super::{Done, EpId, EpKey, Events, Links, Outgoing};

#[derive(Default)]
pub(crate) struct Pending {
    channels: LinkMap<Box<Channel>>,
    /// The queued entries and throttles of all links. With none, any short send may leave at once.
    obstacles: usize,
    /// An entry for a link within the host, while nothing else is queued anywhere. Most leave at their
    /// first try, and so never need their channel.
    lone: Option<(LinkId, Outgoing)>,
    /// The links whose queues have not been tried since they got an entry.
    ready: VecDeque<LinkId>,
    /// The links that were tried and have something left, in the order of their next try.
    waiting: VecDeque<LinkId>,
    /// The links that may need a flush.
    unflushed: FxHashSet<LinkId>,
}

impl Pending {
    /// About how many entries are queued.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.obstacles
    }

    /// Whether a message may go straight to the link.
    #[inline(always)]
    pub(crate) fn is_clear(&self, link: LinkId) -> bool {
        self.obstacles == 0 || !self.has_queued(link)
    }

    /// That, and nothing is throttled on it.
    #[inline(always)]
    pub(crate) fn is_unobstructed(&self, link: LinkId) -> bool {
        let is_free = |channel: &Channel| channel.queued() == 0 && channel.throttles.is_empty();
        self.obstacles == 0
            || !self.has_lone(link) && self.channels.get(link).is_none_or(|it| is_free(it))
    }

    #[inline(always)]
    fn has_lone(&self, link: LinkId) -> bool {
        self.lone.as_ref().is_some_and(|it| it.0 == link)
    }

    pub(crate) fn has_queued(&self, link: LinkId) -> bool {
        self.has_lone(link)
            || self
                .channels
                .get(link)
                .is_some_and(|channel| channel.queued() > 0)
    }

    pub(crate) fn queued_on(&self, link: LinkId) -> usize {
        usize::from(self.has_lone(link)) + self.channels.get(link).map_or(0, |it| it.queued())
    }

    /// Whether nothing is queued for the link, or waits in it.
    pub(crate) fn is_idle(&self, link: LinkId) -> bool {
        !self.has_lone(link)
            && self
                .channels
                .get(link)
                .is_none_or(|it| !it.is_blocked() && it.held.is_empty())
    }

    pub(crate) fn is_busy(&self) -> bool {
        !self.waiting.is_empty() || !self.ready.is_empty() || self.lone.is_some()
    }

    #[inline(always)]
    fn accept(&mut self, link: LinkId, owner: EpKey) -> &mut Channel {
        let channel = self.channels.get_or_default(link);
        channel.accept(owner);
        if !std::mem::replace(&mut channel.is_unflushed, true) {
            self.unflushed.insert(link);
        }
        channel
    }

    #[inline(always)]
    pub(super) fn push(&mut self, link: LinkId, outgoing: Outgoing) {
        self.obstacles += 1;
        if self.obstacles == 1 && !link.crosses_network() && outgoing.needs_no_channel() {
            self.lone = Some((link, outgoing));
        } else {
            self.enqueue_lone();
            self.enqueue(link, outgoing);
        }
    }

    #[inline(always)]
    fn enqueue_lone(&mut self) {
        if self.lone.is_some() {
            let (link, outgoing) = self.lone.take().expect("it was just seen");
            self.enqueue(link, outgoing);
        }
    }

    /// Returns whether it has left.
    #[inline(always)]
    pub(crate) fn send_lone(&mut self, net: &mut dyn Links, events: &mut Events) -> bool {
        let Some((link, outgoing)) = &mut self.lone else {
            return false;
        };
        let (link, mut turn) = (*link, BYTES_PER_TURN);
        let control_start = outgoing.is_control().then(|| net.position(link));
        let sent = outgoing.transmit(net, link, Urgency::Now, &mut turn);
        if sent == Ok(Sent::NoRoom) {
            self.enqueue_lone();
            return turn < BYTES_PER_TURN;
        }
        if let Some(start) = control_start {
            (self.channels.get_or_default(link)).add_control(start..net.position(link));
        }
        outgoing.end(net, link, sent.map(drop), events);
        (self.lone, self.obstacles) = (None, self.obstacles - 1);
        true
    }

    #[inline(never)]
    fn enqueue(&mut self, link: LinkId, mut outgoing: Outgoing) {
        let channel = self.accept(link, outgoing.owner);
        if let Stage::Flush(count) = &mut outgoing.stage {
            *count = channel.accepted;
        }
        let is_behind_gate = outgoing.gate > channel.gate || !channel.held.is_empty();
        if is_behind_gate && !outgoing.header().is_some_and(|header| header.is_reply()) {
            return channel.held.push_back(outgoing);
        }
        channel.queue.push_back(outgoing);
        if channel.queue.len() == 1 {
            self.ready.push_back(link);
        }
    }

    /// Lets the requests go whose gate is at most `gate`.
    pub(crate) fn open_gate(&mut self, link: LinkId, gate: u64) {
        let Some(channel) = self.channels.get_mut(link) else {
            return;
        };
        channel.gate = gate;
        let count = channel.held.iter().take_while(|it| it.gate <= gate).count();
        if count > 0 && channel.queue.is_empty() {
            self.ready.push_back(link);
        }
        channel.queue.extend(channel.held.drain(..count));
    }

    /// Counts a message that has gone straight to a link across a network, for the next flush.
    #[inline]
    pub(crate) fn count_sent(
        &mut self,
        link: LinkId,
        ep: EpKey,
        has_left: bool,
        events: &mut Events,
    ) {
        let channel = self.accept(link, ep);
        if has_left {
            channel.end_leaving(events);
        }
    }

    /// Ends `done` when such a message has left the transport's buffer.
    #[inline(always)]
    pub(crate) fn await_mark(
        &mut self,
        (link, mark): (LinkId, Mark),
        owner: EpKey,
        done: Done,
        events: &mut Events,
    ) {
        // The async thread may have found the link down since the message was counted.
        let Some(channel) = self.channels.get_mut(link) else {
            return events.finish(done, Err(Error::ConnectionReset));
        };
        channel.leaving.push_back(Marked { mark, owner, done });
        if !std::mem::replace(&mut channel.is_waiting, true) {
            self.waiting.push_back(link);
        }
    }

    /// Sends what is new, and tries waiting links in turn until `retries` of them have got nowhere.
    /// Returns how much has moved.
    pub(crate) fn progress(
        &mut self,
        net: &mut dyn Links,
        retries: usize,
        events: &mut Events,
    ) -> usize {
        let (mut work, mut in_vain) = (usize::from(self.send_lone(net, events)), 0);
        for _ in 0..self.waiting.len() {
            let Some(link) = (in_vain < retries)
                .then(|| self.waiting.pop_front())
                .flatten()
            else {
                break;
            };
            let moved = self.advance(net, link, true, events);
            (work, in_vain) = (work + moved, in_vain + usize::from(moved == 0));
        }
        while let Some(link) = self.ready.pop_front() {
            work += self.advance(net, link, false, events);
        }
        work
    }

    fn advance(
        &mut self,
        net: &mut dyn Links,
        link: LinkId,
        was_waiting: bool,
        events: &mut Events,
    ) -> usize {
        let Some(channel) = self.channels.get_mut(link) else {
            return 0;
        };
        let queued = channel.queue.len();
        let work = channel.advance(net, link, events);
        self.obstacles -= queued - channel.queue.len();
        let is_listed = channel.is_waiting && !was_waiting;
        channel.is_waiting = is_listed || channel.is_blocked();
        if channel.is_waiting && !is_listed {
            self.waiting.push_back(link);
            // A reply may be for a link that has ended since its request came.
            if !was_waiting && net.describe(link).is_none() {
                self.fail(link, Error::ConnectionReset, true, events);
            }
        }
        work
    }

    /// Whether the endpoint, or with the null key any, has sent something that might not survive this process.
    pub(crate) fn needs_flush(&self, link: LinkId, ep: EpKey) -> bool {
        self.has_lone(link)
            || self
                .channels
                .get(link)
                .is_some_and(|channel| channel.needs_flush(ep))
    }

    /// Adds the links on which some endpoint has.
    pub(crate) fn add_unflushed_links(&mut self, links: &mut Vec<LinkId>) {
        self.enqueue_lone();
        if self.unflushed.is_empty() {
            return;
        }
        self.unflushed.retain(|&link| {
            self.channels.get_mut(link).is_some_and(|channel| {
                channel.is_unflushed = channel.accepted > channel.flushed;
                channel.is_unflushed
            })
        });
        self.unflushed.shrink_to(self.unflushed.len().max(16));
        links.extend(&self.unflushed);
    }

    /// Whether the peer has throttled a stream, or with `None`, tagged messages.
    #[inline(always)]
    pub(crate) fn is_throttled(&self, link: LinkId, stream: Option<EpId>) -> bool {
        self.obstacles > 0
            && self
                .channels
                .get(link)
                .is_some_and(|it| it.throttles.contains_key(&stream))
    }

    pub(crate) fn has_throttles(&self, link: LinkId) -> bool {
        (self.channels.get(link)).is_some_and(|it| !it.throttles.is_empty())
    }

    pub(crate) fn throttle(&mut self, link: LinkId, stream: Option<EpId>) -> &mut Vec<Done> {
        let throttles = &mut self.channels.get_or_default(link).throttles;
        self.obstacles += usize::from(!throttles.contains_key(&stream));
        throttles.entry(stream).or_default()
    }

    /// Returns the writes that have waited for this.
    pub(crate) fn unthrottle(&mut self, link: LinkId, stream: Option<EpId>) -> Vec<Done> {
        let waiting = self
            .channels
            .get_mut(link)
            .and_then(|it| it.throttles.remove(&stream));
        self.obstacles -= usize::from(waiting.is_some());
        waiting.unwrap_or_default()
    }

    /// Takes the first entry that satisfies `is_it` out of its queue.
    pub(crate) fn take(&mut self, is_it: impl Fn(&Outgoing) -> bool) -> Option<Outgoing> {
        self.enqueue_lone();
        let (link, gate, taken) = self.unflushed.iter().find_map(|&link| {
            let Channel {
                queue, held, gate, ..
            } = &mut **self.channels.get_mut(link)?;
            let taken = [queue, held]
                .into_iter()
                .find_map(|it| it.remove(it.iter().position(&is_it)?))?;
            Some((link, *gate, taken))
        })?;
        self.obstacles -= 1;
        self.open_gate(link, gate);
        Some(taken)
    }

    /// Ends an endpoint's entries with `error`, and says whether any had yet to be sent.
    pub(crate) fn cancel(
        &mut self,
        net: &mut dyn Links,
        (link, ep): (LinkId, EpKey),
        error: Error,
        events: &mut Events,
    ) -> bool {
        self.enqueue_lone();
        let Some(channel) = self.channels.get_mut(link) else {
            return false;
        };
        let (queued, gate, mut ended) = (channel.queued(), channel.gate, Vec::new());
        let had_entries = channel.cancel(ep, error == Error::Canceled, &mut ended);
        self.obstacles -= queued - channel.queued();
        self.open_gate(link, gate);
        if had_entries.is_err() {
            net.abort(link);
            self.fail(link, Error::ConnectionReset, true, events);
        }
        ended
            .into_iter()
            .for_each(|done| events.finish(done, Err(error)));
        had_entries != Ok(false)
    }

    /// Whether the link took only control messages between these two positions, the last of all.
    pub(crate) fn is_only_control(&self, link: LinkId, sent: std::ops::Range<u64>) -> bool {
        let run = self.channels.get(link).map(|it| &it.control_run);
        run.is_some_and(|run| !run.is_empty() && run.start <= sent.start && run.end == sent.end)
    }

    /// Ends all that a link had left, and says whether data was lost.
    pub(crate) fn fail(
        &mut self,
        link: LinkId,
        error: Error,
        is_undelivered: bool,
        events: &mut Events,
    ) -> bool {
        self.enqueue_lone();
        self.unflushed.remove(&link);
        let Some(channel) = self.channels.remove(link) else {
            return is_undelivered;
        };
        self.obstacles -= channel.queued() + channel.throttles.len();
        channel.fail(error, is_undelivered, events)
    }
}
