//! What each suite does on one architecture.

use std::cell::OnceCell;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::harness::{self, Launcher, Program, Reports, Variables};
use super::suite::Suite;
use super::tally::Tally;
use super::{Run, clients, foreign_mpi, gpu, mpi4py, packages, rdma};
use crate::host::matrix::{Arch, Cpu};
use crate::host::process::step;
use crate::host::provision::{self, conda, system, upstream};
use crate::host::toolchain::{Runner, Toolchain};
use crate::package::exchange::{Client, Transport};
use crate::package::install;

/// The crates whose tests are built for the architecture under test. The other two drive tests
/// from outside, so they are always built for this machine.
pub const LIBRARY_CRATES: [&str; 3] = ["--workspace", "--exclude=xtask", "--exclude=ucx-tests"];

/// Those with code for one architecture, or with system calls of their own. The rest differ only by
/// byte order and page size, which two architectures cover.
const NEAREST_THE_CPU: &[&str] = &[
    "--package=ucx-arch",
    "--package=ucx-ucm",
    "--package=ucx-ucs",
    "--package=ucx-uct",
];

/// The conformance tests that the short form leaves out under emulation, where each case costs a
/// fresh translation of the library. Every case still runs over shared memory, whose code differs
/// most between architectures. TCP keeps the topics that use more of it than its stream of bytes.
const REPEATS: &str = "::loopback ::posix ::tcp6 _eager _rendezvous \
    active_messages::tcp backlog::tcp callback_kinds::tcp callbacks::tcp cancel::tcp \
    datatypes::tcp information::tcp legacy::tcp load::tcp matching::tcp memory::tcp probe::tcp \
    protection::tcp requests::tcp scatter_lists::tcp stream_endpoints::tcp streams::tcp \
    threads::tcp truncation::tcp";

/// What tests take from conda-forge: the variable that tells them where it is, the name of the
/// environment, its packages, and the path in it.
type FromConda = (&'static str, &'static str, &'static str, &'static str);

/// It brings UCC.
const OPEN_MPI_5: FromConda = (
    "UCXRS_TEST_OPENMPI5",
    "openmpi5",
    "openmpi=5.0.11 ucx=1.22.0",
    "",
);
const MPICH_5: FromConda = ("UCXRS_TEST_MPICH5", "mpich5", "mpich=5.0.2 ucx=1.22.0", "");

/// Debian's Lmod and Environment Modules exclude each other.
const LMOD: &[FromConda] = &[("UCXRS_TEST_LMOD", "lmod", "lmod", "lmod/lmod/init/bash")];

/// They build the kernels of `ucx_transferbench`. NVRTC 13 has dropped the GPUs before compute
/// capability 7.5.
const KERNEL_COMPILERS: &[FromConda] = &[
    ("UCXRS_TEST_NVRTC", "nvrtc-12", "cuda-nvrtc=12", "lib"),
    ("UCXRS_TEST_HIPRTC", "hip-6", "hip-runtime-amd=6", "lib"),
];

/// One architecture under test.
pub struct Target<'a> {
    run: &'a Run<'a>,
    toolchain: Toolchain<'a>,
    library_tests: OnceCell<Vec<Program>>,
}

impl<'a> Target<'a> {
    /// Gets the compilers for `arch`.
    pub fn new(run: &'a Run<'a>, arch: &Arch) -> Result<Self> {
        Ok(Self {
            run,
            toolchain: Toolchain::new(run.workspace, arch.clone())?,
            library_tests: OnceCell::new(),
        })
    }

    /// Runs a suite on an emulated `cpu`, or on the real one.
    pub fn run(&self, suite: Suite, cpu: Option<&Cpu>) -> Result<Tally> {
        match (suite, cpu) {
            (Suite::Unit, _) => self.unit(cpu),
            (Suite::Cpus, _) => {
                let programs = self.library_tests()?.iter();
                self.run_inside(
                    programs.filter(|program| program.dir.ends_with("arch")),
                    cpu,
                )
            }
            (Suite::Interop, _) => self.interop(),
            (Suite::Packages, _) => packages::run(self.run, &self.toolchain),
            (Suite::Mpi, Some(cpu)) => {
                foreign_mpi::run(&self.toolchain, cpu, &self.prefix()?, &self.run.network)
            }
            _ => self.drive_from_outside(suite, cpu),
        }
    }

    fn profile(&self) -> &str {
        &self.run.options.profile
    }

    fn prefix(&self) -> Result<PathBuf> {
        install::scratch_prefix(&self.toolchain, self.profile())
    }

    fn library_tests(&self) -> Result<&[Program]> {
        if let Some(programs) = self.library_tests.get() {
            return Ok(programs);
        }
        let toolchain = &self.toolchain;
        let is_whole = toolchain.is_native || toolchain.arch.every_crate || !self.run.options.short;
        let crates = match (is_whole, toolchain.is_native) {
            (true, true) => LIBRARY_CRATES.to_vec(),
            (true, false) => [&LIBRARY_CRATES[..], &["--exclude=ucx-top"]].concat(),
            (false, _) => NEAREST_THE_CPU.to_vec(),
        };
        let programs = harness::build(toolchain, self.profile(), &crates)?;
        Ok(self.library_tests.get_or_init(|| programs))
    }

    fn runner(&self, cpu: Option<&Cpu>) -> Result<Runner> {
        cpu.map_or(Ok(Runner::default()), |cpu| self.toolchain.emulator(cpu))
    }

    fn launcher<'r>(&'r self, runner: &'r Runner, cpu: Option<&Cpu>) -> Result<Launcher<'r>> {
        let mut variables = self.run.variables(cpu);
        variables.push(("UCXRS_TEST_CC", self.toolchain.cc_words.join(" ").into()));
        if cpu.is_some() {
            variables.push((
                "UCXRS_TEST_RUNNER",
                self.runner(cpu)?.words.join(" ").into(),
            ));
        }
        Ok(Launcher {
            workspace: self.run.workspace,
            network: &self.run.network,
            runner,
            variables,
            left_out: "",
        })
    }

    /// Runs tests that were themselves built for the architecture.
    fn run_inside<'p>(
        &self,
        programs: impl IntoIterator<Item = &'p Program>,
        cpu: Option<&Cpu>,
    ) -> Result<Tally> {
        self.launcher(&self.runner(cpu)?, cpu)?.run(programs)
    }

    fn unit(&self, cpu: Option<&Cpu>) -> Result<Tally> {
        let mut tally = self.run_inside(self.library_tests()?, cpu)?;
        if self.toolchain.is_native {
            let mut programs = harness::build(&self.toolchain, "dev", &["--package=xtask"])?;
            let generic_backend = ["--package=ucx-arch", "--features=generic"];
            programs.extend(harness::build(
                &self.toolchain,
                self.profile(),
                &generic_backend,
            )?);
            let support = self.outside_tests()?.into_iter();
            programs.extend(support.filter(|program| !program.is_integration));
            tally += self.run_inside(&programs, None)?;
            tally += self.examples_in_documentation()?;
        }
        Ok(tally)
    }

    fn examples_in_documentation(&self) -> Result<Tally> {
        let skips = harness::skips_file(self.run.workspace)?;
        let mut cargo = self.toolchain.cargo("test", self.profile());
        cargo
            .args(["--doc", "--offline", "--no-fail-fast"])
            .args(LIBRARY_CRATES)
            .env(harness::SKIPS_VARIABLE, skips.path());
        let mut isolated = self.run.network.enclose(&cargo);
        harness::count(
            "documentation examples",
            &mut isolated,
            skips.path(),
            Reports::Several,
        )
    }

    /// The tests of the crate `ucx-tests`, which reach the library through C programs.
    fn outside_tests(&self) -> Result<Vec<Program>> {
        let programs = harness::build(&self.run.host, "dev", &["--package=ucx-tests"])?;
        let is_stray =
            |test: &&Program| test.is_integration && Suite::of_target(&test.name).is_none();
        if let Some(stray) = programs.iter().find(is_stray) {
            bail!(
                "tests/tests/{} is in no suite; start its name with a suite's",
                stray.name
            );
        }
        Ok(programs)
    }

    fn drive_from_outside(&self, suite: Suite, cpu: Option<&Cpu>) -> Result<Tally> {
        let mut programs = self.outside_tests()?;
        programs.retain(|test| test.is_integration && Suite::of_target(&test.name) == Some(suite));
        ensure!(
            !programs.is_empty(),
            "tests/tests has no tests for the suite {suite}"
        );
        let directly = Runner::default();
        let mut launcher = self.launcher(&directly, cpu)?;
        launcher
            .variables
            .push(("UCXRS_TEST_PREFIX", self.prefix()?.into()));
        launcher.variables.extend(self.provide_for(suite)?);
        launcher.left_out = match suite {
            _ if !self.run.options.short => "",
            Suite::Conformance if cpu.is_some() => REPEATS,
            Suite::Rdma | Suite::Fabric => "slow_",
            Suite::Gpu => "rtc_compiles_every_variant",
            _ => "",
        };
        launcher.run(&programs)
    }

    /// Gets what a suite compares with or calls, and returns the variables that say where it is.
    fn provide_for(&self, suite: Suite) -> Result<Variables> {
        let workspace = self.run.workspace;
        for group in suite.packages() {
            optional(system::ensure_installed(
                workspace,
                &format!("test {suite}"),
                group,
            ))?;
        }
        let mut variables = Variables::new();
        match suite {
            Suite::Clients => {
                variables = clients::provide(workspace)?;
                variables.extend(self.conda_variables(&[OPEN_MPI_5]));
            }
            Suite::Gpu => {
                variables = gpu::provide(&self.toolchain, self.run.options)?;
                if !self.run.options.short {
                    variables.extend(self.conda_variables(KERNEL_COMPILERS));
                }
            }
            Suite::Inspect => {
                variables = self.conda_variables(&[OPEN_MPI_5, MPICH_5]);
                // Installed, it would start its server.
                let dir = optional(provision::unpacked(workspace, "prometheus"))?;
                variables
                    .extend(dir.map(|dir| ("UCXRS_TEST_PROMETHEUS", dir.join("usr/bin").into())));
            }
            Suite::Install => variables = self.conda_variables(LMOD),
            Suite::Mpi => {
                let dir = optional(mpi4py::install(workspace))?;
                variables.extend(dir.map(|dir| (mpi4py::DIR_VARIABLE, dir.into())));
                variables.extend(self.conda_variables(&[OPEN_MPI_5, MPICH_5]));
            }
            Suite::Rdma => {
                variables = rdma::provide(&self.toolchain, self.profile())?;
                if !variables.is_empty() {
                    variables.extend(gpu::modules(&self.toolchain, self.profile())?);
                }
            }
            Suite::Fabric => {
                variables = gpu::modules(&self.toolchain, self.profile())?;
                variables.push((
                    "UCXRS_TEST_PREFIX",
                    rdma::tree(&self.toolchain, self.profile())?.into(),
                ));
            }
            _ => {}
        }
        if matches!(
            suite,
            Suite::Abi | Suite::Faults | Suite::Clients | Suite::Inspect
        ) {
            let found = optional(upstream::locate(workspace))?;
            variables.extend(found.map(|it| (upstream::PREFIX_VARIABLE, it.prefix.into())));
        }
        Ok(variables)
    }

    /// The tests of one that cannot be had are skipped, even in CI.
    fn conda_variables(&self, wanted: &[FromConda]) -> Variables {
        let found = wanted.iter().filter_map(|&(variable, name, specs, path)| {
            let specs = Vec::from_iter(specs.split(' '));
            let made = conda::environment(self.run.workspace, name, &specs);
            let mut prefix = made
                .inspect_err(|why| step("Note", format!("{why:#}")))
                .ok()?;
            prefix.extend(Path::new(path));
            Some((variable, prefix.into()))
        });
        found.collect()
    }

    fn interop(&self) -> Result<Tally> {
        let dir = tempfile::tempdir()?;
        let [foreign, native] = [&self.toolchain, &self.run.host].map(|toolchain| {
            let prefix = install::scratch_prefix(toolchain, self.profile())?;
            Client::build(toolchain, &prefix, &dir.path().join(&toolchain.arch.name))
        });
        let outcome = native?.exchange(&foreign?, Transport::Tcp, &self.run.network);
        let name = format!("tagged_messages_over_tcp_with_{}", self.run.host.arch.name);
        Ok(Tally::of_check(&name, outcome))
    }
}

impl Run<'_> {
    /// The variables that every test gets.
    pub fn variables(&self, cpu: Option<&Cpu>) -> Variables {
        let short = self.options.short.then(|| ("UCXRS_TEST_SHORT", "1".into()));
        let features = cpu.map(|cpu| ("UCXRS_TEST_CPU_FEATURES", cpu.features.join(" ").into()));
        let few_cases =
            (self.options.short && cpu.is_some()).then(|| ("PROPTEST_CASES", "32".into()));
        [short, features, few_cases].into_iter().flatten().collect()
    }
}

/// Lets a run go on without something that cannot be had here, in which case the tests that need
/// it are skipped. In CI that would hide lost coverage, so there it is an error.
pub fn optional<T>(attempt: Result<T>) -> Result<Option<T>> {
    match attempt {
        Err(reason) if !env::var("CI").is_ok_and(|value| value == "true") => {
            step("Note", format!("{reason:#}"));
            Ok(None)
        }
        _ => attempt.map(Some),
    }
}
