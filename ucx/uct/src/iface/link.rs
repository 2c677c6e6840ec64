//! What one link has yet to send, and what it waits for. `docs/wire-format.md` has its messages.
//!
//! A long put or get is cut into requests that stand alone, so that it can be cancelled between
//! any two. It ends with a flush request, whose reply has its outcome.

#![forbid(unsafe_code)]

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use slotmap::Key;
use ucx_ucs::codec::Field;
use ucx_ucs::span::{HeapBytes, Span, SpanMut};
use ucx_ucs::{Error, Result};

use super::ep::{EpId, Eps};
use super::hca::{Accesses, HcaKeys};
use crate::md::rma::{Origin, RmaMsg, WINDOW, reply_cost};
use crate::md::{Atomic, Target};
use crate::rdma::HcaKey;
use crate::{CloseMsg, LinkId, Mark, Sent, Transports, Urgency};

/// The longest active message, and the most data in any other.
pub const MAX_DATA: usize = 16 * 1024;

/// The number of handlers. An active message's kind is its id.
pub const AM_IDS: u8 = 32;
/// An [`RmaMsg`] and all its data.
pub(super) const RMA: u8 = 32;
/// Sent only to learn whether there is room.
pub(super) const PROBE: u8 = 33;
/// A [`CloseMsg`].
pub(super) const CLOSE: u8 = 34;

/// So that one long put does not hold up the rest of a progress call.
const MESSAGES_PER_TURN: usize = 128;

/// A step of an endpoint's operation.
#[derive(Clone)]
pub(super) enum Request {
    Put(Target, Span<'static>, HcaKeys),
    Get(Target, SpanMut<'static>, HcaKeys),
    /// A short or packed put that was meant for an HCA.
    PutCopy(Target, Arc<Vec<u8>>, Option<HcaKey>),
    Fetch(Target, Atomic),
    /// The end of a put or a get.
    End,
    /// It also reports what was refused before.
    Flush,
}

/// A request that no endpoint waits for has the null id.
#[derive(Default)]
pub(super) struct Link {
    /// The endpoints that are connected through it.
    pub(super) eps: BTreeSet<EpId>,
    pub(super) requests: VecDeque<(EpId, Request)>,
    pub(super) origin: Origin<(EpId, Request)>,
    pub(super) hca: Accesses,
    /// Flushes that wait for the peer's host to acknowledge a mark.
    pub(super) confirming: VecDeque<(EpId, Mark)>,
    replies: VecDeque<(RmaMsg, HeapBytes)>,
    pub(super) closes: VecDeque<CloseMsg>,
    /// What `replies` count against the peer's window.
    reply_load: usize,
    /// Something was sent since the last flush began.
    pub(super) is_dirty: bool,
    /// A put or a post was sent since the last flush request.
    pub(super) has_writes: bool,
    /// The last attempt to start an operation found no room.
    pub(super) is_full: bool,
    /// The application has asked to hear of the peer's failure.
    pub(super) has_keepalive: bool,
    /// Whether it is on each of the interface's lists, by [`List`](super::rx::List).
    pub(super) is_listed: [bool; 3],
    /// What the peer has refused since the last flush.
    pub(super) refused: Option<Error>,
    /// What it has refused of the put or get that ends next.
    pub(super) access_error: Option<(EpId, Error)>,
}

impl Link {
    /// Whether a put, a get or an atomic operation is not known to be done.
    pub(super) fn has_rma(&mut self) -> bool {
        self.has_software_rma() || !self.requests.is_empty() || !self.hca.is_empty()
    }

    /// Whether only the peer's progress can complete what was sent.
    pub(super) fn has_software_rma(&mut self) -> bool {
        self.has_writes || self.origin.oldest().is_some()
    }

    pub(super) fn needs_progress(&self) -> bool {
        !self.requests.is_empty()
            || !self.replies.is_empty()
            || !self.confirming.is_empty()
            || !self.closes.is_empty()
    }

    /// `None` if the peer has overrun its window.
    pub(super) fn queue_reply(&mut self, reply: RmaMsg, data: HeapBytes) -> Option<()> {
        self.reply_load += reply_cost(data.span().len());
        (self.reply_load <= WINDOW).then(|| self.replies.push_back((reply, data)))
    }

    /// Sends what there is room for, and completes the flushes that are confirmed.
    pub(super) fn progress(&mut self, tl: &mut Transports, id: LinkId, eps: &mut Eps) -> usize {
        let mut work = 0;
        while (self.closes.front()).is_some_and(|msg| send(tl, id, CLOSE, msg, Span::EMPTY)) {
            self.closes.pop_front();
            work += 1;
        }
        while let Some((reply, data)) = self.replies.front() {
            if !send(tl, id, RMA, reply, data.span()) {
                break;
            }
            self.reply_load -= reply_cost(data.span().len());
            self.replies.pop_front();
            work += 1;
        }
        while work < MESSAGES_PER_TURN && self.send_request(tl, id, eps) {
            work += 1;
        }
        if work > 0 {
            let _ = tl.flush(id);
        }
        work + self.confirm(eps, |mark| tl.is_confirmed(id, mark))
    }

    /// Completes the oldest flushes whose marks have arrived, and returns their number.
    pub(super) fn confirm(
        &mut self,
        eps: &mut Eps,
        mut has_arrived: impl FnMut(Mark) -> bool,
    ) -> usize {
        let marks = self.confirming.iter();
        let count = marks.take_while(|flush| has_arrived(flush.1)).count();
        for _ in 0..count {
            if let Some((ep, _)) = self.confirming.pop_front() {
                self.end_flush(ep, eps);
            }
        }
        count
    }

    /// Completes a flush, unless nobody waits for it.
    pub(super) fn end_flush(&mut self, ep: EpId, eps: &mut Eps) {
        if eps.link(ep).is_ok() {
            eps.complete(ep, self.refused.take().map_or(Ok(0), Err));
        }
    }

    /// Completes a put or a get.
    pub(super) fn end_access(&mut self, ep: EpId, outcome: Result<u64>, eps: &mut Eps) {
        let failed = self.access_error.take().filter(|&(by, _)| by == ep);
        eps.complete(ep, failed.map_or(outcome, |(_, error)| Err(error)));
    }

    /// Sends the next fragment of the oldest request, or drops the request if it was cancelled.
    fn send_request(&mut self, tl: &mut Transports, id: LinkId, eps: &mut Eps) -> bool {
        let Some((ep, request)) = self.requests.front().cloned() else {
            return false;
        };
        if !ep.is_null() && eps.link(ep).is_err() {
            return self.requests.pop_front().is_some();
        }
        if let Some(has_moved) = id
            .is_rdma()
            .then(|| self.offer_to_hca(tl, id, eps))
            .flatten()
        {
            return has_moved;
        }
        let (fragment, rest) = request.split();
        let (msg, data) = fragment.message();
        let has_room = match msg {
            RmaMsg::Put { .. } => true,
            RmaMsg::Get { len, .. } => self.origin.has_room(len),
            _ => self.origin.has_room(0),
        };
        if !has_room || !send(tl, id, RMA, &msg, data) {
            return false;
        }
        match msg {
            RmaMsg::Put { .. } => self.has_writes = true,
            RmaMsg::Flush {} => (self.has_writes, self.is_dirty) = (false, false),
            _ => {}
        }
        let waiter = (!matches!(msg, RmaMsg::Put { .. })).then_some((ep, fragment));
        self.origin.issue(&msg, waiter);
        match rest {
            Some(rest) => self.requests[0].1 = rest,
            None => _ = self.requests.pop_front(),
        }
        true
    }

    /// `None` if the reply fits no request.
    pub(super) fn on_reply(&mut self, reply: RmaMsg, data: Span<'_>, eps: &mut Eps) -> Option<()> {
        let (ep, request) = self.origin.complete()?;
        // Those flushes came before the request, so the peer has all that they wait for.
        self.confirm(eps, |_| true);
        let is_wanted = eps.link(ep).is_ok();
        let outcome = match (reply, &request) {
            (RmaMsg::Reply { result, word }, _) => result.map(|()| word),
            (RmaMsg::Data { len }, &Request::Get(_, into, _))
                if len == data.len() && len == into.len() =>
            {
                return Some(_ = is_wanted.then(|| into.copy_from(data)));
            }
            _ => return None,
        };
        self.refused = self.refused.or(outcome.err());
        match request {
            Request::Get(..) => self.access_error = Some((ep, outcome.err()?)),
            Request::End => self.end_access(ep, outcome, eps),
            Request::Flush => self.end_flush(ep, eps),
            _ => eps.complete(ep, outcome),
        }
        Some(())
    }
}

impl Request {
    /// What fits one message, and the rest.
    fn split(self) -> (Self, Option<Self>) {
        match self {
            Self::Put(at, data, _) if data.len() > MAX_DATA => (
                Self::Put(at, data.take(MAX_DATA), None),
                Some(Self::Put(at.after(MAX_DATA), data.skip(MAX_DATA), None)),
            ),
            Self::Get(at, into, _) if into.len() > MAX_DATA => (
                Self::Get(at, into.take(MAX_DATA), None),
                Some(Self::Get(at.after(MAX_DATA), into.skip(MAX_DATA), None)),
            ),
            whole => (whole, None),
        }
    }

    fn message(&self) -> (RmaMsg, Span<'_>) {
        let put = |target, len| RmaMsg::Put { target, len };
        match *self {
            Self::Put(target, data, _) => (put(target, data.len()), data),
            Self::PutCopy(target, ref data, _) => (put(target, data.len()), data[..].into()),
            Self::Get(target, into, _) => {
                let len = into.len();
                (RmaMsg::Get { target, len }, Span::EMPTY)
            }
            Self::Fetch(target, atomic) => (RmaMsg::Fetch { target, atomic }, Span::EMPTY),
            Self::End | Self::Flush => (RmaMsg::Flush {}, Span::EMPTY),
        }
    }
}

fn send(tl: &mut Transports, id: LinkId, kind: u8, msg: &impl Field, data: Span<'_>) -> bool {
    let len = msg.packed_len() + data.len();
    let fill = |mut room: SpanMut<'_>| {
        msg.put(&mut room);
        room.copy_from(data);
        len
    };
    tl.send(id, kind, len, Urgency::MoreFollows, fill) != Sent::NoRoom
}
