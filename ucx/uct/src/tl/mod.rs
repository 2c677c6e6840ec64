//! The transports. Each implements [`Transport`](crate::transport::Transport).

pub(crate) mod hello;
pub mod rdma;
pub(crate) mod self_;
pub(crate) mod shm;
pub(crate) mod tcp;
