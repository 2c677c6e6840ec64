//! Remote keys and their packed form, which `docs/wire-format.md` specifies.

#![forbid(unsafe_code)]

use std::io;

use ucx_ucs::span::Span;
use ucx_ucs::{Error, Result};
use ucx_uct::{Attachment, Ticket};

use super::Access;

const MAGIC: [u8; 3] = *b"UXK";
/// The versions of the packed form. Later releases keep reading both.
const PLAIN: u8 = 1;
const SHARED: u8 = 2;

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
}

impl RemoteKey {
    /// The length of the longest packed form.
    pub const MAX_PACKED_LEN: usize = 29 + Ticket::PACKED_LEN;

    /// The packed form.
    pub fn pack(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.push(if self.sharing.is_some() {
            SHARED
        } else {
            PLAIN
        });
        bytes.extend(
            [self.region, self.start, self.len]
                .map(u64::to_le_bytes)
                .as_flattened(),
        );
        if let Some((ticket, access)) = self.sharing {
            bytes.extend(ticket.pack());
            bytes.push(u8::from(access.read) | u8::from(access.write) << 1);
        }
        bytes
    }

    /// Reads the packed form, and nothing past it. Of anything else, it reads no further than the
    /// first difference.
    pub fn unpack(bytes: Span<'_>) -> Result<Self> {
        Self::unpack_fields(bytes).ok_or_else(|| {
tracing::error!(
                "this remote key is damaged, or from upstream UCX or a later ucx-rs; use one library in every process of the job"
);
Error::InvalidParam
})
    }

    fn unpack_fields(mut bytes: Span<'_>) -> Option<Self> {
        let is_ours = MAGIC
            .iter()
            .all(|&expected| bytes.pop() == Some([expected]));
        let [version @ (PLAIN | SHARED)] = is_ours.then(|| bytes.pop())?? else {
            return None;
        };
        let mut field = || bytes.pop().map(u64::from_le_bytes);
        let mut key = Self {
            region: field()?,
            start: field()?,
            len: field()?,
            sharing: None,
        };
        if version == SHARED {
            let (ticket, [rights]) = (Ticket::unpack(bytes.pop()?)?, bytes.pop()?);
            key.sharing = Some((
                ticket,
                Access {
                    read: rights & 1 != 0,
                    write: rights & 2 != 0,
                },
            ));
        }
        Some(key)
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

    /// A key as release 0.1.0 packed it. Every later release must read these bytes.
    const STORED: &[u8] =
        b"UXK\x01\x08\x07\x06\x05\x04\x03\x02\x01\x00\x10\0\0\0\x7f\0\0\x00\x01\0\0\0\0\0\0";

    #[test]
    fn the_stored_sample_still_opens() {
        let key = RemoteKey {
            region: 0x0102_0304_0506_0708,
            start: 0x7f00_0000_1000,
            len: 256,
            sharing: None,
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
        assert_eq!(
            (stored.len(), key.pack()),
            (RemoteKey::MAX_PACKED_LEN, stored)
        );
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
