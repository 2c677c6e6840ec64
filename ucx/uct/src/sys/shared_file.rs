//! Memory that another process of the host can map with no help from its owner.
//!
//! The owner keeps an anonymous, sealed file open, and a peer opens it through `/proc`, which the
//! kernel allows to the same user. A word after the data says whether the owner still offers it.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use rustix::fs::{self, Mode, OFlags};
use rustix::mm::{self, MapFlags, ProtFlags};
use ucx_ucs::identity::ProcessId;
use ucx_ucs::span::SpanMut;

use super::host;
use super::segment::{check_sealed, create_sealed};

/// The largest page. The word has one to itself, so that the owner need not map it.
const PAGE: usize = 64 * 1024;

static OPEN_FILES: AtomicUsize = AtomicUsize::new(0);

fn word_offset(len: usize) -> io::Result<usize> {
    len.checked_next_multiple_of(PAGE)
        .filter(|&offset| offset < isize::MAX as usize)
        .ok_or(io::ErrorKind::InvalidInput.into())
}

ucx_ucs::records! {
    /// Where a peer finds a shared file.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
    pub struct Locator {
        process: u32,
        descriptor: u32,
        inode: u64,
    }
}

/// The owner's side. Dropping it withdraws the offer, and leaves all mappings as they are.
#[derive(Debug)]
pub struct SharedFile {
    file: OwnedFd,
    word_offset: u64,
    locator: Locator,
    owner: ProcessId,
}

impl SharedFile {
    /// Puts a zeroed file in the place of `pages`. Peers must name it by `id`, which is not 0.
    ///
    /// # Safety
    /// `pages` must be a mapping of the caller's own, whose contents are of no use.
    pub unsafe fn replace(pages: SpanMut<'_>, id: u64) -> io::Result<Self> {
        if OPEN_FILES.load(Relaxed) >= host::descriptor_share() {
            return Err(rustix::io::Errno::MFILE.into());
        }
        let offset = word_offset(pages.len())?;
        let file = create_sealed("ucx-rs-memory", offset + 8)?;
        rustix::io::pwrite(&file, &id.to_ne_bytes(), offset as u64)?;
        let locator = Locator {
            process: std::process::id(),
            descriptor: file.as_raw_fd() as u32,
            inode: fs::fstat(&file)?.st_ino,
        };
        let (access, flags) = (
            ProtFlags::READ | ProtFlags::WRITE,
            MapFlags::SHARED | MapFlags::FIXED,
        );
        // The kernel would round it too, but an emulator with larger pages than its host does not.
        let len = pages.len().next_multiple_of(rustix::param::page_size());
        // SAFETY: nothing refers to the contents of `pages`, which this mapping replaces.
        unsafe { mm::mmap(pages.as_ptr().cast(), len, access, flags, &file, 0)? };
        OPEN_FILES.fetch_add(1, Relaxed);
        Ok(Self {
            file,
            word_offset: offset as u64,
            locator,
            owner: ProcessId::current(),
        })
    }

    /// Where peers find it.
    pub fn locator(&self) -> Locator {
        self.locator
    }
}

impl Drop for SharedFile {
    fn drop(&mut self) {
        // A forked child drops only its copy. The page exists, so the write cannot fail.
        if self.owner.is_current() {
            let _ = rustix::io::pwrite(&self.file, &[0; 8], self.word_offset);
        }
        OPEN_FILES.fetch_sub(1, Relaxed);
    }
}

/// A peer's mapping of a shared file. It stays accessible whatever the owner does.
#[derive(Debug)]
pub struct Attachment {
    bytes: SpanMut<'static>,
    word_offset: usize,
    id: u64,
}

// SAFETY: the mapping belongs to no thread, and its bytes are only copied or changed atomically.
unsafe impl Send for Attachment {}
// SAFETY: as for `Send`.
unsafe impl Sync for Attachment {}

impl Attachment {
    /// Maps the `len` bytes that the owner offers as `id`.
    pub fn open(locator: Locator, id: u64, len: usize) -> io::Result<Self> {
        // On another host or in another PID namespace the path leads to some other file, which
        // must not be opened: that alone can rewind a tape.
        let path = format!("/proc/{}/fd/{}", locator.process, locator.descriptor);
        let place = fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let found = fs::fstat(&place)?;
        if found.st_ino != locator.inode || !fs::FileType::from_raw_mode(found.st_mode).is_file() {
            return Err(io::ErrorKind::NotFound.into());
        }
        let path = format!("/proc/self/fd/{}", place.as_raw_fd());
        let file = fs::open(path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
        let word_offset = word_offset(len)?;
        check_sealed(&file, word_offset + 8)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, and the mapping lasts until `drop`.
        let bytes = unsafe {
            let start = mm::mmap(
                std::ptr::null_mut(),
                word_offset + 8,
                access,
                MapFlags::SHARED,
                file,
                0,
            )?;
            SpanMut::from_raw(start.cast(), len)
        };
        let attachment = Self {
            bytes,
            word_offset,
            id,
        };
        match attachment.is_offered() {
            true => Ok(attachment),
            false => Err(io::ErrorKind::NotFound.into()),
        }
    }

    /// The data.
    #[inline(always)]
    pub fn bytes(&self) -> SpanMut<'_> {
        self.bytes
    }

    /// Whether the owner still offers the memory.
    #[inline(always)]
    pub fn is_offered(&self) -> bool {
        // SAFETY: the word is aligned and inside the mapping, and any bits are a valid atomic.
        let word = unsafe { AtomicU64::from_ptr(self.bytes.as_ptr().add(self.word_offset).cast()) };
        self.id != 0 && word.load(Acquire) == self.id
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        // Through the C library, where memory hooks see it: the application has had its address.
        // SAFETY: this is our own mapping, and every view of it borrows `self`.
        unsafe { libc::munmap(self.bytes.as_ptr().cast(), self.word_offset + 8) };
    }
}

#[cfg(test)]
mod tests {
    use ucx_ucs::span::Span;

    use super::*;

    fn shared(id: u64) -> (SharedFile, SpanMut<'static>) {
        // SAFETY: the mapping is fresh, and is never unmapped.
        unsafe {
            let start = mm::mmap_anonymous(
                std::ptr::null_mut(),
                100,
                ProtFlags::READ,
                MapFlags::PRIVATE,
            );
            let pages = SpanMut::from_raw(start.unwrap().cast(), 100);
            (SharedFile::replace(pages, id).unwrap(), pages)
        }
    }

    #[test]
    fn a_peer_sees_the_bytes_and_the_withdrawal() {
        let (file, pages) = shared(7);
        let attachment = Attachment::open(file.locator(), 7, 100).unwrap();
        attachment.bytes().copy_from(Span::from(&[42][..]));
        // SAFETY: the page is mapped.
        assert_eq!(unsafe { pages.as_ptr().read_volatile() }, 42);
        drop(file);
        assert!(!attachment.is_offered());
    }

    #[test]
    fn another_file_name_or_length_is_refused() {
        let (file, _) = shared(7);
        let locator = file.locator();
        assert!(Attachment::open(locator, 8, 100).is_err());
        assert!(Attachment::open(locator, 7, PAGE + 1).is_err());
        assert!(Attachment::open(locator, 7, usize::MAX).is_err());
        assert!(
            Attachment::open(
                Locator {
                    descriptor: 2,
                    ..locator
                },
                7,
                100
            )
            .is_err()
        );
    }
}
