//! Measuring the rows of a plan.

use std::collections::HashMap;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, anyhow};

use super::child::Outcome;
use super::client::{Bench, Client};
use super::comparison::{Comparison, Sample, median};
use super::mpi::MPIS;
use super::workload::{Kind, Limit, Workload};
use crate::host::process::step;

/// A cheap work, for the sake of the cache-line times around it.
const PROBE: &str = "memcpy:stream:8";

/// A workload and its results.
pub struct Row {
    pub workload: Workload,
    pub comparison: Comparison,
    /// The times of its bare limit.
    limits: Vec<f64>,
}

impl Row {
    /// The name and the median time of the row's physical limit.
    pub fn limit(&self) -> Option<(&'static str, f64)> {
        Some(match self.workload.limit()? {
            Limit::CacheLine => ("cache line", median(self.comparison.cache_lines())?),
            Limit::Bare(name, _) => (name, median(self.limits.iter().copied())?),
        })
    }
}

/// Goes through all rows `passes` times, so that a row's groups come from different processes and
/// different moments.
pub fn measure(bench: &Bench, workloads: &[Workload], passes: u16) -> Result<Vec<Row>> {
    let program = bench.build("ucp")?;
    for mpi in &MPIS {
        if workloads.iter().any(|workload| workload.mpi == Some(mpi)) {
            mpi.prepare(bench)?;
        }
    }
    let new_row = |&workload| Row {
        workload,
        comparison: Comparison::new(bench.libraries.len()),
        limits: Vec::new(),
    };
    let mut rows: Vec<_> = workloads.iter().map(new_row).collect();
    for pass in 1..=passes {
        let start = Instant::now();
        for rows in rows.chunk_by_mut(|a, b| a.workload.transport == b.workload.transport) {
            add_groups(bench, &program, rows)?;
        }
        let seconds = start.elapsed().as_secs_f64();
        step("Measured", format!("{pass} of {passes}, in {seconds:.1} s"));
    }
    Ok(rows)
}

/// Adds one group to each of `rows`, which share a transport.
fn add_groups(bench: &Bench, program: &Path, rows: &mut [Row]) -> Result<()> {
    let transport = rows[0].workload.transport;
    let new_client = |library| Client::new(bench, program, library, transport);
    let mut clients: Vec<_> = bench.libraries.iter().map(new_client).collect();
    let mut limits = HashMap::new();
    for row in rows {
        let workload = &row.workload;
        row.comparison.add_group(|index| {
            let library = &bench.libraries[index];
            if let Some(mpi) = workload.mpi {
                between_probes(&mut clients[0], || mpi.measure(bench, library, workload))
            } else if workload.kind == Kind::Start {
                new_client(library).measure(&workload.argument())
            } else {
                clients[index].measure(&workload.argument())
            }
        })?;
        if let Some(Limit::Bare(_, work)) = workload.limit() {
            if !limits.contains_key(&work) {
                limits.insert(work.clone(), bare(&mut clients[0], &work)?.nanoseconds);
            }
            row.limits.push(limits[&work]);
        }
    }
    Ok(())
}

fn bare(client: &mut Client, work: &str) -> Result<Sample> {
    let outcome = client.measure(work)?;
    outcome.map_err(|failure| anyhow!("{work} {failure}:\n{}", failure.output))
}

/// Times the cache line for a program that does not do that itself.
fn between_probes(
    client: &mut Client,
    run: impl FnOnce() -> Result<Outcome<f64>>,
) -> Result<Outcome<Sample>> {
    let before = bare(client, PROBE)?.cache_line[0];
    let outcome = run()?;
    let after = bare(client, PROBE)?.cache_line[0];
    Ok(outcome.map(|nanoseconds| Sample {
        nanoseconds,
        cache_line: [before, after],
    }))
}
