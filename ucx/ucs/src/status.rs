//! Status codes and their descriptions.

use std::ffi::{CStr, CString};
use std::sync::OnceLock;
use std::{fmt, io};

/// The outcome of an operation that fails with a UCX status.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

macro_rules! errors {
    ($($name:ident = $code:literal, $text:literal;)*) => {
        /// A failure, with the value that `ucs_status_t` gives it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(i8)]
        pub enum Error {
            $(#[doc = concat!($text, ".")] $name = $code,)*
        }

        impl Error {
            /// The error with this code. Success and "in progress" are not errors.
            pub const fn from_code(code: i8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$name),)*
                    _ => None,
                }
            }

            const fn text(self) -> &'static CStr {
                match self {
                    $(Self::$name => const { c_str(concat!($text, "\0")) },)*
                }
            }
        }
    };
}

// Programs match these texts, so they are part of the interface.
errors! {
    NoMessage = -1, "No pending message";
    NoResource = -2, "No resources are available to initiate the operation";
    Io = -3, "Input/output error";
    NoMemory = -4, "Out of memory";
    InvalidParam = -5, "Invalid parameter";
    Unreachable = -6, "Destination is unreachable";
    InvalidAddr = -7, "Address not valid";
    NotImplemented = -8, "Function not implemented";
    MessageTruncated = -9, "Message truncated";
    NoProgress = -10, "No progress";
    BufferTooSmall = -11, "Provided buffer is too small";
    NoElem = -12, "No such element";
    SomeConnectsFailed = -13, "Failed to connect some of the requested endpoints";
    NoDevice = -14, "No such device";
    Busy = -15, "Device is busy";
    Canceled = -16, "Request canceled";
    ShmemSegment = -17, "Shared memory error";
    AlreadyExists = -18, "Element already exists";
    OutOfRange = -19, "Index out of range";
    TimedOut = -20, "Operation timed out";
    ExceedsLimit = -21, "User-defined limit was reached";
    Unsupported = -22, "Unsupported operation";
    Rejected = -23, "Operation rejected by remote peer";
    NotConnected = -24, "Endpoint is not connected";
    ConnectionReset = -25, "Connection reset by remote peer";
    EndpointTimeout = -80, "Endpoint timeout";
}

const fn c_str(terminated: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(terminated.as_bytes()) {
        Ok(text) => text,
        Err(_) => panic!("not a C string"),
    }
}

impl Error {
    /// The value as a `ucs_status_t`.
    pub const fn code(self) -> i8 {
        self as i8
    }

    /// The status that best explains an `errno`.
    pub const fn from_errno(errno: i32) -> Self {
        match errno {
            libc::ENOMEM | libc::ENOBUFS | libc::ENOSPC => Self::NoMemory,
            libc::EMFILE | libc::ENFILE => Self::ExceedsLimit,
            libc::ECONNRESET | libc::ECONNABORTED | libc::EPIPE => Self::ConnectionReset,
            libc::ECONNREFUSED
            | libc::EHOSTUNREACH
            | libc::EHOSTDOWN
            | libc::ENETUNREACH
            | libc::ENETDOWN => Self::Unreachable,
            libc::ETIMEDOUT => Self::EndpointTimeout,
            libc::ENOTCONN => Self::NotConnected,
            libc::EAGAIN => Self::NoResource,
            libc::EINVAL => Self::InvalidParam,
            libc::EFAULT | libc::EADDRNOTAVAIL => Self::InvalidAddr,
            libc::EADDRINUSE | libc::EBUSY => Self::Busy,
            libc::EEXIST => Self::AlreadyExists,
            libc::ENOENT => Self::NoElem,
            libc::ENODEV => Self::NoDevice,
            libc::ECANCELED => Self::Canceled,
            libc::ENOSYS | libc::EOPNOTSUPP | libc::EAFNOSUPPORT => Self::Unsupported,
            _ => Self::Io,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text().to_string_lossy())
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match (error.raw_os_error(), error.kind()) {
            (Some(errno), _) => Self::from_errno(errno),
            (None, io::ErrorKind::OutOfMemory) => Self::NoMemory,
            (None, io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) => {
                Self::ConnectionReset
            }
            (None, io::ErrorKind::TimedOut) => Self::EndpointTimeout,
            (None, io::ErrorKind::InvalidInput) => Self::InvalidParam,
            (None, _) => Self::Io,
        }
    }
}

/// The text of any status code, as `ucs_status_string` returns it.
pub fn describe(code: i8) -> &'static CStr {
    // C callers keep the pointer, so an unknown code's text must live for ever too.
    static UNKNOWN: [OnceLock<CString>; 256] = [const { OnceLock::new() }; 256];

    match (code, Error::from_code(code)) {
        (0, _) => c"Success",
        (1, _) => c"Operation in progress",
        (_, Some(error)) => error.text(),
        (_, None) => UNKNOWN[usize::from(code as u8)]
            .get_or_init(|| CString::new(format!("Unknown error {code}")).unwrap_or_default()),
    }
}

/// The C status that stands for `result`.
#[inline(always)]
pub fn status_of(result: Result) -> i8 {
    result.map_or_else(Error::code, |()| 0)
}

/// Runs the body of a C function that returns a status, so that the body can use `?`.
#[inline(always)]
pub fn status(body: impl FnOnce() -> Result) -> i8 {
    status_of(body())
}

/// The result that a C status stands for. `UCS_INPROGRESS` counts as success.
pub fn result_of(status: i8) -> Result {
    if status >= 0 {
        Ok(())
    } else {
        Err(Error::from_code(status).unwrap_or(Error::Io))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_round_trip() {
        let errors: Vec<_> = (i8::MIN..=i8::MAX)
            .filter_map(|code| Some((code, Error::from_code(code)?)))
            .collect();
        assert_eq!(errors.len(), 26);
        assert!(errors.iter().all(|&(code, error)| error.code() == code));
    }

    #[test]
    fn every_code_has_a_text() {
        assert_eq!(describe(0), c"Success");
        assert_eq!(describe(-9), c"Message truncated");
        assert_eq!(describe(-100), c"Unknown error -100");
        assert_eq!(describe(2), c"Unknown error 2");
        assert_eq!(Error::EndpointTimeout.to_string(), "Endpoint timeout");
    }

    #[test]
    fn system_errors_keep_their_meaning() {
        let status = |errno| Error::from(io::Error::from_raw_os_error(errno));
        assert_eq!(status(libc::EMFILE), Error::ExceedsLimit);
        assert_eq!(status(libc::EPIPE), Error::ConnectionReset);
        assert_eq!(status(libc::ECONNREFUSED), Error::Unreachable);
        assert_eq!(status(libc::EBADF), Error::Io);
    }
}
