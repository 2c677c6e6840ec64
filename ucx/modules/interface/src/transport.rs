//! The table of a module that reaches peers.
//!
//! A *domain* is a context's devices, and any thread may use it. A *worker* has *links*, which are
//! reliable, ordered and two-way, and one thread at a time may use it. A link's name has a small
//! index in its low half, and in its high half an odd number that rises when the index is reused.
//! Every function accepts a link that is gone. A callback must not call the same worker.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use ucx_ucs::span::Span;

use crate::accelerator::DmaBuf;
use crate::{Callback, Head, Settings, Status, Text, Writer};

/// The most ports that a domain uses.
pub const MAX_PORTS: usize = 2;

/// The longest message, and the longest transfer whose local memory needs no registration.
pub const MAX_MESSAGE: usize = 16 * 1024 + 64;

/// The most bytes that a worker adds to its address.
pub const MAX_IFACE_ADDRESS: usize = 255;

/// What each port of a domain calls some memory.
pub type Keys = [u32; MAX_PORTS];

/// A domain, a worker or a registration. Only the module looks inside.
pub type Handle = *mut c_void;

/// A set of the transports below, or one of them.
pub type Modes = u8;
/// `rc_verbs`.
pub const RC: Modes = 1;
/// `ud_verbs`.
pub const UD: Modes = 2;

/// What a domain knows of a port.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct PortFacts {
    /// In megabytes a second.
    pub bandwidth: u32,
    /// The transports that could use it. None if it is unusable.
    pub modes: Modes,
    /// Whether the domain uses it. Those that it does come first.
    pub is_used: bool,
}

/// A set of the rights below. A device may always read registered memory for its own process.
pub type Rights = u8;
/// The device may write it for this process.
pub const LOCAL_WRITE: Rights = 1;
/// Peers may read it.
pub const REMOTE_READ: Rights = 2;
/// Peers may write it.
pub const REMOTE_WRITE: Rights = 4;
/// Peers may change its words atomically. It is left out unless the devices are fit for that.
pub const REMOTE_ATOMIC: Rights = 8;
/// Nothing depends on the order in which writes reach it.
pub const UNORDERED: Rights = 16;

/// Registered memory.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Registered {
    /// For `deregister`.
    pub handle: Handle,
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
    /// What a caller has to show.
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
    /// A card of no more than the first [`MAX_IFACE_ADDRESS`] of `bytes`.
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
    /// How many ports long reads use. With none there are no transfers.
    pub rma_ports: u8,
    /// Those ports. The first carries everything else.
    pub ports: [u8; MAX_PORTS],
}

/// What a transfer does. The last two are atomic, on a word of eight bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
#[allow(missing_docs)]
pub enum Action {
    Read,
    /// A read that may use every lane.
    StripedRead,
    Write,
    Add,
    CompareSwap,
}

/// An access to a peer's memory. Transfers are ordered neither with each other nor with messages.
#[derive(Clone, Copy, Debug)]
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
    /// Their keys, if there are more than [`MAX_MESSAGE`].
    pub local_keys: Keys,
    /// The peer's address.
    pub remote: u64,
    /// The peer's keys.
    pub remote_keys: Keys,
    /// What an atomic operation adds, or stores.
    pub operand: u64,
    /// What a compare-and-swap expects.
    pub compare: u64,
}

/// What a poll has found. It lasts until the callback returns.
#[derive(Clone, Copy)]
#[repr(C, u8)]
#[allow(missing_docs)]
pub enum Event<'a> {
    /// A peer has opened a link, or ours is ready. It comes before the link's other events.
    Up {
        link: u64,
        peer: u64,
        route: Route,
    },
    Message {
        link: u64,
        kind: u8,
        data: Span<'a>,
    },
    /// A transfer has ended, with an atomic operation's old word. `UCS_ERR_NO_RESOURCE` says that
    /// it has had no effect, and that the link takes no more transfers.
    Transferred {
        link: u64,
        token: u64,
        status: Status,
        value: u64,
    },
    /// The link's last event. Its transfers are dropped, and no longer touch memory. It was shared
    /// if `connect` gave it out or would have. The `cause` is empty if either side has closed it.
    Down {
        link: u64,
        was_shared: bool,
        is_delivered: bool,
        status: Status,
        gid: [u8; 16],
        cause: Text<'a>,
    },
}

/// A way of reaching peers.
#[repr(C)]
pub struct Transport {
    /// The table's size and version.
    pub head: Head,
    /// Looks at the ports that the settings allow, and opens the best. There may be none.
    pub open_domain: extern "C" fn(settings: Settings<'_>, domain: &mut Handle) -> Status,
    /// Frees a domain, after its workers and registrations.
    pub close_domain: unsafe extern "C" fn(domain: Handle),
    /// Describes a port, or says why it is unusable. It fails past the last.
    pub describe_port: unsafe extern "C" fn(
        domain: Handle,
        index: u32,
        facts: &mut PortFacts,
        name: Writer<'_>,
        description: Writer<'_>,
    ) -> Status,
    /// Registers memory with every port.
    pub register: unsafe extern "C" fn(
        domain: Handle,
        address: usize,
        len: usize,
        rights: Rights,
        registered: &mut Registered,
    ) -> Status,
    /// Ends a registration. Transfers that still use it fail, and none touches it afterwards.
    pub deregister: unsafe extern "C" fn(registration: Handle),

    /// Makes a worker. If it `can_sleep`, the descriptor is one that it owns, for `arm`.
    pub open_worker: unsafe extern "C" fn(
        domain: Handle,
        identity: &Identity,
        can_sleep: bool,
        worker: &mut Handle,
        address: &mut IfaceAddress,
        descriptor: &mut c_int,
    ) -> Status,
    /// Waits a while for what was sent to arrive, tells the peers, and frees the worker.
    pub close_worker: unsafe extern "C" fn(worker: Handle),
    /// The route that a new link to a peer would take. It makes no system call.
    pub route: unsafe extern "C" fn(worker: Handle, peer: &IfaceAddress) -> Route,
    /// Finds the link to a peer, or starts to open one.
    pub connect: unsafe extern "C" fn(
        worker: Handle,
        peer: &Identity,
        address: &IfaceAddress,
        link: &mut u64,
        route: &mut Route,
    ) -> Status,
    /// If there is room for `most` bytes, has `fill` write a message and count it. That arrives
    /// with no further call, as long as the worker exists.
    pub send: unsafe extern "C" fn(
        worker: Handle,
        link: u64,
        kind: u8,
        most: usize,
        fill: Callback<'_, *mut u8, usize>,
    ) -> bool,
    /// Starts a transfer, whose local bytes must last until its event or its link's end.
    pub transfer: unsafe extern "C" fn(worker: Handle, link: u64, transfer: &Transfer) -> Status,
    /// Gives up on a link. A later poll reports it down.
    pub abort: unsafe extern "C" fn(worker: Handle, link: u64),
    /// Does a bounded amount of work, reports the events, and returns how much has happened.
    /// About every 100 µs it should be told that it `is_tick`.
    pub poll: unsafe extern "C" fn(
        worker: Handle,
        is_tick: bool,
        report: Callback<'_, *const Event<'_>, ()>,
    ) -> usize,
    /// Arranges for new events, or room, to make the descriptor readable. False if there are some.
    pub arm: unsafe extern "C" fn(worker: Handle) -> bool,

    /// Like `register`, for a GPU's pages. The descriptor may be closed afterwards. They must not be
    /// the local bytes of a transfer of up to [`MAX_MESSAGE`], which the CPU copies.
    pub register_dmabuf: unsafe extern "C" fn(
        domain: Handle,
        pages: &DmaBuf,
        rights: Rights,
        registered: &mut Registered,
    ) -> Status,

    /// Asks the peer to acknowledge all that was sent, and returns the count that `acked` then
    /// reaches. A sleeper is woken for that.
    pub confirm: unsafe extern "C" fn(worker: Handle, link: u64) -> u64,
    /// A count that rises as the peer's host acknowledges what was sent.
    pub acked: unsafe extern "C" fn(worker: Handle, link: u64) -> u64,
    /// Makes a link report a silent peer within seconds. Otherwise it waits for minutes.
    pub enable_keepalive: unsafe extern "C" fn(worker: Handle, link: u64),
}
