//! What is measured, and how its result reads.

use std::fmt;
use std::str::FromStr;

/// The largest message that the benchmark accepts.
const MAX_SIZE: u64 = 1 << 30;

/// A stream of smaller messages is reported as a rate, and of others as a bandwidth.
const BANDWIDTH_FROM: u64 = 1 << 10;

/// A value of `UCX_TLS`, the one setting that differs from the defaults.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Transport {
    /// Shared memory, with single copy
    #[value(alias = "sm")]
    Shm,
    /// Shared memory, without single copy
    Posix,
    /// TCP over the loopback interface
    Tcp,
}

impl Transport {
    /// Its name on the command line, which both libraries know in `UCX_TLS` too.
    pub fn name(self) -> &'static str {
        match self {
            Self::Shm => "shm",
            Self::Posix => "posix",
            Self::Tcp => "tcp",
        }
    }
}

/// The pattern of the traffic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A ping-pong; a message takes half a round trip.
    Latency,
    /// One direction, with 32 messages in flight.
    Stream,
}

/// The bytes in a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let unit = match text[digits.len()..].to_ascii_lowercase().as_str() {
            "" | "b" => Some(1),
            "k" | "kib" => Some(1 << 10),
            "m" | "mib" => Some(1 << 20),
            "g" | "gib" => Some(1 << 30),
            _ => None,
        };
        unit.and_then(|unit| digits.parse::<u64>().ok()?.checked_mul(unit))
            .filter(|&bytes| bytes <= MAX_SIZE)
            .map(Self)
            .ok_or_else(|| "expected a size up to 1G, such as 8, 4K or 16M".to_owned())
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shift, unit) = [(20, "MiB"), (10, "KiB")]
            .into_iter()
            .find(|&(shift, _)| self.0 != 0 && self.0.trailing_zeros() >= shift)
            .unwrap_or((0, "B"));
        write!(f, "{} {unit}", self.0 >> shift)
    }
}

/// One row of the report.
pub struct Workload {
    pub transport: Transport,
    pub kind: Kind,
    pub size: Size,
    /// Whether the sender writes, and the receiver reads, every message.
    pub touch: bool,
}

impl Workload {
    /// The arguments of the benchmark's programs.
    pub fn arguments(&self) -> Vec<String> {
        let kind = match self.kind {
            Kind::Latency => "latency",
            Kind::Stream => "stream",
        };
        let mut arguments = vec![kind.to_owned(), self.size.0.to_string()];
        arguments.extend(self.touch.then(|| "touch".to_owned()));
        arguments
    }

    /// The ratio to upstream's speed that the project holds itself to, if any.
    pub fn target(&self) -> Option<f64> {
        if self.transport != Transport::Shm || self.touch {
            return None;
        }
        match (self.kind, self.size.0) {
            (Kind::Latency, 8) | (Kind::Stream, 0x10_0000) => Some(1.0),
            (Kind::Stream, 8) => Some(1.5),
            _ => None,
        }
    }

    /// The time of one message, in the unit that suits the workload.
    pub fn figure(&self, nanoseconds: f64) -> String {
        match self.kind {
            Kind::Latency if nanoseconds < 1e4 => format!("{nanoseconds:.0} ns"),
            Kind::Latency => format!("{:.1} us", nanoseconds / 1e3),
            Kind::Stream if self.size.0 < BANDWIDTH_FROM => {
                format!("{:.2} Mmsg/s", 1e3 / nanoseconds)
            }
            Kind::Stream => format!("{:.2} GB/s", self.size.0 as f64 / nanoseconds),
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quantity = match self.kind {
            Kind::Latency => "latency",
            Kind::Stream if self.size.0 < BANDWIDTH_FROM => "rate",
            Kind::Stream => "bandwidth",
        };
        write!(f, "{quantity} {}", self.size)
    }
}

#[cfg(test)]
mod tests {
    use super::Size;

    #[test]
    fn sizes_take_binary_units() {
        for (text, shown) in [
            ("0", "0 B"),
            ("1500", "1500 B"),
            ("4k", "4 KiB"),
            ("16MiB", "16 MiB"),
        ] {
            assert_eq!(text.parse::<Size>().unwrap().to_string(), shown);
        }
        for text in ["", "K", "-1", "1.5M", "4X", "2G", "99999999999999999M"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }
}
