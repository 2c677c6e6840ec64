//! Remote keys and their packed form, which `docs/wire-format.md` specifies.

#![forbid(unsafe_code)]

use std::io;

use ucx_ucs::span::Span;
use ucx_ucs::{Error, Result};
use ucx_uct::packed::{self, LENGTH_LEN};
use ucx_uct::rdma::HcaKey;
use ucx_uct::{Attachment, Ticket};

use super::Access;
use crate::gpu::Shared;

const MAGIC: [u8; 3] = *b"UXK";
/// The versions of the packed form. Later releases keep reading them all. The first two have no
/// checksum, so no single flipped bit turns the third into one of them.
const PLAIN: u8 = 1;
const SHARED: u8 = 2;
const SEALED: u8 = 4;
const LENGTH_AT: usize = MAGIC.len() + 1;

const SECTION_SHARING: u8 = 1;
const SECTION_ADAPTER: u8 = 2;
const SECTION_GPU: u8 = 8;

/// Why bytes are no key.
enum Refusal {
    Foreign,
    Format(u8),
    Damaged,
}

fn pack_rights(access: Access) -> u8 {
    u8::from(access.read) | (u8::from(access.write) << 1)
}

fn unpack_rights([rights]: [u8; 1]) -> Access {
    let (read, write) = (rights & 1 != 0, rights & 2 != 0);
    Access { read, write }
}

/// What a peer needs to reach mapped memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RemoteKey {
    pub(crate) region: u64,
    /// The owner's address of the first byte.
    pub start: u64,
    /// The number of bytes.
    pub len: u64,
    /// How a process of the same host maps the memory, and what it may do there.
    pub(super) sharing: Option<(Ticket, Access)>,
    /// How an adapter reaches it.
    pub(crate) adapter: Option<HcaKey>,
    /// The same for memory on a GPU.
    pub(super) on_gpu: Option<(Shared, Access)>,
}

impl RemoteKey {
    /// No packed form is longer.
    pub const MAX_PACKED_LEN: usize = 4096;

    /// The packed form.
    pub fn pack(&self) -> Vec<u8> {
        let mut bytes = [&MAGIC[..], &[SEALED], &[0; LENGTH_LEN]].concat();
        bytes.extend(
            [self.region, self.start, self.len]
                .map(u64::to_le_bytes)
                .as_flattened(),
        );
        if let Some((ticket, access)) = self.sharing {
            bytes.extend([SECTION_SHARING, Ticket::PACKED_LEN as u8 + 1]);
            bytes.extend(ticket.pack());
            bytes.push(pack_rights(access));
        }
        if let Some((shared, access)) = self.on_gpu {
            bytes.extend([SECTION_GPU, Shared::PACKED_LEN as u8 + 1]);
            bytes.extend(shared.pack());
            bytes.push(pack_rights(access));
        }
        if let Some(adapter) = self.adapter {
            bytes.extend([SECTION_ADAPTER, HcaKey::PACKED_LEN as u8]);
            bytes.extend(adapter.pack());
        }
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
                    "this remote key has format {format}, from a later release; use one release of ucx-rs in every process of the job"
                ),
                Refusal::Damaged => tracing::error!(
                    "this remote key is damaged; pass on every byte of the length that packing reported"
                ),
            }
            Error::InvalidParam
        })
    }

    pub(crate) fn without_adapter(self) -> Self {
        Self {
            adapter: None,
            ..self
        }
    }

    fn unpack_any(whole: Span<'_>) -> Result<Self, Refusal> {
        let mut rest = whole;
        if !MAGIC.iter().all(|&expected| rest.pop() == Some([expected])) {
            return Err(Refusal::Foreign);
        }
        match rest.pop().ok_or(Refusal::Damaged)? {
            [PLAIN] => Self::unpack_range(&mut rest),
            [SHARED] => Self::unpack_range(&mut rest).and_then(|key| key.with_sharing(rest)),
            [SEALED] => Self::unpack_sealed(whole),
            [other] => return Err(Refusal::Format(other)),
        }
        .ok_or(Refusal::Damaged)
    }

    fn unpack_sealed(whole: Span<'_>) -> Option<Self> {
        let len = packed::length(whole.skip(LENGTH_AT).pop()?)
            .filter(|&len| len <= whole.len().min(Self::MAX_PACKED_LEN))?;
        let mut bytes = Vec::new();
        whole.take(len).append_to(&mut bytes);
        let fields = packed::verified(&bytes)?.get(LENGTH_AT + LENGTH_LEN..)?;
        let (range, mut sections) = fields.split_at_checked(3 * size_of::<u64>())?;
        let mut key = Self::unpack_range(&mut range.into())?;
        while !sections.is_empty() {
            // Any other section is a way to the memory that this release lacks.
            match packed::pop_section(&mut sections)? {
                (SECTION_SHARING, contents) => key = key.with_sharing(contents.into())?,
                (SECTION_ADAPTER, contents) => {
                    key.adapter = Some(HcaKey::unpack(*contents.first_chunk()?))
                }
                (SECTION_GPU, contents) => key = key.with_gpu(contents.into())?,
                _ => {}
            }
        }
        Some(key)
    }

    fn unpack_range(bytes: &mut Span<'_>) -> Option<Self> {
        let mut field = || bytes.pop().map(u64::from_le_bytes);
        Some(Self {
            region: field()?,
            start: field()?,
            len: field()?,
            sharing: None,
            adapter: None,
            on_gpu: None,
        })
    }

    fn with_sharing(mut self, mut bytes: Span<'_>) -> Option<Self> {
        self.sharing = Some((Ticket::unpack(bytes.pop()?)?, unpack_rights(bytes.pop()?)));
        Some(self)
    }

    fn with_gpu(mut self, mut bytes: Span<'_>) -> Option<Self> {
        self.on_gpu = Some((Shared::unpack(&mut bytes)?, unpack_rights(bytes.pop()?)));
        Some(self)
    }

    /// Maps the memory. Nothing if its owner does not share it.
    pub(super) fn attach(&self) -> Option<io::Result<(Attachment, Access)>> {
        let (ticket, access) = self.sharing?;
        let len = usize::try_from(self.len).unwrap_or(usize::MAX);
        Some(Attachment::open(ticket, self.region, len).map(|attachment| (attachment, access)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A key of format 1. Every later release must read these bytes.
    const STORED: &[u8] =
        b"UXK\x01\x08\x07\x06\x05\x04\x03\x02\x01\x00\x10\0\0\0\x7f\0\0\x00\x01\0\0\0\0\0\0";
    /// The same with a checksum, and with the sharing of the test below.
    const STORED_SEALED: &[u8] = b"UXK\
        \x04\xc9\x36\0\x08\x07\x06\x05\x04\x03\x02\x01\0\x10\0\0\0\x7f\0\0\0\x01\0\0\0\0\0\0\
        \x01\x11\x39\x30\0\0\x07\0\0\0\x01\x04\0\0\0\0\0\0\x01\x7a\x6e\x91\xc5";

    #[test]
    fn the_stored_sample_still_opens() {
        let key = RemoteKey {
            region: 0x0102_0304_0506_0708,
            start: 0x7f00_0000_1000,
            len: 256,
            sharing: None,
            adapter: None,
            on_gpu: None,
        };
        assert_eq!(RemoteKey::unpack(STORED.into()), Ok(key));
        assert_eq!(RemoteKey::unpack(key.pack()[..].into()), Ok(key));
    }

    #[test]
    fn the_stored_sample_of_a_shared_key_still_opens() {
        let ticket = b"\x39\x30\0\0\x07\0\0\0\x01\x04\0\0\0\0\0\0";
        let stored = [b"UXK\x02", &STORED[4..], ticket, b"\x01"].concat();
        let key = RemoteKey::unpack(stored[..].into()).unwrap();
        assert_eq!(
            (key.len, key.sharing),
            (256, Ticket::unpack(*ticket).zip(Some(Access::READ)))
        );
        assert_eq!(RemoteKey::unpack(STORED_SEALED.into()), Ok(key));
        assert_eq!(key.pack(), STORED_SEALED);
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_refused() {
        for at in 0..STORED_SEALED.len() {
            assert!(RemoteKey::unpack(STORED_SEALED[..at].into()).is_err());
            for bit in 0..8 {
                let mut damaged = STORED_SEALED.to_vec();
                damaged[at] ^= 1 << bit;
                let unpacked = RemoteKey::unpack(damaged[..].into());
                assert!(unpacked.is_err(), "byte {at}, bit {bit}");
            }
        }
    }

    #[test]
    fn foreign_and_short_keys_are_refused() {
        assert_eq!(
            RemoteKey::unpack([0; 28][..].into()),
            Err(Error::InvalidParam)
        );
        assert_eq!(
            RemoteKey::unpack(STORED[..20].into()),
            Err(Error::InvalidParam)
        );
    }
}
