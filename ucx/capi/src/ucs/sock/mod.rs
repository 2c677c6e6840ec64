//! Sockets, their addresses, and network interfaces.

mod address;
mod interface;
mod socket;
mod transfer;

use std::ffi::c_int;
use std::fmt::Arguments;

use ucx_ucs::{Error, Result};

pub use self::address::*;
pub use self::interface::*;
pub use self::socket::*;
pub use self::transfer::*;
use super::log::report;

/// The result of a system call, which was to do `what`. A failure is logged.
pub(super) fn checked(result: c_int, what: Arguments<'_>) -> Result<c_int> {
    if result >= 0 {
        return Ok(result);
    }
    let error = std::io::Error::last_os_error();
    report!(error, "cannot {what}: {error}");
    Err(Error::Io)
}

fn errno() -> c_int {
    std::io::Error::last_os_error().raw_os_error().unwrap_or(0)
}
