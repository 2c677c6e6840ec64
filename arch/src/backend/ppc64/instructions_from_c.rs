//! The functions of `instructions.rs`, as calls into `instructions.c`.

// SAFETY: the signatures match the C file, and each is safe for the reason in `instructions.rs`.
unsafe extern "C" {
    #[link_name = "ucx_arch_sync"]
    pub safe fn sync();
    #[link_name = "ucx_arch_isync"]
    pub safe fn isync();
    #[link_name = "ucx_arch_spin_hint"]
    pub safe fn spin_hint();
    #[link_name = "ucx_arch_prefetch"]
    pub safe fn prefetch(ptr: *const u8);
    #[link_name = "ucx_arch_prefetch_write"]
    pub safe fn prefetch_write(ptr: *const u8);
    #[link_name = "ucx_arch_store_data_block"]
    pub safe fn store_data_block(byte: &u8);
    #[link_name = "ucx_arch_invalidate_instruction_block"]
    pub safe fn invalidate_instruction_block(byte: &u8);
    #[link_name = "ucx_arch_time_base"]
    pub safe fn time_base() -> u64;
    #[link_name = "ucx_arch_processor_version"]
    pub safe fn processor_version() -> u64;
}
