//! What peers may do with a region.

use std::ops::BitOr;

/// A set of rights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rights(pub u8);

impl Rights {
    /// Nothing.
    pub const NONE: Self = Self(0);
    /// Gets.
    pub const GET: Self = Self(1);
    /// Puts.
    pub const PUT: Self = Self(2);
    /// Atomic operations that return nothing.
    pub const POST: Self = Self(4);
    /// Atomic operations that return the old word.
    pub const FETCH: Self = Self(8);

    /// The rights that follow from reading and writing. An atomic operation writes.
    pub fn of(read: bool, write: bool) -> Self {
        let when = |is_given, rights| if is_given { rights } else { Self::NONE };
        when(read, Self::GET)
            | when(write, Self::PUT | Self::POST)
            | when(read && write, Self::FETCH)
    }

    /// Whether all of `wanted` are among them.
    #[inline(always)]
    pub fn covers(self, wanted: Self) -> bool {
        self.0 & wanted.0 == wanted.0
    }
}

impl BitOr for Rights {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
