//! The CPU executor: a thread for each sub-executor.

#![allow(unsafe_code)]

use std::hint::black_box;
use std::slice;

use anyhow::{Error, Result};
use ucx_arch::memcpy::Routine;
use ucx_arch::sum::{sum, total};

use super::{Engine, Iteration, Setup, Span, Subtask, parts};
use crate::data::{Buffer, FILL_BYTE};
use crate::transfer::{ELEMENT, ExecutorKind};

/// What goes to every destination before more of the source is read, so that it stays cached.
const BROADCAST_STEP: usize = 64 << 10;

/// The routine of this name. `auto` goes by the whole transfer, whose threads share the cache.
pub fn routine(name: &str, transfer_bytes: usize) -> Result<&'static Routine, String> {
    const LONGER_THAN_INLINE: usize = 128;
    let found = match name {
        "auto" => Routine::chosen_for(transfer_bytes.max(LONGER_THAN_INLINE)),
        _ => Routine::available().find(|routine| routine.name() == name),
    };
    found.ok_or_else(|| {
        Routine::available().fold("this CPU has auto".to_owned(), |all, it| {
            all + ", " + it.name()
        })
    })
}

pub struct Cpus;

impl Engine for Cpus {
    fn subtasks(&mut self, setup: &Setup) -> Result<Vec<Box<dyn Subtask>>> {
        let (tuning, mut subtasks) = (&setup.job.tuning, Vec::<Box<dyn Subtask>>::new());
        for (number, transfer, ends) in setup.transfers(ExecutorKind::Cpu) {
            for part in parts(transfer, tuning) {
                let cut =
                    |buffers: &[Buffer]| buffers.iter().map(|buffer| buffer.part(&part)).collect();
                subtasks.push(Box::new(Thread {
                    transfer: number,
                    node: transfer.executor.index,
                    sources: cut(&ends.sources),
                    destinations: cut(&ends.destinations),
                    routine: routine(&tuning.cpu_copy, transfer.bytes).map_err(Error::msg)?,
                    repeats: tuning.sub_iterations,
                }));
            }
        }
        Ok(subtasks)
    }
}

struct Thread {
    transfer: usize,
    node: usize,
    sources: Vec<Buffer>,
    destinations: Vec<Buffer>,
    routine: &'static Routine,
    repeats: usize,
}

fn copy(routine: &Routine, destinations: &mut [&mut [f32]], source: &[f32]) {
    let step = if destinations.len() == 1 {
        source.len()
    } else {
        BROADCAST_STEP / ELEMENT
    };
    for (at, from) in (0..).step_by(step).zip(source.chunks(step)) {
        for destination in &mut *destinations {
            let to = &mut destination[at..at + from.len()];
            // SAFETY: the two slices are equally long, and one is borrowed exclusively.
            unsafe {
                routine.copy(
                    to.as_mut_ptr().cast(),
                    from.as_ptr().cast(),
                    size_of_val(from),
                )
            };
        }
    }
}

impl Subtask for Thread {
    fn node(&self) -> Option<usize> {
        Some(self.node)
    }

    fn run(&mut self, iteration: &Iteration) -> Result<Vec<Span>> {
        // SAFETY: the check of the test admits only memory that a CPU can reach, sizes and offsets
        // are whole values, and during an iteration these parts are this thread's alone.
        let values = |part: &Buffer| unsafe {
            slice::from_raw_parts_mut(part.address() as *mut f32, part.len() / ELEMENT)
        };
        let sources = Vec::from_iter(self.sources.iter().map(|part| &*values(part)));
        let mut destinations = Vec::from_iter(self.destinations.iter().map(values));
        iteration.time(self.transfer, || {
            for _ in 0..self.repeats {
                match (black_box(&sources[..]), black_box(&mut destinations[..])) {
                    ([], destinations) => (destinations.iter_mut())
                        .for_each(|it| bytemuck::cast_slice_mut(it).fill(FILL_BYTE)),
                    (sources, []) => _ = black_box(sources.iter().map(|it| total(it)).sum::<f32>()),
                    ([source], destinations) => copy(self.routine, destinations, source),
                    (sources, destinations) => sum(destinations, sources),
                }
            }
            Ok(())
        })
    }
}
