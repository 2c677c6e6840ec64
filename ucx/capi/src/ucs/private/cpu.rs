//! The CPU, and the clock that upstream's inline functions read.

use std::ffi::{CString, c_char, c_uint};
use std::sync::OnceLock;

use ucx_abi::{UCS_NO, UCS_TRY, UCS_YES, ucs_ternary_auto_value_t};
use ucx_arch::clock;
use ucx_arch::cpu::Identifier;
use ucx_ucs::config::{cpu_model_is, cpu_vendor_is};

use super::system::remembered;

/// Upstream's names, in the order of its numbers from 1.
const VENDORS: &str = "Intel,AMD,Generic ARM,Generic PPC,Fujitsu ARM,Zhaoxin,Generic RV64G,Nvidia";
const MODELS: &str = "IvyBridge,SandyBridge,Nehalem,Westmere,Haswell,Broadwell,Skylake,Icelake,\
    Emerald Rapids,ARM 64-bit,Naples,Rome,Milan,Genoa,Turin,Zhangjiang,Wudaokou,Lujiazui,RV64G,\
    Grace,Vera,FUJITSU-A64FX,FUJITSU-MONAKA";

/// The counters that those functions read. Without one they count `gettimeofday`'s microseconds.
const INLINE_COUNTERS: [&str; 3] = ["TSC", "CNTVCT", "time base"];

fn clients_read_the_counter() -> bool {
    INLINE_COUNTERS.contains(&clock::source())
}

fn number_in(names: &str, is_ours: fn(&str) -> bool) -> c_uint {
    names
        .split(',')
        .position(is_ours)
        .map_or(0, |index| index as c_uint + 1)
}

/// Whether clients are to read the time-stamp counter. While it is `UCS_TRY` they call
/// `ucs_x86_init_tsc_freq` first.
#[unsafe(no_mangle)]
pub static mut ucs_arch_x86_enable_rdtsc: ucs_ternary_auto_value_t = UCS_TRY;

/// Decides `ucs_arch_x86_enable_rdtsc`.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_x86_init_tsc_freq() {
    let choice = if clients_read_the_counter() {
        UCS_YES
    } else {
        UCS_NO
    };
    // SAFETY: it is one aligned word, which C reads without a lock, and every call writes the same.
    unsafe { (&raw mut ucs_arch_x86_enable_rdtsc).write_volatile(choice) }
}

/// The rate of that clock.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_get_cpu_clocks_per_sec() -> f64 {
    if clients_read_the_counter() {
        clock::ticks_per_second() as f64
    } else {
        1e6
    }
}

/// The CPU's vendor as upstream numbers them, or 0.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_arch_get_cpu_vendor() -> c_uint {
    number_in(VENDORS, cpu_vendor_is)
}

/// The CPU's model as upstream numbers them, or 0.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_arch_get_cpu_model() -> c_uint {
    number_in(MODELS, cpu_model_is)
}

/// The name of the CPU's vendor.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_cpu_vendor_name() -> *const c_char {
    static NAME: OnceLock<CString> = OnceLock::new();
    remembered(&NAME, || Identifier::of_this_machine().vendor())
}

/// The name of the CPU's model.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_cpu_model_name() -> *const c_char {
    static NAME: OnceLock<CString> = OnceLock::new();
    remembered(&NAME, || Identifier::of_this_machine().model())
}
