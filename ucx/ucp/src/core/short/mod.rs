//! The one attempt of each short operation to end within its call, with no request.
//!
//! Each attempt is compiled twice. With `INLINE` it gives up wherever it would have to call a
//! function, because then the compiler keeps its values in registers. That counts for more than the
//! instructions saved: stores leave the core in order, so every spilled value queues behind the
//! store to the ring, which misses the cache.

mod sender;

use ucx_ucs::span::{Span, SpanMut};
use ucx_uct::md::Atomic;
use ucx_uct::{LinkId, Mark, Urgency};

use self::sender::Sender;
use super::engine::Engine;
use crate::am::{AmOptions, MAX_AM_HEADER};
use crate::proto::select::Operation;
use crate::proto::{EpKey, Header, Method, Path};
use crate::rma::Remote;
use crate::wireup::Ep;

/// A sender whose sends all end at once need never progress, and would never read flow control.
/// So the worker polls by itself after about this many bytes.
pub(super) const BYTES_PER_POLL: usize = 1 << 20;

/// How far an operation got without a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Attempt {
    Done,
    /// It needs a request only to wait until the link has passed the mark.
    Buffered(LinkId, Mark),
    NotStarted,
}

impl Engine {
    /// Comes before an attempt that is not inline.
    #[inline(always)]
    pub(super) fn poll_if_due(&mut self) {
        if self.bytes_until_poll == 0 {
            self.bytes_until_poll = BYTES_PER_POLL;
            self.transports.poll_aside(false, &mut self.protocols);
            self.end_call();
        }
    }

    /// Makes an attempt on a connected endpoint, and counts it if it has started.
    #[inline(always)]
    fn counted(
        &mut self,
        key: EpKey,
        (method, len): (Method, usize),
        attempt: impl FnOnce(&mut Sender<'_>, &Ep, Path) -> Option<Attempt>,
    ) -> Option<Attempt> {
        let ep = self.wireup.ep(key).ok()?;
        let mut sender = Sender {
            transports: &mut self.transports,
            protocols: &mut self.protocols,
            bytes_until_poll: &mut self.bytes_until_poll,
        };
        let attempt = attempt(&mut sender, ep, ep.path?)?;
        if attempt != Attempt::NotStarted {
            ep.sent.count(method, len);
        }
        Some(attempt)
    }

    #[inline(always)]
    pub(super) fn try_tag<const INLINE: bool>(
        &mut self,
        key: EpKey,
        tag: (u64, Operation),
        data: Span<'_>,
        urgency: Urgency,
    ) -> Option<Attempt> {
        self.counted(
            key,
            (Method::Eager, data.len()),
            #[inline(always)]
            |sender, _, path| sender.try_tag::<INLINE>(path, tag, data, urgency),
        )
    }

    #[inline(always)]
    pub(super) fn try_tag_by_hca(
        &mut self,
        key: EpKey,
        tag: u64,
        data: Span<'_>,
    ) -> Option<Attempt> {
        self.counted(
            key,
            (Method::Eager, data.len()),
            #[inline(always)]
            |sender, _, path| sender.try_tag_by_hca(path, tag, data),
        )
    }

    #[inline(always)]
    pub(super) fn try_am<const INLINE: bool>(
        &mut self,
        key: EpKey,
        options: &AmOptions<'_>,
        data: Span<'_>,
        urgency: Urgency,
    ) -> Option<Attempt> {
        let len = data.len();
        self.counted(
            key,
            (Method::Eager, len),
            #[inline(always)]
            |sender, ep, path| {
                let is_short =
                    options.protocol.is_eager(&path, len) && options.header.len() <= MAX_AM_HEADER;
                if !is_short || options.wants_reply && !ep.wants_replies {
                    return None;
                }
                let envelope = options.envelope(options.wants_reply.then_some(ep.pair.partner));
                let message = (Header::Am { envelope, len }, options.header, data);
                Some(sender.try_short::<INLINE>(&path, message, urgency))
            },
        )
    }

    #[inline(always)]
    pub(super) fn try_stream<const INLINE: bool>(
        &mut self,
        key: EpKey,
        data: Span<'_>,
        urgency: Urgency,
    ) -> Option<Attempt> {
        let len = data.len();
        self.counted(
            key,
            (Method::Eager, len),
            #[inline(always)]
            |sender, ep, path| {
                let to = ep.pair.partner;
                if len == 0 || sender.is_throttled::<INLINE>(&path, Some(to)) {
                    return None;
                }
                let message = (Header::Stream { to, len }, Span::EMPTY, data);
                Some(sender.try_short::<INLINE>(&path, message, urgency))
            },
        )
    }

    #[inline(always)]
    pub(super) fn try_put<const INLINE: bool>(
        &mut self,
        key: EpKey,
        data: Span<'_>,
        to: Remote<'_>,
        urgency: Urgency,
    ) -> Option<Attempt> {
        self.counted(
            key,
            (Method::Put, data.len()),
            #[inline(always)]
            |sender, _, path| sender.try_put::<INLINE>(path, data, to, urgency),
        )
    }

    #[inline(always)]
    pub(super) fn try_put_by_hca(
        &mut self,
        key: EpKey,
        data: Span<'_>,
        to: Remote<'_>,
    ) -> Option<Attempt> {
        self.counted(
            key,
            (Method::Put, data.len()),
            #[inline(always)]
            |sender, _, path| sender.try_put_by_hca(path, data, to),
        )
    }

    #[inline(always)]
    pub(super) fn try_get<const INLINE: bool>(
        &mut self,
        key: EpKey,
        buffer: SpanMut<'_>,
        from: Remote<'_>,
    ) -> Option<Attempt> {
        self.counted(
            key,
            (Method::Get, buffer.len()),
            #[inline(always)]
            |sender, _, path| sender.try_get::<INLINE>(path, buffer, from),
        )
    }

    #[inline(always)]
    pub(super) fn try_atomic<const INLINE: bool>(
        &mut self,
        key: EpKey,
        atomic: Atomic,
        result: Option<SpanMut<'_>>,
        at: Remote<'_>,
    ) -> Option<Attempt> {
        self.counted(
            key,
            (Method::Atomic, atomic.width.into()),
            #[inline(always)]
            |sender, _, path| sender.try_atomic::<INLINE>(path, atomic, result, at),
        )
    }
}
