//! Sending and receiving messages over UD.

use ucx_ucs::span::{SpanMut, append_with};

use super::connection::{Connection, Flow, Role, Stage};
use super::timers::FIRST_PAUSE;
use super::{Key, Ready, Worker};
use crate::pending::Wait;
use crate::wire::UdHeader;

impl Worker {
    #[inline(never)]
    pub(super) fn ud_send(
        &mut self,
        key: Key,
        kind: u8,
        most: usize,
        fill: impl FnOnce(SpanMut<'_>) -> usize,
    ) -> Option<()> {
        let connection = &mut self.connections[key];
        let ud_qp = self.ifaces[connection.iface].ud_qp.as_ref()?;
        let ud = connection.ud()?;
        let was_waiting = ud.is_waiting();
        let has_room = ud.has_room(most) && (ud_qp.is_idle() || ud_qp.room() >= ud.fragments(most));
        if has_room {
            self.scratch.clear();
            append_with(&mut self.scratch, most, fill);
            if let Err(error) = ud.push(kind, &self.scratch) {
                self.fail(key, error, error.to_string());
                return None;
            }
        }
        if !was_waiting {
            self.schedule(key, FIRST_PAUSE);
        }
        let wait = self.ud_post(key, false);
        self.wait_for(key, wait);
        has_room.then_some(())
    }

    pub(super) fn ud_post(&mut self, key: Key, is_eager: bool) -> Option<Wait> {
        let Connection {
            role: Role::Link(link),
            iface,
            ah,
            peers_token,
            ..
        } = &mut self.connections[key]
        else {
            return None;
        };
        let Flow::UdWindow(ud, qpn) = &mut link.flow else {
            return None;
        };
        let ud_qp = self.ifaces[*iface].ud_qp.as_mut()?;
        while ud_qp.room() > 0 && ud.has_datagram(is_eager) {
            let (header, bytes) = ud.next_datagram();
            ud_qp.send(ah, *qpn, &[&header.pack(*peers_token), bytes]);
        }
        let wait = if ud_qp.room() > 0 {
            Wait::Tick
        } else {
            Wait::UdQp
        };
        ud.has_datagram(true).then_some(wait)
    }

    pub(super) fn on_datagram(&mut self, iface: usize, buffer: u32, len: usize) -> Option<()> {
        let mut bytes = self.ifaces[iface].ud_qp.as_mut()?.take(buffer, len);
        let (token, header) = UdHeader::unpack(&mut bytes)?;
        let key = *self.by_token.get(&token)?;
        let connection = &mut self.connections[key];
        if connection.stage == Stage::Connecting {
            return None;
        }
        match connection.ud()?.on_datagram(header, bytes) {
            Ok(whole) => self
                .ready
                .extend(whole.map(|whole| Ready::Assembled(key, whole))),
            Err(error) => self.fail(key, error, error.to_string()),
        }
        self.hear_from(key);
        self.mark_pending(key);
        Some(())
    }
}
