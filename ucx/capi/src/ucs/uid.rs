//! Telling hosts apart.

/// A number that is the same in every process of a host until it restarts, and differs elsewhere.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_get_system_id() -> u64 {
    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    let name = boot_id.unwrap_or_else(|_| ucx_ucs::process::host_name());
    // FNV-1a, since every build must agree on the result.
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    name.bytes().fold(0xcbf2_9ce4_8422_2325, mix)
}
