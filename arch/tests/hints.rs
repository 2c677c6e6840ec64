//! Hints, fences and the instruction-cache flush run on this CPU and do no harm.

#![allow(unsafe_code)]

mod support;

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
    fence::bus_load();
    fence::bus_store();
    fence::flush_write_combining();
    for code in [&bytes[..], &bytes[1..], &bytes[bytes.len()..], &[]] {
        flush_instruction_cache(code);
    }
    assert!(bytes.iter().all(|&byte| byte == 0xa5));
}

/// The machine code of a function that returns `value`.
fn returning(value: u8) -> Option<Vec<u8>> {
    let word = u32::from(value);
    Some(match std::env::consts::ARCH {
        // mov eax, value; ret
        "x86_64" => vec![0xb8, value, 0, 0, 0, 0xc3],
        // mov w0, value; ret
        "aarch64" => [0x5280_0000 | (word << 5), 0xd65f_03c0]
            .map(u32::to_le_bytes)
            .concat(),
        // li r3, value; blr
        "powerpc64" => [0x3860_0000 | word, 0x4e80_0020]
            .map(u32::to_ne_bytes)
            .concat(),
        // li a0, value; ret
        "riscv64" => [0x0513 | (word << 20), 0x8067]
            .map(u32::to_le_bytes)
            .concat(),
        // lghi %r2, value; br %r14
        "s390x" => vec![0xa7, 0x29, 0, value, 0x07, 0xfe],
        _ => return None,
    })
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

        // In the first Power ABI, a function pointer points to a descriptor.
        let descriptor = [code.as_ptr(); 3];
        let uses_descriptor = cfg!(all(
            target_arch = "powerpc64",
            target_endian = "big",
            target_env = "gnu"
        ));
        let pointer = if uses_descriptor {
            std::hint::black_box(&descriptor).as_ptr().cast()
        } else {
            code.as_ptr()
        };
        // SAFETY: the page is executable and holds a function of this type.
        let function = unsafe { std::mem::transmute::<*const u8, extern "C" fn() -> u32>(pointer) };
        assert_eq!(function(), u32::from(value));
    }
}
