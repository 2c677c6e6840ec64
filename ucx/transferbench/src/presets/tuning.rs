//! The presets that run the same transfers with different settings.

use anyhow::{Result, ensure};

use super::Inputs;
use super::patterns::{exchange, peer_groups, uniform_copier};
use super::plan::{Metric, Plan, carry_out};
use super::sites::Copier;
use crate::bench::Bench;
use crate::check::MAX_SUB_EXECUTORS;
use crate::grammar::Script;
use crate::job::{BlockOrder, KernelShape};
use crate::results::{Figure, Shape};
use crate::settings::catalog::*;
use crate::task::DEFAULT_BYTES;
use crate::transfer::{Device, ELEMENT, ExecutorKind, MAX_BUFFERS, Transfer};

const SWEPT_BLOCK_SIZES: &str = "256,512,768,1024";

/// The two routines take turns at going first.
fn memcpy_rounds(inputs: Inputs) -> Result<Plan> {
    let node = inputs.chosen(&inputs.sites(Device::Node)?, &LOCAL_IDX, 0)?;
    let mut counts = inputs.settings.list_or(
        &NUM_SUB_EXECS,
        &format!("1,{}", node.units(inputs.machine).max(1)),
    )?;
    counts.dedup();
    let mut plan = Plan::new(Figure::new(
        Shape::Matrix,
        format!("Copies on {node}, median of the rounds"),
        "Threads",
    ));
    for count in counts {
        let mut routines = [inputs.tuning.cpu_copy.as_str(), "libc"];
        for _ in 0..inputs.settings.number::<usize>(&NUM_ROUNDS)? {
            for routine in routines {
                let mut tuning = inputs.tuning.clone();
                tuning.cpu_copy = routine.to_owned();
                let trial = plan.trial([Copier::plain(inputs, count).copy(node, node)]);
                trial
                    .show(count, routine, Metric::Sum)
                    .vary(&format!("TB_CPU_COPY={routine}"), &tuning);
            }
            routines.reverse();
        }
    }
    Ok(plan)
}

pub fn memcpy(bench: &mut Bench, bytes: Option<usize>) -> Result<()> {
    carry_out(memcpy_rounds, bytes.unwrap_or(DEFAULT_BYTES), bench)?;
    let Figure {
        rows,
        columns,
        cells,
        ..
    } = &bench.figures[0];
    for (threads, cells) in rows.iter().zip(cells) {
        if let [Some(own), Some(libc)] = cells[..] {
            bench.printer.line(&format!(
                "Threads {threads}: {} is {:.2} times as fast as libc",
                columns[0],
                own / libc
            ))?;
        }
    }
    Ok(())
}

pub fn block_sizes(inputs: Inputs, default: &str) -> Result<Vec<usize>> {
    let sizes = inputs.settings.list_or(&BLOCKSIZES, default)?;
    ensure!(
        sizes.iter().all(|size| size % 32 == 0),
        "BLOCKSIZES must be multiples of 32"
    );
    Ok(sizes)
}

fn name_of(shape: KernelShape) -> String {
    format!(
        "block {} unroll {} word {} temporal {}",
        shape.threads, shape.unroll, shape.word_size, shape.temporal
    )
}

/// A row for each shape of the kernel, and a column for each number of blocks.
fn by_shape(
    inputs: Inputs,
    title: &str,
    shapes: Vec<KernelShape>,
    counts: &[usize],
    transfers: &[Transfer],
    metric: Metric,
) -> Plan {
    let mut plan = Plan::new(Figure::new(Shape::Matrix, title, "Kernel\\Blocks"));
    for shape in shapes {
        let (name, mut tuning) = (name_of(shape), inputs.tuning.clone());
        tuning.gpu.shape = shape;
        for &count in counts {
            plan.trial(with_count(transfers, count))
                .show(&name, count, metric)
                .vary(&name, &tuning);
        }
    }
    plan
}

fn with_count(transfers: &[Transfer], sub_executors: usize) -> impl Iterator<Item = Transfer> {
    transfers.iter().map(move |transfer| Transfer {
        sub_executors,
        ..transfer.clone()
    })
}

/// Each of the shapes, with each of the values in one field.
fn cross(
    shapes: Vec<KernelShape>,
    values: Vec<usize>,
    field: fn(&mut KernelShape) -> &mut usize,
) -> Vec<KernelShape> {
    let with = |mut shape, value| {
        *field(&mut shape) = value;
        shape
    };
    shapes
        .into_iter()
        .flat_map(|shape| values.iter().map(move |&value| with(shape, value)))
        .collect()
}

fn shapes(inputs: Inputs, sizes: &str, unrolls: &str) -> Result<Vec<KernelShape>> {
    let shapes = cross(
        vec![inputs.tuning.gpu.shape],
        block_sizes(inputs, sizes)?,
        |shape| &mut shape.threads,
    );
    Ok(cross(
        shapes,
        inputs.settings.list_or(&UNROLLS, unrolls)?,
        |shape| &mut shape.unroll,
    ))
}

pub fn all_to_all(inputs: Inputs) -> Result<Plan> {
    let counts = inputs.settings.list_or(&NUM_SUB_EXECS, "4,8,12,16,24,32")?;
    let gpus = inputs.sites(Device::Gpu)?;
    let exchange = exchange(
        inputs,
        &gpus,
        &Vec::from_iter(peer_groups(&gpus)),
        uniform_copier(inputs, Device::Gpu, 2)?,
    )?;
    let transfers = &exchange.trials[0].transfers;
    Ok(by_shape(
        inputs,
        "The slowest transfer of all to all",
        shapes(inputs, SWEPT_BLOCK_SIZES, "1,2,3,4,6,8")?,
        &counts,
        transfers,
        Metric::Slowest,
    ))
}

/// The copies of the transfer that `variable` spells.
fn spelled(inputs: Inputs, variable: &Variable) -> Result<Vec<Transfer>> {
    let triplet = inputs.settings.text(variable)?.unwrap_or_default();
    let script = Script::parse(
        variable.name.to_owned(),
        &format!("1 1 {triplet}"),
        inputs.machine,
    )?;
    let once = Vec::from_iter(script.tests().flat_map(|test| test.with_size(inputs.bytes)));
    Ok(vec![once; inputs.settings.number(&NUM_TRANSFERS)?].concat())
}

pub fn kernel(inputs: Inputs) -> Result<Plan> {
    let counts = inputs.settings.list_or(&NUM_SUB_EXECS, "4,8,16,32,64")?;
    let word_sizes = inputs.settings.list(&WORDSIZES)?;
    ensure!(!word_sizes.contains(&3), "WORDSIZES must be 1, 2 or 4");
    let shapes = cross(
        shapes(inputs, SWEPT_BLOCK_SIZES, "1,2,4,8,16")?,
        word_sizes,
        |shape| &mut shape.word_size,
    );
    let shapes = cross(shapes, inputs.settings.list(&TEMPORAL_MODES)?, |shape| {
        &mut shape.temporal
    });
    Ok(by_shape(
        inputs,
        "The kernel",
        shapes,
        &counts,
        &spelled(inputs, &GFX_TRANSFER)?,
        Metric::Sum,
    ))
}

/// All GPUs read at once, since each has its memory to itself.
fn reads_by_shape(inputs: Inputs) -> Result<Plan> {
    const MOST_THREADS_OF_A_UNIT: usize = 2048;
    let settings = inputs.settings;
    let (mut gpus, chosen) = (inputs.sites(Device::Gpu)?, settings.list(&GPU_INDICES)?);
    for &index in &chosen {
        ensure!(
            gpus.iter().any(|gpu| gpu.index == index),
            "GPU_INDICES: there is no GPU {index}"
        );
    }
    gpus.retain(|gpu| chosen.is_empty() || chosen.contains(&gpu.index));
    let word_bytes = settings.list(&ELEM_BYTES)?;
    ensure!(
        word_bytes.iter().all(|bytes| bytes.is_power_of_two()),
        "ELEM_BYTES must be 4, 8 or 16"
    );
    let word_sizes = word_bytes.iter().map(|bytes| bytes / ELEMENT).collect();
    let mask: usize = settings.number(&TEMPORAL_MASK)?;
    let modes = (0..2).filter(|mode| mask >> mode & 1 == 1).collect();
    let shapes = cross(shapes(inputs, "256,512", "16,8,4")?, word_sizes, |it| {
        &mut it.word_size
    });
    let (kind, blocks) = (
        inputs.memory_kind(Device::Gpu, &MEM_TYPE, 0)?,
        settings.optional_number(&NUM_GPU_SE)?,
    );
    let buffers: usize = settings.number(&NUM_BUFFERS)?;

    let title = format!("Reads of {buffers} buffers on each GPU");
    let mut plan = Plan::new(Figure::new(Shape::Matrix, title, "Kernel"));
    for shape in cross(shapes, modes, |it| &mut it.temporal) {
        let (name, mut tuning) = (name_of(shape), inputs.tuning.clone());
        tuning.gpu.shape = shape;
        let trial = plan.trial([]);
        trial.vary(&name, &tuning);
        for gpu in &gpus {
            let filling = gpu.units(inputs.machine) * (MOST_THREADS_OF_A_UNIT / shape.threads);
            let read = Transfer {
                sources: vec![gpu.memory(kind)],
                executor: gpu.executor(ExecutorKind::Kernel),
                peer_nic: None,
                destinations: Vec::new(),
                sub_executors: blocks.unwrap_or(filling.min(MAX_SUB_EXECUTORS)),
                bytes: inputs.bytes.saturating_mul(buffers),
            };
            trial.add(read, &name, gpu);
        }
    }
    Ok(plan)
}

pub fn local_reads(bench: &mut Bench, bytes: Option<usize>) -> Result<()> {
    bench.schedule.iterations = bench.settings.number_or(&NUM_ITERATIONS, 100)?;
    carry_out(reads_by_shape, bytes.unwrap_or(DEFAULT_BYTES), bench)?;
    let figure = &bench.figures[0];
    for (nth, gpu) in figure.columns.iter().enumerate() {
        let cells = figure.column(nth).flatten().zip(&figure.rows);
        if let Some((best, shape)) = cells.max_by(|one, other| one.0.total_cmp(&other.0)) {
            bench
                .printer
                .line(&format!("{gpu}: at best {best:.2} GB/s, with {shape}"))?;
        }
    }
    Ok(())
}

pub fn mover(inputs: Inputs) -> Result<Plan> {
    let (settings, transfers) = (inputs.settings, spelled(inputs, &TDM_TRANSFER)?);
    let counts = settings.list_or(&NUM_SUB_EXECS, "2,4,8,16,32,64")?;
    let (stagings, orders) = (settings.list(&LDS_BYTES)?, settings.list(&BLOCK_ORDERS)?);
    ensure!(
        stagings.iter().all(|bytes| bytes % 16 == 0),
        "LDS_BYTES must be multiples of 16"
    );
    let (mut plan, mut tuning) = (
        Plan::new(Figure::new(
            Shape::Matrix,
            "The tensor mover",
            "Mover\\Blocks",
        )),
        inputs.tuning.clone(),
    );
    for threads in block_sizes(inputs, "64,128,256,512,1024")? {
        for (&staging, &order) in stagings
            .iter()
            .flat_map(|staging| orders.iter().map(move |order| (staging, order)))
        {
            let gpu = &mut tuning.gpu;
            (gpu.mover_threads, gpu.mover_staging_bytes, gpu.mover_order) =
                (threads, staging, BlockOrder::ALL[order]);
            let name = format!("block {threads} staging {staging} order {order}");
            for &count in &counts {
                plan.trial(with_count(&transfers, count))
                    .show(&name, count, Metric::Sum)
                    .vary(&name, &tuning);
            }
        }
    }
    Ok(plan)
}

pub fn batches(inputs: Inputs) -> Result<Plan> {
    let (settings, gpus) = (inputs.settings, inputs.sites(Device::Gpu)?);
    let (own, copier) = (
        inputs.chosen(&gpus, &EXE_INDEX, 0)?,
        Copier::read(inputs, &USE_DMA_EXEC)?,
    );
    let includes_self = settings.switch_or(&LOCAL_COPY, gpus.len() == 1)?;
    let peers = gpus
        .iter()
        .filter(|&&gpu| gpu.rank == own.rank && (gpu != own || includes_self));
    let destinations = Vec::from_iter(peers.take(MAX_BUFFERS).map(|&gpu| copier.memory(gpu)));
    let mut plan = Plan::new(Figure::new(
        Shape::Matrix,
        format!("{own} to each of {} GPUs", destinations.len()),
        "Executor",
    ));
    for (kind, counts) in [
        (ExecutorKind::Dma, vec![1]),
        (
            ExecutorKind::BatchedDma,
            settings.list_or(&NUM_SUB_EXECS, "1,2,4,8")?,
        ),
        (ExecutorKind::Kernel, settings.list(&GFX_SUB_EXECS)?),
    ] {
        for sub_executors in counts {
            let transfer = Transfer {
                executor: own.executor(kind),
                destinations: destinations.clone(),
                sub_executors,
                ..copier.copy(own, own)
            };
            plan.trial([transfer]).show(
                format!("{}:{sub_executors}", kind.name()),
                "Each",
                Metric::Sum,
            );
        }
    }
    Ok(plan)
}
