//! A buffer that is freed and mapped again at the same address never hits a stale entry.
#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each call is on the test's own memory"
)]

use std::ffi::c_void;
use std::hint::black_box;
use std::ptr::null_mut;

use ucx_abi::UCM_EVENT_FLAG_NO_INSTALL;
use ucx_ucs::rcache::Cache;

use crate::support::*;

in_modes! {
    hooks_keep_the_cache_fresh: bistro, reloc;
    without_events_every_use_registers: none;
    a_promise_that_is_not_kept_brings_hooks: bistro;
}

const SIZE: usize = 1 << 20;

/// Numbers its registrations, so that an old one is known for what it is.
struct Device {
    cache: Cache<u32>,
    registrations: u32,
}

impl Device {
    fn new() -> Self {
        Self {
            cache: Cache::new(ucx_ucm::unmap_log(), usize::MAX),
            registrations: 0,
        }
    }

    fn key(&mut self, buffer: *mut c_void) -> u32 {
        let register = |_| {
            self.registrations += 1;
            Ok(self.registrations)
        };
        let region = self.cache.get(buffer.addr(), SIZE, register);
        region.unwrap().registration
    }

    /// `renew` must give `buffer` new pages.
    fn check(&mut self, way: &str, buffer: *mut c_void, renew: impl FnOnce() -> *mut c_void) {
        let old = self.key(buffer);
        assert_eq!(self.key(buffer), old, "nothing was cached before {way}");
        assert_eq!(renew(), buffer, "{way} gave another address");
        assert_ne!(self.key(buffer), old, "a stale entry after {way}");
    }
}

/// Maps without `MAP_FIXED`, which would be an event of its own.
fn map_at(address: *mut c_void) -> *mut c_void {
    map(address, SIZE, 0)
}

#[inline(never)]
fn check_every_way(device: &mut Device) {
    let at = map_at(null_mut());
    device.check("munmap", at, || unsafe {
        libc::munmap(at, SIZE);
        map_at(at)
    });
    device.check("MAP_FIXED", at, || map(at, 1, libc::MAP_FIXED));
    device.check("madvise", at, || unsafe {
        let last_page = at.byte_add(SIZE - page_size());
        libc::madvise(last_page, page_size(), libc::MADV_DONTNEED);
        at
    });
    let (other, moving) = (
        map_at(null_mut()),
        libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED,
    );
    device.check("mremap away", at, || unsafe {
        libc::mremap(at, SIZE, SIZE, moving, other);
        map_at(at)
    });
    device.check("mremap over", at, || unsafe {
        libc::mremap(other, SIZE, SIZE, moving, at)
    });

    let (_, at) = segment(SIZE);
    device.check("shmdt", at, || unsafe {
        libc::shmdt(at);
        map_at(at)
    });
    let at = unsafe { libc::sbrk(SIZE as isize) };
    device.check("brk", at, || unsafe {
        libc::brk(at);
        libc::sbrk(SIZE as isize)
    });

    // The allocator keeps blocks of this size in its heap, and then trims that.
    let allocate = || black_box(unsafe { libc::malloc(SIZE) });
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 2 * SIZE as i32) };
    let at = allocate();
    device.check("a trimmed heap", at, || unsafe {
        libc::free(at);
        libc::malloc_trim(0);
        allocate()
    });
    // Now it maps each block, where the kernel likes. So the test itself takes the address.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 4096) };
    let at = allocate();
    device.check("free", at, || unsafe {
        let offset = at.addr() % page_size();
        libc::free(at);
        map(at.byte_sub(offset), SIZE + offset, 0).byte_add(offset)
    });
}

fn hooks_keep_the_cache_fresh() {
    check_every_way(&mut Device::new());
}

fn without_events_every_use_registers() {
    let (mut device, at) = (Device::new(), map_at(null_mut()));
    assert_eq!([device.key(at), device.key(at)], [1, 2]);
}

fn a_promise_that_is_not_kept_brings_hooks() {
    ucx_ucm::set_external(UNMAPPED);
    hooks_keep_the_cache_fresh();
}

#[test]
fn external_events_need_no_hooks() {
    // The program's own hook, which reports to whoever it is told to.
    let source = "#include <sys/syscall.h>
        #include <unistd.h>
        void (*report)(void *, size_t);
        int munmap(void *at, size_t size) {
            if (report) report(at, size);
            return syscall(SYS_munmap, at, size);
        }";
    extern "C" fn report(address: *mut c_void, size: usize) {
        ucx_ucm::report_unmapped(address, size);
    }
    let body = || {
        unsafe { *libc::dlsym(null_mut(), c"report".as_ptr()).cast() = report as *const () };
        ucx_ucm::set_external(UNMAPPED);
        let (mut device, at) = (Device::new(), map_at(null_mut()));
        device.check("munmap", at, || unsafe {
            libc::munmap(at, SIZE);
            map_at(at)
        });
        ucx_ucm::subscribe(MAPPED | UCM_EVENT_FLAG_NO_INSTALL, 0, recorder()).unwrap();
        assert_eq!(events_of(touch_address_space).1, []);

        let old = device.key(at);
        ucx_ucm::unset_external(UNMAPPED);
        assert_eq!([device.key(at), device.key(at)], [old + 1, old + 2]);
    };
    let test = concat!(module_path!(), "::external_events_need_no_hooks");
    isolate(test, "bistro", Some(source), body);
}
