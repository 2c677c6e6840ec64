//! Sending and receiving messages, over RC.
//!
//! A reliable message's immediate word has its kind in the low byte and, in the high half, how
//! many messages its sender has taken since it last said so.

#![allow(unsafe_code)]

use ucx_module::transport::MAX_MESSAGE;
use ucx_ucs::span::SpanMut;

use super::connection::{Connection, Flow, Role, Stage};
use super::port_iface::PortIface;
use super::rc_qp::Held;
use super::{Key, Ready, Worker};
use crate::pending::Wait;
use crate::ud_window::{Message, UdWindow, try_copy};
use crate::verbs::{Op, Sge, Wc};

/// The flag of a send that is no message, and takes no credit.
const ONLY_CREDITS: u32 = 1 << 8;

/// How many messages one peer may have waiting here. Four such peers fill the shared queue, and
/// the devices make any further ones wait.
pub fn window(iface: &PortIface) -> u32 {
    iface.depths.receives / 4
}

impl Worker {
    /// `None` if there is no room.
    #[inline]
    pub fn send(
        &mut self,
        key: Key,
        kind: u8,
        most: usize,
        fill: impl FnOnce(SpanMut<'_>) -> usize,
    ) -> Option<()> {
        let connection = self.connections.get_mut(key)?;
        if connection.stage != Stage::Up || most > MAX_MESSAGE {
            return None;
        }
        let Connection {
            rc_qp: Some(rc_qp),
            role: Role::Link(link),
            iface,
            ..
        } = connection
        else {
            return self.ud_send(key, kind, most, fill);
        };
        let iface = &mut self.ifaces[*iface];
        let Flow::Credits {
            left: left @ 1..,
            owed,
            ..
        } = &mut link.flow
        else {
            return None;
        };
        let has_room = rc_qp.obstacle(iface).is_none();
        let pool = iface.pool.as_mut().filter(|_| has_room)?;
        let buffer = *pool.free.last()?;
        let len = fill(pool.buffers.span_mut(buffer).take(most));
        let held = (!rc_qp.qp.copies(len)).then(|| Held {
            buffer: pool.free.pop(),
            chunk: None,
        });
        *left -= 1;
        let word = u32::from(kind) | std::mem::take(owed) << 16;
        let request = (Op::Send(word), pool.buffers.sge(buffer, len));
        // SAFETY: the buffer is held unless it is copied.
        if let Err(error) = unsafe { rc_qp.post(iface, request, held) } {
            self.on_post_error(key, &error);
        }
        Some(())
    }

    pub(super) fn on_rc_recv(&mut self, iface: usize, wc: Wc) -> Option<()> {
        let buffer = wc.id as u32;
        let key = self.ifaces[iface].links.get(&wc.qpn).copied();
        if let Some((key, word)) = key.zip(wc.immediate) {
            self.hear_from(key);
            if let Flow::Credits { left, .. } = &mut self.connections[key].link()?.flow {
                *left = left.saturating_add(word >> 16);
            }
            if word & ONLY_CREDITS == 0 {
                let (kind, len) = (word as u8, wc.len);
                let ready = self.copy_out(key, iface, buffer, kind, len);
                self.ready.push_back(ready.unwrap_or(Ready::Message {
                    link: key,
                    iface,
                    buffer,
                    kind,
                    len,
                }));
                return Some(());
            }
        }
        self.ifaces[iface].srq.as_mut()?.spent.push(buffer);
        self.on_fault(key?, wc.fault?)
    }

    /// The async thread moves messages to the heap, where credits bound them. Left in the SRQ's
    /// buffers, they would keep other peers' completed sends from arriving.
    #[inline]
    fn copy_out(
        &mut self,
        link: Key,
        iface: usize,
        buffer: u32,
        kind: u8,
        len: usize,
    ) -> Option<Ready> {
        if !self.is_async {
            return None;
        }
        let srq = self.ifaces[iface].srq.as_mut()?;
        let bytes = try_copy(srq.buffers.bytes(buffer, len)).ok()?;
        srq.spent.push(buffer);
        Some(Ready::Assembled(
            link,
            Message {
                kind,
                bytes,
                fragments: 1,
            },
        ))
    }

    /// Asks the peer to acknowledge all that was sent, and returns the count that `acked` then reaches.
    pub fn confirm(&mut self, key: Key) -> Option<u64> {
        let connection = self.connections.get_mut(key).filter(|it| !it.is_over())?;
        let sent = connection.sent();
        if connection.acked() < sent {
            self.probe(key);
            self.progress_pending(false);
        }
        Some(sent)
    }

    pub fn acked(&mut self, key: Key) -> Option<u64> {
        Some(self.connections.get_mut(key)?.acked())
    }

    /// Queues a WR for an ACK.
    pub(super) fn probe(&mut self, key: Key) {
        let connection = &mut self.connections[key];
        match &mut connection.rc_qp {
            Some(rc_qp) => rc_qp.wants_probe = true,
            None => connection.ud().into_iter().for_each(UdWindow::request_ack),
        }
        self.mark_pending(key);
    }

    /// The core has had a message of this many parts.
    pub(super) fn on_taken(&mut self, key: Key, count: u32) -> Option<()> {
        let connection = self.connections.get_mut(key)?;
        let window = window(&self.ifaces[connection.iface]);
        match &mut connection.link()?.flow {
            Flow::UdWindow(ud, _) => ud.take(count),
            Flow::Credits { owed, .. } => {
                *owed += count;
                if *owed < window / 2 {
                    return None;
                }
            }
        }
        self.mark_pending(key);
        Some(())
    }

    /// Posts the credits and the probe that an RC link owes.
    pub(super) fn rc_post_control(&mut self, key: Key) -> Option<Wait> {
        let Connection {
            rc_qp: Some(rc_qp),
            role: Role::Link(link),
            iface,
            ..
        } = &mut self.connections[key]
        else {
            return None;
        };
        let (iface, Flow::Credits { owed, .. }) = (&mut self.ifaces[*iface], &mut link.flow) else {
            return None;
        };
        while *owed > 0 || rc_qp.wants_probe {
            if let Some(wait) = rc_qp.obstacle(iface) {
                return Some(wait);
            }
            let credits = Op::Send(ONLY_CREDITS | *owed << 16);
            let posted = match std::mem::take(owed) {
                0 => rc_qp.probe(iface),
                // SAFETY: it has no bytes.
                _ => unsafe { rc_qp.post(iface, (credits, Sge::default()), None) },
            };
            if let Err(error) = posted {
                self.on_post_error(key, &error);
                break;
            }
        }
        None
    }
}
