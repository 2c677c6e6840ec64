//! What the protocols share.

mod am_desc;
mod clock;
mod counters;
mod events;
mod flow;
mod header;
mod links;
mod outgoing;
mod pending;
mod receive;
pub(crate) mod select;

use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slotmap::{Key, KeyData};
use ucx_uct::LinkId;

pub(crate) use self::am_desc::{AmDesc, AmInfo};
pub(crate) use self::clock::Stamp;
pub(crate) use self::counters::{Counters, Method, Waiting};
pub(crate) use self::events::{ConnEvent, Done, Event, Events, Shares};
pub(crate) use self::flow::Flow;
pub(crate) use self::header::{AmEnvelope, EpId, Header, MAX_EAGER, RndvMsg, Rts, kind};
pub(crate) use self::links::Links;
pub(crate) use self::outgoing::Outgoing;
pub(crate) use self::pending::Pending;
pub(crate) use self::receive::{Assemblies, AssemblyKey, Incoming, Receive};
use self::select::Operation;
use crate::dt::{Gpu, Source};

slotmap::new_key_type! {
    /// An endpoint's slot in its worker. The null key stands for no endpoint.
    pub(crate) struct EpKey;
}

/// How an endpoint sends.
#[derive(Clone, Copy)]
pub(crate) struct Path {
    pub(crate) link: LinkId,
    pub(crate) ep: EpKey,
    /// The length from which each [`Operation`] goes by rendezvous.
    pub(crate) thresholds: [usize; 3],
    /// The least of those, or 0 if the link has no inline sends.
    pub(crate) inline_below: usize,
    /// The same for sends that an HCA takes inline.
    pub(crate) hca_inline_below: u8,
    /// Whether a buffer of a mapped region goes by rendezvous as soon as it fills a message.
    pub(crate) reads_regions: bool,
    pub(crate) is_same_host: bool,
    /// Whether the user has chosen the thresholds.
    pub(crate) has_set_thresholds: bool,
}

impl Path {
    #[inline(always)]
    pub(crate) fn is_eager(&self, operation: Operation, len: usize) -> bool {
        len < self.thresholds[operation as usize]
    }

    /// Whether the peer's HCA can read the data with no copy and no registration.
    #[inline(always)]
    pub(crate) fn prefers_read_of(&self, source: &Source) -> bool {
        self.reads_regions && source.is_long_and_mapped()
    }

    /// Whether an eager message would take several turns of a ring that many peers have made short.
    #[inline(always)]
    pub(crate) fn outgrows_ring(&self, net: &mut dyn Links, len: usize) -> bool {
        len > ucx_uct::MAX_MESSAGE
            && !self.has_set_thresholds
            && net.eager_limit(self.link).is_some_and(|limit| len > limit)
    }
}

/// Why a link cannot go on.
pub(crate) struct Violation(pub(crate) &'static str);

/// The peer has sent something that no correct peer sends.
pub(crate) const MALFORMED: Violation = Violation("a peer has sent a malformed message");

/// Where a protocol leaves its output.
pub(crate) struct Io {
    pub(crate) pending: Pending,
    pub(crate) events: Events,
    pub(crate) flow: Flow,
    pub(crate) assemblies: Assemblies,
    pub(crate) gpu: Option<Arc<dyn Gpu>>,
    /// There is new output, which the engine acts on before the call returns.
    pub(crate) is_busy: bool,
}

impl Io {
    pub(crate) fn new(unexpected_limit: usize, gpu: Option<Arc<dyn Gpu>>) -> Self {
        Self {
            pending: Pending::default(),
            events: Events::default(),
            flow: Flow::new(unexpected_limit),
            assemblies: Assemblies::default(),
            gpu,
            is_busy: false,
        }
    }

    #[inline(always)]
    pub(crate) fn send(&mut self, link: LinkId, outgoing: Outgoing) {
        self.is_busy = true;
        self.pending.push(link, outgoing);
    }

    /// Sends a message that belongs to no endpoint or request.
    pub(crate) fn control(&mut self, link: LinkId, header: impl Into<Header>) {
        self.send(link, Outgoing::control(header.into()));
    }

    /// Ends `done` when all that is queued for `link` so far would survive this process.
    pub(crate) fn flush(&mut self, link: LinkId, owner: EpKey, done: Done) {
        self.send(link, Outgoing::flush(owner, done));
    }
}

/// A table key as the wire carries it. It is never 0.
pub(crate) fn id_of(key: impl Key) -> u64 {
    key.data().as_ffi()
}

/// Any number is a valid key to look up; a stale or invented one finds nothing.
pub(crate) fn key_of<K: Key>(id: u64) -> K {
    KeyData::from_ffi(id).into()
}

/// Drops stale entries from a map that is about to grow, in amortised constant time.
pub(crate) fn prune<K: Eq + Hash, V>(map: &mut FxHashMap<K, V>, is_live: impl Fn(&V) -> bool) {
    if map.len() == map.capacity() {
        map.retain(|_, value| is_live(value));
        map.reserve(map.len());
    }
}
