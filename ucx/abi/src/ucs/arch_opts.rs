//! Options that depend on the CPU.

opaque! {
    /// What a `ucs_arch_global_opts_t` is.
    struct ucs_arch_global_opts;
}

/// Such options. This library has none: it chooses its copies by the CPU's features and caches.
pub type ucs_arch_global_opts_t = ucs_arch_global_opts;
