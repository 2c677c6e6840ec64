//! QPs, the shared receive queue, and WRs.

use std::sync::Arc;
use std::time::Duration;
use std::{io, ptr};

use ucx_rdma_sys::{self as sys, call};
use ucx_ucs::config::Config;

use super::{Ah, Buffers, Cq, Owned, Port, Sge, checked, with_next_hop};
use crate::wire::PortAddress;

/// Datagrams with another key are dropped. One with the top bit set would need privileges.
const QUEUE_KEY: u32 = 0x7563_7872;
/// The wait of a sender that finds no receive posted, as a code: 0.64 ms. It retries for ever.
const NOT_READY_DELAY: u8 = 12;
const FOR_EVER: u8 = 7;
/// Receives are posted in chains of this many.
const CHAIN: usize = 32;

/// Spreads consecutive tokens over the 24 bits of a packet's number.
fn first_packet(token: u64) -> u32 {
    (token as u32).wrapping_mul(0x9e37_79b9) >> 8
}

/// Posts the buffers with these numbers, and leaves those that were refused. Each WR's id is
/// its buffer's number plus `base`.
fn post_receives(
    buffers: &Buffers,
    numbers: &mut Vec<u32>,
    base: u64,
    post: impl Fn(*mut sys::ibv_recv_wr) -> *mut sys::ibv_recv_wr,
) {
    while !numbers.is_empty() {
        let first = numbers.len().saturating_sub(CHAIN);
        let mut segments = [Sge::default(); CHAIN];
        let mut wrs = [sys::ibv_recv_wr::default(); CHAIN];
        let (segments, wrs) = (segments.as_mut_ptr(), wrs.as_mut_ptr());
        let count = numbers.len() - first;
        for (at, &number) in numbers[first..].iter().enumerate() {
            // SAFETY: the arrays have room for a chain.
            unsafe {
                *segments.add(at) = buffers.sge(number, usize::MAX);
                *wrs.add(at) = sys::ibv_recv_wr {
                    wr_id: base + u64::from(number),
                    next: if at + 1 < count {
                        wrs.add(at + 1)
                    } else {
                        ptr::null_mut()
                    },
                    sg_list: segments.add(at),
                    num_sge: 1,
                };
            }
        }
        let refused = post(wrs);
        if !refused.is_null() {
            let taken = (refused.addr() - wrs.addr()) / size_of::<sys::ibv_recv_wr>();
            numbers.drain(first..first + taken.min(count));
            return;
        }
        numbers.truncate(first);
    }
}

/// The receives of all the RC QPs of a worker on one port.
pub struct Srq {
    queue: Owned<sys::ibv_srq>,
    _port: Arc<Port>,
}

impl Srq {
    pub fn new(port: &Arc<Port>, depth: u32) -> io::Result<Arc<Self>> {
        let mut wanted = sys::ibv_srq_init_attr::default();
        (wanted.attr.max_wr, wanted.attr.max_sge) = (depth, 1);
        // SAFETY: the domain is alive.
        let queue = unsafe { call!(ucx_verbs.ibv_create_srq(port.domain.raw(), &mut wanted)) };
        Ok(Arc::new(Self {
            queue: Owned::new("make a shared receive queue", queue)?,
            _port: Arc::clone(port),
        }))
    }

    /// See [`post_receives`].
    pub fn post(&self, buffers: &Buffers, numbers: &mut Vec<u32>, base: u64) {
        // SAFETY: the chain is sound, and names only registered buffers.
        post_receives(buffers, numbers, base, |first| unsafe {
            sys::ucx_post_srq_recv(self.queue.raw(), first)
        });
    }
}

impl Drop for Srq {
    fn drop(&mut self) {
        // SAFETY: its QPs held it.
        unsafe { call!(ucx_verbs.ibv_destroy_srq(self.queue.raw())) };
    }
}

/// What a WR does. The pairs are a peer's address and key.
#[derive(Clone, Copy)]
pub enum Op<'a> {
    /// With a word that arrives in the completion.
    Send(u32),
    Datagram(&'a Ah, u32),
    Read((u64, u32)),
    Write((u64, u32)),
    Add((u64, u32), u64),
    /// With what it expects, and what it stores.
    CompareSwap((u64, u32), u64, u64),
}

/// An entry of a send queue.
pub struct SendWr<'a> {
    pub id: u64,
    pub work: Op<'a>,
    pub bytes: Sge,
    /// Without this it has a completion only if it fails, and its place in the queue stays taken
    /// until a later WR has one.
    pub is_signalled: bool,
}

pub struct Qp {
    qp: Owned<sys::ibv_qp>,
    pub number: u32,
    max_inline: u32,
    port: Arc<Port>,
    _queues: (Arc<Cq>, Option<Arc<Srq>>),
}

impl Qp {
    fn new(
        port: &Arc<Port>,
        completions: &Arc<Cq>,
        shared: Option<&Arc<Srq>>,
        kind: sys::ibv_qp_type,
        [sends, receives, inline]: [u32; 3],
    ) -> io::Result<Self> {
        let mut wanted = sys::ibv_qp_init_attr {
            send_cq: completions.queue.raw(),
            recv_cq: completions.queue.raw(),
            srq: shared.map_or(ptr::null_mut(), |shared| shared.queue.raw()),
            cap: sys::ibv_qp_cap {
                max_send_wr: sends,
                max_recv_wr: receives,
                max_send_sge: 1,
                max_recv_sge: receives.min(1),
                max_inline_data: inline,
            },
            qp_type: kind,
            ..Default::default()
        };
        // SAFETY: the domain and the queues are alive, and are kept so.
        let qp = unsafe { call!(ucx_verbs.ibv_create_qp(port.domain.raw(), &mut wanted)) };
        let qp = match Owned::new("make a queue pair", qp) {
            // No query tells how much a device can take inline.
            Err(_) if inline > 0 => {
                return Self::new(
                    port,
                    completions,
                    shared,
                    kind,
                    [sends, receives, inline / 2],
                );
            }
            outcome => outcome?,
        };
        Ok(Self {
            // SAFETY: the QP has just been made.
            number: unsafe { (*qp.raw()).qp_num },
            qp,
            max_inline: wanted.cap.max_inline_data,
            port: Arc::clone(port),
            _queues: (Arc::clone(completions), shared.cloned()),
        })
    }

    /// One for datagrams, ready for use. `depths` has the sends, the receives and the inline bytes.
    pub fn for_datagrams(
        port: &Arc<Port>,
        completions: &Arc<Cq>,
        depths: [u32; 3],
    ) -> io::Result<Self> {
        let qp = Self::new(port, completions, None, sys::IBV_QPT_UD, depths)?;
        qp.initialise(sys::IBV_QP_QKEY, 0)?;
        qp.enter(sys::IBV_QPS_RTR, 0, Default::default())?;
        qp.enter(sys::IBV_QPS_RTS, sys::IBV_QP_SQ_PSN, Default::default())?;
        Ok(qp)
    }

    /// A reliable one, yet to be connected. Without `shared` it receives no messages.
    pub fn new_rc(
        port: &Arc<Port>,
        completions: &Arc<Cq>,
        shared: Option<&Arc<Srq>>,
        [sends, inline]: [u32; 2],
    ) -> io::Result<Self> {
        let depths = [sends, shared.is_none().into(), inline];
        let qp = Self::new(port, completions, shared, sys::IBV_QPT_RC, depths)?;
        let mut access = sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_REMOTE_WRITE;
        if port.device.limits.atomic_cap != sys::IBV_ATOMIC_NONE {
            access |= sys::IBV_ACCESS_REMOTE_ATOMIC;
        }
        qp.initialise(sys::IBV_QP_ACCESS_FLAGS, access)?;
        Ok(qp)
    }

    fn initialise(&self, mask: u32, access: u32) -> io::Result<()> {
        let values = sys::ibv_qp_attr {
            pkey_index: self.port.pkey_index,
            port_num: self.port.number,
            qkey: QUEUE_KEY,
            qp_access_flags: access,
            ..Default::default()
        };
        let mask = mask | sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT;
        self.enter(sys::IBV_QPS_INIT, mask, values)
    }

    /// Connects it to the peer's QP `number`. Each side's packets are numbered from its
    /// token, so that those of an earlier connection are not taken for them.
    pub fn connect(
        &self,
        (port_addr, number): (&PortAddress, u32),
        [own_token, peers_token]: [u64; 2],
        timeout: Duration,
        config: &Config,
    ) -> io::Result<()> {
        let max_rd_atomic = self
            .port
            .port_addr
            .max_rd_atomic
            .min(port_addr.max_rd_atomic);
        // The timeout is 4.096 µs times a power of two, and 0 turns it off.
        let periods = timeout.as_nanos() / 4096;
        let values = sys::ibv_qp_attr {
            ah_attr: self.port.path_to(port_addr),
            path_mtu: self.port.port_addr.mtu.min(port_addr.mtu).ilog2() - 7,
            dest_qp_num: number,
            sq_psn: first_packet(own_token),
            rq_psn: first_packet(peers_token),
            max_rd_atomic: max_rd_atomic,
            max_dest_rd_atomic: max_rd_atomic,
            min_rnr_timer: NOT_READY_DELAY,
            rnr_retry: FOR_EVER,
            // To Soft-RoCE, 7 means for ever.
            retry_cnt: config.rc_retry_count.or(6) as u8,
            timeout: match periods.clamp(2, 1 << 32).next_power_of_two().ilog2() {
                power @ ..32 => power as u8,
                _ => 0,
            },
            ..Default::default()
        };
        let to_receive = sys::IBV_QP_AV
            | sys::IBV_QP_PATH_MTU
            | sys::IBV_QP_DEST_QPN
            | sys::IBV_QP_RQ_PSN
            | sys::IBV_QP_MAX_DEST_RD_ATOMIC
            | sys::IBV_QP_MIN_RNR_TIMER;
        let to_send = sys::IBV_QP_SQ_PSN
            | sys::IBV_QP_MAX_QP_RD_ATOMIC
            | sys::IBV_QP_RETRY_CNT
            | sys::IBV_QP_RNR_RETRY
            | sys::IBV_QP_TIMEOUT;
        with_next_hop(|| self.enter(sys::IBV_QPS_RTR, to_receive, values))?;
        self.enter(sys::IBV_QPS_RTS, to_send, values)
    }

    /// Ends its work. What is outstanding completes with a fault.
    pub fn stop(&self) {
        // It fails only if the device is gone, which has the same effect.
        let _ = self.enter(sys::IBV_QPS_ERR, 0, Default::default());
    }

    /// Lets one for datagrams send again after a fault.
    pub fn resume(&self) -> io::Result<()> {
        self.enter(sys::IBV_QPS_RTS, 0, Default::default())
    }

    fn enter(&self, state: u32, mask: u32, mut values: sys::ibv_qp_attr) -> io::Result<()> {
        values.qp_state = state;
        let mask = (mask | sys::IBV_QP_STATE) as i32;
        // SAFETY: the QP is alive.
        let code = unsafe { call!(ucx_verbs.ibv_modify_qp(self.qp.raw(), &mut values, mask)) };
        checked("set a queue pair up", code)
    }

    /// See [`post_receives`].
    pub fn post_receives(&self, buffers: &Buffers, numbers: &mut Vec<u32>, base: u64) {
        // SAFETY: the chain is sound, and names only registered buffers.
        post_receives(buffers, numbers, base, |first| unsafe {
            sys::ucx_post_recv(self.qp.raw(), first)
        });
    }

    /// Whether a send or a write of `len` bytes has copied them by the time that it is posted.
    pub fn copies(&self, len: usize) -> bool {
        len <= self.max_inline as usize
    }

    /// Posts a WR.
    ///
    /// # Safety
    /// Its bytes must be the device's to use until it ends, or the QP is dropped.
    #[inline]
    pub unsafe fn post(&self, mut request: SendWr<'_>) -> io::Result<()> {
        let mut raw = sys::ibv_send_wr {
            wr_id: request.id,
            sg_list: &mut request.bytes,
            // To some devices, a segment of no bytes has 2 GiB.
            num_sge: (request.bytes.length > 0).into(),
            ..Default::default()
        };
        let wr = &mut raw.wr;
        let is_outward;
        (raw.opcode, is_outward) = match request.work {
            Op::Send(word) => {
                raw.__bindgen_anon_1.imm_data = word.to_be();
                (sys::IBV_WR_SEND_WITH_IMM, true)
            }
            Op::Datagram(ah, number) => {
                (wr.ud.ah, wr.ud.remote_qpn, wr.ud.remote_qkey) =
                    (ah.handle.raw(), number, QUEUE_KEY);
                (sys::IBV_WR_SEND, true)
            }
            Op::Read(at) => {
                (wr.rdma.remote_addr, wr.rdma.rkey) = at;
                (sys::IBV_WR_RDMA_READ, false)
            }
            Op::Write(at) => {
                (wr.rdma.remote_addr, wr.rdma.rkey) = at;
                (sys::IBV_WR_RDMA_WRITE, true)
            }
            Op::Add(at, operand) => {
                (
                    (wr.atomic.remote_addr, wr.atomic.rkey),
                    wr.atomic.compare_add,
                ) = (at, operand);
                (sys::IBV_WR_ATOMIC_FETCH_AND_ADD, false)
            }
            Op::CompareSwap(at, expected, new) => {
                (wr.atomic.remote_addr, wr.atomic.rkey) = at;
                (wr.atomic.compare_add, wr.atomic.swap) = (expected, new);
                (sys::IBV_WR_ATOMIC_CMP_AND_SWP, false)
            }
        };
        if is_outward && raw.num_sge > 0 && self.copies(request.bytes.length as usize) {
            raw.send_flags |= sys::IBV_SEND_INLINE;
        }
        if request.is_signalled {
            raw.send_flags |= sys::IBV_SEND_SIGNALED;
        }
        // SAFETY: the WR is sound, and the caller vouches for its bytes.
        checked("post a request", unsafe {
            sys::ucx_post_send(self.qp.raw(), &mut raw)
        })
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        // SAFETY: the QP is ours.
        unsafe { call!(ucx_verbs.ibv_destroy_qp(self.qp.raw())) };
    }
}
