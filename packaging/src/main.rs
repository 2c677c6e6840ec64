//! Builds, tests, measures and packages ucx-rs.

fn main() {}
