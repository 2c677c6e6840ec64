//! `cargo xtask bench`: this library beside upstream's.
//!
//! Virtual processors move and clocks change speed, so only short runs made back to back can be
//! compared. Each result is the median of the ratios of such pairs.

mod client;
mod comparison;
mod workload;

use anyhow::Result;
use clap::value_parser;

use self::client::{Client, Implementation};
use self::comparison::Comparison;
use self::workload::{Kind, Size, Transport, Workload};
use crate::install;
use crate::namespace::Network;
use crate::process::step;
use crate::provision::upstream;
use crate::toolchain::Toolchain;
use crate::workspace::Workspace;

/// Enough that a few moves of the virtual CPUs do not decide the median.
const DEFAULT_PAIRS: u16 = 21;

/// The options of `cargo xtask bench`.
#[derive(clap::Args)]
pub struct Options {
    /// The transports to measure
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "shm,tcp"
    )]
    transports: Vec<Transport>,

    /// Sizes of ping-pongs, such as 8,4K [default: 8,256,4K, unless --stream is given]
    #[arg(long, value_name = "SIZES", value_delimiter = ',')]
    latency: Vec<Size>,

    /// Sizes of streams [default: 8,64K,1M,16M, unless --latency is given]
    #[arg(long, value_name = "SIZES", value_delimiter = ',')]
    stream: Vec<Size>,

    /// Pairs of runs for each result; fewer than nine are too few to judge a target by
    #[arg(long, value_name = "N", default_value_t = DEFAULT_PAIRS,
          value_parser = value_parser!(u16).range(1..))]
    pairs: u16,

    /// Have the sender write, and the receiver read, every message
    #[arg(long)]
    touch: bool,

    /// Also measure ping-pongs through Open MPI and MPICH [default sizes: 8,4K,1M]
    #[arg(long)]
    mpi: bool,
}

impl Options {
    fn workloads(&self, through_mpi: bool) -> Vec<Workload> {
        let chosen = !self.latency.is_empty() || !self.stream.is_empty();
        let defaults = |sizes: &[u64]| sizes.iter().copied().map(Size).collect::<Vec<_>>();
        let (latency, stream) = match (chosen, through_mpi) {
            (true, false) => (self.latency.clone(), self.stream.clone()),
            (false, false) => (
                defaults(&[8, 256, 4 << 10]),
                defaults(&[8, 64 << 10, 1 << 20, 16 << 20]),
            ),
            (_, true) if self.latency.is_empty() => (defaults(&[8, 4 << 10, 1 << 20]), Vec::new()),
            (_, true) => (self.latency.clone(), Vec::new()),
        };
        let mut workloads = Vec::new();
        for &transport in &self.transports {
            for (kind, sizes) in [(Kind::Latency, &latency), (Kind::Stream, &stream)] {
                workloads.extend(sizes.iter().map(|&size| Workload {
                    transport,
                    kind,
                    size,
                    touch: self.touch,
                }));
            }
        }
        workloads
    }
}

/// Runs the command. A missed target is reported, and is not an error.
pub fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    let toolchain = Toolchain::host(workspace)?;
    let upstream = upstream::locate(workspace)?;
    let prefix = install::scratch_prefix(&toolchain, "release")?;
    let ours = Implementation::in_folder(&prefix.join("lib"))?;
    let theirs = Implementation::in_folder(&upstream.lib_dir)?;
    let network = Network::isolated(workspace);

    let mut clients = vec![Client::ucp(&toolchain, &upstream)?];
    if options.mpi {
        clients.extend(Client::both_mpis(&toolchain)?);
    }

    let touched = if options.touch { ", touched" } else { "" };
    let pairs = options.pairs;
    step(
        "Measuring",
        format!("medians of {pairs} pairs{touched}; a ratio above 1 favours ucx-rs"),
    );
    let their_name = format!("UCX {}", upstream.version);
    print_row([
        "API",
        "over",
        "test",
        "ucx-rs",
        &their_name,
        "ratio",
        "range",
        "target",
    ]);
    for client in &clients {
        for workload in options.workloads(client.is_mpi()) {
            let comparison = Comparison::measure(
                pairs,
                || client.measure(&network, &ours, &workload),
                || client.measure(&network, &theirs, &workload),
            )?;
            let target = workload.target().filter(|_| !client.is_mpi());
            let (lowest, highest) = comparison.range();
            print_row([
                client.name(),
                workload.transport.name(),
                &workload.to_string(),
                &workload.figure(comparison.ours()),
                &workload.figure(comparison.theirs()),
                &format!("{:.2}", comparison.ratio()),
                &format!("{lowest:.2}-{highest:.2}"),
                &target.map_or_else(String::new, |target| comparison.verdict(target)),
            ]);
        }
    }
    Ok(())
}

/// The columns have fixed widths, so that each row appears as soon as it is measured.
fn print_row([api, transport, test, ours, theirs, ratio, range, target]: [&str; 8]) {
    let row = format!(
        "{api:<9} {transport:<5} {test:<18} {ours:>13} {theirs:>13} {ratio:>6} {range:>12}  {target}"
    );
    println!("{}", row.trim_end());
}
