//! `cargo xtask bench`: this library beside upstream's.
//!
//! Virtual CPUs move and clocks change speed, so only short runs made back to back can be
//! compared. Each result is the median of the ratios of such pairs.

mod child;
mod client;
mod comparison;
mod library;
mod mpi;
mod plan;
mod plot;
mod report;
mod scale;
mod speed;
mod workload;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::value_parser;

use self::child::Failure;
use self::client::Bench;
use self::library::Library;
use self::plan::Plan;
use crate::host::files;
use crate::host::namespace::Network;
use crate::host::process::step;
use crate::host::provision::upstream;
use crate::host::toolchain::Toolchain;
use crate::host::workspace::Workspace;
use crate::package::install;

/// Enough that a few moves of the virtual CPUs do not decide the median.
const DEFAULT_PAIRS: u16 = 21;

/// The options of `cargo xtask bench`.
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    plan: Plan,

    /// Runs on each library for each row; fewer than nine are too few to judge a target by
    #[arg(long, value_name = "N", default_value_t = DEFAULT_PAIRS,
          value_parser = value_parser!(u16).range(1..))]
    pairs: u16,

    /// Measure the cost of many peers, endpoints and messages instead
    #[arg(long, conflicts_with_all = ["rows", "pairs"])]
    scale: bool,

    /// Also write the table as Markdown, the runs as CSV and the plots as SVG to this directory
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Measure the ucx-rs that is installed there, and build none
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
}

impl Options {
    fn save(&self, name: &str, contents: &str) -> Result<()> {
        let dir = self.out.as_ref();
        dir.map_or(Ok(()), |dir| files::write(&dir.join(name), contents))
    }
}

/// Runs the command. A missed target is reported, and is not an error; a failure of ours is.
pub fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let workloads = options.plan.workloads()?;
    if let Some(dir) = &options.out {
        files::create_dir(dir)?;
    }
    let toolchain = Toolchain::host(workspace)?;
    let bench = prepare(&toolchain, options)?;
    let libraries = &bench.libraries;

    let mut succeeded = true;
    if options.scale {
        let (table, failures) = scale::measure(&bench)?;
        succeeded = explain("scale", libraries, &failures);
        print!("{table}");
        options.save("scale.md", &table)?;
    } else {
        let what = format!("{} rows; a ratio above 1 favours ucx-rs", workloads.len());
        step("Measuring", what);
        let rows = speed::measure(&bench, &workloads, options.pairs)?;
        for row in &rows {
            let what = format!("{} {}", row.workload.transport.name(), row.workload);
            succeeded &= explain(&what, libraries, &row.comparison.failures);
        }
        let (name, table) = (options.plan.name(), report::table(libraries, &rows));
        print!("{table}");
        options.save(&format!("{name}.md"), &table)?;
        options.save(&format!("{name}.csv"), &report::csv(libraries, &rows))?;
        for (plot, picture) in plot::draw_all(libraries, &rows) {
            options.save(&format!("{name}-{plot}.svg"), &picture)?;
        }
    }
    ensure!(succeeded, "some runs on ucx-rs failed; see the notes above");
    Ok(())
}

fn prepare<'a>(toolchain: &'a Toolchain, options: &Options) -> Result<Bench<'a>> {
    let workspace = toolchain.workspace;
    let prefix = match &options.prefix {
        Some(prefix) => prefix.clone(),
        None => install::scratch_prefix(toolchain, "release")?,
    };
    let upstream = upstream::locate(workspace)?;
    let mut libraries = vec![Library::ours(&prefix)?, Library::theirs(&upstream)?];
    match upstream::distribution(workspace) {
        Ok(packaged) => libraries.push(Library::theirs(&packaged)?),
        Err(reason) => step("Note", format!("no UCX of the distribution's: {reason:#}")),
    }
    libraries.dedup();
    Ok(Bench {
        toolchain,
        upstream,
        libraries,
        network: Network::isolated(workspace),
    })
}

/// Says why each library failed, and returns whether ours never did.
fn explain(what: &str, libraries: &[Library], failures: &[Vec<Failure>]) -> bool {
    for (Library { name, .. }, failures) in libraries.iter().zip(failures) {
        if let Some(failure) = failures.last() {
            let output = &failure.output;
            step("Note", format!("{what} {failure} on {name}:\n{output}"));
        }
    }
    failures[0].is_empty()
}
