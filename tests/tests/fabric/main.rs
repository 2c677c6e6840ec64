//! The `ib` module on the simulated fabric of `tests/fabric`, with the hardware of real clusters.

mod addressing;
mod conformance;
mod events;
mod failover;
mod gpu;
mod job;
mod kit;
mod mpi;
mod ports;
mod queues;
mod uct;
