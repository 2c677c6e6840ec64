//! Building and running programs of Rust's test harness.
//!
//! They are run directly rather than by Cargo, so that one build serves every emulated CPU and
//! each run gets a private network.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::tally::Tally;
use crate::host::files;
use crate::host::namespace::Network;
use crate::host::process::{start_error, step};
use crate::host::toolchain::{self, Runner, Toolchain};
use crate::host::workspace::Workspace;

/// Names the file to which a test appends `name: reason` when it cannot run.
pub const SKIPS_VARIABLE: &str = "UCXRS_TEST_SKIPS";

/// After this long a program counts as hung. It is far beyond any real run, emulated or not.
const TIME_LIMIT: &str = "60m";

/// The variables that steer the tests.
pub type Variables = Vec<(&'static str, OsString)>;

/// One test target, built.
pub struct Program {
    /// The name of the target.
    pub name: String,
    /// Whether it is a file of a `tests` directory, rather than the tests inside a crate.
    pub is_integration: bool,
    /// The directory of its crate.
    pub dir: PathBuf,
    path: PathBuf,
}

/// Builds the tests of the packages that `selection` gives to Cargo.
pub fn build(toolchain: &Toolchain, profile: &str, selection: &[&str]) -> Result<Vec<Program>> {
    let mut cargo = toolchain.cargo("test", profile);
    cargo.args(["--no-run", "--tests"]).args(selection);
    let mut programs: Vec<_> = toolchain::build(&mut cargo)?
        .into_iter()
        .filter(|artifact| artifact.profile.test)
        .filter_map(|artifact| {
            Some(Program {
                is_integration: artifact.target.kind == ["test"],
                name: artifact.target.name,
                dir: artifact.manifest_path.parent()?.to_owned(),
                path: artifact.executable?,
            })
        })
        .collect();
    programs.sort_by(|a, b| (&a.dir, &a.name).cmp(&(&b.dir, &b.name)));
    Ok(programs)
}

/// How test programs are started.
pub struct Launcher<'a> {
    pub workspace: &'a Workspace,
    pub network: &'a Network,
    /// What runs the test programs themselves.
    pub runner: &'a Runner,
    pub variables: Variables,
    /// Tests with any of these words in their names are left out.
    pub left_out: &'a str,
}

impl Launcher<'_> {
    /// Runs each program to its end, and adds up the outcomes.
    pub fn run<'p>(&self, programs: impl IntoIterator<Item = &'p Program>) -> Result<Tally> {
        let mut total = Tally::default();
        for program in programs {
            let dir = program.dir.strip_prefix(&self.workspace.root)?;
            let name = format!("{} in {}", program.name, dir.display());
            let mut command = self.network.command("timeout");
            command
                .args(["--foreground", "--kill-after=10", TIME_LIMIT])
                .args(self.runner.command_line(&program.path))
                .args(
                    self.left_out
                        .split_whitespace()
                        .flat_map(|part| ["--skip", part]),
                )
                .current_dir(&program.dir)
                .env("CARGO_MANIFEST_DIR", &program.dir)
                .env("CARGO_TARGET_DIR", &self.workspace.target_dir)
                .envs(self.variables.iter().cloned());
            let skips = skips_file(self.workspace)?;
            command.env(SKIPS_VARIABLE, skips.path());
            total += count(&name, &mut command, skips.path(), Reports::One)?;
        }
        Ok(total)
    }
}

/// An empty file, under the target directory, for tests to record their skips in.
pub fn skips_file(workspace: &Workspace) -> Result<tempfile::NamedTempFile> {
    let dir = workspace.scratch("skips");
    files::create_dir(&dir)?;
    Ok(tempfile::NamedTempFile::new_in(dir)?)
}

/// How many runs of the harness a command makes.
pub enum Reports {
    One,
    /// As `cargo test` does, one for each target.
    Several,
}

/// Runs `command`, showing its output, and counts what the harness reports.
pub fn count(name: &str, command: &mut Command, skips: &Path, reports: Reports) -> Result<Tally> {
    step("Running", name);
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    let mut child = command
        .spawn()
        .map_err(|error| start_error(command, error))?;
    let mut tally = Tally::default();
    let mut report = String::new();
    for line in BufReader::new(child.stdout.take().context("no pipe")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        println!("{line}");
        report += &line;
        report.push('\n');
        if matches!(reports, Reports::Several) && line.starts_with("test result: ") {
            tally += Tally::of_report(&std::mem::take(&mut report)).unwrap_or_default();
        }
    }
    tally += Tally::of_report(&report).unwrap_or_default();
    let status = child.wait()?;
    if !status.success() && tally.failed.is_empty() {
        let fate = match status.code() {
            Some(124) => format!("still running after {TIME_LIMIT}"),
            _ => status.to_string(),
        };
        tally.failed.push(format!("{name}: {fate}"));
    }
    tally.apply_skips(&files::read_text(skips)?);
    Ok(tally)
}
