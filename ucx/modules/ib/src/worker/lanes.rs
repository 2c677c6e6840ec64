//! Reads, writes and atomic operations.
//!
//! They go on *lanes*: queue pairs of their own, one on each port, which are set up on first use.
//! So a long one delays no message, a link of datagrams can have them too, and one that the peer
//! refuses breaks only a lane, which is made anew.

#![allow(unsafe_code)]

use std::collections::VecDeque;

use slotmap::Key as _;
use ucx_module::transport::{Action, Event, MAX_MESSAGE, Transfer};
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::status::status_of;
use ucx_ucs::{Error, Result};

use super::connection::{Connection, Role, Stage};
use super::send_queue::Held;
use super::{Arrival, Key, Worker};
use crate::pending::Wait;
use crate::verbs::{Segment, Work};
use crate::wire::Body;

/// No request is longer than this, or than its port allows.
const LONGEST_REQUEST: usize = 1 << 30;

slotmap::new_key_type! {
    pub struct TransferKey;
}

pub struct Progress {
    link: Key,
    transfer: Transfer,
    /// The bytes of its pieces that have not ended.
    left: usize,
    result: Result,
    value: u64,
}

impl Progress {
    pub fn event(&self) -> Event<'static> {
        Event::Transferred {
            link: self.link.data().as_ffi(),
            token: self.transfer.token,
            status: status_of(self.result),
            value: self.value,
        }
    }
}

/// A range of a transfer's bytes.
#[derive(Clone, Copy)]
pub struct Piece {
    transfer: TransferKey,
    offset: usize,
    len: usize,
}

impl Worker {
    /// `NoResource` if the link takes no transfers.
    ///
    /// # Safety
    /// The local bytes must last until the transfer's event, or the end of its link or worker.
    pub unsafe fn transfer(&mut self, key: Key, transfer: &Transfer) -> Result {
        let connection = self.connections.get_mut(key).filter(|it| !it.is_over());
        let lanes = connection
            .and_then(Connection::link)
            .map_or(0, |link| link.route.lanes.into());
        if lanes == 0 || transfer.len == 0 {
            return Err(Error::NoResource);
        }
        self.transfers.try_reserve(1).map_err(|_| Error::NoMemory)?;
        let shortest = self
            .domain
            .config
            .min_rndv_chunk_size
            .or(MAX_MESSAGE)
            .max(MAX_MESSAGE);
        let count = match transfer.action {
            Action::StripedRead => (transfer.len / shortest).clamp(1, lanes),
            _ => 1,
        };
        let id = self.transfers.insert(Progress {
            link: key,
            transfer: *transfer,
            left: transfer.len,
            result: Ok(()),
            value: 0,
        });
        let share = transfer.len.div_ceil(count).next_multiple_of(64);
        for (lane, offset) in (0..transfer.len).step_by(share).enumerate() {
            let len = share.min(transfer.len - offset);
            self.enqueue(
                key,
                lane,
                Piece {
                    transfer: id,
                    offset,
                    len,
                },
            );
        }
        self.serve_listed(false);
        self.wake_for_arrivals();
        Ok(())
    }

    /// Puts a piece on a lane, or on an earlier one if that cannot be had.
    pub(super) fn enqueue(&mut self, link: Key, index: usize, piece: Piece) {
        let Some(lane) = (0..=index).rev().find_map(|index| self.lane(link, index)) else {
            return self.end_piece(piece, Err(Error::NoResource));
        };
        if let Role::Lane { waiting, .. } = &mut self.connections[lane].role {
            if waiting.try_reserve(1).is_err() {
                return self.end_piece(piece, Err(Error::NoMemory));
            }
            waiting.push_back(piece);
        }
        self.list(lane);
    }

    /// Destroys a link's lanes, and returns their pieces, each with the index of its lane.
    pub(super) fn dissolve_lanes(&mut self, key: Key) -> Vec<(usize, Piece)> {
        let link = self.connections[key].link();
        let lanes = link.map(|link| std::mem::take(&mut link.lanes));
        let mut pieces = Vec::new();
        for (index, lane) in lanes.into_iter().flatten().enumerate() {
            let its = lane.map(|lane| self.remove(lane)).into_iter().flatten();
            pieces.extend(its.map(|piece| (index, piece)));
        }
        pieces
    }

    fn lane(&mut self, key: Key, index: usize) -> Option<Key> {
        let link = self.connections[key].link()?;
        if link.lanes[index].is_some() || index >= link.route.lanes.into() {
            return link.lanes[index];
        }
        let ((station, _, place), token) = (link.pairs[index], self.new_token());
        let role = Role::Lane {
            link: key,
            index,
            waiting: VecDeque::new(),
        };
        let Some((mut connection, terms)) = self.prepare(token, (station, place), role) else {
            self.connections[key].link()?.route.lanes = index as u8;
            return None;
        };
        connection.greeting = Body::Lane(terms);
        connection.has_keepalive = self.connections[key].has_keepalive;
        let lane = self.install(None, connection);
        self.connections[key].link()?.lanes[index] = Some(lane);
        self.greet(lane);
        Some(lane)
    }

    pub(super) fn post_pieces(&mut self, key: Key) -> Option<Wait> {
        let Role::Lane { link, index, .. } = self.connections[key].role else {
            return None;
        };
        let (own_port, peers_port, _) = self.connections[link].link()?.pairs[index];
        let Connection {
            queue: Some(queue),
            role: Role::Lane { waiting, .. },
            ..
        } = &mut self.connections[key]
        else {
            return None;
        };
        let station = &mut self.stations[own_port];
        while let Some(rest) = waiting.front_mut() {
            if let Some(wait) = queue.obstacle(station) {
                return Some(wait);
            }
            let transfer = self.transfers.get(rest.transfer)?.transfer;
            let len = rest
                .len
                .min(LONGEST_REQUEST)
                .min(station.port.max_len as usize);
            let piece = Piece { len, ..*rest };
            let (mut held, local) = (
                Held {
                    buffer: None,
                    piece: Some(piece),
                },
                transfer.local + piece.offset,
            );
            let mut bytes = Segment {
                addr: local as u64,
                length: len as u32,
                lkey: transfer.local_keys[own_port],
            };
            if transfer.len <= MAX_MESSAGE {
                let pool = station.pool.as_mut()?;
                let Some(buffer) = pool.free.pop() else {
                    return Some(Wait::Buffer);
                };
                if transfer.action == Action::Write {
                    // SAFETY: the transfer's bytes last until it ends.
                    let source =
                        unsafe { Span::from_raw(std::ptr::with_exposed_provenance(local), len) };
                    pool.buffers.span_mut(buffer).copy_from(source);
                }
                (held.buffer, bytes) = (Some(buffer), pool.buffers.segment(buffer, len));
            }
            (rest.offset, rest.len) = (rest.offset + len, rest.len - len);
            if rest.len == 0 {
                waiting.pop_front();
            }
            let at = (
                transfer.remote.wrapping_add(piece.offset as u64),
                transfer.remote_keys[peers_port],
            );
            let work = match transfer.action {
                Action::Read | Action::StripedRead => Work::Read(at),
                Action::Write => Work::Write(at),
                Action::Add => Work::Add(at, transfer.operand),
                Action::CompareSwap => Work::CompareSwap(at, transfer.compare, transfer.operand),
            };
            // SAFETY: the bytes are those of the buffer or the piece.
            if let Err(error) = unsafe { queue.post(station, (work, bytes), Some(held)) } {
                self.on_refused_request(key, &error);
                return None;
            }
        }
        None
    }

    pub(super) fn on_piece_done(&mut self, station: usize, held: Held) -> Option<()> {
        let piece = held.piece?;
        let progress = self.transfers.get_mut(piece.transfer)?;
        if let Some((pool, buffer)) = self.stations[station].pool.as_ref().zip(held.buffer) {
            let mut bytes = pool.buffers.span(buffer).take(piece.len);
            match progress.transfer.action {
                Action::Write => {}
                Action::Add | Action::CompareSwap => {
                    progress.value = bytes.pop().map_or(0, u64::from_ne_bytes)
                }
                Action::Read | Action::StripedRead => {
                    let local = std::ptr::with_exposed_provenance_mut(
                        progress.transfer.local + piece.offset,
                    );
                    // SAFETY: the transfer's bytes last until it ends.
                    unsafe { SpanMut::from_raw(local, piece.len) }.copy_from(bytes);
                }
            }
        }
        self.end_piece(piece, Ok(()));
        Some(())
    }

    fn end_piece(&mut self, piece: Piece, result: Result) {
        let Some(progress) = self.transfers.get_mut(piece.transfer) else {
            return;
        };
        (progress.left, progress.result) = (progress.left - piece.len, progress.result.and(result));
        if progress.left == 0 {
            self.arrivals.extend(
                self.transfers
                    .remove(piece.transfer)
                    .map(Arrival::Transferred),
            );
        }
    }

    /// Drops the transfers of these pieces, with no event.
    pub(super) fn forget(&mut self, pieces: Vec<Piece>) {
        for piece in pieces {
            self.transfers.remove(piece.transfer);
        }
    }

    /// Destroys a lane, and finds its pieces another.
    pub(super) fn end_lane(&mut self, key: Key, error: Error, cause: String) {
        let Connection {
            role: Role::Lane { link, index, .. },
            stage,
            ..
        } = self.connections[key]
        else {
            return;
        };
        let peer = self.describe(key);
        let pieces = self.remove(key);
        let Some(state) = self.connections[link].link() else {
            return;
        };
        state.lanes[index] = None;
        // A bad access is the oldest request's, and the peer has carried out none of the rest.
        let culprit = pieces
            .first()
            .filter(|_| error == Error::InvalidAddr)
            .map(|piece| piece.transfer);
        if culprit.is_none() {
            state.route.lanes = state.route.lanes.min(index as u8);
            // Nobody knows which writes have happened. The other lanes have only reads.
            if index == 0 && stage == Stage::Up {
                self.forget(pieces);
                return self.fail(link, error, cause);
            }
        }
        match culprit
            .and_then(|key| self.transfers.get(key))
            .map(|it| it.transfer)
        {
            // A rendezvous read is also refused when its sender cancels, and is retried by message.
            Some(Transfer {
                action,
                len,
                remote,
                ..
            }) if action != Action::StripedRead => {
                tracing::warn!(
                    "{peer} has refused an access to {len} bytes at {remote:#x}: {cause}; \
                     check the range, the rkey and that the region is still mapped"
                );
            }
            _ => tracing::info!("an RMA QP to {peer} has failed: {cause}"),
        }
        for piece in pieces {
            match Some(piece.transfer) == culprit {
                true => self.end_piece(piece, Err(error)),
                false => self.enqueue(link, index, piece),
            }
        }
    }
}
