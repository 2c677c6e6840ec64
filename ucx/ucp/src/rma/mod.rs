//! Puts, gets and atomics: by loads and stores, by the HCA, or as messages to their target.
//!
//! The three ways are not ordered with each other. So after a fence, an operation waits for the
//! HCA's earlier ones, and goes as a message while its endpoint's earlier messages are unconfirmed.

mod direct;
mod hca;
mod message;

use rustc_hash::{FxHashMap, FxHashSet};
use slotmap::Key;
use ucx_ucs::span::SpanMut;
use ucx_ucs::{Error, Result};
use ucx_uct::md::rma::{Origin, Responder};
use ucx_uct::md::{Atomic, Regions, Rkey, Target};
use ucx_uct::rdma::HcaKey;
use ucx_uct::{LinkId, LinkMap};

pub(crate) use self::direct::{publish_stores, store_word};
use self::hca::Hca;
pub(crate) use self::message::RmaBody;
use self::message::{EpOrder, Waiter};
use crate::dt::Source;
use crate::proto::{Done, EpKey, Events, Io, Links, Method, Receive, Shares};

/// An address in a peer's mapped memory.
#[derive(Clone, Copy, Debug)]
pub struct Remote<'a> {
    /// The peer's address.
    pub address: u64,
    /// The region that holds it.
    pub memory: &'a Rkey,
}

pub(crate) enum RmaOp {
    Put(Source, Done),
    Get(Receive),
    Post(Atomic, Done),
    Fetch(Atomic, Receive),
}

impl RmaOp {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Put(source, _) => source.remaining(),
            Self::Get(receive) => receive.sink.room(),
            Self::Post(atomic, _) | Self::Fetch(atomic, _) => atomic.width.into(),
        }
    }

    pub(crate) fn method(&self) -> Method {
        match self {
            Self::Put(..) => Method::Put,
            Self::Get(_) => Method::Get,
            Self::Post(..) | Self::Fetch(..) => Method::Atomic,
        }
    }

    /// Ends it. A fetch that has succeeded gets the old word.
    pub(crate) fn end(self, outcome: Result<u64>, events: &mut Events) {
        match (self, outcome) {
            (Self::Put(source, done), _) => {
                drop(source);
                events.finish(done, outcome.map(drop));
            }
            (Self::Post(_, done), _) => events.finish(done, outcome.map(drop)),
            (Self::Fetch(atomic, receive), Ok(old)) => {
                let word = &mut [0; 8][..atomic.width.into()];
                store_word(SpanMut::from(&mut *word), old);
                receive.fill(word[..].into(), events);
            }
            (Self::Get(receive) | Self::Fetch(_, receive), _) => {
                receive.end(outcome.map(drop), events)
            }
        }
    }
}

/// An operation that no longer needs its rkey.
pub(crate) struct Access {
    ep: EpKey,
    pub(crate) op: RmaOp,
    target: Target,
    /// `None` if the HCA cannot do it. A message is also how a bad range gets refused.
    hca_key: Option<HcaKey>,
    /// How many fences came before it.
    epoch: u64,
}

/// The origin's side of one link.
#[derive(Default)]
struct LinkRma {
    origin: Origin<Waiter>,
    /// The numbers of the latest request with no reply, and of the latest flush that has its reply.
    last_write: u64,
    flushed: u64,
    /// The number of the latest flush.
    last_flush: u64,
    /// The epoch of the latest request.
    epoch: u64,
    eps: FxHashMap<EpKey, EpOrder>,
    /// The first failure of each endpoint's that no request has reported.
    unreported: FxHashMap<EpKey, Error>,
    hca: Hca,
    /// It has something for a flush to wait for, or to report.
    is_active: bool,
    is_listed: bool,
}

impl LinkRma {
    fn is_idle(&mut self) -> bool {
        self.last_write <= self.flushed
            && self.origin.oldest().is_none()
            && self.hca.is_idle()
            && self.unreported.is_empty()
    }

    /// Takes the failure that nobody has heard of: an endpoint's, or with the null key, anyone's.
    fn take_unreported(&mut self, ep: EpKey) -> Result {
        match ep.is_null() {
            true => self.unreported.drain().map(|(_, error)| error).next(),
            false => self.unreported.remove(&ep),
        }
        .map_or(Ok(()), Err)
    }
}

pub(crate) struct Rma {
    regions: std::sync::Arc<Regions>,
    responder: Responder,
    links: LinkMap<Box<LinkRma>>,
    /// The links that have been active since the last flush of the worker, and how many still are.
    listed: FxHashSet<LinkId>,
    active: usize,
    epoch: u64,
    /// A fence has come since the last moment at which no link was active.
    may_hold: bool,
    /// The links that have carried a long get since the last fence.
    long_gets: FxHashSet<LinkId>,
    /// How many operations the HCAs have, or will get.
    hca_count: usize,
}

impl Rma {
    pub(crate) fn new(regions: std::sync::Arc<Regions>) -> Self {
        Self {
            responder: Responder::new(regions.clone()),
            regions,
            links: LinkMap::default(),
            listed: FxHashSet::default(),
            active: 0,
            epoch: 0,
            may_hold: false,
            long_gets: FxHashSet::default(),
            hca_count: 0,
        }
    }

    /// How many operations it holds that are not in a pending queue.
    pub(crate) fn len(&self) -> usize {
        self.hca_count
    }

    pub(crate) fn regions(&self) -> &std::sync::Arc<Regions> {
        &self.regions
    }

    #[inline(always)]
    fn activate(&mut self, link: LinkId) -> &mut LinkRma {
        let state = self.links.get_or_default(link);
        self.active += usize::from(!std::mem::replace(&mut state.is_active, true));
        if !std::mem::replace(&mut state.is_listed, true) {
            self.listed.insert(link);
        }
        state
    }

    /// Whether a flush of the link has something to wait for, or to report.
    #[inline(always)]
    pub(crate) fn is_active(&self, link: LinkId) -> bool {
        self.active > 0 && self.links.get(link).is_some_and(|state| state.is_active)
    }

    /// Notes it if a link has become idle.
    fn review(&mut self, link: LinkId) {
        if let Some(state) = self.links.get_mut(link) {
            if state.is_active && state.is_idle() {
                (state.is_active, self.active) = (false, self.active - 1);
            }
        }
        self.may_hold &= self.active > 0;
    }

    pub(crate) fn prepare(&self, ep: EpKey, op: RmaOp, at: Remote<'_>) -> Access {
        let key = at.memory.key();
        let hca_key = key.hca.filter(|_| key.contains(at.address, op.len()));
        Access {
            ep,
            op,
            target: key.target(at.address),
            hca_key,
            epoch: self.epoch,
        }
    }

    /// Starts an operation that the CPU cannot do.
    pub(crate) fn start(&mut self, net: &mut dyn Links, link: LinkId, access: Access, io: &mut Io) {
        self.may_hold |= access.epoch != self.epoch;
        let hca = &mut self.activate(link).hca;
        if hca.must_wait(access.epoch) {
            hca.postpone(access);
            self.hca_count += 1;
        } else {
            self.issue(net, link, access, io);
        }
    }

    fn issue(&mut self, net: &mut dyn Links, link: LinkId, access: Access, io: &mut Io) {
        if let Some(access) = self.try_hca(net, link, access, io) {
            self.send_request(link, access, io);
        }
    }

    /// Orders each endpoint's later operations after its earlier ones.
    pub(crate) fn fence(&mut self, io: &mut Io) {
        self.epoch += 1;
        self.may_hold = self.active > 0;
        // Any message may tell someone that the memory is free to change.
        for link in std::mem::take(&mut self.long_gets) {
            if let Some(state) = self.links.get_mut(link) {
                state.fence(link, io);
            }
        }
        publish_stores();
    }

    pub(crate) fn add_unflushed_links(&mut self, links: &mut Vec<LinkId>) {
        self.listed.retain(|&link| {
            self.links.get_mut(link).is_some_and(|state| {
                state.is_listed = state.is_active;
                state.is_active
            })
        });
        self.listed.shrink_to(self.listed.len().max(16));
        links.extend(&self.listed);
    }

    /// Makes `flush` wait for the operations of an endpoint, or with the null key, of all. Returns
    /// true if that takes a reply to a message that is sent now, which flushes the link too.
    pub(crate) fn flush(
        &mut self,
        link: LinkId,
        ep: EpKey,
        flush: &mut Shares,
        io: &mut Io,
    ) -> bool {
        if !self.is_active(link) {
            return false;
        }
        let done = flush.add(&mut io.events);
        match self
            .links
            .get_mut(link)
            .filter(|state| !state.hca.is_idle())
        {
            Some(state) => {
                state.hca.postpone_flush(ep, done);
                false
            }
            None => self.flush_messages(link, ep, done, io),
        }
    }

    /// Ends the operations of one endpoint, or of all on a link that is gone. Says whether writes
    /// may have been lost.
    pub(crate) fn cancel(
        &mut self,
        link: LinkId,
        ep: Option<EpKey>,
        error: Error,
        io: &mut Io,
    ) -> bool {
        let mut is_lost = false;
        if let Some(state) = self.links.get_mut(link) {
            let count = state.hca.len();
            is_lost = state.cancel_messages(ep, error, io) | state.hca.cancel(ep, error, io);
            self.hca_count -= count - state.hca.len();
            is_lost |= state.take_unreported(ep.unwrap_or_default()).is_err();
        }
        if ep.is_none() {
            self.active -= self
                .links
                .remove(link)
                .map_or(0, |state| state.is_active.into());
            self.listed.remove(&link);
            self.long_gets.remove(&link);
            self.responder.forget(link);
        }
        self.review(link);
        is_lost
    }
}
