//! Selects the one backend of this build. Each provides the same items.

#![allow(unsafe_code)]

#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
#[cfg_attr(not(target_arch = "x86_64"), path = "generic/mod.rs")]
mod selected;

pub use selected::*;
