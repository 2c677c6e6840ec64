//! Hints, fences and the instruction-cache flush run on this CPU and do no harm.

#![allow(unsafe_code)]

#[path = "support/code.rs"]
mod code;
mod support;

use code::{as_function, returning};
use support::Guarded;
use ucx_arch::{fence, flush_instruction_cache, prefetch, prefetch_write, spin_hint};

#[test]
fn hints_accept_any_address_and_change_nothing() {
    let mut memory = Guarded::new(1, 0);
    let bytes = memory.bytes();
    bytes.fill(0xa5);
    let range = bytes.as_ptr_range();
    for address in [std::ptr::null(), range.start, range.end] {
        prefetch(address);
        prefetch_write(address);
    }
    spin_hint();
    fence::load();
    fence::store();
    fence::full();
    for code in [&bytes[..], &bytes[1..], &bytes[bytes.len()..], &[]] {
        flush_instruction_cache(code);
    }
    assert!(bytes.iter().all(|&byte| byte == 0xa5));
}

#[test]
#[cfg_attr(
    all(backend = "generic", not(feature = "generic")),
    ignore = "no machine code is written out for this architecture"
)]
fn rewritten_code_runs_after_a_flush() {
    let mut memory = Guarded::new(1, libc::PROT_EXEC);
    for value in [1, 42, 100] {
        let new_code = returning(value).expect("machine code for this architecture");
        let code = &mut memory.bytes()[..new_code.len()];
        code.copy_from_slice(&new_code);
        flush_instruction_cache(code);

        // SAFETY: the page is executable and holds a function of this type.
        let function = unsafe { as_function(code.as_ptr()) };
        assert_eq!(function(), u32::from(value));
    }
}
