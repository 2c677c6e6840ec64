//! A diverted function runs its replacement. `ucx/ucm` tests that on the real C library.

#![cfg(not(backend = "generic"))]
#![allow(unsafe_code)]

#[path = "support/code.rs"]
mod code;
mod support;

use code::{as_function, returning};
use support::Guarded;
use ucx_arch::flush_instruction_cache;
use ucx_arch::patch::Site;

const MIDDLE: usize = 1 << 20;

extern "C" fn replacement() -> u32 {
    0x1234_5678
}

/// Diverts `function` through a stub `distance` bytes away. Returns its site, and how far in that is.
fn divert(function: &[u8], distance: isize) -> (Site, usize) {
    let mut memory = Guarded::new(2 * MIDDLE, libc::PROT_EXEC);
    let bytes = memory.bytes();
    let base = bytes.as_ptr().expose_provenance();
    let mut write = |address: usize, code: &[u8]| {
        let place = &mut bytes[address - base..][..code.len()];
        place.copy_from_slice(code);
        flush_instruction_cache(place);
    };
    write(base + MIDDLE, function);
    // SAFETY: that is a function, in executable memory.
    let (function, site) = unsafe {
        let function = as_function(std::ptr::with_exposed_provenance(base + MIDDLE));
        (function, Site::of(function as usize, 0).unwrap())
    };
    assert_eq!(function(), 7);

    let stub = (base + MIDDLE).wrapping_add_signed(distance);
    write(stub, &site.stub(replacement as *const () as usize));
    write(site.address, &site.jump(stub));
    assert_eq!(function(), replacement(), "{distance}");
    let offset = site.address - base - MIDDLE;
    (site, offset)
}

#[test]
fn a_stub_may_lie_in_either_direction() {
    for distance in [0x80, 0x780, 0x800, 0x1000, 0xf_ff80] {
        divert(&returning(7).unwrap(), distance);
        divert(&returning(7).unwrap(), -distance);
    }
}

/// Distributions build with landing pads, with frame pointers or with neither.
#[cfg(backend = "x86_64")]
#[test]
fn only_the_first_long_enough_instruction_is_replaced() {
    let (endbr64, push, pop, mov) = ([0xf3, 0x0f, 0x1e, 0xfa], 0x55, 0x5d, [0x48, 0x89, 0xe5]);
    let result = &returning(7).unwrap()[..5];
    let framed = [&[push, push][..], &mov, result, &[pop, pop, 0xc3]].concat();
    for (function, offset, has_gate) in [
        (returning(7).unwrap(), 0, false),
        ([&endbr64, result, &[0xc3]].concat(), 4, false),
        (framed.clone(), 2, true),
        ([&endbr64, &framed[..]].concat(), 6, true),
    ] {
        let (site, found) = divert(&function, 0x80);
        assert_eq!((found, site.gate.is_some()), (offset, has_gate));
    }
    let breakpoint = [0xcc_u8; 16];
    // SAFETY: the bytes can be read.
    assert!(unsafe { Site::of(breakpoint.as_ptr() as usize, 0) }.is_none());
}

#[cfg(backend = "s390x")]
#[test]
fn the_instruction_after_a_short_one_is_kept() {
    // svc 91; lghi %r4, -4095
    let function = [0x0a5b_a749_f001_0000_u64.to_be_bytes(), [0; 8]].concat();
    // SAFETY: the bytes can be read.
    let site = unsafe { Site::of(function.as_ptr() as usize, 0) }.unwrap();
    assert_eq!(site.reach.start(), site.reach.end());
    assert_eq!(site.jump(*site.reach.start())[2..], function[2..6]);
}
