//! Memory copies: inline when short, and otherwise by the routine that suits the CPU, the length
//! and the next reader.

#![allow(unsafe_code)]

#[cfg(any(backend = "x86_64", backend = "aarch64", backend = "s390x"))]
pub(crate) mod lines;
mod short;
#[cfg(any(backend = "x86_64", backend = "aarch64"))]
pub(crate) mod streaming;

use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use crate::{backend, cpu};

/// From this length on, the choice of routine may depend on the length and the reader. Below it
/// one routine serves all copies, and is reached by a single indirect call.
pub(crate) const LONG: usize = 2048;

/// Who reads the copied bytes next, which decides whether they should stay in the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// The copying thread, as with a received message.
    ThisCore,
    /// Another core, as with a message written into shared memory.
    OtherCore,
    /// No CPU in the near future, as with a buffer that a device will fetch.
    Nobody,
}

/// Copies `len` bytes that this core will probably read next.
///
/// # Safety
/// As for [`copy_for`].
#[inline(always)]
pub unsafe fn copy(dst: *mut u8, src: *const u8, len: usize) {
    // SAFETY: the contract is the same.
    unsafe { copy_for(Reader::ThisCore, dst, src, len) }
}

/// Copies `len` bytes for `reader`. Up to 64 bytes are copied inline.
///
/// Whichever routine runs, a later release store publishes the bytes.
///
/// # Safety
/// `src` must be readable and `dst` writable for `len` bytes, and the two must not overlap. The
/// bytes need not be initialised, and either pointer may be null when `len` is zero.
#[inline(always)]
pub unsafe fn copy_for(reader: Reader, dst: *mut u8, src: *const u8, len: usize) {
    // SAFETY: the caller vouches for both ranges, and each branch gets a length that it accepts.
    // `MEDIUM` only ever holds a `CopyFn` that this CPU can run.
    unsafe {
        if len <= short::LIMIT {
            short::copy(dst, src, len);
        } else if len < LONG {
            core::mem::transmute::<*mut (), CopyFn>(MEDIUM.load(Relaxed))(dst, src, len);
        } else {
            copy_long(dst, src, len, reader);
        }
    }
}

/// Copies more than [`short::LIMIT`] bytes, under the contract of [`copy_for`].
type CopyFn = unsafe extern "C" fn(dst: *mut u8, src: *const u8, len: usize);

static MEDIUM: AtomicPtr<()> = AtomicPtr::new(first_medium_copy as *mut ());

unsafe extern "C" fn first_medium_copy(dst: *mut u8, src: *const u8, len: usize) {
    let run = backend::copy::choose(Reader::ThisCore, len).run;
    MEDIUM.store(run as *mut (), Relaxed);
    // SAFETY: this is a `CopyFn` too, and the backend chooses only what the CPU can run.
    unsafe { run(dst, src, len) }
}

#[inline(never)]
unsafe fn copy_long(dst: *mut u8, src: *const u8, len: usize, reader: Reader) {
    // SAFETY: as above.
    unsafe { (backend::copy::choose(reader, len).run)(dst, src, len) }
}

/// One way to copy. Only those that this CPU can run are handed out.
#[derive(Debug)]
pub struct Routine {
    name: &'static str,
    /// The backend's feature bits.
    needs: u64,
    run: CopyFn,
}

impl Routine {
    pub(crate) const fn new(name: &'static str, needs: u64, run: CopyFn) -> Self {
        Self { name, needs, run }
    }

    /// Every routine that this CPU can run, whether or not it is ever the best.
    pub fn available() -> impl Iterator<Item = &'static Self> {
        let all = backend::copy::ROUTINES.iter().copied();
        all.chain([&LIBC]).filter(|routine| routine.is_available())
    }

    /// The routine that [`copy_for`] calls, or `None` where it copies inline.
    pub fn chosen_for(reader: Reader, len: usize) -> Option<&'static Self> {
        (len > short::LIMIT).then(|| backend::copy::choose(reader, len))
    }

    /// A short name, such as `avx2`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Copies `len` bytes with this routine, or inline if they are too few for it.
    ///
    /// # Safety
    /// As for [`copy_for`].
    #[inline]
    pub unsafe fn copy(&self, dst: *mut u8, src: *const u8, len: usize) {
        // SAFETY: as in `copy_for`.
        unsafe {
            if len <= short::LIMIT {
                short::copy(dst, src, len);
            } else {
                (self.run)(dst, src, len);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn is_available(&self) -> bool {
        cpu::has(self.needs)
    }
}

/// The C library's `memcpy`, for CPUs on which a backend has nothing better.
pub(crate) static LIBC: Routine = Routine::new("libc", 0, copy_with_libc);

unsafe extern "C" fn copy_with_libc(dst: *mut u8, src: *const u8, len: usize) {
    // SAFETY: the contract of a `CopyFn` includes that of this call.
    unsafe { core::ptr::copy_nonoverlapping(src, dst, len) }
}
