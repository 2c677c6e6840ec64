//! The programs to look at, and the tools.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;
use ucx_tests::{CProgram, Finished, Library, Namespace, Run, Running, prefix, skip};

fn build(name: &str) -> PathBuf {
    let program = CProgram::new(name).source(format!("tests/tests/inspect/{name}.c"));
    program.build(&Library::ours())
}

pub static JOB: LazyLock<PathBuf> = LazyLock::new(|| build("job"));
pub static CLIENT: LazyLock<PathBuf> = LazyLock::new(|| build("client"));

pub fn namespace() -> Option<Namespace> {
    Namespace::new().inspect_err(|why| skip(why)).ok()
}

/// `program`, in `namespace`, with these `NAME=VALUE` settings. From 512 KiB it uses the rendezvous.
pub fn command(namespace: &Namespace, program: &Path, settings: &[&str]) -> Command {
    let mut command = Library::ours().command(program);
    command.env("UCX_RNDV_THRESH", "512K");
    command.envs(settings.iter().filter_map(|it| it.split_once('=')));
    namespace.enter(&command)
}

/// Runs `job exit` in `directory`.
pub fn run_in(directory: &Path, settings: &[&str]) -> Option<Finished> {
    let namespace = namespace()?;
    Some(
        command(&namespace, &JOB, settings)
            .arg("exit")
            .current_dir(directory)
            .run(),
    )
}

/// A program that has said that it is ready. The tools run outside its network namespace.
pub struct Job {
    pub running: Running,
    pub receiver: u32,
    input: OwnedFd,
    _namespace: Namespace,
}

impl Job {
    pub fn start(mode: &str, settings: &[&str]) -> Option<Self> {
        Self::of(&JOB, mode, settings)
    }

    pub fn of(program: &Path, argument: &str, settings: &[&str]) -> Option<Self> {
        let namespace = namespace()?;
        let (theirs, input) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC).unwrap();
        let running = command(&namespace, program, settings)
            .arg(argument)
            .start_reading(theirs.into());
        let receiver = running.await_printed("ready ").parse().unwrap();
        Some(Self {
            running,
            receiver,
            input,
            _namespace: namespace,
        })
    }

    pub fn finish(self) -> Finished {
        drop(self.input);
        self.running.finish().success()
    }

    pub fn pids(&self) -> [u32; 2] {
        [self.running.id(), self.receiver]
    }
}

pub fn tool(name: &str) -> Command {
    Command::new(prefix().join("bin").join(name))
}

/// What `ucx_top` prints of these processes. Other tests have theirs.
pub fn top(pids: &[u32], options: &str) -> String {
    let pids = Vec::from_iter(pids.iter().map(u32::to_string)).join(",");
    let mut command = tool("ucx_top");
    command
        .args(["--pid", &pids])
        .args(options.split(' '))
        .run()
        .success()
        .stdout
}

/// Tries until `attempt` succeeds. Ages and states need time, and the machine may be busy.
#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(last) => assert!(start.elapsed() < Duration::from_secs(120), "{last}"),
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// The output of `ucx_top`, once it has each of these texts.
#[track_caller]
pub fn top_says(pids: &[u32], options: &str, texts: &[&str]) -> String {
    eventually(|| match top(pids, options) {
        output if texts.iter().all(|text| output.contains(text)) => Ok(output),
        output => Err(format!("not all of {texts:#?} in\n{output}")),
    })
}

/// The first worker of a process, as JSON.
pub fn worker(pid: u32) -> Value {
    eventually(|| {
        let mut all: Value = serde_json::from_str(&top(&[pid], "--once --json")).unwrap();
        let worker = all
            .pointer_mut("/processes/0/report/workers/0")
            .map(Value::take);
        worker.ok_or_else(|| all.to_string())
    })
}
