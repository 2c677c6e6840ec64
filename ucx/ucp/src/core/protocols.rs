//! The protocols of one worker, side by side. They reach the transports only through [`Links`].

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slotmap::Key;
use ucx_ucs::{Error, Result};
use ucx_uct::md::Regions;
use ucx_uct::{Address, CloseMsg, LinkId, LinkMap, Loss, WorkerId};

use super::rx::Body;
use crate::am::{AmSend, Ams};
use crate::dt::Source;
use crate::proto::select::Policy;
use crate::proto::{ConnEvent, Done, EpId, EpKey, Events, Header, Io, Links, Method, Path, Shares};
use crate::request::{Completion, Request};
use crate::rma::{Access, Rma};
use crate::rndv::Rndv;
use crate::stream::{self, Streams};
use crate::tag::{TagSend, Tags};
use crate::wireup::Directory;

/// An operation that an endpoint starts, with all that it needs.
pub(super) enum Op {
    Tag(TagSend),
    Am(AmSend),
    Stream(EpId, Source, Completion),
    Rma(Access),
    Flush(Done),
}

impl Op {
    /// How many bytes it moves.
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Tag(TagSend { source, .. })
            | Self::Am(AmSend { source, .. })
            | Self::Stream(_, source, _) => source.remaining(),
            Self::Rma(access) => access.op.len(),
            Self::Flush(_) => 0,
        }
    }

    pub(super) fn is_tag_send(&self, request: Request) -> bool {
        matches!(self, Self::Tag(send) if send.completion.request() == request)
    }

    /// Ends one that never started. Its buffers are given back first.
    pub(super) fn fail(self, error: Error, events: &mut Events) {
        let done = match self {
            Self::Tag(TagSend {
                source, completion, ..
            })
            | Self::Am(AmSend {
                source, completion, ..
            })
            | Self::Stream(_, source, completion) => {
                drop(source);
                Done::Request(completion)
            }
            Self::Rma(access) => return access.op.end(Err(error), events),
            Self::Flush(done) => done,
        };
        events.finish(done, Err(error));
    }
}

/// What a poll has found out about a link. It is acted on when the poll is over.
pub(super) enum LinkEvent {
    HcaDone(u64, Result<u64>),
    Disconnect(EpId),
    /// The peer's application was not there to serve an access.
    Absent,
    /// The connection manager has replaced it by this link, to this peer.
    Chosen(LinkId, Box<Address>),
    /// It is no longer connecting.
    Settled,
    Close(CloseMsg),
    /// An idle link is due for a look.
    Timer,
    /// The peer has broken the protocol.
    Rejected,
    /// With whether a message was cut short.
    Lost(Box<Loss>, bool),
    /// With the peer if it is lost, and whether something sent may not have arrived.
    Down(Option<WorkerId>, Error, bool),
}

pub(super) struct Protocols {
    pub(super) io: Io,
    pub(super) tag: Tags,
    pub(super) am: Ams,
    pub(super) stream: Streams,
    pub(super) rndv: Rndv,
    pub(super) rma: Rma,
    pub(super) directory: Directory,
    pub(super) bodies: LinkMap<Body>,
    /// The links that have broken the protocol or lost a message, and are about to be closed.
    pub(super) rejected: Vec<LinkId>,
    /// The link that is about to be reported down, if it has left something undelivered.
    pub(super) undelivered: Option<LinkId>,
    pub(super) link_events: VecDeque<(LinkId, LinkEvent)>,
    /// The partners of closed endpoints that had asked for replies, until the peer is told.
    pub(super) unreleased: LinkMap<Vec<EpId>>,
    /// How many of each peer's releases wait in the event queue, behind messages that may need replies.
    pub(super) queued_releases: FxHashMap<WorkerId, usize>,
    /// Room for the links of a worker's flush.
    unflushed: Vec<LinkId>,
}

impl Protocols {
    pub(super) fn new(io: Io, policy: Policy, regions: Arc<Regions>, am_alignment: usize) -> Self {
        Self {
            io,
            tag: Tags::default(),
            am: Ams::new(am_alignment),
            stream: Streams::default(),
            rndv: Rndv::new(policy),
            rma: Rma::new(regions),
            directory: Directory::default(),
            bodies: LinkMap::default(),
            rejected: Vec::new(),
            undelivered: None,
            link_events: VecDeque::new(),
            unreleased: LinkMap::default(),
            queued_releases: FxHashMap::default(),
            unflushed: Vec::new(),
        }
    }

    /// The one queued path of every operation. Returns how its data moves, if it has any.
    #[inline(always)]
    pub(super) fn start(&mut self, net: &mut dyn Links, path: &Path, op: Op) -> Option<Method> {
        let Self { io, rndv, rma, .. } = self;
        match op {
            Op::Tag(send) => Some(send.start(net, path, rndv, io)),
            Op::Am(send) => Some(send.start(net, path, rndv, io)),
            Op::Stream(to, source, completion) => {
                stream::send(path, to, source, completion, io);
                Some(Method::Eager)
            }
            Op::Rma(access) => {
                let method = access.op.method();
                rma.start(net, path.link, access, io);
                Some(method)
            }
            Op::Flush(done) => {
                let mut flush = Shares::of_flush(done, Some((path.link, path.ep)));
                self.flush(path.link, path.ep, &mut flush);
                flush.end(Ok(()), &mut self.io.events);
                None
            }
        }
    }

    /// Makes `flush` wait for what an endpoint has sent on a link, or with the null key, all have.
    #[inline(always)]
    pub(super) fn flush(&mut self, link: LinkId, ep: EpKey, flush: &mut Shares) {
        let io = &mut self.io;
        self.rndv
            .flush(link, (!ep.is_null()).then_some(ep), flush, io);
        let has_round_trip = self.rma.flush(link, ep, flush, io);
        if !has_round_trip && io.pending.needs_flush(link, ep) {
            let done = flush.add(&mut io.events);
            io.flush(link, ep, done);
        }
    }

    /// Makes `flush` wait for everything on every link. Its cost does not grow with idle links.
    pub(super) fn flush_all(&mut self, flush: &mut Shares) {
        let mut links = std::mem::take(&mut self.unflushed);
        self.io.pending.add_unflushed_links(&mut links);
        self.rndv.add_unflushed_links(&mut links);
        self.rma.add_unflushed_links(&mut links);
        links.sort_unstable();
        links.dedup();
        for link in links.drain(..) {
            self.flush(link, EpKey::null(), flush);
        }
        self.unflushed = links;
    }

    /// Ends all that an endpoint has outstanding, and says whether data was lost by that.
    pub(super) fn cancel_ep(
        &mut self,
        net: &mut dyn Links,
        &Path { link, ep, .. }: &Path,
        partner: EpId,
        error: Error,
    ) -> bool {
        let io = &mut self.io;
        // First, since the others' completions give back buffers that queued messages still read.
        let had_queued = io.pending.cancel(net, (link, ep), error, &mut io.events);
        for done in io.pending.unthrottle(link, Some(partner)) {
            io.events.finish(done, Err(error));
        }
        io.is_busy = true;
        had_queued
            | self.rndv.cancel_ep(net, (link, ep), error, io)
            | self.rma.cancel(link, Some(ep), error, io)
    }

    /// Ends all that a link had outstanding, and says whether data was lost by that.
    pub(super) fn fail_link(
        &mut self,
        net: &mut dyn Links,
        link: LinkId,
        error: Error,
        is_undelivered: bool,
    ) -> bool {
        self.unreleased.remove(link);
        let io = &mut self.io;
        let is_lost = io.pending.fail(link, error, is_undelivered, &mut io.events)
            | self.rndv.on_link_down(net, link, error, io)
            | self.rma.cancel(link, None, error, io);
        // Those have queued their last entries, and a queue that stayed would pass for a live link's.
        io.pending.fail(link, error, false, &mut io.events);
        is_lost
    }

    pub(super) fn send_releases(&mut self, link: LinkId) {
        for to in self.unreleased.remove(link).into_iter().flatten() {
            self.io.control(link, Header::ReleaseEp { to });
        }
    }

    pub(super) fn queue_release(&mut self, id: EpId) {
        *self.queued_releases.entry(WorkerId(id.worker)).or_default() += 1;
        self.io.events.push(ConnEvent::ReleaseEp(id));
    }

    /// That event has had its turn.
    pub(super) fn end_release(&mut self, id: EpId) {
        let peer = WorkerId(id.worker);
        if let Some(count @ 2..) = self.queued_releases.remove(&peer) {
            self.queued_releases.insert(peer, count - 1);
        }
    }

    /// Whether ending the link would cut no transfer short.
    pub(super) fn is_idle(&self, link: LinkId) -> bool {
        self.io.pending.is_idle(link)
            && self.bodies.get(link).is_none()
            && !self.rndv.is_transferring(link)
    }
}
