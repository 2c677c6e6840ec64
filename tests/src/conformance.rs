//! Building and running the C program of `tests/conformance`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::settings::long;
use crate::{CProgram, Finished, Library, Namespace, Run, Running, short, skip, verified_bytes};

/// The suite's program, built against the library under test.
#[derive(Debug)]
pub struct Conformance {
    /// The library that it runs on.
    pub library: Library,
    executable: PathBuf,
}

impl Conformance {
    /// Builds the program on first use.
    pub fn get() -> &'static Self {
        static SUITE: LazyLock<Conformance> = LazyLock::new(|| {
            let topics = CProgram::new("conformance").source("tests/conformance");
            Conformance::build(topics, Library::under_test())
        });
        &SUITE
    }

    /// The same for the topics of UCT.
    pub fn of_uct() -> &'static Self {
        static SUITE: LazyLock<Conformance> = LazyLock::new(|| {
            let topics = CProgram::new("conformance-uct").source("tests/conformance/uct");
            Conformance::build(topics.arg("-luct"), Library::under_test())
        });
        &SUITE
    }

    /// The same for the faults.
    pub fn of_faults() -> &'static Self {
        static SUITE: LazyLock<Conformance> = LazyLock::new(|| {
            let topics = CProgram::new("faults").source("tests/faults").arg("-luct");
            Conformance::build(topics.source("tests/faults/crowd"), Library::ours())
        });
        &SUITE
    }

    /// Builds other `topics` with the suite's harness.
    pub fn build(topics: CProgram, library: Library) -> Self {
        let program = topics.source("tests/conformance/harness");
        let executable = program.arg("-Og").arg("-lucm").build(&library);
        Self {
            library,
            executable,
        }
    }

    /// A command that runs the chosen form of the suite, and insists on `transport`. The caller
    /// adds `UCX_TLS` and the topics.
    pub fn command(&self, transport: &str) -> Command {
        self.command_under(&[], transport)
    }

    /// The same, started by `tool`: a program and its options.
    pub fn command_under(&self, tool: &[&str], transport: &str) -> Command {
        let mut words = tool
            .iter()
            .map(Path::new)
            .chain([self.executable.as_path()]);
        let mut command = self.library.command(words.next().expect("the last word"));
        command.args(words);
        command.args(["--transport", transport]);
        command.args(short().then_some("--short"));
        command.args(long().then_some("--long"));
        if self.library.is_ours() {
            command.env("UCX_LOG_LEVEL", "info");
        } else {
            // By default upstream detects no failures over shared memory, and others slowly.
            command.arg("--upstream").envs([
                ("UCX_MM_ERROR_HANDLING", "y"),
                ("UCX_KEEPALIVE_INTERVAL", "100ms"),
                ("UCX_WARN_UNUSED_ENV_VARS", "n"),
            ]);
        }
        command
    }
}

/// A run of the suite in which no case failed.
#[derive(Debug)]
pub struct Outcome {
    /// What the program wrote.
    pub finished: Finished,
    /// The bytes that its ranks received and checked.
    pub payload: u64,
}

impl Outcome {
    /// Runs `command` in a network namespace of its own. Where there is none, the harness still
    /// keeps to the loopback interface.
    #[track_caller]
    pub fn in_private(command: &mut Command) -> Self {
        let namespace = Namespace::new();
        Self::of(match &namespace {
            Ok(namespace) => namespace.enter(command).start(),
            Err(_) => command.start(),
        })
    }

    /// Waits for a run, and records the cases that it skipped. Each case has its own time limit.
    #[track_caller]
    pub fn of(run: Running) -> Self {
        let finished = run.finish_within(if long() { 7200 } else { 900 }).success();
        let results =
            |word| (finished.stdout.lines()).filter_map(move |line| line.strip_prefix(word));
        results("skip ").for_each(skip);
        assert!(
            results("pass ").chain(results("skip ")).count() > 0,
            "no case ran: {finished}"
        );
        let payload = verified_bytes(&finished.stdout);
        Self { finished, payload }
    }
}
