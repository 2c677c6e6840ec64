//! The GPU modules, on a fake driver and on the vendors' libraries without a GPU.

mod conformance;
mod kernels;
mod loading;
mod tools;
mod transferbench;
mod uct;
