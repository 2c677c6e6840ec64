//! The UCP executor: a sub-executor is a worker at each end, and one tagged message between them.
//!
//! The executor's end keeps the time. It starts when the other end is ready, and stops when it
//! knows that the data has arrived.

#![allow(unsafe_code)]

use std::iter::once;
use std::slice;

use anyhow::{Context as _, Result};
use ucx_api::{Context, Endpoint, Multi, Request, Worker};

use super::{ConnInfo, ConnInfos, EndId, Engine, Iteration, Setup, Span, Subtask, parts};
use crate::data::Buffer;
use crate::transfer::ExecutorKind;

const DATA: u64 = 1;
/// An empty message, whose meaning follows from its place in the exchange.
const SIGNAL: u64 = 2;

/// Opens a context when a test first needs one.
#[derive(Default)]
pub struct Ucp(Option<Context>);

impl Engine for Ucp {
    fn subtasks(&mut self, setup: &Setup) -> Result<Vec<Box<dyn Subtask>>> {
        let mut subtasks = Vec::<Box<dyn Subtask>>::new();
        for (number, transfer, ends) in setup.transfers(ExecutorKind::Ucp) {
            let context = self
                .0
                .take()
                .map_or_else(Context::new, Ok)
                .context("cannot start UCP")?;
            let context = self.0.insert(context);
            let (from, to) = (&transfer.sources[0], &transfer.destinations[0]);
            for (buffers, is_source, own, other) in [
                (&ends.sources, true, from, to),
                (&ends.destinations, false, to, from),
            ] {
                let Some(buffer) = buffers.first() else {
                    continue;
                };
                let keeps_time = is_source != transfer.pulls();
                for (part, range) in parts(transfer, &setup.job.tuning).iter().enumerate() {
                    subtasks.push(Box::new(End {
                        end_id: EndId {
                            transfer: number,
                            part,
                            is_source,
                        },
                        node: if keeps_time {
                            transfer.executor.index
                        } else {
                            setup.host.node_of(own)
                        },
                        keeps_time,
                        peer_rank: other.rank,
                        repeats: setup.job.tuning.sub_iterations,
                        data: buffer.part(range),
                        endpoint: None,
                        worker: context
                            .shared_worker()
                            .context("cannot open a UCP worker")?,
                    }));
                }
            }
        }
        Ok(subtasks)
    }
}

/// Host memory that one operation has to itself.
struct HostBuffer(Buffer);

impl ucx_api::Buffer for HostBuffer {
    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        // SAFETY: the buffer keeps the memory alive, and nothing writes a source in an iteration.
        once(unsafe { slice::from_raw_parts(self.0.address() as *const u8, self.0.len()) })
    }
}

impl ucx_api::BufferMut for HostBuffer {
    fn pieces_mut(&mut self) -> impl Iterator<Item = &mut [u8]> {
        // SAFETY: the buffer keeps the memory alive, and its end has one receive at a time.
        once(unsafe { slice::from_raw_parts_mut(self.0.address() as *mut u8, self.0.len()) })
    }
}

struct End {
    end_id: EndId,
    node: usize,
    keeps_time: bool,
    peer_rank: usize,
    repeats: usize,
    data: Buffer,
    endpoint: Option<Endpoint<Multi>>,
    worker: Worker<Multi>,
}

impl End {
    fn endpoint(&self) -> Result<&Endpoint<Multi>> {
        self.endpoint.as_ref().context("it is not connected")
    }

    fn finish<T, B: Send>(
        &self,
        request: Request<T, B, Multi>,
        iteration: &Iteration,
    ) -> Result<()> {
        iteration.wait(|| {
            while !request.is_complete() && self.worker.progress() {}
            // The other end may close as soon as its own last operation has ended.
            match (request.is_complete(), self.endpoint()?.failure()) {
                (false, Some(failure)) => Err(failure.into()),
                (is_complete, _) => Ok(is_complete),
            }
        })?;
        Ok(request.wait().map(drop).map_err(|failed| failed.error)?)
    }

    fn signal(&self, iteration: &Iteration) -> Result<()> {
        self.finish(self.endpoint()?.send_tag(SIGNAL, [0_u8; 0]), iteration)
    }

    fn await_signal(&self, iteration: &Iteration) -> Result<()> {
        self.finish(self.worker.receive_tag(SIGNAL, [0_u8; 0]), iteration)
    }

    /// Each message is asked for, so that none arrives before its receive and is copied twice.
    fn send(&self, iteration: &Iteration) -> Result<Vec<Span>> {
        let send = || {
            self.finish(
                self.endpoint()?
                    .send_tag(DATA, HostBuffer(self.data.clone())),
                iteration,
            )
        };
        if !self.keeps_time {
            self.signal(iteration)?;
            (0..self.repeats)
                .try_for_each(|_| self.await_signal(iteration).and_then(|()| send()))?;
            return Ok(Vec::new());
        }
        self.await_signal(iteration)?;
        iteration.time(self.end_id.transfer, || {
            (0..self.repeats).try_for_each(|_| send().and_then(|()| self.await_signal(iteration)))
        })
    }

    fn receive(&self, iteration: &Iteration) -> Result<Vec<Span>> {
        let receive_all = || {
            (0..self.repeats).try_for_each(|_| {
                let receive = self.worker.receive_tag(DATA, HostBuffer(self.data.clone()));
                self.signal(iteration)?;
                self.finish(receive, iteration)
            })
        };
        if !self.keeps_time {
            receive_all()?;
            return self.signal(iteration).map(|()| Vec::new());
        }
        self.await_signal(iteration)?;
        iteration.time(self.end_id.transfer, receive_all)
    }

    fn failure(&self) -> String {
        format!(
            "transfer {} over UCP with rank {} failed",
            self.end_id.transfer, self.peer_rank
        )
    }
}

impl Subtask for End {
    fn node(&self) -> Option<usize> {
        Some(self.node)
    }

    fn conn_infos(&self) -> Result<Vec<ConnInfo>> {
        Ok(vec![ConnInfo::new(
            self.end_id,
            self.peer_rank,
            self.worker.address(),
        )?])
    }

    fn connect(&mut self, conn_infos: &ConnInfos) -> Result<()> {
        let address: Vec<u8> = conn_infos.to(self.end_id)?;
        self.endpoint = Some(
            self.worker
                .connect(&address)
                .with_context(|| self.failure())?,
        );
        Ok(())
    }

    fn run(&mut self, iteration: &Iteration) -> Result<Vec<Span>> {
        let exchange = if self.end_id.is_source {
            Self::send
        } else {
            Self::receive
        };
        exchange(self, iteration).with_context(|| self.failure())
    }

    fn routes(&self) -> Vec<(usize, String)> {
        let endpoint = self
            .endpoint
            .as_ref()
            .filter(|_| self.keeps_time && self.end_id.part == 0);
        let route = endpoint
            .and_then(|it| it.transports().ok())
            .map(|transports| {
                let names = transports
                    .iter()
                    .map(|(transport, device)| format!("{transport}/{device}"));
                (self.end_id.transfer, Vec::from_iter(names).join(" "))
            });
        Vec::from_iter(route)
    }
}
