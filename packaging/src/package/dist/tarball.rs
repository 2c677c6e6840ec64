//! Tarballs that depend on nothing but the files' names and contents.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::host::process::Run;

/// Packs `member` of `folder`, without the folders above it, and gives everything the time `epoch`.
pub fn pack(folder: &Path, member: &Path, epoch: u32, output: &Path) -> Result<()> {
    Command::new("tar")
        .current_dir(folder)
        .args(["--create", "--use-compress-program=gzip -n", "--sort=name"])
        .args(["--owner=0", "--group=0", "--numeric-owner"])
        .args(["--mode=go=rX,a-s", &format!("--mtime=@{epoch}"), "--file"])
        .args([output, member])
        .run()
}
