//! Copies on a stream, with events that tell how far they have come.

#![allow(unsafe_code)]

use std::collections::VecDeque;

use ucx_ucs::{Error, Result};

use crate::state::DeviceGuard;
use crate::{Driver, Failure, Native, Outcome};

/// A long list of pieces gets no event for each. Those beyond this many share one.
const MOST_MARKS: usize = 4;

pub(crate) struct Queue<D: Driver> {
    driver: &'static D,
    device: u32,
    /// With the epoch to which it and the events belong.
    stream: Option<(Native, u64)>,
    /// Events in the stream's order, each with the last ticket that it stands for.
    marks: VecDeque<(u64, Native)>,
    spare_events: Vec<Native>,
    issued: u64,
    reached: u64,
}

impl<D: Driver> Queue<D> {
    pub(crate) fn new(driver: &'static D, device: u32) -> Self {
        Self {
            driver,
            device,
            stream: None,
            marks: VecDeque::new(),
            spare_events: Vec::new(),
            issued: 0,
            reached: 0,
        }
    }

    /// Does `work` with the device current. If that fails, no copy is under way any more.
    fn with_stream<T>(&mut self, work: impl FnOnce(&mut Self, Native) -> Outcome<T>) -> Result<T> {
        let guard = DeviceGuard::enter(self.driver, self.device).map_err(Failure::report)?;
        let stream = match self.stream {
            Some((stream, epoch)) if epoch == guard.epoch() => stream,
            _ => self.renew(guard.epoch())?,
        };
        work(self, stream).map_err(|failure| {
            // SAFETY: the stream is of this epoch.
            let _ = unsafe { self.driver.drain(stream) };
            self.spare_events
                .extend(self.marks.drain(..).map(|(_, event)| event));
            self.reached = self.issued;
            failure.report()
        })
    }

    /// Starts afresh. A reset has destroyed the old stream and events, if there were any.
    fn renew(&mut self, epoch: u64) -> Result<Native> {
        let was_busy = self.reached < self.issued;
        (self.stream, self.reached) = (None, self.issued);
        self.marks.clear();
        self.spare_events.clear();
        if was_busy {
            tracing::error!("GPU {} was reset during a transfer", self.device);
            return Err(Error::Io);
        }
        let stream = self.driver.new_stream().map_err(Failure::report)?;
        self.stream = Some((stream, epoch));
        Ok(stream)
    }

    fn mark(&mut self, stream: Native) -> Outcome {
        let event = self
            .spare_events
            .pop()
            .map_or_else(|| self.driver.new_event(), Ok)?;
        self.marks.push_back((self.issued, event));
        // SAFETY: both are of this epoch.
        unsafe { self.driver.record(event, stream) }
    }

    /// # Safety
    /// Both ranges must last until the ticket is reached, or a call fails.
    pub(crate) unsafe fn copy(&mut self, to: usize, from: usize, len: usize) -> Result<u64> {
        self.with_stream(|queue, stream| {
            // SAFETY: the stream is the driver's, and both ranges last until the ticket is reached.
            unsafe { queue.driver.copy(stream, to, from, len) }?;
            queue.issued += 1;
            if queue.marks.len() < MOST_MARKS {
                queue.mark(stream)?;
            }
            Ok(queue.issued)
        })
    }

    pub(crate) fn poll(&mut self, awaited: u64) -> Result<u64> {
        if self.reached == self.issued {
            return Ok(self.reached);
        }
        self.with_stream(|queue, stream| {
            while queue.reached < queue.issued {
                let Some(&(ticket, event)) = queue.marks.front() else {
                    queue.mark(stream)?;
                    continue;
                };
                // SAFETY: the event is of this epoch.
                match unsafe { queue.driver.check(event, queue.reached < awaited) } {
                    Err(failure) if failure.code == Failure::NOT_READY => break,
                    outcome => outcome?,
                }
                queue.marks.pop_front();
                queue.spare_events.push(event);
                queue.reached = ticket;
            }
            Ok(queue.reached)
        })
    }

    pub(crate) fn native(&mut self) -> Result<Native> {
        self.with_stream(|_, stream| Ok(stream))
    }
}

impl<D: Driver> Drop for Queue<D> {
    fn drop(&mut self) {
        let Some((stream, epoch)) = self.stream else {
            return;
        };
        let guard = DeviceGuard::if_live(self.driver, self.device);
        if guard.as_ref().is_none_or(|guard| guard.epoch() != epoch) {
            return;
        }
        let events = self.marks.iter().map(|(_, event)| event);
        // SAFETY: all are of this epoch, and this is their last use.
        unsafe {
            let _ = self.driver.drain(stream);
            for &event in events.chain(&self.spare_events) {
                let _ = self.driver.destroy_event(event);
            }
            let _ = self.driver.destroy_stream(stream);
        }
    }
}
