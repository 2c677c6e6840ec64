//! Endings: an endpoint that is closed or fails, and a link that goes down.

use ucx_ucs::{Error, Result};
use ucx_uct::{CloseStage, LinkId, Loss, WorkerId};

use super::engine::Engine;
use super::idle::Waiter;
use super::protocols::Protocols;
use crate::proto::{ConnEvent, Done, EpId, EpKey, Path};
use crate::request::Completion;

impl Engine {
    /// Cancels the endpoint's stream receives, and drops what has arrived or will arrive for it.
    pub(super) fn close_stream(&mut self, key: EpKey) {
        let Protocols {
            io,
            stream,
            directory,
            ..
        } = &mut self.protocols;
        if let Some(ep) = self
            .wireup
            .get(key)
            .filter(|ep| directory.ep(ep.pair.id) == Some(key))
        {
            stream.close(ep.pair.id, io);
            self.wireup.release_for_replies(key, directory);
            self.wireup.unregister(key, directory);
        }
    }

    /// Flushes the endpoint and removes it. A send that waits for its match goes on, since the link does.
    pub(super) fn close(&mut self, key: EpKey, completion: Completion) -> Result {
        if let Some(handle) = self.handles.get_mut(key) {
            handle.params.error_handler = None;
        }
        if let Some(sockaddr) = self.wireup.ep(key).ok().and_then(|ep| ep.sockaddr.as_mut()) {
            sockaddr.is_closing = true;
        }
        self.prepare_flush(Some(key));
        let flushable = self
            .wireup
            .get(key)
            .is_some()
            .then(|| self.flush_error(key));
        let has_work = self.wireup.get(key).is_some_and(|ep| ep.path.is_some())
            || self.connecting.contains_key(&key);
        let must_stay =
            (self.wireup.get(key)).is_some_and(|ep| ep.sockaddr.is_some() || ep.awaits_link);
        if has_work && must_stay {
            // It has yet to connect, or its partner is told only when the flush is over.
            self.closing += 1;
            self.start_flush(key, Done::Close(key, completion));
            self.protocols.io.is_busy = true;
            return Ok(());
        }
        match has_work {
            true => self.start_flush(key, Done::Request(completion)),
            false => self
                .protocols
                .io
                .events
                .complete(completion, flushable.unwrap_or(Ok(()))),
        }
        self.remove_ep(key, false);
        Ok(())
    }

    /// Cancels everything that the endpoint has outstanding, and removes it.
    pub(super) fn close_by_force(&mut self, key: EpKey) {
        self.close_stream(key);
        self.cancel_ep(key, Error::Canceled);
        self.remove_ep(key, true);
    }

    /// Says whether data was lost.
    fn cancel_ep(&mut self, key: EpKey, error: Error) -> bool {
        let postponed = self.connecting.remove(&key).unwrap_or_default();
        let had_postponed = !postponed.is_empty();
        postponed
            .into_iter()
            .for_each(|op| op.fail(error, &mut self.protocols.io.events));
        let path = self
            .wireup
            .get(key)
            .and_then(|ep| Some((ep.path?, ep.pair.partner)));
        path.map_or(had_postponed, |(path, to)| {
            self.protocols
                .cancel_ep(&mut self.transports, &path, to, error)
        })
    }

    /// Tells its partner, if that needs to know. An endpoint for replies stays.
    fn remove_ep(&mut self, key: EpKey, is_forced: bool) {
        let Protocols {
            io,
            directory,
            unreleased,
            ..
        } = &mut self.protocols;
        let is_the_applications = self.wireup.get(key).is_some_and(|ep| !ep.is_for_replies);
        let Some(ep) = is_the_applications
            .then(|| self.wireup.remove(key, directory))
            .flatten()
        else {
            return;
        };
        self.handles.remove(key);
        if let Some(path) = ep
            .path
            .filter(|_| ep.wants_replies && ep.sockaddr.is_none())
        {
            unreleased.get_or_default(path.link).push(ep.pair.partner);
        }
        if let Some(link) = self
            .wireup
            .disconnect(&mut self.transports, &ep, is_forced, io)
        {
            self.ending_links.push(link);
            io.is_busy = true;
        }
        self.keep_counters(&ep);
        self.release_link(ep.peer, ep.link());
    }

    /// Comes before an endpoint's first message that wants a reply, for which the peer can reuse
    /// what it made for closed ones. Sent at the close, this could be left unread and pass for a loss.
    pub(super) fn release_partners(&mut self, key: EpKey) -> Result {
        if let Some(Path { link, .. }) = self.path(key)? {
            self.protocols.send_releases(link);
        }
        self.wireup.ep(key)?.wants_replies = true;
        Ok(())
    }

    /// Ends the closes whose flushes are over, and the links of closed pairs that have become idle.
    #[cold]
    pub(super) fn end_closes(&mut self) -> usize {
        for (key, completion, result) in std::mem::take(&mut self.protocols.io.events.closed) {
            self.closing -= 1;
            self.remove_ep(key, false);
            self.protocols.io.events.complete(completion, result);
        }
        let count = self.ending_links.len();
        self.ending_links.retain(|&link| {
            let is_idle = self.protocols.is_idle(link);
            is_idle.then(|| self.transports.abort(link)).is_none()
        });
        count - self.ending_links.len()
    }

    pub(super) fn on_disconnect(&mut self, link: LinkId, id: EpId) {
        match self
            .wireup
            .on_disconnect(link, id, &self.protocols.directory)
        {
            Some(Ok(key)) => {
                let is_lossy = self.cancel_ep(key, Error::ConnectionReset);
                self.fail_ep(key, Error::ConnectionReset, is_lossy);
            }
            Some(Err(link)) => self.ending_links.push(link),
            None => {}
        }
    }

    /// The partner of an endpoint for replies has been closed. A stream keeps the endpoint its own.
    pub(super) fn release_reply_ep(&mut self, id: EpId) {
        self.protocols.end_release(id);
        let Protocols {
            stream, directory, ..
        } = &mut self.protocols;
        if let Some(key) = directory.ep(id).filter(|_| !stream.is_in_use(id)) {
            self.wireup.release_for_replies(key, directory);
        }
    }

    /// Decides whether a lost peer draws a warning. It comes before the link is reported down.
    pub(super) fn on_loss(&mut self, link: LinkId, mut loss: Loss, was_receiving: bool) {
        let mut is_needed = match self.close_stage(link, loss.peer()) {
            CloseStage::Open => was_receiving || self.protocols.io.pending.has_queued(link),
            CloseStage::Requested => was_receiving,
            CloseStage::Agreed => return,
        };
        let mut has_disconnected = None;
        for (_, ep) in self.wireup.to_peer(loss.peer()) {
            *has_disconnected.get_or_insert(true) &= ep.failure.is_some();
            is_needed |= ep.reports_peer_failure && ep.failure.is_none();
            ep.address.iter().for_each(|address| loss.identify(address));
        }
        // Any receive may be waiting for this peer, unless it had closed its connections.
        is_needed |= has_disconnected != Some(true) && self.protocols.tag.has_posted();
        self.losses.record(loss, is_needed);
    }

    pub(super) fn on_link_down(
        &mut self,
        link: LinkId,
        lost: Option<WorkerId>,
        error: Error,
        is_undelivered: bool,
    ) {
        let stage = lost.map_or(CloseStage::Open, |peer| self.close_stage(link, peer));
        // Only the handshake can have been on its way.
        let is_undelivered = is_undelivered && stage == CloseStage::Open;
        let failures = self.protocols.io.events.failures;
        let is_lossy = self
            .protocols
            .fail_link(&mut self.transports, link, error, is_undelivered);
        let was_interrupted =
            self.protocols.io.events.failures > failures || (is_lossy && !is_undelivered);
        if let Some(peer) = lost.filter(|_| was_interrupted) {
            tracing::info!("worker {peer} is gone ({error}), and operations have failed");
            self.losses.warn_of(peer);
        }
        for key in self
            .wireup
            .on_link_down(link, lost, stage == CloseStage::Agreed)
        {
            let has_path = self.wireup.get(key).is_some_and(|ep| ep.path.is_some());
            self.fail_ep(key, error, is_lossy && has_path);
        }
        for waiter in self.unsettled.remove(&link).into_iter().flatten() {
            match waiter {
                Waiter::Ep(key) => self.fail_ep(key, error, false),
                Waiter::Chosen(from, ..) => self.on_link_down(from, None, error, false),
            }
        }
        lost.inspect(|&peer| self.transports.forget(peer));
        let waiters = self.idle_links.on_link_down(link);
        self.resume_waiters(waiters);
        lost.inspect(|&peer| self.release_link(peer, None));
    }

    pub(super) fn fail_ep(&mut self, key: EpKey, error: Error, is_lossy: bool) {
        let Some(ep) = self.wireup.ep(key).ok().filter(|ep| ep.failure.is_none()) else {
            return;
        };
        (ep.path, ep.failure) = (None, Some(error));
        let (id, is_for_replies) = (ep.pair.id, ep.is_for_replies);
        let is_lossy = self.cancel_ep(key, error) || is_lossy;
        let Protocols {
            io,
            stream,
            directory,
            ..
        } = &mut self.protocols;
        stream.fail_receives(id, error, io);
        if is_for_replies && !stream.is_in_use(id) {
            let ep = self.wireup.remove(key, directory);
            ep.inspect(|ep| self.keep_counters(ep));
            let handle = self.handles.remove(key);
            self.dead_handles.extend(handle.map(|it| it.endpoint));
        } else {
            io.events.push(ConnEvent::EpFailed(key));
        }
        if is_lossy {
            self.record_loss(key, error);
        }
    }
}
