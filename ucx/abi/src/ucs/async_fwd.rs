//! Contexts for asynchronous events.

opaque! {
    /// The structure behind `ucs_async_context_t`.
    struct ucs_async_context;
}

/// What UCT workers are created with. This library runs no callback outside progress calls.
pub type ucs_async_context_t = ucs_async_context;
