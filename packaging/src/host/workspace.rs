//! Where the sources are and where build products go.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::host::process::Run;

/// The version of ucx-rs, which every crate shares.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The checkout that this command works on.
pub struct Workspace {
    /// The directory of the top `Cargo.toml`.
    pub root: PathBuf,
    /// Cargo's target directory, wherever the environment or Cargo's settings put it.
    pub target_dir: PathBuf,
    /// Whether system packages may be installed without asking.
    pub assume_yes: bool,
}

impl Workspace {
    /// Asks Cargo about the workspace around the current directory.
    pub fn locate(assume_yes: bool) -> Result<Self> {
        #[derive(Deserialize)]
        struct Metadata {
            workspace_root: PathBuf,
            target_directory: PathBuf,
        }

        let json = cargo()
            .args(["metadata", "--no-deps", "--format-version=1"])
            .read()?;
        let metadata: Metadata =
            serde_json::from_str(&json).context("cannot understand `cargo metadata`")?;
        Ok(Self {
            root: metadata.workspace_root,
            target_dir: std::path::absolute(metadata.target_directory)?,
            assume_yes,
        })
    }

    /// A place under the target directory for this command's own products. It may not exist yet.
    pub fn scratch(&self, name: impl AsRef<Path>) -> PathBuf {
        self.target_dir.join("xtask").join(name)
    }

    /// The Cargo that started this command, set to work on this workspace.
    pub fn cargo(&self) -> Command {
        let mut command = cargo();
        command
            .current_dir(&self.root)
            .env("CARGO_TARGET_DIR", &self.target_dir);
        command
    }
}

fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

/// The Rust compiler that Cargo uses.
pub fn rustc() -> Command {
    Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()))
}
