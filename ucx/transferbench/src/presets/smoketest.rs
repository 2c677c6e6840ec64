//! `smoketest`: whether each executor that is there moves the right data.

use anyhow::{Result, ensure};

use super::Inputs;
use super::nics::Fabric;
use super::sites::{Copier, Site, pairs_of, ring_of};
use crate::bench::{Bench, Validation};
use crate::check::check;
use crate::output::Table;
use crate::settings::catalog::*;
use crate::transfer::ExecutorKind::{self, BatchedDma, Cpu, Dma, Kernel, Nic, TensorMover, Ucp};
use crate::transfer::{Device, MemoryKind, Transfer, parse_size, spell_size};

#[derive(Clone, Copy, PartialEq)]
enum Pattern {
    Upload,
    Download,
    Push,
    Pull,
    Broadcast,
    Gather,
    AllToAll,
    Sum,
    Fill,
}
use Pattern::*;

impl Pattern {
    fn name(self) -> &'static str {
        let names = [
            "host to device",
            "device to host",
            "write to the next",
            "read from the last",
            "broadcast",
            "gather",
            "all to all",
            "sum",
            "fill",
        ];
        names[self as usize]
    }
}

/// `TEST_LIST` counts these from 1.
#[rustfmt::skip]
const CHECKS: [(ExecutorKind, Pattern); 28] = [
    (Dma, Upload), (Dma, Download), (Dma, Push), (Dma, Pull), (Dma, Broadcast), (Dma, Gather), (Dma, AllToAll),
    (Kernel, Upload), (Kernel, Download), (Kernel, Push), (Kernel, Pull), (Kernel, Broadcast), (Kernel, Gather), (Kernel, AllToAll),
    (Kernel, Sum), (Kernel, Fill), (BatchedDma, Broadcast), (TensorMover, Push),
    (Cpu, Push), (Cpu, Pull), (Cpu, Broadcast), (Cpu, Sum), (Cpu, Fill),
    (Ucp, Push), (Ucp, Pull), (Ucp, AllToAll), (Nic, Push), (Nic, Pull),
];

/// The test of one check. `count` is the sub-executors, by default all of a device's.
fn transfers(
    inputs: Inputs,
    (kind, pattern): (ExecutorKind, Pattern),
    count: Option<usize>,
) -> Result<Vec<Transfer>> {
    let device = if kind == Nic {
        Device::Node
    } else {
        kind.device()
    };
    inputs
        .machine
        .require(0, kind.device(), 0)
        .map_err(anyhow::Error::msg)?;
    let (sites, mut all) = (inputs.sites(device)?, Vec::new());
    for peer_group in sites.chunk_by(|one, other| kind.crosses_ranks() || one.rank == other.rank) {
        let pairs: Vec<(Site, Site)> = match pattern {
            Push | Pull | Sum => ring_of(peer_group).collect(),
            Upload | Download | Fill => peer_group.iter().map(|&site| (site, site)).collect(),
            Broadcast => vec![(peer_group[0], peer_group[0])],
            Gather => peer_group
                .iter()
                .map(|&site| (site, peer_group[0]))
                .collect(),
            AllToAll => pairs_of(peer_group).collect(),
        };
        for (from, to) in pairs {
            let pulls = matches!(pattern, Pull | Gather);
            let (copier, by) = (Copier::plain(inputs, 1), if pulls { to } else { from });
            let (source, destination) = (copier.memory(from), copier.memory(to));
            if kind == Nic {
                all.push(
                    Fabric {
                        inputs,
                        queue_pairs: count.unwrap_or(2),
                        reads: pulls,
                    }
                    .through_nearest(source, destination)?,
                );
                continue;
            }
            let mut transfer = Transfer::copy(source, by.executor(kind), destination, inputs.bytes);
            transfer.sub_executors = count.unwrap_or(if kind == Ucp {
                2
            } else {
                by.units(inputs.machine).max(1)
            });
            match pattern {
                Upload => transfer.sources[0].kind = MemoryKind::NearGpu,
                Download => transfer.destinations[0].kind = MemoryKind::NearGpu,
                Broadcast => {
                    transfer.destinations = peer_group
                        .iter()
                        .cycle()
                        .take(peer_group.len().clamp(2, 8))
                        .map(|&to| copier.memory(to))
                        .collect()
                }
                Sum => transfer.sources.push(destination),
                Fill => transfer.sources.clear(),
                _ => {}
            }
            all.push(transfer);
        }
    }
    ensure!(!all.is_empty(), "the settings leave no device");
    check(&all, inputs.tuning.byte_offset, inputs.machine)
        .map_err(|refusal| anyhow::anyhow!(refusal.cause))?;
    Ok(all)
}

fn parse_sizes(text: &str) -> Result<Vec<usize>, String> {
    let positive = |size| {
        if size > 0 {
            Ok(size)
        } else {
            Err("a size cannot be 0 here".to_owned())
        }
    };
    text.split(',')
        .map(|size| parse_size(size.trim()).and_then(positive))
        .collect()
}

fn parse_counts(text: &str) -> Result<Vec<Option<usize>>, String> {
    let count = |text: &str| match text.trim() {
        "all" => Ok(None),
        text => text
            .parse()
            .ok()
            .filter(|&count| count > 0)
            .map(Some)
            .ok_or("expected positive numbers or `all`, with commas between".to_owned()),
    };
    text.split(',').map(count).collect()
}

fn parse_checks(text: &str) -> Result<Vec<usize>, String> {
    let those = |is_wanted: fn(ExecutorKind, Pattern) -> bool| {
        let numbered = (1..).zip(CHECKS);
        Some(Vec::from_iter(numbered.filter_map(
            |(number, (kind, pattern))| is_wanted(kind, pattern).then_some(number),
        )))
    };
    let item = |text: &str| match &*text.trim().to_ascii_lowercase() {
        "dma" => those(|kind, _| kind == Dma),
        "gfx" => those(|kind, _| kind == Kernel),
        "fast" => those(|kind, pattern| {
            matches!(
                (kind, pattern),
                (Dma | Kernel, Upload | Download | AllToAll)
            )
        }),
        text => {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (1 <= first && first <= last && last <= CHECKS.len()).then(|| (first..=last).collect())
        }
    };
    let all: Option<Vec<_>> = text.split_terminator(',').map(item).collect();
    all.map(|all| all.concat()).ok_or_else(|| {
        format!(
            "expected numbers and ranges within 1-{}, or dma, gfx or fast",
            CHECKS.len()
        )
    })
}

pub fn run(bench: &mut Bench, bytes: Option<usize>) -> Result<()> {
    let settings = bench.settings;
    let sizes = match bytes {
        Some(bytes) => crate::script::sizes(bytes, settings)?,
        None => settings.read_or(&SIZE_LIST, SIZE_LIST.default, parse_sizes)?,
    };
    let counts = settings.read_or(&GFX_SE_LIST, GFX_SE_LIST.default, parse_counts)?;
    let most_for_a_block = settings.read_or(&SE_MAX_BYTES, SE_MAX_BYTES.default, parse_size)?;
    let chosen = settings.read(&TEST_LIST, parse_checks)?;
    let dma = if settings.switch(&USE_BDMA)? {
        BatchedDma
    } else {
        Dma
    };
    bench.schedule.iterations = settings.number_or(&NUM_ITERATIONS, 2)?;
    bench.schedule.warmups = settings.number_or(&NUM_WARMUPS, 0)?;
    (bench.schedule.validation, bench.schedule.continues_on_error) = (Validation::Always, true);

    let mut table = Table::with_text_in(&[1, 2]);
    table.row(
        ["Test", "Executor", "Pattern"]
            .map(String::from)
            .into_iter()
            .chain(sizes.iter().map(|&size| spell_size(size))),
    );
    table.rule();
    let mut reasons = Vec::new();
    for (number, (kind, pattern)) in (1..)
        .zip(CHECKS)
        .filter(|(number, _)| chosen.as_ref().is_none_or(|all| all.contains(number)))
    {
        let check = (if kind == Dma { dma } else { kind }, pattern);
        let mut row = vec![
            number.to_string(),
            check.0.name().to_owned(),
            check.1.name().to_owned(),
        ];
        for &size in &sizes {
            let mut has_passed = None;
            for &count in if kind == Dma { &[Some(1)] } else { &counts[..] } {
                let is_too_slow = |transfer: &Transfer| {
                    matches!(check.0, Kernel | TensorMover)
                        && size / transfer.sub_executors > most_for_a_block
                };
                match transfers(Inputs::of(bench, size), check, count) {
                    Ok(all) if all.iter().any(is_too_slow) => {}
                    Ok(all) => {
                        *has_passed.get_or_insert(true) &= bench.run(&all)?.mismatches.is_empty()
                    }
                    Err(error) => reasons.push(format!("SKIP: {error:#}")),
                }
            }
            row.push(
                has_passed
                    .map_or(
                        "SKIP",
                        |has_passed| if has_passed { "PASS" } else { "FAIL" },
                    )
                    .to_owned(),
            );
        }
        table.row(row);
    }
    reasons.sort();
    reasons.dedup();
    ensure!(
        !bench.tests.is_empty(),
        "no check can run\n{}",
        reasons.join("\n")
    );
    bench.printer.table(&table)?;
    reasons
        .iter()
        .try_for_each(|reason| bench.printer.line(reason))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checks_are_chosen_by_number_range_and_name() {
        assert_eq!(parse_checks("2, 26-28"), Ok(vec![2, 26, 27, 28]));
        assert_eq!(parse_checks("DMA"), Ok(Vec::from_iter(1..=7)));
        assert_eq!(parse_checks("gfx"), Ok(Vec::from_iter(8..=16)));
        assert_eq!(parse_checks("fast"), Ok(vec![1, 2, 7, 8, 9, 14]));
        for text in ["0", "29", "3-2", "1-", "1-99999999999", "all", "1,,2"] {
            assert!(parse_checks(text).is_err(), "{text}");
        }
    }
}
