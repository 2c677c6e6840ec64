//! How memory is copied on this CPU.

use ucx_abi::ucs_arch_global_opts_t;
use ucx_arch::memcpy::Routine;

/// Prints to standard output which routine copies which sizes.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_arch_print_memcpy_limits(_config: *mut ucs_arch_global_opts_t) {
    let routine = |size: usize| Routine::chosen_for(size).map(Routine::name);
    let mut text = String::new();
    for size in (1..40).map(|power| 1 << power) {
        if let Some(name) = routine(size + 1).filter(|&name| Some(name) != routine(size)) {
            let size = ucx_ucs::config::Size::Bytes(size);
            text += &format!("# Using the {name} copy for sizes above {size}\n");
        }
    }
    super::private::system::print(&text);
}
