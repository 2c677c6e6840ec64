//! Debian's unmodified MPI libraries, with verbs as their only transport.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use ucx_tests::{
    Run, Traffic, c_compiler, has_program, netpipe_sizes, prefix, repository, scratch, short, skip,
};

use crate::guest::{Guest, MTU, packets};

const MPICH: &str = "mpiexec.mpich -n 2 NPmpich2";
const OPEN_MPI: &str = "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none \
    --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self -n 2 NPopenmpi";

static STOPWATCH: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = scratch("bin").join("stopwatch.so");
    c_compiler()
        .args(["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"])
        .arg(repository().join("tests/guest/stopwatch.c"))
        .args(["-ldl", "-o"])
        .arg(&library)
        .run_within(300)
        .success();
    library
});

fn netpipe(job: &str, transport: &str) {
    let words: Vec<_> = job.split_whitespace().collect();
    if let Some(missing) = [words[0], words[words.len() - 1]]
        .iter()
        .find(|name| !has_program(name))
    {
        return skip(&format!("{missing} is not installed"));
    }
    let Some(guest) = Guest::get() else { return };
    let (limit, sizes) = if short() {
        ("262144", 32)
    } else {
        ("4194304", 40)
    };
    let mut command = Command::new(words[0]);
    command
        .args(&words[1..])
        .args(["-i", "-n", "1", "-u", limit, "-o", "/run/np.out"])
        .env("LD_LIBRARY_PATH", prefix().join("lib"))
        .env("LD_PRELOAD", &*STOPWATCH)
        .envs([
            ("UCX_TLS", transport),
            ("UCX_NET_DEVICES", "rxe0:1"),
            ("UCX_LOG_LEVEL", "info"),
        ]);
    let finished = guest.run(&command, 600).success();
    let rows = netpipe_sizes(&finished, sizes);
    let payload = 2 * rows.iter().sum::<u64>();
    Traffic::assert_carried(transport, payload, &finished.stderr);
    assert!(packets(&finished, "rxe0") * MTU >= payload, "{finished}");
}

#[test]
fn netpipe_under_mpich_over_rc() {
    netpipe(MPICH, "rc_verbs");
}

#[test]
fn slow_netpipe_under_mpich_over_ud() {
    netpipe(MPICH, "ud_verbs");
}

#[test]
fn slow_netpipe_under_open_mpi_over_rc() {
    netpipe(OPEN_MPI, "rc_verbs");
}
