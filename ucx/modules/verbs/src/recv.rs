//! Posting receives, to a QP or to a shared receive queue.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use crate::library::verbs;
use crate::sys::{self, ibv_recv_wr};
use crate::{Buffers, Owned, Pd, Qp, Result, Sge};

/// Receives are posted in lists of this many.
const BATCH: usize = 32;

/// # Safety
/// `queue` must be live, and of the kind that `post` takes.
unsafe fn post_recvs(
    (post, queue): (sys::Post<ibv_recv_wr>, sys::Opaque),
    buffers: &Buffers,
    indices: &mut Vec<u32>,
    base: u64,
) {
    while !indices.is_empty() {
        let first = indices.len().saturating_sub(BATCH);
        let count = indices.len() - first;
        let (mut sges, mut wrs) = ([Sge::default(); BATCH], [ibv_recv_wr::default(); BATCH]);
        let (sges, wrs) = (sges.as_mut_ptr(), wrs.as_mut_ptr());
        let mut refused = wrs;
        // SAFETY: the arrays have room for `count` entries. The WRs name only registered buffers,
        // and fail once those are dropped.
        let code = unsafe {
            for (at, &index) in indices[first..].iter().enumerate() {
                *sges.add(at) = buffers.sge(index, usize::MAX);
                *wrs.add(at) = ibv_recv_wr {
                    wr_id: base + u64::from(index),
                    next: if at + 1 < count {
                        wrs.add(at + 1)
                    } else {
                        ptr::null_mut()
                    },
                    sg_list: sges.add(at),
                    num_sge: 1,
                };
            }
            post(queue, wrs, &mut refused)
        };
        if code != 0 {
            let taken = refused.addr().saturating_sub(wrs.addr()) / size_of::<ibv_recv_wr>();
            indices.drain(first..first + taken.min(count));
            return;
        }
        indices.truncate(first);
    }
}

impl Qp {
    /// Posts the buffers with these indices, and leaves those that were refused. Each WR's id is its
    /// buffer's index plus `base`.
    #[inline]
    pub fn post_recvs(&self, buffers: &mut Buffers, indices: &mut Vec<u32>, base: u64) {
        let queue = (self.pd.device.ops().post_recv, self.qp.raw().cast());
        // SAFETY: the QP is live, and `post_recv` takes a QP.
        unsafe { post_recvs(queue, buffers, indices, base) }
    }
}

/// A shared receive queue.
pub struct Srq {
    pub(crate) srq: Owned<c_void>,
    pd: Arc<Pd>,
}

impl Srq {
    /// Makes one with room for `depth` receives.
    pub fn new(pd: &Arc<Pd>, depth: u32) -> Result<Arc<Self>> {
        let mut init = sys::ibv_srq_init_attr::default();
        (init.attr.max_wr, init.attr.max_sge) = (depth, 1);
        // SAFETY: the PD is live.
        let srq = unsafe { (verbs().ibv_create_srq)(pd.pd.raw(), &mut init) };
        let srq = Owned::new("make an SRQ", srq, verbs().ibv_destroy_srq)?;
        Ok(Arc::new(Self {
            srq,
            pd: Arc::clone(pd),
        }))
    }

    /// As [`Qp::post_recvs`].
    #[inline]
    pub fn post_recvs(&self, buffers: &mut Buffers, indices: &mut Vec<u32>, base: u64) {
        let queue = (self.pd.device.ops().post_srq_recv, self.srq.raw());
        // SAFETY: the SRQ is live, and `post_srq_recv` takes an SRQ.
        unsafe { post_recvs(queue, buffers, indices, base) }
    }
}
