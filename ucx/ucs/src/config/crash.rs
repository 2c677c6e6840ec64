//! The values of `UCX_HANDLE_ERRORS` and `UCX_ERROR_SIGNALS`.

use super::value::{Problem, Value, choose, name_of, names};

/// What to do before an error signal ends the process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CrashActions {
    /// Print the stack.
    pub backtrace: bool,
    /// Wait for a debugger.
    pub freeze: bool,
}

impl Value for CrashActions {
    const SYNTAX: &'static str = "none, bt, freeze, or bt,freeze";

    fn parse(text: &str) -> Result<Self, Problem> {
        // Upstream's `debug` starts a debugger. We only wait for one.
        let choices = [
            ("none", (false, false)),
            ("bt", (true, false)),
            ("freeze", (false, true)),
            ("debug", (false, true)),
        ];
        let mut actions = Self::default();
        for name in names(text)? {
            let (backtrace, freeze) = choose(name, "an action", &choices)?;
            actions.backtrace |= backtrace;
            actions.freeze |= freeze;
        }
        Ok(actions)
    }

    fn show(&self) -> String {
        match (self.backtrace, self.freeze) {
            (false, false) => "none",
            (true, false) => "bt",
            (false, true) => "freeze",
            (true, true) => "bt,freeze",
        }
        .to_owned()
    }
}

/// A signal that a process can catch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(pub i32);

const SIGNALS: &[(&str, i32)] = &[
    ("ILL", libc::SIGILL),
    ("SEGV", libc::SIGSEGV),
    ("BUS", libc::SIGBUS),
    ("FPE", libc::SIGFPE),
    ("ABRT", libc::SIGABRT),
    ("TRAP", libc::SIGTRAP),
    ("SYS", libc::SIGSYS),
    ("HUP", libc::SIGHUP),
    ("INT", libc::SIGINT),
    ("QUIT", libc::SIGQUIT),
    ("TERM", libc::SIGTERM),
    ("PIPE", libc::SIGPIPE),
    ("ALRM", libc::SIGALRM),
    ("USR1", libc::SIGUSR1),
    ("USR2", libc::SIGUSR2),
    ("XCPU", libc::SIGXCPU),
    ("XFSZ", libc::SIGXFSZ),
];

impl Signal {
    /// Its name without `SIG`.
    pub fn name(self) -> &'static str {
        name_of(self.0, SIGNALS)
    }
}

impl Value for Vec<Signal> {
    const SYNTAX: &'static str = "a comma-separated list of signals (SEGV, SIGBUS, 8), or nothing";

    fn parse(text: &str) -> Result<Self, Problem> {
        let signal = |name: &str| {
            let name = name.strip_prefix("SIG").unwrap_or(name);
            match name.parse().map(Signal) {
                Ok(signal) if !signal.name().is_empty() => Ok(signal),
                _ => choose(name, "a signal that ends a process", SIGNALS).map(Signal),
            }
        };
        let text = text.to_ascii_uppercase();
        // Upstream reads 0 as no signal.
        let names = names(&text)?.into_iter().filter(|&name| name != "0");
        names.map(signal).collect()
    }

    fn show(&self) -> String {
        let names: Vec<_> = self.iter().map(|signal| signal.name()).collect();
        names.join(",")
    }
}
