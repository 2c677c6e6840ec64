//! The CM's timers: probes of rdmacm channels, which have no time-outs of their own, a client's
//! pauses during an outage, and the checks on a server that does not answer.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::time::{Duration, Instant};

use super::conn::{CmConn, Stage};
use super::{ConnId, ConnManager};
use crate::tl::tcp::RETRY_PAUSE;

/// A client warns after this long. It cannot give up, since a server may take any time.
const SLOW_SERVER: Duration = Duration::from_secs(10);
/// A client takes a step towards identifying its server no sooner than this after the last.
const IDENTIFICATION_STEP: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Probe,
    Retry,
    Identify,
    SlowServer,
}

/// Entries are never cancelled. Stale ones are dropped when they reach the top.
pub(super) type Timers = BinaryHeap<Reverse<(Instant, ConnId, Timer)>>;

impl CmConn {
    fn head_start(&self) -> Option<Duration> {
        let connect = self.connect.as_ref();
        connect
            .filter(|_| self.stage == Stage::Connecting)?
            .head_start()
    }
}

impl ConnManager {
    pub(super) fn schedule_slow_server_checks(&mut self, id: ConnId) {
        let time = Instant::now() + SLOW_SERVER;
        self.timers.push(Reverse((time, id, Timer::SlowServer)));
        self.schedule_identification(id, Duration::ZERO);
    }

    /// The steps get longer as the client waits, so that one that sleeps is woken ever more rarely.
    pub(super) fn schedule_identification(&mut self, id: ConnId, waited: Duration) {
        let time = Instant::now() + IDENTIFICATION_STEP.max(waited / 4);
        self.timers.push(Reverse((time, id, Timer::Identify)));
    }

    pub(super) fn schedule_retry(&mut self, id: ConnId) {
        let time = Instant::now() + RETRY_PAUSE;
        self.timers.push(Reverse((time, id, Timer::Retry)));
    }

    /// Does nothing for a TCP channel.
    pub(super) fn schedule_probe(&mut self, id: ConnId) {
        let conn = &mut self.conns[id];
        if conn.channel.as_ref().is_some_and(|it| it.rdmacm.is_some()) {
            let delay = conn.head_start().unwrap_or(self.priority.probe_interval());
            let time = *conn.next_probe.insert(Instant::now() + delay);
            self.timers.push(Reverse((time, id, Timer::Probe)));
        }
    }

    /// Runs the timers that are due, and returns the time until the next.
    pub(super) fn run_timers(&mut self) -> Option<Duration> {
        loop {
            let &Reverse((time, id, timer)) = self.timers.peek()?;
            let live = self.conns.get(id).filter(|conn| match timer {
                Timer::Probe => conn.next_probe == Some(time),
                Timer::Retry | Timer::Identify | Timer::SlowServer => conn.connect.is_some(),
            });
            let left = time.saturating_duration_since(Instant::now());
            if live.is_some() && !left.is_zero() {
                return Some(left);
            }
            self.timers.pop();
            match (live, timer) {
                (None, _) => {}
                (Some(_), Timer::Probe) => self.probe(id, time),
                (Some(_), Timer::Retry) => self.retry(id),
                (Some(_), Timer::Identify) => self.identify_server(id),
                (Some(CmConn { remote, .. }), Timer::SlowServer) => tracing::warn!(
                    "still waiting for the server at {remote}; it is busy or out of reach, or it has not accepted or rejected the request"
                ),
            }
        }
    }

    fn probe(&mut self, id: ConnId, time: Instant) {
        let channel = self.conns[id].channel.as_mut();
        if let Some(connection) = channel.and_then(|channel| channel.rdmacm.as_mut()) {
            connection.probe();
        }
        // The probe consumes the channel's events, so its descriptor will not report them.
        self.advance(id);
        match self.conns[id].head_start() {
            _ if self.conns[id].next_probe != Some(time) => {}
            Some(_) => self.retry_or_fail(id, io::ErrorKind::TimedOut.into()),
            None => self.schedule_probe(id),
        }
    }
}
