//! Ping-pongs through the distribution's MPI libraries.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::child::{Child, Outcome};
use super::client::{Bench, result};
use super::library::Library;
use super::workload::{Transport, Workload};
use crate::host::provision::system::{self, Package};

const PACKAGES: [Package; 6] = [
    Package::by_family("openmpi-bin", "", "").providing("mpirun.openmpi"),
    Package::by_family("libopenmpi-dev", "", ""),
    Package::by_family("netpipe-openmpi", "", "").providing("NPopenmpi"),
    Package::by_family("mpich", "", "").providing("mpiexec.mpich"),
    Package::by_family("libmpich-dev", "", ""),
    Package::by_family("netpipe-mpich2", "", "").providing("NPmpich2"),
];

/// The programs of one MPI library, under Debian's names.
#[derive(Debug, PartialEq)]
pub struct Mpi {
    pub name: &'static str,
    launcher: &'static str,
    compiler: &'static str,
    netpipe: &'static str,
}

/// Both use UCX between local processes only when they are told to.
pub static MPIS: [Mpi; 2] = [
    Mpi {
        name: "Open MPI",
        launcher: "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none \
            --mca mpi_yield_when_idle 0 \
            --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any",
        compiler: "mpicc.openmpi",
        netpipe: "NPopenmpi",
    },
    Mpi {
        name: "MPICH",
        launcher: "mpiexec.mpich -genv MPIR_CVAR_NOLOCAL 1",
        compiler: "mpicc.mpich",
        netpipe: "NPmpich2",
    },
];

impl Mpi {
    /// Gets what `measure` needs.
    pub fn prepare(&self, bench: &Bench) -> Result<()> {
        system::ensure_installed(bench.toolchain.workspace, "measure through MPI", &PACKAGES)?;
        let compiler = Command::new(self.compiler);
        bench.compile(compiler, "mpi/pingpong.c", &[], self.compiler)?;
        Ok(())
    }

    /// Runs one job, and returns the nanoseconds of half a round trip.
    pub fn measure(
        &self,
        bench: &Bench,
        library: &Library,
        workload: &Workload,
    ) -> Result<Outcome<f64>> {
        let (program, arguments) = self.client(bench, workload);
        let mut command = bench.command(workload.transport);
        command.args(self.launcher.split_whitespace());
        for (rank, cpu) in two_cpus()?.into_iter().enumerate() {
            command.args((rank > 0).then_some(":"));
            command.args(["-n", "1", "taskset", "-c", &cpu.to_string()]);
            // Only the ranks get the library's directory, which may hold other libraries too.
            command.arg("env").arg(library.assignment());
            // NetPIPE does not say what it has loaded, but the dynamic linker does.
            command.args((rank == 0).then_some("LD_DEBUG=files"));
            command.arg(&program).args(&arguments);
        }

        // The end of the job is not awaited: MPICH on upstream's UCX can hang there.
        let mut job = Child::start(&mut command)?;
        let limit = Duration::from_secs(10 + (workload.size.0 >> 23));
        let outcome = job.find(limit, |line| {
            (result(line).map(|[time]| time)).or_else(|| netpipe_time(line))
        });
        if outcome.is_ok() {
            let loaded = job.passed.iter().find_map(|line| {
                let file = line.split_once("calling init: ")?.1;
                (file.contains("/libucp.so") || file.contains("/libucx_rs.so")).then_some(file)
            });
            library.ensure_owns(loaded.with_context(|| format!("{} used no UCX", self.name))?)?;
        }
        Ok(outcome)
    }

    /// NetPIPE, unless the data is to be touched.
    fn client(&self, bench: &Bench, workload: &Workload) -> (PathBuf, Vec<String>) {
        let size = workload.size.0;
        if workload.touch || size == 0 {
            let program = bench.toolchain.scratch("bench").join(self.compiler);
            return (program, vec![workload.argument()]);
        }
        // NetPIPE keeps the best of three trials. Each should take some ten milliseconds.
        let overhead = match workload.transport {
            Transport::Tcp => 64 << 10,
            _ => 4 << 10,
        };
        let trips = ((32 << 20) / (size + overhead)).max(2);
        let arguments = format!("-l {size} -u {size} -p 0 -n {trips} -o /dev/null");
        let arguments = arguments.split(' ').map(str::to_owned).collect();
        (self.netpipe.into(), arguments)
    }
}

fn two_cpus() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let two: Vec<_> = cpus.take(2).collect();
    ensure!(two.len() == 2, "the benchmark needs two CPUs");
    Ok(two)
}

/// The time in a row of NetPIPE's. It comes from the rate, which has more digits.
fn netpipe_time(line: &str) -> Option<f64> {
    let number_before = |unit| {
        let text = line.split_once(unit)?.0;
        text.rsplit(' ').next()?.parse::<f64>().ok()
    };
    let bits_per_second = number_before(" Mbps in")? * f64::from(1 << 20);
    Some(number_before(" bytes")? * 8.0 / bits_per_second * 1e9)
}

#[cfg(test)]
mod tests {
    use super::netpipe_time;

    #[test]
    fn netpipes_megabit_is_binary() {
        let row = "  0:       8 bytes    200 times -->     88.50 Mbps in       0.69 usec";
        assert_eq!(netpipe_time(row).map(f64::round), Some(690.0));
        assert_eq!(netpipe_time("Now starting the main loop"), None);
    }
}
