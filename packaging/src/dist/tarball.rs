//! The site package as a tarball.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::site::{self, Stage};
use crate::process::Run;

/// Packs the prefix alone, so that unpacking in `/` leaves the mode of `/opt` as it is.
pub fn pack(stage: &Stage, output: &Path) -> Result<()> {
    Command::new("tar")
        .current_dir(stage.folder.join(Stage::ROOT))
        .args(["--create", "--use-compress-program=gzip -9n", "--sort=name"])
        .args([
            "--owner=0",
            "--group=0",
            "--numeric-owner",
            "--mode=go=rX,a-s",
        ])
        .arg(format!("--mtime=@{}", stage.epoch))
        .arg("--file")
        .arg(output)
        .arg(site::prefix())
        .run()
}
