//! Wireup: which link an endpoint uses, and which of the peer's endpoints is its partner.
//!
//! An endpoint that is made from an address owns no connection. It finds the link to its peer when
//! it first sends, and shares it with the other endpoints to that peer. `sockaddr` has the endpoints
//! of clients and servers, and `reply` those of the library.

mod pairing;
mod reply;
mod sockaddr;

use rustc_hash::{FxHashMap, FxHashSet};
use slotmap::SlotMap;
use ucx_ucs::{Error, Result, memory};
use ucx_uct::{Address, LinkId, Profile, Transports, WorkerId};

pub(crate) use self::pairing::Directory;
use self::pairing::Pair;
pub use self::sockaddr::{ConnectParams, SocketEnds};
use self::sockaddr::{OwnLink, Sockaddr};
use crate::proto::select::{MemoryType, Operation, Policy};
use crate::proto::{Counters, EpKey, MAX_EAGER, Path};

/// About what an endpoint takes in the tables of all layers.
const BYTES_PER_EP: usize = size_of::<Ep>() + 256;

pub(crate) struct Ep {
    /// `None` until its link is known, and after a failure.
    pub(crate) path: Option<Path>,
    pub(crate) pair: Pair,
    pub(crate) failure: Option<Error>,
    /// The failure has lost some of what it had sent.
    pub(crate) has_lost_data: bool,
    /// It has `UCP_ERR_HANDLING_MODE_PEER`.
    pub(crate) reports_peer_failure: bool,
    /// Its partner may have been made to reply to it.
    pub(crate) wants_replies: bool,
    /// The library has made it for replies, and the application has not taken it over.
    pub(crate) is_for_replies: bool,
    /// It connects once the link to its peer has closed, is known to stay, or has settled.
    pub(crate) awaits_link: bool,
    pub(crate) peer: WorkerId,
    pub(crate) route: Option<Profile>,
    /// `None` if it was made for replies, or has yet to meet its peer.
    pub(crate) address: Option<Box<Address>>,
    pub(crate) sockaddr: Option<Box<Sockaddr>>,
    pub(crate) sent: Counters,
}

impl Ep {
    pub(crate) fn is_closing(&self) -> bool {
        self.sockaddr.as_ref().is_some_and(|it| it.is_closing)
    }
}

pub(crate) struct Wireup {
    eps: SlotMap<EpKey, Ep>,
    by_peer: FxHashMap<WorkerId, FxHashSet<EpKey>>,
    /// The links that belong to one client or server, the provisional ones among them.
    own_links: FxHashMap<LinkId, OwnLink>,
    /// The reply endpoints to each peer whose partners have been closed.
    spare: FxHashMap<WorkerId, Vec<EpKey>>,
    pub(crate) policy: Policy,
}

impl Wireup {
    pub(crate) fn new(policy: Policy) -> Self {
        let (by_peer, own_links, spare) = Default::default();
        Self {
            eps: SlotMap::with_key(),
            by_peer,
            own_links,
            spare,
            policy,
        }
    }

    #[inline(always)]
    pub(crate) fn get(&self, key: EpKey) -> Option<&Ep> {
        self.eps.get(key)
    }

    /// Only the handle of a reply endpoint outlives its state, which goes with its peer.
    #[inline(always)]
    pub(crate) fn ep(&mut self, key: EpKey) -> Result<&mut Ep> {
        self.eps.get_mut(key).ok_or(Error::ConnectionReset)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (EpKey, &Ep)> {
        self.eps.iter()
    }

    pub(crate) fn to_peer(&self, peer: WorkerId) -> impl Iterator<Item = (EpKey, &Ep)> {
        self.by_peer
            .get(&peer)
            .into_iter()
            .flatten()
            .map(|&key| (key, &self.eps[key]))
    }

    pub(crate) fn has_ep_to(&self, peer: WorkerId) -> bool {
        self.by_peer.contains_key(&peer)
    }

    fn admit(&self) -> Result {
        memory::admit("endpoints", self.eps.len(), BYTES_PER_EP)
    }

    fn add(&mut self, peer: WorkerId, pair: Pair, directory: &mut Directory) -> EpKey {
        let key = self.eps.insert(Ep {
            path: None,
            pair,
            failure: None,
            has_lost_data: false,
            reports_peer_failure: false,
            wants_replies: false,
            is_for_replies: false,
            awaits_link: false,
            peer,
            route: None,
            address: None,
            sockaddr: None,
            sent: Counters::default(),
        });
        self.by_peer.entry(peer).or_default().insert(key);
        directory.eps.insert(pair.id, key);
        key
    }

    fn set_address(&mut self, key: EpKey, address: Address) {
        self.leave_peer(key, self.eps[key].peer);
        self.by_peer
            .entry(address.worker())
            .or_default()
            .insert(key);
        let ep = &mut self.eps[key];
        (ep.peer, ep.address) = (address.worker(), Some(Box::new(address)));
    }

    fn leave_peer(&mut self, key: EpKey, peer: WorkerId) {
        let siblings = self.by_peer.entry(peer).or_default();
        siblings.remove(&key);
        if siblings.is_empty() {
            self.by_peer.remove(&peer);
            self.spare.remove(&peer);
        }
    }

    /// From now on, what arrives for the endpoint finds it closed.
    pub(crate) fn unregister(&mut self, key: EpKey, directory: &mut Directory) {
        if let Some(ep) = self
            .eps
            .get(key)
            .filter(|ep| directory.ep(ep.pair.id) == Some(key))
        {
            directory.eps.remove(&ep.pair.id);
        }
    }

    pub(crate) fn remove(&mut self, key: EpKey, directory: &mut Directory) -> Option<Ep> {
        self.unregister(key, directory);
        let ep = self.eps.remove(key)?;
        self.leave_peer(key, ep.peer);
        Some(ep)
    }

    /// Checks that the peer is within reach, and opens nothing.
    pub(crate) fn create(
        &mut self,
        transports: &Transports,
        address: Address,
        avoids_loopback: bool,
        directory: &mut Directory,
    ) -> Result<EpKey> {
        self.admit()?;
        let (own, peer) = (transports.address().worker(), address.worker());
        let Some(route) = transports.route(&address) else {
            tracing::error!(
                "no route to worker {peer}: it offers {}, and this worker has {}. Shared memory needs the same host and network namespace; check UCX_TLS and UCX_NET_DEVICES on both sides",
                address.offers(),
                transports.address().offers(),
            );
            return Err(Error::Unreachable);
        };
        let pair = directory.next_pair(own, peer, avoids_loopback);
        // It may have been made already, to reply to its partner.
        let key = directory
            .ep(pair.id)
            .unwrap_or_else(|| self.add(peer, pair, directory));
        self.set_address(key, address);
        let ep = &mut self.eps[key];
        (ep.pair, ep.failure, ep.is_for_replies) = (pair, None, false);
        ep.route.get_or_insert(route);
        Ok(key)
    }

    /// Finds or opens the link of an endpoint that has an address.
    pub(crate) fn find_link(&mut self, transports: &mut Transports, key: EpKey) -> Result<LinkId> {
        transports.connect(self.ep(key)?.address.as_ref().ok_or(Error::NotConnected)?)
    }

    pub(crate) fn bind(
        &mut self,
        transports: &mut Transports,
        key: EpKey,
        link: LinkId,
    ) -> Result<Path> {
        let (_, route) = transports.describe(link).ok_or(Error::Unreachable)?;
        let threshold = |it| {
            self.policy
                .threshold(&route, MemoryType::Host, it)
                .len
                .min(MAX_EAGER)
        };
        let thresholds = [Operation::Tagged, Operation::Blocking, Operation::Active].map(threshold);
        let (ep, least) = (
            &mut self.eps[key],
            thresholds.into_iter().fold(usize::MAX, usize::min),
        );
        let path = Path {
            link,
            ep: key,
            thresholds,
            has_set_thresholds: self.policy.has_set_thresholds(),
            inline_below: if link.crosses_network() { 0 } else { least },
            hca_inline_below: if link.is_rdma() {
                least.min(u8::MAX.into()) as u8
            } else {
                0
            },
            reads_regions: link.is_rdma()
                && route.direct.is_some()
                && self.policy.chooses_between_nodes(),
            is_same_host: ep
                .address
                .as_ref()
                .is_some_and(|it| it.host() == transports.address().host()),
        };
        (ep.route, ep.path) = (Some(route), Some(path));
        if ep.reports_peer_failure {
            transports.enable_keepalive(link);
        }
        Ok(path)
    }

    /// The endpoints that have used a link that is down, and those to a `lost` peer that have yet
    /// to connect, unless both sides `have_agreed` to close the link.
    pub(crate) fn on_link_down(
        &mut self,
        link: LinkId,
        lost: Option<WorkerId>,
        have_agreed: bool,
    ) -> Vec<EpKey> {
        let to_peer = lost.into_iter().flat_map(|peer| self.to_peer(peer));
        let affected =
            to_peer.filter(|(_, ep)| ep.path.map_or(!have_agreed, |path| path.link == link));
        let mut keys: Vec<_> = affected.map(|(key, _)| key).collect();
        keys.extend(self.own_links.remove(&link).map(|own| own.ep));
        keys.sort_unstable();
        keys
    }
}
