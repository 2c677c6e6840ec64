//! The module through which listeners and clients meet over RDMA. `docs/rdma.md` explains the
//! design.
#![cfg(feature = "rdmacm")]

mod conn;
mod id;
mod queues;
mod table;

ucx_module::export!(start: id::start, accelerator: None, transport: None, cm: Some(&table::TABLE));
