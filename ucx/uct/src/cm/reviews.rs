//! The time-outs of meetings over rdmacm. A socket has the kernel's.

#![forbid(unsafe_code)]

use std::cmp::Reverse;
use std::io;
use std::time::{Duration, Instant};

use super::{Lobby, Meeting, Stage};
use crate::transport::Slot;

impl Meeting {
    fn head_start(&self) -> Option<Duration> {
        let is_dialling = matches!(self.stage, Stage::Dialling);
        self.call.as_ref().filter(|_| is_dialling)?.head_start()
    }
}

impl Lobby {
    /// Sets the time of a meeting's next review, if it needs one.
    pub(super) fn schedule(&mut self, slot: Slot) {
        let Some(Some(meeting)) = self.links.get_mut(slot) else {
            return;
        };
        let delay = meeting.head_start().unwrap_or(self.ways.probe_interval());
        meeting.review = (meeting.line.rdmacm.as_ref()).map(|_| Instant::now() + delay);
        self.reviews
            .extend(meeting.review.map(|time| Reverse((time, slot))));
    }

    /// Makes the reviews that are due, and returns the time until the next.
    pub(super) fn review_lines(&mut self) -> Option<Duration> {
        loop {
            let &Reverse((time, slot)) = self.reviews.peek()?;
            let left = time.saturating_duration_since(Instant::now());
            if self.meeting_due_at(slot, time).is_some() && !left.is_zero() {
                return Some(left);
            }
            self.reviews.pop();
            self.review(slot, time);
        }
    }

    fn meeting_due_at(&mut self, slot: Slot, time: Instant) -> Option<&mut Meeting> {
        let meeting = self.links.get_mut(slot)?.as_mut()?;
        (meeting.review == Some(time)).then_some(meeting)
    }

    fn review(&mut self, slot: Slot, time: Instant) -> Option<()> {
        let meeting = self.meeting_due_at(slot, time)?;
        meeting.line.rdmacm.as_mut()?.probe();
        // The probe takes in the line's news, which the descriptor then no longer announces.
        self.advance(slot);
        match self.meeting_due_at(slot, time)?.head_start() {
            Some(_) => self.on_failure(slot, io::ErrorKind::TimedOut.into()),
            None => self.schedule(slot),
        }
        Some(())
    }
}
