//! Python's virtual environments.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::system::{self, Package};
use crate::host::process::Run;
use crate::host::workspace::Workspace;

const PYTHON: &[Package] = &[Package::by_family("python3-venv", "python3", "python3")];

/// A virtual environment. It has its own path built in, so it cannot be moved.
pub struct Environment(PathBuf);

impl Environment {
    /// Makes an empty one at `prefix`.
    pub fn create(workspace: &Workspace, prefix: &Path) -> Result<Self> {
        system::ensure_installed(workspace, "install wheels", PYTHON)?;
        let mut python = Command::new("python3");
        python.args(["-m", "venv"]).arg(prefix).read()?;
        Ok(Self(prefix.to_owned()))
    }

    /// Its `pip`, with the words of `arguments`.
    pub fn pip(&self, arguments: &str) -> Command {
        let mut pip = Command::new(self.0.join("bin/pip"));
        pip.args(arguments.split_whitespace());
        pip
    }
}
