//! Debian's and conda-forge's unmodified Open MPI, its OpenSHMEM and MPICH, on ucx-rs.
//!
//! Upstream's UCX is installed beside them and would pass too, so each test also shows, from the
//! log of ucx-rs, that this library and the chosen transport carried the payload.

mod job;
mod mpi4py;
mod run;
mod transferbench;

use ucx_tests::{Traffic, netpipe_sizes, short, skip, verified_bytes};

use crate::job::{
    Job, MPICH, MPICH_5, Mpi, OPEN_MPI, OPEN_MPI_5, OPEN_SHMEM, OPEN_SHMEM_5,
    OPEN_SHMEM_5_SHARING_KEYS,
};

fn netpipe(mpi: &Mpi, transport: &str) {
    let Some(job) = Job::new(mpi, transport, mpi.netpipe) else {
        return;
    };
    let (limit, sizes) = if short() {
        ("65536", 28)
    } else {
        ("4194304", 40)
    };
    let finished = job.run(2, mpi.netpipe, &["-i", "-n", "3", "-u", limit]);
    let rows = netpipe_sizes(&finished, sizes);
    let round_trips = 3;
    let payload = 2 * round_trips * rows.iter().sum::<u64>();
    Traffic::assert_carried(transport, payload, &finished.stderr);
}

fn checked_program(mpi: &Mpi, transport: &str, name: &str, ranks: usize) {
    let Some(job) = Job::new(mpi, transport, mpi.compiler) else {
        return;
    };
    let finished = job.run(ranks, job.compile(name), &[]);
    assert_eq!(
        finished.stdout.matches("verified ").count(),
        ranks,
        "{finished}"
    );
    let payload = verified_bytes(&finished.stdout);
    assert!(payload > 0, "{finished}");
    let traffic = Traffic::assert_carried(transport, payload, &finished.stderr);
    assert!(traffic.workers >= ranks, "{finished}");
    assert!(!finished.stderr.contains("never freed"), "{finished}");
}

macro_rules! jobs {
    ($($module:ident: $mpi:ident over $transport:literal,)*) => {$(
        mod $module {
            use super::*;

            #[test]
            fn netpipe_integrity() {
                netpipe(&$mpi, $transport);
            }

            #[test]
            fn all_to_all() {
                checked_program(&$mpi, $transport, "all_to_all", 8);
            }

            #[test]
            fn one_sided() {
                checked_program(&$mpi, $transport, "one_sided", 3);
            }

            #[test]
            fn passive_target() {
                checked_program(&$mpi, $transport, "passive_target", 2);
            }

            #[test]
            fn mpi4py_suite() {
                mpi4py::run(&$mpi, $transport);
            }
        }
    )*};
}

jobs! {
    open_mpi_shared_memory: OPEN_MPI over "posix",
    open_mpi_tcp: OPEN_MPI over "tcp",
    mpich_shared_memory: MPICH over "posix",
    mpich_tcp: MPICH over "tcp",
}

#[test]
fn open_shmem_over_shared_memory() {
    checked_program(&OPEN_SHMEM, "posix", "shmem", 3);
}

#[test]
fn open_shmem_over_tcp() {
    checked_program(&OPEN_SHMEM, "tcp", "shmem", 3);
}

macro_rules! newest {
    ($($test:ident: $mpi:ident runs $program:literal on $ranks:literal,)*) => {$(
        mod $test {
            use super::*;

            #[test]
            fn shared_memory() {
                checked_program(&$mpi, "posix", $program, $ranks);
            }

            #[test]
            fn tcp() {
                if short() {
                    return skip("the short form runs conda-forge's MPIs only over shared memory");
                }
                checked_program(&$mpi, "tcp", $program, $ranks);
            }
        }
    )*};
}

newest! {
    conda_open_mpi_two_sided: OPEN_MPI_5 runs "all_to_all" on 4,
    conda_open_mpi_one_sided: OPEN_MPI_5 runs "one_sided" on 3,
    conda_open_mpi_passive: OPEN_MPI_5 runs "passive_target" on 2,
    conda_open_mpi_dynamic_window: OPEN_MPI_5 runs "dynamic_window" on 2,
    conda_open_shmem: OPEN_SHMEM_5 runs "shmem" on 3,
    conda_open_shmem_sharing_keys: OPEN_SHMEM_5_SHARING_KEYS runs "shmem" on 3,
    conda_mpich_two_sided: MPICH_5 runs "all_to_all" on 4,
    conda_mpich_any_source: MPICH_5 runs "any_source" on 2,
    conda_mpich_one_sided: MPICH_5 runs "one_sided" on 3,
}
