//! Closing the links that no endpoint needs, and connecting the endpoints that meet such a close.

#![forbid(unsafe_code)]

use std::time::Instant;

use ucx_ucs::{Error, Result};

use super::ep::EpId;
use super::interface::Interface;
use super::rx::{Deferred, List, Rx};
use crate::{Address, CloseMsg, IdleLinks, LinkId, LinkUser, Need, Transports, WorkerId};

/// An endpoint whose peer's link is closing. Only its messages wait: it has [`LinkId::none`], which
/// never has room.
pub(super) struct Waiting {
    pub(super) peer: Address,
    pub(super) link: LinkId,
    pub(super) wants_keepalive: bool,
}

struct User<'a>(&'a mut Rx, &'a mut Transports);

impl LinkUser for User<'_> {
    fn need(&mut self, _peer: WorkerId, id: LinkId) -> Need {
        let Some(link) = self.0.links.get_mut(id) else {
            return Need::Nothing;
        };
        if !link.eps.is_empty() {
            Need::Endpoint
        } else if link.needs_progress() || link.origin.oldest().is_some() || !link.hca.is_empty() {
            Need::Transfer
        } else {
            Need::Nothing
        }
    }

    fn send(&mut self, id: LinkId, msg: CloseMsg) {
        self.0.links.get_or_default(id).closes.push_back(msg);
        self.0.enlist(List::Busy, id);
    }

    fn is_delivered(&mut self, id: LinkId) -> bool {
        (self.0.links.get(id)).is_none_or(|link| !link.needs_progress())
            && self.1.confirm(id).is_none()
    }

    fn abort(&mut self, id: LinkId) {
        self.1.abort(id);
    }
}

impl Interface {
    fn with_idle_links<T>(&mut self, work: impl FnOnce(&mut IdleLinks<EpId>, &mut User) -> T) -> T {
        // `Rx` has them, since a poll has to know which ends are no failures.
        let mut idle = std::mem::take(&mut self.rx.idle_links);
        let result = work(&mut idle, &mut User(&mut self.rx, &mut self.transports));
        self.transports.set_timer(idle.next_timer());
        self.rx.idle_links = idle;
        result
    }

    /// Gives the endpoint the link to `peer`, or has it wait for one.
    pub(super) fn attach(&mut self, ep: EpId, peer: Address) -> Result {
        let worker = peer.worker();
        let id = match self.with_idle_links(|idle, user| idle.claim(worker, user, || ep)) {
            Some(link) => {
                let waiting = Waiting {
                    peer,
                    link,
                    wants_keepalive: false,
                };
                self.waiting.insert(ep, waiting);
                LinkId::none()
            }
            None => {
                let id = self.transports.connect(&peer)?;
                self.rx.links.get_or_default(id).eps.insert(ep);
                id
            }
        };
        self.rx.eps.connect(ep, id);
        // The peer's new endpoints may be waiting for a cancellation.
        self.rx.progress_link(id, &mut self.transports);
        Ok(())
    }

    pub(super) fn detach(&mut self, ep: EpId) {
        let Ok(id) = self.link(ep) else { return };
        let id = self.waiting.remove(&ep).map_or(id, |it| it.link);
        let is_unused = self.rx.links.get_mut(id).is_none_or(|link| {
            link.eps.remove(&ep);
            link.eps.is_empty()
        });
        if let Some(peer) = self.transports.sharer_of(id).filter(|_| is_unused) {
            self.with_idle_links(|idle, _| {
                idle.track(peer, id);
                idle.release(peer, Instant::now());
            });
        }
    }

    /// Acts on what a poll has found, and returns how much that was.
    #[cold]
    pub(super) fn run_deferred(&mut self) -> usize {
        let deferred = std::mem::take(&mut self.rx.deferred);
        let (count, now) = (deferred.len(), Instant::now());
        for it in deferred {
            match it {
                Deferred::Abort(id) => self.transports.abort(id),
                Deferred::Timer => self.with_idle_links(|idle, user| idle.on_timer(now, user)),
                Deferred::Close(id, msg) => self.on_close_msg(id, msg, now),
                Deferred::Resume(eps) => self.resume(eps),
            }
        }
        count
    }

    fn on_close_msg(&mut self, id: LinkId, msg: CloseMsg, now: Instant) {
        if let Some(peer) = self.transports.sharer_of(id) {
            let eps = self.with_idle_links(|idle, user| {
                idle.track(peer, id);
                idle.on_message(id, msg, now, user)
            });
            self.resume(eps);
        }
    }

    fn resume(&mut self, eps: Vec<EpId>) {
        for ep in eps {
            let Some(waiting) = self.waiting.remove(&ep) else {
                continue;
            };
            match self.attach(ep, waiting.peer) {
                Ok(()) if waiting.wants_keepalive => self.enable_keepalive(ep),
                Ok(()) => {}
                Err(_) => self.rx.eps.fail(ep, Error::ConnectionReset),
            }
        }
    }
}
