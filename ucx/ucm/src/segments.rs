//! The sizes of System V segments, which `shmat` and `shmdt` are not told. Nothing here allocates.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;

use crate::errno;

/// The size of a segment, or zero if there is none that this process may read.
pub fn size_of(id: c_int) -> usize {
    let mut status = MaybeUninit::<libc::shmid_ds>::zeroed();
    // SAFETY: all zeroes are a valid status, and the call only fills it in.
    errno::preserved(|| unsafe {
        libc::shmctl(id, libc::IPC_STAT, status.as_mut_ptr());
        status.assume_init().shm_segsz
    })
}

/// How far the segment that is attached at `address` extends, if there is one. Without `/proc`,
/// all that follows might be part of it.
pub fn size_at(address: usize) -> Option<usize> {
    errno::preserved(|| File::open("/proc/self/maps").and_then(|maps| end_in(maps, address)))
        .unwrap_or(Some(isize::MAX as usize))
        .map(|end| end.saturating_sub(address))
}

/// `mprotect` and `munmap` can cut a segment into several mappings, so this finds the last.
fn end_in(mut maps: impl Read, address: usize) -> io::Result<Option<usize>> {
    // The start of a line is enough to recognise a segment.
    let (mut chunk, mut line, mut len) = ([0; 1024], [0; 128], 0);
    let mut end = None;
    loop {
        let filled = match maps.read(&mut chunk) {
            Ok(0) => return Ok(end),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            other => other?,
        };
        for &byte in &chunk[..filled] {
            if byte == b'\n' {
                end = end_of_part(&line[..len], address).or(end);
                len = 0;
            } else if len < line.len() {
                line[len] = byte;
                len += 1;
            }
        }
    }
}

fn end_of_part(line: &[u8], address: usize) -> Option<usize> {
    let hex = |digits| usize::from_str_radix(digits, 16).ok();
    let mut fields = std::str::from_utf8(line).ok()?.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let (offset, path) = (fields.nth(1)?, fields.nth(2)?);
    let is_part = path.starts_with("/SYSV") && hex(start)?.checked_sub(hex(offset)?)? == address;
    hex(end).filter(|_| is_part)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_ends_with_its_last_part() {
        let long_name = "x".repeat(3000);
        let maps = format!(
            "1000-2000 r--p 00000000 08:01 7 /{long_name}\n\
             4000-5000 rw-s 00000000 00:01 9    /SYSV00000000 (deleted)\n\
             6000-8000 r--s 00002000 00:01 9    /SYSV00000000 (deleted)\n\
             8000-9000 rw-s 00000000 00:01 10   /SYSV00000000 (deleted)\n\
             9000-a000 rw-p 00000000 00:00 0\n"
        );
        let end = |address| end_in(maps.as_bytes(), address).unwrap();
        assert_eq!([0x4000, 0x8000].map(end), [Some(0x8000), Some(0x9000)]);
        assert_eq!([0x1000, 0x6000, 0x9000].map(end), [None; 3]);
    }
}
