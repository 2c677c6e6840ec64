//! Memory events, as a program with hooks of its own uses them.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::without_provenance_mut;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, Mutex, MutexGuard, PoisonError};

use ucx_abi::{
    UCM_EVENT_FLAG_NO_INSTALL as NO_INSTALL, UCM_EVENT_MEM_TYPE_FREE,
    UCM_EVENT_VM_MAPPED as MAPPED, UCM_EVENT_VM_UNMAPPED as UNMAPPED, ucm_event_t,
};
use ucx_ucm::{Handler, MAX_HANDLERS, report_mapped, report_unmapped, subscribe, unsubscribe};
use ucx_ucs::Error;
use ucx_ucs::config::HookMode;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    /// The arguments of the handlers that ran, as decimal digits.
    static CALLS: Cell<usize> = const { Cell::new(0) };
    static LAST_RANGE: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
    static HOOKED: Cell<bool> = const { Cell::new(false) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: `alloc` got this memory from `System`, with this layout.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// The program's hook, which takes the place of libc's function.
#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(address: *mut c_void, size: usize) -> c_int {
    if HOOKED.get() {
        report_unmapped(address, size);
    }
    // SAFETY: the caller's promises are passed on.
    unsafe { libc::syscall(libc::SYS_munmap, address, size) as c_int }
}

fn recorder(digit: usize) -> Handler {
    unsafe extern "C" fn record(_: c_int, event: *mut ucm_event_t, digit: *mut c_void) {
        // SAFETY: the event is valid during the call, and is about a range.
        let range = unsafe { (*event).vm_unmapped };
        LAST_RANGE.set((range.address.addr(), range.size));
        CALLS.set(CALLS.get() * 10 + digit.addr());
    }
    // SAFETY: `record` never dereferences its argument.
    unsafe { Handler::new(record, without_provenance_mut(digit)) }
}

/// The handlers belong to the process, so the tests take turns.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    ucx_ucm::choose_mode(HookMode::None);
    ucx_ucm::unset_external(!0);
    CALLS.set(0);
    turn
}

#[test]
fn without_hooks_only_external_events_can_be_had() {
    let _turn = turn();
    assert_eq!(subscribe(UNMAPPED, 0, recorder(1)), Err(Error::Unsupported));
    ucx_ucm::set_external(UNMAPPED | UCM_EVENT_MEM_TYPE_FREE);
    for events in [UCM_EVENT_MEM_TYPE_FREE, MAPPED | UNMAPPED] {
        assert_eq!(subscribe(events, 0, recorder(1)), Err(Error::Unsupported));
    }
    assert_eq!(subscribe(UNMAPPED, 0, recorder(1)), Ok(()));
    unsubscribe(UNMAPPED, recorder(1));
}

#[test]
fn handlers_run_by_priority_without_allocating() {
    let _turn = turn();
    ucx_ucm::set_external(MAPPED | UNMAPPED);
    for (priority, digit) in [(7, 3), (-5, 1), (0, 2)] {
        subscribe(MAPPED | UNMAPPED, priority, recorder(digit)).unwrap();
    }
    let allocations = ALLOCATIONS.get();
    report_unmapped(without_provenance_mut(0x7000), 4096);
    assert_eq!(ALLOCATIONS.get(), allocations);
    assert_eq!((CALLS.take(), LAST_RANGE.get()), (123, (0x7000, 4096)));

    unsubscribe(UNMAPPED, recorder(2));
    report_unmapped(without_provenance_mut(0x7000), 4096);
    report_mapped(without_provenance_mut(0x7000), 4096);
    assert_eq!(CALLS.take(), 13_123);

    (1..=3).for_each(|digit| unsubscribe(!0, recorder(digit)));
    report_mapped(without_provenance_mut(0x7000), 4096);
    assert_eq!(CALLS.take(), 0);
}

#[test]
fn verifying_fails_only_where_a_handler_would_miss_events() {
    let _turn = turn();
    assert_eq!(ucx_ucm::verify(UNMAPPED), Ok(()));
    ucx_ucm::set_external(UNMAPPED);
    subscribe(UNMAPPED, 0, recorder(1)).unwrap();
    assert_eq!(ucx_ucm::verify(UNMAPPED), Err(Error::Unsupported));
    HOOKED.set(true);
    assert_eq!(ucx_ucm::verify(UNMAPPED), Ok(()));
    HOOKED.set(false);
    unsubscribe(UNMAPPED, recorder(1));
}

#[test]
fn a_full_table_refuses_and_recovers() {
    let _turn = turn();
    let add = || subscribe(UNMAPPED | NO_INSTALL, 0, recorder(0));
    (0..MAX_HANDLERS).for_each(|_| add().unwrap());
    assert_eq!(add(), Err(Error::ExceedsLimit));
    unsubscribe(UNMAPPED, recorder(0));
    assert_eq!(add(), Ok(()));
    unsubscribe(UNMAPPED, recorder(0));
}

#[test]
fn changes_to_the_table_cost_other_handlers_no_event() {
    let _turn = turn();
    static DELIVERED: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C" fn count(_: c_int, _: *mut ucm_event_t, _: *mut c_void) {
        DELIVERED.fetch_add(1, SeqCst);
    }
    // SAFETY: `count` ignores its argument.
    let counter = unsafe { Handler::new(count, std::ptr::null_mut()) };
    subscribe(UNMAPPED | NO_INSTALL, 0, counter).unwrap();

    let (start, done) = (Barrier::new(2), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            start.wait();
            while !done.load(SeqCst) {
                subscribe(UNMAPPED | NO_INSTALL, -1, recorder(0)).unwrap();
                unsubscribe(UNMAPPED, recorder(0));
            }
        });
        start.wait();
        (0..100_000).for_each(|_| report_unmapped(without_provenance_mut(0x7000), 4096));
        done.store(true, SeqCst);
    });
    unsubscribe(UNMAPPED, counter);
    assert_eq!(DELIVERED.load(SeqCst), 100_000);
}
