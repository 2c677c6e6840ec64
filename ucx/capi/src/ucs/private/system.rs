//! Memory, CPUs and facts about the process.

use std::ffi::{CString, c_char, c_int, c_long, c_uint, c_void};
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;

use libc::cpu_set_t;
use ucx_ucs::process;

use crate::ucs::log::report;
use crate::ucs::text::lossy;

/// The text that `find` gave when it was first asked, or `unknown`.
pub(super) fn remembered<T: Into<Vec<u8>>>(
    cell: &'static OnceLock<CString>,
    find: impl FnOnce() -> Option<T>,
) -> *const c_char {
    let text = || CString::new(find()?).ok();
    cell.get_or_init(|| text().unwrap_or(c"unknown".into()))
        .as_ptr()
}

/// Writes to C's standard output, in order with what the caller has buffered there.
pub(in crate::ucs) fn print(text: &str) {
    let text = CString::new(text).unwrap_or_default();
    // SAFETY: the format takes one string.
    unsafe { libc::printf(c"%s".as_ptr(), text.as_ptr()) };
}

unsafe extern "C" {
    /// Logs a message and ends the process.
    pub fn ucs_fatal_error_format(
        file: *const c_char,
        line: c_uint,
        function: *const c_char,
        format: *const c_char,
        ...
    );
}

/// Like `malloc`. Memory tracking counts it under `name`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_malloc(size: usize, name: *const c_char) -> *mut c_void {
    let block = unsafe { libc::malloc(size) };
    unsafe { crate::ucs_memtrack_allocated(block, size, name) };
    block
}

/// Like `free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_free(ptr: *mut c_void) {
    crate::ucs_memtrack_releasing(ptr);
    unsafe { libc::free(ptr) }
}

/// A number that no other call is likely to return, on any host.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_generate_uuid(seed: u64) -> u64 {
    ucx_ucs::identity::random() ^ seed
}

/// The size of a page.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_get_page_size() -> usize {
    process::page_size()
}

/// The number of CPUs, online or not.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_sys_get_num_cpus() -> c_long {
    // SAFETY: it has no precondition.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }
}

/// Like `sched_getaffinity`, for the process's first thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_sys_getaffinity(cpuset: *mut cpu_set_t) -> c_int {
    unsafe { libc::sched_getaffinity(libc::getpid(), size_of::<cpu_set_t>(), cpuset) }
}

/// Like `sched_setaffinity`, for the process's first thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_sys_setaffinity(cpuset: *mut cpu_set_t) -> c_int {
    unsafe { libc::sched_setaffinity(libc::getpid(), size_of::<cpu_set_t>(), cpuset) }
}

/// The firmware's name for this machine.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_sys_dmi_product_name() -> *const c_char {
    static NAME: OnceLock<CString> = OnceLock::new();
    remembered(&NAME, ucx_ucs::config::product_name)
}

/// The file of this library.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_sys_get_lib_path() -> *const c_char {
    static PATH: OnceLock<CString> = OnceLock::new();
    remembered(&PATH, || {
        Some(process::library_path()?.into_os_string().into_vec())
    })
}

/// Loads nothing. The plug-ins that upstream's tools ask for need its private symbols, and the
/// tools go on without them as where they are not installed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_load_modules(
    framework: *const c_char,
    modules: *const c_char,
    _init_once: *mut c_void,
    _flags: c_uint,
) {
    let (framework, modules) = unsafe { (lossy(framework), lossy(modules)) };
    report!(
        debug,
        "upstream's plug-ins {modules:?} of {framework} are not loaded"
    );
}

/// Does what `ucs_debug_disable_signal` does, for every signal. A JVM needs `SIGSEGV` for itself.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_debug_disable_signals() {
    (1..=libc::SIGRTMAX()).for_each(ucx_ucs::crash::leave_alone);
}
