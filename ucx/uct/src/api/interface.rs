//! One transport, open on one device.

#![forbid(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd};

use ucx_ucs::config::Config;
use ucx_ucs::memory::admit;
use ucx_ucs::span::{HeapBytes, Span, SpanMut};
use ucx_ucs::{Error, Result};

use super::access::Progress;
use super::component::{Component, DEVICE_ADDRESS_LEN, Reach};
use super::conversation::{Awaited, Callback, Conversation, Job};
use super::inbox::Inbox;
use super::parcel::{Framing, Parcel};
use super::wire::{MAX_DATA, MESSAGE_IDS, PROBE};
use crate::{Address, AddressError, Cost, LinkId, MAX_MESSAGE, Sent, Traffic, Transports, Urgency};

/// How many of its device's IP addresses an interface offers, and the room for that many of IPv6.
const MAX_IP_ADDRESSES: usize = 8;
const NETWORK_ADDRESS_LEN: usize = 56 + MAX_IP_ADDRESSES * 20;

/// What the owner of an interface has to tell the application.
pub enum Event {
    /// An active message, with its id.
    Message(u8, Parcel),
    /// An operation of this owner has ended.
    Ended(usize, Callback, Result<u64>),
    /// The link is gone.
    Lost(LinkId, Error),
}

/// An endpoint's way to its peer. Endpoints to the same peer share a link.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    /// The link.
    pub link: LinkId,
    /// Tells the endpoint from the others.
    pub owner: usize,
}

/// One transport, open on one device.
pub struct Interface {
    pub(super) component: &'static Component,
    pub(super) network: Transports,
    pub(super) inbox: Inbox,
    /// What was moved with no message.
    pub(super) accessed: Traffic,
    /// Where a put that needs no message is packed.
    pub(super) scratch: HeapBytes,
    device: String,
}

impl Interface {
    /// Opens `component` on `device`.
    pub fn open(
        component: &'static Component,
        device: &str,
        config: &Config,
        framing: Framing,
    ) -> Result<Self> {
        let devices = component.on_device(device, config)?;
        Ok(Self {
            component,
            network: Transports::open(&devices, component.has_events())?,
            inbox: Inbox::new(framing),
            accessed: Traffic::default(),
            scratch: HeapBytes::default(),
            device: device.to_owned(),
        })
    }

    /// An estimate of its operations.
    pub fn cost(&self) -> Option<Cost> {
        let own = self.network.address();
        let profile = self.network.route(own)?;
        match self.component.reach {
            Reach::Kernel => profile.direct.map(|(_, cost)| cost),
            _ => Some(Cost {
                bandwidth: self.network.first_lane(&profile, Some(own)).bandwidth,
                ..profile.messages
            }),
        }
    }

    /// Where its device is.
    pub fn device_address(&self) -> [u8; DEVICE_ADDRESS_LEN] {
        self.component.reach.device_address()
    }

    /// All that a peer needs to connect. It is as long on every host, since clients assume so.
    pub fn address(&self) -> Vec<u8> {
        let mut address = self.network.address().clone();
        address.process = None;
        address.tcp.truncate(MAX_IP_ADDRESSES);
        let len = NETWORK_ADDRESS_LEN * usize::from(self.component.is_network());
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

    /// Whether a peer on that device is worth an attempt, as far as its `address` is known.
    pub fn reaches(&self, device: Span<'_>, address: Option<Span<'_>>) -> bool {
        let here = self.network.address().identity.locality;
        let is_near = |there| self.component.is_network() || here.may_equal(there);
        let has_route = |peer: Address| self.network.route(&peer).is_some();
        self.component.reach.locate(device).is_some_and(is_near)
            && address.is_none_or(|address| self.unpack(address).is_ok_and(has_route))
    }

    /// Finds or opens the link to a peer. It may take some polls to come up.
    pub fn connect(&mut self, address: Span<'_>) -> Result<LinkId> {
        let peer = self.unpack(address).map_err(|why| {
            let name = self.component.name;
            tracing::error!("this is not the address of a {name} interface: {why}");
            Error::InvalidAddr
        })?;
        let link = self.network.connect(&peer)?;
        self.inbox.meet(link);
        Ok(link)
    }

    /// Asks that the loss of the link's peer be reported within seconds.
    pub fn enable_keepalive(&mut self, link: LinkId) {
        self.network.enable_keepalive(link);
        if let Some(conversation) = self.inbox.conversations.get_mut(link) {
            conversation.is_watched = true;
        }
    }

    /// Sends an active message. If there is room for `most` bytes, `fill` writes it and returns its
    /// length.
    #[inline]
    pub fn send(
        &mut self,
        link: LinkId,
        id: u8,
        most: usize,
        fill: impl FnOnce(SpanMut<'_>) -> usize,
    ) -> Result {
        if id >= MESSAGE_IDS || most > MAX_DATA {
            return Err(Error::InvalidParam);
        }
        self.send_now(link, id, most, fill).map(drop)
    }

    /// Nothing may overtake a job.
    #[inline]
    pub(super) fn send_now(
        &mut self,
        link: LinkId,
        kind: u8,
        most: usize,
        fill: impl FnOnce(SpanMut<'_>) -> usize,
    ) -> Result<&mut Conversation> {
        let conversation = (self.inbox.conversations.get_mut(link)).ok_or(Error::NoResource)?;
        conversation.is_full = !conversation.jobs.is_empty()
            || self.network.send(link, kind, most, Urgency::Now, fill) == Sent::NoRoom;
        match conversation.is_full {
            true => Err(Error::NoResource),
            false => Ok(conversation),
        }
    }

    /// Queues jobs, and sends what there is room for.
    pub(super) fn enqueue(&mut self, route: Route, jobs: impl Iterator<Item = Job>) {
        if let Some(conversation) = self.inbox.conversations.get_mut(route.link) {
            conversation.jobs.extend(jobs.map(|job| (route.owner, job)));
            conversation.pump(&mut self.network, route.link);
            if conversation.has_unsent() {
                self.inbox.mark_busy(route.link);
            }
        }
    }

    /// Whether the last attempt to start an operation found no room.
    pub fn is_full(&self, link: LinkId) -> bool {
        (self.inbox.conversations.get(link)).is_none_or(|conversation| conversation.is_full)
    }

    /// Ends when all that the link has taken so far has. Without `done` it only tells whether that
    /// is so.
    pub fn flush(
        &mut self,
        route: Route,
        done: Option<impl FnOnce(Result<u64>) + 'static>,
    ) -> Result<Progress> {
        // Puts to shared memory are plain stores.
        ucx_arch::fence::full();
        let conversation =
            (self.inbox.conversations.get_mut(route.link)).ok_or(Error::NoResource)?;
        // Flushes are the only jobs that queue behind others.
        if !conversation.jobs.is_empty() {
            admit(
                "flushes",
                conversation.jobs.len(),
                size_of::<(usize, Job)>(),
            )?;
        }
        let is_unconfirmed = std::mem::take(&mut conversation.is_unconfirmed);
        let is_idle = !is_unconfirmed
            && conversation.jobs.is_empty()
            && conversation.awaited.is_empty()
            && self.network.flush(route.link) == Sent::Done;
        let is_ending = |event: &Event| matches!(event, Event::Ended(..));
        if is_idle && !self.inbox.events.iter().any(is_ending) {
            return (conversation.refused_there.take()).map_or(Ok(Progress::Ended(0)), Err);
        }
        let awaited = match done {
            Some(done) => Some(Awaited::Flush(Box::new(done))),
            None => is_unconfirmed.then_some(Awaited::Nothing),
        };
        self.enqueue(route, awaited.map(Job::Confirm).into_iter());
        Ok(Progress::Started)
    }

    /// Gives up an endpoint's operations. Returns how each has ended, oldest first.
    pub fn cancel(&mut self, owner: usize) -> Vec<(Callback, Result<u64>)> {
        let mut ended = Vec::new();
        for event in std::mem::take(&mut self.inbox.events) {
            match event {
                Event::Ended(by, callback, outcome) if by == owner => {
                    ended.push((callback, outcome));
                }
                other => self.inbox.events.push_back(other),
            }
        }
        let is_active = |conversation: &Conversation| {
            !conversation.jobs.is_empty() || !conversation.awaited.is_empty()
        };
        for link in self.links_where(is_active) {
            let conversation = self.inbox.conversations.get_mut(link).into_iter();
            let dropped = conversation.flat_map(|active| active.abandon(|by| by == owner));
            ended.extend(dropped.map(|(_, callback)| (callback, Err(Error::Canceled))));
        }
        ended
    }

    fn links_where(&self, test: impl Fn(&Conversation) -> bool) -> Vec<LinkId> {
        let all = self.inbox.conversations.iter();
        (all.filter_map(|(link, conversation)| test(conversation).then_some(link))).collect()
    }

    /// Does a bounded amount of work, and returns how much that was.
    pub fn poll(&mut self) -> usize {
        let work = self.network.poll(&mut self.inbox);
        for &link in &self.inbox.broken {
            self.network.abort(link);
        }
        work + self.pump()
    }

    #[inline]
    fn pump(&mut self) -> usize {
        let mut work = 0;
        self.inbox.busy.retain(|&link| {
            (self.inbox.conversations.get_mut(link)).is_some_and(|conversation| {
                work += conversation.pump(&mut self.network, link);
                conversation.has_unsent()
            })
        });
        work
    }

    /// The oldest event.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        self.inbox.events.pop_front()
    }

    /// What a sleeper waits on.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.network.poller().as_fd()
    }

    /// Arranges for new work, or room on a full link, to make the descriptor readable. False if
    /// there is some already.
    pub fn arm(&mut self) -> bool {
        if !self.inbox.events.is_empty() || !self.network.arm() || self.pump() > 0 {
            return false;
        }
        // Room that has come before the arming wakes nobody.
        let full = self.links_where(|conversation| conversation.is_full);
        (full.into_iter()).all(|link| self.send_now(link, PROBE, MAX_MESSAGE, |_| 0).is_err())
    }
}

impl Drop for Interface {
    fn drop(&mut self) {
        let (name, mut total) = (self.component.name, self.accessed);
        for (_, traffic) in self.network.traffic() {
            total.sent += traffic.sent;
            total.received += traffic.received;
        }
        total.log(format_args!("interface {name}/{}", self.device), name);
    }
}
