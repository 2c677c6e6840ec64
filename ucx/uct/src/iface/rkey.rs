//! An unpacked rkey of `uct.h`, and the checks of each access through it.

#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;

use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result};

use super::component::{Component, Reach};
use super::memh::ipc_scope;
use crate::Attachment;
use crate::md::{self, IpcHandle, RefusalLog, Rights, RkeyDesc, Target, UctSection, Window};
use crate::module::Gpu;
use crate::sys::cross_memory::Process;

static REFUSALS: RefusalLog = RefusalLog::new();

#[derive(Debug)]
enum View {
    /// With the region's seal.
    Own(SpanMut<'static>, Arc<AtomicU64>),
    Attached(Attachment),
    /// With the address of the region's seal there.
    Process(Process, u64),
    /// Only messages, an HCA or a driver reach it.
    None,
}

/// An unpacked rkey.
#[derive(Debug)]
pub struct UctRkey {
    /// What it was unpacked from.
    pub desc: RkeyDesc,
    pub(super) reach: Reach,
    rights: Rights,
    view: View,
}

/// An address in a peer's memory.
#[derive(Clone, Copy, Debug)]
pub struct Remote<'a> {
    /// The memory.
    pub rkey: &'a UctRkey,
    /// The owner's address.
    pub address: u64,
}

impl UctRkey {
    /// Reads an rkey that a component with the same reach has packed.
    ///
    /// # Safety
    /// Unless the reach is `Messages`, an intact rkey must come from `Memh::pack_rkey`, since it
    /// says which addresses to touch. That memory must not be dropped during an access, accesses that
    /// conflict must not overlap in time, and no copy may overlap its own source.
    pub unsafe fn unpack(component: &Component, bytes: Span<'_>) -> Result<Self> {
        let (desc, reach) = (RkeyDesc::unpack(bytes)?, component.reach);
        let Some(UctSection { rights, pid, .. }) = desc.uct.filter(|it| it.mark == reach as u8)
        else {
            let name = component.name;
            tracing::error!("this is not an rkey of {name}; unpack it with its own component");
            return Err(Error::InvalidParam);
        };
        let own_seal = || component.regions.seal(desc.region).ok();
        let view = match reach {
            Reach::Own => own_seal().map(|seal| {
                let start = std::ptr::with_exposed_provenance_mut(desc.start as usize);
                // SAFETY: the rkey is of a region of this process, and `window` checks the seal.
                let bytes = unsafe { SpanMut::from_raw(start, desc.len as usize) };
                Ok(View::Own(bytes, seal))
            }),
            Reach::Mapping => desc.attach().map(|it| it.map(|it| View::Attached(it.0))),
            // A relative in another PID namespace may have our pid, and we a copy of its seal.
            Reach::Kernel => (pid.zip(desc.seal))
                .filter(|&(pid, _)| pid != std::process::id() || own_seal().is_some())
                .and_then(|(pid, (at, _))| Some(Ok(View::Process(Process::new(pid as i32)?, at)))),
            Reach::Messages | Reach::Hca | Reach::GpuCopy | Reach::GpuIpc => Some(Ok(View::None)),
        };
        let view = view.unwrap_or(Err(io::ErrorKind::NotFound.into()));
        let view = view.map_err(|error| {
            tracing::error!(
                "cannot reach the memory of an rkey: {error}; it must still exist, in a process that this transport reaches"
            );
            Error::Unreachable
        })?;
        Ok(Self {
            desc,
            reach,
            rights: Rights(rights),
            view,
        })
    }
}

impl<'a> Remote<'a> {
    /// How a message names `len` bytes here, if the rkey allows their use.
    #[inline]
    pub(super) fn target(self, len: usize, wanted: Rights) -> Result<Target> {
        let UctRkey { desc, rights, .. } = self.rkey;
        let error = match (desc.contains(self.address, len), rights.covers(wanted)) {
            (true, true) => return Ok(desc.target(self.address)),
            (true, false) => Error::Rejected,
            (false, _) => Error::InvalidAddr,
        };
        Err(self.refuse(len, Some(desc), error))
    }

    /// Our own view of those bytes.
    #[inline]
    pub fn window(self, len: usize, wanted: Rights) -> Result<Window<'a>> {
        self.target(len, wanted)?;
        let bytes = match &self.rkey.view {
            View::Own(bytes, seal) if seal.load(Acquire) != 0 => *bytes,
            View::Attached(attachment) if attachment.is_offered() => attachment.bytes(),
            View::Own(..) | View::Attached(_) => {
                return Err(self.refuse(len, None, Error::InvalidAddr));
            }
            View::Process(..) | View::None => return Err(Error::Unsupported),
        };
        Window::within(bytes, self.rkey.desc.start, self.address, len)
    }

    /// The process that holds those bytes. Its seal shows that they are still registered.
    pub(super) fn process(self, len: usize, wanted: Rights) -> Result<Process> {
        let View::Process(process, seal_at) = self.rkey.view else {
            return Err(Error::Unsupported);
        };
        let (target, mut seal) = (self.target(len, wanted)?, [0; 8]);
        (process.read(seal.as_mut_slice().into(), seal_at)).map_err(cma_error)?;
        match u64::from_ne_bytes(seal) == md::seal_of(target.region) {
            true => Ok(process),
            false => Err(self.refuse(len, None, Error::InvalidAddr)),
        }
    }

    /// How `gpu` maps the memory, with the owner's address of its first byte, and its length.
    pub(super) fn ipc_handle(self, gpu: Gpu) -> Result<(IpcHandle, u64, usize)> {
        let RkeyDesc {
            start, len, ipc, ..
        } = self.rkey.desc;
        let ipc = ipc.filter(|(handle, _)| handle.scope == ipc_scope(gpu));
        let ((handle, _), len) = ipc.zip(len.try_into().ok()).ok_or(Error::Unreachable)?;
        Ok((handle, start, len))
    }

    #[cold]
    fn refuse(self, len: usize, region: Option<&RkeyDesc>, error: Error) -> Error {
        REFUSALS.report("an access", self.address, len, error, || region.copied());
        error
    }
}

pub(super) fn cma_error(error: io::Error) -> Error {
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
    use crate::iface::Memh;
    use crate::md::At;

    #[test]
    fn an_rkey_opens_only_whole_in_its_own_component_and_keeps_its_range_and_rights() {
        let config = ucx_ucs::config::Config::default();
        let named = |name| {
            Component::present(&config)
                .find(|it| it.name == name)
                .unwrap()
        };
        let memh = Memh::allocate(named("posix"), 100, At::Near(0), Rights::GET).unwrap();
        let (packed, desc) = (memh.pack_rkey(), memh.memory.key());
        // SAFETY: an intact rkey is that of `memh`, and nothing touches its bytes.
        let unpack = |name, bytes: &[u8]| unsafe { UctRkey::unpack(named(name), bytes.into()) };
        assert_eq!(unpack("tcp", &packed).err(), Some(Error::InvalidParam));
        for at in 0..=packed.iter().rposition(|&byte| byte != 0).unwrap() {
            let mut damaged = packed.clone();
            damaged[at] ^= 1 << (at % 8);
            assert!(unpack("posix", &damaged).is_err() && unpack("posix", &packed[..at]).is_err());
        }

        let (rkey, size) = (&unpack("posix", &packed).unwrap(), desc.len as usize);
        let refusal = |offset: isize, len, wanted| {
            let address = desc.start.wrapping_add_signed(offset as i64);
            Remote { rkey, address }.window(len, wanted).err()
        };
        assert_eq!(refusal(1, size - 1, Rights::GET), None);
        assert_eq!(refusal(0, 1, Rights::PUT), Some(Error::Rejected));
        for (offset, len) in [(-1, 1), (1, size), (size as isize + 1, 0), (1, usize::MAX)] {
            assert_eq!(refusal(offset, len, Rights::GET), Some(Error::InvalidAddr));
        }
    }
}
