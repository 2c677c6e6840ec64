//! The module for InfiniBand and RoCE: the transports `rc_verbs` and `ud_verbs`.
//!
//! The public modules do no I/O, and are built and tested everywhere. `docs/rdma.md` explains the
//! design.

pub mod addressing;
pub mod pending;
pub mod ud_window;
pub mod wire;

#[cfg(feature = "ib")]
mod async_thread;
#[cfg(feature = "ib")]
mod domain;
#[cfg(feature = "ib")]
mod table;
#[cfg(feature = "ib")]
mod verbs;
#[cfg(feature = "ib")]
mod worker;

#[cfg(feature = "ib")]
ucx_module::export!(start: verbs::start, accelerator: None, transport: Some(&table::TABLE));
