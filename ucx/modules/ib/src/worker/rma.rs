//! Reads, writes and atomic operations.
//!
//! They go on *RMA QPs*: QPs of their own, one on each port, which are set up on first use.
//! So a long one delays no message, a link of datagrams can have them too, and one that the peer
//! refuses breaks only an RMA QP, which is made anew.

#![allow(unsafe_code)]

use std::collections::VecDeque;

use slotmap::Key as _;
use ucx_module::transport::{Action, Event, MAX_MESSAGE, Transfer};
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::status::status_of;
use ucx_ucs::{Error, Result};

use super::connection::{Connection, Role, Stage};
use super::rc_qp::Held;
use super::{Key, Ready, Worker};
use crate::pending::Wait;
use crate::verbs::{Op, Sge};
use crate::wire::Body;

/// No WR is longer than this, or than its port allows.
const MAX_WR_LEN: usize = 1 << 30;

slotmap::new_key_type! {
    pub struct TransferKey;
}

pub struct Outstanding {
    link: Key,
    transfer: Transfer,
    /// The bytes of its chunks that have not ended.
    left: usize,
    result: Result,
    value: u64,
}

impl Outstanding {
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
pub struct Chunk {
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
        let rma_qps = connection
            .and_then(Connection::link)
            .map_or(0, |link| link.route.rma_ports.into());
        if rma_qps == 0 || transfer.len == 0 {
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
            Action::StripedRead => (transfer.len / shortest).clamp(1, rma_qps),
            _ => 1,
        };
        let id = self.transfers.insert(Outstanding {
            link: key,
            transfer: *transfer,
            left: transfer.len,
            result: Ok(()),
            value: 0,
        });
        let share = transfer.len.div_ceil(count).next_multiple_of(64);
        for (rma_qp, offset) in (0..transfer.len).step_by(share).enumerate() {
            let len = share.min(transfer.len - offset);
            self.enqueue(
                key,
                rma_qp,
                Chunk {
                    transfer: id,
                    offset,
                    len,
                },
            );
        }
        self.progress_pending(false);
        self.wake_if_ready();
        Ok(())
    }

    /// Puts a chunk on an RMA QP, or on an earlier one if that cannot be had.
    pub(super) fn enqueue(&mut self, link: Key, index: usize, chunk: Chunk) {
        let Some(rma_qp) = (0..=index).rev().find_map(|index| self.rma_qp(link, index)) else {
            return self.end_chunk(chunk, Err(Error::NoResource));
        };
        if let Role::Rma { waiting, .. } = &mut self.connections[rma_qp].role {
            if waiting.try_reserve(1).is_err() {
                return self.end_chunk(chunk, Err(Error::NoMemory));
            }
            waiting.push_back(chunk);
        }
        self.mark_pending(rma_qp);
    }

    /// Destroys a link's RMA QPs, and returns their chunks, each with the index of its RMA QP.
    pub(super) fn remove_rma_qps(&mut self, key: Key) -> Vec<(usize, Chunk)> {
        let link = self.connections[key].link();
        let rma_qps = link.map(|link| std::mem::take(&mut link.rma_qps));
        let mut chunks = Vec::new();
        for (index, rma_qp) in rma_qps.into_iter().flatten().enumerate() {
            let its = rma_qp
                .map(|rma_qp| self.remove(rma_qp))
                .into_iter()
                .flatten();
            chunks.extend(its.map(|chunk| (index, chunk)));
        }
        chunks
    }

    fn rma_qp(&mut self, key: Key, index: usize) -> Option<Key> {
        let link = self.connections[key].link()?;
        if link.rma_qps[index].is_some() || index >= link.route.rma_ports.into() {
            return link.rma_qps[index];
        }
        let ((iface, _, port_addr), token) = (link.port_pairs[index], self.new_token());
        let role = Role::Rma {
            link: key,
            index,
            waiting: VecDeque::new(),
        };
        let Some((mut connection, params)) = self.prepare(token, (iface, port_addr), role) else {
            self.connections[key].link()?.route.rma_ports = index as u8;
            return None;
        };
        connection.wireup_msg = Body::ConnectRma(params);
        connection.has_keepalive = self.connections[key].has_keepalive;
        let rma_qp = self.install(None, connection);
        self.connections[key].link()?.rma_qps[index] = Some(rma_qp);
        self.send_wireup(rma_qp);
        Some(rma_qp)
    }

    pub(super) fn post_chunks(&mut self, key: Key) -> Option<Wait> {
        let Role::Rma { link, index, .. } = self.connections[key].role else {
            return None;
        };
        let (own_port, peers_port, _) = self.connections[link].link()?.port_pairs[index];
        let Connection {
            rc_qp: Some(rc_qp),
            role: Role::Rma { waiting, .. },
            ..
        } = &mut self.connections[key]
        else {
            return None;
        };
        let iface = &mut self.ifaces[own_port];
        while let Some(rest) = waiting.front_mut() {
            if let Some(wait) = rc_qp.obstacle(iface) {
                return Some(wait);
            }
            let transfer = self.transfers.get(rest.transfer)?.transfer;
            let len = rest.len.min(MAX_WR_LEN).min(iface.port.max_len as usize);
            let chunk = Chunk { len, ..*rest };
            let (mut held, local) = (
                Held {
                    buffer: None,
                    chunk: Some(chunk),
                },
                transfer.local + chunk.offset,
            );
            let mut bytes = Sge {
                addr: local as u64,
                length: len as u32,
                lkey: transfer.local_keys[own_port],
            };
            if transfer.len <= MAX_MESSAGE {
                let pool = iface.pool.as_mut()?;
                let Some(buffer) = pool.free.pop() else {
                    return Some(Wait::Buffer);
                };
                if transfer.action == Action::Write {
                    // SAFETY: the transfer's bytes last until it ends.
                    let source =
                        unsafe { Span::from_raw(std::ptr::with_exposed_provenance(local), len) };
                    pool.buffers.span_mut(buffer).copy_from(source);
                }
                (held.buffer, bytes) = (Some(buffer), pool.buffers.sge(buffer, len));
            }
            (rest.offset, rest.len) = (rest.offset + len, rest.len - len);
            if rest.len == 0 {
                waiting.pop_front();
            }
            let at = (
                transfer.remote.wrapping_add(chunk.offset as u64),
                transfer.remote_keys[peers_port],
            );
            let work = match transfer.action {
                Action::Read | Action::StripedRead => Op::Read(at),
                Action::Write => Op::Write(at),
                Action::Add => Op::Add(at, transfer.operand),
                Action::CompareSwap => Op::CompareSwap(at, transfer.compare, transfer.operand),
            };
            // SAFETY: the bytes are those of the buffer or the chunk.
            if let Err(error) = unsafe { rc_qp.post(iface, (work, bytes), Some(held)) } {
                self.on_post_error(key, &error);
                return None;
            }
        }
        None
    }

    pub(super) fn on_chunk_done(&mut self, iface: usize, held: Held) -> Option<()> {
        let chunk = held.chunk?;
        let progress = self.transfers.get_mut(chunk.transfer)?;
        if let Some((pool, buffer)) = self.ifaces[iface].pool.as_ref().zip(held.buffer) {
            let mut bytes = pool.buffers.span(buffer).take(chunk.len);
            match progress.transfer.action {
                Action::Write => {}
                Action::Add | Action::CompareSwap => {
                    progress.value = bytes.pop().map_or(0, u64::from_ne_bytes)
                }
                Action::Read | Action::StripedRead => {
                    let local = std::ptr::with_exposed_provenance_mut(
                        progress.transfer.local + chunk.offset,
                    );
                    // SAFETY: the transfer's bytes last until it ends.
                    unsafe { SpanMut::from_raw(local, chunk.len) }.copy_from(bytes);
                }
            }
        }
        self.end_chunk(chunk, Ok(()));
        Some(())
    }

    fn end_chunk(&mut self, chunk: Chunk, result: Result) {
        let Some(progress) = self.transfers.get_mut(chunk.transfer) else {
            return;
        };
        (progress.left, progress.result) = (progress.left - chunk.len, progress.result.and(result));
        if progress.left == 0 {
            self.ready.extend(
                self.transfers
                    .remove(chunk.transfer)
                    .map(Ready::Transferred),
            );
        }
    }

    /// Drops the transfers of these chunks, with no event.
    pub(super) fn forget(&mut self, chunks: Vec<Chunk>) {
        for chunk in chunks {
            self.transfers.remove(chunk.transfer);
        }
    }

    /// Destroys an RMA QP, and finds its chunks another.
    pub(super) fn end_rma_qp(&mut self, key: Key, error: Error, cause: String) {
        let Connection {
            role: Role::Rma { link, index, .. },
            stage,
            ..
        } = self.connections[key]
        else {
            return;
        };
        let peer = self.describe(key);
        let chunks = self.remove(key);
        let Some(state) = self.connections[link].link() else {
            return;
        };
        state.rma_qps[index] = None;
        // A bad access is the oldest WR's, and the peer has carried out none of the rest.
        let culprit = chunks
            .first()
            .filter(|_| error == Error::InvalidAddr)
            .map(|chunk| chunk.transfer);
        if culprit.is_none() {
            state.route.rma_ports = state.route.rma_ports.min(index as u8);
            // Nobody knows which writes have happened. The other RMA QPs have only reads.
            if index == 0 && stage == Stage::Up {
                self.forget(chunks);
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
        for chunk in chunks {
            match Some(chunk.transfer) == culprit {
                true => self.end_chunk(chunk, Err(error)),
                false => self.enqueue(link, index, chunk),
            }
        }
    }
}
