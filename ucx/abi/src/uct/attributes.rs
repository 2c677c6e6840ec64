//! What an interface can do.

use core::ffi::c_uint;

use libc::sockaddr_storage;

use crate::*;

/// Has `uct_ep_am_short`.
pub const UCT_IFACE_FLAG_AM_SHORT: u64 = 1 << 0;

/// Has `uct_ep_am_bcopy`.
pub const UCT_IFACE_FLAG_AM_BCOPY: u64 = 1 << 1;

/// Has `uct_ep_am_zcopy`.
pub const UCT_IFACE_FLAG_AM_ZCOPY: u64 = 1 << 2;

/// Has `uct_ep_pending_add`.
pub const UCT_IFACE_FLAG_PENDING: u64 = 1 << 3;

/// Has `uct_ep_put_short`.
pub const UCT_IFACE_FLAG_PUT_SHORT: u64 = 1 << 4;

/// Has `uct_ep_put_bcopy`.
pub const UCT_IFACE_FLAG_PUT_BCOPY: u64 = 1 << 5;

/// Has `uct_ep_put_zcopy`.
pub const UCT_IFACE_FLAG_PUT_ZCOPY: u64 = 1 << 6;

/// Has `uct_ep_get_short`.
pub const UCT_IFACE_FLAG_GET_SHORT: u64 = 1 << 8;

/// Has `uct_ep_get_bcopy`.
pub const UCT_IFACE_FLAG_GET_BCOPY: u64 = 1 << 9;

/// Has `uct_ep_get_zcopy`.
pub const UCT_IFACE_FLAG_GET_ZCOPY: u64 = 1 << 10;

/// Atomic operations are atomic with the CPU's own.
pub const UCT_IFACE_FLAG_ATOMIC_CPU: u64 = 1 << 30;

/// They are atomic only with those of the same device.
pub const UCT_IFACE_FLAG_ATOMIC_DEVICE: u64 = 1 << 31;

/// A bad buffer in a short operation is reported.
pub const UCT_IFACE_FLAG_ERRHANDLE_SHORT_BUF: u64 = 1 << 32;

/// A bad buffer in an operation that packs is reported.
pub const UCT_IFACE_FLAG_ERRHANDLE_BCOPY_BUF: u64 = 1 << 33;

/// A bad buffer in a list is reported.
pub const UCT_IFACE_FLAG_ERRHANDLE_ZCOPY_BUF: u64 = 1 << 34;

/// A bad id of an active message is reported.
pub const UCT_IFACE_FLAG_ERRHANDLE_AM_ID: u64 = 1 << 35;

/// An access outside a peer's memory is reported.
pub const UCT_IFACE_FLAG_ERRHANDLE_REMOTE_MEM: u64 = 1 << 36;

/// Packing too much is reported.
pub const UCT_IFACE_FLAG_ERRHANDLE_BCOPY_LEN: u64 = 1 << 37;

/// The loss of a peer is reported.
pub const UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE: u64 = 1 << 38;

/// Has `uct_ep_check`.
pub const UCT_IFACE_FLAG_EP_CHECK: u64 = 1 << 39;

/// An endpoint can be made from an interface's address.
pub const UCT_IFACE_FLAG_CONNECT_TO_IFACE: u64 = 1 << 40;

/// Has `uct_ep_connect_to_ep`.
pub const UCT_IFACE_FLAG_CONNECT_TO_EP: u64 = 1 << 41;

/// An endpoint can be made from a socket address.
pub const UCT_IFACE_FLAG_CONNECT_TO_SOCKADDR: u64 = 1 << 42;

/// An active message may arrive twice.
pub const UCT_IFACE_FLAG_AM_DUP: u64 = 1 << 43;

/// Callbacks can run inside progress calls.
pub const UCT_IFACE_FLAG_CB_SYNC: u64 = 1 << 44;

/// Callbacks can run outside them.
pub const UCT_IFACE_FLAG_CB_ASYNC: u64 = 1 << 45;

/// A silent peer is probed without `uct_ep_check`.
pub const UCT_IFACE_FLAG_EP_KEEPALIVE: u64 = 1 << 46;

/// An active message does not overtake a put.
pub const UCT_IFACE_FLAG_PUT_AM_ORDER: u64 = 1 << 47;

/// Has `uct_ep_tag_eager_short`.
pub const UCT_IFACE_FLAG_TAG_EAGER_SHORT: u64 = 1 << 50;

/// Has `uct_ep_tag_eager_bcopy`.
pub const UCT_IFACE_FLAG_TAG_EAGER_BCOPY: u64 = 1 << 51;

/// Has `uct_ep_tag_eager_zcopy`.
pub const UCT_IFACE_FLAG_TAG_EAGER_ZCOPY: u64 = 1 << 52;

/// Has `uct_ep_tag_rndv_zcopy`.
pub const UCT_IFACE_FLAG_TAG_RNDV_ZCOPY: u64 = 1 << 53;

/// Reaches other hosts.
pub const UCT_IFACE_FLAG_INTER_NODE: u64 = 1 << 54;

/// A GPU can start transfers.
pub const UCT_IFACE_FLAG_DEVICE_EP: u64 = 1 << 55;

/// Such transfers need keys for local memory.
pub const UCT_IFACE_FLAG_DEVICE_LKEY: u64 = 1 << 56;

/// In `event_flags`: has `UCT_EVENT_SEND_COMP`.
pub const UCT_IFACE_FLAG_EVENT_SEND_COMP: u64 = 1 << 0;

/// In `event_flags`: has `UCT_EVENT_RECV`.
pub const UCT_IFACE_FLAG_EVENT_RECV: u64 = 1 << 1;

/// In `event_flags`: has `UCT_EVENT_RECV_SIG`.
pub const UCT_IFACE_FLAG_EVENT_RECV_SIG: u64 = 1 << 2;

/// In `event_flags`: events make a descriptor readable.
pub const UCT_IFACE_FLAG_EVENT_FD: u64 = 1 << 3;

/// In `event_flags`: events call `async_event_cb`.
pub const UCT_IFACE_FLAG_EVENT_ASYNC_CB: u64 = 1 << 4;

/// A speed, in bytes a second.
#[doc(alias = "uct_ppn_bandwidth")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_ppn_bandwidth_t {
    /// What each process gets.
    pub dedicated: f64,
    /// What a host's processes get together.
    pub shared: f64,
}

/// The limits of puts, or of gets, in bytes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_access_limits {
    /// The longest short operation.
    pub max_short: usize,
    /// The longest operation that packs or unpacks.
    pub max_bcopy: usize,
    /// The shortest operation on a list of buffers.
    pub min_zcopy: usize,
    /// The longest such operation.
    pub max_zcopy: usize,
    /// The alignment at which its buffers move fastest.
    pub opt_zcopy_align: usize,
    /// The unit in which they move.
    pub align_mtu: usize,
    /// The most entries in a list of buffers.
    pub max_iov: usize,
}

/// The limits of active messages, in bytes that include any header.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_am_limits {
    /// The longest short operation.
    pub max_short: usize,
    /// The longest operation that packs or unpacks.
    pub max_bcopy: usize,
    /// The shortest operation on a list of buffers.
    pub min_zcopy: usize,
    /// The longest such operation.
    pub max_zcopy: usize,
    /// The alignment at which its buffers move fastest.
    pub opt_zcopy_align: usize,
    /// The unit in which they move.
    pub align_mtu: usize,
    /// The longest header before a list of buffers.
    pub max_hdr: usize,
    /// The most entries in a list of buffers.
    pub max_iov: usize,
}

/// The limits of receives that hardware matches.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_tag_recv_limits {
    /// The shortest buffer.
    pub min_recv: usize,
    /// The longest.
    pub max_zcopy: usize,
    /// The most entries in a list of buffers.
    pub max_iov: usize,
    /// The most receives at once.
    pub max_outstanding: usize,
}

/// The limits of tagged messages that are sent at once.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_tag_eager_limits {
    /// The longest short one.
    pub max_short: usize,
    /// The longest packed one.
    pub max_bcopy: usize,
    /// The longest from a list of buffers.
    pub max_zcopy: usize,
    /// The most entries in a list of buffers.
    pub max_iov: usize,
}

/// The limits of tagged messages that wait for their receive.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_tag_rndv_limits {
    /// The longest data.
    pub max_zcopy: usize,
    /// The longest header.
    pub max_hdr: usize,
    /// The most entries in a list of buffers.
    pub max_iov: usize,
}

/// The limits of matching by hardware.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_tag_limits {
    /// Of receives.
    pub recv: uct_tag_recv_limits,
    /// Of messages that are sent at once.
    pub eager: uct_tag_eager_limits,
    /// Of those that wait for their receive.
    pub rndv: uct_tag_rndv_limits,
}

/// The atomic operations on one width of word.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_atomic_ops {
    /// One bit for each `uct_atomic_op_t` that can be posted.
    pub op_flags: u64,
    /// One bit for each that can fetch.
    pub fop_flags: u64,
}

/// An interface's operations and their limits.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_iface_cap {
    /// The limits of puts, in bytes.
    pub put: uct_access_limits,
    /// The limits of gets.
    pub get: uct_access_limits,
    /// The limits of active messages, with their headers.
    pub am: uct_am_limits,
    /// The limits of matching by hardware.
    pub tag: uct_tag_limits,
    /// The operations on 32-bit words.
    pub atomic32: uct_atomic_ops,
    /// The operations on 64-bit words.
    pub atomic64: uct_atomic_ops,
    /// Bits named `UCT_IFACE_FLAG_*`.
    pub flags: u64,
    /// Bits named `UCT_IFACE_FLAG_EVENT_*`.
    pub event_flags: u64,
}

/// The structure behind `uct_iface_attr_t`.
#[doc(alias = "struct uct_iface_attr")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct uct_iface_attr {
    /// The operations and their limits.
    pub cap: uct_iface_cap,
    /// The length of the device's address.
    pub device_addr_len: usize,
    /// The length of the interface's address.
    pub iface_addr_len: usize,
    /// The length of an endpoint's address.
    pub ep_addr_len: usize,
    /// The most private data, with `UCT_IFACE_FLAG_CONNECT_TO_SOCKADDR`.
    pub max_conn_priv: usize,
    /// Where such an interface listens.
    pub listen_sockaddr: sockaddr_storage,
    /// An estimate of the CPU's seconds for one operation.
    pub overhead: f64,
    /// An estimate of the speed.
    pub bandwidth: uct_ppn_bandwidth_t,
    /// An estimate of the seconds to a peer, over the number of endpoints.
    pub latency: ucs_linear_func_t,
    /// Among equals, the device with the higher one is better.
    pub priority: u8,
    /// The most endpoints.
    pub max_num_eps: usize,
    /// The number of paths to each peer.
    pub dev_num_paths: c_uint,
    /// The accelerator that can start its transfers.
    pub ctl_device: ucs_sys_device_t,
}

zeroed_default!(uct_iface_attr);
