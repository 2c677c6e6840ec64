//! Printing to a C stream.

use std::io;

use libc::FILE;
use ucx_ucs::{Error, Result};

/// Collects what `print` writes, and writes it to `stream` in one piece.
///
/// # Safety
/// `stream` must be null or open for writing.
pub(crate) unsafe fn print_to<T>(
    stream: *mut FILE,
    print: impl FnOnce(&mut dyn io::Write) -> T,
) -> Result {
    if stream.is_null() {
        return Err(Error::InvalidParam);
    }
    let mut text = Vec::new();
    print(&mut text);
    unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), stream) };
    Ok(())
}
