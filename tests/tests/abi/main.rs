//! The C interface: the installed headers against the compiler, upstream's headers, the Rust
//! types and the libraries.
//!
//! The compiler itself describes the headers, in the debugging information of a probe. Nothing
//! but `macros.c` is run, so all this works for any target that has a C compiler.

mod dwarf;
mod exports;
mod interface;
mod rust_layout;
mod settings;
mod standalone;
mod upstream;
