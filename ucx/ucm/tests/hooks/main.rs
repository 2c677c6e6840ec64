//! The hooks, on this machine's C library. They cannot be removed, so each test has a process of
//! its own.
#![allow(unsafe_code)]

#[macro_use]
mod support;

mod cache;
mod calls;
mod installing;
