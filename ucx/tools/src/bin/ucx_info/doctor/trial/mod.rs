//! Passing checked data through the library in fresh processes, which may hang or be killed.

mod peer;

use std::fmt;
use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

pub use self::peer::{Role, run};

const TIME_LIMIT: Duration = Duration::from_secs(30);

/// What the library logs when all is well.
const ROUTINE: [&str; 7] = [
    " over rdmacm",
    " offers ",
    "traffic over ",
    "has no effect",
    "lost worker",
    " is gone (",
    "no launcher is known",
];

/// A trial in which all data arrived.
pub struct Trial {
    /// What both processes logged.
    log: String,
    /// Whether one reached the other's memory by loads and stores.
    pub has_mapped_memory: bool,
}

pub enum Failure {
    /// What the processes said.
    Refused(String),
    Killed(i32),
    Hung,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(complaints) => f.write_str(complaints),
            Self::Killed(libc::SIGSYS) => f.write_str("a forbidden system call ended the trial"),
            Self::Killed(signal) => write!(f, "signal {signal} ended the trial"),
            Self::Hung => write!(f, "the trial had not ended after {TIME_LIMIT:?}"),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Refused(format!("cannot run the trial: {error}"))
    }
}

/// A child that is ended when dropped.
struct Process(Child);

impl Process {
    fn start(role: &str, settings: &[(&str, &str)], input: Stdio) -> io::Result<Self> {
        // Without /proc, only the name that we were called by is known.
        let called = || env::args_os().next().unwrap_or_default().into();
        Command::new(env::current_exe().unwrap_or_else(|_| called()))
            .args(["--doctor-role", role])
            .envs([("UCX_LOG_LEVEL", "info"), ("UCX_LOG_FILE", "stderr")])
            .envs([("UCX_LOG_FILE_FILTER", "*"), ("UCX_PROTO_INFO", "n")])
            .envs([
                ("UCX_HANDLE_ERRORS", "none"),
                ("UCX_WARN_UNUSED_ENV_VARS", "n"),
            ])
            .envs(["UCX_SHM_DEVICES", "UCX_SELF_DEVICES", "UCX_MODULES"].map(|it| (it, "all")))
            .envs(settings.iter().copied())
            .stdin(input)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map(Self)
    }

    /// Ends it, and returns its standard output and its standard error.
    fn output(&mut self) -> (String, String) {
        let _ = self.0.kill();
        (text_of(self.0.stdout.take()), text_of(self.0.stderr.take()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn text_of(pipe: Option<impl Read>) -> String {
    let mut bytes = Vec::new();
    pipe.map(|mut pipe| pipe.read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

impl Trial {
    /// Messages, a put and a get between two processes. `settings` override the environment.
    pub fn between_processes(settings: &[(&str, &str)]) -> Result<Self, Failure> {
        let mut target = Process::start("target", settings, Stdio::null())?;
        let conn_info = target.0.stdout.take().map_or(Stdio::null(), Stdio::from);
        Self::watch(&mut [target, Process::start("initiator", settings, conn_info)?])
    }

    /// The same from a worker to itself.
    pub fn alone(settings: &[(&str, &str)]) -> Result<Self, Failure> {
        Self::watch(&mut [Process::start("alone", settings, Stdio::null())?])
    }

    /// A message from a client to a listener of its own worker at `ip`.
    pub fn through_listener(ip: IpAddr, settings: &[(&str, &str)]) -> Result<Self, Failure> {
        let settings = [settings, &[("UCX_TLS", "self")]].concat();
        let mut process = Process::start("listener", &settings, Stdio::piped())?;
        if let Some(mut input) = process.0.stdin.take() {
            writeln!(input, "{ip}")?;
        }
        Self::watch(&mut [process])
    }

    fn watch(processes: &mut [Process]) -> Result<Self, Failure> {
        let deadline = Instant::now() + TIME_LIMIT;
        let failed = loop {
            let ended = processes.iter_mut().map(|process| process.0.try_wait());
            let ended: Vec<_> = ended
                .filter_map(Result::transpose)
                .collect::<Result<_, _>>()?;
            // A killed process makes the other fail too, and is the cause.
            let failed = ended.iter().filter(|status| !status.success());
            let failed = failed.max_by_key(|status| status.signal()).copied();
            if failed.is_some() || ended.len() == processes.len() {
                break failed;
            } else if Instant::now() > deadline {
                return Err(Failure::Hung);
            }
            thread::sleep(Duration::from_millis(2));
        };
        let (said, log): (String, String) = processes.iter_mut().map(Process::output).unzip();
        let has_mapped_memory = said.contains(peer::HAS_MAPPED);
        let trial = Self {
            log,
            has_mapped_memory,
        };
        match failed.map(|status| status.signal()) {
            None => Ok(trial),
            Some(Some(signal)) => Err(Failure::Killed(signal)),
            Some(None) => Err(Failure::Refused(trial.complaints())),
        }
    }

    /// Whether the receiver of a long message read it directly.
    pub fn has_used_single_copy(&self) -> bool {
        let mut reports = self.log.lines().filter(|line| line.contains("single copy"));
        reports.any(|line| line.contains("traffic over ") && !line.contains(", 0 of them"))
    }

    /// The first thing out of the ordinary that the processes logged.
    pub fn complaints(&self) -> String {
        let mut unusual = self.log.lines();
        let first = unusual.find(|line| !ROUTINE.iter().any(|routine| line.contains(routine)));
        let line = first.unwrap_or("the library logged no reason");
        let after_level = || line.split_once(" UCX  ")?.1.split_once(' ');
        after_level()
            .map_or(line, |(_, text)| text)
            .trim()
            .to_owned()
    }
}
