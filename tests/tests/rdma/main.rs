//! The `ib` and `rdmacm` modules on the kernel's Soft-RoCE, in an emulated guest. Each test shows, from the
//! library's log and the devices' counters, that verbs carried its payload.

mod conformance;
mod delivery;
mod dmabuf;
mod guest;
mod mpi;
mod rdmacm;
mod tools;
mod transferbench;
mod yama;
