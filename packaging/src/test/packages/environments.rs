//! The conda package and the wheel, each in a clean environment under an MPI job.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::Suite;
use crate::host::files;
use crate::host::process::Run;
use crate::host::provision::conda;
use crate::host::provision::python;
use crate::host::provision::system;
use crate::package::exchange::Transport;
use crate::test::suite::MPICH_PACKAGES;

const PROGRAM: &str = "tests/tests/mpi/all_to_all.c";

impl Suite<'_> {
    /// Makes one format, and returns its directory.
    fn make(&self, format: &str) -> Result<PathBuf> {
        let out = self.dir.join("environments");
        self.dist(&out)?.args(["--format", format]).read()?;
        Ok(out.join(format))
    }

    /// Compiles the program with `mpicc`, and starts it with the words of `launcher`.
    fn run_mpi_job(&self, mut mpicc: Command, launcher: &[&Path]) -> Result<()> {
        let program = self.dir.join("all_to_all");
        mpicc
            .arg(self.run.workspace.root.join(PROGRAM))
            .arg("-o")
            .arg(&program)
            .run()?;
        for transport in [Transport::SharedMemory, Transport::Tcp] {
            let mut job = self.run.network.command(launcher[0]);
            transport.select(&mut job);
            job.args(&launcher[1..])
                .args(["-hosts", "localhost", "-n", "2"])
                .arg(&program)
                .env("MPIEXEC_TIMEOUT", "300")
                .env("MPIR_CVAR_CH4_NETMOD", "ucx")
                .env("MPIR_CVAR_NOLOCAL", "1");
            transport.run_job(&mut job)?;
        }
        Ok(())
    }
}

/// It takes the place of UCX under conda-forge's MPICH.
pub fn conda_package(suite: &Suite) -> Result<()> {
    let (channel, prefix) = (suite.make("conda")?, suite.dir.join("conda"));
    let ours = format!("{}::ucx", channel.display());
    conda::create(&prefix, &[&ours, "mpich=5"])?;
    let mut mpicc = Command::new(prefix.join("bin/mpicc"));
    mpicc
        .env("MPICH_CC", "cc")
        .env("LD_RUN_PATH", prefix.join("lib"));
    suite.run_mpi_job(mpicc, &[&prefix.join("bin/mpiexec")])
}

/// Its launcher puts the system's MPICH on it.
pub fn wheel(suite: &Suite) -> Result<()> {
    system::ensure_installed(suite.run.workspace, "try the wheel", MPICH_PACKAGES)?;
    let wheel = files::ending_in(&suite.make("wheel")?, ".whl")?.pop();
    let prefix = suite.dir.join("python");
    python::Environment::create(suite.run.workspace, &prefix)?
        .pip("install --no-index")
        .arg(wheel.context("there is no wheel")?)
        .read()?;
    let launcher = [&prefix.join("bin/ucx-rs-run"), Path::new("mpiexec.mpich")];
    suite.run_mpi_job(Command::new("mpicc.mpich"), &launcher)
}
