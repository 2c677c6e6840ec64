//! The DMA executors: a stream for each transfer. In a batch, a sub-executor is one copy.

#![allow(unsafe_code)]

use std::sync::Arc;

use anyhow::Result;

use super::MappedTransfer;
use super::device::{Device, Stream};
use super::driver::Copies;
use crate::executors::{Iteration, Span, Subtask, parts};
use crate::job::Tuning;
use crate::transfer::ExecutorKind;

pub struct Copier {
    stream: Stream,
    copies: Copies,
    node: usize,
    repeats: usize,
    reached: MappedTransfer,
}

impl Copier {
    pub fn new(
        device: &Arc<Device>,
        node: usize,
        reached: MappedTransfer,
        tuning: &Tuning,
    ) -> Result<Self> {
        let (MappedTransfer { transfer, ends, .. }, mut copies) = (&reached, Copies::default());
        let whole = std::iter::once(0..transfer.bytes).collect();
        for range in if transfer.executor.kind == ExecutorKind::Dma {
            whole
        } else {
            parts(transfer, tuning)
        } {
            for (destination, memory) in ends.destinations.iter().zip(&transfer.destinations) {
                let kinds = [transfer.sources[0].kind, memory.kind];
                copies
                    .on_devices
                    .push(kinds.iter().all(|kind| kind.is_private()));
                copies.to.push(destination.address() + range.start);
                copies.from.push(ends.sources[0].address() + range.start);
                copies.lengths.push(range.len());
            }
        }
        let stream = Stream::new(device, tuning.gpu.times_by_events)?;
        Ok(Self {
            stream,
            copies,
            node,
            repeats: tuning.sub_iterations,
            reached,
        })
    }
}

impl Subtask for Copier {
    fn node(&self) -> Option<usize> {
        Some(self.node)
    }

    fn run(&mut self, iteration: &Iteration) -> Result<Vec<Span>> {
        let as_batch = self.reached.transfer.executor.kind == ExecutorKind::BatchedDma;
        let (start, end) = self.stream.time(iteration, |stream| {
            // SAFETY: the subtask holds the buffers, and drops its stream first.
            (0..self.repeats).try_for_each(|_| unsafe { stream.copy(&self.copies, as_batch) })
        })?;
        Ok(vec![Span {
            transfer: self.reached.number,
            start,
            end,
        }])
    }
}
