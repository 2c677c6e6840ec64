//! Functions written out as machine code.

/// The machine code of a function that returns `value`.
pub fn returning(value: u8) -> Option<Vec<u8>> {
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

/// # Safety
/// `code` is executable, and is such a function.
pub unsafe fn as_function(code: *const u8) -> extern "C" fn() -> u32 {
    // In the first Power ABI, a function pointer points to a descriptor.
    let uses_descriptor = cfg!(all(
        target_arch = "powerpc64",
        target_endian = "big",
        target_env = "gnu"
    ));
    let pointer = if uses_descriptor {
        Box::leak(Box::new([code; 3])).as_ptr().cast()
    } else {
        code
    };
    // SAFETY: the caller vouches for the code.
    unsafe { std::mem::transmute(pointer) }
}
