//! The module for AMD's GPUs, over the HIP runtime of ROCm 5 and later.

#![cfg(feature = "rocm")]

mod driver;
mod hip;
mod hsa;

static TABLE: ucx_module::Accelerator = ucx_gpu::table::<driver::Rocm>();

ucx_module::export!(start: || Ok(()), accelerator: Some(&TABLE), transport: None);
