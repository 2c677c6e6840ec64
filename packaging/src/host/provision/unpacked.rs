//! Debian's packages, unpacked into a directory and not installed.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::system;
use crate::host::files;
use crate::host::process::{Run, step};
use crate::host::workspace::Workspace;

/// A directory under the target directory, into which `package` is [unpacked](unpack) on first use.
pub fn unpacked(workspace: &Workspace, package: &str) -> Result<PathBuf> {
    let dir = workspace.scratch(package);
    files::make_once(&dir, package, || {
        super::ensure_may_fetch(package)?;
        step("Fetching", package);
        unpack(&dir, package, || Ok(Vec::new()))
    })?;
    Ok(dir)
}

/// Unpacks `package` with whatever it needs and this machine lacks, and those that `alone` names
/// without what they need.
pub fn unpack(dir: &Path, package: &str, alone: impl Fn() -> Result<Vec<String>>) -> Result<()> {
    let archives = tempfile::tempdir()?;
    files::create_dir(&archives.path().join("partial"))?;
    let apt_get = |verb| {
        let mut command = Command::new("apt-get");
        let cache = format!("-oDir::Cache::archives={}", archives.path().display());
        command.current_dir(&archives).args([verb, &*cache]);
        command.args(["--quiet", "--yes", "-oDebug::NoLocking=true"]);
        command
    };
    let download = || {
        for name in alone()? {
            apt_get("download").arg(name).read()?;
        }
        let flags = ["--download-only", "--reinstall", "--no-install-recommends"];
        apt_get("install").args(flags).arg(package).read()
    };
    // In the middle of an installation, apt would find the system's dependencies unmet.
    let turn = system::await_turn();
    // The lists may be missing, or name a package that has been replaced.
    download().or_else(|_| {
        apt_get("update").succeeds();
        download()
    })?;
    drop(turn);
    for file in files::ending_in(archives.path(), ".deb")? {
        let mut extract = Command::new("dpkg-deb");
        extract.arg("--extract").arg(&file).arg(dir).run()?;
    }
    Ok(())
}
