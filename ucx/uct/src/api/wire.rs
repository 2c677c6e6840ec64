//! The messages between two interfaces, which `docs/wire-format.md` specifies.

#![forbid(unsafe_code)]

use ucx_arch::atomic::Op;
use ucx_ucs::span::{Span, SpanMut};

/// The longest active message, and the most data in any other.
pub const MAX_DATA: usize = 16 * 1024;

/// The number of handlers. An active message's kind is its id.
pub const MESSAGE_IDS: u8 = 32;

pub(super) const PUT: u8 = 32;
pub(super) const GET: u8 = 33;
pub(super) const POST: u8 = 34;
pub(super) const FETCH: u8 = 35;
/// Asks for the first refusal since the last such question.
pub(super) const CONFIRM: u8 = 36;
/// A status and any data, for the oldest `GET`, `FETCH` or `CONFIRM` that has no answer yet.
pub(super) const ANSWER: u8 = 37;
/// Sent only to learn whether there is room.
pub(super) const PROBE: u8 = 38;

/// The most questions without an answer on one link. It bounds what a target has to hold.
pub(super) const WINDOW: usize = 64;

/// In the order of their codes.
const OPS: [Op; 6] = [Op::Add, Op::And, Op::Or, Op::Xor, Op::Swap, Op::CompareSwap];

/// A place in a registered region.
#[derive(Clone, Copy, Debug)]
pub(super) struct Target {
    pub(super) region: u64,
    pub(super) address: u64,
}

impl Target {
    pub(super) const LEN: usize = 16;

    pub(super) fn after(self, len: usize) -> Self {
        let address = self.address.wrapping_add(len as u64);
        Self { address, ..self }
    }

    pub(super) fn write(self, room: &mut SpanMut<'_>) {
        room.push(self.region.to_le_bytes());
        room.push(self.address.to_le_bytes());
    }

    pub(super) fn read(bytes: &mut Span<'_>) -> Option<Self> {
        Some(Self {
            region: u64::from_le_bytes(bytes.pop()?),
            address: u64::from_le_bytes(bytes.pop()?),
        })
    }
}

/// An atomic operation.
#[derive(Clone, Copy, Debug)]
pub struct Atomic {
    /// What it does.
    pub op: Op,
    /// The bytes of its word: 4 or 8.
    pub width: usize,
    /// What it adds, combines or stores.
    pub operand: u64,
    /// What a compare-and-swap expects.
    pub compare: u64,
}

impl Atomic {
    /// Of a whole message.
    pub(super) const MESSAGE_LEN: usize = Target::LEN + 18;

    /// The operation with this `uct_atomic_op_t`, which is also its code on the wire.
    pub fn op_of(code: u32) -> Option<Op> {
        OPS.get(code as usize).copied()
    }

    pub(super) fn write(self, target: Target, mut room: SpanMut<'_>) -> usize {
        let code = OPS.iter().take_while(|&&op| op != self.op).count();
        target.write(&mut room);
        room.push([code as u8, self.width as u8]);
        room.push(self.operand.to_le_bytes());
        room.push(self.compare.to_le_bytes());
        Self::MESSAGE_LEN
    }

    pub(super) fn read(bytes: &mut Span<'_>) -> Option<Self> {
        let [code, width] = bytes.pop()?;
        Some(Self {
            op: Self::op_of(code.into())?,
            width: width.into(),
            operand: u64::from_le_bytes(bytes.pop()?),
            compare: u64::from_le_bytes(bytes.pop()?),
        })
    }
}
