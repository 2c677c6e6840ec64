//! Checksums.

use std::ffi::{c_char, c_void};

use super::text::{bytes, data};

/// What each byte adds to a checksum that takes the lowest bit first.
const fn table(polynomial: u32) -> [u32; 256] {
    let (mut table, mut byte) = ([0; 256], 0);
    while byte < table.len() {
        let (mut sum, mut bit) = (byte as u32, 0);
        while bit < 8 {
            (sum, bit) = ((sum >> 1) ^ ((sum & 1) * polynomial), bit + 1);
        }
        (table[byte], byte) = (sum, byte + 1);
    }
    table
}

fn extend(table: &[u32; 256], sum: u32, data: &[u8]) -> u32 {
    let step = |sum: u32, &byte: &u8| (sum >> 8) ^ table[usize::from(sum as u8 ^ byte)];
    data.iter().fold(sum, step)
}

fn x25(data: &[u8]) -> u16 {
    !extend(&const { table(0x8408) }, 0xffff, data) as u16
}

/// The CRC-16 of X.25.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_crc16(buffer: *const c_void, size: usize) -> u16 {
    x25(unsafe { data(buffer, size) })
}

/// The same of a string, without its terminator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_crc16_string(s: *const c_char) -> u16 {
    x25(unsafe { bytes(s) })
}

/// The CRC-32 of zlib and Ethernet. `prev_crc` is that of the data before, or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_crc32(prev_crc: u32, buffer: *const c_void, size: usize) -> u32 {
    !extend(&const { table(0xedb8_8320) }, !prev_crc, unsafe {
        data(buffer, size)
    })
}
