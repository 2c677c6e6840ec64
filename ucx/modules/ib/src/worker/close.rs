//! Connections that fail or are given up, and the worker's own end.

use std::io;
use std::time::{Duration, Instant};

use ucx_ucs::Error;

use super::connection::{Role, Stage};
use super::rma::Chunk;
use super::{Key, Ready, Worker};
use crate::verbs::WcError;
use crate::wire::Body;

/// The time for a stopped QP to give back the shared receives that it had taken.
const DRAIN: Duration = Duration::from_millis(2);
/// How long a closing worker waits for its last messages to arrive, and then for its goodbyes
/// to leave.
const LINGER: Duration = Duration::from_secs(3);
const DISCONNECT_LINGER: Duration = Duration::from_millis(200);

impl Worker {
    /// Ends a connection, and tells the peer. The `cause` is for the log.
    pub fn fail(&mut self, key: Key, error: Error, cause: String) {
        if (self.connections.get(key)).is_some_and(|it| it.peers_token != 0 && !it.is_over()) {
            let ack = self.connections[key].ack();
            self.send_control(key, Body::Disconnect(ack));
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
        connection.rc_qp.iter().for_each(|rc_qp| rc_qp.qp.stop());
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
        self.connections[key].settle();
        self.destroy_qp(key);
        self.connections[key].stage = Stage::Gone;
        self.by_token.remove(&self.connections[key].token);
        self.ready.push_back(Ready::Ending(key, error));
    }

    pub(super) fn destroy_qp(&mut self, key: Key) -> Vec<Chunk> {
        let connection = &mut self.connections[key];
        let Some(rc_qp) = connection.rc_qp.take() else {
            return Vec::new();
        };
        self.rc_links -= u32::from(connection.link().is_some());
        rc_qp.destroy(&mut self.ifaces[connection.iface])
    }

    /// Destroys either end of an RMA QP, and returns its unfinished chunks, oldest first.
    pub(super) fn remove(&mut self, key: Key) -> Vec<Chunk> {
        self.unschedule(key);
        let mut chunks = self.destroy_qp(key);
        if let Some(connection) = self.connections.remove(key) {
            self.by_token.remove(&connection.token);
            if let Role::Rma { waiting, .. } = connection.role {
                chunks.extend(waiting);
            }
        }
        chunks
    }

    pub(super) fn on_fault(&mut self, key: Key, fault: WcError) -> Option<()> {
        let error = match fault {
            _ if fault.is_silence() => Error::EndpointTimeout,
            _ if fault.is_bad_access() => Error::InvalidAddr,
            _ => Error::Io,
        };
        self.fail(key, error, fault.to_string());
        Some(())
    }

    #[cold]
    pub(super) fn on_post_error(&mut self, key: Key, error: &io::Error) {
        tracing::error!(
            "{}: {error}",
            self.ifaces[self.connections[key].iface].port.name
        );
        self.fail(key, Error::Io, error.to_string());
    }

    #[cold]
    pub(super) fn fail_iface(&mut self, iface: usize, error: &io::Error) {
        let is_there = |(key, it): (Key, &super::Connection)| {
            (it.iface == iface && !it.is_over()).then_some(key)
        };
        let keys: Vec<_> = self.connections.iter().filter_map(is_there).collect();
        if !keys.is_empty() {
            tracing::error!("{}: {error}", self.ifaces[iface].port.name);
        }
        keys.into_iter()
            .for_each(|key| self.end(key, Error::Io, error.to_string()));
    }

    /// Waits for what was sent to arrive, and tells the peers. The core hears of nothing more.
    pub fn drain_and_disconnect(&mut self) {
        self.is_closing = true;
        let keys: Vec<_> = self.connections.keys().collect();
        // The application's buffers may be gone.
        self.transfers.clear();
        self.ready
            .retain(|ready| !matches!(ready, Ready::Transferred(_)));
        for &key in &keys {
            if let Role::Rma { link, .. } = self.connections[key].role {
                self.connections[link]
                    .link()
                    .into_iter()
                    .for_each(|link| link.rma_qps = Default::default());
                self.remove(key);
            }
        }
        // So that the goodbyes account for all that has arrived.
        self.poll(true, |_| {});
        let marks = keys
            .iter()
            .filter_map(|&key| Some((key, self.confirm(key)?)));
        let mut left: Vec<_> = marks.collect();
        self.wait(LINGER, |worker| {
            left.retain(|&(key, mark)| {
                let connection = worker.connections.get_mut(key);
                connection.is_some_and(|it| !it.is_over() && it.acked() < mark)
            });
            left.is_empty()
        });
        if !left.is_empty() {
            tracing::warn!(
                "{} RDMA peers have not confirmed this worker's last messages, which may be lost",
                left.len()
            );
        }
        let mut keys = keys.into_iter().peekable();
        self.wait(DISCONNECT_LINGER, |worker| {
            while let Some(key) =
                keys.next_if(|_| worker.ifaces.iter().all(|it| it.wireup_qp.room() > 0))
            {
                if worker
                    .connections
                    .get_mut(key)
                    .is_some_and(|it| it.link().is_some())
                {
                    worker.disconnect(key);
                }
            }
            keys.peek().is_none() && worker.ifaces.iter().all(|iface| iface.wireup_qp.is_idle())
        });
    }

    fn wait(&mut self, limit: Duration, mut is_over: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + limit;
        while !is_over(self) && Instant::now() < deadline {
            if self.poll(true, |_| {}) == 0 {
                std::thread::sleep(Duration::from_micros(100));
            }
        }
    }
}
