//! The buffers of transfers, and their contents.

#![allow(unsafe_code)]

mod pages;
mod pattern;

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

pub use pages::Pages;
pub use pattern::{FILL_BYTE, Fill, LINE, Mismatch, Tile};

/// Memory of any kind, as the code that fills and checks it needs it. That code runs only between
/// iterations, when no executor touches the memory.
pub trait Storage: Send + Sync {
    /// Where it starts, for executors.
    fn address(&self) -> usize;

    fn write(&self, offset: usize, data: &[u8]) -> Result<()>;

    fn read(&self, offset: usize, out: &mut [u8]) -> Result<()>;

    /// Where to start looking for a mismatch in `range`, or `None` if there is known to be none.
    fn suspect(&self, _range: Range<usize>, _tile: &Tile) -> Result<Option<usize>> {
        Ok(Some(0))
    }
}

impl Pages {
    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset + len <= self.len);
        (self.address + offset) as *mut u8
    }
}

impl Storage for Pages {
    fn address(&self) -> usize {
        self.address
    }

    fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        // SAFETY: the range is in the mapping, and nothing else uses it between iterations.
        unsafe {
            self.at(offset, data.len())
                .copy_from_nonoverlapping(data.as_ptr(), data.len())
        };
        Ok(())
    }

    fn read(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        // SAFETY: the range is in the mapping, and nothing else uses it between iterations.
        unsafe {
            self.at(offset, out.len())
                .copy_to_nonoverlapping(out.as_mut_ptr(), out.len())
        };
        Ok(())
    }
}

/// One source or destination of one transfer. A clone is the same memory.
#[derive(Clone)]
pub struct Buffer {
    storage: Arc<dyn Storage>,
    offset: usize,
    len: usize,
}

impl Buffer {
    /// `len` bytes from `offset` in the storage, which has room for them.
    pub fn new(storage: Arc<dyn Storage>, offset: usize, len: usize) -> Self {
        Self {
            storage,
            offset,
            len,
        }
    }

    pub fn address(&self) -> usize {
        self.storage.address() + self.offset
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn part(&self, range: &Range<usize>) -> Self {
        assert!(range.end <= self.len);
        Self::new(self.storage.clone(), self.offset + range.start, range.len())
    }

    /// Repeats `data` through the buffer.
    pub fn fill(&self, data: &[u8]) -> Result<()> {
        (0..self.len).step_by(data.len()).try_for_each(|at| {
            self.storage
                .write(self.offset + at, &data[..data.len().min(self.len - at)])
        })
    }

    /// Makes every value differ from what a transfer should write.
    pub fn clear(&self, expected: &Tile) -> Result<()> {
        self.fill(&vec![
            expected.blank();
            self.len.min(expected.bytes().len())
        ])
    }

    /// Inverts a byte, if the buffer is that long.
    pub fn corrupt(&self, offset: usize) -> Result<()> {
        if offset < self.len {
            let mut byte = [0];
            self.storage.read(self.offset + offset, &mut byte)?;
            self.storage.write(self.offset + offset, &[!byte[0]])?;
        }
        Ok(())
    }

    pub fn first_mismatch(&self, expected: &Tile) -> Result<Option<Mismatch>> {
        let Some(suspect) = self
            .storage
            .suspect(self.offset..self.offset + self.len, expected)?
        else {
            return Ok(None);
        };
        let step = expected.bytes().len();
        let mut copy = vec![0; step.min(self.len)];
        for at in (suspect - suspect % step..self.len).step_by(step) {
            let copy = &mut copy[..step.min(self.len - at)];
            self.storage.read(self.offset + at, copy)?;
            if let Some(mismatch) = expected.compare(at, copy) {
                return Ok(Some(mismatch));
            }
        }
        Ok(None)
    }
}
