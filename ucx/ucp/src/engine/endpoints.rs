//! Endpoints: the application's names for peers.
//!
//! An endpoint owns no connection. It finds the link to its peer when it first sends, shares it
//! with the other endpoints to that peer, and leaves it open when it is closed.

use std::ffi::c_void;
use std::ptr::NonNull;

use rustc_hash::FxHashMap;
use slotmap::SlotMap;
use ucx_ucs::config::{Config, Scoped, Size};
use ucx_ucs::{Error, Result};
use ucx_uct::{Address, LinkId, Profile, WorkerId};

use super::{Engine, Event};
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
            user_data: std::ptr::null_mut(),
            name: None,
        }
    }
}

/// What there is to know about an endpoint.
#[derive(Clone, Debug)]
pub struct EndpointInfo {
    /// What the application chose.
    pub params: EndpointParams,
    /// The peer's name.
    pub peer: WorkerId,
    /// Each transport in use, or about to be, with its device.
    pub lanes: Vec<(&'static str, String)>,
    /// The size from which messages go by rendezvous.
    pub rendezvous_from: usize,
}

/// How to send on an endpoint.
#[derive(Clone, Copy)]
pub(super) struct Path {
    pub(super) link: LinkId,
    pub(super) rendezvous_from: usize,
    /// The same, for a sender that blocks until its buffer is free.
    pub(super) blocking_rendezvous_from: usize,
    /// The lower of the two.
    pub(super) express_below: usize,
}

pub(super) struct State {
    /// Nothing before the first send, and after a failure.
    pub(super) path: Option<Path>,
    pub(super) failure: Option<Error>,
    /// The link's count of unanswered writes, as of this endpoint's latest one.
    pub(super) last_write: u64,
    /// The peer failed before it had confirmed all of them.
    pub(super) has_lost_writes: bool,
    pub(super) params: EndpointParams,
    peer: WorkerId,
    route: Option<Profile>,
    /// Nothing for an endpoint that was made to answer a message.
    address: Option<Box<Address>>,
    handle: Box<Endpoint>,
}

pub(super) struct Endpoints {
    pub(super) states: SlotMap<EndpointKey, State>,
    by_peer: FxHashMap<WorkerId, Vec<EndpointKey>>,
    rendezvous_from: Scoped<Size>,
    blocking_rendezvous_from: Size,
}

impl Endpoints {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            states: SlotMap::with_key(),
            by_peer: FxHashMap::default(),
            rendezvous_from: config.rndv_thresh,
            blocking_rendezvous_from: config.rndv_send_nbr_thresh,
        }
    }

    fn insert(
        &mut self,
        worker: &Worker,
        peer: WorkerId,
        route: Option<Profile>,
        address: Option<Address>,
        params: EndpointParams,
    ) -> EndpointKey {
        let key = self.states.insert_with_key(|key| {
            let handle = Box::new(Endpoint::new(worker, key));
            State {
                path: None,
                failure: None,
                last_write: 0,
                has_lost_writes: false,
                params,
                peer,
                route,
                address: address.map(Box::new),
                handle,
            }
        });
        self.by_peer.entry(peer).or_default().push(key);
        key
    }

    pub(super) fn remove(&mut self, key: EndpointKey) {
        let Some(state) = self.states.remove(key) else {
            return;
        };
        if let Some(siblings) = self.by_peer.get_mut(&state.peer) {
            if let Some(at) = siblings.iter().position(|&other| other == key) {
                siblings.swap_remove(at);
            }
            if siblings.is_empty() {
                self.by_peer.remove(&state.peer);
            }
        }
    }

    fn threshold(&self, route: &Profile) -> Size {
        if route.intra_node {
            self.rendezvous_from.intra
        } else {
            self.rendezvous_from.inter
        }
    }

    fn bind(&mut self, key: EndpointKey, link: LinkId, route: Profile) -> Path {
        let threshold = self.threshold(&route);
        let rendezvous_from = threshold.or(route.rendezvous_from);
        let blocking_rendezvous_from =
            threshold.or(self.blocking_rendezvous_from.or(route.rendezvous_from));
        let state = &mut self.states[key];
        state.route = Some(route);
        *state.path.insert(Path {
            link,
            rendezvous_from,
            blocking_rendezvous_from,
            express_below: rendezvous_from.min(blocking_rendezvous_from),
        })
    }

    fn handle(&self, key: EndpointKey) -> NonNull<Endpoint> {
        NonNull::from(&*self.states[key].handle)
    }
}

impl Engine {
    /// Checks that the peer is within reach, but connects nothing.
    pub(crate) fn create_endpoint(
        &mut self,
        worker: &Worker,
        address: Address,
        params: EndpointParams,
    ) -> Result<NonNull<Endpoint>> {
        let Some(route) = self.network.route(&address) else {
            tracing::error!(
                "no route to worker {}: it offers {}, and this worker has {}. Shared memory needs the same host and network namespace; check UCX_TLS and UCX_NET_DEVICES on both sides",
                address.worker(),
                address.offers(),
                self.network.address().offers(),
            );
            return Err(Error::Unreachable);
        };
        let key =
            self.endpoints
                .insert(worker, address.worker(), Some(route), Some(address), params);
        Ok(self.endpoints.handle(key))
    }

    /// An endpoint on which to answer `peer`: the application's own if it has one.
    pub(crate) fn reply_endpoint(
        &mut self,
        worker: &Worker,
        peer: WorkerId,
        link: LinkId,
    ) -> NonNull<Endpoint> {
        let known = self
            .endpoints
            .by_peer
            .get(&peer)
            .and_then(|keys| keys.first().copied());
        let key = known.unwrap_or_else(|| {
            let key = self
                .endpoints
                .insert(worker, peer, None, None, EndpointParams::default());
            match self.network.describe(link) {
                Some((_, route)) => drop(self.endpoints.bind(key, link, route)),
                None => self.endpoints.states[key].failure = Some(Error::ConnectionReset),
            }
            key
        });
        self.endpoints.handle(key)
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
        let state = self.endpoints.states.get(key).ok_or(Error::InvalidParam)?;
        if let Some(failure) = state.failure {
            return Err(failure);
        }
        let (peer, is_handled) = (state.peer, state.params.error_handler.is_some());
        let link = self
            .network
            .connect(state.address.as_ref().ok_or(Error::NotConnected)?);
        match link
            .and_then(|link| Ok((link, self.network.describe(link).ok_or(Error::Unreachable)?)))
        {
            Ok((link, (_, route))) => Ok(self.endpoints.bind(key, link, route)),
            Err(error) => {
                if !is_handled {
                    tracing::error!(
                        "cannot connect to worker {peer}: {error}; UCX_LOG_LEVEL=info shows what was tried"
                    );
                }
                self.fail_endpoint(key, error);
                Err(error)
            }
        }
    }

    /// Fails the endpoints that used `link`, and those to its peer that have yet to connect.
    pub(super) fn fail_endpoints(
        &mut self,
        link: LinkId,
        peer: WorkerId,
        flushed_writes: u64,
        error: Error,
    ) {
        for key in self
            .endpoints
            .by_peer
            .get(&peer)
            .cloned()
            .unwrap_or_default()
        {
            let state = &mut self.endpoints.states[key];
            if state.path.is_none_or(|path| path.link == link) {
                state.has_lost_writes |= state.path.is_some() && state.last_write > flushed_writes;
                self.fail_endpoint(key, error);
            }
        }
    }

    fn fail_endpoint(&mut self, key: EndpointKey, error: Error) {
        let state = &mut self.endpoints.states[key];
        if state.failure.is_none() {
            (state.path, state.failure) = (None, Some(error));
            self.inbox.events.push(Event::EndpointFailed(key));
        }
    }

    /// What to call for a failure, unless the endpoint has been closed since.
    pub(crate) fn failure_report(
        &self,
        key: EndpointKey,
    ) -> Option<(ErrorHandler, NonNull<Endpoint>, Error)> {
        let state = self.endpoints.states.get(key)?;
        Some((
            state.params.error_handler?,
            self.endpoints.handle(key),
            state.failure?,
        ))
    }

    pub(crate) fn endpoint_failure(&self, key: EndpointKey) -> Option<Error> {
        self.endpoints.states.get(key)?.failure
    }

    pub(crate) fn endpoint_params(&mut self, key: EndpointKey) -> Result<&mut EndpointParams> {
        self.endpoints
            .states
            .get_mut(key)
            .map(|state| &mut state.params)
            .ok_or(Error::InvalidParam)
    }

    pub(crate) fn endpoint_info(&self, key: EndpointKey) -> Result<EndpointInfo> {
        let state = self.endpoints.states.get(key).ok_or(Error::InvalidParam)?;
        let mut info = EndpointInfo {
            params: state.params.clone(),
            peer: state.peer,
            lanes: Vec::new(),
            rendezvous_from: usize::MAX,
        };
        if let Some(route) = &state.route {
            let device = self.network.device_of(
                route,
                state.path.map(|path| path.link),
                state.address.as_deref(),
            );
            let direct = route
                .direct_transport
                .filter(|&direct| direct != route.transport);
            info.lanes.extend(
                [route.transport]
                    .into_iter()
                    .chain(direct)
                    .map(|transport| (transport, device.to_owned())),
            );
            info.rendezvous_from = self.endpoints.threshold(route).or(route.rendezvous_from);
        }
        Ok(info)
    }
}
