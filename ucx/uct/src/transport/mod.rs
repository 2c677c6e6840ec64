//! What every transport offers, and what it expects from the layer above.

mod link;
mod loss;

use std::ops::Range;
use std::os::fd::RawFd;

use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, records};

pub use self::link::{LinkId, LinkMap};
pub(crate) use self::link::{Slot, TransportId};
pub use self::loss::{Loss, LossLog};
use crate::address::{Address, WorkerId};

/// The longest message: 16 KiB and room for a protocol header. Longer data travels as bulk.
pub const MAX_MESSAGE: usize = 16 * 1024 + 56;

/// The receiver may be polling the cache line of a message's first this many bytes, and takes it
/// back after each store. So they are best written last.
pub const POLLED_PREFIX: usize = 56;

/// The highest message kind that the layer above may use. The rest belong to the transports.
pub const MAX_KIND: u8 = 0xef;

/// The kind of a fragment of bulk data.
pub(crate) const BULK_KIND: u8 = 0xf0;

/// Bulk data is cut only at multiples of this, so that no number is split between two fragments.
pub(crate) const BULK_GRAIN: usize = 64;

/// How soon a message has to leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// At once, because the peer waits for it.
    Now,
    /// At once if it is alone. Within a burst it may wait for the next poll.
    Burst,
    /// With whatever is sent next, or at the next poll.
    MoreFollows,
}

/// A point in the sequence of bytes sent over a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(pub u64);

/// What became of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Sent {
    /// It needs no further call. [`Transports::confirm`](crate::Transports::confirm) tells when it would
    /// also survive this process.
    Done,
    /// It was copied, but needs further polls until the link has passed this mark.
    Buffered(Mark),
    /// It was not taken. Try again after a poll, unless that poll reports the link down.
    NoRoom,
}

records! {
    /// A buffer that the peer may read directly. The words mean something only to the transport.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct RemoteBuffer {
        /// Where the buffer is.
        pub location: u64,
        /// Lets the reader notice that the buffer was revoked.
        pub key: u64,
        /// The RDMA ports with which it is registered.
        pub ports: u8,
    }
}

/// A put or a get that this process does by cross-memory attach.
#[derive(Clone, Copy, Debug)]
pub enum CmaCopy<'a> {
    /// From these bytes.
    Put(Span<'a>),
    /// Into these.
    Get(SpanMut<'a>),
}

impl CmaCopy<'_> {
    /// How many bytes it moves.
    #[expect(clippy::len_without_is_empty, reason = "there is no empty one")]
    pub fn len(&self) -> usize {
        match self {
            Self::Put(data) => data.len(),
            Self::Get(room) => room.len(),
        }
    }
}

/// A peer's address, in a region that is mapped for as long as its seal holds this value.
#[derive(Clone, Copy, Debug)]
pub struct Sealed {
    pub(crate) address: u64,
    pub(crate) seal_address: u64,
    pub(crate) seal: u64,
}

/// What messages or direct reads cost. These are estimates, for choosing a protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cost {
    /// The time for the first byte, in nanoseconds.
    pub latency: u32,
    /// The speed of the rest, in megabytes a second.
    pub bandwidth: u32,
}

/// How far a transport reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResourceKind {
    /// Only the worker itself.
    Loopback,
    /// Other processes of this host.
    IntraNode,
    /// Other hosts.
    Network,
}

/// A transport on a device.
#[derive(Clone, Debug)]
pub struct Resource {
    /// The transport's name, as in `UCX_TLS`.
    pub transport: &'static str,
    /// The device's name.
    pub device: String,
    /// How far it reaches.
    pub kind: ResourceKind,
    /// Facts about it, each with a label.
    pub details: Vec<(&'static str, String)>,
}

/// What the protocols need to know about a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Profile {
    /// The transport's name, as in `UCX_TLS`.
    pub transport: &'static str,
    /// What messages and bulk data cost.
    pub messages: Cost,
    /// The transport that serves direct reads, if there is one, and what they cost.
    pub direct: Option<(&'static str, Cost)>,
    /// How far it reaches.
    pub kind: ResourceKind,
}

/// The device that a link uses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lane {
    /// Its name.
    pub device: String,
    /// Its speed in megabytes a second, or the transport's where it reports none.
    pub bandwidth: u32,
}

/// The bytes that a transport has carried, protocol headers included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Bytes sent, read directly by a peer, or loaded and stored in a peer's memory.
    pub sent: u64,
    /// Bytes received in any way.
    pub received: u64,
    /// The part of `received` that was read directly.
    pub read_directly: u64,
}

impl Traffic {
    /// Logs what `transport` has carried for `owner`, if anything.
    pub fn log(self, owner: std::fmt::Arguments<'_>, transport: &str) {
        if self.sent + self.received > 0 {
            tracing::info!(
                "{owner}: traffic over {transport}: sent {} bytes, received {} bytes, {} of them by single copy",
                self.sent,
                self.received,
                self.read_directly,
            );
        }
    }
}

/// Takes what a poll finds. [`Transports`](crate::Transports) is borrowed meanwhile, so replies have to wait.
pub trait Receiver {
    /// A whole message has arrived. The peer may still be able to change `data`.
    fn on_message(&mut self, link: LinkId, kind: u8, data: Span<'_>);

    /// The next fragment of bulk data has arrived.
    fn on_bulk(&mut self, link: LinkId, data: Span<'_>);

    /// Where the next bulk bytes belong, if the transport may put them there itself.
    fn bulk_target(&mut self, link: LinkId) -> Option<SpanMut<'_>>;

    /// The transport has filled the first `len` bytes of the last bulk target.
    fn on_bulk_placed(&mut self, link: LinkId, len: usize);

    /// A direct read has ended. If it failed, the data can still be asked for by message.
    fn on_read(&mut self, link: LinkId, token: u64, succeeded: bool);

    /// An [access](crate::Transports::access) has ended, with an atomic operation's old word. After
    /// [`Error::NoResource`] it has had no effect, and can still be made by message.
    fn on_accessed(&mut self, _link: LinkId, _token: u64, _outcome: Result<u64, Error>) {}

    /// A link that was [connecting](crate::Transports::is_connecting) is up, or is gone in favour of
    /// another transport.
    fn on_link_settled(&mut self, _link: LinkId) {}

    /// Comes just before [`on_link_down`](Self::on_link_down), unless either side has ended the link
    /// in order.
    fn on_loss(&mut self, _link: LinkId, _loss: Loss) {}

    /// The link is gone, after everything that arrived on it was delivered. Its unfinished
    /// reads are dropped, and their buffers are no longer written.
    ///
    /// `lost` is the peer, unless the link was one of its own beside the one that workers share.
    fn on_link_down(&mut self, link: LinkId, lost: Option<WorkerId>, error: Error);

    /// Comes just before [`on_link_down`](Self::on_link_down) if some of what was sent on the link
    /// is not known to have reached the peer: all between two [positions](crate::Transports::position).
    fn on_undelivered(&mut self, _link: LinkId, _lost: Range<u64>) {}

    /// The [timer](crate::Transports::set_timer) has expired.
    fn on_timer(&mut self, _link: LinkId) {}

    /// The application's polls have read the clock, as they do about every 100 µs.
    fn on_tick(&mut self, _now: std::time::Instant) {}
}

/// Hands over a record of either sort.
#[inline(always)]
pub(crate) fn deliver(receiver: &mut impl Receiver, link: LinkId, kind: u8, data: Span<'_>) {
    if kind == BULK_KIND {
        receiver.on_bulk(link, data);
    } else {
        receiver.on_message(link, kind, data);
    }
}

/// A transport. [`Transports`](crate::Transports) documents the operations that it
/// passes through. They all accept a link that is gone, and do nothing with it.
pub(crate) trait Transport {
    fn profile(&self) -> Profile;

    /// Whether `peer` is worth an attempt. Makes no system call.
    fn reaches(&self, peer: &Address) -> bool;

    /// The route to a peer that it reaches.
    fn profile_to(&self, peer: &Address) -> Option<Profile> {
        self.reaches(peer).then(|| self.profile())
    }

    fn profile_of(&self, _link: Slot) -> Profile {
        self.profile()
    }

    fn connect(&mut self, peer: &Address) -> Result<Slot, Error>;

    fn peer_of(&self, link: Slot) -> Option<WorkerId>;

    fn send(
        &mut self,
        link: Slot,
        kind: u8,
        most: usize,
        urgency: Urgency,
        fill: impl FnOnce(SpanMut<'_>) -> usize,
    ) -> Sent;

    #[inline(always)]
    fn try_send(
        &mut self,
        _link: Slot,
        _kind: u8,
        _len: usize,
        _fill: impl FnOnce(SpanMut<'_>),
    ) -> bool {
        false
    }

    /// The most bulk data to put in one record, so that several records are on their way at once.
    fn max_fragment(&self, _link: Slot) -> usize {
        MAX_MESSAGE
    }

    fn send_bulk(&mut self, link: Slot, data: Span<'_>) -> usize {
        let fragment =
            data.take(self.max_fragment(link).min(MAX_MESSAGE) / BULK_GRAIN * BULK_GRAIN);
        let fill = |room: SpanMut<'_>| room.copy_from(fragment);
        match self.send(link, BULK_KIND, fragment.len(), Urgency::Now, fill) {
            Sent::NoRoom => 0,
            Sent::Done | Sent::Buffered(_) => fragment.len(),
        }
    }

    fn flush(&mut self, _link: Slot) -> Sent {
        Sent::Done
    }

    fn has_passed(&self, _link: Slot, _mark: Mark) -> bool {
        true
    }

    fn position(&self, _link: Slot) -> u64 {
        0
    }

    fn confirm(&mut self, _link: Slot) -> Option<Mark> {
        None
    }

    fn is_confirmed(&mut self, _link: Slot, _mark: Mark) -> bool {
        true
    }

    fn expose(&mut self, _link: Slot, _buffer: Span<'static>) -> Option<RemoteBuffer> {
        None
    }

    fn release(&mut self, _link: Slot, _buffer: RemoteBuffer) {}

    fn revoke(&mut self, _link: Slot, _buffer: RemoteBuffer) {}

    fn read(
        &mut self,
        _link: Slot,
        _into: SpanMut<'static>,
        _from: RemoteBuffer,
        _token: u64,
    ) -> bool {
        false
    }

    fn enable_keepalive(&mut self, _link: Slot) {}

    fn abort(&mut self, link: Slot);

    /// Does the work that needs no readiness event, and returns how much there was.
    fn poll(&mut self, receiver: &mut impl Receiver) -> usize;

    /// Handles a descriptor that the poller found ready.
    fn on_ready(&mut self, _fd: RawFd, _receiver: &mut impl Receiver) -> usize {
        0
    }

    /// Like [`on_ready`](Self::on_ready), but it only connects.
    fn on_ready_without_receiving(&mut self, _fd: RawFd) {}

    /// Like [`poll`](Self::poll), but it delivers nothing.
    fn poll_without_receiving(&mut self) {}

    /// Does the housekeeping: retries, time-outs and sweeps.
    fn tick(&mut self) {}

    /// Arranges for new work to wake the poller. False if there is work already.
    fn arm(&mut self) -> bool;

    fn traffic(&mut self) -> &mut Traffic;
}
