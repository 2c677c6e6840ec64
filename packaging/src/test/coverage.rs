//! `--coverage`: the same run, of an instrumented build in a target directory of its own.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::host::files;
use crate::host::process::{Run, find_program, start_error, step};
use crate::host::provision::system::{self, Package};
use crate::host::toolchain::words;
use crate::host::workspace::{Workspace, rustc};
use crate::package::install::IMPLEMENTATION;

/// Marks the inner run.
const MEASURING: &str = "UCXRS_TEST_COVERAGE";

/// Whether this run is already the instrumented one.
pub fn is_measuring() -> bool {
    env::var_os(MEASURING).is_some()
}

/// Runs this command line again with instrumentation, and writes what `arch/` and `ucx/` reached.
pub fn measure(workspace: &Workspace, output: &Path) -> Result<ExitCode> {
    let (mut profdata, mut cov) = (
        llvm_tool(workspace, "llvm-profdata")?,
        llvm_tool(workspace, "llvm-cov")?,
    );
    let output = std::path::absolute(output)?;
    let target = workspace.scratch("coverage");
    let counts = target.join("counts");
    files::remove_dir(&counts)?;
    files::create_dir(&counts)?;

    let mut tests = Command::new(env::current_exe()?);
    tests
        .args(env::args_os().skip(1))
        .env(MEASURING, "1")
        .env("CARGO_TARGET_DIR", &target)
        .env(
            "RUSTFLAGS",
            words("RUSTFLAGS").join(" ") + " -Cinstrument-coverage",
        )
        // The processes of one binary add to the same file.
        .env("LLVM_PROFILE_FILE", counts.join("%m.profraw"));
    let status = tests.status().map_err(|error| start_error(&tests, error))?;

    let merged = counts.join("all.profdata");
    // A process that a test has killed may leave a broken file.
    profdata
        .args(["merge", "--sparse", "--failure-mode=all", "-o"])
        .arg(&merged);
    profdata
        .args(files::ending_in(&counts, ".profraw")?)
        .read()?;
    cov.args(["export", "--format=lcov", "--instr-profile"])
        .arg(&merged);
    for binary in binaries(&target)? {
        cov.arg("--object").arg(binary);
    }
    cov.arg("--sources")
        .args(["arch", "ucx"].map(|dir| workspace.root.join(dir)));
    let report = cov.read()?;
    files::write(&output, format!("{report}\n"))?;

    let total = |key| -> u64 {
        let values = report.lines().filter_map(|line| line.strip_prefix(key));
        values
            .filter_map(|count: &str| count.parse::<u64>().ok())
            .sum()
    };
    step(
        "Covered",
        format!(
            "{} of {} lines; see {}",
            total("LH:"),
            total("LF:"),
            output.display()
        ),
    );
    Ok(ExitCode::from(u8::from(!status.success())))
}

/// The tests, the tools and the library.
fn binaries(target: &Path) -> Result<Vec<PathBuf>> {
    let mut find = Command::new("find");
    find.arg(target)
        .args(["-type", "f", "-executable", "(", "-name", IMPLEMENTATION]);
    find.args([
        "-o", "-path", "*/deps/*", "-not", "-name", "*.so", ")", "-print0",
    ]);
    Ok(find
        .read()?
        .split_terminator('\0')
        .map(PathBuf::from)
        .collect())
}

/// The format of the counts changes with LLVM, so its tools must be of the compiler's release.
fn llvm_tool(workspace: &Workspace, name: &str) -> Result<Command> {
    let libraries = PathBuf::from(rustc().args(["--print", "target-libdir"]).read()?);
    let bundled = libraries.with_file_name("bin").join(name);
    let mut rustup = Command::new("rustup");
    if bundled.exists()
        || (rustup.args(["component", "add", "llvm-tools"]).succeeds() && bundled.exists())
    {
        return Ok(Command::new(bundled));
    }
    let compiler = rustc().arg("-vV").read()?;
    let release = compiler
        .split("LLVM version: ")
        .nth(1)
        .and_then(|rest| rest.split('.').next());
    let release = release.context("rustc does not name its LLVM")?;
    let (program, debian, other) = (
        format!("{name}-{release}"),
        format!("llvm-{release}"),
        format!("llvm{release}"),
    );
    let package = Package::by_family(&debian, &other, &other).providing(&program);
    system::ensure_installed(workspace, "measure coverage", &[package])?;
    let found = find_program(&program).or_else(|| find_program(name));
    Ok(Command::new(
        found.with_context(|| format!("{program} was not found"))?,
    ))
}
