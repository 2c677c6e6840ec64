//! The module through which listeners and clients meet over RDMA. `docs/rdma.md` explains the
//! design.
#![cfg(feature = "rdmacm")]

mod id;
mod line;
mod queues;
mod table;

ucx_module::export!(start: id::start, accelerator: None, transport: None, manager: Some(&table::TABLE));
