//! Profiling a client's own code.

use std::ffi::{c_char, c_int, c_uint};
use std::ptr::null;

use ucx_abi::*;
use ucx_ucs::config::ProfileMode;
use ucx_ucs::profile::{Kind, OWN, Place, Profiler};

use super::text::{bytes, lossy};
use crate::convert::{required, store};
use crate::result::status;

/// The name of each bit of a mode, and a null pointer.
#[unsafe(no_mangle)]
pub static mut ucs_profile_mode_names: [*const c_char; 3] =
    [c"accum".as_ptr(), c"log".as_ptr(), null()];

/// The library's own profiler, which `UCX_PROFILE_MODE` starts.
#[unsafe(no_mangle)]
pub static mut ucs_profile_default_ctx: *mut ucs_profile_context_t =
    (&raw const OWN).cast_mut().cast();

/// # Safety
/// `ctx` must be null, the default profiler, or one that has not been cleaned up.
unsafe fn profiler<'a>(ctx: *mut ucs_profile_context_t) -> Option<&'a Profiler> {
    ucx_ucs::log::init();
    unsafe { ctx.cast::<Profiler>().as_ref() }
}

/// Makes a profiler. `profile_mode` has a bit for each `UCS_PROFILE_MODE_*`, and with none it records
/// nothing. `file_name` may have the marks of `UCX_LOG_FILE`, and `max_file_size` bounds the log.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_profile_init(
    profile_mode: c_uint,
    file_name: *const c_char,
    max_file_size: usize,
    ctx_p: *mut *mut ucs_profile_context_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(ctx_p)?;
        let profiler = Box::<Profiler>::default();
        profiler.start(ProfileMode(profile_mode), &lossy(file_name), max_file_size);
        store(ctx_p, Box::into_raw(profiler).cast());
        Ok(())
    })
}

/// Writes all that a profiler has so far, in place of its earlier file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_profile_dump(ctx: *mut ucs_profile_context_t) {
    unsafe { profiler(ctx) }.inspect(|it| it.write_file());
}

/// Writes a profiler's file, and frees it unless it is the library's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_profile_cleanup(ctx: *mut ucs_profile_context_t) {
    unsafe { ucs_profile_dump(ctx) };
    if !ctx.is_null() && !std::ptr::eq(ctx.cast(), &OWN) {
        drop(unsafe { Box::from_raw(ctx.cast::<Profiler>()) });
    }
}

/// Records an event. The texts must be constants. If the profiler is off, it sets `*loc_id_p` to
/// `UCS_PROFILE_LOC_ID_DISABLED`, so that the macros do not call again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_profile_record(
    ctx: *mut ucs_profile_context_t,
    kind: ucs_profile_type_t,
    name: *const c_char,
    param32: u32,
    param64: u64,
    file: *const c_char,
    line: c_int,
    function: *const c_char,
    loc_id_p: *mut ucs_profile_loc_id_t,
) {
    unsafe {
        let Some((profiler, kind)) = profiler(ctx)
            .filter(|it| it.is_on())
            .zip(Kind::of(kind as usize))
        else {
            return store(loc_id_p, 0);
        };
        let [name, file, function] = [name, file, function].map(|text| bytes(text));
        let line = line as u32;
        profiler.record(
            Place {
                kind,
                name,
                file,
                function,
                line,
            },
            param32,
            param64,
        );
    }
}
