//! A UD QP and its buffers.

#![allow(unsafe_code)]

use std::sync::Arc;

use ucx_ucs::codec::Field;
use ucx_verbs::{Ah, Buffers, Cq, Op, Qp, QpDepths, Result, SendWr, sys};

use super::port_iface::{INLINE, SENT};
use crate::port::Port;

/// A received datagram follows this much room for a global routing header.
const GRH_LEN: usize = 40;

pub struct UdQp {
    pub qp: Qp,
    kind: u64,
    outgoing: Buffers,
    free: Vec<u32>,
    /// The AH of each outstanding send.
    ahs: Vec<Option<Arc<Ah>>>,
    incoming: Buffers,
    spent: Vec<u32>,
}

impl UdQp {
    /// `kind` marks the ids of its WRs, and `size` is that of its longest datagram.
    pub fn new(
        port: &Port,
        cq: &Arc<Cq>,
        kind: u64,
        [sends, recvs]: [u32; 2],
        size: usize,
    ) -> Result<Self> {
        let depths = QpDepths {
            sends,
            recvs,
            inline_bytes: INLINE,
        };
        let qp = Qp::new(sys::IBV_QPT_UD, &port.pd, cq, None, depths)?;
        qp.start_ud(port.ah_attr.port_num, port.pkey_index)?;
        let mut ud_qp = Self {
            qp,
            kind,
            outgoing: Buffers::new(&port.pd, sends, size)?,
            free: (0..sends).collect(),
            ahs: vec![None; sends as usize],
            incoming: Buffers::new(&port.pd, recvs, GRH_LEN + size)?,
            spent: (0..recvs).collect(),
        };
        ud_qp.refill();
        Ok(ud_qp)
    }

    /// How many datagrams it can take now.
    pub fn room(&self) -> usize {
        self.free.len()
    }

    pub fn is_idle(&self) -> bool {
        self.free.len() == self.ahs.len()
    }

    /// Sends one datagram. If that fails, it is lost like any other.
    pub fn send(&mut self, ah: &Arc<Ah>, qpn: u32, header: &impl Field, data: &[u8]) {
        let Some(number) = self.free.pop() else {
            return;
        };
        let mut room = self.outgoing.span_mut(number);
        header.put(&mut room);
        let len = header.packed_len() + room.copy_from(data.into());
        let wr = SendWr {
            id: self.kind + SENT + u64::from(number),
            op: Op::Datagram(ah, qpn),
            sge: self.outgoing.sge(number, len),
            is_signalled: true,
        };
        // SAFETY: the buffer is not free until its completion, and outlasts the QP.
        match unsafe { self.qp.post_send(wr) } {
            Ok(()) => self.ahs[number as usize] = Some(Arc::clone(ah)),
            Err(error) => {
                tracing::debug!("a datagram is lost: {error}");
                self.free.push(number);
            }
        }
    }

    pub fn on_sent(&mut self, number: u32, has_failed: bool) {
        self.ahs[number as usize] = None;
        self.free.push(number);
        if has_failed && self.is_idle() {
            let _ = self.qp.resume();
        }
    }

    /// The datagram of a completion. Its buffer is posted again at the next refill.
    pub fn take(&mut self, number: u32, len: usize) -> &[u8] {
        self.spent.push(number);
        let bytes = self.incoming.bytes(number, len);
        bytes.get(GRH_LEN..).unwrap_or_default()
    }

    pub fn refill(&mut self) {
        self.qp
            .post_recvs(&mut self.incoming, &mut self.spent, self.kind);
    }
}
