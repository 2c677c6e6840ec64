//! The kernel and the tensor mover: a sub-executor is a block, and one launch has the blocks of
//! one or more transfers.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::MappedTransfer;
use super::device::{Device, Kernel, Launch, Stream};
use super::memory::DeviceMemory;
use crate::data::Storage;
use crate::executors::{Iteration, Span, Subtask, parts};
use crate::job::{BlockOrder, KernelShape, Tuning};
use crate::transfer::{ELEMENT, ExecutorKind, MAX_BUFFERS};

/// Room for the mover's barrier and two stages.
const LEAST_STAGING_BYTES: usize = 256;

/// `Part` in `kernels.cu`.
#[derive(Clone, Copy)]
pub struct Part(pub [usize; 2 * MAX_BUFFERS + 5]);

impl Part {
    /// `range` is in bytes. The block is the nth `member` of so many.
    pub fn new(
        sources: &[usize],
        destinations: &[usize],
        range: Range<usize>,
        member: (usize, usize),
    ) -> Self {
        let mut words = [0; 2 * MAX_BUFFERS + 5];
        for (places, addresses) in words.chunks_mut(MAX_BUFFERS).zip([sources, destinations]) {
            places
                .iter_mut()
                .zip(addresses)
                .for_each(|(place, address)| *place = address + range.start);
        }
        words[2 * MAX_BUFFERS..].copy_from_slice(&[
            sources.len(),
            destinations.len(),
            range.len() / ELEMENT,
            member.0,
            member.1,
        ]);
        Self(words)
    }
}

/// A block's start and end by the GPU's clock, and a word for the kernel's own use.
type Results = [u64; 3];

pub struct Launcher {
    stream: Stream,
    kernel: Kernel,
    launch: Launch,
    node: usize,
    /// The transfer of each block.
    owners: Vec<usize>,
    results: DeviceMemory,
    _parts: DeviceMemory,
    _transfers: Vec<MappedTransfer>,
}

/// Each block's number within its transfer, that transfer's number, and its work.
fn blocks_of(
    reached: &MappedTransfer,
    is_team: bool,
    tuning: &Tuning,
) -> Vec<(usize, usize, Part)> {
    let MappedTransfer {
        number,
        transfer,
        addresses,
        ..
    } = reached;
    let ((sources, destinations), count) = (
        addresses.split_at(transfer.sources.len()),
        transfer.sub_executors,
    );
    let ranges = if is_team {
        vec![0..transfer.bytes; count]
    } else {
        parts(transfer, tuning)
    };
    let block = |(nth, range)| {
        (
            nth,
            *number,
            Part::new(
                sources,
                destinations,
                range,
                if is_team { (nth, count) } else { (0, 1) },
            ),
        )
    };
    ranges.into_iter().enumerate().map(block).collect()
}

impl Launcher {
    /// All the transfers have the same executor.
    pub fn new(
        device: &Arc<Device>,
        node: usize,
        transfers: Vec<MappedTransfer>,
        tuning: &Tuning,
    ) -> Result<Self> {
        let (gpu, mut staging_bytes) = (&tuning.gpu, 0);
        let (kernel, order, is_team) =
            if transfers[0].transfer.executor.kind == ExecutorKind::TensorMover {
                let most = device.most_shared_bytes;
                staging_bytes = if gpu.mover_staging_bytes == 0 {
                    most
                } else {
                    gpu.mover_staging_bytes
                };
                ensure!(
                    (LEAST_STAGING_BYTES..=most).contains(&staging_bytes),
                    "TDM_LDS_BYTES must be 0, or from {LEAST_STAGING_BYTES} to {most} on this GPU"
                );
                let shape = KernelShape {
                    threads: gpu.mover_threads,
                    ..gpu.shape
                };
                (
                    device.kernel(c"mover", shape, staging_bytes)?,
                    gpu.mover_order,
                    false,
                )
            } else {
                (
                    device.kernel(c"transfer", gpu.shape, 0)?,
                    gpu.block_order,
                    gpu.is_single_team,
                )
            };
        let mut blocks = Vec::from_iter(
            transfers
                .iter()
                .flat_map(|reached| blocks_of(reached, is_team, tuning)),
        );
        ensure!(!blocks.is_empty(), "a kernel needs a block");
        match order {
            BlockOrder::Sequential => {}
            BlockOrder::Interleaved => blocks.sort_by_key(|block| block.0),
            BlockOrder::Shuffled => fastrand::Rng::with_seed(0).shuffle(&mut blocks),
        }
        let words = Vec::from_iter(blocks.iter().flat_map(|block| block.2.0));
        let parts = DeviceMemory::holding(device, bytemuck::cast_slice(&words))?;
        let results = DeviceMemory::holding(device, &vec![0; blocks.len() * size_of::<Results>()])?;
        Ok(Self {
            stream: Stream::new(device, gpu.times_by_events)?,
            kernel,
            launch: Launch {
                parts: parts.address(),
                results: results.address(),
                repeats: tuning.sub_iterations,
                staging_bytes,
                tile_values: 0,
            },
            node,
            owners: blocks.iter().map(|block| block.1).collect(),
            results,
            _parts: parts,
            _transfers: transfers,
        })
    }
}

impl Subtask for Launcher {
    fn node(&self) -> Option<usize> {
        Some(self.node)
    }

    /// The blocks' own clock divides the launch's time among them, so its rate does not matter.
    fn run(&mut self, iteration: &Iteration) -> Result<Vec<Span>> {
        let (start, end) = self.stream.time(iteration, |stream| {
            // SAFETY: each block has a part and results. The subtask holds those and the buffers,
            // and drops its stream first.
            unsafe { stream.launch(self.kernel, self.owners.len(), &self.launch) }
        })?;
        let mut results = vec![Results::default(); self.owners.len()];
        self.results
            .read(0, bytemuck::cast_slice_mut(&mut results))?;
        let (first, last) = results.iter().fold((u64::MAX, 0), |(first, last), it| {
            (first.min(it[0]), last.max(it[1]))
        });
        // A block lasts until the end of its last tick.
        let ticks = last.saturating_sub(first) + 1;
        let time =
            |tick: u64| start + (end - start) * tick.saturating_sub(first) as f64 / ticks as f64;
        let mut spans = std::collections::BTreeMap::new();
        for (&transfer, &[began, ended, _]) in self.owners.iter().zip(&results) {
            let span = spans.entry(transfer).or_insert(Span {
                transfer,
                start: end,
                end: start,
            });
            (span.start, span.end) = (span.start.min(time(began)), span.end.max(time(ended + 1)));
        }
        Ok(spans.into_values().collect())
    }
}
