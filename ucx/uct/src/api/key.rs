//! Remote keys, whose packed form `docs/wire-format.md` specifies, and the peer's view by them.

use std::io;
use std::sync::Arc;

use ucx_ucs::codec::Field;
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result};

use super::component::Reach;
use super::memory::{Region, Rights};
use super::wire::Target;
use crate::Attachment;
use crate::packed::{self, CHECKSUM_LEN, LENGTH_LEN, pop};
use crate::sys::cross_memory::Process;

/// With the version of the format.
const MAGIC: [u8; 4] = *b"UXT\x01";
const FIELDS_AT: usize = MAGIC.len() + LENGTH_LEN;
const LOCATOR_LEN: usize = 16;

/// The length of a packed key.
pub const KEY_LEN: usize = FIELDS_AT + 2 + 3 * 8 + LOCATOR_LEN + CHECKSUM_LEN;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Key {
    pub(super) reach: Reach,
    pub(super) rights: Rights,
    pub(super) id: u64,
    pub(super) start: u64,
    pub(super) len: u64,
}

/// What a peer of the same host needs besides.
pub(super) enum Locator {
    None,
    File(crate::Locator),
    /// The address of the region's seal in this process.
    Seal(u64),
}

impl Key {
    /// A value that the owner holds in no other place than a live region's seal.
    pub(super) fn seal(&self) -> u64 {
        !self.id
    }

    /// Where `len` bytes at the owner's `address` are in the region, if they may be used so.
    #[inline]
    pub(super) fn offset_of(&self, address: u64, len: usize, wanted: Rights) -> Result<usize> {
        let offset = address.wrapping_sub(self.start);
        if offset > self.len || len as u64 > self.len - offset {
            Err(Error::InvalidAddr)
        } else if self.rights.0 & wanted.0 != wanted.0 {
            Err(Error::Rejected)
        } else {
            Ok(offset as usize)
        }
    }

    pub(super) fn pack(&self, locator: Locator) -> [u8; KEY_LEN] {
        let marks = [self.reach as u8, self.rights.0];
        let mut bytes = [&MAGIC[..], &[0; LENGTH_LEN], &marks].concat();
        bytes.extend(
            [self.id, self.start, self.len]
                .map(u64::to_le_bytes)
                .concat(),
        );
        bytes.extend(match locator {
            Locator::None => vec![0; LOCATOR_LEN],
            Locator::File(ticket) => ticket.to_bytes(),
            Locator::Seal(at) => [std::process::id().into(), at]
                .map(u64::to_le_bytes)
                .concat(),
        });
        packed::seal(&mut bytes, MAGIC.len());
        bytes.try_into().expect("the parts add up to the length")
    }

    /// Of bytes that are no key, it reads no further than the first difference.
    fn unpack(reach: Reach, mut whole: Span<'_>) -> Option<(Self, [u8; LOCATOR_LEN])> {
        let mut start = whole;
        if !MAGIC.iter().all(|&byte| start.pop() == Some([byte])) {
            return None;
        }
        let bytes: [u8; KEY_LEN] = whole.pop()?;
        let fields = &mut &packed::verified(&bytes)?[FIELDS_AT..];
        let [mark, rights] = pop(fields)?;
        let mut number = || pop(fields).map(u64::from_le_bytes);
        let key = Self {
            reach,
            rights: Rights(rights),
            id: number()?,
            start: number()?,
            len: number()?,
        };
        Some((key, pop(fields)?)).filter(|_| mark == reach as u8)
    }
}

#[derive(Debug)]
enum View {
    Own(Arc<Region>),
    Attached(Attachment),
    /// With the address of the region's seal.
    Process(Process, u64),
    Distant,
}

/// An unpacked key.
#[derive(Debug)]
pub struct RemoteMemory {
    pub(super) key: Key,
    view: View,
}

impl RemoteMemory {
    /// Reads a key that a domain with the same `reach` has packed.
    ///
    /// # Safety
    /// Unless `reach` is `Messages`, an intact key must come from `Memory::packed_key`, since it
    /// says which addresses to touch. That memory must not be dropped during an access, accesses that
    /// conflict must not overlap in time, and no copy may overlap its own source.
    #[allow(unsafe_code)]
    pub unsafe fn unpack(reach: Reach, bytes: Span<'_>) -> Result<Self> {
        let (key, locator) = Key::unpack(reach, bytes).ok_or_else(|| {
            tracing::error!(
                "this is no whole remote key of the same component; pass on rkey_packed_size bytes, and load ucx-rs in every process of the job"
            );
            Error::InvalidParam
        })?;
        let view = View::open(&key, locator).map_err(|error| {
            tracing::error!(
                "cannot reach the memory of a remote key: {error}; it must still exist, in a process that this transport reaches"
            );
            Error::Unreachable
        })?;
        Ok(Self { key, view })
    }

    /// Our own view of `len` bytes at the owner's `address`.
    #[inline]
    pub fn window(&self, address: u64, len: usize, wanted: Rights) -> Result<SpanMut<'_>> {
        let bytes = match &self.view {
            View::Own(region) if region.is_live() => region.bytes,
            View::Attached(attachment) if attachment.is_offered() => attachment.bytes(),
            View::Own(_) | View::Attached(_) => return Err(Error::InvalidAddr),
            View::Process(..) | View::Distant => return Err(Error::Unsupported),
        };
        let offset = self.key.offset_of(address, len, wanted)?;
        Ok(bytes.skip(offset).take(len))
    }

    /// How a message names those bytes.
    pub(super) fn target(&self, address: u64, len: usize, wanted: Rights) -> Result<Target> {
        self.key.offset_of(address, len, wanted)?;
        let region = self.key.id;
        Ok(Target { region, address })
    }

    /// The process that holds those bytes. Its seal shows that the number has not passed to
    /// another process, and that the memory is still registered.
    pub(super) fn process(&self, address: u64, len: usize, wanted: Rights) -> Result<Process> {
        let View::Process(process, seal_at) = self.view else {
            return Err(Error::Unsupported);
        };
        self.key.offset_of(address, len, wanted)?;
        let mut seal = [0; 8];
        (process.read(seal.as_mut_slice().into(), seal_at)).map_err(copy_failure)?;
        match u64::from_ne_bytes(seal) == self.key.seal() {
            true => Ok(process),
            false => Err(Error::InvalidAddr),
        }
    }
}

impl View {
    fn open(key: &Key, locator: [u8; LOCATOR_LEN]) -> io::Result<Self> {
        match key.reach {
            Reach::Own => Region::find(key.id).map(Self::Own),
            Reach::Mapping => crate::Locator::take(&mut &locator[..])
                .map(|ticket| Attachment::open(ticket, key.id, key.len as usize))
                .transpose()?
                .map(Self::Attached),
            Reach::Kernel => {
                let numbers = u128::from_le_bytes(locator);
                Process::new(numbers as libc::pid_t)
                    .map(|process| Self::Process(process, (numbers >> 64) as u64))
            }
            Reach::Messages => Some(Self::Distant),
        }
        .ok_or(io::ErrorKind::NotFound.into())
    }
}

pub(super) fn copy_failure(error: io::Error) -> Error {
    match error.raw_os_error() {
        Some(libc::ESRCH) => Error::ConnectionReset,
        Some(libc::EPERM) => {
            tracing::error!(
                "the kernel does not let this process reach its peer's memory; start both from one launcher, set the sysctl kernel.yama.ptrace_scope to 0, or use posix"
            );
            Error::Io
        }
        _ => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Key = Key {
        reach: Reach::Messages,
        rights: Rights::GET,
        id: 5,
        start: 1000,
        len: 100,
    };

    #[test]
    fn only_the_whole_key_opens_and_only_for_its_own_transport() {
        let packed = KEY.pack(Locator::None);
        let unpack = |reach, bytes: &[u8]| Key::unpack(reach, bytes.into()).map(|(key, _)| key);
        assert_eq!(unpack(Reach::Messages, &packed), Some(KEY));
        assert_eq!(unpack(Reach::Own, &packed), None);
        for at in 0..KEY_LEN {
            let mut damaged = packed;
            damaged[at] ^= 1 << (at % 8);
            assert_eq!(unpack(Reach::Messages, &damaged), None);
            assert_eq!(unpack(Reach::Messages, &packed[..at]), None);
        }
    }

    #[test]
    fn an_access_stays_within_the_range_and_the_rights() {
        assert_eq!(KEY.offset_of(1001, 99, Rights::GET), Ok(1));
        assert_eq!(KEY.offset_of(1000, 1, Rights::PUT), Err(Error::Rejected));
        for (address, len) in [(999, 1), (1001, 100), (1101, 0), (1001, usize::MAX)] {
            let refused = KEY.offset_of(address, len, Rights::GET);
            assert_eq!(refused, Err(Error::InvalidAddr));
        }
    }
}
