//! The connection manager for RDMA. `docs/rdma-design.md` explains the design.

mod conn;
mod messages;
mod table;

ucx_module::export!(start: ucx_verbs::cm::load, accelerator: None, transport: None, cm: Some(table::TABLE.erased()));
