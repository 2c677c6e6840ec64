//! One side's part in a test.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};

use crate::control::Control;
use crate::meter::Meter;
use crate::options::Plan;
use crate::ucp::{Endpoint, Request, Started, Worker};

const DATA_TAG: u64 = 0x1111;
const RECEIPT_TAG: u64 = 0x2222;

/// How many idle progress calls pass between two looks at the peer's health.
const IDLE_CALLS_PER_CHECK: u32 = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Sends first, and measures.
    Client,
    Server,
    /// Both at once.
    Loopback,
}

/// Runs the plan from start to end. `meter` is told of each measured iteration.
pub fn run(
    plan: &Plan,
    role: Role,
    mut control: Option<&mut Control>,
    meter: Option<&mut Meter>,
) -> Result<()> {
    let worker = Worker::new(plan)?;
    worker.outgoing.fill_with_pattern();
    let mut address = worker.address()?;
    if let Some(control) = &mut control {
        control.send(&address)?;
        // The peer may need a while to fill a large buffer.
        address = control.receive(|| {
            std::thread::sleep(std::time::Duration::from_millis(1));
            Ok(())
        })?;
    }
    let endpoint = worker.connect(&address)?;
    let mut side = Side {
        plan,
        role,
        window: plan.window(),
        worker: &worker,
        control,
        sends: VecDeque::with_capacity(plan.window()),
        receives: VecDeque::with_capacity(plan.window()),
    };

    side.exchange(&endpoint, plan.warm_up(), || Ok(()))?;
    side.barrier()?;
    match meter {
        Some(meter) => {
            meter.start();
            side.exchange(&endpoint, plan.iterations, || Ok(meter.lap()?))?;
            meter.stop();
        }
        None => side.exchange(&endpoint, plan.iterations, || Ok(()))?,
    }

    let has_received = role != Role::Client || plan.is_ping_pong();
    ensure!(
        !has_received || worker.incoming.holds_pattern(),
        "the data received differs from the data sent"
    );
    side.barrier()?;
    side.complete(endpoint.close())
        .context("cannot close the endpoint")?;
    side.barrier()
}

struct Side<'a> {
    plan: &'a Plan,
    role: Role,
    window: usize,
    worker: &'a Worker,
    control: Option<&'a mut Control>,
    sends: VecDeque<Request<'a>>,
    receives: VecDeque<Request<'a>>,
}

impl<'a> Side<'a> {
    /// Runs some iterations, and returns when all their messages have been received.
    fn exchange(
        &mut self,
        endpoint: &Endpoint<'a>,
        iterations: u64,
        mut lap: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let ping_pong = self.plan.is_ping_pong();
        for _ in 0..iterations {
            if self.role != Role::Server {
                self.send(endpoint)?;
            }
            if self.role != Role::Client || ping_pong {
                self.receive()?;
            }
            if ping_pong {
                self.limit_receives(0)?;
                if self.role == Role::Server {
                    self.send(endpoint)?;
                }
            }
            lap()?;
        }
        self.limit_sends(0)?;
        self.limit_receives(0)?;

        // A send completes when its data is buffered, so the clock runs until the receipt comes.
        match self.role {
            Role::Client if !ping_pong => self.complete(self.worker.receive_signal(RECEIPT_TAG)),
            Role::Server if !ping_pong => self.complete(endpoint.send_signal(RECEIPT_TAG)),
            _ => Ok(()),
        }
    }

    fn send(&mut self, endpoint: &Endpoint<'a>) -> Result<()> {
        self.limit_sends(self.window - 1)?;
        let started = endpoint.send(DATA_TAG, self.plan.is_synchronous());
        self.sends.extend(started.context("cannot send")?);
        Ok(())
    }

    fn receive(&mut self) -> Result<()> {
        self.limit_receives(self.window - 1)?;
        let worker = self.worker;
        // A wildcard never takes the receipt: that goes only to a side which receives no data.
        let mask = if self.plan.wildcard { 0 } else { !0 };
        if self.plan.unexpected {
            self.progress_until(|| Ok(worker.probe(DATA_TAG, mask)))?;
        }
        self.receives
            .extend(worker.receive(DATA_TAG, mask).context("cannot receive")?);
        Ok(())
    }

    fn limit_sends(&mut self, most: usize) -> Result<()> {
        while self.sends.len() > most {
            let oldest = self.sends.pop_front();
            self.complete(Ok(oldest)).context("cannot send")?;
        }
        Ok(())
    }

    fn limit_receives(&mut self, most: usize) -> Result<()> {
        while self.receives.len() > most {
            let oldest = self.receives.pop_front();
            self.complete(Ok(oldest)).context("cannot receive")?;
        }
        Ok(())
    }

    fn complete(&mut self, started: Started<'a>) -> Result<()> {
        match started? {
            Some(request) => self.progress_until(|| Ok(request.is_complete()?)),
            None => Ok(()),
        }
    }

    fn progress_until(&mut self, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
        let mut idle_calls = 0;
        while !done()? {
            idle_calls += u32::from(!self.worker.progress());
            if idle_calls == IDLE_CALLS_PER_CHECK {
                idle_calls = 0;
                self.control.as_deref_mut().map_or(Ok(()), Control::check)?;
                // The peer may be waiting for this very CPU.
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    /// Waits until the peer has come as far. It may need our progress to get there.
    fn barrier(&mut self) -> Result<()> {
        if let Some(control) = &mut self.control {
            control.send(&[])?;
            control.receive(|| {
                if !self.worker.progress() {
                    std::thread::yield_now();
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
