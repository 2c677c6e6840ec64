//! One shared word by which quiet peers get a worker's attention, so that it need not poll them.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sys::segment::Segment;

/// The bits in the word. Each stands for a group of links.
pub(crate) const GROUPS: usize = 64;

#[derive(Debug)]
pub(crate) struct Doorbell(Segment<4096>);

impl Doorbell {
    pub(crate) fn create() -> io::Result<(Self, OwnedFd)> {
        let (segment, fd) = Segment::create("ucx-rs-doorbell")?;
        Ok((Self(segment), fd))
    }

    pub(crate) fn map(fd: OwnedFd) -> io::Result<Self> {
        Segment::map(fd).map(Self)
    }

    pub(crate) fn ring(&self, bit: u64) {
        self.0.word(0).fetch_or(bit, Release);
    }

    #[inline(always)]
    pub(crate) fn has_rung(&self) -> bool {
        self.0.word(0).load(Relaxed) != 0
    }

    /// Clears the word, and yields the groups that had rung.
    pub(crate) fn answer(&self) -> impl Iterator<Item = usize> + use<> {
        let mut rung = self.0.word(0).swap(0, Acquire);
        std::iter::from_fn(move || {
            let group = (rung != 0).then(|| rung.trailing_zeros() as usize)?;
            rung &= rung - 1;
            Some(group)
        })
    }
}
