//! Puts, gets and atomics.

mod adapter;
mod on_gpu;
mod origin;
mod target;

use ucx_arch::atomic::Op;
use ucx_ucs::Result;
use ucx_ucs::span::SpanMut;

pub(super) use self::adapter::Accesses;
use crate::memory::{Access, RemoteMemory, Window};
use crate::wire::Target;

/// The operations by their number on the wire.
const OPS: [Op; 6] = [Op::Add, Op::Swap, Op::CompareSwap, Op::And, Op::Or, Op::Xor];

/// A place in a peer's mapped memory.
#[derive(Clone, Copy, Debug)]
pub struct Remote<'a> {
    /// The peer's address.
    pub address: u64,
    /// The region that holds it.
    pub memory: &'a RemoteMemory,
}

impl Remote<'_> {
    fn target(self) -> Target {
        Target {
            region: self.memory.key().region,
            address: self.address,
        }
    }
}

/// An atomic operation on one word.
#[derive(Clone, Copy, Debug)]
pub struct Atomic {
    /// What to do.
    pub op: Op,
    /// The word's size: 1, 2, 4 or 8.
    pub width: u8,
    /// The value to combine with the word, or to store.
    pub operand: u64,
    /// What a compare-and-swap expects to find.
    pub compare: u64,
    /// Where to put the old word, if anywhere.
    pub result: Option<SpanMut<'static>>,
}

impl Atomic {
    #[inline(always)]
    pub(crate) fn access(&self) -> Access {
        Access {
            read: self.result.is_some(),
            write: true,
        }
    }

    #[inline(always)]
    pub(crate) fn apply(self, word: Window<'_>) -> Result {
        let old = word.apply(self.op, self.operand, self.compare)?;
        if let Some(result) = self.result {
            store_word(result, old);
        }
        Ok(())
    }
}

/// Fills a buffer of 1, 2, 4 or 8 bytes.
#[inline(always)]
fn store_word(mut buffer: SpanMut<'_>, value: u64) {
    match buffer.len() {
        1 => buffer.push([value as u8]),
        2 => buffer.push((value as u16).to_ne_bytes()),
        4 => buffer.push((value as u32).to_ne_bytes()),
        _ => buffer.push(value.to_ne_bytes()),
    }
}
