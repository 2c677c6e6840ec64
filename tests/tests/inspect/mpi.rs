//! A job of each MPI that hangs on a wrong tag.

use std::path::PathBuf;
use std::process::Command;

use ucx_tests::{Run, can_run, directory_or_skip, prefix, repository};

use crate::job::{namespace, top_says};

const OPEN_MPI: &str = "--allow-run-as-root --oversubscribe --bind-to none";

fn is_diagnosed([compiler, launcher]: [PathBuf; 2], options: &str, libraries: Option<PathBuf>) {
    let (Some(namespace), directory) = (namespace(), tempfile::tempdir().unwrap()) else {
        return;
    };
    let program = directory.path().join("wrong_tag");
    Command::new(compiler)
        .envs([("OMPI_CC", "cc"), ("MPICH_CC", "cc")])
        .envs(libraries.map(|it| ("LD_RUN_PATH", it)))
        .arg(repository().join("tests/tests/inspect/wrong_tag.c"))
        .arg("-o")
        .arg(&program)
        .run()
        .success();
    let job = namespace
        .command(prefix().join("bin/ucx-rs-run"))
        .arg(launcher)
        .args(options.split_whitespace())
        .args(["-n", "2"])
        .arg(program)
        .env("TMPDIR", directory.path())
        .start();
    let pids = [0, 1].map(|rank| {
        job.await_printed(&format!("rank {rank} is "))
            .parse()
            .unwrap()
    });
    let findings = [
        "s for tag 2 from rank 0; tag 1 from rank 0 (8 B) and tag 3 from rank 0 (1 MiB) lie unmatched",
        "there is a cycle: rank 0 waits for rank 1, which waits for rank 0",
        "s for rank 1 to receive tag 3 (1 MiB)",
    ];
    top_says(&pids, "--why", &findings);
    let kinds = ["receive", "eager", "rts"].map(|kind| format!("\"kind\":\"{kind}\""));
    top_says(
        &pids[1..],
        "--once --json",
        &kinds.each_ref().map(|it| &**it),
    );
    // This lets the launcher end its ranks.
    job.finish_within(0);
}

fn from_conda(variable: &str, options: &str) {
    if let Some(conda) = directory_or_skip(variable) {
        let programs = ["mpicc", "mpiexec"].map(|it| conda.join("bin").join(it));
        is_diagnosed(programs, options, Some(conda.join("lib")));
    }
}

#[test]
fn open_mpi() {
    if can_run("mpicc.openmpi") {
        is_diagnosed(
            ["mpicc.openmpi", "mpirun.openmpi"].map(Into::into),
            OPEN_MPI,
            None,
        );
    }
}

#[test]
fn mpich() {
    if can_run("mpicc.mpich") {
        is_diagnosed(["mpicc.mpich", "mpiexec.mpich"].map(Into::into), "", None);
    }
}

#[test]
fn conda_open_mpi() {
    from_conda("UCXRS_TEST_OPENMPI5", OPEN_MPI);
}

#[test]
fn conda_mpich() {
    from_conda("UCXRS_TEST_MPICH5", "-genv MPIR_CVAR_NOLOCAL 1");
}
