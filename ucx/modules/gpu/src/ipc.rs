//! Device memory across processes: describing ours, and mapping theirs.
//!
//! Mapping takes far longer than most copies, so mappings are kept. Each keeps its owner's memory
//! from being reused, so there is a bound.

#![allow(unsafe_code)]

use std::ops::Range;

use ucx_module::accelerator::Share;
use ucx_ucs::identity::ProcessId;
use ucx_ucs::{Error, Result};

use crate::state::{DeviceGuard, lock};
use crate::{Driver, Failure, Handle, State};

/// What a [`Share`] holds.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Description {
    process: u64,
    buffer: u64,
    /// The allocation, in its owner's addresses.
    range: Range<u64>,
    address: u64,
    handle: Handle,
}

impl Description {
    fn pack(&self) -> Share {
        let words = [
            self.process,
            self.buffer,
            self.range.start,
            self.range.end,
            self.address,
        ];
        let mut share = [0; size_of::<Share>()];
        let (head, handle) = share.split_at_mut(size_of_val(&words));
        head.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        handle.copy_from_slice(&self.handle);
        share
    }

    /// `None` unless the allocation holds `len` bytes at the address.
    fn unpack(share: &Share, len: usize) -> Option<Self> {
        let word = |index: usize| {
            share[index * 8..]
                .first_chunk()
                .map(|&w| u64::from_le_bytes(w))
        };
        let it = Self {
            process: word(0)?,
            buffer: word(1)?,
            range: word(2)?..word(3)?,
            address: word(4)?,
            handle: *share.last_chunk()?,
        };
        (it.range.contains(&it.address) && len as u64 <= it.range.end - it.address).then_some(it)
    }
}

/// Another process's allocation, as one of our devices sees it.
struct Import {
    of: Description,
    device: u32,
    epoch: u64,
    /// `None` if the driver would not map it, which is not worth asking again.
    base: Option<usize>,
    users: usize,
}

impl Import {
    fn holds(&self, address: usize) -> bool {
        let offset = self.base.and_then(|base| address.checked_sub(base));
        offset.is_some_and(|offset| (offset as u64) < self.of.range.end - self.of.range.start)
    }

    fn close(&self, driver: &impl Driver) {
        let Some(base) = self.base else { return };
        let guard = DeviceGuard::if_live(driver, self.device);
        if guard
            .as_ref()
            .is_some_and(|guard| guard.epoch() == self.epoch)
        {
            // SAFETY: the mapping is of this epoch, and has no user.
            if let Err(failure) = unsafe { driver.unimport(base) } {
                tracing::debug!("cannot unmap a peer's GPU memory: {failure}");
            }
        }
    }
}

pub(crate) struct Imports {
    /// The least recently used first.
    list: Vec<Import>,
    pub(crate) most_idle: usize,
}

impl Imports {
    pub(crate) const fn new() -> Self {
        Self {
            list: Vec::new(),
            most_idle: 0,
        }
    }

    /// Closes the mappings without users that `is_unwanted`, which sees the oldest first.
    fn close_idle(&mut self, driver: &impl Driver, mut is_unwanted: impl FnMut(&Import) -> bool) {
        self.list.retain(|import| {
            let goes = import.users == 0 && is_unwanted(import);
            if goes {
                import.close(driver);
            }
            !goes
        });
    }

    pub(crate) fn keep_idle(&mut self, driver: &impl Driver, most: usize) {
        let mut idle = self.list.iter().filter(|import| import.users == 0).count();
        self.close_idle(driver, |_| {
            idle -= 1;
            idle >= most
        });
    }

    fn open(&mut self, driver: &impl Driver, of: Description, device: u32, epoch: u64) -> Import {
        // The owner has freed whatever lay there before, and the driver maps no address twice.
        self.close_idle(driver, |old| {
            old.of.process == of.process
                && old.of.buffer != of.buffer
                && old.of.range.start < of.range.end
                && of.range.start < old.of.range.end
        });
        let base = driver
            .import(&of.handle)
            .or_else(|failure| match failure.code {
                // Small allocations share a mapping, so a stale one need not overlap this one.
                Failure::OUT_OF_MEMORY | Failure::ALREADY_MAPPED => {
                    self.keep_idle(driver, 0);
                    driver.import(&of.handle)
                }
                _ => Err(failure),
            });
        let staged =
            |why: &Failure| tracing::info!("a peer's GPU memory goes through the host: {why}");
        Import {
            base: base.inspect_err(staged).ok(),
            of,
            device,
            epoch,
            users: 0,
        }
    }
}

impl<D: Driver> State<D> {
    pub(crate) fn share(&self, address: usize) -> Result<Share> {
        let (driver, found) = (self.driver(), self.allocation_at(address));
        let (driver, mut found) = driver.zip(found).ok_or(Error::InvalidAddr)?;
        if found.info.handle.is_none() {
            let guard = DeviceGuard::enter(driver, found.info.identity.device);
            let handle = guard.and_then(|_guard| driver.export(found.range.start));
            let staged = |why: &Failure| tracing::debug!("{address:#x} cannot be shared: {why}");
            found.info.handle = Some(handle.inspect_err(staged).ok());
            lock(&self.known).insert(found.clone());
        }
        let description = Description {
            process: ProcessId::current().0,
            buffer: found.info.identity.buffer,
            range: found.range.start as u64..found.range.end as u64,
            address: address as u64,
            handle: found.info.handle.flatten().ok_or(Error::Unsupported)?,
        };
        Ok(description.pack())
    }

    pub(crate) fn attach(&self, share: &Share, len: usize, device: u32) -> Result<usize> {
        let driver = self.driver().ok_or(Error::NoDevice)?;
        let wanted = Description::unpack(share, len).ok_or(Error::InvalidParam)?;
        let (address, start) = (wanted.address as usize, wanted.range.start as usize);
        if wanted.process == ProcessId::current().0 {
            // A driver does not map a process's memory into itself, and has no need to.
            let location = self.locate(address);
            let is_there =
                location.buffer == wanted.buffer && address + len <= location.base + location.len;
            return is_there.then_some(address).ok_or(Error::InvalidAddr);
        }
        let guard = DeviceGuard::enter(driver, device).map_err(Failure::report)?;
        let mut imports = lock(&self.imports);
        let is_it = |import: &Import| {
            (import.of.process, import.of.buffer) == (wanted.process, wanted.buffer)
                && import.of.range == wanted.range
                && (import.device, import.epoch) == (device, guard.epoch())
        };
        let mut import = match imports.list.iter().rposition(is_it) {
            Some(index) => imports.list.remove(index),
            None => imports.open(driver, wanted, device, guard.epoch()),
        };
        let base = import.base;
        import.users += usize::from(base.is_some());
        imports.list.push(import);
        let most = imports.most_idle;
        imports.keep_idle(driver, most);
        Ok(base.ok_or(Error::Unreachable)? + (address - start))
    }

    /// # Safety
    /// No copy may use the address any more.
    pub(crate) unsafe fn detach(&self, address: usize) -> Result {
        let driver = self.driver().ok_or(Error::NoDevice)?;
        let mut imports = lock(&self.imports);
        let mut used = imports.list.iter_mut().filter(|import| import.users > 0);
        if let Some(import) = used.find(|import| import.holds(address)) {
            import.users -= 1;
        }
        let most = imports.most_idle;
        imports.keep_idle(driver, most);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_opens_only_for_bytes_within_its_allocation() {
        let at = |address| Description {
            process: 1,
            buffer: 2,
            range: 100..200,
            address,
            handle: [7; 64],
        };
        assert_eq!(Description::unpack(&at(150).pack(), 50), Some(at(150)));
        for (address, len) in [(150, 51), (99, 1), (200, 1), (100, usize::MAX)] {
            assert_eq!(Description::unpack(&at(address).pack(), len), None);
        }
    }
}
