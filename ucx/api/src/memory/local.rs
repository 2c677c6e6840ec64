//! This process's mapped memory.
#![allow(unsafe_code)]

use std::fmt;

use ucx_ucp::{self as ucp, Placement, RkeyDesc};

use super::view::Lock;
use super::{Extent, View};
use crate::held::HeldBuffer;
use crate::{BufferMut, Context, Failed, Result};

/// What peers may do with mapped memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only get.
    Read,
    /// Only put, and atomics that fetch nothing.
    Write,
    /// Everything.
    ReadWrite,
}

impl From<Access> for ucp::Rights {
    fn from(access: Access) -> Self {
        Self::of(access != Access::Write, access != Access::Read)
    }
}

impl Context {
    /// Maps `size` new bytes of zeroes, which start on a page.
    pub fn allocate(&self, size: usize, access: Access) -> Result<Memory> {
        self.map_pages(
            Placement::Allocate {
                len: size,
                address: 0,
            },
            access,
        )
    }

    /// Maps the memory that another process has [exported](Memory::export) as this one's own. It
    /// stays whatever that process does.
    pub fn import(&self, exported: &[u8], access: Access) -> Result<Memory> {
        self.map_pages(
            Placement::Exported(RkeyDesc::unpack(exported.into())?),
            access,
        )
    }

    fn map_pages(&self, placement: Placement, access: Access) -> Result<Memory> {
        // SAFETY: the placement names no bytes of ours, and the context locks regions.
        let mapping = unsafe { self.0.map(placement, access.into()) }?;
        Ok(Memory(Some((mapping, HeldBuffer::new(())))))
    }

    /// Maps a buffer of one piece, which [`Memory::unmap`] gives back.
    pub fn map<B: BufferMut>(&self, buffer: B, access: Access) -> Result<Memory<B>, Failed<B>> {
        let (held, spans) = HeldBuffer::to_fill(buffer);
        let placement = spans.contiguous().map(Placement::Existing);
        // SAFETY: nothing else reaches the buffer while it is mapped, and the context locks regions.
        match placement.and_then(|placement| unsafe { self.0.map(placement, access.into()) }) {
            Ok(mapping) => Ok(Memory(Some((mapping, held)))),
            Err(status) => Err(Failed {
                error: status.into(),
                // SAFETY: nothing was mapped.
                buffer: *unsafe { held.end() },
            }),
        }
    }
}

/// Memory that is open to the peers that hold its key, until it is dropped. Peers on this host
/// reach allocated memory by themselves; all other access waits for the worker to be progressed.
/// Any thread may use it.
pub struct Memory<B = ()>(Option<(ucp::Memory, HeldBuffer<B>)>);

impl<B> Memory<B> {
    fn mapping(&self) -> &ucp::Memory {
        &self.0.as_ref().expect("only the end takes the mapping").0
    }

    /// What a peer needs to [reach](crate::Endpoint::remote_memory) it.
    pub fn key(&self) -> Vec<u8> {
        self.mapping().key().pack()
    }

    /// What another process of this host needs to [import](Context::import) it. It works for
    /// allocated memory, if `UCX_TLS` allows shared memory.
    pub fn export(&self) -> Result<Vec<u8>> {
        Ok(self.mapping().export()?.pack())
    }

    /// The means to read and write it here.
    pub fn view(&self) -> View<'_> {
        let key = self.mapping().key();
        let start = self.mapping().locate(key.start as *mut u8) as u64;
        let size = key.len as usize;
        // SAFETY: the bytes stay mapped while they are borrowed, nothing refers to them, and the
        // context's workers take the region's lock.
        unsafe { View::new(Extent { start, size }, Lock::Region(self.mapping())) }
    }

    /// Ends all access by peers, and gives the buffer back.
    pub fn unmap(mut self) -> B {
        *self.end().expect("only the end takes the mapping")
    }

    fn end(&mut self) -> Option<Box<B>> {
        let (mapping, held) = self.0.take()?;
        drop(mapping);
        // SAFETY: once the mapping is gone, no access is under way and none can start.
        Some(unsafe { held.end() })
    }
}

impl<B> Drop for Memory<B> {
    fn drop(&mut self) {
        self.end();
    }
}

impl<B> fmt::Debug for Memory<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory")
            .field("size", &self.view().size())
            .finish()
    }
}
