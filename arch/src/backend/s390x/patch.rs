//! Diverting a function by `jg`, which is six bytes long and reaches 4 GiB.
//!
//! A system call's wrapper may start with `svc`, of two bytes. Threads return to the instruction
//! after it, and no gate is that short. There only the opcode of `jg` is new: the next four bytes
//! stay, and serve as its distance too, which fixes the address of the stub.

use crate::patch::{Code, Site};

const REACH: usize = (4 << 30) - 2;

pub fn site(address: usize, start: &[u8; 16], _st_other: u8) -> Option<Site> {
    // The top two bits of an instruction give its length.
    Some(match start[0] >> 6 {
        0 => {
            let halfwords = i32::from_be_bytes([start[2], start[3], start[4], start[5]]);
            let stub = address.checked_add_signed(2 * halfwords as isize)?;
            Site {
                reach: stub..=stub,
                ..Site::new(address, 0, None)
            }
        }
        // j .
        1 | 2 => Site::new(address, REACH, Some(Code::of(&[[0xa7, 0xf4, 0, 0]]))),
        _ => Site::new(address, REACH, None),
    })
}

pub fn jump(distance: i64) -> Code {
    Code::of(&[&[0xc0, 0xf4][..], &((distance / 2) as i32).to_be_bytes()])
}

pub fn stub(function: u64) -> Code {
    let address = function.to_be_bytes();
    let (high, low) = address.split_at(4);
    // llihf %r1, high; iilf %r1, low; br %r1
    let pieces: [&[u8]; 5] = [&[0xc0, 0x1e], high, &[0xc0, 0x19], low, &[0x07, 0xf1]];
    Code::of(&pieces)
}
