//! Builds, tests, measures and packages ucx-rs.

mod files;
mod namespace;
mod process;
mod provision;
mod workspace;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::workspace::Workspace;

/// Builds, tests, measures and packages ucx-rs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask", version)]
struct Cli {
    /// Install missing system packages without asking
    #[arg(long, short, global = true)]
    yes: bool,

    #[command(subcommand)]
    task: Task,
}

#[derive(Subcommand)]
enum Task {
    /// Fetch upstream's UCX for comparison, and print its prefix
    Upstream,
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> Result<()> {
    let workspace = Workspace::locate(cli.yes)?;
    match cli.task {
        Task::Upstream => {
            let upstream = provision::upstream::locate(&workspace)?;
            println!("{}", upstream.prefix.display());
            Ok(())
        }
    }
}
