//! The list of sums, and its signature.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::host::process::Run;
use crate::package::dist::{CHECKSUMS, PUBLIC_KEY};
use crate::test::Tally;

pub fn check(top: &Path) -> Tally {
    if !top.join(CHECKSUMS).exists() {
        return Tally::of_skip("checksums", format!("there is no {CHECKSUMS}"));
    }
    let mut sha256sum = Command::new("sha256sum");
    sha256sum
        .current_dir(top)
        .args(["--check", "--strict", "--quiet", CHECKSUMS]);
    let mut tally = Tally::of_check("checksums", sha256sum.run());
    if top.join(PUBLIC_KEY).exists() {
        tally += Tally::of_check(
            &format!("checksums are signed by {PUBLIC_KEY}"),
            signature(top),
        );
    }
    tally
}

/// Whether to trust that key is for the user to judge.
fn signature(top: &Path) -> Result<()> {
    let home = tempfile::tempdir()?;
    let gpg = || {
        let mut gpg = Command::new("gpg");
        gpg.current_dir(top)
            .env("GNUPGHOME", home.path())
            .args(["--batch", "--no-autostart"]);
        gpg
    };
    gpg().args(["--import", PUBLIC_KEY]).read()?;
    let signature = format!("{CHECKSUMS}.asc");
    gpg()
        .args(["--verify", &signature, CHECKSUMS])
        .read()
        .map(drop)
}
