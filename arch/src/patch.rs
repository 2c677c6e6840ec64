//! Machine code that diverts every call of a function to another one.
//!
//! The function's first instruction becomes a short jump to a *stub* nearby, and the stub goes on
//! to the replacement. Nothing is moved, so the original can never be called again. The rest of it
//! stays intact for the threads that are already inside. This module only encodes: the caller finds
//! room for the stub and does the writing.

#![allow(unsafe_code)]

use core::ops::{Deref, RangeInclusive};

use crate::backend::patch as backend;

/// Whether this backend can divert functions. The generic one cannot.
pub const IS_SUPPORTED: bool = !cfg!(backend = "generic");

/// A few instructions.
#[derive(Clone, Copy, Debug)]
pub struct Code {
    bytes: [u8; Self::CAPACITY],
    len: usize,
}

impl Code {
    /// No code is longer, and a multiple of this is aligned well enough for any stub.
    pub const CAPACITY: usize = 128;

    pub(crate) const EMPTY: Self = Self {
        bytes: [0; Self::CAPACITY],
        len: 0,
    };

    pub(crate) fn of(pieces: &[impl AsRef<[u8]>]) -> Self {
        let mut code = Self::EMPTY;
        for piece in pieces.iter().map(AsRef::as_ref) {
            code.bytes[code.len..][..piece.len()].copy_from_slice(piece);
            code.len += piece.len();
        }
        code
    }
}

impl Deref for Code {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// The place in a function where it can be diverted.
#[derive(Clone, Debug)]
pub struct Site {
    /// Where the jump goes in.
    pub address: usize,
    /// Where the stub may start. If that is a single address, it need not be aligned.
    pub reach: RangeInclusive<usize>,
    /// A jump to itself, where the real jump would also change the second instruction. It must be
    /// written first, and stay until no thread can be just behind it. None is inside a system call
    /// there.
    pub gate: Option<Code>,
    /// Undoes what the function has done before `address`.
    pub(crate) undo: Code,
}

impl Site {
    /// The site of `function`, whose ELF symbol has `st_other`, unless it starts in an unknown way.
    ///
    /// # Safety
    /// `function` is a pointer to a function of at least 16 bytes, whose code can be read.
    pub unsafe fn of(function: usize, st_other: u8) -> Option<Self> {
        // SAFETY: the caller vouches for the function.
        let (address, start) = unsafe {
            let address = code_address(function);
            (address, &*core::ptr::with_exposed_provenance(address))
        };
        backend::site(address, start, st_other)
    }

    /// The jump to a stub at `stub`, which must be within reach.
    pub fn jump(&self, stub: usize) -> Code {
        assert!(self.reach.contains(&stub));
        backend::jump(stub.wrapping_sub(self.address) as i64)
    }

    /// The stub that leads from here to the function pointer `replacement`.
    pub fn stub(&self, replacement: usize) -> Code {
        Code::of(&[&*self.undo, &*stub(replacement)])
    }

    /// A site whose jump reaches `distance` bytes either way.
    #[cfg(not(backend = "generic"))]
    pub(crate) fn new(address: usize, distance: usize, gate: Option<Code>) -> Self {
        Self {
            address,
            reach: address.saturating_sub(distance)..=address.saturating_add(distance),
            gate,
            undo: Code::EMPTY,
        }
    }
}

/// Code that, wherever it is put, acts like the function pointer `function`, for up to six
/// integer arguments.
pub fn stub(function: usize) -> Code {
    backend::stub(function as u64)
}

/// In the first Power ABI, a function pointer points to a descriptor: the address of the code, then
/// that of its table of contents.
pub(crate) const HAS_DESCRIPTORS: bool = cfg!(all(
    backend = "ppc64",
    target_endian = "big",
    target_env = "gnu"
));

/// Where the instructions of a function start, which is also what a slot of a procedure linkage
/// table holds.
///
/// # Safety
/// `function` is a function pointer.
pub unsafe fn code_address(function: usize) -> usize {
    if HAS_DESCRIPTORS {
        // SAFETY: it points to a descriptor.
        unsafe { *core::ptr::with_exposed_provenance(function) }
    } else {
        function
    }
}
