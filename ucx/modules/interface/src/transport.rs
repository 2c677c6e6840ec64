//! The table of a module that reaches peers.

use crate::Head;

/// A way of reaching peers.
#[repr(C)]
pub struct Transport {
    /// The table's size and version.
    pub head: Head,
}
