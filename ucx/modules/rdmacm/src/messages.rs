//! The messages of a connection, with a buffer for each that it will ever carry.

#![allow(unsafe_code)]

use std::sync::Arc;

use rustix::io::{Errno, Result};
use ucx_module::cm::{MAX_MSG_LEN, MAX_MSGS};
use ucx_verbs::cm::CmId;
use ucx_verbs::{Buffers, Cq, Op, Pd, Qp, QpDepths, SendWr, Sge, Wc};

/// A WR's id is its buffer's index. The receives have the first, and a probe has none.
const FIRST_SEND: u32 = MAX_MSGS as u32;
const PROBE: u32 = 2 * FIRST_SEND;

pub struct Messages {
    pub cq: Arc<Cq>,
    buffers: Buffers,
    sent: u32,
    delivered: u32,
    is_probing: bool,
}

impl Messages {
    /// Gives the ID its QP. It must have its HCA.
    pub fn new(id: &mut CmId) -> Result<Self> {
        let pd = Pd::new(&id.device()?)?;
        let cq = Cq::new(&pd.device, PROBE + 1, true)?;
        let depths = QpDepths {
            sends: FIRST_SEND + 1,
            recvs: FIRST_SEND,
            inline_bytes: 0,
        };
        let (mut buffers, mut unposted) = (
            Buffers::new(&pd, PROBE, MAX_MSG_LEN)?,
            Vec::from_iter(0..FIRST_SEND),
        );
        id.create_qp(&pd, &cq, depths)?
            .post_recvs(&mut buffers, &mut unposted, 0);
        cq.arm()?;
        let messages = Self {
            cq,
            buffers,
            sent: 0,
            delivered: 0,
            is_probing: false,
        };
        unposted.is_empty().then_some(messages).ok_or(Errno::IO)
    }

    pub fn send(&mut self, qp: &Qp, msg: &[u8]) -> Result<()> {
        let buffer = FIRST_SEND + self.sent;
        if buffer == PROBE || !(1..=MAX_MSG_LEN).contains(&msg.len()) {
            return Err(Errno::MSGSIZE);
        }
        self.buffers.span_mut(buffer).copy_from(msg.into());
        self.post(qp, buffer, Op::Send, msg.len())?;
        self.sent += 1;
        Ok(())
    }

    /// Writes no bytes, which needs no rkey, and which the peer's HCA has to acknowledge.
    pub fn probe(&mut self, qp: &Qp) -> Result<()> {
        match std::mem::replace(&mut self.is_probing, true) {
            true => Ok(()),
            false => self.post(qp, PROBE, Op::Write((0, 0)), 0),
        }
    }

    fn post(&self, qp: &Qp, id: u32, op: Op<'_>, len: usize) -> Result<()> {
        let sge = if len > 0 {
            self.buffers.sge(id, len)
        } else {
            Sge::default()
        };
        // SAFETY: a send's buffer is used only once, and a probe has none.
        Ok(unsafe {
            qp.post_send(SendWr {
                id: id.into(),
                op,
                sge,
                is_signalled: true,
            })
        }?)
    }

    /// Whether the peer has every message that was sent.
    pub fn is_delivered(&self) -> bool {
        self.delivered == self.sent
    }

    /// Appends the messages that have arrived to `received`, also if a later WR has failed.
    pub fn poll(&mut self, received: &mut Vec<u8>) -> Result<()> {
        let (armed, mut wcs) = (self.cq.arm(), [Wc::default(); PROBE as usize + 1]);
        let count = self.cq.poll(&mut wcs)?;
        for wc in &wcs[..count] {
            match (wc.error(), wc.wr_id() as u32) {
                (None, buffer @ ..FIRST_SEND) => {
                    received.extend(self.buffers.bytes(buffer, wc.byte_len()))
                }
                (None, PROBE) => self.is_probing = false,
                (None, _) => self.delivered += 1,
                (Some(error), _) if error.is_timeout() => return Err(Errno::TIMEDOUT),
                (Some(_), _) => return Err(Errno::CONNRESET),
            }
        }
        Ok(armed?)
    }
}
