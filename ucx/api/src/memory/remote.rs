//! A peer's mapped memory: puts, gets and atomics.

use std::fmt;
use std::sync::{Mutex, MutexGuard};

use ucx_ucp::{self as ucp, AtomicOp, Notify, Remote, RkeyDesc};
use ucx_ucs::span::SpanMut;

use super::view::Lock;
use super::{Extent, View, Word};
use crate::state::State;
use crate::{
    Buffer, BufferMut, Completion, Endpoint, Request, Result, Single, Status, ThreadMode, Transfer,
};

/// A change to one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic<W> {
    /// Adds this, wrapping on overflow.
    Add(W),
    /// Bitwise and.
    And(W),
    /// Bitwise or.
    Or(W),
    /// Bitwise exclusive or.
    Xor(W),
    /// Stores this.
    Swap(W),
    /// Stores `new` if the word is `expected`.
    CompareSwap {
        /// What the word must be.
        expected: W,
        /// What it then becomes.
        new: W,
    },
}

impl<M: ThreadMode> Endpoint<M> {
    /// The peer's memory that has this [key](crate::Memory::key).
    pub fn remote_memory(&self, key: &[u8]) -> Result<RemoteMemory<M>> {
        let key = RkeyDesc::unpack(key.into())?;
        let memory = M::with(self.shared(), |state| self.handle(state)?.unpack_key(key))?;
        let size = key.len.try_into().map_err(|_| Status::InvalidParam)?;
        Ok(RemoteMemory {
            endpoint: self.clone(),
            extent: Extent {
                start: key.start,
                size,
            },
            memory,
            mutex: Mutex::default(),
        })
    }
}

/// A peer's mapped memory. Offsets are in bytes. It keeps its endpoint open.
///
/// An access that the peer does not allow, or that comes after the memory was dropped, changes
/// nothing. It is reported by its request, or else by the next flush.
pub struct RemoteMemory<M: ThreadMode = Single> {
    endpoint: Endpoint<M>,
    extent: Extent,
    memory: ucp::Rkey,
    /// Keeps views and operations apart. An operation touches our mapping only while it starts.
    mutex: Mutex<()>,
}

impl<M: ThreadMode> RemoteMemory<M> {
    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.extent.size
    }

    /// The endpoint that carries the accesses, and flushes them.
    pub fn endpoint(&self) -> &Endpoint<M> {
        &self.endpoint
    }

    /// Loads and stores, with no operation. It needs memory that another context of this host has
    /// allocated with [`Access::ReadWrite`](crate::Access). The view stays safe to use after its
    /// owner has dropped the memory.
    #[allow(unsafe_code)]
    pub fn view(&self) -> Option<View<'_>> {
        let (bytes, allowed) = self.memory.attached()?;
        let (start, size) = (bytes.cast::<u8>().expose_provenance() as u64, bytes.len());
        // SAFETY: the mapping lasts as long as `self`, whose operations on it hold the mutex.
        let view = unsafe { View::new(Extent { start, size }, Lock::Attached(&self.mutex)) };
        allowed
            .covers(ucp::Rights::GET | ucp::Rights::PUT)
            .then_some(view)
    }

    fn lock(&self) -> MutexGuard<'_, ()> {
        self.mutex.lock().unwrap()
    }

    fn at(&self, address: u64) -> Remote<'_> {
        Remote {
            address,
            memory: &self.memory,
        }
    }

    /// Writes the buffer there. It ends when the buffer is free; a flush tells when it is done.
    pub fn put<B: Buffer>(&self, offset: usize, buffer: B) -> Transfer<B, M> {
        Request::sending(self.endpoint.shared(), buffer, |state, source| {
            let to = self.at(self.extent.address(offset, source.remaining())?);
            let _guard = self.lock();
            Ok(self
                .endpoint
                .handle(state)?
                .put(source, to, &Notify::default()))
        })
    }

    /// Fills the buffer from there.
    pub fn get<B: BufferMut>(&self, offset: usize, buffer: B) -> Transfer<B, M> {
        Request::filling(
            self.endpoint.shared(),
            buffer,
            |buffer, _| buffer,
            |state, spans| {
                let sink = spans.sink()?;
                let from = self.at(self.extent.address(offset, sink.room())?);
                let _guard = self.lock();
                Ok(self
                    .endpoint
                    .handle(state)?
                    .get(sink, from, &Notify::default()))
            },
        )
    }

    /// Changes an aligned word. A flush tells when it is done.
    pub fn update<W: Word>(&self, offset: usize, change: Atomic<W>) -> Completion<M> {
        Request::bare(self.endpoint.shared(), |state| {
            self.atomic(state, offset, change, None)
        })
    }

    /// Changes an aligned word, and yields what it was before.
    pub fn fetch_update<W: Word>(&self, offset: usize, change: Atomic<W>) -> Request<W, [W; 1], M> {
        Request::filling(
            self.endpoint.shared(),
            [W::zeroed()],
            |[old], _| old,
            |state, spans| self.atomic(state, offset, change, Some(spans.contiguous()?)),
        )
    }

    fn atomic<W: Word>(
        &self,
        state: &State,
        offset: usize,
        change: Atomic<W>,
        result: Option<SpanMut<'static>>,
    ) -> Result<ucp::Outcome> {
        let (op, operand, compare) = match change {
            Atomic::Add(operand) => (AtomicOp::Add, operand, 0),
            Atomic::And(operand) => (AtomicOp::And, operand, 0),
            Atomic::Or(operand) => (AtomicOp::Or, operand, 0),
            Atomic::Xor(operand) => (AtomicOp::Xor, operand, 0),
            Atomic::Swap(new) => (AtomicOp::Swap, new, 0),
            Atomic::CompareSwap { expected, new } => (AtomicOp::CompareSwap, new, expected.bits()),
        };
        let atomic = ucp::Atomic {
            op,
            width: size_of::<W>() as u8,
            operand: operand.bits(),
            compare,
        };
        let at = self.at(self.extent.word_address::<W>(offset)?);
        let _guard = self.lock();
        Ok(self
            .endpoint
            .handle(state)?
            .atomic((atomic, result), at, &Notify::default()))
    }
}

impl<M: ThreadMode> fmt::Debug for RemoteMemory<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteMemory")
            .field("size", &self.size())
            .finish()
    }
}
