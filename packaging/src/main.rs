//! Builds, tests, measures and packages ucx-rs.

mod bench;
mod dist;
mod elf;
mod exchange;
mod files;
mod headers;
mod install;
mod matrix;
mod namespace;
mod process;
mod provision;
mod table;
mod test;
mod toolchain;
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
    /// Make packages, and pass data through each of them
    Dist(dist::Options),
    /// Install one relocatable tree
    Install(install::Options),
    /// Run the tests, on this machine or under emulation
    Test(test::Options),
    /// Measure this library beside upstream's UCX
    Bench(bench::Options),
    /// List the architectures of ci/matrix.toml
    Matrix,
    /// Fetch upstream's UCX for comparison, and print its prefix
    Upstream,
}

fn main() -> ExitCode {
    run(Cli::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(cli: Cli) -> Result<ExitCode> {
    let workspace = Workspace::locate(cli.yes)?;
    match cli.task {
        Task::Dist(options) => dist::run(&workspace, options),
        Task::Install(options) => install::run(&workspace, options),
        Task::Test(options) => return test::run(&workspace, &options),
        Task::Bench(options) => bench::run(&workspace, &options),
        Task::Matrix => matrix::print(),
        Task::Upstream => {
            let upstream = provision::upstream::locate(&workspace)?;
            println!("{}", upstream.prefix.display());
            Ok(())
        }
    }?;
    Ok(ExitCode::SUCCESS)
}
