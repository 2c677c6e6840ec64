//! Registered memory: the application's, and buffers of our own.

use std::io;
use std::sync::Arc;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use ucx_module::accelerator::DmaBuf;
use ucx_rdma_sys::{self as sys, call};
use ucx_ucs::span::{Span, SpanMut};

use super::{Owned, Port};

/// The bytes that this process may pin, if there is a limit.
pub fn memlock_limit() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}

/// Local bytes, as a WR names them.
pub type Sge = sys::ibv_sge;

/// Memory that a port may reach.
pub struct Mr {
    region: Owned<sys::ibv_mr>,
    pub lkey: u32,
    pub rkey: u32,
    _port: Arc<Port>,
}

impl Mr {
    /// The kernel checks the range, and pins its pages unless `access` asks for them on demand.
    pub fn new(port: &Arc<Port>, address: usize, len: usize, access: u32) -> io::Result<Self> {
        let (domain, start) = (port.domain.raw(), address as *mut _);
        // SAFETY: the domain is alive, and registering touches no byte.
        let region = unsafe {
            call!(ucx_verbs.ibv_reg_mr_iova2(domain, start, len as _, address as u64, access))
        };
        Ok(Self::of(port, Owned::new("register memory", region)?))
    }

    /// Requests name the pages by their address on the GPU.
    pub fn of_dmabuf(port: &Arc<Port>, pages: &DmaBuf, access: u32) -> io::Result<Self> {
        // SAFETY: the table does not change once the library is open.
        let register = unsafe { sys::ucx_verbs.ibv_reg_dmabuf_mr };
        let register = register.ok_or_else(|| io::Error::other("libibverbs has no dma-buf"))?;
        let DmaBuf {
            descriptor,
            offset,
            start,
            len,
        } = *pages;
        let domain = port.domain.raw();
        // SAFETY: the domain is alive, and the kernel checks the descriptor and the range.
        let region = unsafe {
            register(
                domain,
                offset,
                len as _,
                start as u64,
                descriptor,
                access as _,
            )
        };
        Ok(Self::of(port, Owned::new("register a dma-buf", region)?))
    }

    fn of(port: &Arc<Port>, region: Owned<sys::ibv_mr>) -> Self {
        // SAFETY: the region has just been made.
        let sys::ibv_mr { lkey, rkey, .. } = unsafe { *region.raw() };
        Self {
            region,
            lkey: lkey,
            rkey: rkey,
            _port: Arc::clone(port),
        }
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        // SAFETY: the region is ours. Requests that still name it fail.
        unsafe { call!(ucx_verbs.ibv_dereg_mr(self.region.raw())) };
    }
}

struct Pages(Owned<u8>, usize);

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and every view of it borrowed its buffers.
        let _ = unsafe { mm::munmap(self.0.raw().cast(), self.1) };
    }
}

/// Numbered buffers of one size. Their user knows which of them the device has.
pub struct Buffers {
    mr: Mr,
    pages: Pages,
    size: usize,
    count: u32,
}

impl Buffers {
    pub fn new(port: &Arc<Port>, count: u32, size: usize) -> io::Result<Self> {
        let size = size.next_multiple_of(64);
        let (len, rights) = (count as usize * size, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses the place.
        let start =
            unsafe { mm::mmap_anonymous(std::ptr::null_mut(), len, rights, MapFlags::PRIVATE) }?;
        let pages = Pages(Owned::new("allocate buffers", start.cast())?, len);
        // SAFETY: the pages are ours. Without this, a fork on an old kernel would part them from
        // the device; a child never uses them.
        let _ = unsafe { mm::madvise(start, len, Advice::LinuxDontFork) };
        Ok(Self {
            mr: Mr::new(port, start.addr(), len, sys::IBV_ACCESS_LOCAL_WRITE)?,
            pages,
            size,
            count,
        })
    }

    fn start(&self, index: u32) -> *mut u8 {
        assert!(index < self.count);
        self.pages.0.raw().wrapping_add(index as usize * self.size)
    }

    /// No more than the first `len` bytes of a buffer.
    pub fn sge(&self, index: u32, len: usize) -> Sge {
        Sge {
            addr: self.start(index).expose_provenance() as u64,
            length: len.min(self.size) as u32,
            lkey: self.mr.lkey,
        }
    }

    pub fn span(&self, index: u32) -> Span<'_> {
        // SAFETY: the buffer lies in the pages.
        unsafe { Span::from_raw(self.start(index), self.size) }
    }

    pub fn span_mut(&mut self, index: u32) -> SpanMut<'_> {
        // SAFETY: the buffer lies in the pages.
        unsafe { SpanMut::from_raw(self.start(index), self.size) }
    }

    /// The first `len` bytes of a buffer that the device has given back.
    pub fn bytes(&self, index: u32, len: usize) -> &[u8] {
        // SAFETY: the buffer lies in the pages, which start out as zeros. It is posted again only
        // by its owner, who cannot do that during this borrow.
        unsafe { std::slice::from_raw_parts(self.start(index), len.min(self.size)) }
    }
}
