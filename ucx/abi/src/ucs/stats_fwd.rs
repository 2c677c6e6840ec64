//! The type of upstream's statistics.

opaque! {
    /// The structure behind `ucs_stats_node_t`.
    struct ucs_stats_node;
}

/// A place in a tree of statistics.
pub type ucs_stats_node_t = ucs_stats_node;
