//! Processes for single tests, a handler that keeps what it is told, and some memory.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ops::Range;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, ptr};

use ucx_abi::{UCM_EVENT_VM_MAPPED, UCM_EVENT_VM_UNMAPPED, ucm_event_t};
use ucx_ucm::{Events, Handler};
pub use ucx_ucs::process::page_size;

pub const MAPPED: Events = UCM_EVENT_VM_MAPPED;
pub const UNMAPPED: Events = UCM_EVENT_VM_UNMAPPED;
pub const EVERY_EVENT: Events = 0xff | MAPPED | UNMAPPED;
pub const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
pub const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// Defines a test for each of the hook modes, which runs the function of that name.
macro_rules! in_modes {
    ($($function:ident: $($mode:ident),+;)*) => {$(
        mod $function {$(
            #[test]
            fn $mode() {
                let test = concat!(module_path!(), "::", stringify!($mode));
                crate::support::isolate(test, stringify!($mode), None, super::$function);
            }
        )+}
    )*};
}

/// Runs `body` in a new process, with the library that is made from `preload`, and returns its log.
/// In that process itself it returns nothing.
pub fn isolate(test: &str, mode: &str, preload: Option<&str>, body: fn()) -> Option<String> {
    const MARK: &str = "UCXRS_TEST_IS_ISOLATED";
    if env::var_os(MARK).is_some() {
        // SAFETY: it only ends a test that hangs.
        unsafe { libc::alarm(120) };
        body();
        return None;
    }
    let dir = tempfile::tempdir().unwrap();
    let runner = env::var("UCXRS_TEST_RUNNER").unwrap_or_default();
    let mut words: Vec<_> = runner.split_whitespace().map(String::from).collect();
    if let Some(source) = preload {
        let setting = format!("LD_PRELOAD={}", compile(dir.path(), source, &[]));
        // It is meant for the emulated program, and not for the emulator.
        let setter = if words.is_empty() { "env" } else { "-E" };
        words.extend([setter.into(), setting]);
    }
    words.push(env::current_exe().unwrap().display().to_string());
    let mut command = Command::new(&words[0]);
    for (variable, _) in env::vars().filter(|(name, _)| name.starts_with("UCX_")) {
        command.env_remove(variable);
    }
    let output = command
        .args(&words[1..])
        .args([test.split_once("::").unwrap().1, "--exact", "--nocapture"])
        // On the main thread, a test would allocate from the heap that it moves.
        .arg("--test-threads=2")
        .envs([(MARK, "1"), ("UCX_MEM_MMAP_HOOK_MODE", mode)])
        .env("HOME", dir.path())
        .current_dir(dir.path())
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let [report, log] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    let has_passed = output.status.success() && report.contains(" 1 passed");
    assert!(has_passed, "{}\n{log}", output.status);
    Some(log)
}

/// Makes a shared library in `dir`, and returns its path.
pub fn compile(dir: &Path, source: &str, options: &[&str]) -> String {
    let library = dir.join(format!("lib{}.so", dir.read_dir().unwrap().count()));
    let file = library.with_extension("c");
    std::fs::write(&file, source).unwrap();
    let status = ucx_tests::c_compiler()
        .args(["-shared", "-fPIC", "-D_GNU_SOURCE"])
        .args(options)
        .arg("-o")
        .args([&library, &file])
        .status();
    assert!(status.unwrap().success());
    library.display().to_string()
}

/// An event, and its range if it is about one.
pub type Record = (Events, Range<usize>);

thread_local! {
    static RECORDS: RefCell<[Record; 64]> = const { RefCell::new([const { (0, 0..0) }; 64]) };
    static COUNT: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// A handler for [`events_of`].
pub fn recorder() -> Handler {
    unsafe extern "C" fn record(event: Events, details: *mut ucm_event_t, _: *mut c_void) {
        let mut range = 0..0;
        if event & (MAPPED | UNMAPPED) != 0 {
            // SAFETY: the details are valid during the call, and are about a range.
            let details = unsafe { (*details).vm_mapped };
            range = span(details.address, details.size);
        }
        RECORDS.with_borrow_mut(|records| {
            if let Some(slot) = records.get_mut(COUNT.get()) {
                *slot = (event, range);
                COUNT.set(COUNT.get() + 1);
            }
        });
        // A handler may do anything to `errno`.
        // SAFETY: the descriptor is invalid.
        unsafe { libc::close(-1) };
    }
    // SAFETY: any thread may call `record`, which ignores its argument.
    unsafe { Handler::new(record, ptr::null_mut()) }
}

pub fn record_everything() {
    ucx_ucm::subscribe(EVERY_EVENT, 0, recorder()).unwrap();
}

/// What `work` returns, and the events on this thread meanwhile.
pub fn events_of<T>(work: impl FnOnce() -> T) -> (T, Vec<Record>) {
    COUNT.set(0);
    let result = work();
    let count = COUNT.replace(usize::MAX);
    (result, RECORDS.with_borrow(Clone::clone)[..count].to_vec())
}

pub fn span(address: *mut c_void, size: usize) -> Range<usize> {
    address.addr()..address.addr() + size
}

/// Out of line, so that the address of `mmap` is loaded anew after hooks have changed it.
#[inline(never)]
pub fn map(address: *mut c_void, size: usize, flags: i32) -> *mut c_void {
    // SAFETY: the tests give `MAP_FIXED` only for their own memory.
    let mapped = unsafe { libc::mmap(address, size, READ_WRITE, ANONYMOUS | flags, -1, 0) };
    assert_ne!(mapped, libc::MAP_FAILED);
    mapped
}

/// Maps and unmaps a page.
#[inline(never)]
pub fn touch_address_space() {
    // SAFETY: the page is new.
    assert_eq!(unsafe { libc::munmap(map(ptr::null_mut(), 1, 0), 1) }, 0);
}

/// A System V segment, attached, that goes away when it is detached.
pub fn segment(size: usize) -> (i32, *mut c_void) {
    // SAFETY: the segment is new, and the kernel chooses the address.
    unsafe {
        let id = libc::shmget(libc::IPC_PRIVATE, size, 0o600);
        let address = libc::shmat(id, ptr::null(), 0);
        libc::shmctl(id, libc::IPC_RMID, ptr::null_mut());
        assert_ne!(address, libc::MAP_FAILED);
        (id, address)
    }
}
