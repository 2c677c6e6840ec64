//! `healthcheck`: whether each link reaches a limit.

use anyhow::{Result, ensure};

use super::Inputs;
use super::patterns::{peer_groups, uniform_copier};
use super::plan::{Metric, Plan, carry_out};
use super::sites::{Copier, Site, matrix, pairs_of, ring_of};
use crate::bench::Bench;
use crate::results::{Figure, Shape};
use crate::settings::catalog::*;
use crate::task::DEFAULT_BYTES;
use crate::transfer::{Device, ExecutorKind, MemoryKind, Transfer};

/// For one way, both ways and all to all. Only the MI300X has defaults, which are TransferBench's.
fn limits(inputs: Inputs, sites: &[Site]) -> Result<[Option<f64>; 3]> {
    let is_known = sites.iter().all(|site| {
        site.device == Device::Gpu
            && inputs.machine.host(site.rank).gpus[site.index]
                .name
                .contains("MI300X")
    });
    let read = |variable, usual| {
        let default = if is_known { usual } else { "" };
        inputs
            .settings
            .read_or(variable, default, |text| match text.parse::<f64>() {
                _ if text.is_empty() => Ok(None),
                Ok(limit) if limit.is_finite() && limit >= 0.0 => Ok(Some(limit)),
                _ => Err("expected a number of GB/s, such as 12.5".to_owned()),
            })
    };
    let limits = [
        read(&LIMIT_UDIR, "45")?,
        read(&LIMIT_BDIR, "91")?,
        read(&LIMIT_A2A, "42")?,
    ];
    ensure!(
        limits.iter().any(Option::is_some),
        "healthcheck knows no limits for these devices; set LIMIT_UDIR, LIMIT_BDIR or LIMIT_A2A, in GB/s"
    );
    Ok(limits)
}

/// Out of a device and into it: between a GPU and its host, or between a CPU and the next.
fn both_ways(inputs: Inputs, copier: Copier, (own, next): (Site, Site)) -> [Transfer; 2] {
    if own.device != Device::Gpu {
        return [copier.copy(own, next), copier.copy(next, own)];
    }
    let (device, host) = (
        own.memory(MemoryKind::Device),
        own.memory(MemoryKind::NearGpu),
    );
    [(device, host), (host, device)]
        .map(|(from, to)| Transfer::copy(from, own.executor(ExecutorKind::Dma), to, inputs.bytes))
}

fn checks(inputs: Inputs) -> Result<Plan> {
    let sites = inputs.main_sites()?;
    let [one_way, two_ways, all_to_all] = limits(inputs, &sites)?;
    let (copier, mut plan) = (uniform_copier(inputs, sites[0].device, 1)?, Plan::default());
    let by_device = |title, limit| Figure {
        limit,
        ..Figure::new(Shape::Matrix, title, "Device")
    };
    if one_way.is_some() {
        plan.begin(by_device("One way", one_way));
        for link in ring_of(&sites) {
            for (transfer, way) in both_ways(inputs, copier, link)
                .into_iter()
                .zip(["Out", "In"])
            {
                plan.trial([transfer]).show(link.0, way, Metric::Sum);
            }
        }
    }
    if two_ways.is_some() {
        plan.begin(by_device("Both ways at once", two_ways));
        for link in ring_of(&sites) {
            plan.trial(both_ways(inputs, copier, link))
                .show(link.0, "Sum", Metric::Sum);
        }
    }
    if all_to_all.is_some() {
        plan.begin(Figure {
            limit: all_to_all,
            ..matrix(Shape::Matrix, "All to all", &sites)
        });
        // Unlike a2a, this leaves out no pair: one that cannot run fails the check.
        let trial = plan.trial([]);
        for peer_group in peer_groups(&sites) {
            for (from, to) in
                pairs_of(peer_group).filter(|(from, to)| from != to || peer_group.len() == 1)
            {
                trial.add(copier.copy(from, to), from, to);
            }
        }
    }
    Ok(plan)
}

pub fn run(bench: &mut Bench, bytes: Option<usize>) -> Result<()> {
    ensure!(bytes != Some(0), "healthcheck needs one size");
    carry_out(checks, bytes.unwrap_or(DEFAULT_BYTES), bench)?;
    let (mut all, mut failed) = (0, 0);
    bench.printer.line("")?;
    for figure in &bench.figures {
        for (row, cells) in figure.rows.iter().zip(&figure.cells) {
            for (column, cell) in figure.columns.iter().zip(cells) {
                if let Some(value) = cell.filter(|&value| figure.fails(value)) {
                    failed += 1;
                    let caption = figure.caption();
                    bench
                        .printer
                        .line(&format!("FAIL: {caption}: {row}, {column}: {value:.2}"))?;
                }
            }
        }
        all += figure.values().count();
    }
    ensure!(
        failed == 0,
        "{failed} of {all} measurements are below their limits"
    );
    bench
        .printer
        .line(&format!("PASS: all {all} measurements reach their limits"))
}
