//! A process: what `/proc` says of it, and what it has reported.

use std::collections::HashMap;
use std::fs;

use serde::{Deserialize, Serialize};
use ucx_inspect::{Activity, Peer, Queue, Report, Worker};

use crate::text::sum;

/// The variables in which launchers give the rank, the most specific first.
const RANKS: [&str; 4] = [
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "SLURM_PROCID",
];

/// One process at one time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Process {
    /// Its host's name.
    pub host: String,
    /// Its id there, as `ucx_top` saw it.
    pub pid: u32,
    /// Its program's name.
    pub program: String,
    /// Its rank in `MPI_COMM_WORLD`.
    pub rank: Option<u32>,
    /// What its launcher calls its job.
    pub job: Option<String>,
    /// Whether it has loaded MPICH, or an MPI that derives from it.
    pub uses_mpich: bool,
    /// When it was asked, in seconds since 1970.
    pub time: f64,
    /// Why there is no report. It completes a sentence about the process.
    pub trouble: Option<String>,
    /// Its report, which is otherwise empty.
    pub report: Report,
}

fn text_of(pid: u32, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into()
}

/// A field of `/proc/PID/status`.
pub(crate) fn status(pid: u32, field: &str) -> Option<String> {
    let status = text_of(pid, "status");
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.map(|it| it.trim().to_owned())
}

/// Hydra names no job, but its proxies on all hosts are given the address of one `mpiexec`.
fn hydra_job(pid: u32) -> Option<String> {
    let ancestors = std::iter::successors(Some(pid), |&pid| status(pid, "PPid")?.parse().ok());
    ancestors.skip(1).take(8).find_map(|pid| {
        let words = text_of(pid, "cmdline");
        let mut rest = words
            .split('\0')
            .skip_while(|&word| word != "--control-port");
        rest.nth(1).map(str::to_owned)
    })
}

impl Process {
    /// The facts that do not change.
    pub(crate) fn of(pid: u32) -> Self {
        let (environment, maps) = (text_of(pid, "environ"), text_of(pid, "maps"));
        let pairs = environment.split('\0').filter_map(|it| it.split_once('='));
        let variables: HashMap<_, _> = pairs.collect();
        let get = |name| variables.get(name).map(|&value| value.to_owned());
        let slurm_step = || {
            Some(format!(
                "{}.{}",
                get("SLURM_JOB_ID")?,
                get("SLURM_STEP_ID")?
            ))
        };
        Self {
            host: ucx_ucs::process::host_name(),
            pid,
            program: text_of(pid, "comm").trim_end().to_owned(),
            rank: RANKS.into_iter().find_map(|name| get(name)?.parse().ok()),
            job: get("PMIX_NAMESPACE")
                .or_else(|| hydra_job(pid))
                .or_else(slurm_step),
            uses_mpich: ["/libmpich", "/libmpi.so.12"]
                .iter()
                .any(|name| maps.contains(name)),
            ..Self::default()
        }
    }

    /// Each peer of each worker.
    pub(crate) fn peers(&self) -> impl Iterator<Item = &Peer> {
        self.report.workers.iter().flat_map(|worker| &worker.peers)
    }

    /// What it does with the worker that it attends to most, and the time since its last poll.
    pub(crate) fn activity(&self) -> Option<(Activity, f64)> {
        let workers = &self.report.workers;
        let idle = workers.iter().map(|it| it.idle_seconds).reduce(f64::min);
        workers.iter().map(|it| it.activity).min().zip(idle)
    }

    /// The bytes that it has sent and received, and the operations that it has started.
    pub(crate) fn totals(&self) -> [u64; 3] {
        let transports = || self.report.workers.iter().flat_map(|it| &it.transports);
        [
            sum(transports().map(|it| it.sent_bytes)),
            sum(transports().map(|it| it.received_bytes)),
            sum(self.peers().flat_map(|it| &it.sent).map(|it| it.messages())),
        ]
    }

    pub(crate) fn count(&self, queue: impl Fn(&Worker) -> &Queue) -> u64 {
        sum(self.report.workers.iter().map(|it| queue(it).count as u64))
    }
}
