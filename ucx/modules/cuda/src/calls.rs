//! Calling the application's copy of `libcuda`, with the signatures that cudarc has for it.
//!
//! cudarc's own wrappers open whichever `libcuda.so` comes first on the path, which is often the
//! toolkit's stub. They also panic at a missing function, and return a Rust `enum`, which the
//! errors of a later driver do not fit.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::{NonNull, null};
use std::sync::OnceLock;

use cudarc::driver::sys::CUresult;
use ucx_gpu::{Failure, Library, Outcome};

/// The type of one of cudarc's wrappers.
pub(crate) trait Wrapper {
    /// That of the driver's function.
    type Function;
}

macro_rules! wrappers {
    ($(($($argument:ident),*))*) => {$(
        impl<$($argument),*> Wrapper for unsafe fn($($argument),*) -> CUresult {
            type Function = unsafe extern "C" fn($($argument),*) -> u32;
        }
    )*};
}

wrappers!((A)(A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E));

/// The address of a function, once it has been looked for. A process has only one driver.
pub(crate) type Found = OnceLock<Option<usize>>;

/// # Safety
/// The wrapper must be that of the function `name`.
#[inline]
pub(crate) unsafe fn function<W: Wrapper>(
    library: Library,
    (name, _): (&str, W),
    found: &Found,
) -> Option<W::Function> {
    let look_up = || Some(library.symbol(&CString::new(name).ok()?).ok()?.as_ptr() as usize);
    let address = found.get_or_init(look_up).as_ref()?;
    // SAFETY: the address is that of a function of this type.
    Some(unsafe { std::mem::transmute_copy(address) })
}

/// Calls the driver, and gives its number for the result, or nothing if it lacks the function.
/// Every pointer passed is to a local of the type that the function writes, or is what the caller
/// of an `unsafe` method has vouched for.
macro_rules! attempt {
    (@any $argument:expr) => { _ };
    ($library:expr, $name:ident($($argument:expr),*)) => {{
        static FOUND: $crate::calls::Found = $crate::calls::Found::new();
        let wrapper: unsafe fn($($crate::calls::attempt!(@any $argument)),*) -> _ = sys::$name;
        // SAFETY: see above.
        unsafe {
            let found = $crate::calls::function($library, (stringify!($name), wrapper), &FOUND);
            found.map(|function| function($($argument),*))
        }
    }};
}

/// The same, with an [`Outcome`].
macro_rules! call {
    ($cuda:ident.$name:ident($($argument:expr),* $(,)?)) => {{
        let code = $crate::calls::attempt!($cuda.library, $name($($argument),*));
        $crate::calls::outcome($cuda.library, stringify!($name), code)
    }};
}

pub(crate) use {attempt, call};

pub(crate) fn outcome(library: Library, call: &'static str, code: Option<u32>) -> Outcome {
    const STUB_LIBRARY: u32 = CUresult::CUDA_ERROR_STUB_LIBRARY as u32;
    let code = code.ok_or_else(|| Failure::unsupported(call))?;
    let name = match code {
        0 => return Ok(()),
        Failure::NOT_READY => String::new(),
        // That library cannot name its own error.
        STUB_LIBRARY => "CUDA_ERROR_STUB_LIBRARY".to_owned(),
        _ => name_of(library, code).unwrap_or_else(|| "an error".to_owned()),
    };
    Err(Failure { call, code, name })
}

fn name_of(library: Library, code: u32) -> Option<String> {
    type GetErrorName = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
    let (symbol, mut name) = (library.symbol(c"cuGetErrorName").ok()?, null());
    // SAFETY: that is the function's type. It leaves null, or a string that lasts for ever.
    unsafe {
        std::mem::transmute::<NonNull<c_void>, GetErrorName>(symbol)(code, &raw mut name);
        (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into_owned())
    }
}
