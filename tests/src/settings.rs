//! The variables that say how the tests run.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;
use std::{env, thread};

/// The words of a variable that holds a command; none when it is unset.
pub(crate) fn words(variable: &str) -> Vec<String> {
    let value = env::var(variable).unwrap_or_default();
    value.split_whitespace().map(str::to_owned).collect()
}

/// Whether `UCXRS_TEST_SHORT=1` asks for the short form of each test.
pub fn short() -> bool {
    env::var_os("UCXRS_TEST_SHORT").is_some_and(|value| value == "1")
}

/// Whether `UCXRS_TEST_LONG=1` asks for the exhaustive form.
pub fn long() -> bool {
    env::var_os("UCXRS_TEST_LONG").is_some_and(|value| value == "1")
}

/// Whether programs built for the target run through the emulator in `UCXRS_TEST_RUNNER`.
pub fn emulated() -> bool {
    !words("UCXRS_TEST_RUNNER").is_empty()
}

/// The directory in a variable that `cargo xtask test` sets. `None`, and a [`skip`], if it is unset.
pub fn directory_or_skip(variable: &str) -> Option<PathBuf> {
    let directory = env::var_os(variable).map(PathBuf::from);
    if directory.is_none() {
        skip(&format!(
            "{variable} is not set; the full form of `cargo xtask test` sets it"
        ));
    }
    directory
}

/// Records that the calling test, or a part of it, cannot run here. The caller then returns.
///
/// Rust's harness has no such outcome, so `name: reason` is also appended to the file named by
/// `UCXRS_TEST_SKIPS`, where `cargo xtask test` counts it.
pub fn skip(reason: &str) {
    let thread = thread::current();
    let name = thread.name().unwrap_or("unnamed test");
    let line = format!("{name}: {}\n", reason.trim().replace('\n', " "));
    // Unlike `eprint!`, this is not hidden when the test passes.
    let _ = write!(std::io::stderr().lock(), "skipped {line}");
    if let Some(path) = env::var_os("UCXRS_TEST_SKIPS") {
        let file = OpenOptions::new().create(true).append(true).open(&path);
        file.and_then(|mut file| file.write_all(line.as_bytes()))
            .unwrap_or_else(|error| panic!("cannot append to UCXRS_TEST_SKIPS={path:?}: {error}"));
    }
}
