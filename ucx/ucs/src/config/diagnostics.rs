//! The values of the settings of statistics, memory tracking and profiling.

use std::time::Duration;

use super::value::{Problem, Value, choose, names};
use super::{OrAuto, Signal};

/// When statistics are written, besides at the end of each worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatsTrigger {
    /// At no other time.
    Exit,
    /// At this interval.
    Timer(Duration),
    /// On this signal.
    Signal(Signal),
}

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

impl Value for StatsTrigger {
    const SYNTAX: &'static str = "exit, timer:TIME or signal:SIGNAL";

    fn parse(text: &str) -> Result<Self, Problem> {
        let (kind, argument) = text.split_once(':').unwrap_or((text, ""));
        let argument = argument.trim();
        match kind.trim().to_ascii_lowercase().as_str() {
            "" | "exit" if argument.is_empty() => Ok(Self::Exit),
            "timer" => OrAuto::<Duration>::parse(argument)?
                .0
                .filter(|&interval| interval >= SHORTEST_INTERVAL)
                .map(Self::Timer)
                .ok_or_else(|| Problem::new("the interval has to be at least 10ms")),
            "signal" => match Vec::<Signal>::parse(argument)?[..] {
                [signal] => Ok(Self::Signal(signal)),
                _ => Err(Problem::new("it takes one signal, such as USR1")),
            },
            _ => Err(Problem::new(format!("{text:?} is not a trigger"))),
        }
    }

    fn show(&self) -> String {
        match *self {
            Self::Exit => "exit".to_owned(),
            Self::Timer(interval) => format!("timer:{}", OrAuto(Some(interval)).show()),
            Self::Signal(signal) => format!("signal:{}", signal.name()),
        }
    }
}

/// What a profiler keeps, as the bits `UCS_PROFILE_MODE_*`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProfileMode(pub u32);

impl ProfileMode {
    /// The count and the total time of each place.
    pub const ACCUM: u32 = 1 << ucx_abi::UCS_PROFILE_MODE_ACCUM;
    /// The latest events.
    pub const LOG: u32 = 1 << ucx_abi::UCS_PROFILE_MODE_LOG;
    const NAMES: [(&str, u32); 2] = [("accum", Self::ACCUM), ("log", Self::LOG)];
}

impl Value for ProfileMode {
    const SYNTAX: &'static str = "accum, log, accum,log or nothing";

    fn parse(text: &str) -> Result<Self, Problem> {
        let add = |bits: u32, name| Ok(bits | choose(name, "a mode", &Self::NAMES)?);
        names(text)?.into_iter().try_fold(0, add).map(Self)
    }

    fn show(&self) -> String {
        let set = Self::NAMES.iter().filter(|(_, bit)| self.0 & bit != 0);
        Vec::from_iter(set.map(|&(name, _)| name)).join(",")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn triggers_take_upstreams_forms() {
        let shown = |text| StatsTrigger::parse(text).ok().map(|it| it.show());
        for (text, trigger) in [
            ("", "exit"),
            ("timer:500ms", "timer:0.5s"),
            ("Signal: SIGUSR1", "signal:USR1"),
        ] {
            assert_eq!(shown(text).as_deref(), Some(trigger));
        }
        for bad in [
            "timer",
            "timer:0",
            "timer:auto",
            "signal:",
            "signal:KILL",
            "exit:1",
            "now",
        ] {
            assert_eq!(shown(bad), None, "{bad}");
        }
    }
}
