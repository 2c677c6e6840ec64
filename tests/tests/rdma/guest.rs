//! The emulated machine of `tests/guest`, which the tests take turns to use.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::{env, fs};

use ucx_tests::{Conformance, Finished, Run, prefix, repository, scratch, skip};

/// Runs its arguments, and then prints how many packets each device has sent meanwhile.
const COUNTED: &str = r#"
    count() { for i in 0 1 2 3; do read -r "$1[$i]" </sys/class/infiniband/rxe$i/ports/1/hw_counters/sent_pkts; done; }
    count before; "$@"; status=$?; sleep 0.02; count after
    for i in 0 1 2 3; do echo "packets of rxe$i: $((after[i] - before[i]))"; done
    exit $status"#;

/// The payload of a packet.
pub const MTU: u64 = 4096;

pub struct Guest {
    state: PathBuf,
    /// The machine runs until this one's standard input is closed, when the tests end.
    _keeper: Child,
}

fn script() -> PathBuf {
    repository().join("tests/guest/guest.sh")
}

impl Guest {
    /// Waits for the caller's turn, or records why there is no guest.
    pub fn get() -> Option<MutexGuard<'static, Self>> {
        static GUEST: LazyLock<Result<Mutex<Guest>, String>> =
            LazyLock::new(|| Guest::boot().map(Mutex::new));
        let guest = GUEST.as_ref().inspect_err(|reason| skip(reason)).ok()?;
        Some(guest.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn boot() -> Result<Self, String> {
        let kit = env::var_os("UCXRS_TEST_GUEST").ok_or(
            "there is no kernel for the guest; `cargo xtask test --suite rdma` gets one on Debian for x86_64",
        )?;
        // The guest remembers what it has seen of a directory, so the programs have to be there first.
        Conformance::get();
        crate::rdmacm::cable_cases();
        let state = scratch("guest");
        fs::remove_dir_all(&state)
            .and_then(|()| fs::create_dir(&state))
            .expect("the directory is ours");
        let mut keeper = Command::new(script())
            .arg("boot")
            .args([Path::new(&kit), &state, prefix(), &scratch("bin")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| format!("cannot run guest.sh: {error}"))?;
        let mut word = String::new();
        let _ = BufReader::new(keeper.stdout.as_mut().expect("piped")).read_line(&mut word);
        if word.trim() == "ready" {
            return Ok(Self {
                state,
                _keeper: keeper,
            });
        }
        let output = keeper.wait_with_output().expect("the child is ours");
        let report = String::from_utf8_lossy(&output.stderr);
        let lines: Vec<_> = report.lines().take(6).collect();
        Err(format!("the guest does not boot here: {}", lines.join(" ")))
    }

    /// `command` with its arguments and variables, moved into the guest, where its packets are
    /// counted and it is ended after `seconds`.
    pub fn enter(&self, command: &Command, seconds: u64) -> Command {
        let mut inside = Command::new(script());
        inside.arg("run").arg(&self.state);
        inside.args([
            "bash",
            "-c",
            COUNTED,
            "bash",
            "timeout",
            "-k",
            "5",
            &seconds.to_string(),
        ]);
        inside.args(words_of(command));
        inside
    }

    /// Runs a command in the guest to its end.
    pub fn run(&self, command: &Command, seconds: u64) -> Finished {
        self.enter(command, seconds).run_within(seconds + 60)
    }
}

/// The words that run `command` with its variables.
pub fn words_of(command: &Command) -> Vec<String> {
    let text = |word: &OsStr| word.to_str().expect("UTF-8").to_owned();
    let settings = (command.get_envs())
        .filter_map(|(name, value)| Some(format!("{}={}", text(name), text(value?))));
    let rest = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    ["env".to_owned()]
        .into_iter()
        .chain(settings)
        .chain(rest.map(text))
        .collect()
}

/// The kernel's count of what a device has sent during a command.
pub fn packets(finished: &Finished, device: &str) -> u64 {
    let label = format!("packets of {device}: ");
    let count = finished
        .stdout
        .lines()
        .find_map(|line| line.strip_prefix(&label)?.parse().ok());
    count.unwrap_or_else(|| panic!("nothing was counted: {finished}"))
}
