//! The module for NVIDIA's GPUs, over the driver API of CUDA 12 and 13.

#![cfg(feature = "cuda")]

mod calls;
mod driver;

static TABLE: ucx_module::Accelerator = ucx_gpu::table::<driver::Cuda>();

ucx_module::export!(start: || Ok(()), accelerator: Some(&TABLE), transport: None);
