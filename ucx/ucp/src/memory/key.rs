//! Remote keys and their packed form, which `docs/wire-format.md` specifies.

#![forbid(unsafe_code)]

use ucx_ucs::span::Span;
use ucx_ucs::{Error, Result};

/// The last byte is the version of the packed form. Later releases keep reading this one.
const MAGIC: [u8; 4] = *b"UXK\x01";

/// What a peer needs to reach mapped memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RemoteKey {
    pub(crate) region: u64,
    /// The owner's address of the first byte.
    pub start: u64,
    /// The number of bytes.
    pub len: u64,
}

impl RemoteKey {
    /// The length of the packed form.
    pub const PACKED_LEN: usize = 28;

    /// The packed form.
    pub fn pack(&self) -> [u8; Self::PACKED_LEN] {
        let mut bytes = [0; Self::PACKED_LEN];
        let fields = [self.region, self.start, self.len].map(u64::to_le_bytes);
        bytes[..4].copy_from_slice(&MAGIC);
        bytes[4..].copy_from_slice(fields.as_flattened());
        bytes
    }

    /// Reads the packed form. Of anything else, it reads no further than the first difference.
    pub fn unpack(mut bytes: Span<'_>) -> Result<Self> {
        if !MAGIC
            .iter()
            .all(|&expected| bytes.pop() == Some([expected]))
        {
            tracing::error!(
                "this remote key is damaged, or from upstream UCX or a later ucx-rs; use one library in every process of the job"
            );
            return Err(Error::InvalidParam);
        }
        let mut field = || {
            bytes
                .pop()
                .map(u64::from_le_bytes)
                .ok_or(Error::InvalidParam)
        };
        Ok(Self {
            region: field()?,
            start: field()?,
            len: field()?,
        })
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
        };
        assert_eq!(RemoteKey::unpack(STORED.into()), Ok(key));
        assert_eq!(RemoteKey::unpack(key.pack()[..].into()), Ok(key));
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
