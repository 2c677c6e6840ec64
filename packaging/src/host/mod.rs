//! This machine: its files, programs, compilers and networks, and what it has to fetch.

pub mod files;
pub mod interrupt;
pub mod matrix;
pub mod namespace;
pub mod process;
pub mod provision;
pub mod toolchain;
pub mod workspace;
