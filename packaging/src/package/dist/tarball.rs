//! Tarballs that depend on nothing but the files' names and contents.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::host::process::Run;

/// Packs `member` of `dir`, without the directories above it, and gives everything the time
/// `epoch`.
pub fn pack(dir: &Path, member: &Path, epoch: u32, output: &Path) -> Result<()> {
    Command::new("tar")
        .current_dir(dir)
        .args(["--create", "--use-compress-program=gzip -n", "--sort=name"])
        .args(["--owner=0", "--group=0", "--numeric-owner"])
        .args(["--mode=go=rX,a-s", &format!("--mtime=@{epoch}"), "--file"])
        .args([output, member])
        .run()
}
