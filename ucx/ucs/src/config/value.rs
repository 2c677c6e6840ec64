//! How values are parsed and printed, and the simple value types.

use std::ops::RangeInclusive;

use super::closest;
use super::number::parse_digits;

/// The type of a setting. `parse` reads back whatever `show` prints.
pub(super) trait Value: Sized {
    /// What a value looks like, for help and for errors.
    const SYNTAX: &'static str;

    /// Parses text that has no surrounding space.
    fn parse(text: &str) -> Result<Self, Problem>;

    fn show(&self) -> String;
}

/// Why a value was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Problem {
    pub reason: String,
    /// What was probably meant.
    pub guess: Option<String>,
}

impl Problem {
    pub fn new(reason: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            guess: None,
        }
    }

    pub fn guess(self, guess: Option<impl Into<String>>) -> Self {
        Self {
            guess: guess.map(Into::into),
            ..self
        }
    }

    /// The reason, then the guess or else what is `expected`.
    pub fn explain(&self, expected: &str) -> String {
        match &self.guess {
            Some(guess) => format!("{}; did you mean \"{guess}\"?", self.reason),
            None => format!("{}; expected {expected}", self.reason),
        }
    }
}

/// Looks a word up in any letter case. `kind` completes "... is not".
pub(super) fn choose<T: Copy>(word: &str, kind: &str, choices: &[(&str, T)]) -> Result<T, Problem> {
    choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(word))
        .map(|&(_, value)| value)
        .ok_or_else(|| {
            Problem::new(format!("{word:?} is not {kind}"))
                .guess(closest(word, choices.iter().map(|&(name, _)| name)))
        })
}

/// The first name of a value among its choices.
pub(super) fn name_of<T: PartialEq>(value: T, choices: &[(&'static str, T)]) -> &'static str {
    let choice = choices.iter().find(|(_, other)| *other == value);
    choice.map_or("", |&(name, _)| name)
}

/// The items of a comma-separated list, which may be empty.
pub(super) fn items(text: &str) -> Vec<&str> {
    let items = text.split(',').map(str::trim);
    items.filter(|item| !item.is_empty()).collect()
}

/// Like [`items`], for lists of names, which never hold spaces or semicolons.
pub(super) fn names(text: &str) -> Result<Vec<&str>, Problem> {
    let is_separator = |c: char| c == ';' || c.is_whitespace();
    let names = items(text);
    if names.iter().any(|name| name.contains(is_separator)) {
        let repaired = text.replace(is_separator, ",");
        return Err(
            Problem::new("only commas separate names").guess(Some(items(&repaired).join(",")))
        );
    }
    Ok(names)
}

impl Value for String {
    const SYNTAX: &'static str = "text";

    fn parse(text: &str) -> Result<Self, Problem> {
        Ok(text.to_owned())
    }

    fn show(&self) -> String {
        self.clone()
    }
}

const BOOLEANS: &[(&str, bool)] = &[
    ("y", true),
    ("n", false),
    ("yes", true),
    ("no", false),
    ("on", true),
    ("off", false),
    ("true", true),
    ("false", false),
    ("1", true),
    ("0", false),
];

impl Value for bool {
    const SYNTAX: &'static str = "y or n";

    fn parse(text: &str) -> Result<Self, Problem> {
        choose(text, "yes or no", BOOLEANS)
    }

    fn show(&self) -> String {
        name_of(*self, BOOLEANS).to_owned()
    }
}

/// How much is logged, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogLevel {
    /// No messages.
    Fatal,
    /// Failures that the caller is told of.
    Error,
    /// Trouble that the library works around.
    Warn,
    /// The same as `Warn`.
    Diag,
    /// What was chosen, and totals.
    Info,
    /// Creation and destruction of objects and connections.
    Debug,
    /// Everything of ours. Only clients' messages use the finer levels.
    Trace,
    /// Requests.
    Req,
    /// Packets.
    Data,
    /// Asynchronous progress.
    Async,
    /// Function calls.
    Func,
    /// Polling.
    Poll,
}

const LOG_LEVELS: &[(&str, LogLevel)] = &[
    ("fatal", LogLevel::Fatal),
    ("error", LogLevel::Error),
    ("warn", LogLevel::Warn),
    ("warning", LogLevel::Warn),
    ("diag", LogLevel::Diag),
    ("info", LogLevel::Info),
    ("debug", LogLevel::Debug),
    ("trace", LogLevel::Trace),
    ("req", LogLevel::Req),
    ("data", LogLevel::Data),
    ("async", LogLevel::Async),
    ("func", LogLevel::Func),
    ("poll", LogLevel::Poll),
];

impl LogLevel {
    pub(crate) fn named(text: &str) -> Option<Self> {
        Self::parse(text.trim()).ok()
    }

    pub(crate) fn numbered(number: u8) -> Self {
        let mut levels = LOG_LEVELS.iter().map(|it| it.1);
        levels.find(|&it| it as u8 == number).unwrap_or(Self::Warn)
    }

    /// As `UCX_LOG_LEVEL` takes it.
    pub fn name(self) -> &'static str {
        name_of(self, LOG_LEVELS)
    }
}

impl Value for LogLevel {
    const SYNTAX: &'static str = "fatal, error, warn, diag, info, debug or trace";

    fn parse(text: &str) -> Result<Self, Problem> {
        // The enumerators of the finer levels are TRACE_REQ and so on.
        let text = text.to_ascii_lowercase();
        let name = text.strip_prefix("trace_").unwrap_or(&text);
        choose(name, "a log level", LOG_LEVELS)
    }

    fn show(&self) -> String {
        name_of(*self, LOG_LEVELS).to_ascii_uppercase()
    }
}

/// What a fence orders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FenceMode {
    /// The operations of each endpoint.
    Weak,
    /// Those of the whole worker.
    Strong,
}

const FENCE_MODES: &[(&str, FenceMode)] = &[
    ("weak", FenceMode::Weak),
    ("strong", FenceMode::Strong),
    ("auto", FenceMode::Weak),
    ("ep_based", FenceMode::Weak),
];

impl Value for FenceMode {
    const SYNTAX: &'static str = "weak or strong; auto and ep_based mean weak";

    fn parse(text: &str) -> Result<Self, Problem> {
        choose(text, "a fence mode", FENCE_MODES)
    }

    fn show(&self) -> String {
        name_of(*self, FENCE_MODES).to_owned()
    }
}

/// How memory calls are hooked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookMode {
    /// No hooks.
    None,
    /// In the dynamic linker's tables.
    Reloc,
    /// In the C library's code.
    Bistro,
}

const HOOK_MODES: &[(&str, HookMode)] = &[
    ("none", HookMode::None),
    ("reloc", HookMode::Reloc),
    ("bistro", HookMode::Bistro),
];

impl Value for HookMode {
    const SYNTAX: &'static str = "none, reloc or bistro";

    fn parse(text: &str) -> Result<Self, Problem> {
        choose(text, "a hook mode", HOOK_MODES)
    }

    fn show(&self) -> String {
        name_of(*self, HOOK_MODES).to_owned()
    }
}

/// An IP address family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// IPv4.
    Inet,
    /// IPv6.
    Inet6,
}

const FAMILIES: &[(&str, Family)] = &[
    ("inet", Family::Inet),
    ("inet6", Family::Inet6),
    ("ipv4", Family::Inet),
    ("ipv6", Family::Inet6),
];

impl Value for Vec<Family> {
    const SYNTAX: &'static str = "inet, inet6, or both with a comma between";

    fn parse(text: &str) -> Result<Self, Problem> {
        let mut families = Vec::new();
        for name in names(text)? {
            let family = choose(name, "an address family", FAMILIES)?;
            if !families.contains(&family) {
                families.push(family);
            }
        }
        Ok(families)
    }

    fn show(&self) -> String {
        let names: Vec<_> = self.iter().map(|&f| name_of(f, FAMILIES)).collect();
        names.join(",")
    }
}

impl Value for RangeInclusive<u16> {
    const SYNTAX: &'static str = "a port, or FIRST-LAST";

    fn parse(text: &str) -> Result<Self, Problem> {
        let repaired = text.replace("..", "-").replace([':', ','], "-");
        if repaired != text {
            return Err(Problem::new("a range is written with a dash")
                .guess(Self::parse(&repaired).ok().map(|range| range.show())));
        }
        let malformed = || Problem::new("a port is a number from 0 to 65535");
        let number = |text: &str| parse_digits(text.trim()).ok_or_else(malformed);
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let first = u16::try_from(number(first)?).map_err(|_| malformed())?;
        let last = u16::try_from(number(last)?).unwrap_or(u16::MAX);
        if first > last {
            return Err(Problem::new("the range runs backwards").guess(Some((last..=first).show())));
        }
        Ok(first..=last)
    }

    fn show(&self) -> String {
        match (self.start(), self.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        }
    }
}
