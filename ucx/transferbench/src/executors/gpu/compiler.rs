//! NVRTC and hipRTC, which compile the kernels for the GPU at hand.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int};

use anyhow::{Context, Result, bail, ensure};
use ucx_dylib::{Library, functions};

use super::driver::Handle;
use crate::job::KernelShape;

const SOURCE: &str = include_str!("kernels.cu");

const NVRTC: &[&str] = &[
    "libnvrtc.so",
    "libnvrtc.so.13",
    "libnvrtc.so.12",
    "libnvrtc.so.11.2",
    "/usr/local/cuda/lib64/libnvrtc.so",
];
const HIPRTC: &[&str] = &[
    "libhiprtc.so",
    "libhiprtc.so.7",
    "libhiprtc.so.6",
    "libhiprtc.so.5",
    "/opt/rocm/lib/libhiprtc.so",
];

functions! {
    struct Calls {
        create = c"nvrtcCreateProgram" | c"hiprtcCreateProgram": fn(*mut Handle, *const c_char, *const c_char, c_int, usize, usize) -> c_int;
        compile = c"nvrtcCompileProgram" | c"hiprtcCompileProgram": fn(Handle, c_int, *const *const c_char) -> c_int;
        log_size = c"nvrtcGetProgramLogSize" | c"hiprtcGetProgramLogSize": fn(Handle, *mut usize) -> c_int;
        log = c"nvrtcGetProgramLog" | c"hiprtcGetProgramLog": fn(Handle, *mut u8) -> c_int;
        code_size = c"nvrtcGetCUBINSize" | c"hiprtcGetCodeSize": fn(Handle, *mut usize) -> c_int;
        code = c"nvrtcGetCUBIN" | c"hiprtcGetCode": fn(Handle, *mut u8) -> c_int;
        destroy = c"nvrtcDestroyProgram" | c"hiprtcDestroyProgram": fn(*mut Handle) -> c_int;
    }
}

functions! {
    struct Nvrtc {
        version = c"nvrtcVersion": fn(*mut c_int, *mut c_int) -> c_int;
    }
}

fn advice(name: &str) -> String {
    format!("kernels need {name}; install it, or add its directory to LD_LIBRARY_PATH")
}

pub struct Compiler(Calls);

impl Compiler {
    pub fn for_amd() -> Result<Self> {
        let calls = Library::open(HIPRTC).and_then(|it| Calls::from(|name| it.symbol(name)));
        calls.map(Self).with_context(|| advice("hipRTC"))
    }

    /// A driver cannot load what a later major version of CUDA than its own has compiled.
    pub fn for_nvidia(driver_major: c_int) -> Result<Self> {
        for library in NVRTC.iter().filter_map(|file| Library::open(&[file]).ok()) {
            let (find, mut major) = (|name: &CStr| library.symbol(name), 0);
            // SAFETY: the call writes two numbers.
            if unsafe { (Nvrtc::from(find)?.version)(&mut major, &mut 0) } == 0
                && major <= driver_major
            {
                return Ok(Self(Calls::from(find)?));
            }
        }
        bail!(advice(&format!(
            "NVRTC, of CUDA {driver_major} like the driver"
        )))
    }

    /// NVRTC needs the compute `capability`, such as 90. hipRTC goes by the current device.
    pub fn compile(&self, shape: KernelShape, capability: Option<usize>) -> Result<Vec<u8>> {
        let KernelShape {
            threads,
            unroll,
            word_size,
            temporal,
        } = shape;
        let defines = [
            ("THREADS", threads),
            ("UNROLL", unroll),
            ("WORD", word_size),
            ("TEMPORAL", temporal),
        ];
        let target = capability.map(|capability| format!("--gpu-architecture=sm_{capability}"));
        let options = defines
            .iter()
            .map(|(name, value)| format!("-D{name}={value}"))
            .chain(target);
        let options = options.map(CString::new).collect::<Result<Vec<_>, _>>()?;
        let options = Vec::from_iter(options.iter().map(|option| option.as_ptr()));

        let (Self(calls), source, mut program) = (self, CString::new(SOURCE)?, 0);
        // SAFETY: the program exists until it is destroyed, and each output has the size it asks for.
        let (code, mut output) = unsafe {
            let created = (calls.create)(
                &mut program,
                source.as_ptr(),
                c"kernels.cu".as_ptr(),
                0,
                0,
                0,
            );
            ensure!(created == 0, "cannot start the compiler: error {created}");
            let code = (calls.compile)(program, options.len() as c_int, options.as_ptr());
            let ((size_of, fetch), mut size) = (
                if code == 0 {
                    (calls.code_size, calls.code)
                } else {
                    (calls.log_size, calls.log)
                },
                0,
            );
            size_of(program, &mut size);
            let mut output = vec![0; size + 1];
            fetch(program, output.as_mut_ptr());
            (calls.destroy)(&mut program);
            (code, output)
        };
        if code != 0 {
            output.retain(|&byte| byte != 0);
        }
        ensure!(
            code == 0,
            "cannot compile the kernels (error {code}): {}",
            String::from_utf8_lossy(&output)
        );
        Ok(output)
    }
}
