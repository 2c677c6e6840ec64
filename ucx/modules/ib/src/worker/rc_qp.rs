//! An RC QP, and the account of what has been posted to it.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;

use ucx_verbs::{Op, Qp, QpDepths, Result, SendWr, Sge, sys};

use super::connection::Role;
use super::port_iface::{INLINE, PortIface, RC_WR};
use super::rma::Chunk;
use crate::pending::Wait;

/// A WR that holds nothing is signalled once in this many.
const SIGNAL_EVERY: u64 = 16;

/// What a WR keeps until it ends.
#[derive(Default)]
pub struct Held {
    /// Its number in the port iface's pool.
    pub buffer: Option<u32>,
    pub chunk: Option<Chunk>,
}

pub struct RcQp {
    pub qp: Qp,
    /// How many messages a link may still send, and at most.
    pub credits: u32,
    pub peer_window: u32,
    /// How many it has taken without saying so.
    pub credits_owed: u32,
    id: u64,
    depth: u64,
    pub posted: u64,
    pub completed: u64,
    /// What `posted` was after the last probe.
    probed: u64,
    /// A probe is waiting for room.
    pub wants_probe: bool,
    /// For each signalled WR, the count of those up to it.
    signalled: VecDeque<(u64, Held)>,
}

impl RcQp {
    pub fn new(iface: &mut PortIface, token: u64, role: &Role) -> io::Result<Self> {
        let srq = matches!(role, Role::Link(_))
            .then(|| iface.need_srq())
            .transpose()?;
        // At the target of RMA, the HCA does everything.
        let mut depths = QpDepths {
            sends: 1,
            recvs: srq.is_none().into(),
            inline_bytes: 0,
        };
        if !matches!(role, Role::RmaTarget { .. }) {
            iface.need_pool()?;
            (depths.sends, depths.inline_bytes) = (iface.depths.wrs, INLINE);
        }
        Ok(Self {
            qp: Qp::new(
                sys::IBV_QPT_RC,
                &iface.port.pd,
                &iface.cq,
                srq.as_ref(),
                depths,
            )?,
            credits: 0,
            peer_window: 0,
            credits_owed: 0,
            id: RC_WR + token,
            depth: depths.sends.into(),
            posted: 0,
            completed: 0,
            probed: 0,
            wants_probe: false,
            signalled: VecDeque::new(),
        })
    }

    /// What keeps a WR from being posted. A peer that takes nothing can hold only half of the pool.
    #[inline]
    pub fn obstacle(&self, iface: &PortIface) -> Option<Wait> {
        let is_full = self.posted - self.completed >= self.depth
            || self.signalled.len() >= iface.depths.sends as usize / 2;
        match is_full {
            true => Some(Wait::OwnQp),
            false => (iface.signalled_left == 0).then_some(Wait::Cq),
        }
    }

    fn unsignalled(&self) -> u64 {
        self.posted - self.signalled.back().map_or(self.completed, |last| last.0)
    }

    /// Posts a WR, for which there must be room. After an error the QP is of no more use.
    ///
    /// # Safety
    /// The bytes must be those of the held buffer or chunk, or few enough to be copied at once.
    #[inline]
    pub unsafe fn post(
        &mut self,
        iface: &mut PortIface,
        op: Op<'_>,
        sge: Sge,
        held: Option<Held>,
    ) -> Result {
        let is_due = self.unsignalled() + 1 >= SIGNAL_EVERY.min(self.depth / 2)
            || iface.unsignalled_left == 0;
        let held = held.or_else(|| is_due.then(Held::default));
        let wr = SendWr {
            id: self.id,
            op,
            sge,
            is_signalled: held.is_some(),
        };
        self.posted += 1;
        if let Some(held) = held {
            iface.signalled_left -= 1;
            self.signalled.push_back((self.posted, held));
        } else {
            iface.unsignalled_left -= 1;
        }
        // SAFETY: what is held is given up only at its completion, or after the QP.
        unsafe { self.qp.post_send(wr) }
    }

    /// Posts an empty write, for which there must be room. Its completion shows that the peer's HCA
    /// has everything, and it makes that HCA NAK a lost last packet before the ACK timeout.
    pub fn probe(&mut self, iface: &mut PortIface) -> Result {
        self.wants_probe = false;
        if self.probed == self.posted && self.completed < self.posted {
            return Ok(());
        }
        self.probed = self.posted + 1;
        let held = Some(Held::default());
        // SAFETY: it has no bytes.
        unsafe { self.post(iface, Op::Write((0, 0)), Sge::default(), held) }
    }

    /// Ends the oldest signalled WR. Its buffer keeps its bytes until the next post.
    #[inline]
    pub fn complete(&mut self, iface: &mut PortIface) -> Option<Held> {
        let (count, held) = self.signalled.pop_front()?;
        iface.unsignalled_left += (count - self.completed - 1) as u32;
        self.completed = count;
        Some(release(iface, held))
    }

    /// Destroys the QP, and returns the chunks that had not ended, oldest first.
    pub fn destroy(self, iface: &mut PortIface) -> Vec<Chunk> {
        iface.links.remove(&self.qp.qpn);
        drop(self.qp);
        iface.unsignalled_left +=
            (self.posted - self.completed) as u32 - self.signalled.len() as u32;
        let held = self.signalled.into_iter();
        held.filter_map(|(_, held)| release(iface, held).chunk)
            .collect()
    }
}

fn release(iface: &mut PortIface, held: Held) -> Held {
    iface.signalled_left += 1;
    if let Some(pool) = &mut iface.pool {
        pool.free.extend(held.buffer);
    }
    held
}
