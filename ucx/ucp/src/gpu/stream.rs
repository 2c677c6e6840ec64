//! A copy stream with two staging buffers, which one transfer has to itself.

#![allow(unsafe_code)]

use ucx_ucs::span::{HeapBytes, Span, SpanMut};
use ucx_ucs::{Error, Result};
use ucx_uct::module::{Allocation, Kind, Queue, Ticket};

use super::{Site, lock};

/// Pinning is slow, so this many streams are kept for later transfers.
const MOST_IDLE: usize = 64;

#[derive(Debug)]
enum Staging {
    Pinned(Allocation),
    /// The driver stages these itself, more slowly.
    Pageable(HeapBytes),
}

#[derive(Debug)]
pub(super) struct CopyStream {
    /// First, because dropping it waits for the copies that use the buffers.
    queue: Queue,
    staging: Option<Staging>,
    /// The vendor and the device.
    of: (usize, u32),
}

/// A stream in use. Dropping it waits for its copies.
pub(super) struct Lease {
    site: Site,
    stream: Option<CopyStream>,
    issued: Ticket,
    reached: Ticket,
}

impl Site {
    pub(super) fn lease(&self) -> Result<Lease> {
        let of = (self.vendor, self.device);
        let idle = {
            let mut streams = lock(&self.gpus.idle_streams);
            let latest = streams.iter().rposition(|stream| stream.of == of);
            latest.map(|index| streams.remove(index))
        };
        let stream = match idle {
            Some(stream) => stream,
            None => CopyStream {
                queue: self.vendor().gpu.queue(self.device)?,
                staging: None,
                of,
            },
        };
        Ok(Lease {
            site: self.clone(),
            stream: Some(stream),
            issued: Ticket::default(),
            reached: Ticket::default(),
        })
    }
}

impl Lease {
    fn queue(&mut self) -> Result<&mut Queue> {
        Ok(&mut self.stream.as_mut().ok_or(Error::Io)?.queue)
    }

    /// Staging buffer 0 or 1.
    ///
    /// # Safety
    /// The span must not outlive the lease.
    pub(super) unsafe fn buffer(&mut self, index: usize) -> Result<SpanMut<'static>> {
        let (site, len) = (&self.site, self.site.gpus.staging_len);
        let staging = match &mut self.stream.as_mut().ok_or(Error::Io)?.staging {
            Some(staging) => staging,
            absent => absent.insert(
                match (site.vendor().gpu).allocate(Kind::PINNED, site.device, 2 * len) {
                    Ok(pinned) => Staging::Pinned(pinned),
                    Err(_) => Staging::Pageable(HeapBytes::new(2 * len)?),
                },
            ),
        };
        let start = match staging {
            Staging::Pinned(pinned) => pinned.location().base as *mut u8,
            Staging::Pageable(bytes) => bytes.span_mut().as_ptr(),
        };
        // SAFETY: the stream has both buffers for as long as it is leased.
        let both = unsafe { SpanMut::from_raw(start, 2 * len) };
        Ok(both.skip(index * len).take(len))
    }

    /// Starts to copy as much as fits, and returns how much that is.
    ///
    /// # Safety
    /// Both spans must last until the copy has been waited for, or the lease is dropped.
    pub(super) unsafe fn start(&mut self, to: SpanMut<'_>, from: Span<'_>) -> Result<usize> {
        let len = to.len().min(from.len());
        if len > 0 {
            let (to, from) = (to.as_ptr() as usize, from.as_ptr() as usize);
            // SAFETY: the caller keeps both spans until the copy has ended.
            self.issued = unsafe { self.queue()?.copy(to, from, len) }?;
        }
        Ok(len)
    }

    /// The ticket of the last copy that was started.
    pub(super) fn latest(&self) -> Ticket {
        self.issued
    }

    pub(super) fn wait_for(&mut self, ticket: Ticket) -> Result {
        if self.reached < ticket {
            self.reached = self.queue()?.poll(ticket)?;
        }
        Ok(())
    }

    /// Whether every copy has ended.
    pub(super) fn is_idle(&mut self) -> Result<bool> {
        self.reached = self.queue()?.poll(Ticket::default())?;
        Ok(self.reached >= self.issued)
    }

    pub(super) fn copy(&mut self, to: SpanMut<'_>, from: Span<'_>) -> Result {
        // SAFETY: the copy is over when the wait returns, even if that fails.
        unsafe { self.start(to, from) }?;
        self.wait_for(self.issued)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = self.wait_for(self.issued);
        let mut streams = lock(&self.site.gpus.idle_streams);
        streams.extend(self.stream.take());
        let oldest = (streams.len() > MOST_IDLE).then(|| streams.remove(0));
        drop((streams, oldest));
    }
}
