//! Diverting a function by one `b`, which reaches 32 MiB.
//!
//! A caller in the same library skips the instructions that set up r2, the table of contents, and
//! expects r2 to survive the call. So the jump goes in at the local entry point, and the stub makes
//! a frame in which to keep r2 while the replacement uses its own.

use crate::patch::{Code, HAS_DESCRIPTORS, Site};

pub fn site(address: usize, _start: &[u8; 16], st_other: u8) -> Option<Site> {
    let local_entry = (1_usize << (st_other >> 5)) & !3;
    Some(Site::new(address + local_entry, (32 << 20) - 4, None))
}

pub fn jump(distance: i64) -> Code {
    let b = 0x4800_0000 | (distance as u32 & 0x03ff_fffc);
    Code::of(&[b.to_ne_bytes()])
}

pub fn stub(function: u64) -> Code {
    const NOP: u32 = 0x6000_0000;
    let part = |shift: u32| u32::from((function >> shift) as u16);
    let with_descriptors = |instruction| if HAS_DESCRIPTORS { instruction } else { NOP };
    let toc_slot = if HAS_DESCRIPTORS { 40 } else { 24 };
    let code = [
        0x7c08_02a6,                   // mflr r0
        0xf801_0010,                   // std r0, 16(r1)
        0xf821_ff81,                   // stdu r1, -128(r1)
        0xf841_0000 | toc_slot,        // std r2, toc_slot(r1)
        0x3d80_0000 | part(48),        // lis r12
        0x618c_0000 | part(32),        // ori r12
        0x798c_07c6,                   // sldi r12, r12, 32
        0x658c_0000 | part(16),        // oris r12
        0x618c_0000 | part(0),         // ori r12
        with_descriptors(0xe84c_0008), // ld r2, 8(r12)
        with_descriptors(0xe98c_0000), // ld r12, 0(r12)
        0x7d89_03a6,                   // mtctr r12
        0x4e80_0421,                   // bctrl
        0xe841_0000 | toc_slot,        // ld r2, toc_slot(r1)
        0x3821_0080,                   // addi r1, r1, 128
        0xe801_0010,                   // ld r0, 16(r1)
        0x7c08_03a6,                   // mtlr r0
        0x4e80_0020,                   // blr
    ];
    Code::of(&code.map(u32::to_ne_bytes))
}
