//! Each hooked call still works, and causes the right events.
#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each call is on the test's own memory"
)]

use std::ffi::c_void;
use std::hint::black_box;
use std::io::Error;
use std::ptr::null_mut;

use libc::MAP_FAILED;
use ucx_abi::*;
use ucx_ucm::calls::Originals;
use ucx_ucm::{Events, Handler, Kernel};

use crate::support::*;

/// Defines tests that start with the recorder subscribed.
macro_rules! recorded {
    ($(fn $name:ident() $body:block)*) => {
        in_modes! { $($name: bistro, reloc;)* }
        $(fn $name() {
            // Apart, because a function may load the addresses of its callees only once.
            #[inline(never)]
            fn afterwards() $body
            record_everything();
            afterwards();
        })*
    };
}

fn call(event: Events) -> Record {
    (event, 0..0)
}

fn unmaps(events: &[Record], address: *mut c_void) -> bool {
    (events.iter()).any(|(event, range)| *event == UNMAPPED && range.contains(&address.addr()))
}

recorded! {
    fn mapping_and_unmapping() {
        let size = 4 * page_size();
        let (at, events) = events_of(|| map(null_mut(), size, 0));
        let (mapped, unmapped) = ((MAPPED, span(at, size)), (UNMAPPED, span(at, size)));
        assert_eq!(events, [call(UCM_EVENT_MMAP), mapped.clone()]);

        let (_, events) = events_of(|| map(at, size, libc::MAP_FIXED));
        assert_eq!(events, [unmapped.clone(), call(UCM_EVENT_MMAP), mapped]);

        let advise = |advice| events_of(|| unsafe { libc::madvise(at, size, advice) });
        assert_eq!(advise(libc::MADV_WILLNEED), (0, vec![call(UCM_EVENT_MADVISE)]));
        assert_eq!(advise(libc::MADV_DONTNEED).1, [unmapped.clone(), call(UCM_EVENT_MADVISE)]);

        let outcome = events_of(|| unsafe { libc::munmap(at, size) });
        assert_eq!(outcome, (0, vec![unmapped, call(UCM_EVENT_MUNMAP)]));
        assert_eq!(ucx_ucm::verify(EVERY_EVENT), Ok(()));
    }

    fn all_six_arguments_of_mmap() {
        use std::os::{fd::AsRawFd, unix::fs::FileExt};
        let (file, offset) = (tempfile::tempfile().unwrap(), 2 * page_size());
        file.write_all_at(&[42], offset as u64).unwrap();
        let (fd, flags) = (file.as_raw_fd(), libc::MAP_SHARED);
        let (at, events) =
            events_of(|| unsafe { libc::mmap64(null_mut(), 1, READ_WRITE, flags, fd, offset as _) });
        assert_eq!(events, [call(UCM_EVENT_MMAP), (MAPPED, span(at, 1))]);
        assert_eq!(unsafe { *at.cast::<u8>() }, 42);
    }

    fn remapping() {
        let size = page_size();
        let [from, to] = [size, 2 * size].map(|size| map(null_mut(), size, 0));
        unsafe { *from.cast::<u8>() = 42 };
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        let outcome = events_of(|| unsafe { libc::mremap(from, size, 2 * size, flags, to) });
        let expected = vec![
            (UNMAPPED, span(from, size)),
            (UNMAPPED, span(to, 2 * size)),
            call(UCM_EVENT_MREMAP),
            (MAPPED, span(to, 2 * size)),
        ];
        assert_eq!((outcome, unsafe { *to.cast::<u8>() }), ((to, expected), 42));
    }

    fn attaching_and_detaching() {
        let size = 3 * page_size();
        let ((id, at), events) = events_of(|| segment(size));
        let (mapped, unmapped) = ((MAPPED, span(at, size)), (UNMAPPED, span(at, size)));
        assert_eq!(events, [call(UCM_EVENT_SHMAT), mapped.clone()]);

        let outcome = events_of(|| unsafe { libc::shmat(id, at, libc::SHM_REMAP) });
        assert_eq!(outcome, (at, vec![unmapped.clone(), call(UCM_EVENT_SHMAT), mapped]));

        unsafe { libc::mprotect(at, page_size(), libc::PROT_READ) };
        let outcome = events_of(|| unsafe { libc::shmdt(at) });
        assert_eq!(outcome, (0, vec![unmapped, call(UCM_EVENT_SHMDT)]));
    }

    fn moving_the_end_of_the_heap() {
        // The allocator leaves the heap alone: this thread has its own arena, and the other waits.
        let (size, step) = (page_size(), page_size() as isize);
        let (end, events) = events_of(|| unsafe { libc::sbrk(step) });
        let (mapped, unmapped) = ((MAPPED, span(end, size)), (UNMAPPED, span(end, size)));
        assert_eq!(events, [call(UCM_EVENT_SBRK), mapped.clone()]);
        unsafe { end.write_bytes(1, size) };

        // With relocations, `sbrk` and `brk` are still the C library's.
        let outcome = events_of(|| unsafe { libc::brk(end) });
        assert_eq!(outcome, (0, vec![unmapped.clone(), call(UCM_EVENT_BRK)]));
        let outcome = events_of(|| unsafe { libc::brk(end.byte_add(size)) });
        assert_eq!(outcome, (0, vec![call(UCM_EVENT_BRK), mapped]));
        let (_, events) = events_of(|| unsafe { libc::sbrk(-step) });
        assert_eq!(events, [unmapped, call(UCM_EVENT_SBRK)]);
        assert_eq!(unsafe { libc::sbrk(0) }, end);
    }

    fn failures_keep_their_errno() {
        let errno = || Error::last_os_error().raw_os_error().unwrap();
        let (outcome, events) =
            events_of(|| (unsafe { libc::mmap(null_mut(), 0, 0, ANONYMOUS, -1, 0) }, errno()));
        assert_eq!((outcome, events), ((MAP_FAILED, libc::EINVAL), vec![call(UCM_EVENT_MMAP)]));
        let unaligned = map(null_mut(), 1, 0).wrapping_byte_add(1);
        assert_eq!((unsafe { libc::munmap(unaligned, 1) }, errno()), (-1, libc::EINVAL));
        assert_eq!((unsafe { libc::shmat(-1, null_mut(), 0) }, errno()), (MAP_FAILED, libc::EINVAL));
        assert_eq!((unsafe { libc::sbrk(isize::MIN) }, errno()), (MAP_FAILED, libc::ENOMEM));
    }

    fn the_allocator_inside_the_c_library() {
        unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20) };
        let block = black_box(unsafe { libc::malloc(2 << 20) });
        let (moved, events) = events_of(|| black_box(unsafe { libc::realloc(block, 8 << 20) }));
        assert!(unmaps(&events, block), "{events:x?}");
        let ((), events) = events_of(|| unsafe { libc::free(moved) });
        assert!(unmaps(&events, moved.wrapping_byte_add((8 << 20) - 1)), "{events:x?}");

        // This buffer is freed by the library itself.
        let (mut buffer, mut len) = (null_mut(), 0);
        let stream = unsafe { libc::open_memstream(&raw mut buffer, &raw mut len) };
        let text = vec![0_u8; 4 << 20];
        let write = || unsafe {
            libc::fwrite(text.as_ptr().cast(), 1, text.len(), stream);
            libc::fflush(stream);
        };
        write();
        let outgrown = buffer.cast();
        assert!(unmaps(&events_of(|| (write(), write())).1, outgrown));
    }

    fn originals_cause_no_event() {
        let (results, events) = events_of(|| unsafe {
            let at = Kernel::mmap(null_mut(), 1, READ_WRITE, ANONYMOUS, -1, 0);
            let grown = Kernel::sbrk(16);
            let advised = Kernel::madvise(at, page_size(), libc::MADV_DONTNEED);
            [advised, Kernel::munmap(at, 1), Kernel::brk(grown)]
        });
        assert_eq!((results, events), ([0; 3], vec![]));
    }

    fn an_early_handler_can_take_a_call_over() {
        unsafe extern "C" fn keep(_: Events, details: *mut ucm_event_t, kept: *mut c_void) {
            let call = unsafe { &mut (*details).munmap };
            if call.address == kept {
                assert_eq!(call.result, -1);
                call.result = 7;
            }
        }
        let at = map(null_mut(), 1, 0);
        ucx_ucm::subscribe(UCM_EVENT_MUNMAP, -1, unsafe { Handler::new(keep, at) }).unwrap();
        assert_eq!(unsafe { libc::munmap(at, 1) }, 7);
        unsafe { at.cast::<u8>().write_volatile(1) };
    }
}
