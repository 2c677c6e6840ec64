//! The key-value store of Open MPI's `mpirun` and of `srun --mpi=pmix`, through their `libpmix`.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, ensure};
use ucx_dylib::{Library, functions};

use crate::settings::environment;

const LIBRARY: &[&str] = &["libpmix.so.2"];
const KEY: &CStr = c"ucx.transferbench";
const PMIX_STRING: u16 = 3;
const PMIX_GLOBAL: u8 = 3;

/// `pmix_proc_t`.
#[repr(C)]
struct Process {
    namespace: [c_char; 256],
    rank: u32,
}

/// `pmix_value_t`, as a string. The rest of its union takes two more words.
#[repr(C)]
struct Value {
    kind: u16,
    string: *const c_char,
    rest: [usize; 2],
}

functions! {
    struct Pmix {
        init = c"PMIx_Init": fn(*mut Process, *const c_void, usize) -> c_int;
        put = c"PMIx_Put": fn(u8, *const c_char, *const Value) -> c_int;
        commit = c"PMIx_Commit": fn() -> c_int;
        fence = c"PMIx_Fence": fn(*const Process, usize, *const c_void, usize) -> c_int;
        get = c"PMIx_Get": fn(*const Process, *const c_char, *const c_void, usize, *mut *mut Value) -> c_int;
        finalize = c"PMIx_Finalize": fn(*const c_void, usize) -> c_int;
    }
}

pub fn is_offered() -> bool {
    environment("PMIX_NAMESPACE").is_some() && Library::open(LIBRARY).is_ok()
}

pub fn broadcast(rank: usize, text: &str) -> Result<String> {
    exchange(rank, text).context(
        "cannot find rank 0 through the launcher's PMIx; set TB_MASTER_ADDR to the host of rank 0",
    )
}

fn exchange(rank: usize, text: &str) -> Result<String> {
    let library = Library::open(LIBRARY)?;
    let pmix = Pmix::from(|name| library.symbol(name))?;
    let check = |call: &str, status: c_int| {
        ensure!(status == 0, "PMIx_{call} returned {status}");
        Ok(())
    };
    let (text, mut process) = (
        CString::new(text)?,
        Process {
            namespace: [0; 256],
            rank: 0,
        },
    );
    let (own, mut found) = (
        Value {
            kind: PMIX_STRING,
            string: text.as_ptr(),
            rest: [0; 2],
        },
        null_mut(),
    );
    // SAFETY: these are the calls of the PMIx standard, with its types. What is found is read only
    // after a success, and as a string only if it is one.
    unsafe {
        check("Init", (pmix.init)(&mut process, null(), 0))?;
        if rank == 0 {
            check("Put", (pmix.put)(PMIX_GLOBAL, KEY.as_ptr(), &own))?;
        }
        check("Commit", (pmix.commit)())?;
        check("Fence", (pmix.fence)(null(), 0, null(), 0))?;
        process.rank = 0;
        check(
            "Get",
            (pmix.get)(&process, KEY.as_ptr(), null(), 0, &mut found),
        )?;
        let value = found
            .as_ref()
            .filter(|value| value.kind == PMIX_STRING && !value.string.is_null());
        let text = CStr::from_ptr(value.context("PMIx_Get found no string")?.string)
            .to_str()?
            .to_owned();
        // Rank 0's value must be there until every rank has fetched it.
        check("Fence", (pmix.fence)(null(), 0, null(), 0))?;
        check("Finalize", (pmix.finalize)(null(), 0))?;
        Ok(text)
    }
}
