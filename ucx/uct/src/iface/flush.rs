//! Flushes.
//!
//! A flush succeeds when all that was sent before it would survive this process, and its puts, gets
//! and atomics are done. For active messages it does not need the peer's progress.

#![forbid(unsafe_code)]

use slotmap::Key;
use ucx_ucs::{Error, Result};

use super::ep::{EpId, Eps, Progress};
use super::interface::Interface;
use super::link::{Link, Request};
use super::rx::List;
use crate::{LinkId, Transports};

impl Link {
    /// Starts a flush of all that the link has taken, and says whether that is complete already.
    /// If not, it completes the newest operation of `ep`, unless that is null.
    fn flush(&mut self, tl: &mut Transports, id: LinkId, ep: EpId, eps: &mut Eps) -> bool {
        if self.has_rma() {
            if !ep.is_null() || self.has_writes && self.requests.is_empty() {
                self.requests.push_back((ep, Request::Flush));
            }
            self.progress(tl, id, eps);
            return false;
        }
        self.flush_messages(tl, id, ep, eps)
    }

    /// The same for a link whose puts, gets and atomics are done.
    pub(super) fn flush_messages(
        &mut self,
        tl: &mut Transports,
        id: LinkId,
        ep: EpId,
        eps: &mut Eps,
    ) -> bool {
        let mark = match std::mem::take(&mut self.is_dirty) {
            true => tl.confirm(id),
            false => self.confirming.back().map(|flush| flush.1),
        };
        let Some(mark) = mark.filter(|&mark| !tl.is_confirmed(id, mark)) else {
            self.confirm(eps, |_| true);
            return true;
        };
        // A flush with no completion is called again and again, and needs only its latest mark.
        if self.confirming.back().is_some_and(|it| it.0.is_null()) {
            self.confirming.pop_back();
        }
        self.confirming.push_back((ep, mark));
        false
    }
}

impl Interface {
    /// Stores and messages in shared memory need no reply, so only this notices that their reader
    /// has died.
    fn prepare_flush(&mut self, link: Option<LinkId>) {
        ucx_arch::fence::full();
        if !self.component.is_loopback() {
            self.transports.check_peers(link, &mut self.rx);
            if !self.rx.deferred.is_empty() {
                self.run_deferred();
            }
        }
    }

    /// Flushes the endpoint's link. Without `done`, call it again until it is complete.
    pub fn flush_ep(
        &mut self,
        ep: EpId,
        done: Option<impl FnOnce(Result<u64>) + 'static>,
    ) -> Result<Progress> {
        self.prepare_flush(Some(self.rx.eps.link(ep).unwrap_or(LinkId::none())));
        let (tl, eps) = (&mut self.transports, &mut self.rx.eps);
        let id = match eps.link(ep) {
            Err(Error::NotConnected) => return Ok(Progress::Done(0)),
            Ok(id) if id == LinkId::none() => return Ok(Progress::Done(0)),
            link => link?,
        };
        let link = self.rx.links.get_mut(id).ok_or(Error::NoResource)?;
        // With a completion, RMA needs a flush request of the endpoint's own.
        let is_idle = !(done.is_some() && link.has_rma()) && link.flush(tl, id, EpId::null(), eps);
        if is_idle && !eps.has_outcomes(Some(ep)) {
            return link.refused.take().map_or(Ok(Progress::Done(0)), Err);
        }
        let started = done.map_or(Ok(()), |done| {
            eps.start(ep, done)?;
            if link.flush(tl, id, ep, eps) {
                link.end_flush(ep, eps);
            }
            Ok(())
        });
        self.rx.enlist(List::Busy, id);
        started.map(|()| Progress::Started)
    }

    /// Flushes every link that has an endpoint. Call it again until it is complete.
    pub fn flush(&mut self) -> Result<Progress> {
        self.prepare_flush(None);
        let (mut failure, mut waiting) = (self.rx.lost_data.take(), Vec::new());
        self.rx.retain(List::Unflushed, |id, link, eps| {
            if link.eps.is_empty() {
                return false;
            }
            if link.flush(&mut self.transports, id, EpId::null(), eps) {
                failure = failure.or(link.refused.take());
                return false;
            }
            waiting.push(id);
            true
        });
        for &id in &waiting {
            self.rx.enlist(List::Busy, id);
        }
        match failure {
            Some(error) => Err(error),
            None if waiting.is_empty() && !self.rx.eps.has_outcomes(None) => Ok(Progress::Done(0)),
            None => Ok(Progress::Started),
        }
    }
}
