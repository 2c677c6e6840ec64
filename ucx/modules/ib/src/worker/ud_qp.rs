//! A UD QP and its buffers.

#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;

use ucx_ucs::span::Span;

use super::port_iface::{INLINE, SENT};
use crate::verbs::{Ah, Buffers, Cq, Op, Port, Qp, SendWr};

/// A received datagram follows this much room for a global routing header.
const GRH_LEN: usize = 40;

pub struct UdQp {
    pub qp: Qp,
    kind: u64,
    outgoing: Buffers,
    free: Vec<u32>,
    /// The path of each send that is under way.
    ahs: Vec<Option<Arc<Ah>>>,
    incoming: Buffers,
    spent: Vec<u32>,
}

impl UdQp {
    pub fn new(
        (port, completions): (&Arc<Port>, &Arc<Cq>),
        kind: u64,
        [sends, receives]: [u32; 2],
        size: usize,
    ) -> io::Result<Self> {
        let mut ud_qp = Self {
            qp: Qp::for_datagrams(port, completions, [sends, receives, INLINE])?,
            kind,
            outgoing: Buffers::new(port, sends, size)?,
            free: (0..sends).collect(),
            ahs: vec![None; sends as usize],
            incoming: Buffers::new(port, receives, GRH_LEN + size)?,
            spent: (0..receives).collect(),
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

    /// Sends the parts as one datagram. If that fails, it is lost like any other.
    pub fn send(&mut self, ah: &Arc<Ah>, qpn: u32, parts: &[&[u8]]) {
        let Some(number) = self.free.pop() else {
            return;
        };
        let room = self.outgoing.span_mut(number);
        let len = (parts.iter()).fold(0, |len, &part| {
            len + room.skip(len).copy_from(Span::from(part))
        });
        let request = SendWr {
            id: self.kind + SENT + u64::from(number),
            work: Op::Datagram(ah, qpn),
            bytes: self.outgoing.sge(number, len),
            is_signalled: true,
        };
        // SAFETY: the buffer is not free until its completion, and outlasts the QP.
        match unsafe { self.qp.post(request) } {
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
            .post_receives(&self.incoming, &mut self.spent, self.kind);
    }
}
