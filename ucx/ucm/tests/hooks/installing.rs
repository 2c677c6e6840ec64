//! When hooks are installed, what they reach, and what happens when they cannot be.
#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each call is on the test's own memory"
)]

use std::ffi::{CString, c_void};
use std::hint::black_box;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{fs, mem, thread};

use ucx_abi::{UCM_EVENT_FLAG_NO_INSTALL, UCM_EVENT_MEM_TYPE_ALLOC, UCM_EVENT_MUNMAP};
use ucx_ucm::subscribe;
use ucx_ucs::Error;

use crate::support::*;

in_modes! {
    nothing_is_hooked_until_a_handler_needs_it: bistro, reloc;
    libraries_are_reached_whenever_they_are_loaded: bistro, reloc;
    other_threads_may_be_making_the_calls: bistro, reloc;
    no_page_is_left_writable_and_executable: bistro, reloc;
    subscribing_is_refused: none;
}

fn sees_munmap(work: impl FnOnce()) -> bool {
    events_of(work).1.contains(&(UCM_EVENT_MUNMAP, 0..0))
}

fn nothing_is_hooked_until_a_handler_needs_it() {
    subscribe(EVERY_EVENT | UCM_EVENT_FLAG_NO_INSTALL, 0, recorder()).unwrap();
    ucx_ucm::set_external(UNMAPPED);
    subscribe(UNMAPPED, 0, recorder()).unwrap();
    assert_eq!(ucx_ucm::verify(EVERY_EVENT), Err(Error::Unsupported));
    let refused = subscribe(UCM_EVENT_MEM_TYPE_ALLOC, 0, recorder());
    assert_eq!(refused, Err(Error::Unsupported));
    assert_eq!(events_of(touch_address_space).1, []);

    subscribe(MAPPED, 0, recorder()).unwrap();
    assert!(sees_munmap(touch_address_space));
}

fn libraries_are_reached_whenever_they_are_loaded() {
    let source = "#include <sys/mman.h>
        int (*volatile stored)(void *, size_t) = munmap;
        void directly(void) { munmap(0, 0); }
        void indirectly(void) { stored(0, 0); }";
    let load = |binding| {
        let path = CString::new(compile(Path::new("."), source, &[binding])).unwrap();
        let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY) };
        [c"directly", c"indirectly"].map(|name| unsafe {
            let function = libc::dlsym(library, name.as_ptr());
            assert!(!library.is_null() && !function.is_null());
            mem::transmute::<*mut c_void, extern "C" fn()>(function)
        })
    };
    let (lazy, now) = ("-Wl,-z,lazy", "-Wl,-z,now,-z,relro");
    let before = [lazy, lazy, now].map(load);
    before[0][0]();
    record_everything();
    let after = [lazy, now].map(load);
    for (index, function) in before.iter().chain(&after).flatten().enumerate() {
        assert!(sees_munmap(|| function()), "function {index}");
    }
}

fn other_threads_may_be_making_the_calls() {
    #[inline(never)]
    fn make_calls() {
        touch_address_space();
        unsafe {
            // These fail at once, so most of the time goes into the instructions being patched.
            for _ in 0..100 {
                assert_eq!(libc::munmap(null_mut(), 0), -1);
                assert_eq!(libc::mmap(null_mut(), 0, 0, 0, -1, 1), libc::MAP_FAILED);
                assert_eq!(libc::mremap(null_mut(), 0, 0, -1), libc::MAP_FAILED);
                assert_ne!(libc::sbrk(0), libc::MAP_FAILED);
            }
            libc::free(black_box(libc::malloc(40 << 20)));
        }
    }
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    static SUBSCRIBED: AtomicUsize = AtomicUsize::new(0);
    let callers = [(); 4].map(|()| {
        thread::spawn(|| {
            STARTED.fetch_add(1, SeqCst);
            while SUBSCRIBED.load(SeqCst) < 2 {
                make_calls();
            }
            assert!(sees_munmap(touch_address_space));
        })
    });
    let installers = [(); 2].map(|()| {
        thread::spawn(|| {
            while STARTED.load(SeqCst) < 4 {
                thread::yield_now();
            }
            record_everything();
            SUBSCRIBED.fetch_add(1, SeqCst);
        })
    });
    // A child that is born meanwhile must find the functions in working order.
    while !installers.iter().all(|thread| thread.is_finished()) {
        let mut status = -1;
        match unsafe { libc::fork() } {
            0 => unsafe {
                libc::alarm(60);
                make_calls();
                libc::_exit(0)
            },
            child => unsafe { libc::waitpid(child, &raw mut status, 0) },
        };
        assert_eq!(status, 0);
    }
    (installers.into_iter().chain(callers)).for_each(|thread| thread.join().unwrap());
}

fn no_page_is_left_writable_and_executable() {
    let count = || {
        fs::read_to_string("/proc/self/maps")
            .unwrap()
            .matches(" rwx")
            .count()
    };
    let before = count();
    record_everything();
    assert_eq!(count(), before);
}

fn subscribing_is_refused() {
    assert_eq!(subscribe(UNMAPPED, 0, recorder()), Err(Error::Unsupported));
    assert_eq!(events_of(touch_address_space).1, []);
}

/// Runs a test with a preloaded library, and checks that its log holds `expected`.
fn check_log(test: &str, mode: &str, preload: Option<&str>, body: fn(), expected: &str) {
    let test = format!("{}::{test}", module_path!());
    if let Some(log) = isolate(&test, mode, preload, body) {
        assert!(log.contains(expected), "{log}");
    }
}

#[test]
fn another_librarys_patch_is_left_alone() {
    let body = || {
        // Nothing calls `shmdt` here, so any change will do for a patch.
        unsafe {
            let code = ucx_arch::patch::code_address(libc::shmdt as *const () as usize);
            let page = (code & !(page_size() - 1)) as *mut c_void;
            assert_eq!(libc::mprotect(page, 1, READ_WRITE | libc::PROT_EXEC), 0);
            *(code as *mut u8) ^= 1;
        }
        subscribing_is_refused();
    };
    let expected = "cannot install memory hooks by bistro: shmdt differs from";
    check_log(
        "another_librarys_patch_is_left_alone",
        "bistro",
        None,
        body,
        expected,
    );
}

#[test]
fn an_unknown_mode_is_named() {
    let body = || assert_eq!(subscribe(UNMAPPED, 0, recorder()), Err(Error::InvalidParam));
    check_log(
        "an_unknown_mode_is_named",
        "bistor",
        None,
        body,
        "did you mean \"bistro\"",
    );
}

#[test]
fn half_an_allocator_is_refused() {
    let source = "void __libc_free(void *); void free(void *block) { __libc_free(block); }";
    let (body, expected) = (subscribing_is_refused, "replaces only some of free");
    check_log(
        "half_an_allocator_is_refused",
        "reloc",
        Some(source),
        body,
        expected,
    );
}

#[test]
fn a_preloaded_wrapper_keeps_its_calls() {
    let source = "#include <dlfcn.h>
        int munmap(void *at, unsigned long size) {
            int (*next)(void *, unsigned long) = dlsym(RTLD_NEXT, \"munmap\");
            return next(at, size) && !at ? 42 : 0;
        }";
    #[inline(never)]
    fn afterwards() {
        assert!(sees_munmap(|| assert_eq!(
            unsafe { libc::munmap(null_mut(), 0) },
            42
        )));
    }
    for mode in ["bistro", "reloc"] {
        let test = format!("{}::a_preloaded_wrapper_keeps_its_calls", module_path!());
        let body = || (record_everything(), afterwards()).1;
        if isolate(&test, mode, Some(source), body).is_none() {
            break;
        }
    }
}
