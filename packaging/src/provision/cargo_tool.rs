//! Programs from crates.io, kept under the target folder.

use std::path::PathBuf;

use anyhow::Result;

use crate::files;
use crate::process::{Run, step};
use crate::workspace::Workspace;

/// A crate whose program has the crate's name.
pub struct CargoTool {
    /// The name of the crate.
    pub name: &'static str,
    /// The exact release.
    pub version: &'static str,
    /// The features to build, in place of the default ones.
    pub features: &'static str,
}

impl CargoTool {
    /// Returns the path of the program, which is built on first use.
    pub fn get(&self, workspace: &Workspace) -> Result<PathBuf> {
        let release = format!("{}@{}", self.name, self.version);
        let tools = workspace.scratch("tools");
        let root = tools.join(self.name);
        files::make_once(&root, &format!("{release} {}", self.features), || {
            super::ensure_may_fetch(&release)?;
            step("Building", format!("{release} (first use only)"));
            workspace
                .cargo()
                .args(["install", "--quiet", "--locked", &release])
                .args(["--no-default-features", "--features", self.features])
                // These tools run for a second or two, so optimising them never pays.
                .args(["--config", "profile.tool.inherits='dev'"])
                .args(["--config", "profile.tool.debug=false"])
                .args(["--config", "profile.tool.debug-assertions=false"])
                .args(["--config", "profile.tool.incremental=false"])
                .args(["--profile", "tool", "--root"])
                .arg(&root)
                .env("CARGO_TARGET_DIR", tools.join("build"))
                .read()
                .map(drop)
        })?;
        Ok(root.join("bin").join(self.name))
    }
}
