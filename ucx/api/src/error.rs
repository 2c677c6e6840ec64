//! What can go wrong.

use std::fmt;

use ucx_ucp::AddressError;
use ucx_ucs::config::ConfigError;

use crate::Status;

/// The outcome of a call that holds no buffer.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Why a call or an operation failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting or a `ucx.conf` was refused.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The bytes are no worker's address.
    #[error("cannot use this worker address: {0}")]
    Address(#[from] AddressError),
    /// The message did not fit. The buffer holds its start, and the rest is lost.
    #[error("a message of {len} bytes did not fit; receive it into a larger buffer")]
    Truncated {
        /// The length of the whole message.
        len: usize,
    },
    /// An access would leave the mapped memory.
    #[error("{len} bytes at offset {offset} lie outside mapped memory of {size} bytes")]
    OutOfBounds {
        /// Where it starts.
        offset: usize,
        /// How long it is.
        len: usize,
        /// The size of the memory.
        size: usize,
    },
    /// A word's address is not a multiple of its size.
    #[error("offset {offset} is not aligned for a word of {width} bytes")]
    Misaligned {
        /// Where the word starts.
        offset: usize,
        /// Its size.
        width: usize,
    },
    /// The worker cannot sleep.
    #[error("waiting for events needs a context that was built with `wakeup(true)`")]
    NoWakeup,
    /// Anything else, as the C API reports it. The log may say more.
    #[error(transparent)]
    Status(#[from] Status),
}

/// A failed operation, which gives its buffer back. `?` turns it into an [`Error`].
pub struct Failed<B> {
    /// Why it failed.
    pub error: Error,
    /// The buffer, which is no longer in use.
    pub buffer: B,
}

impl<B> From<Failed<B>> for Error {
    fn from(failed: Failed<B>) -> Self {
        failed.error
    }
}

impl<B> fmt::Debug for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<B> fmt::Display for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<B> std::error::Error for Failed<B> {}
