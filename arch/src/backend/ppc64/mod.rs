//! 64-bit Power, in either byte order. The baseline is POWER8 for little-endian, and PowerPC with
//! AltiVec for big-endian.
//!
//! Memory is weakly ordered (Power ISA, Book II, "Storage Access Ordering"). `lwsync` orders every
//! pair of accesses but a store followed by a load, so it is the load fence and the store fence;
//! the full fence is `sync`.
//!
//! Atomics are loops of `lwarx` and `stwcx.`, or `ldarx` and `stdcx.`, with `sync` before and
//! `lwsync` after. The reservation is on the real address, so it holds between processes.

pub mod copy;
pub mod counter;
pub mod cpu;
#[cfg_attr(not(has_inline_asm), path = "instructions_from_c.rs")]
mod instructions;
pub mod patch;

pub use instructions::{prefetch, prefetch_write, spin_hint};

pub const NAME: &str = "ppc64";
pub const CACHE_LINE: usize = 128;

/// No 64-bit implementation has smaller cache blocks.
const SMALLEST_BLOCK: usize = 32;

/// Writes the data cache back, then invalidates the instruction cache (Book II, "Instruction
/// Storage").
#[inline]
pub fn flush_instruction_cache(code: &[u8]) {
    let in_each_block = || code.iter().step_by(SMALLEST_BLOCK).chain(code.last());
    for byte in in_each_block() {
        instructions::store_data_block(byte);
    }
    instructions::sync();
    for byte in in_each_block() {
        instructions::invalidate_instruction_block(byte);
    }
    instructions::sync();
    instructions::isync();
}
