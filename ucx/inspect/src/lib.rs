//! What a running process reports of itself, and how it is asked.
//!
//! `ucx_top`, `ucx_vfs` and the statistics are all views of one [`Report`].

pub mod channel;
mod report;
pub mod tree;

pub use self::report::*;
