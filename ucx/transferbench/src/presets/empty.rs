//! `empty`: the time to launch a kernel that does nothing.

use anyhow::{Result, ensure};

use super::Inputs;
use super::sites::Copier;
use super::tuning::block_sizes;
use crate::bench::Bench;
use crate::executors::gpu::EmptyLaunches;
use crate::job::KernelShape;
use crate::results::{Figure, Shape};
use crate::settings::catalog::*;
use crate::transfer::{Device, ELEMENT};

pub fn run(bench: &mut Bench, _bytes: Option<usize>) -> Result<()> {
    let (settings, inputs) = (bench.settings, Inputs::of(bench, ELEMENT));
    let (gpus, sizes) = (inputs.sites(Device::Gpu)?, block_sizes(inputs, "256")?);
    // A GPU that can copy with a kernel can launch this one.
    let copier = Copier::plain(inputs, 1);
    bench.validate(&Vec::from_iter(
        gpus.iter().map(|&gpu| copier.copy(gpu, gpu)),
    ))?;
    let grids = settings.list_or(&GRIDSIZES, &gpus[0].units(inputs.machine).to_string())?;
    let batches = settings.list(&BATCHSIZES)?;
    let iterations: i64 = settings.number_or(&NUM_ITERATIONS, 5)?;
    ensure!(iterations > 0, "empty needs NUM_ITERATIONS above 0");

    let mut figure = Figure {
        unit: "µs".to_owned(),
        ..Figure::new(Shape::Matrix, "Each launch of a batch", "Launches")
    };
    let tuning = bench.tuning.gpu;
    for threads in sizes {
        for (&blocks, &batch) in grids
            .iter()
            .flat_map(|grid| batches.iter().map(move |batch| (grid, batch)))
        {
            for gpu in &gpus {
                let launches = EmptyLaunches {
                    gpu: gpu.index,
                    shape: KernelShape {
                        threads,
                        ..tuning.shape
                    },
                    blocks,
                    batch,
                    warmups: bench.schedule.warmups,
                    iterations: iterations as usize,
                    times_by_events: tuning.times_by_events,
                };
                // A batch of none shows what the timing itself takes.
                let seconds = bench.launch_empty(gpu.rank, launches)? / batch.max(1) as f64;
                figure.set(
                    format!("block {threads} grid {blocks} batch {batch}"),
                    gpu,
                    seconds * 1e6,
                );
            }
        }
    }
    bench.show(figure)
}
