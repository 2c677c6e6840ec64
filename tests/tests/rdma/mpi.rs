//! Debian's unmodified MPI libraries, with verbs as their only transport.

use std::process::Command;

use ucx_tests::{Traffic, has_program, prefix, short, skip};

use crate::guest::{Guest, MTU, packets};

const MPICH: &str = "mpiexec.mpich -n 2 NPmpich2";
const OPEN_MPI: &str = "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none \
    --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self -n 2 NPopenmpi";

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
        .envs([
            ("UCX_TLS", transport),
            ("UCX_NET_DEVICES", "rxe0:1"),
            ("UCX_LOG_LEVEL", "info"),
        ]);
    let finished = guest.run(&command, 600).success();

    // A row reads: `  7:      49 bytes      1 times -->  Integrity check passed`.
    let output = format!("{}{}", finished.stdout, finished.stderr);
    let size = |row: &str| {
        row.split(" bytes")
            .next()?
            .rsplit(' ')
            .next()?
            .parse::<u64>()
            .ok()
    };
    let rows = output
        .lines()
        .filter(|line| line.ends_with("Integrity check passed"));
    let rows: Vec<_> = rows.filter_map(size).collect();
    assert!(
        !rows.is_empty() && !output.contains("check failed"),
        "{finished}"
    );
    let payload = 2 * rows.iter().sum::<u64>();
    Traffic::assert_carried(transport, payload, &finished.stderr);
    assert!(packets(&finished, "rxe0") * MTU >= payload, "{finished}");
    // NetPIPE stops at the first size that takes a second.
    if rows.len() < sizes {
        skip(&format!(
            "the guest is so slow that NetPIPE checked only {} of {sizes} sizes",
            rows.len()
        ));
    }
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
