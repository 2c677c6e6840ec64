//! Flushes.
//!
//! A flush succeeds when all that was sent before it would survive this process, and its puts, gets
//! and atomics are done. It does not wait for a tagged message to be received. With nothing
//! outstanding it ends at once, and never involves the peer.

use ucx_ucs::{Error, Result};
use ucx_uct::LinkId;

use super::engine::Engine;
use super::protocols::{Op, Protocols};
use crate::proto::{Done, EpKey, Event, Path, Shares};
use crate::request::Completion;
use crate::rma::publish_stores;
use crate::wireup::Ep;

impl Engine {
    /// Stores and messages in shared memory need no answer, so only this notices that their reader
    /// has died. With no `ep` it is the worker's flush. It is for use [`in_order`](Self::in_order).
    #[inline(always)]
    pub(super) fn prepare_flush(&mut self, ep: Option<EpKey>) {
        publish_stores();
        let path = |key| self.wireup.get(key).and_then(|ep| ep.path);
        let link = ep.map(|key| path(key).map_or(LinkId::none(), |path| path.link));
        self.transports.check_peers(link, &mut self.protocols);
        self.end_call();
        // A poll outside progress may have ended earlier operations, whose callbacks come first.
        self.protocols.io.events.is_deferring |= self.has_events();
    }

    /// Fails the endpoint's flushes from now on, and the worker's next one.
    #[cold]
    pub(super) fn record_loss(&mut self, key: EpKey, error: Error) {
        let Ok(ep) = self.wireup.ep(key) else {
            self.lost_reply.get_or_insert(error);
            return;
        };
        if !std::mem::replace(&mut ep.has_lost_data, true) {
            if self.lossy_eps.len() == self.lossy_eps.capacity() {
                self.lossy_eps.retain(|&key| self.wireup.get(key).is_some());
            }
            self.lossy_eps.push(key);
        }
    }

    /// A peer that has simply finished first is no error, unless the application wants to know.
    pub(super) fn flush_error(&mut self, key: EpKey) -> Result {
        let ep = self.wireup.ep(key)?;
        let failure = ep
            .failure
            .filter(|_| ep.reports_peer_failure || ep.has_lost_data);
        let peer = ep.peer;
        failure
            .map_or(Ok(()), Err)
            .inspect_err(|_| self.losses.warn_of(peer))
    }

    /// A client's or a server's flush also waits until it is connected.
    pub(super) fn start_flush(&mut self, key: EpKey, done: Done) {
        let must_wait = |ep: &Ep| ep.is_connecting() || self.connecting.contains_key(&key);
        match self
            .wireup
            .get(key)
            .map(|ep| (ep.path, ep.path.is_none() && must_wait(ep)))
        {
            Some((Some(path), _)) => {
                (self.protocols).start(&mut self.transports, &path, Op::Flush(done));
            }
            Some((None, true)) => {
                let events = &mut self.protocols.io.events;
                let mut flush = Shares::of_flush(done, Some((LinkId::none(), key)));
                let ops = self.connecting.entry(key).or_default();
                ops.push_back(Op::Flush(flush.add(events)));
                flush.end(Ok(()), events);
            }
            _ => self.protocols.io.events.finish(done, Ok(())),
        }
    }

    /// Whether the endpoint's flush is over already, as it is after loads and stores.
    #[inline(always)]
    pub(super) fn try_flush(&mut self, key: EpKey) -> bool {
        let Protocols { io, rndv, rma, .. } = &self.protocols;
        let is_idle = |path: Path| {
            rndv.is_flushed()
                && !rma.is_active(path.link)
                && !io.pending.needs_flush(path.link, key)
        };
        let path = self.wireup.get(key).and_then(|ep| ep.path);
        if !path.is_some_and(|path| is_idle(path) && !self.transports.must_check_peer(path.link)) {
            return false;
        }
        publish_stores();
        !self.has_events()
    }

    pub(super) fn flush_ep(&mut self, key: EpKey, completion: Completion) -> Result {
        // The async thread may have found the failure, and then the error handler has yet to run.
        if !self.protocols.io.events.is_deferring {
            self.flush_error(key)?;
        }
        self.prepare_flush(Some(key));
        match self.flush_error(key) {
            Ok(()) => self.start_flush(key, Done::Request(completion)),
            // It ends after the error handler has run.
            failed => {
                (self.protocols.io.events.queue).push(Event::Finished(completion.defer(failed)))
            }
        }
        Ok(())
    }

    pub(super) fn flush_worker(&mut self, completion: Completion) {
        self.prepare_flush(None);
        let mut flush = Shares::of_flush(Done::Request(completion), None);
        self.protocols.flush_all(&mut flush);
        let events = &mut self.protocols.io.events;
        for ops in self.connecting.values_mut() {
            ops.push_back(Op::Flush(flush.add(events)));
        }
        let lost = self
            .lossy_eps
            .drain(..)
            .find_map(|key| self.wireup.get(key)?.failure);
        let lost = lost.or(self.lost_reply.take());
        flush.end(lost.map_or(Ok(()), Err), events);
    }
}
