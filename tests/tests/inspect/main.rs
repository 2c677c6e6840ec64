//! Seeing into running jobs: `ucx_top`, `ucx_vfs`, statistics, profiles and the dissector.

mod dissector;
mod job;
mod mpi;
mod reports;
mod top;
mod vfs;
