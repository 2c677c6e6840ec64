//! Reads, writes and atomic operations.
//!
//! They go on RMA QPs, one on each port, which are connected on first use. So a long one delays no
//! message, a UD link can have them too, and one that the peer refuses breaks only its RMA QP.

#![allow(unsafe_code)]

use std::collections::VecDeque;

use ucx_module::transport::{Action, MAX_MESSAGE, Transfer};
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::status::status_of;
use ucx_ucs::{Error, Result};
use ucx_verbs::{Op, Sge};

use super::connection::{Connection, Role, Stage};
use super::rc_qp::Held;
use super::{Key, Ready, Worker};
use crate::pending::Wait;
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

/// A range of a transfer's bytes.
#[derive(Clone, Copy)]
pub struct Chunk {
    id: TransferKey,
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
        let shortest = self.domain.config.min_rndv_chunk_size.or(MAX_MESSAGE);
        let count = match transfer.action {
            Action::StripedRead => (transfer.len / shortest.max(MAX_MESSAGE)).clamp(1, rma_qps),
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
        for (index, offset) in (0..transfer.len).step_by(share).enumerate() {
            let len = share.min(transfer.len - offset);
            self.enqueue(key, index, Chunk { id, offset, len });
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
            let its = rma_qp.map_or(Vec::new(), |key| self.remove(key));
            chunks.extend(its.into_iter().map(|chunk| (index, chunk)));
        }
        chunks
    }

    fn rma_qp(&mut self, key: Key, index: usize) -> Option<Key> {
        let link = self.connections[key].link()?;
        if link.rma_qps[index].is_some() || index >= link.route.rma_ports.into() {
            return link.rma_qps[index];
        }
        let (iface, _, peer_port) = link.port_pairs[index];
        let role = Role::Rma {
            link: key,
            index,
            waiting: VecDeque::new(),
        };
        let Some((mut connection, params)) = self.prepare(None, iface, peer_port, role) else {
            self.connections[key].link()?.route.rma_ports = index as u8;
            return None;
        };
        connection.wireup_msg = Body::ConnectRma { params };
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
        let connection = &mut self.connections[key];
        let (rc_qp, Role::Rma { waiting, .. }) = (connection.tl.rc()?, &mut connection.role) else {
            return None;
        };
        let iface = &mut self.ifaces[own_port];
        while let Some(rest) = waiting.front_mut() {
            if let Some(wait) = rc_qp.obstacle(iface) {
                return Some(wait);
            }
            let transfer = self.transfers.get(rest.id)?.transfer;
            let len = rest.len.min(MAX_WR_LEN).min(iface.port.max_wr_len as usize);
            let chunk = Chunk { len, ..*rest };
            let (mut buffer, local) = (None, transfer.local + chunk.offset);
            let mut sge = Sge {
                addr: local as u64,
                length: len as u32,
                lkey: transfer.local_keys[own_port],
            };
            if transfer.len <= MAX_MESSAGE {
                let pool = iface.pool.as_mut()?;
                let Some(index) = pool.free.pop() else {
                    return Some(Wait::Buffer);
                };
                if transfer.action == Action::Write {
                    // SAFETY: the transfer's bytes last until it ends.
                    let source =
                        unsafe { Span::from_raw(std::ptr::with_exposed_provenance(local), len) };
                    pool.buffers.span_mut(index).copy_from(source);
                }
                (buffer, sge) = (Some(index), pool.buffers.sge(index, len));
            }
            (rest.offset, rest.len) = (rest.offset + len, rest.len - len);
            if rest.len == 0 {
                waiting.pop_front();
            }
            let at = (
                transfer.remote.wrapping_add(chunk.offset as u64),
                transfer.remote_keys[peers_port],
            );
            let op = match transfer.action {
                Action::Read | Action::StripedRead => Op::Read(at),
                Action::Write => Op::Write(at),
                Action::Add => Op::FetchAdd(at, transfer.operand),
                Action::CompareSwap => Op::CompareSwap(at, transfer.compare, transfer.operand),
            };
            let held = Held {
                buffer,
                chunk: Some(chunk),
            };
            // SAFETY: the bytes are those of the buffer or the chunk.
            if let Err(error) = unsafe { rc_qp.post(iface, op, sge, Some(held)) } {
                self.on_post_error(key, error);
                return None;
            }
        }
        None
    }

    pub(super) fn on_chunk_done(&mut self, iface: usize, held: Held) -> Option<()> {
        let chunk = held.chunk?;
        let it = self.transfers.get_mut(chunk.id)?;
        if let Some((pool, buffer)) = self.ifaces[iface].pool.as_ref().zip(held.buffer) {
            let mut bytes = pool.buffers.span(buffer).take(chunk.len);
            match it.transfer.action {
                Action::Write => {}
                Action::Add | Action::CompareSwap => {
                    it.value = bytes.pop().map_or(0, u64::from_ne_bytes)
                }
                Action::Read | Action::StripedRead => {
                    let local =
                        std::ptr::with_exposed_provenance_mut(it.transfer.local + chunk.offset);
                    // SAFETY: the transfer's bytes last until it ends.
                    unsafe { SpanMut::from_raw(local, chunk.len) }.copy_from(bytes);
                }
            }
        }
        self.end_chunk(chunk, Ok(()));
        Some(())
    }

    fn end_chunk(&mut self, chunk: Chunk, result: Result) {
        let Some(it) = self.transfers.get_mut(chunk.id) else {
            return;
        };
        (it.left, it.result) = (it.left - chunk.len, it.result.and(result));
        if it.left == 0 {
            let (token, status) = (it.transfer.token, status_of(it.result));
            let ended = Ready::Transferred(it.link, token, status, it.value);
            self.ready.push_back(ended);
            self.transfers.remove(chunk.id);
        }
    }

    /// Drops the transfers of these chunks, with no event.
    pub(super) fn forget(&mut self, chunks: Vec<Chunk>) {
        for chunk in chunks {
            self.transfers.remove(chunk.id);
        }
    }

    /// Destroys an RMA QP, and finds its chunks another.
    pub(super) fn end_rma_qp(&mut self, key: Key, error: Error, cause: String) {
        let Role::Rma { link, index, .. } = self.connections[key].role else {
            return;
        };
        let stage = self.connections[key].stage;
        let peer = self.describe(key);
        let chunks = self.remove(key);
        let Some(state) = self.connections[link].link() else {
            return;
        };
        state.rma_qps[index] = None;
        // A bad access is the oldest WR's, and the peer has carried out none of the rest.
        let culprit =
            (chunks.first().map(|chunk| chunk.id)).filter(|_| error == Error::InvalidAddr);
        if culprit.is_none() {
            state.route.rma_ports = state.route.rma_ports.min(index as u8);
            // Nobody knows which writes have happened. The other RMA QPs have only reads.
            if index == 0 && stage == Stage::Up {
                self.forget(chunks);
                return self.fail(link, error, cause);
            }
        }
        match culprit.and_then(|id| self.transfers.get(id)) {
            // A rendezvous read is also refused when its sender cancels, and is retried by message.
            Some(Outstanding { transfer, .. }) if transfer.action != Action::StripedRead => {
                let Transfer { len, remote, .. } = transfer;
                tracing::warn!(
                    "{peer} has refused an access to {len} bytes at {remote:#x}: {cause}; \
                     check the range, the rkey and that the region is still mapped"
                );
            }
            _ => tracing::info!("an RMA QP to {peer} has failed: {cause}"),
        }
        for chunk in chunks {
            match Some(chunk.id) == culprit {
                true => self.end_chunk(chunk, Err(error)),
                false => self.enqueue(link, index, chunk),
            }
        }
    }
}
