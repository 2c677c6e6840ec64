//! Sending and receiving messages, on a reliable queue pair or as datagrams.
//!
//! A reliable message's immediate word has its kind in the low byte and, in the high half, how
//! many messages its sender has taken since it last said so.

#![allow(unsafe_code)]

use ucx_module::transport::MAX_MESSAGE;
use ucx_ucs::span::{SpanMut, append_with};

use super::connection::{Connection, Flow, Role, Stage};
use super::send_queue::Held;
use super::station::Station;
use super::timers::FIRST_PAUSE;
use super::{Arrival, Key, Worker};
use crate::pending::Wait;
use crate::reliable::{Message, Stream, try_copy};
use crate::verbs::{Completion, Segment, Work};
use crate::wire::Header;

/// The flag of a send that is no message, and takes no credit.
const ONLY_CREDITS: u32 = 1 << 8;

/// How many messages one peer may have waiting here. Four such peers fill the shared queue, and
/// the devices make any further ones wait.
pub fn window(station: &Station) -> u32 {
    station.depths.receives / 4
}

impl Worker {
    /// Nothing if there is no room.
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
            queue: Some(queue),
            role: Role::Link(link),
            station,
            ..
        } = connection
        else {
            return self.send_datagrams(key, kind, most, fill);
        };
        let station = &mut self.stations[*station];
        let Flow::Credits {
            left: left @ 1..,
            owed,
            ..
        } = &mut link.flow
        else {
            return None;
        };
        let has_room = queue.obstacle(station).is_none();
        let pool = station.pool.as_mut().filter(|_| has_room)?;
        let buffer = *pool.free.last()?;
        let len = fill(pool.buffers.span_mut(buffer).take(most));
        let held = (!queue.pair.copies(len)).then(|| Held {
            buffer: pool.free.pop(),
            piece: None,
        });
        *left -= 1;
        let word = u32::from(kind) | std::mem::take(owed) << 16;
        let request = (Work::Send(word), pool.buffers.segment(buffer, len));
        // SAFETY: the buffer is held unless it is copied.
        if let Err(error) = unsafe { queue.post(station, request, held) } {
            self.on_refused_request(key, &error);
        }
        Some(())
    }

    pub(super) fn on_message(&mut self, station: usize, completion: Completion) -> Option<()> {
        let buffer = completion.id as u32;
        let key = self.stations[station]
            .links
            .get(&completion.queue_pair)
            .copied();
        if let Some((key, word)) = key.zip(completion.immediate) {
            self.hear_from(key);
            if let Flow::Credits { left, .. } = &mut self.connections[key].link()?.flow {
                *left = left.saturating_add(word >> 16);
            }
            if word & ONLY_CREDITS == 0 {
                let (kind, len) = (word as u8, completion.len);
                let arrival = self.copy_out(key, station, buffer, kind, len);
                self.arrivals.push_back(arrival.unwrap_or(Arrival::Message {
                    link: key,
                    station,
                    buffer,
                    kind,
                    len,
                }));
                return Some(());
            }
        }
        self.stations[station].inlet.as_mut()?.spent.push(buffer);
        self.on_fault(key?, completion.fault?)
    }

    /// The async thread moves messages to the heap, where credits bound them. Left in the SRQ's
    /// buffers, they would keep other peers' completed sends from arriving.
    #[inline]
    fn copy_out(
        &mut self,
        link: Key,
        station: usize,
        buffer: u32,
        kind: u8,
        len: usize,
    ) -> Option<Arrival> {
        if !self.is_unattended {
            return None;
        }
        let inlet = self.stations[station].inlet.as_mut()?;
        let bytes = try_copy(inlet.buffers.bytes(buffer, len)).ok()?;
        inlet.spent.push(buffer);
        Some(Arrival::Assembled(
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
            self.serve_listed(false);
        }
        Some(sent)
    }

    pub fn acked(&mut self, key: Key) -> Option<u64> {
        Some(self.connections.get_mut(key)?.acked())
    }

    /// Queues a request for an ACK.
    pub(super) fn probe(&mut self, key: Key) {
        let connection = &mut self.connections[key];
        match &mut connection.queue {
            Some(queue) => queue.wants_probe = true,
            None => connection
                .stream()
                .into_iter()
                .for_each(Stream::request_ack),
        }
        self.list(key);
    }

    /// The core has had a message of this many parts.
    pub(super) fn on_taken(&mut self, key: Key, count: u32) -> Option<()> {
        let connection = self.connections.get_mut(key)?;
        let window = window(&self.stations[connection.station]);
        match &mut connection.link()?.flow {
            Flow::Stream(stream, _) => stream.take(count),
            Flow::Credits { owed, .. } => {
                *owed += count;
                if *owed < window / 2 {
                    return None;
                }
            }
        }
        self.list(key);
        Some(())
    }

    /// Posts the credits and the probe that an RC link owes.
    pub(super) fn post_control(&mut self, key: Key) -> Option<Wait> {
        let Connection {
            queue: Some(queue),
            role: Role::Link(link),
            station,
            ..
        } = &mut self.connections[key]
        else {
            return None;
        };
        let (station, Flow::Credits { owed, .. }) = (&mut self.stations[*station], &mut link.flow)
        else {
            return None;
        };
        while *owed > 0 || queue.wants_probe {
            if let Some(wait) = queue.obstacle(station) {
                return Some(wait);
            }
            let credits = Work::Send(ONLY_CREDITS | *owed << 16);
            let posted = match std::mem::take(owed) {
                0 => queue.probe(station),
                // SAFETY: it has no bytes.
                _ => unsafe { queue.post(station, (credits, Segment::default()), None) },
            };
            if let Err(error) = posted {
                self.on_refused_request(key, &error);
                break;
            }
        }
        None
    }

    #[inline(never)]
    fn send_datagrams(
        &mut self,
        key: Key,
        kind: u8,
        most: usize,
        fill: impl FnOnce(SpanMut<'_>) -> usize,
    ) -> Option<()> {
        let connection = &mut self.connections[key];
        let mailbox = self.stations[connection.station].datagrams.as_ref()?;
        let stream = connection.stream()?;
        let was_waiting = stream.is_waiting();
        let has_room = stream.has_room(most)
            && (mailbox.is_idle() || mailbox.room() >= stream.fragments(most));
        if has_room {
            self.scratch.clear();
            append_with(&mut self.scratch, most, fill);
            if let Err(error) = stream.push(kind, &self.scratch) {
                self.fail(key, error, error.to_string());
                return None;
            }
        }
        if !was_waiting {
            self.schedule(key, FIRST_PAUSE);
        }
        let wait = self.post_datagrams(key, false);
        self.wait_for(key, wait);
        has_room.then_some(())
    }

    pub(super) fn post_datagrams(&mut self, key: Key, is_eager: bool) -> Option<Wait> {
        let Connection {
            role: Role::Link(link),
            station,
            path,
            peers_token,
            ..
        } = &mut self.connections[key]
        else {
            return None;
        };
        let Flow::Stream(stream, queue_pair) = &mut link.flow else {
            return None;
        };
        let mailbox = self.stations[*station].datagrams.as_mut()?;
        while mailbox.room() > 0 && stream.has_datagram(is_eager) {
            let (header, bytes) = stream.next_datagram();
            mailbox.send(path, *queue_pair, &[&header.pack(*peers_token), bytes]);
        }
        let wait = if mailbox.room() > 0 {
            Wait::Tick
        } else {
            Wait::UdQp
        };
        stream.has_datagram(true).then_some(wait)
    }

    pub(super) fn on_datagram(&mut self, station: usize, buffer: u32, len: usize) -> Option<()> {
        let mut bytes = self.stations[station].datagrams.as_mut()?.take(buffer, len);
        let (token, header) = Header::unpack(&mut bytes)?;
        let key = *self.by_token.get(&token)?;
        let connection = &mut self.connections[key];
        if connection.stage == Stage::Calling {
            return None;
        }
        match connection.stream()?.on_datagram(header, bytes) {
            Ok(whole) => self
                .arrivals
                .extend(whole.map(|whole| Arrival::Assembled(key, whole))),
            Err(error) => self.fail(key, error, error.to_string()),
        }
        self.hear_from(key);
        self.list(key);
        Some(())
    }
}
