//! Everything that depends on the CPU architecture.
