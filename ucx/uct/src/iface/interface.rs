//! One transport, open on one device.

#![forbid(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use ucx_ucs::config::Config;
use ucx_ucs::identity::ProcessId;
use ucx_ucs::span::{HeapBytes, Span, SpanMut};
use ucx_ucs::{Error, Result};

use super::component::{Component, DEVICE_ADDRESS_LEN, Reach};
use super::domain::{Md, TlResource};
use super::ep::{Callback, EpId, Event};
use super::gpu::Copier;
use super::idle::Waiting;
use super::link::{AM_IDS, MAX_DATA, PROBE, RMA};
use super::rx::{AmLayout, List, Rx};
use crate::{
    Address, AddressError, AmDesc, Cost, LinkId, MAX_MESSAGE, Sent, Traffic, Transports, Urgency,
};

/// How many of its device's IP addresses an interface offers, and the room for that many of IPv6.
const MAX_IP_ADDRESSES: usize = 8;
const LOCAL_ADDRESS_LEN: usize = 72;
const IP_ADDRESS_LEN: usize = 56 + MAX_IP_ADDRESSES * 20;
/// With one port.
const RDMA_ADDRESS_LEN: usize = 104;

/// Estimates for a copy over PCIe, and for one between two GPUs.
const GPU_COPY: Cost = Cost {
    latency: 8000,
    bandwidth: 20_000,
};
const GPU_IPC: Cost = Cost {
    bandwidth: 100_000,
    ..GPU_COPY
};

/// One transport, open on one device.
pub struct Interface {
    pub(super) component: &'static Component,
    pub(super) transports: Transports,
    pub(super) rx: Rx,
    pub(super) waiting: FxHashMap<EpId, Waiting>,
    /// What was moved with no message.
    pub(super) accessed: Traffic,
    /// Where a put that needs no message is packed.
    pub(super) scratch: HeapBytes,
    /// The number of fences so far.
    pub(super) epoch: u64,
    /// Of a transport for GPUs.
    pub(super) copier: Option<Copier>,
    resource: TlResource,
    process: ProcessId,
}

impl Interface {
    /// Opens one of the domain's transports on `device`.
    pub fn open(
        md: &Md,
        (transport, device): (&str, &str),
        config: &Config,
        layout: AmLayout,
    ) -> Result<Self> {
        let component = md.component;
        let resource = TlResource {
            transport: component.transport(transport)?,
            device: device.to_owned(),
        };
        let devices = md.devices_for(&resource, config)?;
        Ok(Self {
            component,
            transports: Transports::open(&devices, component.has_events())?,
            rx: Rx::new(component, layout),
            waiting: FxHashMap::default(),
            accessed: Traffic::default(),
            scratch: HeapBytes::default(),
            epoch: 0,
            copier: md.gpu.map(Copier::new),
            resource,
            process: ProcessId::current(),
        })
    }

    /// Fails in a forked child, which shares the rings and sockets with its parent. The child may
    /// only destroy endpoints and drop the interface.
    #[inline]
    pub fn check_process(&self) -> Result {
        match self.process.is_current() {
            true => Ok(()),
            false => Err(self.refuse_child()),
        }
    }

    #[cold]
    fn refuse_child(&self) -> Error {
        static WARNED_IN: AtomicU64 = AtomicU64::new(0);
        let (TlResource { transport, device }, here) = (&self.resource, ProcessId::current().0);
        // Once, since a loop of progress calls would fill the log.
        if WARNED_IN.swap(here, Relaxed) != here {
            tracing::error!(
                "interface {transport}/{device} was opened before a fork, and belongs to the parent; open a new one in the child"
            );
        }
        Error::Unsupported
    }

    /// An estimate of its operations. One that `is_copied` passes through the transport's buffers.
    pub fn cost(&self, is_copied: bool) -> Option<Cost> {
        let own = self.transports.address();
        let profile = self.transports.route(own)?;
        let bandwidth = self.transports.first_lane(&profile, Some(own)).bandwidth;
        match self.component.reach {
            Reach::Kernel => profile.direct.map(|(_, cost)| cost),
            Reach::GpuCopy => Some(GPU_COPY),
            Reach::GpuIpc => Some(GPU_IPC),
            Reach::Hca if is_copied || profile.direct.is_none() => Some(profile.messages),
            _ => Some(Cost {
                bandwidth,
                ..profile.messages
            }),
        }
    }

    /// Where its device is.
    pub fn device_address(&self) -> [u8; DEVICE_ADDRESS_LEN] {
        self.component.reach.device_address(&self.resource.device)
    }

    /// All that a peer needs to connect. It is as long on every host, since clients assume so.
    pub fn address(&self) -> Vec<u8> {
        let mut address = self.transports.address().clone();
        address.process = None;
        address.tcp.truncate(MAX_IP_ADDRESSES);
        let len = match self.component.reach {
            Reach::Messages => IP_ADDRESS_LEN,
            Reach::Hca => RDMA_ADDRESS_LEN,
            _ => LOCAL_ADDRESS_LEN,
        };
        [&[self.component.reach as u8], &address.pack_padded(len)[..]].concat()
    }

    /// Reads no further than the address says that it is long.
    fn unpack(&self, address: Span<'_>) -> Result<Address, AddressError> {
        let rest = (self.component.reach.unmark(address)).ok_or(AddressError::Foreign)?;
        let len = Address::packed_len({ rest }.pop().ok_or(AddressError::Damaged)?)?;
        let mut packed = Vec::new();
        rest.take(len).append_to(&mut packed);
        let peer = Address::unpack(&packed)?;
        peer.check_wire_version().map(|()| peer)
    }

    /// Says why a peer on that device is not worth an attempt, as far as its `address` is known.
    pub fn check_reach(&self, device: Span<'_>, address: Option<Span<'_>>) -> Result<(), String> {
        let (here, name) = (self.transports.address(), self.resource.transport);
        let there = (self.component.reach.locate(device))
            .ok_or_else(|| format!("this is not the address of a {name} device"))?;
        if !self.component.is_network() && !here.identity.locality.may_equal(there) {
            return Err("the peer is on another host, or in another network namespace".to_owned());
        }
        let Some(address) = address else {
            return Ok(());
        };
        let peer = (self.unpack(address))
            .map_err(|why| format!("this is not the address of a {name} interface: {why}"))?;
        let no_route = || format!("{name}/{} has no route to the peer", self.resource.device);
        self.transports.route(&peer).map(drop).ok_or_else(no_route)
    }

    /// Whether the endpoint leads to the interface at `address`.
    pub fn is_connected(&self, ep: EpId, address: Span<'_>) -> bool {
        let peer = match self.waiting.get(&ep) {
            Some(waiting) => Some(waiting.peer.worker()),
            None => (self.link(ep).ok()).and_then(|id| Some(self.transports.describe(id)?.0)),
        };
        self.unpack(address)
            .is_ok_and(|it| Some(it.worker()) == peer)
    }

    /// An endpoint that is not connected yet.
    pub fn create_ep(&mut self) -> Result<EpId> {
        self.rx.eps.create()
    }

    /// Connects an endpoint. Those to one peer share a link, which may take some polls to come up.
    pub fn connect(&mut self, ep: EpId, address: Span<'_>) -> Result {
        if self.link(ep) != Err(Error::NotConnected) {
            return Err(Error::AlreadyExists);
        }
        let peer = self.unpack(address).map_err(|why| {
            let name = self.resource.transport;
            tracing::error!("this is not the address of a {name} interface: {why}");
            Error::InvalidAddr
        })?;
        self.attach(ep, peer)
    }

    /// The link of a connected endpoint, or else why it has none.
    #[inline]
    pub fn link(&self, ep: EpId) -> Result<LinkId> {
        self.rx.eps.link(ep)
    }

    /// Asks that the loss of the endpoint's peer be reported within seconds.
    pub fn enable_keepalive(&mut self, ep: EpId) {
        let Ok(mut id) = self.link(ep) else { return };
        if let Some(waiting) = self.waiting.get_mut(&ep) {
            (id, waiting.wants_keepalive) = (waiting.link, true);
        }
        self.transports.enable_keepalive(id);
        if let Some(link) = self.rx.links.get_mut(id) {
            link.has_keepalive = true;
        }
    }

    /// Forgets an endpoint, whose id then fails with `Canceled`. Returns its operations with their
    /// outcomes, oldest first. Their buffers are not touched again.
    pub fn cancel(&mut self, ep: EpId) -> impl Iterator<Item = (Callback, Result<u64>)> + use<> {
        let link = self.link(ep).ok().filter(|id| id.is_rdma());
        self.detach(ep);
        let operations = self.rx.eps.remove(ep);
        if let Some(id) = link.filter(|_| self.process.is_current()) {
            self.await_hca(id, ep);
        }
        operations
    }

    /// Makes later operations wait for what the HCAs are doing.
    pub fn fence_hca(&mut self) {
        self.epoch += 1;
    }

    /// Says that one thread may poll while another sleeps.
    pub fn share_among_threads(&mut self) {
        self.transports.share_among_threads();
    }

    /// Sends an active message. If there is room for `most` bytes, `fill` writes it and returns its
    /// length. Only an interface that `HAS_HCA` looks for accesses that it must not overtake.
    #[inline]
    pub fn send_am<const HAS_HCA: bool>(
        &mut self,
        ep: EpId,
        am_id: u8,
        most: usize,
        fill: impl FnOnce(SpanMut<'_>) -> usize,
    ) -> Result {
        let link = self.link(ep)?;
        if am_id >= AM_IDS || most > MAX_DATA {
            return Err(Error::InvalidParam);
        }
        self.send::<HAS_HCA>(link, am_id, most, fill)
    }

    /// Sends an active message, a put or a post, unless it would overtake a queued request.
    #[inline]
    pub(super) fn send<const HAS_HCA: bool>(
        &mut self,
        id: LinkId,
        kind: u8,
        most: usize,
        fill: impl FnOnce(SpanMut<'_>) -> usize,
    ) -> Result {
        let link = self.rx.links.get_mut(id).ok_or(Error::NoResource)?;
        link.is_full = !link.requests.is_empty()
            || (HAS_HCA && link.hca.holds_messages(self.epoch))
            || self.transports.send(id, kind, most, Urgency::Now, fill) == Sent::NoRoom;
        if link.is_full {
            self.rx.enlist(List::Full, id);
            return Err(Error::NoResource);
        }
        link.is_dirty = true;
        link.has_writes |= kind == RMA;
        if !link.is_listed[List::Unflushed as usize] {
            self.rx.enlist(List::Unflushed, id);
        }
        Ok(())
    }

    /// Whether the endpoint is connected, and the last operation on its link has found room.
    pub fn has_room(&self, ep: EpId) -> bool {
        let link = self.link(ep).ok().and_then(|id| self.rx.links.get(id));
        link.is_some_and(|link| !link.is_full)
    }

    /// Does a bounded amount of work, and returns how much that was.
    pub fn poll(&mut self) -> usize {
        self.transports.poll(&mut self.rx) + self.progress_links()
    }

    #[inline]
    fn progress_links(&mut self) -> usize {
        let mut work = match self.rx.deferred.is_empty() {
            true => 0,
            false => self.run_deferred(),
        };
        self.rx.retain(List::Busy, |id, link, eps| {
            work += link.progress(&mut self.transports, id, eps);
            link.needs_progress()
        });
        work
    }

    /// The oldest event.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        self.rx.eps.next_event()
    }

    /// Takes back the descriptor of an active message.
    #[inline]
    pub fn release_desc(&mut self, desc: Box<AmDesc<u8>>) {
        self.rx.descs.put(desc);
    }

    /// What a sleeper waits on.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.transports.poller().as_fd()
    }

    /// Arranges for new work, or room on a full link, to make the descriptor readable. False if
    /// there is some already.
    pub fn arm(&mut self) -> bool {
        if self.rx.eps.has_events() || !self.transports.arm() || self.progress_links() > 0 {
            return false;
        }
        // Room that has come before the arming wakes nobody.
        let mut has_room = false;
        self.rx.retain(List::Full, |id, link, _| {
            if link.is_full && link.requests.is_empty() && link.hca.is_empty() {
                let sent = (self.transports).send(id, PROBE, MAX_MESSAGE, Urgency::Now, |_| 0);
                link.is_full = sent == Sent::NoRoom;
                has_room |= !link.is_full;
            }
            link.is_full
        });
        !has_room
    }
}

impl Drop for Interface {
    fn drop(&mut self) {
        let (TlResource { transport, device }, mut total) = (&self.resource, self.accessed);
        for (_, traffic) in self.transports.traffic() {
            total.sent += traffic.sent;
            total.received += traffic.received;
        }
        total.log(format_args!("interface {transport}/{device}"), transport);
    }
}
