//! Relocation patching: the dynamic linker's tables lead to our functions, and no code changes.
//!
//! First the symbols that define the functions are changed. That settles every later lookup, by
//! lazy binding, `dlopen` or `dlsym`. Then the addresses that were looked up earlier are replaced.
//!
//! The C library calls itself without those tables, so what its allocator unmaps cannot be seen.
//! But it unmaps only what was freed, so each freed block is reported as unmapped.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io;
use std::mem::transmute;
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use libc::off_t;
use ucx_abi::UCM_EVENT_VM_UNMAPPED;
use ucx_arch::patch;

use super::elf::{self, Object, find_in_objects};
use super::text::Stubs;
use super::{Refusal, wait_for_threads};
use crate::calls::{self, Originals};
use crate::{handlers, report_unmapped};

/// The first eight are in the order of [`calls::table`].
#[derive(Clone, Copy)]
enum Function {
    Mmap,
    Munmap,
    Mremap,
    Madvise,
    Shmat,
    Shmdt,
    Brk,
    Sbrk,
    Mmap64,
    Free,
    Realloc,
}

/// What each function's name meant before it was hooked. That may be another library's wrapper.
static PREVIOUS: [AtomicUsize; 11] = [const { AtomicUsize::new(0) }; 11];

/// Calls the previous function, which has these parameters and this result.
macro_rules! previous {
    ($function:expr, ($($type:tt)*) -> $result:ty, $($argument:expr),*) => {{
        let address = PREVIOUS[$function as usize].load(SeqCst);
        // SAFETY: it was stored before the hook could be reached, and the contract is the same.
        unsafe { transmute::<usize, unsafe extern "C" fn($($type)*) -> $result>(address)($($argument),*) }
    }};
}

type Pointer = *mut c_void;

/// The previous functions, with `mmap64` for `mmap` if so asked: a wrapper may call one from the
/// other.
struct Previous<const MMAP64: bool>;

impl<const MMAP64: bool> Originals for Previous<MMAP64> {
    unsafe fn mmap(
        at: Pointer,
        size: usize,
        prot: c_int,
        flags: c_int,
        fd: c_int,
        offset: off_t,
    ) -> Pointer {
        let function = if MMAP64 {
            Function::Mmap64
        } else {
            Function::Mmap
        };
        previous!(function, (_, _, _, _, _, _) -> _, at, size, prot, flags, fd, offset)
    }

    unsafe fn munmap(address: Pointer, size: usize) -> c_int {
        previous!(Function::Munmap, (_, _) -> _, address, size)
    }

    unsafe fn mremap(from: Pointer, old: usize, new: usize, flags: c_int, to: Pointer) -> Pointer {
        previous!(Function::Mremap, (_, _, _, _, ...) -> _, from, old, new, flags, to)
    }

    unsafe fn madvise(addr: Pointer, length: usize, advice: c_int) -> c_int {
        previous!(Function::Madvise, (_, _, _) -> _, addr, length, advice)
    }

    unsafe fn shmat(shmid: c_int, shmaddr: *const c_void, shmflg: c_int) -> Pointer {
        previous!(Function::Shmat, (_, _, _) -> _, shmid, shmaddr, shmflg)
    }

    unsafe fn shmdt(shmaddr: *const c_void) -> c_int {
        previous!(Function::Shmdt, (_) -> _, shmaddr)
    }

    unsafe fn brk(addr: Pointer) -> c_int {
        previous!(Function::Brk, (_) -> _, addr)
    }

    unsafe fn sbrk(increment: isize) -> Pointer {
        previous!(Function::Sbrk, (_) -> _, increment)
    }
}

unsafe extern "C" fn free(block: Pointer) {
    // SAFETY: the caller vouches for the block.
    unsafe { report_block(block) };
    previous!(Function::Free, (_) -> (), block);
}

unsafe extern "C" fn realloc(block: Pointer, size: usize) -> Pointer {
    // SAFETY: the caller vouches for the block.
    unsafe { report_block(block) };
    previous!(Function::Realloc, (_, _) -> _, block, size)
}

/// # Safety
/// `block` is null, or is in use and came from the C library's allocator.
unsafe fn report_block(block: Pointer) {
    if !block.is_null() && handlers::subscribed() & UCM_EVENT_VM_UNMAPPED != 0 {
        // SAFETY: the caller vouches for the block.
        report_unmapped(block, unsafe { libc::malloc_usable_size(block) });
    }
}

/// One function to divert.
pub struct Hook {
    name: &'static str,
    previous: usize,
    replacement: usize,
    /// What a slot of a procedure linkage table gets.
    code: usize,
}

/// Finds the functions, and changes nothing that a program would notice.
pub fn plan(stubs: &mut Stubs) -> Result<Vec<Hook>, Refusal> {
    let mut table = calls::table::<Previous<false>>().to_vec();
    table.push(("mmap64", calls::table::<Previous<true>>()[0].1));
    let is_glibcs =
        |name| find_in_objects(|object| object.definitions(name).next().map(|_| object.is_glibc()));
    match ["free", "realloc", "malloc_usable_size"].map(is_glibcs) {
        [Some(true), Some(true), Some(true)] => table.extend([
            ("free", (free as *const ()).expose_provenance()),
            ("realloc", (realloc as *const ()).expose_provenance()),
        ]),
        // Another allocator unmaps through the tables, like any other library.
        [Some(false), Some(false), Some(false)] => {}
        _ => return Err(Refusal::Allocator),
    }

    let plan_one = |((name, replacement), stored): (_, &AtomicUsize)| {
        let previous = elf::definition(name).ok_or(Refusal::Platform)?.address;
        stored.store(previous, SeqCst);
        // SAFETY: it is a function of ours.
        let code = if unsafe { patch::code_address(replacement) } == replacement {
            replacement
        } else {
            // The slot is a copy of a descriptor, which cannot be replaced in one store. A stub
            // needs only its first word.
            let anywhere_near = previous.saturating_sub(1 << 30)..=previous + (1 << 30);
            let stub = stubs.place(&patch::stub(replacement), &anywhere_near);
            stub.map_err(|cause| Refusal::Write(name, cause))?
        };
        Ok(Hook {
            name,
            previous,
            replacement,
            code,
        })
    };
    table.into_iter().zip(&PREVIOUS).map(plan_one).collect()
}

/// Makes later lookups find the replacements.
pub fn redefine(hooks: &[Hook]) -> Result<(), Refusal> {
    let change = |object: &Object<'_>, hook: &Hook| {
        if !object.contains(hook.previous) {
            return Ok(());
        }
        // On Power the loader would bind these to a local entry point that ours does not share.
        let own_calls = object.references(true);
        for (_, slot) in own_calls.filter(|&(name, _)| name == hook.name.as_bytes()) {
            // SAFETY: the slot is for this function.
            unsafe { store(object, slot, hook.code) }?;
        }
        let value = hook.replacement.wrapping_sub(object.base);
        (object.definitions(hook.name))
            .filter(|definition| definition.address == hook.previous)
            // SAFETY: the symbol then names a function that does the same.
            .try_for_each(|definition| unsafe { store(object, definition.value_at, value) })
    };
    hooks.iter().try_for_each(|hook| {
        let failure = find_in_objects(|object| change(object, hook).err());
        failure.map_or(Ok(()), |cause| Err(Refusal::Write(hook.name, cause)))
    })
}

/// Waits for lookups that began before [`redefine`], and could still store an old address. The
/// caller must hold no lock that a library's constructor could want.
pub fn wait_for_lookups() -> Result<(), Refusal> {
    // SAFETY: this only counts a reference to the program, under the lock that `dlopen` holds.
    unsafe { libc::dlclose(libc::dlopen(std::ptr::null(), libc::RTLD_LAZY)) };
    wait_for_threads()
}

/// Replaces the addresses that the loader has stored. Those of another definition stay.
pub fn rebind(hooks: &[Hook]) -> Result<(), Refusal> {
    let failure = find_in_objects(|object| {
        let mut references = object.references(true).chain(object.references(false));
        let outcome = references.try_for_each(|(name, slot)| {
            let hook = hooks.iter().find(|hook| hook.name.as_bytes() == name);
            let Some(hook) = hook.filter(|_| slot % align_of::<usize>() == 0) else {
                return Ok(());
            };
            // SAFETY: the slot is a word of the object, and gets a function that does the same.
            let stored = unsafe {
                match word(slot).load(SeqCst) {
                    now if now == hook.previous => store(object, slot, hook.replacement),
                    now if now == patch::code_address(hook.previous) => {
                        store(object, slot, hook.code)
                    }
                    _ => Ok(()),
                }
            };
            stored.map_err(|cause| Refusal::Write(hook.name, cause))
        });
        outcome.err()
    });
    failure.map_or(Ok(()), Err)
}

/// # Safety
/// `address` is that of an aligned word in a loaded object.
unsafe fn word<'a>(address: usize) -> &'a AtomicUsize {
    // SAFETY: the caller vouches for it.
    unsafe { AtomicUsize::from_ptr(with_exposed_provenance_mut(address)) }
}

/// Stores a word of `object`, even in a page that is read-only.
///
/// # Safety
/// The word is aligned, and any thread may see either value.
unsafe fn store(object: &Object<'_>, address: usize, value: usize) -> io::Result<()> {
    let protection = (object.protection(address)).ok_or(io::ErrorKind::InvalidData)?;
    let page = with_exposed_provenance_mut(address & !(ucx_ucs::process::page_size() - 1));
    let protect = |wanted| {
        // SAFETY: the page never allows less than it did.
        if protection & libc::PROT_WRITE != 0 || unsafe { libc::mprotect(page, 1, wanted) } == 0 {
            return Ok(());
        }
        Err(io::Error::last_os_error())
    };
    protect(protection | libc::PROT_WRITE)?;
    // SAFETY: the caller vouches for the word, which is writable now.
    unsafe { word(address) }.store(value, SeqCst);
    protect(protection)
}
