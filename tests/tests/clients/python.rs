//! The wheels of ucxx, of Dask's transport over it, and of nixl. Each brings a UCX of its own.

use std::path::Path;
use std::process::Command;

use ucx_tests::{Finished, Run, directory_or_skip, repository, short, skip, verified_bytes};

use crate::host::{Host, over_each_transport};

fn python(host: &Host) -> Option<Command> {
    let environment = directory_or_skip("UCXRS_TEST_PYTHON_CLIENTS")?;
    let mut command = host.command(environment.join("bin/python"));
    // Dask's tests start its commands by name.
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = [environment.join("bin")]
        .into_iter()
        .chain(std::env::split_paths(&path));
    command.env("PATH", std::env::join_paths(path).unwrap());
    Some(command)
}

fn script(host: &Host, name: &str) -> Option<Finished> {
    let file = repository().join("tests/tests/clients").join(name);
    Some(python(host)?.arg(file).run().success())
}

fn checked_script(host: &Host, name: &str) {
    if let Some(finished) = script(host, name) {
        let payload = verified_bytes(&finished.stdout);
        assert!(payload > 0, "{finished}");
        host.assert_carried(payload, &finished.stderr);
    }
}

fn nixl(host: &Host) {
    checked_script(host, "nixl_transfers.py");
}

fn dask(host: &Host) {
    checked_script(host, "dask_cluster.py");
}

over_each_transport!(nixl, dask);

#[test]
fn ucxx_reads_back_its_settings() {
    if let Some(finished) = Host::new("posix").and_then(|host| script(&host, "ucxx_settings.py")) {
        finished.assert_printed("settings agree");
    }
}

/// Those that need a GPU skip themselves, but for one whose scheduler wants a pool of its memory.
#[test]
fn the_tests_of_distributed_ucxx() {
    if short() {
        return skip("the short form leaves out the tests of distributed-ucxx");
    }
    let Some(host) = Host::new("posix") else {
        return;
    };
    let Some(mut command) = python(&host) else {
        return;
    };
    let locate = "import distributed_ucxx; print(distributed_ucxx.__path__[0])";
    let package = python(&host).unwrap().args(["-c", locate]).run().success();
    let finished = command
        .args("-m pytest -q -p no:cacheprovider -o asyncio_mode=auto".split(' '))
        .args(["-k", "not test_ucx_config_w_env_var"])
        .arg(Path::new(package.stdout.trim()).join("tests"))
        .run()
        .success();
    finished.assert_printed(" passed");
}
