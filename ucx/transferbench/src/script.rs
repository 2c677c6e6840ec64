//! Running the tests of a file or of `cmdline`.

use anyhow::{Result, anyhow, ensure};

use crate::bench::{Bench, refuse_absent_variables};
use crate::check::check;
use crate::grammar::{Script, Step, Test};
use crate::machine::Machine;
use crate::output::{Printer, log};
use crate::results::{Figure, Shape};
use crate::settings::Settings;
use crate::settings::catalog::*;
use crate::transfer::{ELEMENT, ExecutorKind, Transfer, spell_size};

/// The sizes that `bytes` stands for, rising.
pub fn sizes(bytes: usize, settings: &Settings) -> Result<Vec<usize>> {
    if bytes > 0 {
        return Ok(vec![bytes]);
    }
    let (least, most): (u32, u32) = (
        settings.number(&SWEEP_MIN_POW2)?,
        settings.number(&SWEEP_MAX_POW2)?,
    );
    let samples: usize = settings.number(&SAMPLING_FACTOR)?;
    ensure!(
        least <= most,
        "SWEEP_MIN_POW2 is {least}, which is above SWEEP_MAX_POW2, {most}"
    );
    let doubling = |power: u32| {
        (0..samples).map(move |nth| ((1 << power) + (nth << power) / samples) / ELEMENT * ELEMENT)
    };
    let mut sizes = Vec::from_iter((least..most).flat_map(doubling).chain([1 << most]));
    sizes.dedup();
    Ok(sizes)
}

fn check_all(script: &Script, bytes: usize, offset: usize, machine: &Machine) -> Result<()> {
    script.tests().try_for_each(|test| {
        check(&test.with_size(bytes), offset, machine)
            .map_err(|refusal| anyhow!(script.explain(test, &refusal)))?;
        refuse_absent_variables(&test.transfers)
    })
}

/// Prints what the line stands for, even if this machine could not run it.
pub fn dry_run(script: &Script, bytes: usize, machine: &Machine, printer: &Printer) -> Result<()> {
    script
        .warnings
        .iter()
        .for_each(|warning| log(&format!("[WARN] {warning}")));
    printer.line("Transfers to be executed (dry-run):")?;
    for (number, transfer) in script
        .tests()
        .flat_map(|test| test.with_size(bytes))
        .enumerate()
    {
        let (triplet, count) = (
            transfer.spell(machine.ranks() > 1).join("->"),
            transfer.sub_executors,
        );
        printer.line(&format!(
            "Transfer {number:5}: ({triplet} {count} {})",
            spell_size(transfer.bytes)
        ))?;
    }
    if let Err(error) = check_all(script, bytes, 0, machine) {
        log(&format!("[WARN] this cannot run here: {error}"));
    }
    Ok(())
}

pub fn run(script: &Script, bytes: usize, bench: &mut Bench) -> Result<()> {
    let sizes = sizes(bytes, bench.settings)?;
    check_all(
        script,
        sizes[sizes.len() - 1],
        bench.tuning.byte_offset,
        bench.machine(),
    )?;
    let sizes_of = |test: &Test| {
        if test.inherits_size() {
            &sizes[..]
        } else {
            &sizes[..1]
        }
    };
    if script
        .tests()
        .any(|test| test.transfers.iter().any(is_open))
    {
        bench.settings.number::<usize>(&MIN_VAR_SUBEXEC)?;
        bench.settings.number::<usize>(&MAX_VAR_SUBEXEC)?;
    } else {
        bench.progress.tests = Some(script.tests().map(|test| sizes_of(test).len()).sum());
    }
    script
        .warnings
        .iter()
        .for_each(|warning| bench.warn(warning.clone()));
    bench.begin()?;

    for step in &script.steps {
        match step {
            Step::Echo(text) => bench.printer.line(text)?,
            Step::Test(test) => sweep(test, sizes_of(test), bench)?,
        }
    }
    Ok(())
}

fn sweep(test: &Test, sizes: &[usize], bench: &mut Bench) -> Result<()> {
    const MOST_CURVES: usize = 8;
    let mut figure = Figure::new(
        Shape::Curves,
        format!("Line {} by size", test.line),
        "Bytes",
    );
    let with_ranks = bench.machine().ranks() > 1;
    for &size in sizes {
        let transfers = choose_open_counts(test.with_size(size), bench)?;
        let result = bench.run(&transfers)?;
        if transfers.len() > MOST_CURVES {
            figure.set(
                spell_size(size),
                "Aggregate (CPU)",
                result.aggregate.gigabytes_per_second,
            );
            continue;
        }
        for (number, transfer) in test.transfers.iter().enumerate() {
            figure.set(
                spell_size(size),
                format!("{number}: {}", transfer.describe(with_ranks)),
                result.bandwidth(number),
            );
        }
    }
    if sizes.len() > 1 {
        bench.show(figure)?;
    }
    Ok(())
}

/// Whether the number of sub-executors is left to a search.
fn is_open(transfer: &Transfer) -> bool {
    transfer.executor.kind == ExecutorKind::Kernel && transfer.sub_executors == 0
}

/// Tries each count for all open transfers at once, and keeps the fastest.
fn choose_open_counts(transfers: Vec<Transfer>, bench: &mut Bench) -> Result<Vec<Transfer>> {
    let open = Vec::from_iter(
        transfers
            .iter()
            .filter(|transfer| is_open(transfer))
            .map(|transfer| transfer.executor),
    );
    let share_of_units = open.iter().map(|gpu| {
        bench.machine().host(gpu.rank).gpus[gpu.index].units
            / open.iter().filter(|other| *other == gpu).count()
    });
    let Some(units) = share_of_units.min() else {
        return Ok(transfers);
    };
    let least: usize = bench.settings.number(&MIN_VAR_SUBEXEC)?;
    let most = Some(bench.settings.number(&MAX_VAR_SUBEXEC)?)
        .filter(|&most| most > 0)
        .unwrap_or(units);
    let with_count = |count| {
        let mut all = transfers.clone();
        all.iter_mut()
            .filter(|transfer| is_open(transfer))
            .for_each(|transfer| transfer.sub_executors = count);
        all
    };
    let mut best = (0.0, least);
    let shows_tests = std::mem::replace(&mut bench.shows_tests, false);
    for count in least..=most {
        let bandwidth = bench
            .run(&with_count(count))?
            .aggregate
            .gigabytes_per_second;
        if bandwidth > best.0 {
            best = (bandwidth, count);
        }
    }
    bench.shows_tests = shows_tests;
    Ok(with_count(best.1))
}
