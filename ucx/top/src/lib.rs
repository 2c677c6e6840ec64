//! Finding the processes of this host that use the library, and showing what they report.

pub mod html;
pub mod listing;
pub mod live;
mod mpi;
pub mod probe;
mod process;
pub mod prometheus;
pub mod snapshot;
pub mod text;
pub mod why;

pub use self::process::Process;

#[cfg(test)]
mod tests;
