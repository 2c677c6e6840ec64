//! What each attempt does, once its endpoint's path is known.

use ucx_ucs::codec::Message;
use ucx_ucs::span::{Span, SpanMut};
use ucx_uct::md::{Atomic, Rights, Window};
use ucx_uct::{CmaCopy, MAX_MESSAGE, Sent, Transports, Urgency};

use super::Attempt;
use crate::core::protocols::Protocols;
use crate::proto::select::Operation;
use crate::proto::{EpId, Header, Path};
use crate::rma::{Remote, store_word};

/// Inline sends are not counted. But they give up once in about this many bytes of a ring.
const BYTES_PER_INLINE_RUN: usize = 16 << 10;
/// A message over a network counts for at least this much.
const LEAST_WEIGHT: usize = 256;

/// One message: its header, the bytes after that, and its data.
type Short<'a> = (Header, Span<'a>, Span<'a>);

/// The engine without its endpoints, so that one of those can be borrowed beside it.
pub(super) struct Sender<'a> {
    pub(super) transports: &'a mut Transports,
    pub(super) protocols: &'a mut Protocols,
    pub(super) bytes_until_poll: &'a mut usize,
}

impl Sender<'_> {
    /// Sends one message if nothing is queued before it and the link has room.
    #[inline(always)]
    pub(super) fn try_short<const INLINE: bool>(
        &mut self,
        path: &Path,
        (header, preamble, data): Short<'_>,
        urgency: Urgency,
    ) -> Attempt {
        let (io, link) = (&mut self.protocols.io, path.link);
        let fixed = header.fields_len() + preamble.len();
        let is_clear = if INLINE {
            io.pending.is_unobstructed(link)
        } else {
            io.pending.is_clear(link)
        };
        if !is_clear || data.len() > MAX_MESSAGE - fixed {
            return Attempt::NotStarted;
        }
        let (kind, len) = (header.kind(), fixed + data.len());
        if INLINE {
            let is_sent = self.transports.try_send(
                link,
                kind,
                len,
                #[inline(always)]
                |room| header.pack_with(room, preamble, data),
            );
            return if is_sent {
                Attempt::Done
            } else {
                Attempt::NotStarted
            };
        }
        let is_sent = self.transports.send_inline(
            link,
            kind,
            len,
            #[inline(always)]
            |room| header.pack_with(room, preamble, data),
        );
        let sent = match is_sent {
            true => Sent::Done,
            false => self.transports.send(
                link,
                kind,
                len,
                urgency,
                #[inline(always)]
                |room| {
                    header.pack_with(room, preamble, data);
                    len
                },
            ),
        };
        if sent == Sent::NoRoom {
            return Attempt::NotStarted;
        }
        let mut weight = BYTES_PER_INLINE_RUN;
        if link.crosses_network() {
            io.pending
                .count_sent(link, path.ep, sent == Sent::Done, &mut io.events);
            weight = len.max(LEAST_WEIGHT);
        }
        *self.bytes_until_poll = self.bytes_until_poll.saturating_sub(weight);
        match sent {
            Sent::Buffered(mark) => Attempt::Buffered(link, mark),
            _ => Attempt::Done,
        }
    }

    /// An inline attempt gives up at any throttle of its link, as it does at a queue.
    #[inline(always)]
    pub(super) fn is_throttled<const INLINE: bool>(
        &self,
        path: &Path,
        stream: Option<EpId>,
    ) -> bool {
        !INLINE && self.protocols.io.pending.is_throttled(path.link, stream)
    }

    /// An inline attempt does not know the `operation`.
    #[inline(always)]
    pub(super) fn try_tag<const INLINE: bool>(
        &mut self,
        path: Path,
        (tag, operation): (u64, Operation),
        data: Span<'_>,
        urgency: Urgency,
    ) -> Option<Attempt> {
        let is_eager = if INLINE {
            data.len() < path.inline_below
        } else {
            path.is_eager(operation, data.len())
        };
        if !is_eager || self.is_throttled::<INLINE>(&path, None) {
            return None;
        }
        Some(self.try_short::<INLINE>(&path, (Header::Tag { tag }, Span::EMPTY, data), urgency))
    }

    /// The same for an HCA, which takes one call.
    #[inline(always)]
    pub(super) fn try_tag_by_hca(
        &mut self,
        path: Path,
        tag: u64,
        data: Span<'_>,
    ) -> Option<Attempt> {
        let (io, link, header) = (&mut self.protocols.io, path.link, Header::Tag { tag });
        let left = self.bytes_until_poll.checked_sub(LEAST_WEIGHT)?;
        let is_sent = data.len() < path.hca_inline_below.into()
            && io.pending.is_unobstructed(link)
            && self.transports.send_inline(
                link,
                header.kind(),
                header.fields_len() + data.len(),
                #[inline(always)]
                |mut room| {
                    header.put_fields(&mut room);
                    room.copy_from(data);
                },
            );
        if !is_sent {
            return None;
        }
        io.pending.count_sent(link, path.ep, false, &mut io.events);
        *self.bytes_until_poll = left;
        Some(Attempt::Done)
    }

    /// Adds a put to those that the HCA has taken inline.
    #[inline(always)]
    pub(super) fn try_put_by_hca(
        &mut self,
        path: Path,
        data: Span<'_>,
        to: Remote<'_>,
    ) -> Option<Attempt> {
        self.protocols
            .rma
            .try_join_batch(self.transports, &path, data, to)
            .then_some(Attempt::Done)
    }

    /// Does `work` on the peer's bytes, if they are mapped here and nothing has to be waited for.
    #[inline(always)]
    fn try_direct<const INLINE: bool>(
        &mut self,
        path: Path,
        at: Remote<'_>,
        (len, wanted): (usize, Rights),
        work: impl FnOnce(Window<'_>) -> Option<()>,
    ) -> Option<Attempt> {
        if (!INLINE && !at.memory.is_in_view()) || self.protocols.rma.is_held::<INLINE>(&path) {
            return None;
        }
        match INLINE {
            true => {
                let window = at.memory.window(at.address, len, wanted)?;
                self.transports.count_access(path.link, len);
                work(window)?;
            }
            false => {
                at.memory.access(at.address, len, wanted, work)??;
                self.transports.count_access(path.link, len);
            }
        }
        Some(Attempt::Done)
    }

    #[inline(always)]
    pub(super) fn try_put<const INLINE: bool>(
        &mut self,
        path: Path,
        data: Span<'_>,
        to: Remote<'_>,
        urgency: Urgency,
    ) -> Option<Attempt> {
        let stored = self.try_direct::<INLINE>(path, to, (data.len(), Rights::PUT), |window| {
            window.0.copy_from(data);
            Some(())
        });
        if INLINE || stored.is_some() {
            return stored;
        }
        let rma = &mut self.protocols.rma;
        if to.memory.key().hca.is_some() {
            let net = &mut *self.transports;
            return (rma.try_join_batch(net, &path, data, to)
                || rma.try_hca_put(net, &path, data, to))
            .then_some(Attempt::Done);
        }
        if rma.try_cma(
            self.transports,
            &path,
            CmaCopy::Put(data),
            to,
            &mut self.protocols.io,
        ) {
            return Some(Attempt::Done);
        }
        let msg = rma.short_put(&path, data.len(), to)?;
        let attempt = self.try_short::<false>(&path, (msg.into(), Span::EMPTY, data), urgency);
        if attempt != Attempt::NotStarted {
            self.protocols.rma.count_short_put(&path, &msg);
            self.transports.request_service(path.link);
        }
        Some(attempt)
    }

    #[inline(always)]
    pub(super) fn try_get<const INLINE: bool>(
        &mut self,
        path: Path,
        buffer: SpanMut<'_>,
        from: Remote<'_>,
    ) -> Option<Attempt> {
        let loaded = self.try_direct::<INLINE>(path, from, (buffer.len(), Rights::GET), |window| {
            buffer.copy_from(window.0.as_span());
            Some(())
        });
        if INLINE || loaded.is_some() {
            return loaded;
        }
        let Protocols { io, rma, .. } = self.protocols;
        (rma.try_cma(self.transports, &path, CmaCopy::Get(buffer), from, io))
            .then_some(Attempt::Done)
    }

    /// `result` is the host's memory.
    #[inline(always)]
    pub(super) fn try_atomic<const INLINE: bool>(
        &mut self,
        path: Path,
        atomic: Atomic,
        result: Option<SpanMut<'_>>,
        at: Remote<'_>,
    ) -> Option<Attempt> {
        let wanted = if result.is_some() {
            Rights::FETCH
        } else {
            Rights::POST
        };
        self.try_direct::<INLINE>(path, at, (atomic.width.into(), wanted), |word| {
            let old = word.apply(atomic).ok()?;
            result.inspect(|&result| store_word(result, old));
            Some(())
        })
    }
}
