//! Single instructions, inline. `instructions.c` has the same for compilers without Power
//! assembly. Operands are `reg_nonzero`, because r0 in an address often means zero.

use core::arch::asm;

#[inline(always)]
pub fn sync() {
    // SAFETY: a fence only orders accesses.
    unsafe { asm!("sync", options(nostack, preserves_flags)) }
}

#[inline(always)]
pub fn isync() {
    // SAFETY: it only discards prefetched instructions.
    unsafe { asm!("isync", options(nostack, preserves_flags)) }
}

/// Lowers this hardware thread's priority and restores it, as Linux does when it spins. The `yield`
/// hint would not do: POWER8 ignores it.
#[inline(always)]
pub fn spin_hint() {
    // SAFETY: the registers keep their values.
    unsafe {
        asm!(
            "or 1, 1, 1",
            "or 2, 2, 2",
            options(nomem, nostack, preserves_flags)
        )
    }
}

#[inline(always)]
pub fn prefetch(ptr: *const u8) {
    // SAFETY: a prefetch never faults and changes no visible state.
    unsafe { asm!("dcbt 0, {}", in(reg_nonzero) ptr, options(nostack, readonly, preserves_flags)) }
}

#[inline(always)]
pub fn prefetch_write(ptr: *const u8) {
    // SAFETY: a prefetch never faults and changes no visible state.
    unsafe {
        asm!("dcbtst 0, {}", in(reg_nonzero) ptr, options(nostack, readonly, preserves_flags))
    }
}

#[inline(always)]
pub fn store_data_block(byte: &u8) {
    // SAFETY: the address is mapped, and its contents do not change.
    unsafe { asm!("dcbst 0, {}", in(reg_nonzero) byte, options(nostack, preserves_flags)) }
}

#[inline(always)]
pub fn invalidate_instruction_block(byte: &u8) {
    // SAFETY: the address is mapped, and its contents do not change.
    unsafe { asm!("icbi 0, {}", in(reg_nonzero) byte, options(nostack, preserves_flags)) }
}

#[inline(always)]
pub fn time_base() -> u64 {
    let count;
    // SAFETY: programs may read this register.
    unsafe { asm!("mfspr {}, 268", out(reg) count, options(nomem, nostack, preserves_flags)) }
    count
}

pub fn processor_version() -> u64 {
    let version;
    // SAFETY: the register is privileged, but Linux emulates the read.
    unsafe { asm!("mfspr {}, 287", out(reg) version, options(nomem, nostack, preserves_flags)) }
    version
}
