//! The transports `rc_verbs`, `ud_verbs` and `srd`, whose work is done by the `ib` module.

mod domain;
mod memory;
mod transfers;
mod worker;

use std::io;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use slotmap::{KeyData, SecondaryMap, SlotMap};
use ucx_module::transport::{Down, Event, IfaceAddress, MAX_SHORT, RC, Route, SRD};
use ucx_ucs::identity::ProcessId;
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::status::result_of;
use ucx_ucs::{Error, Result};

pub(crate) use self::domain::{Domain, MODES, hca_names};
pub use self::domain::{Port, ports};
use self::memory::Pinned;
pub(crate) use self::memory::Registry;
pub use self::memory::{HcaKey, Mapping, Memh, Registration};
pub use self::transfers::Access;
use self::transfers::{Outstanding, TransferKey};
use self::worker::Worker;
use crate::address::{Address, Identity, WorkerId};
use crate::poller::{Poller, Watched};
use crate::transport::{
    Cost, Lane, LinkId, Loss, Mark, Profile, Receiver, RemoteBuffer, ResourceKind, Sent, Slot,
    Traffic, Transport, TransportId, Urgency, deliver,
};

/// Estimates for an HCA of today: the nanoseconds of a message and of a read, and the
/// megabytes a second at which data passes through the buffers of each transport.
const MESSAGE_LATENCY: u32 = 1500;
const READ_LATENCY: u32 = 3000;
const COPY_BANDWIDTH: [u32; 3] = [6000, 3000, 3000];

#[derive(Debug)]
struct Link {
    peer: WorkerId,
    /// The default, until it is up.
    route: Route,
    messages_sent: u64,
    /// By their address and keys. One buffer may be exposed several times.
    exposed: FxHashMap<RemoteBuffer, Vec<Pinned>>,
    outstanding: SlotMap<TransferKey, Outstanding>,
}

impl Link {
    fn end(self, id: LinkId, down: Down<'_>, registry: &Registry, receiver: &mut impl Receiver) {
        // The peer's RMA QPs are gone, but it could connect again and use an old rkey.
        for pinned in self.exposed.into_values().flatten() {
            registry.revoke(&pinned);
        }
        drop(self.outstanding);
        let cause = down.cause.read();
        if !cause.is_empty() {
            let mut loss = Loss::new(self.peer, Some(cause.into_owned()));
            loss.ip = Some(std::net::Ipv6Addr::from(down.gid).to_canonical());
            receiver.on_loss(id, loss);
        }
        if down.undelivered > 0 {
            let end = self.messages_sent;
            receiver.on_undelivered(id, end.saturating_sub(down.undelivered)..end);
        }
        let error = result_of(down.status).err().unwrap_or(Error::Io);
        receiver.on_link_down(id, down.was_shared.then_some(self.peer), error);
    }
}

#[derive(Debug)]
pub(crate) struct Rdma {
    /// First, so that transfers have stopped before their memory is let go.
    worker: Worker,
    registry: Arc<Registry>,
    links: SecondaryMap<Slot, Link>,
    /// The peers whose links have stalled, for as long as another transport has them.
    avoided: FxHashSet<WorkerId>,
    process: ProcessId,
    is_tick: bool,
    is_receiving: bool,
    /// In the order of [`MODES`].
    traffic: [Traffic; 3],
    _wakeup: Watched,
    poller: Arc<Poller>,
}

fn index_of(route: &Route) -> usize {
    usize::from(route.mode >> 1).min(MODES.len() - 1)
}

/// The same for the transport that does a route's reads.
fn index_of_reads(route: &Route) -> usize {
    if route.mode == SRD {
        index_of(route)
    } else {
        0
    }
}

fn record_link(
    links: &mut SecondaryMap<Slot, Link>,
    slot: Slot,
    peer: WorkerId,
) -> Option<&mut Link> {
    let new = || Link {
        peer,
        route: Route::default(),
        messages_sent: 0,
        exposed: FxHashMap::default(),
        outstanding: SlotMap::with_key(),
    };
    Some(links.entry(slot)?.or_insert_with(new))
}

fn id_of(slot: Slot) -> LinkId {
    LinkId {
        tl: TransportId::Rdma,
        slot,
    }
}

impl Rdma {
    /// `None` if the module has failed, and has said why.
    pub(crate) fn open(
        registry: &Arc<Registry>,
        identity: Identity,
        poller: &Arc<Poller>,
    ) -> Option<io::Result<Box<Self>>> {
        let (worker, descriptor) = Worker::open(&registry.domain, &identity)?;
        let wakeup = descriptor.and_then(|fd| Watched::new(fd, poller, TransportId::Rdma));
        Some(wakeup.map(|wakeup| {
            Box::new(Self {
                worker,
                registry: Arc::clone(registry),
                links: SecondaryMap::new(),
                avoided: FxHashSet::default(),
                process: ProcessId::current(),
                is_tick: false,
                is_receiving: true,
                traffic: Default::default(),
                _wakeup: wakeup,
                poller: Arc::clone(poller),
            })
        }))
    }

    pub(crate) fn address(&self) -> IfaceAddress {
        self.worker.address
    }

    fn route_to(&self, peer: &Address) -> Option<Route> {
        let address = peer
            .rdma
            .as_deref()
            .filter(|_| !self.avoided.contains(&peer.worker()))?;
        self.registry.domain.route(address)
    }

    /// Finds or opens a link. If it `has_fallback`, the peer may then become one that is not reached.
    pub(crate) fn connect_or_stall(&mut self, peer: &Address, has_fallback: bool) -> Result<Slot> {
        let address = peer.rdma.as_ref().ok_or(Error::Unreachable)?;
        let slot = self.worker.connect(&peer.identity, address, has_fallback)?;
        record_link(&mut self.links, slot, peer.worker());
        Ok(slot)
    }

    pub(crate) fn is_connecting(&self, link: Slot) -> bool {
        self.links
            .get(link)
            .is_some_and(|link| link.route.mode == 0)
    }

    /// Lets the next link to `peer` try RDMA again.
    pub(crate) fn forget(&mut self, peer: WorkerId) {
        self.avoided.remove(&peer);
    }

    /// Sends a message of `len` bytes, if the HCA can take it inline at once.
    #[inline(always)]
    pub(crate) fn send_short(
        &mut self,
        link: Slot,
        kind: u8,
        len: usize,
        fill: impl FnOnce(SpanMut<'_>),
    ) -> bool {
        let mut bytes = [0; MAX_SHORT];
        let Some((bytes, state)) = bytes.get_mut(..len).zip(self.links.get_mut(link)) else {
            return false;
        };
        fill(SpanMut::from(&mut *bytes));
        let is_sent = self.worker.send_short(link, kind, Span::from(&*bytes));
        if is_sent {
            self.traffic[0].sent += len as u64;
            state.messages_sent += 1;
        }
        is_sent
    }

    fn port(&self, index: u8) -> &Port {
        &self.registry.domain.ports[usize::from(index)]
    }

    fn lane_of(&self, route: Route) -> Lane {
        let port = self.port(route.port);
        Lane {
            device: port.name.clone(),
            bandwidth: port.facts.bandwidth,
        }
    }

    pub(crate) fn lane(&self, link: Slot) -> Option<Lane> {
        Some(self.lane_of(self.links.get(link)?.route))
    }

    /// The port of a new link to `peer`, or else the first.
    pub(crate) fn first_lane(&self, peer: Option<&Address>) -> Lane {
        self.lane_of(
            peer.and_then(|peer| self.route_to(peer))
                .unwrap_or_default(),
        )
    }

    fn describe(&self, route: Route) -> Profile {
        let reads = Cost {
            latency: READ_LATENCY,
            bandwidth: route.read_bandwidth,
        };
        Profile {
            transport: MODES[index_of(&route)].1,
            messages: Cost {
                latency: MESSAGE_LATENCY,
                bandwidth: (self.port(route.port).facts.bandwidth)
                    .min(COPY_BANDWIDTH[index_of(&route)]),
            },
            direct: (reads.bandwidth > 0).then_some((MODES[index_of_reads(&route)].1, reads)),
            kind: ResourceKind::Network,
        }
    }

    pub(crate) fn traffic_by_name(&self) -> impl Iterator<Item = (&'static str, Traffic)> {
        MODES.into_iter().map(|(_, name)| name).zip(self.traffic)
    }

    fn take_exposed(&mut self, link: Slot, buffer: RemoteBuffer) -> Option<Pinned> {
        let exposed = &mut self.links.get_mut(link)?.exposed;
        match exposed.get_mut(&buffer)? {
            several if several.len() > 1 => several.pop(),
            _ => exposed.remove(&buffer)?.pop(),
        }
    }

    #[inline(always)]
    pub(crate) fn has_links(&self) -> bool {
        !self.links.is_empty()
    }

    #[inline(never)]
    fn poll_module(&mut self, receiver: &mut impl Receiver) -> usize {
        if !self.process.is_current() {
            return self.disown_links(receiver);
        }
        self.is_receiving = true;
        let (links, traffic) = (&mut self.links, &mut self.traffic);
        let report = |slot, event: Event<'_>| match event {
            Event::Up(peer, route) => {
                record_link(links, slot, WorkerId(peer))
                    .into_iter()
                    .for_each(|it| it.route = route);
                receiver.on_link_settled(id_of(slot));
            }
            Event::Stalled => {
                if let Some(link) = links.remove(slot) {
                    self.avoided.insert(link.peer);
                    receiver.on_link_settled(id_of(slot));
                }
            }
            Event::Written(token, status) => {
                receiver.on_accessed(id_of(slot), token, result_of(status).map(|()| 0))
            }
            Event::Messages(messages) => {
                let index = links.get(slot).map_or(0, |link| index_of(&link.route));
                for (kind, data) in messages.iter() {
                    traffic[index].received += data.len() as u64;
                    deliver(receiver, id_of(slot), kind, data);
                }
            }
            Event::Transferred(token, status, value) => {
                let (link, key) = (links.get_mut(slot), KeyData::from_ffi(token).into());
                let found = link
                    .and_then(|it| Some((it.outstanding.remove(key)?, index_of_reads(&it.route))));
                if let Some((transfer, index)) = found {
                    let outcome = result_of(status).map(|()| value);
                    transfer.report(id_of(slot), outcome, &mut traffic[index], receiver);
                }
            }
            Event::Down(down) => {
                if let Some(link) = links.remove(slot) {
                    link.end(id_of(slot), down, &self.registry, receiver);
                }
            }
        };
        self.worker.poll(std::mem::take(&mut self.is_tick), report)
    }

    /// Fails the links that a forked child has inherited. They are still the parent's.
    #[cold]
    fn disown_links(&mut self, receiver: &mut impl Receiver) -> usize {
        let count = self.links.len();
        if count > 0 {
            tracing::error!(
                "a forked child cannot use its parent's RDMA links; call ucp_init in the child"
            );
        }
        for (slot, link) in self.links.drain() {
            receiver.on_link_down(id_of(slot), Some(link.peer), Error::Unsupported);
        }
        count
    }
}

impl Transport for Rdma {
    fn profile(&self) -> Profile {
        self.describe(Route {
            mode: RC,
            ..Route::default()
        })
    }

    fn profile_to(&self, peer: &Address) -> Option<Profile> {
        Some(self.describe(self.route_to(peer)?))
    }

    fn profile_of(&self, link: Slot) -> Profile {
        self.links
            .get(link)
            .map_or_else(|| self.profile(), |link| self.describe(link.route))
    }

    fn reaches(&self, peer: &Address) -> bool {
        self.route_to(peer).is_some()
    }

    fn connect(&mut self, peer: &Address) -> Result<Slot> {
        self.connect_or_stall(peer, false)
    }

    fn peer_of(&self, link: Slot) -> Option<WorkerId> {
        Some(self.links.get(link)?.peer)
    }

    #[inline(never)]
    fn send(
        &mut self,
        link: Slot,
        kind: u8,
        most: usize,
        _urgency: Urgency,
        fill: impl FnOnce(SpanMut<'_>) -> usize,
    ) -> Sent {
        let Some(state) = self.links.get_mut(link) else {
            return Sent::NoRoom;
        };
        self.worker
            .send(link, kind, most, fill)
            .map_or(Sent::NoRoom, |len| {
                self.traffic[index_of(&state.route)].sent += len as u64;
                state.messages_sent += 1;
                Sent::Done
            })
    }

    fn position(&self, link: Slot) -> u64 {
        self.links.get(link).map_or(0, |link| link.messages_sent)
    }

    fn confirm(&mut self, link: Slot) -> Option<Mark> {
        self.links.get(link)?;
        let mark = Mark(self.worker.confirm(link));
        (!self.is_confirmed(link, mark)).then_some(mark)
    }

    fn is_confirmed(&mut self, link: Slot, mark: Mark) -> bool {
        self.worker.acked(link) >= mark.0
    }

    fn enable_keepalive(&mut self, link: Slot) {
        self.worker.enable_keepalive(link);
    }

    fn release(&mut self, link: Slot, buffer: RemoteBuffer) {
        self.take_exposed(link, buffer);
    }

    fn revoke(&mut self, link: Slot, buffer: RemoteBuffer) {
        if let Some(pinned) = self.take_exposed(link, buffer) {
            self.registry.revoke(&pinned);
        }
    }

    fn abort(&mut self, link: Slot) {
        self.worker.abort(link);
    }

    #[inline(always)]
    fn poll(&mut self, receiver: &mut impl Receiver) -> usize {
        if self.is_tick || !self.links.is_empty() {
            self.poll_module(receiver)
        } else {
            0
        }
    }

    fn poll_without_receiving(&mut self) {
        self.is_receiving = false;
    }

    fn tick(&mut self) {
        self.is_tick = true;
        self.registry.drop_stale();
    }

    fn arm(&mut self) -> bool {
        let (is_idle, timer) = self.worker.arm(self.is_receiving);
        timer.inspect(|&delay| self.poller.set_background_alarm(delay));
        is_idle
    }

    /// That of the transport which does the reading.
    fn traffic(&mut self) -> &mut Traffic {
        let mode = self.registry.domain.modes() & SRD;
        &mut self.traffic[index_of_reads(&Route {
            mode,
            ..Route::default()
        })]
    }
}
