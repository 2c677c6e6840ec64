//! The puts and gets that HCAs carry out.
//!
//! They end in any order, and are ordered with no message. So a link reports them in the order of
//! their posting, changes between them and software RMA only when the one kind has ended, and holds
//! messages back while an HCA writes.

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use slotmap::Key;
use ucx_ucs::span::Span;
use ucx_ucs::{Error, Result};

use super::ep::{EpId, Eps};
use super::interface::Interface;
use super::link::{Link, Request};
use super::rx::List;
use crate::md::Target;
use crate::rdma::{self, Access, HcaKey};
use crate::{LinkId, Transports};

/// The most accesses that a link has posted at a time.
const MOST_POSTED: usize = 256;

/// How long a cancelled access may take to end by itself.
const CANCEL_LIMIT: Duration = Duration::from_secs(1);

/// What an HCA needs for a request: the key of the peer's memory, and the local buffer's region.
pub(super) type HcaKeys = Option<(HcaKey, rdma::Memh)>;

struct Posted {
    ep: EpId,
    /// `None` for a batch of inline puts.
    request: Option<Request>,
    outcome: Option<Result>,
}

impl Posted {
    fn is_write(&self) -> bool {
        !matches!(self.request, Some(Request::Get(..) | Request::End))
    }
}

/// What the HCAs are doing for one link.
#[derive(Default)]
pub(super) struct Accesses {
    posted: VecDeque<Posted>,
    /// How many have left `posted`. Tokens count from 1.
    retired: u64,
    writes: usize,
    /// The number of fences before all that is posted or queued.
    epoch: u64,
}

impl Accesses {
    pub(super) fn is_empty(&self) -> bool {
        self.posted.is_empty()
    }

    pub(super) fn holds_messages(&self, epoch: u64) -> bool {
        self.writes > 0 || (!self.is_empty() && self.epoch != epoch)
    }

    fn next_token(&self) -> u64 {
        self.retired + self.posted.len() as u64 + 1
    }

    fn push(&mut self, ep: EpId, request: Option<Request>, outcome: Option<Result>) {
        let posted = Posted {
            ep,
            request,
            outcome,
        };
        self.writes += usize::from(posted.is_write());
        self.posted.push_back(posted);
    }

    fn pop(&mut self) -> Option<Posted> {
        let posted = self.posted.pop_front()?;
        self.writes -= usize::from(posted.is_write());
        self.retired += 1;
        Some(posted)
    }

    /// Whether an HCA may still touch a buffer of this endpoint.
    fn serves(&self, ep: EpId) -> bool {
        (self.posted.iter()).any(|it| it.ep == ep && it.outcome.is_none())
    }
}

impl Request {
    fn for_hca(&self) -> Option<(Access, (u64, HcaKey))> {
        let (access, at, key) = match *self {
            Self::Put(at, data, Some((key, memh))) => (Access::Put(data, memh), at, key),
            Self::Get(at, into, Some((key, memh))) => (Access::Get(into, memh), at, key),
            Self::PutCopy(at, ref data, Some(key)) => (Access::PutCopy(Arc::clone(data)), at, key),
            _ => return None,
        };
        Some((access, (at.address, key)))
    }

    fn by_message(self) -> Self {
        match self {
            Self::Put(at, data, _) => Self::Put(at, data, None),
            Self::Get(at, into, _) => Self::Get(at, into, None),
            Self::PutCopy(at, data, _) => Self::PutCopy(at, data, None),
            other => other,
        }
    }
}

impl Link {
    /// Whether a fence lies between what is posted or queued and an operation of this `epoch`.
    pub(super) fn is_fenced(&mut self, epoch: u64) -> bool {
        if self.hca.is_empty() && self.requests.is_empty() {
            self.hca.epoch = epoch;
        }
        self.hca.epoch != epoch
    }

    /// Whether an HCA's access could neither pass nor complete before an earlier operation.
    fn has_no_messages_due(&mut self) -> bool {
        !self.has_software_rma() && self.confirming.is_empty()
    }

    /// Deals with the oldest request of an RDMA link, and says whether it has moved on. `None` if
    /// that is to go as a message now.
    pub(super) fn offer_to_hca(
        &mut self,
        tl: &mut Transports,
        id: LinkId,
        eps: &mut Eps,
    ) -> Option<bool> {
        let (ep, request) = self.requests.front()?.clone();
        if let Some((access, at)) = request.for_hca() {
            if self.has_writes {
                // Only a reply shows that earlier puts and posts are done.
                self.requests.push_front((EpId::null(), Request::Flush));
            } else if !self.has_no_messages_due()
                || tl.is_connecting(id)
                || self.hca.posted.len() >= MOST_POSTED
            {
                return Some(false);
            } else if tl.access(id, access, at, self.hca.next_token()) {
                self.requests.pop_front();
                self.hca.push(ep, Some(request), None);
            } else {
                self.requests[0].1 = request.by_message();
            }
            return Some(true);
        }
        let needs_reply = self.has_software_rma();
        match request {
            Request::End if !needs_reply && !self.confirming.is_empty() => return Some(false),
            Request::End if !needs_reply => {
                self.requests.pop_front();
                self.hca.push(ep, Some(request), Some(Ok(())));
                self.retire(eps);
            }
            _ if !self.hca.is_empty() => return Some(false),
            Request::Flush if !needs_reply => {
                self.requests.pop_front();
                if self.flush_messages(tl, id, ep, eps) {
                    self.end_flush(ep, eps);
                }
            }
            _ => return None,
        }
        Some(true)
    }

    pub(super) fn on_accessed(&mut self, token: u64, outcome: Result, eps: &mut Eps) {
        let index = token.wrapping_sub(self.hca.retired + 1) as usize;
        if let Some(posted) = self.hca.posted.get_mut(index) {
            posted.outcome = Some(outcome);
            self.retire(eps);
        }
    }

    /// Completes the oldest operations whose accesses have ended.
    fn retire(&mut self, eps: &mut Eps) {
        while let Some(outcome) = self.hca.posted.front().and_then(|it| it.outcome) {
            if outcome == Err(Error::NoResource) {
                return self.repeat_by_message();
            }
            let Some(Posted { ep, request, .. }) = self.hca.pop() else {
                return;
            };
            self.refused = self.refused.or(outcome.err());
            match (request, outcome) {
                (Some(Request::End), _) => self.end_access(ep, Ok(0), eps),
                (Some(Request::Put(..) | Request::Get(..)), Err(error)) => {
                    self.access_error = Some((ep, error));
                }
                _ => {}
            }
        }
    }

    /// The HCA has had no QP for the oldest. Once all have ended, what is not done goes back to the
    /// front of the queue.
    #[cold]
    fn repeat_by_message(&mut self) {
        if self.hca.posted.iter().any(|it| it.outcome.is_none()) {
            return;
        }
        let ended = Vec::from_iter(std::iter::from_fn(|| self.hca.pop()));
        for posted in ended.into_iter().rev() {
            let error = posted.outcome.and_then(Result::err);
            match posted.request {
                Some(request) if error.is_some() || matches!(request, Request::End) => {
                    self.requests.push_front((posted.ep, request.by_message()));
                }
                _ => self.refused = self.refused.or(error),
            }
        }
    }
}

impl Interface {
    /// Has the HCA take a few bytes inline. False if it cannot at once.
    pub(super) fn put_inline(&mut self, id: LinkId, data: Span<'_>, at: (Target, HcaKey)) -> bool {
        let Some(link) = self.rx.links.get_mut(id) else {
            return false;
        };
        if !link.requests.is_empty() || !link.has_no_messages_due() || link.is_fenced(self.epoch) {
            return false;
        }
        let (hca, at) = (&mut link.hca, (at.0.address, at.1));
        // Only the newest batch grows, so that no completion waits for later puts.
        let is_open = |it: &Posted| it.request.is_none() && it.outcome.is_none();
        let has_joined =
            hca.posted.back().is_some_and(is_open) && self.transports.put_inline(id, data, at, 0);
        if !has_joined {
            if hca.posted.len() >= MOST_POSTED
                || !self.transports.put_inline(id, data, at, hca.next_token())
            {
                return false;
            }
            hca.push(EpId::null(), None, None);
        }
        link.is_full = false;
        self.rx.enlist(List::Unflushed, id);
        true
    }

    /// Waits until no HCA touches the buffers of a cancelled endpoint. A posted access can be
    /// stopped only with its whole link.
    pub(super) fn await_hca(&mut self, id: LinkId, ep: EpId) {
        let mut deadline = Some(Instant::now() + CANCEL_LIMIT);
        while self.rx.links.get(id).is_some_and(|it| it.hca.serves(ep)) {
            if deadline.take_if(|at| *at <= Instant::now()).is_some() {
                tracing::warn!(
                    "dropping the connection to a peer, because a put or get of a destroyed endpoint does not end; flush an endpoint before destroying it"
                );
                self.transports.abort(id);
            }
            self.transports.poll_aside(true, &mut self.rx);
            std::thread::yield_now();
        }
    }
}
