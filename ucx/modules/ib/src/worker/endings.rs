//! Connections that fail or are given up, and the worker's own end.

use std::io;
use std::time::{Duration, Instant};

use ucx_ucs::Error;

use super::connection::{Role, Stage};
use super::lanes::Piece;
use super::{Arrival, Key, Worker};
use crate::verbs::Fault;
use crate::wire::Body;

/// The time for a stopped queue pair to give back the shared receives that it had taken.
const DRAIN: Duration = Duration::from_millis(2);
/// How long a closing worker waits for its last messages to arrive, and then for its goodbyes
/// to leave.
const LINGER: Duration = Duration::from_secs(3);
const FAREWELL: Duration = Duration::from_millis(200);

impl Worker {
    /// Ends a connection, and tells the peer. The `cause` is for the log.
    pub fn fail(&mut self, key: Key, error: Error, cause: String) {
        if (self.connections.get(key)).is_some_and(|it| it.peers_token != 0 && !it.is_over()) {
            let report = self.connections[key].report();
            self.tell(key, Body::Bye(report));
        }
        self.end(key, error, cause);
    }

    pub fn hang_up(&mut self, key: Key) -> Option<()> {
        self.fail(key, Error::ConnectionReset, String::new());
        Some(())
    }

    pub(super) fn end(&mut self, key: Key, error: Error, cause: String) {
        let Some(connection) = self.connections.get_mut(key).filter(|it| !it.is_over()) else {
            return;
        };
        let link = match &mut connection.role {
            Role::Link(link) => link,
            Role::Lane { .. } => return self.end_lane(key, error, cause),
            &mut Role::Serving { link } => {
                let link = self.connections[link].link().into_iter();
                link.for_each(|link| link.served.retain(|&other| other != key));
                return drop(self.remove(key));
            }
        };
        if link.is_shared {
            self.by_peer.remove(&link.peer);
        }
        link.cause = cause;
        let mut lanes = std::mem::take(&mut link.served);
        lanes.extend(std::mem::take(&mut link.lanes).into_iter().flatten());
        connection.queue.iter().for_each(|queue| queue.pair.stop());
        connection.stage = Stage::Ending(error);
        for lane in lanes {
            let pieces = self.remove(lane);
            self.forget(pieces);
        }
        self.unschedule(key);
        self.now = Instant::now();
        self.schedule(key, DRAIN);
    }

    /// The second step of a link's end.
    pub(super) fn finish(&mut self, key: Key, error: Error) {
        self.connections[key].settle();
        self.drop_queue(key);
        self.connections[key].stage = Stage::Gone;
        self.by_token.remove(&self.connections[key].token);
        self.arrivals.push_back(Arrival::Ending(key, error));
    }

    pub(super) fn drop_queue(&mut self, key: Key) -> Vec<Piece> {
        let connection = &mut self.connections[key];
        let Some(queue) = connection.queue.take() else {
            return Vec::new();
        };
        self.reliable_links -= u32::from(connection.link().is_some());
        queue.destroy(&mut self.stations[connection.station])
    }

    /// Destroys either end of a lane, and returns its unfinished pieces, oldest first.
    pub(super) fn remove(&mut self, key: Key) -> Vec<Piece> {
        self.unschedule(key);
        let mut pieces = self.drop_queue(key);
        if let Some(connection) = self.connections.remove(key) {
            self.by_token.remove(&connection.token);
            if let Role::Lane { waiting, .. } = connection.role {
                pieces.extend(waiting);
            }
        }
        pieces
    }

    pub(super) fn on_fault(&mut self, key: Key, fault: Fault) -> Option<()> {
        let error = match fault {
            _ if fault.is_silence() => Error::EndpointTimeout,
            _ if fault.is_bad_access() => Error::InvalidAddr,
            _ => Error::Io,
        };
        self.fail(key, error, fault.to_string());
        Some(())
    }

    #[cold]
    pub(super) fn on_refused_request(&mut self, key: Key, error: &io::Error) {
        tracing::error!(
            "{}: {error}",
            self.stations[self.connections[key].station].port.name
        );
        self.fail(key, Error::Io, error.to_string());
    }

    #[cold]
    pub(super) fn give_up_station(&mut self, station: usize, error: &io::Error) {
        let is_there = |(key, it): (Key, &super::Connection)| {
            (it.station == station && !it.is_over()).then_some(key)
        };
        let keys: Vec<_> = self.connections.iter().filter_map(is_there).collect();
        if !keys.is_empty() {
            tracing::error!("{}: {error}", self.stations[station].port.name);
        }
        keys.into_iter()
            .for_each(|key| self.end(key, Error::Io, error.to_string()));
    }

    /// Waits for what was sent to arrive, and tells the peers. The core hears of nothing more.
    pub fn wind_down(&mut self) {
        self.is_closing = true;
        let keys: Vec<_> = self.connections.keys().collect();
        // The application's buffers may be gone.
        self.transfers.clear();
        self.arrivals
            .retain(|arrival| !matches!(arrival, Arrival::Transferred(_)));
        for &key in &keys {
            if let Role::Lane { link, .. } = self.connections[key].role {
                self.connections[link]
                    .link()
                    .into_iter()
                    .for_each(|link| link.lanes = Default::default());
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
        self.wait(FAREWELL, |worker| {
            while let Some(key) =
                keys.next_if(|_| worker.stations.iter().all(|it| it.notes.room() > 0))
            {
                if worker
                    .connections
                    .get_mut(key)
                    .is_some_and(|it| it.link().is_some())
                {
                    worker.hang_up(key);
                }
            }
            keys.peek().is_none()
                && worker
                    .stations
                    .iter()
                    .all(|station| station.notes.is_idle())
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
