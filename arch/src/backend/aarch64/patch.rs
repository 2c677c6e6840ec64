//! Diverting a function by one `b`, which reaches 128 MiB.
//!
//! It may replace a landing pad, so the page that holds it must not have `PROT_BTI`. The stub jumps
//! through x16, which any call may clobber and every landing pad accepts.

use crate::patch::{Code, Site};

pub fn site(address: usize, _start: &[u8; 16], _st_other: u8) -> Option<Site> {
    Some(Site::new(address, (128 << 20) - 4, None))
}

pub fn jump(distance: i64) -> Code {
    let b = 0x1400_0000 | ((distance >> 2) as u32 & 0x03ff_ffff);
    Code::of(&[b.to_le_bytes()])
}

pub fn stub(function: u64) -> Code {
    // ldr x16, . + 8; br x16
    let code = [0x5800_0050, 0xd61f_0200].map(u32::to_le_bytes);
    Code::of(&[code.as_flattened(), &function.to_ne_bytes()])
}
