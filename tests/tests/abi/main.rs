//! The C interface: the installed headers against the compiler, upstream's headers, the Rust
//! types and the libraries.
//!
//! `bindgen` describes both sets of headers. It is the distribution's program rather than a crate
//! of this workspace, so no build of the library needs it.

mod bindings;
mod clients;
mod exports;
mod interface;
mod layering;
mod left_out;
mod rust_layout;
mod settings;
mod standalone;
mod upstream;
mod upstream_tools;
mod utilities;
