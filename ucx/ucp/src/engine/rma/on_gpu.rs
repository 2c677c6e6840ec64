//! Puts, gets and atomics on mapped memory that lies on a GPU.

use ucx_arch::atomic::Op;
use ucx_ucs::span::{HeapBytes, Span, SpanMut};
use ucx_ucs::{Error, Result};
use ucx_uct::LinkId;

use super::Remote;
use crate::datatype::{Sink, Source};
use crate::engine::inbox::{Destination, Inbox};
use crate::engine::{EndpointKey, Engine};
use crate::gpu::{Site, Way, readable};
use crate::memory::{Access, Window};
use crate::wire::Target;

/// The body of a put is handed to the driver in pieces of this size.
const BATCH: usize = 512 << 10;

impl Inbox {
    #[cold]
    pub(super) fn write_gpu(&self, target: Target, data: Span<'_>) -> Result {
        let write = |site: &Site, bytes: SpanMut<'_>| site.copy(Way::CopyIn, bytes, data);
        (self.regions).access_gpu(target, data.len(), Access::WRITE, write)
    }

    /// Takes the next bytes of the put that is arriving on `link`.
    #[cold]
    pub(in crate::engine) fn batch_for_gpu(&mut self, link: LinkId, data: Span<'_>) {
        let Some(body) = self.bodies.get_mut(link) else {
            return;
        };
        let Destination::Gpu(target, batch) = &mut body.destination else {
            return;
        };
        batch.reserve(body.left.min(BATCH.saturating_sub(batch.len())));
        data.append_to(batch);
        if batch.len() >= BATCH || data.len() == body.left {
            let (here, batch) = (*target, std::mem::take(batch));
            target.address = target.address.wrapping_add(batch.len() as u64);
            self.write_region(link, here, batch[..].into());
        }
    }

    /// A copy, since a later put or an unmap may come before the answer has left.
    #[cold]
    pub(super) fn read_gpu(&self, target: Target, len: usize) -> Result<Source> {
        (self.regions).access_gpu(target, len, Access::READ, |site, bytes| {
            let mut copy = HeapBytes::new(len)?;
            site.copy(Way::CopyOut, copy.span_mut(), readable(bytes))?;
            Ok(Source::owned(copy))
        })
    }

    #[cold]
    pub(super) fn apply_on_gpu(
        &self,
        (target, width, wanted): (Target, u8, Access),
        (op, operand, compare): (Op, u64, u64),
    ) -> Result<u64> {
        (self.regions).access_gpu(target, width.into(), wanted, |site, word| {
            site.change_word(word, |copy| Window(copy).apply(op, operand, compare))
        })
    }
}

impl Engine {
    /// Does a put by one copy of the driver's. Nothing if it has to go another way.
    #[cold]
    pub(super) fn put_on_gpu(
        &mut self,
        endpoint: EndpointKey,
        source: &mut Source,
        to: Remote<'_>,
    ) -> Option<Result> {
        let (data, local) = source.extent()?;
        let (what, ways) = ((data.len(), Access::WRITE), (Way::CopyIn, Way::IpcOut));
        self.reach_gpu(endpoint, to, what, local, ways, |site, way, far| {
            site.copy(way, far, data)
        })
    }

    /// The same for a get.
    #[cold]
    pub(super) fn get_on_gpu(
        &mut self,
        endpoint: EndpointKey,
        sink: &mut Sink,
        from: Remote<'_>,
    ) -> Option<Result> {
        let (room, local) = sink.extent()?;
        let (what, ways) = ((room.len(), Access::READ), (Way::CopyOut, Way::IpcIn));
        self.reach_gpu(endpoint, from, what, local, ways, |site, way, far| {
            site.copy(way, room, readable(far))
        })
    }

    /// The context's own memory is within reach from anywhere. Another process's is only from a
    /// `local` GPU, because mapping it would give a context to a process that may not want one.
    fn reach_gpu(
        &mut self,
        endpoint: EndpointKey,
        at: Remote<'_>,
        (len, wanted): (usize, Access),
        local: Option<&Site>,
        (within, across): (Way, Way),
        copy: impl Fn(&Site, Way, SpanMut<'_>) -> Result,
    ) -> Option<Result> {
        let link = self.path(endpoint).ok()?.link;
        if self.is_held(endpoint, link) {
            return None;
        }
        let own = |site: &Site, bytes: SpanMut<'_>| match site.reaches(local) {
            true => Ok(copy(site, within, bytes)),
            false => Err(Error::Unsupported),
        };
        let own = (self.inbox.regions).access_gpu(at.target(), len, wanted, own);
        own.ok().or_else(|| {
            let far = |bytes: SpanMut<'_>| Some(copy(local?, across, bytes));
            (at.memory.key()).borrow(local?, at.address, (len, wanted), far)?
        })
    }
}
