//! The part of libibverbs' binary interface that the NIC executor uses. A structure that the
//! library allocates is declared only as far as it is read.
//!
//! It is declared by hand so that the tool builds without rdma-core. The `rdma` suite includes this
//! file, and holds it to the real header.

use std::ffi::{c_int, c_uint, c_void};

pub type Handle = *mut c_void;

pub const PORT_ACTIVE: u32 = 4;
pub const LINK_LAYER_ETHERNET: u8 = 2;
pub const RELIABLY_CONNECTED: u32 = 2;
pub const RDMA_WRITE: u32 = 0;
pub const RDMA_READ: u32 = 4;

/// Local writes, remote writes and remote reads.
pub const ACCESS_ALL: c_uint = 1 | 2 | 4;
pub const ACCESS_RELAXED_ORDERING: c_uint = 1 << 20;

/// Each state of a queue pair, with the attributes that the step to it takes.
pub const STATES: [(u32, c_int); 3] = [
    // Initialised: state, access, partition key, port.
    (1, 1 | 1 << 3 | 1 << 4 | 1 << 5),
    // Ready to receive: state, path, MTU, sequence number, RNR timer, reads, peer.
    (
        2,
        1 | 1 << 7 | 1 << 8 | 1 << 12 | 1 << 15 | 1 << 17 | 1 << 20,
    ),
    // Ready to send: state, time-out, retries, RNR retries, reads, sequence number.
    (3, 1 | 1 << 9 | 1 << 10 | 1 << 11 | 1 << 13 | 1 << 16),
];

/// `ibv_context`. Polling and posting are inline functions that go through its table.
#[repr(C)]
pub struct Context {
    device: Handle,
    before_poll: [Handle; 11],
    pub poll_cq: unsafe extern "C" fn(Handle, c_int, *mut Completion) -> c_int,
    before_post: [Handle; 13],
    pub post_send: unsafe extern "C" fn(*mut QueuePair, *mut Work, *mut *mut Work) -> c_int,
}

/// `ibv_device_attr`.
#[derive(Default)]
#[repr(C)]
pub struct DeviceAttributes {
    before: [u64; 18],
    pub max_qp_rd_atom: c_int,
    between: [c_int; 2],
    pub max_qp_init_rd_atom: c_int,
    after: [u64; 9],
}

/// `ibv_port_attr`, with room to spare.
#[derive(Default)]
#[repr(C)]
pub struct PortAttributes {
    pub state: u32,
    max_mtu: u32,
    pub active_mtu: u32,
    pub gid_tbl_len: u32,
    port_cap_flags: u32,
    pub max_msg_sz: u32,
    counters: [u32; 2],
    pkey_tbl_len: u16,
    pub lid: u16,
    between: [u8; 10],
    pub link_layer: u8,
    after: [u8; 17],
}

/// `ibv_gid_entry`.
#[derive(Default)]
#[repr(C, align(8))]
pub struct GidEntry {
    pub gid: [u8; 16],
    pub gid_index: u32,
    port_num: u32,
    /// 0 for InfiniBand, and otherwise the version of RoCE.
    pub gid_type: u32,
    ndev_ifindex: u32,
}

/// `ibv_mr`.
#[repr(C)]
pub struct Region {
    before: [Handle; 4],
    handle: u32,
    pub lkey: u32,
    pub rkey: u32,
}

/// `ibv_qp`.
#[repr(C)]
pub struct QueuePair {
    before: [Handle; 6],
    handle: u32,
    pub qp_num: u32,
}

/// `ibv_qp_init_attr`.
#[repr(C)]
pub struct QueuePairWishes {
    pub qp_context: usize,
    pub send_cq: Handle,
    pub recv_cq: Handle,
    pub srq: usize,
    /// Sends, receives, the pieces of each, and inline bytes.
    pub cap: [u32; 5],
    pub qp_type: u32,
    pub sq_sig_all: c_int,
}

/// `ibv_ah_attr`.
#[derive(Default)]
#[repr(C, align(8))]
pub struct Path {
    pub dgid: [u8; 16],
    pub flow_label: u32,
    pub sgid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub dlid: u16,
    pub sl: u8,
    pub src_path_bits: u8,
    pub static_rate: u8,
    pub is_global: u8,
    pub port_num: u8,
}

/// `ibv_qp_attr`.
#[derive(Default)]
#[repr(C)]
pub struct QueuePairAttributes {
    pub qp_state: u32,
    pub cur_qp_state: u32,
    pub path_mtu: u32,
    pub path_mig_state: u32,
    pub qkey: u32,
    pub rq_psn: u32,
    pub sq_psn: u32,
    pub dest_qp_num: u32,
    pub qp_access_flags: c_uint,
    pub cap: [u32; 5],
    pub ah_attr: Path,
    pub alt_ah_attr: Path,
    pub pkey_indices: [u16; 2],
    pub draining: [u8; 2],
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub min_rnr_timer: u8,
    pub port_num: u8,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
    pub alternative: [u8; 2],
    pub rate_limit: u32,
}

/// `ibv_sge`.
#[repr(C)]
pub struct Piece {
    pub addr: u64,
    pub length: u32,
    pub lkey: u32,
}

/// `ibv_send_wr`, for a read or a write.
#[repr(C)]
pub struct Work {
    pub wr_id: u64,
    pub next: usize,
    pub sg_list: *const Piece,
    pub num_sge: c_int,
    pub opcode: u32,
    pub send_flags: c_uint,
    pub imm_data: u32,
    pub remote_addr: u64,
    pub rkey: u32,
    pub rest: [u64; 9],
}

/// `ibv_wc`.
#[derive(Clone, Default)]
#[repr(C)]
pub struct Completion {
    pub wr_id: u64,
    pub status: u32,
    rest: [u32; 9],
}

const _: () = {
    assert!(size_of::<DeviceAttributes>() == 232 && size_of::<QueuePairAttributes>() == 144);
    assert!(size_of::<Work>() == 128 && size_of::<Completion>() == 48);
};
