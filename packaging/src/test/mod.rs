//! `cargo xtask test`: the suites, on this machine and under emulation.

mod clients;
mod coverage;
mod cross;
mod foreign_mpi;
mod gpu;
mod harness;
mod mpi4py;
mod packages;
mod rdma;
mod suite;
mod suites;
mod tally;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

pub use self::rdma::tree as rdma_tree;
pub use self::suite::VERBS_PACKAGES;
use self::suite::{Choice, Suite};
use self::suites::Target;
pub use self::suites::optional;
pub use self::tally::Tally;
use self::tally::{Row, Summary};
use crate::host::matrix::{self, Arch, ArchList, Cpu};
use crate::host::namespace::Network;
use crate::host::process::step;
use crate::host::toolchain::Toolchain;
use crate::host::workspace::Workspace;

/// The options of `cargo xtask test`.
#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    arch: ArchList,

    /// The suites to run [default: all but the slow ones]
    #[arg(long, value_delimiter = ',', value_name = "S,..")]
    suite: Vec<Choice>,

    /// Run the short form of the slow tests
    #[arg(long)]
    short: bool,

    /// The Cargo profile of the library and the tests
    #[arg(long, value_name = "NAME", default_value = "dev")]
    profile: String,

    /// Test foreign architectures in the containers of `cross` [default: where no C compiler for
    /// them can be had]
    #[arg(long)]
    cross: bool,

    /// Write the lines that this machine's tests reach to FILE, as LCOV
    #[arg(long, value_name = "FILE", conflicts_with = "names")]
    coverage: Option<PathBuf>,
}

/// What all the suites of a run share.
struct Run<'a> {
    workspace: &'a Workspace,
    options: &'a Options,
    network: Network,
    host: Toolchain<'a>,
}

/// Runs the command. The last line printed is the count of outcomes.
pub fn run(workspace: &Workspace, options: &Options) -> Result<ExitCode> {
    if let Some(file) = options
        .coverage
        .as_deref()
        .filter(|_| !coverage::is_measuring())
    {
        return coverage::measure(workspace, file);
    }
    let plan = plan(options.arch.resolve()?, &matrix::host()?, &options.suite);
    ensure!(
        !plan.is_empty(),
        "none of these suites applies to these architectures; docs/testing.md says where each runs"
    );
    let run = Run {
        workspace,
        options,
        network: Network::isolated(workspace),
        host: Toolchain::host(workspace)?,
    };
    let mut summary = Summary::default();
    for (arch, suites) in &plan {
        run.test_architecture(arch, suites, &mut summary);
    }
    print!("\n{summary}");
    let [passed, failed, _] = summary.totals();
    Ok(ExitCode::from(u8::from(failed > 0 || passed == 0)))
}

/// The suites to run on each architecture that has any.
fn plan(architectures: Vec<Arch>, host: &Arch, choices: &[Choice]) -> Vec<(Arch, Vec<Suite>)> {
    let emulating = architectures.iter().any(|arch| arch != host);
    let suites_of = |arch: &Arch| -> Vec<Suite> {
        let is_native = arch == host;
        let is_chosen = |suite: &Suite| match choices {
            [] => suite.is_default(is_native, emulating),
            _ => choices.iter().any(|choice| choice.includes(*suite)),
        };
        let suites = Suite::value_variants().iter().copied().filter(is_chosen);
        suites
            .filter(|suite| suite.applies_to(arch, is_native))
            .collect()
    };
    architectures
        .into_iter()
        .map(|arch| (suites_of(&arch), arch))
        .filter(|(suites, _)| !suites.is_empty())
        .map(|(suites, arch)| (arch, suites))
        .collect()
}

impl Run<'_> {
    /// A suite that cannot be set up counts as one failure, and the others still run.
    fn test_architecture(&self, arch: &Arch, suites: &[Suite], summary: &mut Summary) {
        let is_native = *arch == self.host.arch;
        let in_containers = !is_native && (self.options.cross || cross::is_preferable(arch));
        let target = (!in_containers).then(|| Target::new(self, arch));
        let mut emulated = arch.clone();
        emulated.cpus.retain(|cpu| !(in_containers && cpu.recent));
        for &suite in suites {
            for cpu in cpus(&emulated, is_native, suite) {
                let cpu_name = cpu.map_or("native".to_owned(), Cpu::to_string);
                step("Testing", format!("{suite} on {} ({cpu_name})", arch.name));
                let start = Instant::now();
                let outcome = match &target {
                    Some(Ok(target)) => target.run(suite, cpu),
                    Some(Err(error)) => Err(anyhow::anyhow!("{error:#}")),
                    None => cross::run(self, arch, suite, cpu),
                };
                summary.rows.push(Row {
                    arch: arch.name.clone(),
                    cpu: cpu_name,
                    suite,
                    tally: outcome.unwrap_or_else(|error| Tally::of_check("set-up", Err(error))),
                    time: start.elapsed(),
                });
            }
        }
    }
}

/// The emulated CPUs that a suite runs on; `None` stands for the real one.
fn cpus(arch: &Arch, is_native: bool, suite: Suite) -> Vec<Option<&Cpu>> {
    match suite {
        // The first CPU of a foreign architecture has run these tests among the unit tests.
        Suite::Cpus => arch
            .cpus
            .iter()
            .skip(usize::from(!is_native))
            .map(Some)
            .collect(),
        _ => vec![arch.cpus.first().filter(|_| !is_native)],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn planned(architectures: &[&str], choices: &[Choice]) -> Vec<String> {
        let named = |name: &&str| matrix::named(name).unwrap();
        let describe = |(arch, suites): (Arch, Vec<Suite>)| {
            let names: Vec<_> = suites.iter().map(Suite::to_string).collect();
            format!("{}: {}", arch.name, names.join(" "))
        };
        let plan = plan(
            architectures.iter().map(named).collect(),
            &named(&"x86_64"),
            choices,
        );
        plan.into_iter().map(describe).collect()
    }

    #[test]
    fn by_default_the_host_needs_no_emulator() {
        let expected = ["x86_64: unit abi conformance install network faults"];
        assert_eq!(planned(&["x86_64"], &[]), expected);
    }

    #[test]
    fn foreign_architectures_get_the_suites_that_apply() {
        let expected = [
            "aarch64: unit cpus conformance interop mpi",
            "s390x: unit cpus conformance interop",
        ];
        assert_eq!(planned(&["aarch64", "s390x"], &[]), expected);
        assert!(planned(&["s390x"], &[Choice::One(Suite::Install)]).is_empty());
    }
}
