//! Software RMA: puts, gets and atomics as messages, which the owner of the memory carries out.
//!
//! A link keeps the order, so replies need no ids. Nothing here does I/O: the [`Origin`] says when
//! a request may leave, and the [`Responder`] says what to reply.

#![forbid(unsafe_code)]

mod origin;
mod responder;

use ucx_ucs::{Result, messages};

pub use self::origin::Origin;
pub(crate) use self::origin::{WINDOW, reply_cost};
pub use self::responder::{PutBody, Responder, Response};
use super::{Atomic, Target};

messages! {
    /// A request or a reply. Where there is a `len`, that much data follows, except in a get.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[allow(missing_docs)]
    pub enum RmaMsg {
        /// It has no reply.
        Put { target: Target, len: usize } = 1,
        /// Its reply is `Data`, or a `Reply` with the error.
        Get { target: Target, len: usize } = 2,
        /// An atomic operation with no reply.
        Post { target: Target, atomic: Atomic } = 3,
        /// An atomic operation whose `Reply` has the old word.
        Fetch { target: Target, atomic: Atomic } = 4,
        /// Its `Reply` has the first refusal of a put or a post since the last flush.
        Flush {} = 5,
        Reply { result: Result, word: u64 } = 6,
        Data { len: usize } = 7,
    }
}

impl RmaMsg {
    /// Whether it answers the oldest request that has a reply.
    pub fn is_reply(&self) -> bool {
        matches!(self, Self::Reply { .. } | Self::Data { .. })
    }
}
