//! The engine on the async thread.
//!
//! It does what a progress call does, but only queues the events, and ends no request. The
//! application's next progress call reports all that has happened.

use std::time::{Duration, Instant};

use ucx_uct::async_thread::{Client, Next};

use super::engine::Engine;
use crate::dt::Unfinished;
use crate::proto::Event;

/// From this length on, the async thread takes over an operation as soon as its call has returned.
pub(super) const LONG_TRANSFER: usize = 1 << 20;
/// Between two progress calls, it receives about this much that only the application can take.
const MOST_HELD: usize = 16 << 20;
/// About what an active message's descriptor takes, besides its data.
const AM_OVERHEAD: usize = 384;
/// Other workers get their turn after this many polls.
const POLLS_PER_TURN: usize = 16;
/// A descriptor can be ready for this many polls with no work to show, and still need no retry.
const IDLE_POLLS: usize = 3;

/// What has happened since the application's last progress call.
#[derive(Default)]
pub(super) struct Absence {
    work: usize,
    /// The bytes of active messages and streams that it has received.
    held: usize,
    /// The level of unexpected messages at the start. Receives bring it down again.
    base_level: usize,
    unfinished: Vec<Unfinished>,
}

impl Absence {
    #[inline(always)]
    pub(super) fn has_news(&self) -> bool {
        self.work > 0
    }

    /// Returns the work that was done, for a progress call.
    #[inline(always)]
    pub(super) fn report(&mut self) -> usize {
        self.held = 0;
        std::mem::take(&mut self.work)
    }
}

impl Engine {
    /// The application is starting an operation of `len` bytes.
    #[inline(always)]
    pub(super) fn on_start(&mut self, len: usize) {
        if len >= LONG_TRANSFER {
            self.transports.on_long_transfer();
        }
    }

    /// Comes first in the application's first call after the async thread has closed the lock.
    pub(super) fn resume(&mut self) {
        self.protocols.io.events.set_time(Instant::now());
        self.absence.unfinished.clear();
        self.is_stuck = false;
        self.protocols.rndv.resume(&mut self.protocols.io);
        // An application that is always inside other calls would never let the thread in.
        if !self.transports.on_return() {
            self.deferring(Self::poll_async);
        }
    }

    /// Whether the async thread has finished operations that the application has yet to hear of.
    #[inline(always)]
    pub(super) fn has_unreported_events(&self) -> bool {
        self.absence.has_news() && self.has_events()
    }

    /// Runs the start of an operation that must not end before those.
    #[inline(always)]
    pub(super) fn in_order<T>(&mut self, start: impl FnOnce(&mut Self) -> T) -> T {
        self.protocols.io.events.is_deferring = self.has_unreported_events();
        let result = start(self);
        if self.protocols.io.events.is_deferring {
            self.end_call();
            self.protocols.io.events.is_deferring = false;
        }
        result
    }

    fn deferring<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let had_news = self.absence.has_news();
        if !had_news {
            self.absence.base_level = self.protocols.io.flow.level();
        }
        self.protocols.io.events.is_deferring = true;
        let result = work(self);
        self.protocols.io.events.is_deferring = false;
        self.absence.work += usize::from(self.has_events());
        self.is_waiting |= self.absence.has_news();
        // What would have made the application's descriptor readable has been taken.
        if self.absence.has_news() && !had_news {
            self.transports.poller().signal();
        }
        result
    }

    fn may_receive(&self) -> bool {
        let level = self.protocols.io.flow.level();
        let unexpected = (level.wrapping_sub(self.absence.base_level) as isize).max(0);
        self.absence.held + (unexpected as usize) < MOST_HELD
    }

    /// Returns whether there was work, and whether a descriptor was ready.
    fn poll_async(&mut self) -> (bool, bool) {
        let (may_receive, protocols) = (self.may_receive(), &mut self.protocols);
        let (buffered, queued) = (
            protocols.stream.ever_buffered,
            protocols.io.events.queue.len(),
        );
        let (polled, was_ready) = match may_receive {
            true => self.transports.poll_async(protocols),
            false => (self.transports.poll_without_receiving(protocols), false),
        };
        let events = (queued..).map_while(|at| protocols.io.events.queue.get(at));
        let active_messages = events.map(|event| match event {
            Event::Am(desc) => {
                let data = if desc.info.rts.is_none() { desc.len } else { 0 };
                AM_OVERHEAD + usize::from(desc.info.envelope.header_len) + data
            }
            _ => 0,
        });
        let streamed = protocols.stream.ever_buffered.wrapping_sub(buffered);
        self.absence.held += streamed + active_messages.sum::<usize>();
        // The room that a descriptor announces may be for a datatype that only the application packs.
        self.absence.work += polled + usize::from(was_ready && protocols.io.pending.is_busy());
        (self.retry_all() || polled > 0, was_ready)
    }

    fn retry_all(&mut self) -> bool {
        let work = self.run_deferred(usize::MAX);
        self.absence.work += work;
        work > 0
    }

    fn run_turn(&mut self, is_wanted: &dyn Fn() -> bool) -> Next {
        let mut idle_polls = 0;
        for _ in 0..POLLS_PER_TURN {
            let (mut has_worked, was_ready) = self.poll_async();
            if !has_worked {
                let (is_idle, alarm) = self.transports.arm_async(self.may_receive());
                // As in `arm`, a link may have got room just before.
                has_worked = self.retry_all();
                if is_idle && !was_ready && !has_worked && !self.protocols.rndv.is_busy() {
                    return Next::After(alarm);
                }
            }
            idle_polls = if has_worked { 0 } else { idle_polls + 1 };
            if is_wanted() {
                // The application restarts the watchdog.
                return Next::After(None);
            }
            if idle_polls == IDLE_POLLS {
                return Next::Retry;
            }
        }
        Next::After(Some(Duration::ZERO))
    }
}

impl Client for Engine {
    fn async_progress(&mut self, is_wanted: &dyn Fn() -> bool) -> Next {
        self.transports.on_leave();
        self.protocols.io.events.set_time(Instant::now());
        let next = self.deferring(|engine| engine.run_turn(is_wanted));
        self.absence.unfinished.extend(Unfinished::take_all());
        next
    }

    fn report(&mut self) -> ucx_inspect::Worker {
        self.describe_worker()
    }
}
