//! What the `clients` suite takes from Debian's archive and from PyPI, kept under the target directory.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::harness::Variables;
use super::suites::optional;
use crate::host::files;
use crate::host::process::{Run, step};
use crate::host::provision::{self, python};
use crate::host::workspace::Workspace;

/// Debian 13's source of UCX, which has the Java and Go bindings.
const SOURCE: &str = "ucx_1.18.1+ds.orig.tar.xz";
const SOURCE_SHA256: &str = "82e4e8a7ed2055422f2437dac84b38d7eb36947baec8b8bd1159d6b301f9d8e1";

const WHEELS: &str = "ucxx-cu12==0.52.0 distributed-ucxx-cu12==0.52.0 \
    pytest==9.2.0 pytest-asyncio==1.5.0 pytest-rerunfailures==16.7";
/// It asks for PyTorch, which it needs only for tensors.
const NIXL: &str = "nixl-cu12==1.6.0";

/// Returns the variables that say where they are.
pub fn provide(workspace: &Workspace) -> Result<Variables> {
    let mut variables = Variables::new();
    for (name, dir) in [
        ("UCXRS_TEST_UPSTREAM_SOURCE", upstream_source(workspace)),
        ("UCXRS_TEST_PYTHON_CLIENTS", wheels(workspace)),
    ] {
        variables.extend(optional(dir)?.map(|dir| (name, dir.into())));
    }
    Ok(variables)
}

/// Every release's files are in one directory of the archive, so apt can say where that is.
fn upstream_source(workspace: &Workspace) -> Result<PathBuf> {
    let dir = workspace.scratch("upstream-source");
    files::make_once(&dir, SOURCE, || {
        provision::ensure_may_fetch(SOURCE)?;
        step("Fetching", SOURCE);
        let run = |program: &str, arguments: &[&str]| {
            let mut command = Command::new(program);
            command.current_dir(&dir).args(arguments).read()
        };
        let listing = run("apt-get", &["download", "--print-uris", "libucx0"])?;
        let (pool, _) = (listing.split('\'').nth(1))
            .and_then(|address| address.rsplit_once('/'))
            .context("apt does not know libucx0; run `apt-get update`")?;
        let (address, sum) = (
            format!("{pool}/{SOURCE}"),
            format!("SHA256:{SOURCE_SHA256}"),
        );
        let download = ["download-file", &address, SOURCE, &sum];
        run("/usr/lib/apt/apt-helper", &download)?;
        run("tar", &["--strip-components=1", "-xf", SOURCE]).map(drop)
    })?;
    Ok(dir)
}

fn wheels(workspace: &Workspace) -> Result<PathBuf> {
    let dir = workspace.scratch("python-clients");
    let inputs = format!("{WHEELS} {NIXL} in {}", dir.display());
    files::make_once(&dir, &inputs, || {
        provision::ensure_may_fetch(WHEELS)?;
        let python = python::Environment::create(workspace, &dir)?;
        step("Fetching", "ucxx, Dask and nixl from PyPI");
        let install = || python.pip("install --only-binary=:all: --no-compile");
        install().args(WHEELS.split_whitespace()).read()?;
        install().args(["--no-deps", NIXL]).read().map(drop)
    })?;
    Ok(dir)
}
