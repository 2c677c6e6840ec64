//! Memory that several processes map.
//!
//! A segment is [System V memory](super::sysv) or an anonymous, sealed file. It has no name that could
//! outlive a killed job, takes no space in `/dev/shm`, and cannot be shrunk under us, so touching it
//! never raises `SIGBUS`.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use ucx_ucs::memtrack::{self, Use};
use ucx_ucs::span::{Span, SpanMut};

/// An anonymous file of `len` zeroes, whose length nobody can change.
pub(crate) fn create_sealed(name: &str, len: usize) -> io::Result<OwnedFd> {
    // Going past the limit would raise SIGXFSZ.
    if getrlimit(Resource::Fsize)
        .current
        .is_some_and(|limit| len as u64 > limit)
    {
        return Err(rustix::io::Errno::FBIG.into());
    }
    let fd = rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    rustix::fs::ftruncate(&fd, len as u64)?;
    rustix::fs::fcntl_add_seals(&fd, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(fd)
}

/// Checks that a file is and stays `len` bytes long.
fn check_sealed(fd: impl AsFd, len: usize) -> io::Result<()> {
    let sealed = rustix::fs::fcntl_get_seals(&fd)?.contains(SealFlags::SHRINK);
    if !sealed || rustix::fs::fstat(&fd)?.st_size as u64 != len as u64 {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "not one of our segments",
        ));
    }
    Ok(())
}

/// Pages that can be read and written, and are unmapped with this.
#[derive(Debug)]
pub(crate) struct Mapping {
    start: *mut u8,
    len: usize,
}

impl Mapping {
    /// # Safety
    /// The pages must be such, and belong to nothing else.
    pub(super) unsafe fn from_raw(start: *mut u8, len: usize) -> Self {
        memtrack::count(Use::Mappings, len as isize);
        Self { start, len }
    }

    /// Zeroes that are not shared.
    pub(crate) fn private(len: usize) -> io::Result<Self> {
        let (access, flags) = (
            ProtFlags::READ | ProtFlags::WRITE,
            MapFlags::PRIVATE | MapFlags::NORESERVE,
        );
        // SAFETY: the kernel chooses the address, so no existing mapping is replaced.
        let start = unsafe { rustix::mm::mmap_anonymous(ptr::null_mut(), len, access, flags)? };
        // SAFETY: the mapping is new.
        Ok(unsafe { Self::from_raw(start.cast(), len) })
    }

    /// Maps a sealed file, after checking that it is and stays `len` bytes long.
    pub(super) fn of_file(fd: impl AsFd, len: usize) -> io::Result<Self> {
        check_sealed(&fd, len)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: as in `private`.
        let start =
            unsafe { rustix::mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, fd, 0)? };
        // SAFETY: the mapping is new.
        Ok(unsafe { Self::from_raw(start.cast(), len) })
    }

    /// Leaves the pages to the caller.
    pub(super) fn into_raw(self) -> *mut u8 {
        memtrack::count(Use::Mappings, -(self.len as isize));
        std::mem::ManuallyDrop::new(self).start
    }

    /// Moves the pages, and leaves them to the caller.
    ///
    /// # Safety
    /// Nothing may use the pages that they replace.
    pub(super) unsafe fn move_to(self, start: *mut u8) -> io::Result<()> {
        let flags = libc::c_long::from(libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED);
        let len = self.len;
        // Not `mremap_fixed`: rustix 1.1 passes the wrong flag on Power and s390x.
        // SAFETY: nothing refers to the old place, and the caller gives up the new one.
        if unsafe { libc::syscall(libc::SYS_mremap, self.start, len, len, flags, start) } == -1 {
            return Err(io::Error::last_os_error());
        }
        self.into_raw();
        Ok(())
    }

    pub(super) fn first_word(&self) -> &AtomicU64 {
        assert!(self.len >= 8);
        // SAFETY: a page is aligned, and any bits are a valid atomic, whoever writes them.
        unsafe { AtomicU64::from_ptr(self.start.cast()) }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Keeps the first `len` bytes, which are whole pages, and returns the rest.
    pub(crate) fn split_off(&mut self, len: usize) -> Self {
        assert!(len <= self.len && len % rustix::param::page_size() == 0);
        Self {
            start: self.start.wrapping_add(len),
            len: std::mem::replace(&mut self.len, len) - len,
        }
    }

    pub(crate) fn advise(&self, advice: Advice) -> io::Result<()> {
        // SAFETY: advice can at most change the bytes, as a peer can at any moment.
        Ok(unsafe { rustix::mm::madvise(self.start.cast(), self.len, advice) }?)
    }
}

/// `LEN` shared bytes, which a peer may change at any moment: a mapping, or a part of one.
#[derive(Debug)]
pub(crate) struct Segment<const LEN: usize> {
    start: *mut u8,
    mapping: Rc<Mapping>,
}

impl<const LEN: usize> Segment<LEN> {
    pub(crate) const LEN: usize = LEN;

    pub(crate) fn new(mapping: Mapping) -> Self {
        assert!(mapping.len >= LEN);
        Self {
            start: mapping.start,
            mapping: Rc::new(mapping),
        }
    }

    /// Frees the memory of the whole mapping, for every process. It then reads as zeroes.
    pub(crate) fn discard(&self) {
        // Otherwise it goes with the last mapping.
        let _ = self.mapping.advise(Advice::LinuxRemove);
    }

    /// Makes a zeroed segment, and the descriptor by which peers map it.
    pub(crate) fn create(name: &str) -> io::Result<(Self, OwnedFd)> {
        let fd = create_sealed(name, LEN)?;
        Ok((Self::map(&fd)?, fd))
    }

    /// Maps a segment, after checking that it is and stays long enough.
    pub(crate) fn map(fd: impl AsFd) -> io::Result<Self> {
        Mapping::of_file(fd, LEN).map(Self::new)
    }

    /// The `PART` bytes at `offset`, which is a multiple of 8.
    pub(crate) fn part<const PART: usize>(&self, offset: usize) -> Segment<PART> {
        assert_eq!(offset % 8, 0);
        Segment {
            start: self.bytes_mut(offset, PART).as_ptr(),
            mapping: Rc::clone(&self.mapping),
        }
    }

    /// The control word at byte `offset`, rounded down to a multiple of 8.
    #[inline(always)]
    pub(crate) fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset < LEN / 8 * 8);
        // SAFETY: the word is aligned and inside the mapping, which lasts as long as `self`.
        // Any bits are a valid atomic, whoever writes them.
        unsafe { AtomicU64::from_ptr(self.start.add(offset & !7).cast()) }
    }

    /// Two control words in a row.
    pub(crate) fn pair(&self, offset: usize) -> &[AtomicU64; 2] {
        assert!(offset % 8 == 0 && offset + 16 <= LEN);
        // SAFETY: as for `word`.
        unsafe { &*self.start.add(offset).cast() }
    }

    /// `len` bytes at `offset`, for reading.
    #[inline(always)]
    pub(crate) fn bytes(&self, offset: usize, len: usize) -> Span<'_> {
        assert!(offset <= LEN && len <= LEN - offset);
        // SAFETY: the bytes are inside the mapping, which lasts as long as `self`.
        unsafe { Span::from_raw(self.start.add(offset), len) }
    }

    /// `len` bytes at `offset`, for writing.
    #[inline(always)]
    pub(crate) fn bytes_mut(&self, offset: usize, len: usize) -> SpanMut<'_> {
        // SAFETY: `bytes` checks the range, and the whole mapping is writable.
        unsafe { SpanMut::from_raw(self.bytes(offset, len).as_ptr().cast_mut(), len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.len > 0 {
            memtrack::count(Use::Mappings, -(self.len as isize));
            // SAFETY: this is our own mapping, and no segment refers to it any more.
            let _ = unsafe { rustix::mm::munmap(self.start.cast(), self.len) };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn two_mappings_share_their_bytes() {
        let (first, fd) = Segment::<4096>::create("test").unwrap();
        first.word(64).store(7, Relaxed);
        assert_eq!(Segment::<4096>::map(&fd).unwrap().word(64).load(Relaxed), 7);
    }

    #[test]
    fn a_file_that_is_or_could_become_too_short_is_refused() {
        let (_segment, short) = Segment::<4096>::create("test").unwrap();
        assert!(Segment::<8192>::map(short).is_err());
        let unsealed = rustix::fs::memfd_create("test", MemfdFlags::ALLOW_SEALING).unwrap();
        rustix::fs::ftruncate(&unsealed, 4096).unwrap();
        assert!(Segment::<4096>::map(unsealed).is_err());
    }
}
