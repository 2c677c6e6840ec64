//! `ucx_transferbench` finds its ranks through each launcher.

use crate::job::{Job, MPICH, Mpi, OPEN_MPI};

fn three_ranks_make_a_ring(mpi: &Mpi) {
    let Some(job) = Job::new(mpi, "shm", mpi.compiler) else {
        return;
    };
    // With an interface named, the address of rank 0 comes through the launcher.
    let arguments =
        "rings 64K --num-cpu-devices 1 --num-gpu-devices 0 --show-details --tb-master-iface lo";
    let finished = job.run(
        3,
        "ucx_transferbench",
        &Vec::from_iter(arguments.split(' ')),
    );
    for transfer in [
        "R0C0 -> R0U0:1 -> R1C0",
        "R1C0 -> R1U0:1 -> R2C0",
        "R2C0 -> R2U0:1 -> R0C0",
    ] {
        assert_eq!(finished.stdout.matches(transfer).count(), 1, "{finished}");
    }
}

#[test]
fn under_open_mpi() {
    three_ranks_make_a_ring(&OPEN_MPI);
}

#[test]
fn under_mpich() {
    three_ranks_make_a_ring(&MPICH);
}
