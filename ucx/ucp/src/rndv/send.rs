//! The sending side: operations that wait for a word from their receiver.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;

use slotmap::{Key, SlotMap};
use ucx_inspect::Kind;
use ucx_ucs::{Error, Result};
use ucx_uct::{LinkId, RemoteBuffer, ResourceKind};

use super::Rndv;
use crate::dt::Source;
use crate::proto::{
    Done, EpKey, Io, Links, Outgoing, Path, RndvMsg, Rts, Shares, Stamp, Waiting, id_of, key_of,
};
use crate::request::{Completion, Request};

slotmap::new_key_type! {
    pub(super) struct SendKey;
}

enum State {
    /// The data is still here.
    Ready(Source, Option<RemoteBuffer>),
    /// The data is on its way to this fetch, over several links.
    Striped(u64),
    /// The data is in the link's queue or beyond, and only the match is awaited.
    Sent,
}

/// What a flush has to do about a send.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Safety {
    Unflushed,
    Flushing,
    /// Nothing: flushing the link's queue covers it.
    Queued,
}

/// A send's tag, length and start, for a report.
type About = (Option<u64>, usize, Stamp);

pub(super) struct Send {
    link: LinkId,
    ep: EpKey,
    state: State,
    done: Done,
    request: Request,
    safety: Safety,
    /// Its rank among those that flushes have waited for.
    ticket: u64,
    about: About,
}

/// The flushes that wait for one endpoint's sends.
#[derive(Default)]
struct Flushes {
    tickets: BTreeSet<u64>,
    /// Each waits for the tickets up to its number. A worker's has the null key.
    waiting: VecDeque<(u64, EpKey, Done)>,
}

#[derive(Default)]
pub(super) struct Sends {
    table: SlotMap<SendKey, Send>,
    index: BTreeSet<(Safety, LinkId, EpKey, SendKey)>,
    flushes: BTreeMap<(LinkId, EpKey), Flushes>,
    /// The endpoints that have lost a stripe which no flush has reported.
    unreported: BTreeMap<(LinkId, EpKey), Error>,
    last_ticket: u64,
}

/// One endpoint of a link, or all. Keys are ordered by their slot first, and the null key has the last.
fn eps_of(link: LinkId, ep: Option<EpKey>) -> RangeInclusive<(LinkId, EpKey)> {
    (link, ep.unwrap_or(key_of(0)))..=(link, ep.unwrap_or(EpKey::null()))
}

impl Sends {
    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = Waiting> {
        self.table.values().take(self.len()).map(|send| {
            let (tag, len, since) = send.about;
            Waiting {
                tag,
                len: Some(len),
                link: Some(send.link),
                ..Waiting::new(Kind::Send, since)
            }
        })
    }

    fn insert(
        &mut self,
        &Path { link, ep, .. }: &Path,
        (state, about): (State, About),
        completion: Completion,
    ) -> u64 {
        let safety = if matches!(state, State::Sent) {
            Safety::Queued
        } else {
            Safety::Unflushed
        };
        let (request, done) = (completion.request(), Done::Request(completion));
        let key = self.table.insert(Send {
            link,
            ep,
            state,
            done,
            request,
            safety,
            ticket: 0,
            about,
        });
        self.index.insert((safety, link, ep, key));
        id_of(key)
    }

    /// The sends of one endpoint, or of all on the link.
    fn find(
        &self,
        safety: Safety,
        link: LinkId,
        ep: Option<EpKey>,
    ) -> impl Iterator<Item = SendKey> {
        let ((_, first), (_, last)) = eps_of(link, ep).into_inner();
        let (first, last) = (
            (safety, link, first, key_of(0)),
            (safety, link, last, SendKey::null()),
        );
        self.index.range(first..=last).map(|entry| entry.3)
    }

    /// A lost stripe counts until a flush has reported it.
    pub(super) fn has_any_on(&self, link: LinkId) -> bool {
        let has = |safety| self.find(safety, link, None).next().is_some();
        [Safety::Unflushed, Safety::Flushing, Safety::Queued]
            .into_iter()
            .any(has)
            || self.unreported.range(eps_of(link, None)).next().is_some()
    }

    fn set_safety(&mut self, key: SendKey, safety: Safety, io: &mut Io) {
        let send = &mut self.table[key];
        let old = std::mem::replace(&mut send.safety, safety);
        let (link, ep, ticket) = (send.link, send.ep, send.ticket);
        self.index.remove(&(old, link, ep, key));
        self.index.insert((safety, link, ep, key));
        if old == Safety::Flushing {
            self.end_ticket((link, ep), ticket, io);
        }
    }

    /// What the send has put in the link's queue is flushed there.
    fn end_ticket(&mut self, (link, ep): (LinkId, EpKey), ticket: u64, io: &mut Io) {
        let Some(flushes) = self.flushes.get_mut(&(link, ep)) else {
            return;
        };
        flushes.tickets.remove(&ticket);
        let oldest = flushes.tickets.first().copied().unwrap_or(u64::MAX);
        while flushes
            .waiting
            .front()
            .is_some_and(|flush| flush.0 < oldest)
        {
            let (_, owner, done) = flushes.waiting.pop_front().expect("it has a front");
            io.flush(link, owner, done);
        }
        if flushes.tickets.is_empty() {
            self.flushes.remove(&(link, ep));
        }
    }

    /// Fails the flushes that wait for a send, or else the next one.
    fn report_loss(&mut self, key: SendKey, error: Error, io: &mut Io) {
        let Send {
            link,
            ep,
            safety,
            ticket,
            ..
        } = self.table[key];
        let flushes = self.flushes.get_mut(&(link, ep));
        let Some(Flushes { waiting, .. }) = flushes.filter(|_| safety == Safety::Flushing) else {
            self.unreported.insert((link, ep), error);
            return;
        };
        for (.., done) in waiting.drain(waiting.partition_point(|flush| flush.0 < ticket)..) {
            io.events.finish(done, Err(error));
        }
    }

    fn take_unreported(&mut self, link: LinkId, ep: Option<EpKey>) -> Option<Error> {
        let eps = Vec::from_iter(self.unreported.range(eps_of(link, ep)).map(|(&its, _)| its));
        eps.iter()
            .fold(None, |error, its| self.unreported.remove(its).or(error))
    }

    /// Removes a send, after `last` has queued whatever it still sends.
    fn end(&mut self, key: SendKey, io: &mut Io, last: impl FnOnce(Send, &mut Io)) {
        let send = self.table.remove(key).expect("the key was looked up");
        let (link, ep, safety, ticket) = (send.link, send.ep, send.safety, send.ticket);
        self.index.remove(&(safety, link, ep, key));
        last(send, io);
        if safety == Safety::Flushing {
            self.end_ticket((link, ep), ticket, io);
        }
    }

    /// The data of a send, if it is still here and the send is on a link that `is_its_link`.
    pub(super) fn source(
        &mut self,
        id: u64,
        is_its_link: impl FnOnce(LinkId) -> bool,
    ) -> Option<&mut Source> {
        match self.table.get_mut(key_of(id))? {
            Send {
                link,
                state: State::Ready(source, _),
                ..
            } => is_its_link(*link).then_some(source),
            _ => None,
        }
    }

    /// Takes the data out of a send, and ends its exposure.
    fn take_source(&mut self, net: &mut dyn Links, (link, id): (LinkId, u64)) -> Option<Source> {
        self.source(id, |its| its == link)?;
        let State::Ready(source, exposed) =
            std::mem::replace(&mut self.table[key_of(id)].state, State::Sent)
        else {
            return None;
        };
        exposed.inspect(|&buffer| net.release(link, buffer, 0));
        Some(source)
    }

    /// Ends a send with a last message, or tells the fetch that the send is gone.
    pub(super) fn answer(
        &mut self,
        net: &mut dyn Links,
        (link, id): (LinkId, u64),
        fetch: u64,
        io: &mut Io,
        make: impl FnOnce(Source) -> (RndvMsg, Source),
    ) {
        let Some((msg, source)) = self.take_source(net, (link, id)).map(make) else {
            return io.control(link, RndvMsg::Withdraw { fetch });
        };
        self.end(key_of(id), io, |send, io| {
            io.send(link, Outgoing::new(msg, source, send.ep, send.done))
        });
    }

    pub(super) fn on_rtr(
        &mut self,
        net: &mut dyn Links,
        id: (LinkId, u64),
        fetch: u64,
        io: &mut Io,
    ) {
        self.answer(net, id, fetch, io, |source| {
            (
                RndvMsg::Data {
                    fetch,
                    len: source.remaining(),
                },
                source,
            )
        });
    }

    pub(super) fn on_ats(
        &mut self,
        net: &mut dyn Links,
        (link, id): (LinkId, u64),
        result: Result,
        read: usize,
        io: &mut Io,
    ) {
        let Some(send) = self.table.get(key_of(id)).filter(|send| send.link == link) else {
            return;
        };
        if let (State::Striped(_), Err(error)) = (&send.state, result) {
            self.report_loss(key_of(id), error, io);
        }
        self.end(key_of(id), io, |Send { state, done, .. }, io| {
            if let State::Ready(mut source, Some(buffer)) = state {
                let read = read.min(source.remaining());
                net.release(link, buffer, read);
                io.gpu
                    .as_ref()
                    .inspect(|gpu| gpu.count_read(&mut source, read, true));
            } else {
                drop(state);
            }
            io.events.finish(done, result);
        });
    }

    /// Makes the request wait for one more thing.
    fn add_share(&mut self, key: SendKey, io: &mut Io) -> Done {
        let done = &mut self.table[key].done;
        let mut shares = Shares::of(std::mem::take(done));
        let share = shares.add(&mut io.events);
        *done = shares.into_done();
        share
    }

    pub(super) fn on_copy_rtr(
        &mut self,
        net: &mut dyn Links,
        (link, send): (LinkId, u64),
        io: &mut Io,
    ) {
        let Some(source) = self.take_source(net, (link, send)) else {
            return io.control(link, RndvMsg::Copy { send, len: None });
        };
        let (key, len) = (key_of(send), Some(source.remaining()));
        let share = self.add_share(key, io);
        io.send(
            link,
            Outgoing::new(
                RndvMsg::Copy { send, len },
                source,
                self.table[key].ep,
                share,
            ),
        );
        self.set_safety(key, Safety::Queued, io);
    }

    /// The endpoint and the length of a send whose data could be cut into stripes.
    pub(super) fn stripeable(&self, link: LinkId, id: u64) -> Option<(EpKey, usize)> {
        match self
            .table
            .get(key_of(id))
            .filter(|send| send.link == link)?
        {
            Send {
                ep,
                state: State::Ready(source, None),
                ..
            } => Some((*ep, source.borrowed()?.len())),
            _ => None,
        }
    }

    /// Links are not ordered with each other, so the send ends only with the receiver's ATS.
    pub(super) fn send_stripes(
        &mut self,
        id: u64,
        (fetch, pass): (u64, u64),
        plan: Vec<(LinkId, usize)>,
        io: &mut Io,
    ) {
        let key = key_of(id);
        let State::Ready(source, _) =
            std::mem::replace(&mut self.table[key].state, State::Striped(fetch))
        else {
            return;
        };
        let (data, mut offset) = (source.borrowed().expect("it is stripeable"), 0);
        for (rail, len) in plan {
            let (header, share) = (
                RndvMsg::Stripe {
                    fetch,
                    pass,
                    offset,
                    len,
                },
                self.add_share(key, io),
            );
            let stripe = Source::contiguous(data.skip(offset).take(len));
            io.send(
                rail,
                Outgoing::new(header, stripe, self.table[key].ep, share),
            );
            offset += len;
        }
    }

    /// The fetches to which the link's sends are being striped.
    pub(super) fn striped_on(&self, link: LinkId) -> Vec<u64> {
        let sends = [Safety::Unflushed, Safety::Flushing].map(|it| self.find(it, link, None));
        let fetch_of = |key| match self.table[key].state {
            State::Striped(fetch) => Some(fetch),
            _ => None,
        };
        sends.into_iter().flatten().filter_map(fetch_of).collect()
    }

    /// Fails the sends and flushes of one endpoint, or of all. Says whether data was lost.
    pub(super) fn cancel(
        &mut self,
        net: &mut dyn Links,
        link: LinkId,
        ep: Option<EpKey>,
        error: Error,
        io: &mut Io,
    ) -> bool {
        let found =
            [Safety::Unflushed, Safety::Flushing, Safety::Queued].map(|it| self.find(it, link, ep));
        let keys: Vec<_> = found.into_iter().flatten().collect();
        let is_lost = keys
            .iter()
            .any(|&key| self.table[key].safety != Safety::Queued)
            | self.take_unreported(link, ep).is_some();
        let flushes = self
            .flushes
            .range_mut(eps_of(link, ep))
            .flat_map(|(_, it)| &mut it.waiting);
        // A worker's flush waits for the endpoint's sends too, but goes on without them.
        for (_, owner, done) in flushes.filter(|flush| ep.is_none_or(|ep| ep == flush.1)) {
            *owner = EpKey::null();
            io.events.finish(std::mem::take(done), Err(error));
        }
        for key in keys {
            self.end(key, io, |Send { state, done, .. }, io| {
                match state {
                    State::Ready(_, Some(buffer)) => net.revoke(link, buffer),
                    State::Striped(fetch) => io.control(link, RndvMsg::Withdraw { fetch }),
                    _ => {}
                }
                drop(state);
                io.events.finish(done, Err(error));
            });
        }
        is_lost
    }
}

impl Rndv {
    /// Keeps `source` until the peer takes it. The caller sends the RTS.
    pub(crate) fn start(
        &mut self,
        net: &mut dyn Links,
        path: &Path,
        tag: Option<u64>,
        mut source: Source,
        completion: Completion,
        io: &mut Io,
    ) -> Rts {
        let (link, len) = (path.link, source.remaining());
        let gpu = io.gpu.as_ref().filter(|_| source.borrowed().is_none());
        let ipc_scope = gpu.and_then(|gpu| gpu.ipc_scope(&mut source));
        // Within a host, IPC is faster than the HCA.
        let gpu = gpu.filter(|_| !(ipc_scope.is_some() && path.is_same_host) && has_hca(net, link));
        let buffer = source.borrowed().or_else(|| gpu?.hca_source(&mut source));
        let exposed = buffer.and_then(|buffer| net.expose(link, buffer, source.memh()));
        let send = (State::Ready(source, exposed), (tag, len, io.events.now));
        Rts {
            send: self.sends.insert(path, send, completion),
            len,
            exposed,
            ipc_scope: ipc_scope.filter(|_| exposed.is_none()),
        }
    }

    /// Ends `completion` when an ATS names the result. The caller sends that with the data.
    pub(crate) fn await_match(
        &mut self,
        path: &Path,
        (tag, len): (u64, usize),
        completion: Completion,
        io: &Io,
    ) -> u64 {
        let about = (Some(tag), len, io.events.now);
        self.sends.insert(path, (State::Sent, about), completion)
    }

    /// The link and the id of a request's send.
    pub(crate) fn find_send(&self, request: Request) -> Option<(LinkId, u64)> {
        let (key, send) = self
            .sends
            .table
            .iter()
            .find(|(_, send)| send.request == request)?;
        Some((send.link, id_of(key)))
    }

    /// Ends a send that its receiver will never match.
    pub(crate) fn end_cancelled(&mut self, net: &mut dyn Links, id: (LinkId, u64), io: &mut Io) {
        self.sends.on_ats(net, id, Err(Error::Canceled), 0, io);
    }

    /// Adds the links on which a worker's flush has sends to wait for.
    pub(crate) fn add_unflushed_links(&self, links: &mut Vec<LinkId>) {
        let index = &self.sends.index;
        links.extend(self.sends.unreported.keys().map(|&(link, _)| link));
        let mut next = index.first();
        while let Some(&(safety, link, ..)) = next.filter(|entry| entry.0 != Safety::Queued) {
            links.push(link);
            next = index
                .range((safety, link, EpKey::null(), SendKey::null())..)
                .next();
        }
    }

    /// Whether no flush on any link has anything to do here.
    #[inline(always)]
    pub(crate) fn is_flushed(&self) -> bool {
        self.sends.table.is_empty() && self.sends.unreported.is_empty()
    }

    /// Makes `flush` wait until the data of one endpoint's sends, or of all, is safe.
    #[inline(always)]
    pub(crate) fn flush(
        &mut self,
        link: LinkId,
        ep: Option<EpKey>,
        flush: &mut Shares,
        io: &mut Io,
    ) {
        if !self.is_flushed() {
            self.flush_sends(link, ep, flush, io);
        }
    }

    #[inline(never)]
    fn flush_sends(&mut self, link: LinkId, ep: Option<EpKey>, flush: &mut Shares, io: &mut Io) {
        let sends = &mut self.sends;
        if let Some(error) = sends.take_unreported(link, ep) {
            let share = flush.add(&mut io.events);
            io.events.finish(share, Err(error));
        }
        for key in Vec::from_iter(sends.find(Safety::Unflushed, link, ep)) {
            sends.last_ticket += 1;
            let flushes = sends
                .flushes
                .entry((link, sends.table[key].ep))
                .or_default();
            flushes.tickets.insert(sends.last_ticket);
            sends.set_safety(key, Safety::Flushing, io);
            let send = &mut sends.table[key];
            send.ticket = sends.last_ticket;
            if let State::Ready(source, _) = &send.state {
                let msg = RndvMsg::Flush {
                    send: id_of(key),
                    len: source.remaining(),
                };
                io.send(
                    link,
                    Outgoing::new(msg, Source::EMPTY, send.ep, Done::Nobody),
                );
            }
        }
        for (_, flushes) in sends.flushes.range_mut(eps_of(link, ep)) {
            flushes.waiting.push_back((
                sends.last_ticket,
                ep.unwrap_or_default(),
                flush.add(&mut io.events),
            ));
        }
    }
}

/// Whether no CPU would touch the bytes of a direct read over this link.
pub(super) fn has_hca(net: &mut dyn Links, link: LinkId) -> bool {
    net.describe(link)
        .is_some_and(|(_, it)| it.kind == ResourceKind::Network && it.direct.is_some())
}
