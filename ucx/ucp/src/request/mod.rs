//! Requests: how the application learns that an operation has ended.
//!
//! The application's pointer comes right after a small header, in a pool slot or in storage of
//! its own. The header holds the outcome and the callback, and nothing else: the state of the
//! operation lives in the engine, which refers to the request by a [`Completion`].

mod callback;
mod handle;
mod lock;
mod pool;

use ucx_abi::ucp_tag_recv_info_t;
use ucx_ucs::Result;

pub use self::callback::Callback;
pub(crate) use self::handle::{Completion, Finished, Starting};
pub use self::handle::{Request, Storage};
pub use self::lock::{Held, Lock};
pub(crate) use self::pool::Pool;
pub use self::pool::RequestLayout;

/// Whether an operation may end within the call that starts it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Immediate {
    /// If it does, no request is returned and no callback runs.
    #[default]
    Allowed,
    /// A request is returned and the callback runs, perhaps before the call returns.
    Hidden,
    /// If it cannot, it is not started.
    Required,
}

/// How the caller wants to hear of an operation's end.
#[derive(Clone, Copy, Debug, Default)]
pub struct Notify {
    /// What to call.
    pub callback: Callback,
    /// The caller's own storage for the request.
    pub storage: Option<Storage>,
    /// What happens if it ends at once.
    pub immediate: Immediate,
}

impl Notify {
    /// Whether even an operation that ends at once has a request.
    #[inline(always)]
    pub(crate) fn needs_request(&self) -> bool {
        self.immediate == Immediate::Hidden || self.storage.is_some()
    }
}

/// What starting an operation led to.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub enum Outcome {
    /// It has ended. For a receive, the second part says what was matched.
    Ended(Result, ucp_tag_recv_info_t),
    /// The request tells.
    Pending(Request),
}

impl Outcome {
    #[inline(always)]
    pub(crate) fn ended(result: Result) -> Self {
        Self::Ended(
            result,
            ucp_tag_recv_info_t {
                sender_tag: 0,
                length: 0,
            },
        )
    }
}
