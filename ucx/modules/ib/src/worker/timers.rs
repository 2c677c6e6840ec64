//! Repeating what may be lost, and noticing peers that are gone.

use std::cmp::Reverse;
use std::time::Duration;

use ucx_ucs::Error;

use super::connection::{Role, Stage};
use super::{Key, Worker};
use crate::addressing::ip_of;
use crate::wire::Body;

/// The wait before the first repetition. It doubles with each, up to the longest.
pub const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A peer is lost only after this many questions, in case it was this process that stood still.
const LEAST_QUESTIONS: u32 = 12;
/// How long an ending link waits for a moment with no completions, after which it has no more.
const PATIENCE: Duration = Duration::from_millis(100);

impl Worker {
    /// Has a connection reviewed within `delay`.
    pub(super) fn schedule(&mut self, key: Key, delay: Duration) {
        let (watch, time) = (
            &mut self.connections[key].watch,
            self.now.checked_add(delay),
        );
        if let Some(time) = time.filter(|&time| watch.due.is_none_or(|due| time < due)) {
            watch.due = Some(time);
            self.timers.push(Reverse((time, key)));
        }
    }

    /// `is_dry` says that the completion queues have just been found empty.
    pub(super) fn run_timers(&mut self, is_dry: bool) {
        let mut postponed = Vec::new();
        while let Some(&Reverse((time, key))) =
            self.timers.peek().filter(|first| first.0.0 <= self.now)
        {
            self.timers.pop();
            let Some(connection) = self
                .connections
                .get_mut(key)
                .filter(|it| it.watch.due == Some(time))
            else {
                continue;
            };
            if connection.is_over() && !is_dry && self.now < time + PATIENCE {
                postponed.push(Reverse((time, key)));
                continue;
            }
            connection.watch.due = None;
            self.review(key);
        }
        self.timers.extend(postponed);
    }

    fn review(&mut self, key: Key) {
        let interval = self.domain.config.keepalive_interval.0;
        let interval = interval.unwrap_or(Duration::from_secs(20)).max(FIRST_PAUSE);
        let connection = &mut self.connections[key];
        let has_heard = std::mem::take(&mut connection.watch.has_heard);
        if has_heard {
            connection.watch.silence = None;
        }
        match connection.stage {
            Stage::Gone => {}
            Stage::Ending(error) => self.finish(key, error),
            Stage::Calling | Stage::Answering => {
                let greeting = connection.greeting.clone();
                self.ask(key, greeting, Error::Unreachable);
            }
            Stage::Up if !matches!(connection.role, Role::Link(_)) => {}
            Stage::Up => {
                let Some(queue) = &mut connection.queue else {
                    return self.review_stream(key, has_heard, interval);
                };
                let station = &mut self.stations[connection.station];
                match (!has_heard).then(|| queue.probe(station)) {
                    Some(Err(error)) => self.on_refused_request(key, &error),
                    _ => self.schedule(key, interval),
                }
            }
        }
    }

    fn review_stream(&mut self, key: Key, has_heard: bool, interval: Duration) {
        let connection = &mut self.connections[key];
        let before = connection.watch.progress;
        let Some(stream) = connection.stream() else {
            return;
        };
        let (is_waiting, progress) = (stream.is_waiting(), stream.progress());
        if !has_heard || is_waiting && progress == before {
            stream.ask();
            return self.ask(key, Body::Ping, Error::EndpointTimeout);
        }
        (connection.watch.progress, connection.watch.stalls) = (progress, 0);
        self.schedule(key, if is_waiting { FIRST_PAUSE } else { interval });
    }

    /// Asks once more, or gives the peer up with `error`.
    fn ask(&mut self, key: Key, question: Body, error: Error) {
        let timeout = self
            .domain
            .config
            .ud_timeout
            .0
            .unwrap_or(Duration::from_secs(30));
        let connection = &mut self.connections[key];
        let watch = &mut connection.watch;
        let (since, questions) = watch.silence.get_or_insert((self.now, 0));
        if *questions >= LEAST_QUESTIONS && self.now - *since >= timeout {
            let (port, peer) = (
                &self.stations[connection.station].port.name,
                ip_of(connection.place.gid),
            );
            tracing::info!("{peer} has not answered {port} within UCX_UD_TIMEOUT, {timeout:?}");
            return self.hang_up(key, error);
        }
        *questions = questions.saturating_add(1);
        let pause = (FIRST_PAUSE * (1 << watch.stalls))
            .min(LONGEST_PAUSE)
            .min(timeout / LEAST_QUESTIONS);
        watch.stalls = (watch.stalls + 1).min(8);
        self.tell(key, question);
        self.schedule(key, pause.max(FIRST_PAUSE));
    }
}
