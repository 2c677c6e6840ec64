//! The command line.

mod batch;
mod catalog;
mod plan;
mod schedule;
mod values;

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser};
use rustix::thread::CpuSet;

pub use self::catalog::{Operation, Shape, Test};
pub use self::plan::{Layout, MemoryType, Plan, StreamReceive, ThreadMode, WaitMode, name};
pub use self::schedule::{Job, Schedule};
use self::values::{Sweep, parse_rank, parse_sweep};

/// Measures latency and bandwidth. Start a server with no address, then a client with the
/// server's address and a test; or run both with --local. UCX_TLS and UCX_NET_DEVICES choose the
/// transport of a UCP test, and -x and -d that of a UCT test.
#[derive(Parser)]
#[command(name = "ucx_perftest", args_override_self = true)]
#[command(group(ArgGroup::new("client").requires("work")))]
#[command(group(ArgGroup::new("work").args(["test", "batches"]).multiple(true)))]
pub struct Options {
    /// The server's host name or address; without one, be the server
    #[arg(group = "client")]
    pub server: Option<String>,
    /// Send to this process itself, with no server
    #[arg(short = 'l', group = "client")]
    pub loopback: bool,
    /// Run both sides on this host, as two processes
    #[arg(long, group = "client")]
    pub local: bool,
    /// The server's TCP port; with 0 the server picks one and prints it
    #[arg(short = 'p', default_value_t = 13337)]
    pub port: u16,
    /// Meet over IPv6
    #[arg(short = '6')]
    pub ipv6: bool,
    /// As the server, listen on this address only
    #[arg(long, value_name = "ADDRESS", conflicts_with = "client")]
    pub bind: Option<IpAddr>,
    /// Run on these CPUs, as in 0,2; with --local the client gets the first half of them
    #[arg(short = 'c', value_delimiter = ',', action = clap::ArgAction::Set)]
    #[arg(value_parser = clap::value_parser!(u16).range(..CpuSet::MAX_CPU as i64))]
    pub cpus: Vec<u16>,
    /// Run a test for each line of this file: a name, then flags. Several files give every
    /// combination of their lines
    #[arg(short = 'b', value_name = "FILE")]
    pub batches: Vec<PathBuf>,
    /// Repeat each test with sizes that double, or grow by FACTOR: 8:4M, or 1:1G:4
    #[arg(long, value_name = "FROM:TO[:FACTOR]", value_parser = parse_sweep)]
    #[arg(conflicts_with = "pieces")]
    pub sweep: Option<Sweep>,
    #[command(
        flatten,
        next_help_heading = "The test (a server takes these from its client)"
    )]
    pub plan: Plan,
    #[command(flatten, next_help_heading = "Output")]
    pub format: Format,
}

/// Upstream's other flags.
pub const MISSING: &[(&str, &str)] = &[
    ("-F", "device flow control"),
    ("-g", "local daemon"),
    ("-G", "remote daemon"),
    ("--daemon-local", "local daemon"),
    ("--daemon-remote", "remote daemon"),
    ("-K", "set-up over MAD"),
    ("-L", "device cooperation level"),
    ("-Y", "device channel selection"),
];

#[derive(Args, Clone, Default)]
pub struct Format {
    /// The percentile of the first latency column
    #[arg(short = 'R', value_name = "RANK", default_value_t = 50.0, value_parser = parse_rank)]
    pub percentile: f64,
    /// More percentiles, as columns after the others: 90,99,99.9
    #[arg(long, value_name = "RANKS", value_delimiter = ',', value_parser = parse_rank)]
    pub percentiles: Vec<f64>,
    /// Separate thousands with commas
    #[arg(short = 'N')]
    pub grouped: bool,
    /// Print only the final numbers
    #[arg(short = 'f')]
    pub final_only: bool,
    /// Print CSV
    #[arg(short = 'v')]
    pub csv: bool,
    /// Print one line of JSON for each test
    #[arg(long, conflicts_with = "csv")]
    pub json: bool,
    /// Name the transports after the final numbers
    #[arg(short = 'X')]
    pub extra: bool,
    /// Print no error messages
    #[arg(short = 'q')]
    pub quiet: bool,
}
