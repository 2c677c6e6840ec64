//! conda-forge's UCC, alone and under Open MPI.

use std::process::Command;

use ucx_tests::{Run, directory_or_skip, repository, verified_bytes};

use crate::host::{Host, over_each_transport};

/// Open MPI's own messages avoid UCX, so all that the library carries is UCC's.
const ONLY_UCC_USES_UCX: &str = "--mca pml ob1 --mca osc sm \
    --mca coll_ucc_enable 1 --mca coll_ucc_priority 100 -x UCC_TLS=ucp,self";

/// The plug-in needs `libm` and leaves it to `libucs` to load. Without it UCC says nothing.
#[test]
fn its_ucp_layer_loads_without_an_mpi() {
    let Some((conda, host)) = directory_or_skip("UCXRS_TEST_OPENMPI5").zip(Host::new("posix"))
    else {
        return;
    };
    let settings = host.command(conda.join("bin/ucc_info")).arg("-c").run();
    settings.success().assert_printed("UCC_TL_UCP_");
}

fn collectives(host: &Host) {
    let Some(conda) = directory_or_skip("UCXRS_TEST_OPENMPI5") else {
        return;
    };
    let program = host.directory().join("collectives");
    Command::new(conda.join("bin/mpicc"))
        .env("OMPI_CC", "cc")
        .args(["-std=gnu11", "-O2", "-Wall", "-Wextra", "-Werror"])
        .args(["-Xlinker", "-rpath", "-Xlinker"])
        .arg(conda.join("lib"))
        .arg(repository().join("tests/tests/clients/collectives.c"))
        .arg("-o")
        .arg(&program)
        .run()
        .success();
    let finished = host
        .command(conda.join("bin/mpirun"))
        .args("--allow-run-as-root --oversubscribe --bind-to none -n 3".split(' '))
        .args(ONLY_UCC_USES_UCX.split_whitespace())
        .arg(program)
        .run()
        .success();
    let ranks = finished.stdout.matches("verified ").count();
    assert_eq!(ranks, 3, "{finished}");
    host.assert_carried(verified_bytes(&finished.stdout), &finished.stderr);
}

over_each_transport!(collectives);
