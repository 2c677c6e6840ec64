//! What packed addresses and keys have in common. They reach us through the application, with no
//! length, so they carry their own and a checksum.

use crate::codec::Field;

/// The bytes of a packed length.
pub const LENGTH_LEN: usize = 3;
/// The bytes of the checksum.
pub const CHECKSUM_LEN: usize = 4;

/// Appends a section: its type, its length and `contents`, which have at most 255 bytes.
pub fn push_raw_section(bytes: &mut Vec<u8>, kind: u8, contents: &[u8]) {
    bytes.extend([kind, contents.len() as u8].iter().chain(contents));
}

/// Appends a section with `contents`, if there are any.
pub fn push_section(bytes: &mut Vec<u8>, kind: u8, contents: Option<impl Field>) {
    if let Some(contents) = contents {
        push_raw_section(bytes, kind, &contents.to_bytes());
    }
}

/// Takes a section off the front: its type and its contents.
pub fn pop_section<'a>(bytes: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let [kind, len] = Field::take(bytes)?;
    let contents;
    (contents, *bytes) = bytes.split_at_checked(len.into())?;
    Some((kind, contents))
}

/// Fills in the length, for which `bytes` has room at `length_at`, and appends the checksum.
pub fn seal(bytes: &mut Vec<u8>, length_at: usize) {
    let [low, high] = ((bytes.len() + CHECKSUM_LEN) as u16).to_le_bytes();
    bytes[length_at..][..LENGTH_LEN].copy_from_slice(&[!(low ^ high), low, high]);
    bytes.extend(checksum(bytes));
}

/// Reads the length. It has its own guard, since it is trusted before the checksum can be found.
pub fn length([guard, low, high]: [u8; LENGTH_LEN]) -> Option<usize> {
    (guard == !(low ^ high)).then(|| u16::from_le_bytes([low, high]).into())
}

/// The bytes before the checksum, if it is theirs.
pub fn verified(bytes: &[u8]) -> Option<&[u8]> {
    let (body, sum) = bytes.split_last_chunk()?;
    (checksum(body) == *sum).then_some(body)
}

/// 32-bit FNV-1a.
fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_LEN] {
    let step = |hash: u32, &byte: &u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    bytes.iter().fold(0x811c_9dc5, step).to_le_bytes()
}
