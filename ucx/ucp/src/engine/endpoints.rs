//! Endpoints: the application's names for peers.
//!
//! An endpoint that is made from an address owns no connection. It finds the link to its peer when
//! it first sends, shares it with the other endpoints to that peer, and leaves it open when it is
//! closed. `meeting.rs` has the endpoints of clients and servers.

use std::ffi::c_void;
use std::ptr::NonNull;

use rustc_hash::{FxHashMap, FxHashSet};
use slotmap::SlotMap;
use ucx_ucs::{Error, Result};
use ucx_uct::{Address, LinkId, LinkMap, Profile, ResourceKind, WorkerId};

use super::direct::Ordering;
use super::meeting::Meeting;
use super::pairing::Pair;
use super::{ConnectionEvent, Engine};
use crate::memory::{RemoteKey, RemoteMemory};
use crate::selection::{MemoryType, Operation};
use crate::wire::{MAX_EAGER, Party};
use crate::worker::{Endpoint, ErrorHandler, Worker};

slotmap::new_key_type! {
    /// An endpoint's place in its worker. The null key stands for no endpoint.
    pub(crate) struct EndpointKey;
}

/// What an application chooses for an endpoint.
#[derive(Clone, Debug)]
pub struct EndpointParams {
    /// What to call when the peer fails.
    pub error_handler: Option<ErrorHandler>,
    /// Whether a flush should report a failed peer even if nothing was lost.
    pub reports_peer_failure: bool,
    /// Whether an endpoint to its own worker pairs with the next such one, and not with itself.
    pub avoids_loopback: bool,
    /// The application's own value.
    pub user_data: *mut c_void,
    /// A name for queries.
    pub name: Option<String>,
}

impl Default for EndpointParams {
    fn default() -> Self {
        Self {
            error_handler: None,
            reports_peer_failure: false,
            avoids_loopback: false,
            user_data: std::ptr::null_mut(),
            name: None,
        }
    }
}

/// How to send on an endpoint.
#[derive(Clone, Copy)]
pub(super) struct Path {
    pub(super) link: LinkId,
    /// The length from which each kind of operation goes by rendezvous.
    thresholds: [usize; 3],
    /// The express calls take nothing from this length on.
    pub(super) express_below: usize,
}

impl Path {
    #[inline(always)]
    pub(super) fn is_eager(self, operation: Operation, len: usize) -> bool {
        len < self.thresholds[operation as usize]
    }
}

pub(super) struct State {
    /// Nothing before the first send, and after a failure.
    pub(super) path: Option<Path>,
    pub(super) failure: Option<Error>,
    /// The link's count of unanswered writes, as of this endpoint's latest one.
    pub(super) last_write: u64,
    /// The peer failed before it had confirmed all of them.
    pub(super) has_lost_writes: bool,
    pub(super) ordering: Ordering,
    /// The partner has too much of its stream unread.
    pub(super) is_stream_throttled: bool,
    pub(super) params: EndpointParams,
    pub(super) pair: Pair,
    pub(super) peer: WorkerId,
    pub(super) route: Option<Profile>,
    /// Nothing for an endpoint that was made to answer a message, or has yet to meet its peer.
    pub(super) address: Option<Box<Address>>,
    pub(super) meeting: Option<Box<Meeting>>,
    handle: Box<Endpoint>,
}

impl State {
    pub(super) fn handle(&self) -> NonNull<Endpoint> {
        NonNull::from(&*self.handle)
    }
}

#[derive(Default)]
pub(super) struct Endpoints {
    pub(super) states: SlotMap<EndpointKey, State>,
    by_peer: FxHashMap<WorkerId, FxHashSet<EndpointKey>>,
    /// The endpoint of each link that has one to itself. It may have been closed.
    pub(super) owners: LinkMap<EndpointKey>,
}

impl Endpoints {
    #[inline(always)]
    pub(super) fn state(&mut self, key: EndpointKey) -> Result<&mut State> {
        self.states.get_mut(key).ok_or(Error::InvalidParam)
    }

    pub(super) fn to_peer(&self, peer: WorkerId) -> impl Iterator<Item = &State> {
        let keys = self.by_peer.get(&peer).into_iter().flatten();
        keys.filter_map(|&key| self.states.get(key))
    }

    /// Records who an endpoint's peer is.
    pub(super) fn introduce(&mut self, key: EndpointKey, address: Address) {
        self.leave_peer(key);
        self.by_peer
            .entry(address.worker())
            .or_default()
            .insert(key);
        let state = &mut self.states[key];
        (state.peer, state.address) = (address.worker(), Some(Box::new(address)));
    }

    fn leave_peer(&mut self, key: EndpointKey) -> Option<()> {
        let peer = self.states.get(key)?.peer;
        let siblings = self.by_peer.get_mut(&peer)?;
        siblings.remove(&key);
        siblings
            .is_empty()
            .then(|| drop(self.by_peer.remove(&peer)))
    }

    pub(super) fn remove(&mut self, key: EndpointKey) -> Option<State> {
        self.leave_peer(key);
        self.states.remove(key)
    }
}

impl Engine {
    pub(super) fn add_endpoint(
        &mut self,
        worker: &Worker,
        peer: WorkerId,
        pair: Pair,
        params: EndpointParams,
    ) -> EndpointKey {
        let key = self.endpoints.states.insert_with_key(|key| State {
            path: None,
            failure: None,
            last_write: 0,
            has_lost_writes: false,
            ordering: Ordering::default(),
            is_stream_throttled: false,
            params,
            pair,
            peer,
            route: None,
            address: None,
            meeting: None,
            handle: Box::new(Endpoint::new(worker, key)),
        });
        self.endpoints.by_peer.entry(peer).or_default().insert(key);
        let entry = self.inbox.directory.entries.entry(pair.name).or_default();
        entry.endpoint = key;
        self.inbox.streams.list(entry);
        key
    }

    /// Checks that the peer is within reach. It connects only if the application wants to hear of
    /// the peer's failure, which takes a link to notice.
    pub(crate) fn create_endpoint(
        &mut self,
        worker: &Worker,
        address: Address,
        params: EndpointParams,
    ) -> Result<NonNull<Endpoint>> {
        let (own, peer) = (self.network.address().worker(), address.worker());
        let Some(route) = self.network.route(&address) else {
            tracing::error!(
                "no route to worker {peer}: it offers {}, and this worker has {}. Shared memory needs the same host and network namespace; check UCX_TLS and UCX_NET_DEVICES on both sides",
                address.offers(),
                self.network.address().offers(),
            );
            return Err(Error::Unreachable);
        };
        let pair = self
            .inbox
            .directory
            .next_pair(own, peer, params.avoids_loopback);
        let key = match self.inbox.directory.endpoint(pair.name) {
            // It was made already, to answer its partner.
            Some(key) => {
                let state = &mut self.endpoints.states[key];
                (state.params, state.pair, state.failure) = (params, pair, None);
                if let Some(path) = state.path.filter(|_| state.params.reports_peer_failure) {
                    self.network.enable_keepalive(path.link);
                }
                key
            }
            None => self.add_endpoint(worker, peer, pair, params),
        };
        self.endpoints.introduce(key, address);
        self.endpoints.states[key].route.get_or_insert(route);
        self.announce_protocols(key);
        let params = &self.endpoints.states[key].params;
        if params.reports_peer_failure && params.error_handler.is_some() {
            // The handler hears of a failure.
            let _ = self.path(key);
        }
        Ok(self.endpoints.states[key].handle())
    }

    /// The endpoint on which to answer a message that said `name`, made if need be. Nothing if it
    /// was a client's or a server's, and has been closed.
    #[inline(never)]
    pub(crate) fn reply_endpoint(
        &mut self,
        worker: &Worker,
        name: Party,
        link: LinkId,
    ) -> Option<NonNull<Endpoint>> {
        let key = self.inbox.directory.endpoint(name).or_else(|| {
            let peer = Some(WorkerId(name.worker)).filter(|&peer| peer != WorkerId::UNKNOWN)?;
            let pair = Pair::answering(self.network.address().worker(), name);
            let key = self.add_endpoint(worker, peer, pair, EndpointParams::default());
            if self.bind(key, link).is_err() {
                self.endpoints.states[key].failure = Some(Error::ConnectionReset);
            }
            Some(key)
        })?;
        Some(self.endpoints.states[key].handle())
    }

    pub(super) fn bind(&mut self, key: EndpointKey, link: LinkId) -> Result<Path> {
        let (_, route) = self.network.describe(link).ok_or(Error::Unreachable)?;
        let is_throttled = self
            .outbox
            .channels
            .get(link)
            .is_some_and(|channel| channel.is_throttled);
        let thresholds =
            [Operation::Tagged, Operation::Blocking, Operation::Active].map(|operation| {
                match operation {
                    Operation::Tagged | Operation::Blocking if is_throttled => 0,
                    _ => self
                        .policy
                        .threshold(&route, MemoryType::Host, operation)
                        .len
                        .min(MAX_EAGER),
                }
            });
        let state = &mut self.endpoints.states[key];
        let express_below = thresholds
            .into_iter()
            .min()
            .filter(|_| !state.is_stream_throttled)
            .unwrap_or(0);
        let path = Path {
            link,
            thresholds,
            express_below,
        };
        (state.route, state.path) = (Some(route), Some(path));
        if state.params.reports_peer_failure {
            self.network.enable_keepalive(link);
        }
        if !link.is_provisional() {
            self.announce_protocols(key);
        }
        Ok(path)
    }

    /// How to send on the endpoint, which connects it if this is its first use.
    #[inline(always)]
    pub(super) fn path(&mut self, key: EndpointKey) -> Result<Path> {
        match self.endpoints.states.get(key).and_then(|state| state.path) {
            Some(path) => Ok(path),
            None => self.connect(key),
        }
    }

    #[cold]
    fn connect(&mut self, key: EndpointKey) -> Result<Path> {
        let state = self.endpoints.state(key)?;
        if let Some(failure) = state.failure {
            self.losses.warn_of(state.peer);
            return Err(failure);
        }
        let (peer, is_handled) = (state.peer, state.params.error_handler.is_some());
        let link = self
            .network
            .connect(state.address.as_ref().ok_or(Error::NotConnected)?);
        link.and_then(|link| self.bind(key, link)).inspect_err(|&error| {
            if !is_handled {
                tracing::error!(
                    "cannot connect to worker {peer}: {error}; UCX_LOG_LEVEL=info shows what was tried"
                );
            }
            self.fail_endpoint(key, error);
        })
    }

    /// Fails the endpoints that used `link`, and those to a `lost` peer that have yet to connect.
    pub(super) fn fail_endpoints(
        &mut self,
        link: LinkId,
        lost: Option<WorkerId>,
        flushed_writes: u64,
        error: Error,
    ) {
        let to_peer = lost.and_then(|peer| self.endpoints.by_peer.get(&peer));
        let mut keys: Vec<_> = to_peer.into_iter().flatten().copied().collect();
        keys.extend(self.endpoints.owners.remove(link));
        keys.sort_unstable();
        for key in keys {
            let Some(state) = self.endpoints.states.get_mut(key) else {
                continue;
            };
            if state.path.is_none_or(|path| path.link == link) {
                state.has_lost_writes |= state.path.is_some() && state.last_write > flushed_writes;
                self.fail_endpoint(key, error);
            }
        }
    }

    pub(super) fn fail_endpoint(&mut self, key: EndpointKey, error: Error) {
        let Some(state) = self
            .endpoints
            .states
            .get_mut(key)
            .filter(|state| state.failure.is_none())
        else {
            return;
        };
        (state.path, state.failure) = (None, Some(error));
        let entry = self.inbox.directory.entries.get_mut(&state.pair.name);
        if let Some(stream) = entry.and_then(|entry| entry.stream.as_mut()) {
            stream.fail_receives(error, &mut self.inbox.events);
        }
        self.inbox.events.push(ConnectionEvent::EndpointFailed(key));
    }

    /// What to call for a failure, unless the endpoint has been closed since.
    #[cold]
    pub(crate) fn failure_report(
        &self,
        key: EndpointKey,
    ) -> Option<(ErrorHandler, NonNull<Endpoint>, Error)> {
        let state = self.endpoints.states.get(key)?;
        Some((state.params.error_handler?, state.handle(), state.failure?))
    }

    pub(crate) fn endpoint_failure(&self, key: EndpointKey) -> Option<Error> {
        self.endpoints.states.get(key)?.failure
    }

    pub(crate) fn endpoint_params(&mut self, key: EndpointKey) -> Result<&mut EndpointParams> {
        Ok(&mut self.endpoints.state(key)?.params)
    }

    pub(crate) fn unpack_key(
        &mut self,
        endpoint: EndpointKey,
        key: RemoteKey,
    ) -> Result<RemoteMemory> {
        let state = self.endpoints.state(endpoint)?;
        let lacks_adapters = state.path.is_none_or(|path| !path.link.is_provisional())
            && (state.route)
                .is_some_and(|route| route.kind != ResourceKind::Network || route.direct.is_none());
        let key = if lacks_adapters {
            key.without_adapter()
        } else {
            key
        };
        let may_be_near = state
            .route
            .is_some_and(|route| route.kind != ResourceKind::Network)
            || state.path.is_some_and(|path| path.link.is_provisional());
        Ok(if may_be_near {
            RemoteMemory::nearby(key, &self.inbox.regions)
        } else {
            key.into()
        })
    }
}
