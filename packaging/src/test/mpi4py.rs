//! mpi4py and its test suite, from PyPI, kept under the target directory.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::host::files;
use crate::host::process::{Run, step};
use crate::host::provision::{self, python};
use crate::host::workspace::Workspace;

/// Names the directory that [`install`] makes, for the tests.
pub const DIR_VARIABLE: &str = "UCXRS_TEST_MPI4PY";

const VERSION: &str = "4.1.2";

/// Returns a directory with a virtual environment in `python`, and the source release in `source`.
pub fn install(workspace: &Workspace) -> Result<PathBuf> {
    let dir = workspace.scratch("mpi4py");
    let release = format!("mpi4py=={VERSION}");
    // An environment has its own path built in, so a moved one is made again.
    let inputs = format!("{release} in {}", dir.display());
    files::make_once(&dir, &inputs, || {
        provision::ensure_may_fetch(&release)?;
        let python = python::Environment::create(workspace, &dir.join("python"))?;
        step("Fetching", format!("{release} from PyPI"));
        // The wheel serves both MPI libraries, and only the source release has the tests.
        for arguments in [
            format!("install --only-binary=:all: {release} numpy"),
            format!("download --no-deps --no-binary=mpi4py {release}"),
        ] {
            python.pip(&arguments).current_dir(&dir).read()?;
        }
        Command::new("tar")
            .args(["--strip-components=1", "--one-top-level=source", "-xf"])
            .arg(format!("mpi4py-{VERSION}.tar.gz"))
            .current_dir(&dir)
            .run()
    })?;
    Ok(dir)
}
