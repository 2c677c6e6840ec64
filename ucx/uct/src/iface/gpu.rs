//! The puts and gets that a GPU's driver carries out. Each call waits for its copy.

#![allow(unsafe_code)]

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result};

use super::ep::EpId;
use super::interface::Interface;
use super::rkey::Remote;
use crate::md::{Rights, Window};
use crate::module::{Gpu, Kind, Queue};

pub(super) struct Copier {
    gpu: Gpu,
    /// By device.
    queues: FxHashMap<u32, Queue>,
}

impl Copier {
    pub(super) fn new(gpu: Gpu) -> Self {
        let queues = FxHashMap::default();
        Self { gpu, queues }
    }

    /// `None` for the host's memory.
    fn device_of(&self, bytes: Span<'_>) -> Option<u32> {
        let location = self.gpu.locate(bytes.as_ptr().addr());
        (location.kind != Kind::HOST).then_some(location.device)
    }

    fn copy_on(&mut self, device: u32, to: SpanMut<'_>, from: Span<'_>) -> Result {
        let queue = match self.queues.entry(device) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(self.gpu.queue(device)?),
        };
        let len = to.len().min(from.len());
        // SAFETY: both spans have that many bytes, and the copy is over when the wait returns.
        unsafe { queue.copy(to.as_ptr() as usize, from.as_ptr() as usize, len) }?;
        queue.wait()
    }

    /// Puts or gets, as `wanted` says, between `buffer` and memory that `cuda_ipc` or `rocm_ipc`
    /// has registered.
    pub(super) fn access(&mut self, wanted: Rights, at: Remote<'_>, buffer: SpanMut<'_>) -> Result {
        let (handle, start, len) = at.ipc_handle(self.gpu)?;
        let device = self.device_of(buffer.as_span()).ok_or_else(|| {
            let name = self.gpu.name();
            tracing::error!(
                "the local buffer of {name}_ipc must be a GPU's; this one is the host's"
            );
            Error::InvalidParam
        })?;
        let mapping = self.gpu.attach(&handle.share, len, device)?;
        // SAFETY: the module has checked that the mapping has this many bytes at that address.
        let region = unsafe { SpanMut::from_raw(mapping.address() as *mut u8, len) };
        let far = Window::within(region, start, at.address, buffer.len())?.0;
        match wanted == Rights::PUT {
            true => self.copy_on(device, far, buffer.as_span()),
            false => self.copy_on(device, buffer, far.as_span()),
        }
    }
}

impl Drop for Copier {
    fn drop(&mut self) {
        self.gpu.trim();
    }
}

impl Interface {
    /// The put or get of `cuda_copy` and `rocm_copy`, which need no rkey. Either side may be the host's.
    pub fn copy(&mut self, ep: EpId, to: SpanMut<'_>, from: Span<'_>) -> Result {
        self.link(ep)?;
        let copier = self.copier.as_mut().ok_or(Error::Unsupported)?;
        if from.is_empty() {
            return Ok(());
        }
        match (copier.device_of(to.as_span())).or_else(|| copier.device_of(from)) {
            Some(device) => copier.copy_on(device, to, from)?,
            None => _ = to.copy_from(from),
        }
        self.accessed.sent += from.len() as u64;
        Ok(())
    }
}
