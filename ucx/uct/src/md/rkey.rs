//! The contents of an rkey and their packed form, which `docs/wire-format.md` specifies.

#![forbid(unsafe_code)]

use std::io;

use ucx_ucs::codec::Field;
use ucx_ucs::packed::{self, LENGTH_LEN};
use ucx_ucs::span::Span;
use ucx_ucs::{Error, Result, packed_as, records};

use super::{IpcHandle, Rights, Target, seal_of};
use crate::Sealed;
use crate::rdma::HcaKey;
use crate::sys::shared_pages::{Attachment, Locator};

const MAGIC: [u8; 3] = *b"UXK";
/// The version of the packed form. Later releases keep reading it.
const FORMAT: u8 = 4;
const LENGTH_AT: usize = MAGIC.len() + 1;

const SECTION_FILE: u8 = 1;
const SECTION_HCA: u8 = 2;
const SECTION_IPC: u8 = 8;
const SECTION_UCT: u8 = 16;
const SECTION_SEAL: u8 = 32;
const SECTION_SYSV: u8 = 64;
const SECTION_SYMMETRIC: u8 = 128;

// A mapping can only be read or written.
packed_as!(Rights as u8, |rights| rights.0 & 3, |bits| Some(
    Rights::of(bits & 1 != 0, bits & 2 != 0)
));
packed_as!(HcaKey as [u8; HcaKey::PACKED_LEN], HcaKey::pack, |bytes| {
    Some(HcaKey::unpack(bytes))
});

records! {
    /// What an rkey of `uct.h` adds.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
    pub(crate) struct UctSection {
        /// Names the component.
        pub(crate) mark: u8,
        /// All bits of the region's [`Rights`].
        pub(crate) rights: u8,
        /// The owner's, for cross-memory attach.
        pub(crate) pid: Option<u32>,
    }
}

/// Why bytes are no key.
enum Refusal {
    Foreign,
    Format(u8),
    Damaged,
}

/// What a peer needs to reach mapped memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RkeyDesc {
    pub(crate) region: u64,
    /// The owner's address of the first byte.
    pub start: u64,
    /// The number of bytes.
    pub len: u64,
    /// How a process of the same host maps the memory, and what it may do there.
    pub(super) shared: Option<(Locator, Rights)>,
    /// For cross-memory attach: the owner's address of the region's seal, and what it allows.
    pub(crate) seal: Option<(u64, Rights)>,
    /// How an HCA reaches it.
    pub hca: Option<HcaKey>,
    /// How a process of the same host maps it, if it lies on a device.
    pub ipc: Option<(IpcHandle, Rights)>,
    pub(crate) uct: Option<UctSection>,
    /// An id that the owner takes in place of `region`, and that other owners use too.
    pub(super) symmetric_id: Option<u64>,
}

impl RkeyDesc {
    /// No packed form is longer.
    pub const MAX_PACKED_LEN: usize = 4096;

    /// How a message names the owner's `address`.
    #[inline(always)]
    pub fn target(&self, address: u64) -> Target {
        Target {
            region: self.region,
            address,
        }
    }

    /// Whether `len` bytes at the owner's `address` lie in the memory.
    #[inline]
    pub fn contains(&self, address: u64, len: usize) -> bool {
        let room = address
            .checked_sub(self.start)
            .and_then(|at| self.len.checked_sub(at));
        room >= Some(len as u64)
    }

    /// How cross-memory attach names `len` bytes at `address`, if their owner allows the access.
    pub fn sealed(&self, address: u64, len: usize, wanted: Rights) -> Option<Sealed> {
        let (seal_address, rights) = self.seal?;
        (rights.covers(wanted) && self.contains(address, len)).then_some(Sealed {
            address,
            seal_address,
            seal: seal_of(self.region),
        })
    }

    /// The packed form.
    pub fn pack(&self) -> Vec<u8> {
        let mut bytes = [&MAGIC[..], &[FORMAT], &[0; LENGTH_LEN]].concat();
        (self.region, (self.start, self.len)).pack_into(&mut bytes);
        match self.shared {
            Some((Locator::Sysv(segment), rights)) => {
                packed::push_section(&mut bytes, SECTION_SYSV, Some((segment, rights)));
            }
            Some((Locator::File(file), rights)) => {
                packed::push_section(&mut bytes, SECTION_FILE, Some((file, rights)));
            }
            None => {}
        }
        packed::push_section(&mut bytes, SECTION_IPC, self.ipc);
        packed::push_section(&mut bytes, SECTION_HCA, self.hca);
        packed::push_section(&mut bytes, SECTION_UCT, self.uct);
        packed::push_section(&mut bytes, SECTION_SEAL, self.seal);
        packed::push_section(&mut bytes, SECTION_SYMMETRIC, self.symmetric_id);
        packed::seal(&mut bytes, LENGTH_AT);
        bytes
    }

    /// Reads the packed form, and nothing past it. Of anything else, it reads no further than the
    /// first difference.
    pub fn unpack(bytes: Span<'_>) -> Result<Self> {
        Self::unpack_any(bytes).map_err(|refusal| {
            match refusal {
                Refusal::Foreign => tracing::error!(
                    "this remote key was not made by ucx-rs; upstream UCX has another format, so load ucx-rs in every process of the job"
                ),
                Refusal::Format(format) => tracing::error!(
                    "this remote key has format {format}, from another release; use one release of ucx-rs in every process of the job"
                ),
                Refusal::Damaged => tracing::error!(
                    "this remote key is damaged; pass on every byte of the length that packing reported"
                ),
            }
            Error::InvalidParam
        })
    }

    fn unpack_any(whole: Span<'_>) -> Result<Self, Refusal> {
        let mut rest = whole;
        if !MAGIC.iter().all(|&expected| rest.pop() == Some([expected])) {
            return Err(Refusal::Foreign);
        }
        match rest.pop().ok_or(Refusal::Damaged)? {
            [FORMAT] => Self::unpack_sealed(whole),
            [other] => return Err(Refusal::Format(other)),
        }
        .ok_or(Refusal::Damaged)
    }

    fn unpack_sealed(whole: Span<'_>) -> Option<Self> {
        let len = packed::length(whole.skip(LENGTH_AT).pop()?)
            .filter(|&len| len <= whole.len().min(Self::MAX_PACKED_LEN))?;
        let mut bytes = Vec::new();
        whole.take(len).append_to(&mut bytes);
        let fields = &mut packed::verified(&bytes)?.get(LENGTH_AT + LENGTH_LEN..)?;
        let (region, (start, len)) = Field::take(fields)?;
        let mut key = Self {
            region,
            start,
            len,
            shared: None,
            seal: None,
            hca: None,
            ipc: None,
            uct: None,
            symmetric_id: None,
        };
        while !fields.is_empty() {
            match packed::pop_section(fields)? {
                (SECTION_FILE, mut contents) => {
                    let (file, rights) = Field::take(&mut contents)?;
                    key.shared = Some((Locator::File(file), rights));
                }
                (SECTION_SYSV, mut contents) => {
                    let (segment, rights) = Field::take(&mut contents)?;
                    key.shared = Some((Locator::Sysv(segment), rights));
                }
                (SECTION_HCA, mut contents) => key.hca = Some(Field::take(&mut contents)?),
                (SECTION_IPC, mut contents) => key.ipc = Some(Field::take(&mut contents)?),
                (SECTION_UCT, mut contents) => key.uct = Some(Field::take(&mut contents)?),
                (SECTION_SEAL, mut contents) => key.seal = Some(Field::take(&mut contents)?),
                (SECTION_SYMMETRIC, mut contents) => {
                    key.symmetric_id = Some(Field::take(&mut contents)?);
                }
                // A way to the memory that this release lacks.
                _ => {}
            }
        }
        Some(key)
    }

    /// Maps the memory. `None` if its owner does not share it.
    pub(crate) fn attach(&self) -> Option<io::Result<(Attachment, Rights)>> {
        let (locator, rights) = self.shared?;
        let len = usize::try_from(self.len).unwrap_or(usize::MAX);
        Some(Attachment::open(locator, self.region, len).map(|attachment| (attachment, rights)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every later release must read these bytes.
    const STORED: &[u8] = b"UXK\
        \x04\xc9\x36\0\x08\x07\x06\x05\x04\x03\x02\x01\0\x10\0\0\0\x7f\0\0\0\x01\0\0\0\0\0\0\
        \x01\x11\x39\x30\0\0\x07\0\0\0\x01\x04\0\0\0\0\0\0\x01\x7a\x6e\x91\xc5";

    #[test]
    fn the_stored_sample_still_opens() {
        let mut locator = &b"\x39\x30\0\0\x07\0\0\0\x01\x04\0\0\0\0\0\0"[..];
        let key = RkeyDesc {
            region: 0x0102_0304_0506_0708,
            start: 0x7f00_0000_1000,
            len: 256,
            shared: Field::take(&mut locator)
                .map(Locator::File)
                .zip(Some(Rights::GET)),
            seal: None,
            hca: None,
            ipc: None,
            uct: None,
            symmetric_id: None,
        };
        assert_eq!(RkeyDesc::unpack(STORED.into()), Ok(key));
        assert_eq!(key.pack(), STORED);
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_refused() {
        for at in 0..STORED.len() {
            assert!(RkeyDesc::unpack(STORED[..at].into()).is_err());
            for bit in 0..8 {
                let mut damaged = STORED.to_vec();
                damaged[at] ^= 1 << bit;
                let unpacked = RkeyDesc::unpack(damaged[..].into());
                assert!(unpacked.is_err(), "byte {at}, bit {bit}");
            }
        }
    }

    #[test]
    fn foreign_and_short_keys_are_refused() {
        assert_eq!(
            RkeyDesc::unpack([0; 28][..].into()),
            Err(Error::InvalidParam)
        );
        assert_eq!(
            RkeyDesc::unpack(STORED[..20].into()),
            Err(Error::InvalidParam)
        );
    }
}
