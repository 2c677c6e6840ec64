//! The operations of remote atomic access, applied to a word that other processes may share.
//!
//! Rust's atomics are never emulated with a lock, so they depend on the memory alone and not on
//! the address at which a process has mapped it. Every operation is sequentially consistent, except
//! that a compare-and-swap which stores nothing is only an acquiring load.

use core::sync::atomic::Ordering::{Acquire, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

/// What to do to the word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// Adds the operand, wrapping on overflow.
    Add,
    /// Bitwise and with the operand.
    And,
    /// Bitwise or with the operand.
    Or,
    /// Bitwise exclusive or with the operand.
    Xor,
    /// Stores the operand.
    Swap,
    /// Stores the operand if the word equals `compare`.
    CompareSwap,
}

/// Applies `op` to a 32-bit word and returns its old value. Only [`Op::CompareSwap`] reads
/// `compare`.
#[inline(always)]
pub fn apply32(target: &AtomicU32, op: Op, operand: u32, compare: u32) -> u32 {
    match op {
        Op::Add => target.fetch_add(operand, SeqCst),
        Op::And => target.fetch_and(operand, SeqCst),
        Op::Or => target.fetch_or(operand, SeqCst),
        Op::Xor => target.fetch_xor(operand, SeqCst),
        Op::Swap => target.swap(operand, SeqCst),
        Op::CompareSwap => target
            .compare_exchange(compare, operand, SeqCst, Acquire)
            .unwrap_or_else(|old| old),
    }
}

/// Applies `op` to a 64-bit word and returns its old value. Only [`Op::CompareSwap`] reads
/// `compare`.
#[inline(always)]
pub fn apply64(target: &AtomicU64, op: Op, operand: u64, compare: u64) -> u64 {
    match op {
        Op::Add => target.fetch_add(operand, SeqCst),
        Op::And => target.fetch_and(operand, SeqCst),
        Op::Or => target.fetch_or(operand, SeqCst),
        Op::Xor => target.fetch_xor(operand, SeqCst),
        Op::Swap => target.swap(operand, SeqCst),
        Op::CompareSwap => target
            .compare_exchange(compare, operand, SeqCst, Acquire)
            .unwrap_or_else(|old| old),
    }
}
