//! The options that a program sets in code.

use ucx_abi::{UCM_MMAP_HOOK_BISTRO, UCM_MMAP_HOOK_RELOC, UCS_LOG_LEVEL_WARN, ucm_global_config_t};
use ucx_ucs::config::HookMode;

/// The options of this process. They do not show the settings, but override them once they ask for
/// another mode than the default. Change them only while no other thread uses this library.
#[unsafe(no_mangle)]
pub static mut ucm_global_opts: ucm_global_config_t = ucm_global_config_t {
    log_level: UCS_LOG_LEVEL_WARN,
    enable_events: 1,
    mmap_hook_mode: UCM_MMAP_HOOK_BISTRO,
    enable_malloc_hooks: 0,
    enable_malloc_reloc: 0,
    cuda_hook_modes: 0,
    enable_dynamic_mmap_thresh: 0,
    alloc_alignment: 16,
    dlopen_process_rpath: 0,
    module_unload_prevent_mode: 0,
    bistro_force_far_jump: 0,
    bistro_grace_duration: 0.0,
};

/// Copies `ucm_opts` to `ucm_global_opts`, and has them override `UCX_MEM_EVENTS` and
/// `UCX_MEM_MMAP_HOOK_MODE`. Hooks that are installed already stay.
///
/// # Safety
/// `ucm_opts` is null or valid, and no other thread is using this library.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucm_set_global_opts(ucm_opts: *const ucm_global_config_t) {
    if let Some(options) = unsafe { ucm_opts.as_ref() }.copied() {
        // SAFETY: the caller keeps other threads away.
        unsafe { ucm_global_opts = options };
        ucx_ucm::choose_mode(mode_of(&options));
    }
}

/// Acts on what the program has written to the variable itself.
pub(super) fn notice_changes() {
    // SAFETY: the program writes it only while no other thread uses this library.
    let options = unsafe { ucm_global_opts };
    match mode_of(&options) {
        HookMode::Bistro => {}
        changed => ucx_ucm::choose_mode(changed),
    }
}

fn mode_of(options: &ucm_global_config_t) -> HookMode {
    match options.mmap_hook_mode {
        _ if options.enable_events == 0 => HookMode::None,
        UCM_MMAP_HOOK_RELOC => HookMode::Reloc,
        UCM_MMAP_HOOK_BISTRO => HookMode::Bistro,
        _ => HookMode::None,
    }
}
