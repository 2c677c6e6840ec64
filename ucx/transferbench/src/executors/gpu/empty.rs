//! Launches of a kernel that does nothing.

#![allow(unsafe_code)]

use std::time::Instant;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Gpus;
use super::device::{Launch, Stream};
use crate::executors::{Halt, Iteration, Span};
use crate::job::KernelShape;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct EmptyLaunches {
    pub gpu: usize,
    pub shape: KernelShape,
    pub blocks: usize,
    /// The launches that are timed together.
    pub batch: usize,
    pub warmups: usize,
    pub iterations: usize,
    pub times_by_events: bool,
}

impl Gpus {
    /// A span for each timed batch.
    pub fn launch_empty(&self, launches: &EmptyLaunches) -> Result<Vec<Span>> {
        let device = &self.0[launches.gpu];
        let kernel = device.kernel(c"empty", launches.shape, 0)?;
        let mut stream = Stream::new(device, launches.times_by_events)?;
        let iteration = Iteration {
            began: Instant::now(),
            halt: Halt::default(),
        };
        let mut batch = |_| {
            let (start, end) = stream.time(&iteration, |stream| {
                // SAFETY: this kernel touches no memory.
                (0..launches.batch).try_for_each(|_| unsafe {
                    stream.launch(kernel, launches.blocks, &Launch::default())
                })
            })?;
            Ok(Span {
                transfer: 0,
                start,
                end,
            })
        };
        (0..launches.warmups).try_for_each(|nth| batch(nth).map(drop))?;
        (0..launches.iterations).map(batch).collect()
    }
}
