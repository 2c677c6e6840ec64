//! Diverting a function by `auipc` and `jr`, which reach 2 GiB. A single `j` reaches 1 MiB, which
//! would seldom leave the library, so there is always a gate. Any call may clobber t1.

use crate::patch::{Code, Site};

const AUIPC_T1: u32 = 0x0000_0317;
const JR_T1: u32 = 0x0003_0067;

pub fn site(address: usize, _start: &[u8; 16], _st_other: u8) -> Option<Site> {
    // c.j .
    let gate = Code::of(&[0xa001_u16.to_le_bytes()]);
    Some(Site::new(address, (2 << 30) - 4096, Some(gate)))
}

pub fn jump(distance: i64) -> Code {
    // The lower twelve bits are signed, so the upper ones are rounded.
    let upper = (distance + 0x800) as u32 & 0xffff_f000;
    let lower = (distance as u32) << 20;
    Code::of(&[AUIPC_T1 | upper, JR_T1 | lower].map(u32::to_le_bytes))
}

pub fn stub(function: u64) -> Code {
    // Between the two is ld t1, 16(t1), and after them a nop that aligns the address.
    let code = [AUIPC_T1, 0x0103_3303, JR_T1, 0x13].map(u32::to_le_bytes);
    Code::of(&[code.as_flattened(), &function.to_le_bytes()])
}
