//! The ways in which a thread waits, while it keeps an eye on its peer.

use std::os::fd::AsFd;

use anyhow::{Result, ensure};

use super::Side;
use crate::control::{Control, nap};
use crate::options::WaitMode;
use crate::ucp::{Started, Worker};

/// How many idle progress calls pass between two looks at the connection.
pub const IDLE_CALLS_PER_LOOK: u32 = 4096;

pub struct Waiter<'a> {
    pub(super) side: &'a Side<'a>,
    pub worker: &'a Worker<'a>,
    thread: u8,
    sleeps: bool,
}

impl<'a> Waiter<'a> {
    pub(super) fn new(side: &'a Side<'a>, worker: &'a Worker<'a>, thread: u8) -> Self {
        let sleeps = side.plan.wait_mode == WaitMode::Sleep;
        Self {
            side,
            worker,
            thread,
            sleeps,
        }
    }

    fn check_threads(&self) -> Result<()> {
        ensure!(
            self.side.failure.get().is_none(),
            "another thread has failed"
        );
        Ok(())
    }

    #[cold]
    fn look_around(&self) -> Result<()> {
        self.check_threads()?;
        self.side.control.map_or(Ok(()), Control::check)?;
        // The peer may be waiting for this very CPU.
        std::thread::yield_now();
        Ok(())
    }

    /// Waits for something that the worker does not announce.
    #[inline]
    pub fn spin_until(&self, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
        let mut idle_calls = 0;
        while !is_done()? {
            idle_calls += u32::from(!self.worker.progress());
            if idle_calls == IDLE_CALLS_PER_LOOK {
                idle_calls = 0;
                self.look_around()?;
            }
        }
        Ok(())
    }

    #[inline]
    pub fn until(&self, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
        if !self.sleeps {
            return self.spin_until(is_done);
        }
        while !is_done()? {
            if !self.worker.progress() && !is_done()? && !self.sleep(None)? {
                self.look_around()?;
            }
        }
        Ok(())
    }

    /// False if nothing happened.
    fn sleep(&self, control: Option<&Control>) -> Result<bool> {
        Ok(match (self.worker.arm()?, control) {
            (None, _) => true,
            (Some(worker), None) => nap([worker]),
            (Some(worker), Some(control)) => nap([worker, control.as_fd()]),
        })
    }

    #[inline]
    pub fn complete(&self, started: Started<'_>) -> Result<()> {
        match started? {
            Some(request) => self.until(|| Ok(request.is_complete()?)),
            None => Ok(()),
        }
    }

    /// Sends a frame to the peer's thread of this number, and waits for its frame.
    fn trade(
        &self,
        ours: Vec<u8>,
        mut meanwhile: impl FnMut(&Control) -> Result<()>,
    ) -> Result<Vec<u8>> {
        let Some(control) = self.side.control else {
            return Ok(ours);
        };
        control.exchange(self.thread, &ours, || {
            self.check_threads().and_then(|()| meanwhile(control))
        })
    }

    /// Gives the peer some bytes and takes its own, as soon as they come.
    pub fn swap(&self, ours: Vec<u8>) -> Result<Vec<u8>> {
        self.trade(ours, |_| {
            if !self.worker.progress() {
                std::thread::yield_now();
            }
            Ok(())
        })
    }

    /// Waits for the peer, so that both go on at the same moment.
    pub fn meet(&self) -> Result<()> {
        self.swap(Vec::new()).map(drop)
    }

    /// Waits for a peer that may still be measuring, and serves it promptly.
    pub fn rest(&self) -> Result<()> {
        let serve = |control: &Control| {
            let mut idle_calls = 0;
            while idle_calls < IDLE_CALLS_PER_LOOK {
                if !self.worker.progress() {
                    if self.sleeps {
                        return self.sleep(Some(control)).map(drop);
                    }
                    idle_calls += 1;
                }
            }
            std::thread::yield_now();
            Ok(())
        };
        self.trade(Vec::new(), serve).map(drop)
    }

    pub fn rest_without_progress(&self) -> Result<()> {
        let doze = |control: &Control| {
            nap([control.as_fd()]);
            Ok(())
        };
        self.trade(Vec::new(), doze).map(drop)
    }
}
