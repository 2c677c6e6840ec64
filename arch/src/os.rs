//! The little that this crate asks of Linux, without the standard library.

#![allow(unsafe_code)]

use core::ffi::CStr;
use core::fmt::{self, Write};
use core::mem::MaybeUninit;

pub const NANOS_PER_SECOND: u64 = 1_000_000_000;

pub fn monotonic_nanos() -> u64 {
    let mut now = MaybeUninit::<libc::timespec>::zeroed();
    // SAFETY: the pointer is valid for a `timespec`, and all zeroes are one too.
    let now = unsafe {
        libc::clock_gettime(libc::CLOCK_MONOTONIC, now.as_mut_ptr());
        now.assume_init()
    };
    now.tv_sec as u64 * NANOS_PER_SECOND + now.tv_nsec as u64
}

/// An entry of the auxiliary vector, such as `AT_HWCAP`; zero if there is none.
#[cfg(not(any(backend = "x86_64", backend = "generic")))]
pub fn auxiliary_value(key: libc::c_ulong) -> u64 {
    // SAFETY: any key is allowed.
    unsafe { libc::getauxval(key) }
}

/// The start of a file in `/sys` or `/proc`, as much as fits in `buffer`, trimmed.
pub fn read_text<'a>(path: fmt::Arguments<'_>, buffer: &'a mut [u8]) -> Option<&'a str> {
    let mut name = PathBuffer {
        bytes: [0; 512],
        len: 0,
    };
    write!(name, "{path}\0").ok()?;
    let name = CStr::from_bytes_with_nul(&name.bytes[..name.len]).ok()?;
    // SAFETY: the name is terminated, the buffer has the stated size, and the descriptor is ours.
    let len = unsafe {
        let fd = libc::open(name.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        if fd < 0 {
            return None;
        }
        let len = libc::read(fd, buffer.as_mut_ptr().cast(), buffer.len());
        libc::close(fd);
        len
    };
    let text = core::str::from_utf8(&buffer[..usize::try_from(len).ok()?]).ok()?;
    Some(text.trim())
}

struct PathBuffer {
    bytes: [u8; 512],
    len: usize,
}

impl Write for PathBuffer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let end = self.len + text.len();
        let room = self.bytes.get_mut(self.len..end).ok_or(fmt::Error)?;
        room.copy_from_slice(text.as_bytes());
        self.len = end;
        Ok(())
    }
}
