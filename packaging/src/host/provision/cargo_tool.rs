//! Programs from `cargo install`, kept under the target directory.

use std::path::PathBuf;

use anyhow::Result;

use crate::host::files;
use crate::host::process::{Run, step};
use crate::host::workspace::Workspace;

/// The crates in which such a program spends its time. Cargo ignores those that it does not have.
const BUSY_CRATES: [&str; 4] = ["miniz_oxide", "zlib-rs", "sha2", "keccak"];

/// A crate whose program has the crate's name.
pub struct CargoTool {
    /// The name of the crate.
    pub name: &'static str,
    /// The exact release.
    pub version: &'static str,
}

impl CargoTool {
    /// Returns the path of the program, which is built on first use, without optional features.
    pub fn get(&self, workspace: &Workspace) -> Result<PathBuf> {
        let release = format!("{}@{}", self.name, self.version);
        let tools = workspace.scratch("tools");
        let root = tools.join(self.name);
        files::make_once(&root, &release, || {
            super::ensure_may_fetch(&release)?;
            step("Building", format!("{release} (first use only)"));
            workspace
                .cargo()
                .args(["install", "--quiet", "--locked", &release])
                .arg("--no-default-features")
                // Optimising all of a tool would take longer than it ever runs.
                .args(["--config", "profile.tool.inherits='dev'"])
                .args(["--config", "profile.tool.debug=false"])
                .args(["--config", "profile.tool.debug-assertions=false"])
                .args(["--config", "profile.tool.incremental=false"])
                .args(
                    BUSY_CRATES
                        .map(|name| format!("--config=profile.tool.package.{name}.opt-level=2")),
                )
                .args(["--profile", "tool", "--root"])
                .arg(&root)
                .env("CARGO_TARGET_DIR", tools.join("build"))
                .read()
                .map(drop)
        })?;
        Ok(root.join("bin").join(self.name))
    }
}
