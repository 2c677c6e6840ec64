//! Checked views into mapped memory.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use ucx_arch::atomic::{self, Op};
use ucx_ucs::span::SpanMut;
use ucx_ucs::{Error, Result, packed_as};

/// An atomic operation on one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    /// What to do.
    pub op: Op,
    /// The word's size: 1, 2, 4 or 8.
    pub width: u8,
    /// The value to combine with the word, or to store.
    pub operand: u64,
    /// What a compare-and-swap expects to find.
    pub compare: u64,
}

impl Atomic {
    /// The operations by their `uct_atomic_op_t`, which is also their code on the wire.
    pub const OPS: [Op; 6] = [Op::Add, Op::And, Op::Or, Op::Xor, Op::Swap, Op::CompareSwap];
}

packed_as!(
    Atomic as ([u8; 2], (u64, u64)),
    |it| {
        let code = Atomic::OPS.iter().take_while(|&&op| op != it.op).count();
        ([code as u8, it.width], (it.operand, it.compare))
    },
    |([code, width], (operand, compare))| {
        let op = *Atomic::OPS.get(usize::from(code))?;
        Some(Atomic {
            op,
            width,
            operand,
            compare,
        })
    }
);

/// Bytes that are known to lie in a region.
pub struct Window<'a>(pub SpanMut<'a>);

impl<'a> Window<'a> {
    /// The `len` bytes at `address`, in a region whose first byte goes by the address `start`.
    #[inline(always)]
    pub fn within(region: SpanMut<'a>, start: u64, address: u64, len: usize) -> Result<Self> {
        match address
            .checked_sub(start)
            .and_then(|offset| usize::try_from(offset).ok())
        {
            Some(offset) if offset <= region.len() && len <= region.len() - offset => {
                Ok(Self(region.skip(offset).take(len)))
            }
            _ => Err(Error::InvalidAddr),
        }
    }

    /// Changes the window as one aligned word of 1, 2, 4 or 8 bytes, and returns the old value.
    #[inline(always)]
    pub fn apply(
        self,
        Atomic {
            op,
            operand,
            compare,
            ..
        }: Atomic,
    ) -> Result<u64> {
        let word = self.0.as_ptr();
        match self.0.len() {
            4 if word.addr() % 4 == 0 => {
                // SAFETY: the word is accessible and aligned.
                let word = unsafe { AtomicU32::from_ptr(word.cast()) };
                Ok(atomic::apply32(word, op, operand as u32, compare as u32).into())
            }
            // SAFETY: the word is accessible and aligned.
            8 if word.addr() % 8 == 0 => Ok(atomic::apply64(
                unsafe { AtomicU64::from_ptr(word.cast()) },
                op,
                operand,
                compare,
            )),
            _ => self
                .apply_narrow(op, operand as u16, compare as u16)
                .map(u64::from),
        }
    }

    /// UCX has no such operations, but Open MPI asks for them and ignores a refusal.
    #[cold]
    fn apply_narrow(self, op: Op, operand: u16, compare: u16) -> Result<u16> {
        let compare = if self.0.len() == 1 {
            compare & 0xff
        } else {
            compare
        };
        let change = |old: u16| match op {
            Op::Add => Some(old.wrapping_add(operand)),
            Op::And => Some(old & operand),
            Op::Or => Some(old | operand),
            Op::Xor => Some(old ^ operand),
            Op::Swap => Some(operand),
            Op::CompareSwap => (old == compare).then_some(operand),
        };
        let word = self.0.as_ptr();
        let (Ok(old) | Err(old)) = match self.0.len() {
            // SAFETY: the byte is accessible.
            1 => unsafe { AtomicU8::from_ptr(word) }
                .fetch_update(SeqCst, SeqCst, |old| {
                    change(old.into()).map(|new| new as u8)
                })
                .map(u16::from)
                .map_err(u16::from),
            2 if word.addr() % 2 == 0 => {
                // SAFETY: the word is accessible and aligned.
                unsafe { AtomicU16::from_ptr(word.cast()) }.fetch_update(SeqCst, SeqCst, change)
            }
            _ => return Err(Error::InvalidParam),
        };
        Ok(old)
    }
}
