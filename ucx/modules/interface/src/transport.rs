//! The table of a module that reaches peers.
//!
//! A *domain* is a context's devices, and any thread may use it. A *worker* has *links*, which are
//! reliable, ordered and two-way, and one thread at a time may use it. A link's name has a small
//! index in its low half, and in its high half an odd number that rises when the index is reused.
//! Every function accepts a link that is gone. A callback must not call the same worker.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::marker::PhantomData;

use ucx_ucs::span::Span;

use crate::accelerator::DmaBuf;
use crate::{Callback, Handle, Head, Settings, Status, Text, Writer};

/// The most ports that a domain uses.
pub const MAX_PORTS: usize = 8;

/// The most ports with which some memory is registered.
pub const MAX_RAILS: usize = 2;

/// The longest message or write that [`Transport::send_short`] and [`Transport::write_short`] take.
pub const MAX_SHORT: usize = 64;

/// The longest message, and the longest transfer whose local memory needs no registration.
pub const MAX_MESSAGE: usize = 16 * 1024 + 64;

/// The most bytes that a worker adds to its address.
pub const MAX_IFACE_ADDRESS: usize = 255;

/// A bit for each of a domain's ports.
pub type PortSet = u8;

/// What some ports of a domain call some memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Keys {
    /// One for each of the ports, in their order.
    pub keys: [u32; MAX_RAILS],
    /// The ports.
    pub ports: PortSet,
}

impl Keys {
    /// The key of one of the ports.
    #[inline]
    pub fn of(&self, port: u8) -> u32 {
        self.keys[usize::from(self.ports & ((1 << port) - 1) != 0)]
    }
}

/// The rule of every transport for two workers that connect to each other at once: while both
/// connects are in progress, that of the higher worker id wins. True if that is this worker's.
pub fn wins_simultaneous_connect(own_id: u64, peer_id: u64) -> bool {
    own_id > peer_id
}

/// What the core sees of a module's domain.
#[derive(Debug)]
pub struct AnyDomain(());
/// What it sees of a worker.
#[derive(Debug)]
pub struct AnyWorker(());
/// What it sees of registered memory.
#[derive(Debug)]
pub struct AnyRegion(());

/// A set of the transports below, or one of them.
pub type Modes = u8;
/// `rc_verbs`.
pub const RC: Modes = 1;
/// `ud_verbs`.
pub const UD: Modes = 2;
/// `srd`.
pub const SRD: Modes = 4;
/// Not a transport: the HCA can access peers' memory.
pub const RMA: Modes = 8;

/// What a domain knows of a port.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct PortFacts {
    /// In megabytes a second.
    pub bandwidth: u32,
    /// The transports that could use it. None if it is unusable.
    pub modes: Modes,
    /// Whether the domain offers it to peers. Those that it does come first.
    pub is_offered: bool,
    /// Whether it is one of the best, with which the host's memory is registered. Those come very first.
    pub is_rail: bool,
}

/// A set of the rights below. An HCA may always read registered memory for its own process.
pub type Rights = u8;
/// The HCA may write it for this process.
pub const LOCAL_WRITE: Rights = 1;
/// Peers may read it.
pub const REMOTE_READ: Rights = 2;
/// Peers may write it.
pub const REMOTE_WRITE: Rights = 4;
/// Peers may change its words atomically. It is left out unless the HCAs are fit for that.
pub const REMOTE_ATOMIC: Rights = 8;
/// Nothing depends on the order in which writes reach it.
pub const UNORDERED: Rights = 16;
/// It is a GPU's, which only a driver such as nvidia-peermem can pin.
pub const ON_GPU: Rights = 32;

/// The keys of registered memory.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Registered {
    /// For this process's transfers.
    pub local: Keys,
    /// For those of peers.
    pub remote: Keys,
    /// What was granted.
    pub rights: Rights,
}

/// Who a worker is.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Identity {
    /// Its public name.
    pub id: u64,
    /// What the active side of a connect has to show.
    pub secret: [u8; 16],
}

/// The module's part of a worker's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct IfaceAddress {
    /// How many of the bytes count.
    pub len: u8,
    /// Only the module reads them.
    pub bytes: [u8; MAX_IFACE_ADDRESS],
}

impl IfaceAddress {
    /// An address of no more than the first [`MAX_IFACE_ADDRESS`] of `bytes`.
    pub fn new(bytes: &[u8]) -> Self {
        let len = bytes.len().min(MAX_IFACE_ADDRESS);
        let mut address = Self {
            len: len as u8,
            bytes: [0; MAX_IFACE_ADDRESS],
        };
        address.bytes[..len].copy_from_slice(&bytes[..len]);
        address
    }

    /// The bytes that count.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

/// How a peer is reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Route {
    /// What carries the messages. None if the peer is out of reach.
    pub mode: Modes,
    /// The port that carries them.
    pub port: u8,
    /// The megabytes a second of long reads, over all their ports. With 0 there are no transfers.
    pub read_bandwidth: u32,
}

/// What a transfer does. The last two are atomic, on a word of eight bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
#[allow(missing_docs)]
pub enum Action {
    #[default]
    Read,
    /// A read of a rendezvous, which its sender may refuse by cancelling.
    Fetch,
    Write,
    Add,
    CompareSwap,
}

/// A place in a peer's registered memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Remote {
    pub address: u64,
    pub keys: Keys,
}

/// An access to a peer's memory. Transfers are ordered neither with each other nor with messages.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Transfer {
    /// Comes back in the event that ends it.
    pub token: u64,
    /// What it does.
    pub action: Action,
    /// The local bytes of a read or a write.
    pub local: usize,
    /// How many there are, which is not 0.
    pub len: usize,
    /// Their keys, which up to [`MAX_MESSAGE`] bytes can do without.
    pub local_keys: Keys,
    /// The peer's bytes.
    pub remote: Remote,
    /// What an atomic operation adds, or stores.
    pub operand: u64,
    /// What a compare-and-swap expects.
    pub compare: u64,
}

impl Transfer {
    /// Whether the CPU copies its local bytes to or from a buffer of the module's.
    pub fn is_copied(&self) -> bool {
        self.len <= MAX_MESSAGE && self.local_keys.ports == 0
    }
}

/// What a poll has found on a link. It lasts until the callback returns.
#[derive(Clone, Copy)]
#[repr(C, u8)]
pub enum Event<'a> {
    /// It is ready, and leads to the peer with this id. No message or transfer comes before.
    Up(u64, Route),
    /// It is not up, and the core should use its other way to the peer. If the peer still gets
    /// through, it comes up as a new link does.
    Stalled,
    /// Some messages.
    Messages(Messages<'a>),
    /// The transfer with this token has ended, with an atomic operation's old word.
    /// `UCS_ERR_NO_RESOURCE` says that it has had no effect, and may go as messages.
    Transferred(u64, Status, u64),
    /// The batch of short writes with this token has ended.
    Written(u64, Status),
    /// Its last event. Its transfers are dropped, and no longer touch memory.
    Down(Down<'a>),
}

/// The kind, the address and the length of a message.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Message(u8, usize, usize);

impl Message {
    /// It does not borrow the bytes.
    #[inline(always)]
    pub fn new(kind: u8, bytes: &[u8]) -> Self {
        Self(kind, bytes.as_ptr().expose_provenance(), bytes.len())
    }
}

/// Consecutive messages of one link.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Messages<'a>(*const Message, usize, PhantomData<&'a Message>);

impl<'a> Messages<'a> {
    /// # Safety
    /// Their bytes must last as long as the list.
    #[inline(always)]
    pub unsafe fn new(list: &'a [Message]) -> Self {
        Self(list.as_ptr(), list.len(), PhantomData)
    }

    /// The kind and the bytes of each.
    #[inline(always)]
    pub fn iter(self) -> impl Iterator<Item = (u8, Span<'a>)> {
        // SAFETY: `new` has borrowed the list for `'a`, and its caller vouches for the bytes.
        unsafe {
            let list = std::slice::from_raw_parts(self.0, self.1).iter();
            list.map(|it| {
                (
                    it.0,
                    Span::from_raw(std::ptr::with_exposed_provenance(it.1), it.2),
                )
            })
        }
    }
}

/// How a link has ended.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Down<'a> {
    /// The error.
    pub status: Status,
    /// Whether `connect` gave it out, or would have.
    pub was_shared: bool,
    /// All messages are known to have arrived, except at most this many of the last.
    pub undelivered: u64,
    /// The peer's port.
    pub gid: [u8; 16],
    /// Empty if either side has closed it.
    pub cause: Text<'a>,
}

/// An event and its link.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct OnLink<'a>(pub u64, pub Event<'a>);

/// A transport, over the module's types of a domain, a worker and a region. Their handles may be
/// dropped in any order.
#[derive(Debug)]
#[repr(C)]
pub struct Transport<D = AnyDomain, W = AnyWorker, R = AnyRegion> {
    /// The table's size and version.
    pub head: Head,
    /// Looks at the ports that the settings allow, and opens the best. There may be none.
    pub open_domain: extern "C" fn(settings: Settings<'_>) -> Option<Handle<D>>,
    /// Describes a port, or says why it is unusable. It fails past the last.
    pub describe_port: extern "C" fn(
        &Handle<D>,
        index: u32,
        &mut PortFacts,
        name: Writer<'_>,
        description: Writer<'_>,
    ) -> Status,
    /// The best ports for a device at this PCI address. None if it is not known.
    pub ports_near: extern "C" fn(&Handle<D>, bus: Text<'_>) -> PortSet,
    /// The route that a new link to a peer would probably take.
    pub route: extern "C" fn(&Handle<D>, peer: &IfaceAddress) -> Route,
    /// Registers memory with up to [`MAX_RAILS`] ports. Once the handle is dropped, transfers that use it fail.
    /// If peers may write it, Rust code may reach it only through spans.
    pub register: unsafe extern "C" fn(
        &Handle<D>,
        PortSet,
        address: usize,
        len: usize,
        Rights,
        &mut Registered,
    ) -> Option<Handle<R>>,
    /// Like `register`, for a GPU's pages. The descriptor may be closed afterwards. They must not be
    /// the local bytes of a transfer that [is copied](Transfer::is_copied).
    pub register_dmabuf:
        extern "C" fn(&Handle<D>, PortSet, &DmaBuf, Rights, &mut Registered) -> Option<Handle<R>>,

    /// Makes a worker. The descriptor is one that it owns, for `arm`. Dropping it waits a while for
    /// what was sent to arrive, and tells the peers.
    pub open_worker: extern "C" fn(
        &Handle<D>,
        &Identity,
        &mut IfaceAddress,
        descriptor: &mut c_int,
    ) -> Option<Handle<W>>,
    /// Finds the link to a peer, or starts to open one, which a poll reports up, stalled or down.
    /// It stalls only if the core `has_fallback`.
    pub connect: extern "C" fn(
        &mut Handle<W>,
        &Identity,
        &IfaceAddress,
        has_fallback: bool,
        link: &mut u64,
    ) -> Status,
    /// Makes a link report a silent peer within seconds. Otherwise it waits for minutes.
    pub enable_keepalive: extern "C" fn(&mut Handle<W>, link: u64),
    /// If there is room for `most` bytes, has the callback write a message and count it. That
    /// may be lost and need repeating, which takes a `poll` or an `arm`.
    pub send: extern "C" fn(
        &mut Handle<W>,
        link: u64,
        kind: u8,
        most: usize,
        Callback<'_, *mut u8, usize>,
    ) -> bool,
    /// The same for a message that is written already, if the HCA can take it inline at once.
    pub send_short: extern "C" fn(&mut Handle<W>, link: u64, kind: u8, Span<'_>) -> bool,
    /// The ports with which to register local memory for `Action` on a peer's memory at `remote`
    /// ports: those that are `preferred`, or else the host's best, if they will do. None if no ports will.
    pub ports_for: extern "C" fn(
        &mut Handle<W>,
        link: u64,
        Action,
        preferred: PortSet,
        remote: PortSet,
    ) -> PortSet,
    /// Writes a few bytes inline, if that can be done at once. A link has one batch of these at a time.
    /// A write with a token starts it, one with 0 joins it, and it ends when all have.
    pub write_short:
        extern "C" fn(&mut Handle<W>, link: u64, token: u64, Span<'_>, remote: &Remote) -> bool,
    /// Starts a transfer, whose local bytes must last until its event or its link's end.
    pub transfer: unsafe extern "C" fn(&mut Handle<W>, link: u64, &Transfer) -> Status,
    /// Asks the peer to acknowledge all that was sent, and returns the count that `acked` then
    /// reaches. A sleeper is woken for that.
    pub confirm: extern "C" fn(&mut Handle<W>, link: u64) -> u64,
    /// A count that rises as the peer's host acknowledges what was sent.
    pub acked: extern "C" fn(&mut Handle<W>, link: u64) -> u64,
    /// Gives up on a link. A later poll reports it down.
    pub abort: extern "C" fn(&mut Handle<W>, link: u64),
    /// Does a bounded amount of work, reports the events, and returns how much has happened.
    /// About every 100 µs it should be told that it `is_tick`.
    pub poll:
        extern "C" fn(&mut Handle<W>, is_tick: bool, Callback<'_, *const OnLink<'_>, ()>) -> usize,
    /// Arranges for new events, or room, to make the descriptor readable. False if there are some.
    /// It sets the nanoseconds within which it has to be called again, or polled; `u64::MAX` is never.
    /// Unless the core `is_receiving`, it also does all of a poll's work but report the events.
    pub arm: extern "C" fn(&mut Handle<W>, is_receiving: bool, timeout: &mut u64) -> bool,
    /// Names the host's devices, one on each line. It opens none.
    pub list_devices: extern "C" fn(names: Writer<'_>),
}

impl<D, W, R> Transport<D, W, R> {
    /// The table as the core sees it.
    pub const fn erased(&'static self) -> &'static Transport {
        // SAFETY: the types occur only in handles, which are pointers. The core cannot make a handle
        // of an `Any` type, so each that it passes is one of this table's.
        unsafe { &*std::ptr::from_ref(self).cast() }
    }
}
