//! Connections that fail or are given up, and the worker's own end.

use std::time::{Duration, Instant};

use ucx_ucs::Error;
use ucx_verbs::WcError;

use super::connection::{Role, Stage, Transport};
use super::rma::Chunk;
use super::{Key, Ready, Worker};
use crate::wire::Body;

/// The time for a stopped QP to give back the SRQ buffers that it had taken.
const DRAIN: Duration = Duration::from_millis(2);
/// How long a closing worker waits for its last messages to arrive, and then for its disconnects
/// to leave.
const LINGER: Duration = Duration::from_secs(3);
const DISCONNECT_LINGER: Duration = Duration::from_millis(200);

impl Worker {
    /// Ends a connection, and tells the peer. The `cause` is for the log.
    pub fn fail(&mut self, key: Key, error: Error, cause: String) {
        if (self.connections.get(key)).is_some_and(|it| it.peer_token != 0 && !it.is_over()) {
            let ack = self.connections[key].tl.ack();
            self.send_control(key, Body::Disconnect { ack });
        }
        self.end(key, error, cause);
    }

    pub fn disconnect(&mut self, key: Key) -> Option<()> {
        self.fail(key, Error::ConnectionReset, String::new());
        Some(())
    }

    pub(super) fn end(&mut self, key: Key, error: Error, cause: String) {
        let Some(connection) = self.connections.get_mut(key).filter(|it| !it.is_over()) else {
            return;
        };
        let link = match &mut connection.role {
            Role::Link(link) => link,
            Role::Rma { .. } => return self.end_rma_qp(key, error, cause),
            &mut Role::RmaTarget { link } => {
                let link = self.connections[link].link().into_iter();
                link.for_each(|link| link.rma_targets.retain(|&other| other != key));
                return drop(self.remove(key));
            }
        };
        if link.is_shared {
            self.by_peer.remove(&link.peer);
        }
        link.cause = cause;
        let mut rma_qps = std::mem::take(&mut link.rma_targets);
        rma_qps.extend(std::mem::take(&mut link.rma_qps).into_iter().flatten());
        connection.tl.rc().inspect(|qp| qp.qp.stop());
        connection.stage = Stage::Ending(error);
        for rma_qp in rma_qps {
            let chunks = self.remove(rma_qp);
            self.forget(chunks);
        }
        self.unschedule(key);
        self.now = Instant::now();
        self.schedule(key, DRAIN);
    }

    /// The second step of a link's end.
    pub(super) fn finish(&mut self, key: Key, error: Error) {
        self.close_transport(key);
        self.ready.push_back(Ready::Down(key, error));
    }

    /// Destroys a connection's QP and forgets its token. Returns the chunks that were posted.
    pub(super) fn close_transport(&mut self, key: Key) -> Vec<Chunk> {
        self.unschedule(key);
        let connection = &mut self.connections[key];
        self.by_token.remove(&connection.token);
        match connection.tl.close() {
            Transport::Rc(qp) => qp.destroy(&mut self.ifaces[connection.iface]),
            _ => Vec::new(),
        }
    }

    /// Destroys either end of an RMA QP, and returns its unfinished chunks, oldest first.
    pub(super) fn remove(&mut self, key: Key) -> Vec<Chunk> {
        let mut chunks = self.close_transport(key);
        if let Some(Role::Rma { waiting, .. }) = self.connections.remove(key).map(|it| it.role) {
            chunks.extend(waiting);
        }
        chunks
    }

    pub(super) fn on_wc_error(&mut self, key: Key, cause: WcError) -> Option<()> {
        let error = match cause {
            _ if cause.is_timeout() => Error::EndpointTimeout,
            _ if cause.is_bad_access() => Error::InvalidAddr,
            _ => Error::Io,
        };
        self.fail(key, error, cause.to_string());
        Some(())
    }

    #[cold]
    pub(super) fn on_post_error(&mut self, key: Key, cause: ucx_verbs::Error) {
        tracing::error!("to {}: {cause}", self.describe(key));
        self.fail(key, Error::Io, cause.to_string());
    }

    /// Ends every connection on a port whose CQ or UD QP is broken.
    #[cold]
    pub(super) fn fail_iface(&mut self, iface: usize, cause: &str) {
        let open = (self.connections.iter()).filter(|(_, it)| it.iface == iface && !it.is_over());
        let keys: Vec<_> = open.map(|(key, _)| key).collect();
        if !keys.is_empty() {
            tracing::error!("{}: {cause}", self.ifaces[iface].port.name);
        }
        for key in keys {
            self.end(key, Error::Io, cause.to_owned());
        }
    }

    /// Waits for what was sent to arrive, and tells the peers. The core hears of nothing more.
    pub fn drain_and_disconnect(&mut self) {
        self.is_closing = true;
        let links = self
            .connections
            .iter_mut()
            .filter_map(|(key, it)| it.link().and(Some(key)));
        let mut links: Vec<_> = links.collect();
        // The application's buffers may be gone.
        self.transfers.clear();
        for &link in &links {
            self.remove_rma_qps(link);
        }
        // So that the disconnects acknowledge all that has arrived.
        self.poll(true, |_, _| {});
        let mark_of = |&key: &Key| Some((key, self.confirm(key)?));
        let mut left: Vec<_> = links.iter().filter_map(mark_of).collect();
        self.wait(LINGER, |worker| {
            left.retain(|&(key, mark)| {
                let connection = worker.connections.get(key);
                connection.is_some_and(|it| !it.is_over() && it.tl.sent_and_acked().1 < mark)
            });
            left.is_empty()
        });
        if !left.is_empty() {
            tracing::warn!(
                "{} RDMA peers have not confirmed this worker's last messages, which may be lost",
                left.len()
            );
        }
        self.wait(DISCONNECT_LINGER, |worker| {
            while worker.ifaces.iter().all(|it| it.wireup_qp.room() > 0) {
                let Some(link) = links.pop() else {
                    return worker.ifaces.iter().all(|it| it.wireup_qp.is_idle());
                };
                worker.disconnect(link);
            }
            false
        });
    }

    fn wait(&mut self, limit: Duration, mut is_over: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + limit;
        while !is_over(self) && Instant::now() < deadline {
            if self.poll(true, |_, _| {}) == 0 {
                std::thread::sleep(Duration::from_micros(100));
            }
        }
    }
}
