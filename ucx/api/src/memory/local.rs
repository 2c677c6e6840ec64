//! This process's mapped memory.
#![allow(unsafe_code)]

use std::fmt;

use ucx_ucp::{self as ucp, Placement};

use super::{Extent, View};
use crate::loan::Loan;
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

impl From<Access> for ucp::Access {
    fn from(access: Access) -> Self {
        Self {
            read: access != Access::Write,
            write: access != Access::Read,
        }
    }
}

impl Context {
    /// Maps `size` new bytes of zeroes, which start on a page.
    pub fn allocate(&self, size: usize, access: Access) -> Result<Memory> {
        let placement = Placement::Allocate {
            len: size,
            address: 0,
            is_fixed: false,
        };
        let mapping = self.0.map(placement, access.into())?;
        Ok(Memory(Some((mapping, Loan::new(())))))
    }

    /// Maps a buffer of one piece, which [`Memory::unmap`] gives back.
    pub fn map<B: BufferMut>(&self, buffer: B, access: Access) -> Result<Memory<B>, Failed<B>> {
        let (loan, room) = Loan::to_fill(buffer);
        let placement = room.in_one_piece().map(Placement::Existing);
        match placement.and_then(|placement| self.0.map(placement, access.into())) {
            Ok(mapping) => Ok(Memory(Some((mapping, loan)))),
            Err(status) => Err(Failed {
                error: status.into(),
                // SAFETY: nothing was mapped.
                buffer: *unsafe { loan.end() },
            }),
        }
    }
}

/// Memory that is open to the peers that hold its key, until it is dropped. Some worker of its
/// context must progress for them to reach it. Any thread may use it.
pub struct Memory<B = ()>(Option<(ucp::Memory, Loan<B>)>);

impl<B> Memory<B> {
    fn mapping(&self) -> &ucp::Memory {
        &self.0.as_ref().expect("only the end takes the mapping").0
    }

    /// What a peer needs to [reach](crate::Endpoint::remote_memory) it.
    pub fn key(&self) -> Vec<u8> {
        self.mapping().key().pack()
    }

    /// The means to read and write it here.
    pub fn view(&self) -> View<'_> {
        let key = self.mapping().key();
        // SAFETY: the bytes stay mapped while they are borrowed, and no one else may refer to them.
        unsafe {
            View::new(Extent {
                start: key.start,
                size: key.len as usize,
            })
        }
    }

    /// Ends all access by peers, and gives the buffer back.
    pub fn unmap(mut self) -> B {
        *self.end().expect("only the end takes the mapping")
    }

    fn end(&mut self) -> Option<Box<B>> {
        let (mapping, loan) = self.0.take()?;
        drop(mapping);
        // SAFETY: once the mapping is gone, no access is under way and none can start.
        Some(unsafe { loan.end() })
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
