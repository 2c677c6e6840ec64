//! What the cross-crate tests share: an installed tree, a C compiler, a way to run programs
//! that may hang or need an emulator, and private networks. `docs/testing.md` lists the
//! `UCXRS_TEST_*` variables that steer them.
//!
//! Everything here panics on failure, with what a person needs to repeat the step.

mod compile;
mod conformance;
pub mod gpu;
mod netpipe;
mod network;
mod process;
mod settings;
mod traffic;
mod tree;

pub use compile::{CProgram, c_compiler};
pub use conformance::{Conformance, Outcome};
pub use netpipe::netpipe_sizes;
pub use network::Namespace;
pub use process::{Finished, Run, Running, can_run, has_program, target_command};
pub use settings::{directory_or_skip, emulated, long, short, skip};
pub use traffic::{Traffic, verified_bytes};
pub use tree::{Library, files_under, prefix, repository, scratch, xtask};
