//! Diverting a function by `jmp rel32`, which is five bytes long and reaches 2 GiB.

use crate::patch::{Code, Site};

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
const JUMP_BYTES: usize = 5;

/// The landing pad of indirect calls stays. So do pushes of one byte, which not even the gate would
/// fit into; the stub takes them back.
pub fn site(address: usize, start: &[u8; 16], _st_other: u8) -> Option<Site> {
    let body = start.strip_prefix(&ENDBR64).unwrap_or(start);
    let pushes = body.iter().position(|byte| !(0x50..=0x57).contains(byte))?;
    let gate = match body[pushes] {
        // mov r32, imm32 is as long as the jump.
        0xb8..=0xbf => None,
        // The other instructions of one byte that a compiler or a debugger leaves.
        0x58..=0x5f | 0x90..=0x9f | 0xc3 | 0xc9 | 0xcc | 0xf4..=0xf5 | 0xf8..=0xfd => return None,
        // jmp .
        _ => Some(Code::of(&[[0xeb, 0xfe]])),
    };
    let address = address + start.len() - body.len() + pushes;
    Some(Site {
        // add rsp, imm8
        undo: Code::of(&[[0x48, 0x83, 0xc4, 8 * pushes as u8]]),
        ..Site::new(address, i32::MAX as usize - JUMP_BYTES, gate)
    })
}

pub fn jump(distance: i64) -> Code {
    let from_next = (distance - JUMP_BYTES as i64) as i32;
    Code::of(&[&[0xe9][..], &from_next.to_le_bytes()])
}

pub fn stub(function: u64) -> Code {
    // jmp [rip]
    Code::of(&[&[0xff, 0x25, 0, 0, 0, 0][..], &function.to_le_bytes()])
}
