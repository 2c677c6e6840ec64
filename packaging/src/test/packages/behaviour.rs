//! How `dist` and `verify` behave, on this checkout.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

use super::Suite;
use crate::host::files;
use crate::host::process::Run;
use crate::host::workspace::rustc;
use crate::package::verify::{Packages, abi};

fn complaint(command: &mut Command) -> Result<String> {
    let failure = command.read().err().context("it succeeded")?;
    Ok(failure.to_string())
}

pub fn second_run(suite: &Suite) -> Result<()> {
    let state = || -> Result<Vec<_>> {
        let identity = |path: &PathBuf| files::identity(&suite.made.join(path));
        files::walk(&suite.made)?.iter().map(identity).collect()
    };
    let before = state()?;
    let output = suite.dist(&suite.made)?.output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    let work = ["Compiling", "Linking", "Packing", "Checking", "Indexing"];
    ensure!(
        output.status.success() && !work.iter().any(|verb| said.contains(verb)),
        "{said}"
    );
    ensure!(state()? == before, "it wrote files again");
    Ok(())
}

pub fn missing_tool(suite: &Suite) -> Result<()> {
    let out = suite.dir.join("without tools");
    let rust = Path::new(&rustc().args(["--print", "sysroot"]).read()?).join("bin");
    let bare = suite.dir.join("bare");
    for program in ["cargo", "rustc"] {
        files::link(&bare.join(program), &rust.join(program))?;
    }
    let mut dist = suite.dist(&out)?;
    let said = complaint(
        dist.arg("--format=deb")
            .env("PATH", bare)
            .env_remove("CARGO"),
    )?;
    ensure!(
        said.contains("install") && said.contains("debhelper"),
        "{said}"
    );
    ensure!(!out.exists(), "it wrote something");
    Ok(())
}

pub fn interruption(suite: &Suite) -> Result<()> {
    let (out, temporary) = (suite.dir.join("interrupted"), tempfile::tempdir()?);
    let mut child = suite
        .dist(&out)?
        .arg("--format=site")
        // Another time, so that the packages are made anew.
        .env("SOURCE_DATE_EPOCH", "1000000000")
        .env("TMPDIR", temporary.path())
        .process_group(0)
        .stderr(Stdio::piped())
        .spawn()?;
    let mut said = String::new();
    for line in BufReader::new(child.stderr.take().context("no pipe")?).lines() {
        said = line?;
        if said.contains("Packing") && said.ends_with(".deb") {
            kill_process_group(Pid::from_child(&child), Signal::INT)?;
        }
    }
    ensure!(
        child.wait()?.code() == Some(1) && said.starts_with("error: interrupted"),
        "{said}"
    );
    ensure!(Packages::find(&out)?.sets.is_empty(), "it left packages");
    suite.dist(&out)?.arg("--format=site").read()?;
    ensure!(
        Packages::find(&out)?.sets.len() == 3,
        "the next run did not carry on"
    );
    Ok(())
}

/// Makes the packages again, signed with a key that is then thrown away.
pub fn signed_copy(suite: &Suite) -> Result<PathBuf> {
    let (out, home) = (suite.dir.join("signed"), tempfile::tempdir()?);
    let mut dist = suite.dist(&out)?;
    dist.env("GNUPGHOME", home.path())
        .args(["--sign", "ucx-rs test key"]);
    let gnupg = |program, arguments: &[&str]| {
        let mut command = Command::new(program);
        command.env("GNUPGHOME", home.path()).args(arguments).read()
    };
    let mut sign = || {
        let said = complaint(&mut dist)?;
        ensure!(said.contains("matches 0 secret keys"), "{said}");
        gnupg(
            "gpg",
            &[
                "--batch",
                "--passphrase=",
                "--quick-generate-key",
                "ucx-rs test key",
                "rsa2048",
            ],
        )?;
        dist.read()?;
        let said = complaint(&mut suite.dist(&out)?)?;
        ensure!(said.contains("another --sign"), "{said}");
        Ok(())
    };
    let signed = sign();
    gnupg("gpgconf", &["--kill", "all"])?;
    signed.map(|()| out)
}

pub fn abi_changes(suite: &Suite) -> Result<()> {
    let sets = Packages::find(&suite.made)?.sets;
    let set = sets.first().context("there are no packages")?;
    let (old, new) = (set.unpack(&suite.dir)?, set.unpack(&suite.dir)?);
    let header = new.prefix.join("include/ucp/api/ucp.h");
    let original = files::read_text(&header)?;
    for (is_compatible, from, to) in [
        (true, "", ""),
        (true, "} ucp_params_t;", "long later; } ucp_params_t;"),
        (
            true,
            "UCP_FEATURE_TAG =",
            "UCP_FEATURE_LATER = 1 << 20, UCP_FEATURE_TAG =",
        ),
        (
            false,
            "uint64_t features;",
            "long earlier; uint64_t features;",
        ),
        (false, "uint64_t features;", "double features;"),
        (false, "UCP_FEATURE_TAG =", "UCP_FEATURE_TAG = 1 +"),
        (false, "void ucp_cleanup(", "void ucp_cleanup(int extra, "),
    ] {
        ensure!(original.contains(from), "ucp.h has no `{from}`");
        files::write(&header, original.replacen(from, to, 1))?;
        let outcome = abi::compare(suite.toolchain, &old, &new);
        let is_reported = |error: &anyhow::Error| error.to_string().starts_with("probe.so:");
        let is_right = if is_compatible {
            outcome.is_ok()
        } else {
            outcome.as_ref().is_err_and(is_reported)
        };
        ensure!(is_right, "`{to}` gave {outcome:?}");
    }
    files::write(&header, original)?;
    files::copy(
        &new.libraries.join("libucm.so.0"),
        &new.libraries.join("libucp.so.0"),
    )?;
    let outcome = abi::compare(suite.toolchain, &old, &new);
    ensure!(outcome.is_err(), "lost functions went unnoticed");
    Ok(())
}
