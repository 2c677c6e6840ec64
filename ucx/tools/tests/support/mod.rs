//! Running a tool in a home of its own, with none of the caller's settings.

use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// Only a hang takes this long, even where two spinning processes share their CPUs with many others.
const HANG: Duration = Duration::from_secs(600);

pub fn command(program: &str, home: &TempDir, arguments: &str) -> Command {
    let mut command = ucx_tests::target_command(program);
    command
        .args(arguments.split_whitespace())
        .env("HOME", home.path())
        .current_dir(home.path())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// A process that does not outlive its test.
pub struct Running(pub Option<Child>);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(Some(command.spawn().unwrap()))
    }

    pub fn child(&mut self) -> &mut Child {
        self.0.as_mut().unwrap()
    }

    /// Waits for the end. The tools print less than a pipe holds.
    pub fn finish(mut self) -> Outcome {
        let start = Instant::now();
        while self.child().try_wait().unwrap().is_none() {
            assert!(start.elapsed() < HANG, "the tool hangs");
            std::thread::sleep(Duration::from_millis(5));
        }
        let Output {
            status,
            stdout,
            stderr,
        } = self.0.take().unwrap().wait_with_output().unwrap();
        Outcome {
            code: status.code(),
            stdout: String::from_utf8(stdout).unwrap(),
            stderr: String::from_utf8(stderr).unwrap(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn fails_with(self, code: i32, message: &str) {
        assert!(
            self.code == Some(code) && self.stderr.contains(message),
            "{self:#?}"
        );
    }
}

pub fn run(command: &mut Command) -> Outcome {
    Running::start(command).finish()
}
