//! Queue pairs, and posting to their send queues.

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use crate::library::verbs;
use crate::sys::{self, ibv_qp_attr, ibv_qp_init_attr};
use crate::{Ah, Cq, Owned, Pd, Result, Sge, Srq, checked, with_next_hop};

/// Datagrams with another Q_Key are dropped. One with the top bit set would need privileges.
const QKEY: u32 = 0x7563_7872;
/// The code for 0.64 ms, after which a sender that has found no receive tries again.
const MIN_RNR_TIMER: u8 = 12;
const RETRY_FOR_EVER: u8 = 7;

/// What a WR does. The pairs are a remote address and its rkey.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Op<'a> {
    Send,
    SendWithImm(u32),
    /// To a QP number.
    Datagram(&'a Ah, u32),
    Read((u64, u32)),
    Write((u64, u32)),
    FetchAdd((u64, u32), u64),
    /// With what it expects, and what it stores.
    CompareSwap((u64, u32), u64, u64),
}

/// A work request for a send queue.
#[allow(missing_docs)]
pub struct SendWr<'a> {
    pub id: u64,
    pub op: Op<'a>,
    pub sge: Sge,
    /// Without this it has a completion only if it fails, and its entry in the queue stays taken
    /// until a later WR has one.
    pub is_signalled: bool,
}

/// The sizes of a QP.
#[derive(Clone, Copy, Default)]
#[allow(missing_docs)]
pub struct QpDepths {
    pub sends: u32,
    pub recvs: u32,
    /// It is lowered to what the HCA allows.
    pub inline_bytes: u32,
}

/// What connects an RC QP to its peer. The fields are those of `ibv_qp_attr`.
#[allow(missing_docs)]
pub struct RcPath {
    pub ah_attr: sys::ibv_ah_attr,
    pub dest_qpn: u32,
    /// In bytes.
    pub mtu: u16,
    pub sq_psn: u32,
    pub rq_psn: u32,
    pub max_rd_atomic: u8,
    /// It is rounded up.
    pub ack_timeout: Duration,
    /// To Soft-RoCE, 7 means for ever.
    pub retry_cnt: u8,
}

/// A queue pair.
pub struct Qp {
    pub(crate) qp: Owned<sys::ibv_qp>,
    /// Its number.
    pub qpn: u32,
    max_inline: u32,
    pub(crate) pd: Arc<Pd>,
    _queues: (Arc<Cq>, Option<Arc<Srq>>),
}

impl Qp {
    /// Makes one in the state RESET. Without `srq` it has a receive queue of its own.
    pub fn new(
        qp_type: u32,
        pd: &Arc<Pd>,
        cq: &Arc<Cq>,
        srq: Option<&Arc<Srq>>,
        depths: QpDepths,
    ) -> Result<Self> {
        // SAFETY: the PD and the queues that `init` names are live.
        let create = |init: &mut _| unsafe { (verbs().ibv_create_qp)(pd.pd.raw(), init) };
        Self::by(create, qp_type, (pd, cq, srq), depths)
    }

    /// `create` returns null and sets `errno` if it fails.
    pub(crate) fn by(
        create: impl Fn(&mut ibv_qp_init_attr) -> *mut sys::ibv_qp,
        qp_type: u32,
        (pd, cq, srq): (&Arc<Pd>, &Arc<Cq>, Option<&Arc<Srq>>),
        mut depths: QpDepths,
    ) -> Result<Self> {
        loop {
            let mut init = ibv_qp_init_attr {
                send_cq: cq.cq.raw(),
                recv_cq: cq.cq.raw(),
                srq: srq.map_or(ptr::null_mut(), |srq| srq.srq.raw()),
                cap: sys::ibv_qp_cap {
                    max_send_wr: depths.sends,
                    max_recv_wr: depths.recvs,
                    max_send_sge: 1,
                    max_recv_sge: depths.recvs.min(1),
                    max_inline_data: depths.inline_bytes,
                },
                qp_type,
                ..Default::default()
            };
            match Owned::new("make a QP", create(&mut init), verbs().ibv_destroy_qp) {
                // No query tells how much an HCA can take inline.
                Err(_) if depths.inline_bytes > 0 => depths.inline_bytes /= 2,
                qp => {
                    return qp.map(|qp| Self {
                        // SAFETY: the QP is live.
                        qpn: unsafe { (*qp.raw()).qp_num },
                        qp,
                        max_inline: init.cap.max_inline_data,
                        pd: Arc::clone(pd),
                        _queues: (Arc::clone(cq), srq.cloned()),
                    });
                }
            }
        }
    }

    fn init(&self, port_num: u8, pkey_index: u16, mask: u32, qp_access_flags: u32) -> Result {
        let attr = ibv_qp_attr {
            pkey_index,
            port_num,
            qkey: QKEY,
            qp_access_flags,
            ..Default::default()
        };
        self.modify(
            sys::IBV_QPS_INIT,
            mask | sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT,
            attr,
        )
    }

    /// Takes a new UD QP to RTS.
    pub fn start_ud(&self, port: u8, pkey_index: u16) -> Result {
        self.init(port, pkey_index, sys::IBV_QP_QKEY, 0)?;
        self.modify(sys::IBV_QPS_RTR, 0, Default::default())?;
        self.modify(sys::IBV_QPS_RTS, sys::IBV_QP_SQ_PSN, Default::default())
    }

    /// Takes a new RC QP to RTS. The peer may do to each MR what that allows.
    pub fn connect(&self, path: &RcPath, pkey_index: u16) -> Result {
        let mut access = sys::IBV_ACCESS_REMOTE_READ | sys::IBV_ACCESS_REMOTE_WRITE;
        if self.pd.device.attr.atomic_cap != sys::IBV_ATOMIC_NONE {
            access |= sys::IBV_ACCESS_REMOTE_ATOMIC;
        }
        self.init(
            path.ah_attr.port_num,
            pkey_index,
            sys::IBV_QP_ACCESS_FLAGS,
            access,
        )?;
        // The timeout is 4.096 µs times a power of two, and 0 turns it off.
        let periods = (path.ack_timeout.as_nanos() / 4096).clamp(2, 1 << 32);
        let attr = ibv_qp_attr {
            ah_attr: path.ah_attr,
            path_mtu: path.mtu.max(256).ilog2() - 7,
            dest_qp_num: path.dest_qpn,
            sq_psn: path.sq_psn,
            rq_psn: path.rq_psn,
            max_rd_atomic: path.max_rd_atomic,
            max_dest_rd_atomic: path.max_rd_atomic,
            min_rnr_timer: MIN_RNR_TIMER,
            rnr_retry: RETRY_FOR_EVER,
            retry_cnt: path.retry_cnt,
            timeout: (periods.next_power_of_two().ilog2() % 32) as u8,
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
        with_next_hop(|| self.modify(sys::IBV_QPS_RTR, to_receive, attr))?;
        self.modify(sys::IBV_QPS_RTS, to_send, attr)
    }

    /// Moves it to the error state, which flushes its WRs.
    pub fn stop(&self) {
        // It fails only if the HCA is gone, which has the same effect.
        let _ = self.modify(sys::IBV_QPS_ERR, 0, Default::default());
    }

    /// Lets a UD QP send again after a failed send.
    pub fn resume(&self) -> Result {
        self.modify(sys::IBV_QPS_RTS, 0, Default::default())
    }

    fn modify(&self, state: u32, mask: u32, mut attr: ibv_qp_attr) -> Result {
        attr.qp_state = state;
        let mask = (mask | sys::IBV_QP_STATE) as _;
        // SAFETY: the QP is live.
        checked("set a QP up", unsafe {
            (verbs().ibv_modify_qp)(self.qp.raw(), &mut attr, mask)
        })
    }

    /// Whether a send or a write of `len` bytes has copied them by the time that it is posted.
    #[inline]
    pub fn is_inline(&self, len: usize) -> bool {
        len <= self.max_inline as usize
    }

    /// Posts a WR.
    ///
    /// # Safety
    /// Its bytes must be the HCA's to use until it completes, or the QP is dropped.
    #[inline]
    pub unsafe fn post_send(&self, mut wr: SendWr<'_>) -> Result {
        let mut raw = sys::ibv_send_wr {
            wr_id: wr.id,
            sg_list: &mut wr.sge,
            // To some HCAs, an SGE of no bytes has 2 GiB.
            num_sge: (wr.sge.length > 0).into(),
            ..Default::default()
        };
        let rdma = |(remote_addr, rkey)| sys::wr_rdma { remote_addr, rkey };
        let atomic = |(remote_addr, rkey), compare_add, swap| sys::wr_atomic {
            remote_addr,
            compare_add,
            swap,
            rkey,
        };
        match wr.op {
            Op::Send => raw.opcode = sys::IBV_WR_SEND,
            Op::SendWithImm(imm) => {
                (raw.opcode, raw.imm_data) = (sys::IBV_WR_SEND_WITH_IMM, imm.to_be())
            }
            Op::Datagram(ah, remote_qpn) => {
                raw.opcode = sys::IBV_WR_SEND;
                raw.wr.ud = sys::wr_ud {
                    ah: ah.ah.raw(),
                    remote_qpn,
                    remote_qkey: QKEY,
                };
            }
            Op::Read(at) => (raw.opcode, raw.wr.rdma) = (sys::IBV_WR_RDMA_READ, rdma(at)),
            Op::Write(at) => (raw.opcode, raw.wr.rdma) = (sys::IBV_WR_RDMA_WRITE, rdma(at)),
            Op::FetchAdd(at, operand) => {
                raw.opcode = sys::IBV_WR_ATOMIC_FETCH_AND_ADD;
                raw.wr.atomic = atomic(at, operand, 0);
            }
            Op::CompareSwap(at, expected, new) => {
                raw.opcode = sys::IBV_WR_ATOMIC_CMP_AND_SWP;
                raw.wr.atomic = atomic(at, expected, new);
            }
        }
        let is_outward = !matches!(wr.op, Op::Read(_) | Op::FetchAdd(..) | Op::CompareSwap(..));
        if is_outward && raw.num_sge > 0 && self.is_inline(wr.sge.length as usize) {
            raw.send_flags |= sys::IBV_SEND_INLINE;
        }
        if wr.is_signalled {
            raw.send_flags |= sys::IBV_SEND_SIGNALED;
        }
        let post = self.pd.device.ops().post_send;
        // SAFETY: the QP is live, and the caller vouches for the bytes.
        checked("post a WR", unsafe {
            post(self.qp.raw().cast(), &mut raw, &mut ptr::null_mut())
        })
    }
}
