//! Looking into the workers from the async thread, for `ucx_top` and for statistics.
//!
//! A worker is read under its lock, which a polling application holds most of the time. So a *look*
//! tries again between the thread's other turns, and never waits.

mod channel;
mod files;
pub mod stats;

use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use ucx_inspect::Worker;
use ucx_inspect::channel::{LOG_LEVEL_PATH, Reply, Request};
use ucx_ucs::config::StatsTrigger;
use ucx_ucs::{diagnostics, memory, vfs};

use self::channel::Channel;
use self::stats::Trigger;
use super::{Entry, INSPECT, State};

const RETRY: Duration = Duration::from_millis(1);
/// A worker that has been inside calls for this long is reported as busy.
const PATIENCE: Duration = Duration::from_secs(1);
/// After a reply, requests are left alone for this many times the work that it took.
const REST_FACTOR: u32 = 50;
const REST: (Duration, Duration) = (Duration::from_millis(5), Duration::from_secs(2));
/// A look must not be what exhausts the job's memory.
const HEADROOM: usize = 32 << 20;

enum Purpose {
    Report(u64),
    /// A worker learns of a new log level when it finds that the thread has had it.
    Written(u64),
    Stats,
}

struct Look {
    purpose: Purpose,
    /// The workers that have yet to be read.
    left: Vec<u64>,
    read: Vec<(u64, Worker)>,
    deadline: Instant,
    next_try: Instant,
    /// The time for which it has had workers, or has tried to.
    work: Duration,
}

#[derive(Default)]
pub(super) struct Inspector {
    channel: Option<Channel>,
    /// When to heed the channel again.
    rest_until: Option<Instant>,
    has_request: bool,
    trigger: Option<Trigger>,
    /// When statistics are due, and their interval.
    timer: Option<(Instant, Duration)>,
    owes_stats: bool,
    look: Option<Look>,
    /// A request for files that is being served: its id, its start and its reply.
    files: Option<(u64, Instant, Receiver<Reply>)>,
}

fn watch_once() -> (EventData, EventFlags) {
    (
        EventData::new_u64(INSPECT),
        EventFlags::IN | EventFlags::ONESHOT,
    )
}

impl Inspector {
    /// Opens what the settings ask for, and adds it to the thread's epoll set.
    pub(super) fn open(set: &OwnedFd) -> Self {
        let (settings, mut new) = (diagnostics::inspection(), Self::default());
        let (token, once) = watch_once();
        let open_channel = || {
            let channel = Channel::open()?;
            epoll::add(set, &channel, token, once)?;
            std::io::Result::Ok(channel)
        };
        if settings.answers {
            let opened = open_channel();
            new.channel = (opened
                .inspect_err(|why| tracing::info!("ucx_top cannot see this process: {why}")))
            .ok();
        }
        match settings.stats.as_ref().map(|it| it.1) {
            Some(StatsTrigger::Timer(interval)) => {
                new.timer = Instant::now()
                    .checked_add(interval)
                    .map(|at| (at, interval));
            }
            Some(StatsTrigger::Signal(signal)) => {
                let watched = Trigger::new(signal.0).and_then(|trigger| {
                    epoll::add(set, trigger.as_fd(), token, EventFlags::IN)?;
                    Ok(trigger)
                });
                new.trigger = (watched
                    .inspect_err(|why| tracing::warn!("UCX_STATS_TRIGGER has no effect: {why}")))
                .ok();
            }
            _ => {}
        }
        new
    }

    /// When it has to run, besides at an event of its own.
    pub(super) fn due(&self) -> Option<Instant> {
        let (look, timer) = (self.look.as_ref(), self.timer);
        let times = [
            self.rest_until,
            look.map(|it| it.next_try),
            timer.map(|it| it.0),
        ];
        // A callback that is slow is asked after less and less often.
        let files = self
            .files
            .as_ref()
            .map(|it| Instant::now() + it.1.elapsed().clamp(RETRY, PATIENCE));
        times.into_iter().chain([files]).flatten().min()
    }

    pub(super) fn run(&mut self, state: &State, set: &OwnedFd, has_event: bool) {
        let now = Instant::now();
        if has_event {
            self.owes_stats |= self.trigger.as_ref().is_some_and(Trigger::has_fired);
            self.has_request = self.rest_until.is_none();
        }
        if let Some((_, interval)) = self.timer.filter(|timer| timer.0 <= now) {
            (self.timer, self.owes_stats) = (Some((now + interval, interval)), true);
        }
        if let Some((channel, _)) =
            (self.channel.as_ref()).zip(self.rest_until.take_if(|at| *at <= now))
        {
            let (token, once) = watch_once();
            let _ = epoll::modify(set, channel, token, once);
        }
        let served = self
            .files
            .as_ref()
            .and_then(|it| Some((it.0, it.1, it.2.try_recv().ok()?)));
        if let Some((id, start, reply)) = served {
            self.files = None;
            state.between_forks(INSPECT, || self.reply(id, &reply, start.elapsed()));
        }
        loop {
            if let Some(look) = self
                .look
                .as_mut()
                .filter(|look| look.next_try <= Instant::now())
            {
                look.try_workers(state);
            }
            if let Some(look) = self.look.take_if(|look| look.is_over()) {
                state.between_forks(INSPECT, || self.finish(look));
            }
            if self.look.is_some() {
                return;
            } else if std::mem::take(&mut self.has_request) {
                state.between_forks(INSPECT, || self.take_request(state));
            } else if std::mem::take(&mut self.owes_stats) {
                self.look = Some(Look::new(Purpose::Stats, state));
            } else {
                return;
            }
        }
    }

    fn take_request(&mut self, state: &State) {
        let start = Instant::now();
        let Some((id, request)) = self.channel.as_ref().and_then(Channel::take_request) else {
            return self.rest(start.elapsed());
        };
        let reply = match request {
            _ if !memory::has_headroom(HEADROOM) => Reply::Failed("it is short of memory".into()),
            Request::Report => return self.look = Some(Look::new(Purpose::Report(id), state)),
            Request::Write { path, text } if path == LOG_LEVEL_PATH => {
                match vfs::set_log_level(&text) {
                    Ok(()) => return self.look = Some(Look::new(Purpose::Written(id), state)),
                    Err(_) => Reply::Failed(format!("{text:?} is no log level")),
                }
            }
            _ if self.files.is_some() => {
                Reply::Failed("a callback of its files has not returned".into())
            }
            Request::Files => return self.serve_files(id, None),
            Request::Write { path, text } => return self.serve_files(id, Some((path, text))),
        };
        self.reply(id, &reply, start.elapsed());
    }

    fn serve_files(&mut self, id: u64, write: Option<(String, String)>) {
        match files::start(write) {
            Ok(reply) => self.files = Some((id, Instant::now(), reply)),
            Err(error) => self.reply(
                id,
                &Reply::Failed(format!("no thread: {error}")),
                Duration::ZERO,
            ),
        }
        // Reports go on meanwhile.
        self.rest(Duration::ZERO);
    }

    fn finish(&mut self, mut look: Look) {
        look.read.sort_by_key(|it| it.0);
        let workers = Vec::from_iter(look.read.into_iter().map(|it| it.1));
        match look.purpose {
            Purpose::Report(id) => {
                let report = stats::report_of(workers, look.left.len());
                self.reply(id, &Reply::Report(report), look.work);
            }
            Purpose::Written(id) => self.reply(id, &Reply::Written, look.work),
            Purpose::Stats => stats::write(workers),
        }
    }

    fn reply(&mut self, id: u64, reply: &Reply, work: Duration) {
        let start = Instant::now();
        if let Some(Err(error)) = self.channel.as_ref().map(|it| it.reply(id, reply)) {
            tracing::info!("cannot reply to ucx_top: {error}");
        }
        self.rest(work + start.elapsed());
    }

    fn rest(&mut self, work: Duration) {
        self.rest_until = Some(Instant::now() + (work * REST_FACTOR).clamp(REST.0, REST.1));
    }
}

impl Look {
    fn new(purpose: Purpose, state: &State) -> Self {
        let now = Instant::now();
        Self {
            purpose,
            left: state.entries.lock().unwrap().keys().copied().collect(),
            read: Vec::new(),
            deadline: now + PATIENCE,
            next_try: now,
            work: Duration::ZERO,
        }
    }

    fn try_workers(&mut self, state: &State) {
        let start = Instant::now();
        self.left.retain(|&id| {
            let report = state.serve(id, Entry::try_report);
            let is_busy = matches!(report, Some(None));
            self.read.extend(report.flatten().map(|it| (id, it)));
            is_busy
        });
        self.work += start.elapsed();
        self.next_try = Instant::now() + RETRY;
    }

    fn is_over(&self) -> bool {
        self.left.is_empty() || self.next_try > self.deadline
    }
}
