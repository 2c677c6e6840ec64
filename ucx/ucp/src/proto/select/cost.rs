//! The time that each protocol takes, as a straight line over the length of the data.

use std::fmt;

use ucx_arch::memcpy::kernel_copies_as_fast;
use ucx_uct::{Cost, Profile, ResourceKind};

/// How long, in nanoseconds, an RTS is expected to wait for its receive. Other processes are
/// rarely in step; a worker's own receive comes within a few calls.
const RECEIVER_DELAY: f64 = 17_000.0;
const OWN_DELAY: f64 = 1000.0;
/// The first is fitted to cores on which a read by the kernel is slow. This is for the others.
const QUICK_READER_DELAY: f64 = 4000.0;

/// The kinds of message that have two protocols to choose from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Tagged,
    /// The sender waits for its buffer, so it prefers a copy for longer.
    Blocking,
    Active,
}

impl Operation {
    /// The share of eager messages that pass through a buffer of the receiving worker's. A tagged
    /// one does if it comes before its receive.
    fn staged_share(self) -> f64 {
        match self {
            Self::Tagged | Self::Blocking => 0.5,
            Self::Active => 1.0,
        }
    }
}

/// The kind of memory that data is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MemoryType {
    Host,
}

impl MemoryType {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
        }
    }

    /// A copy between such memory and a heap buffer that is not in the cache.
    fn staging(self) -> Cost {
        match self {
            Self::Host => Cost {
                latency: 0,
                bandwidth: 8000,
            },
        }
    }
}

/// A time in nanoseconds that grows with a length in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct LinearFunc {
    fixed: f64,
    per_byte: f64,
}

impl From<Cost> for LinearFunc {
    fn from(cost: Cost) -> Self {
        Self {
            fixed: cost.latency.into(),
            per_byte: 1000.0 / f64::from(cost.bandwidth.max(1)),
        }
    }
}

impl LinearFunc {
    pub(super) fn eager(operation: Operation, route: &Profile, memory: MemoryType) -> Self {
        let (wire, copy) = (Self::from(route.messages), Self::from(memory.staging()));
        Self {
            fixed: wire.fixed + operation.staged_share() * copy.fixed,
            per_byte: wire.per_byte + operation.staged_share() * copy.per_byte,
        }
    }

    /// The RTS and its answer, the wait between them, and the transfer.
    pub(super) fn rendezvous(route: &Profile) -> Self {
        let transfer = Self::from(route.direct.map_or(route.messages, |(_, cost)| cost));
        let delay = match route.kind {
            ResourceKind::Loopback => OWN_DELAY,
            ResourceKind::IntraNode if route.direct.is_some() && kernel_copies_as_fast() => {
                QUICK_READER_DELAY
            }
            _ => RECEIVER_DELAY,
        };
        Self {
            fixed: transfer.fixed + delay + 2.0 * f64::from(route.messages.latency),
            ..transfer
        }
    }

    pub(super) fn at(self, len: usize) -> f64 {
        self.fixed + self.per_byte * len as f64
    }

    /// The length from which `steady` is the cheaper, if it ever is.
    pub(super) fn overtaken_by(self, steady: Self) -> Option<usize> {
        let gain = self.per_byte - steady.per_byte;
        (gain > 0.0).then(|| ((steady.fixed - self.fixed) / gain) as usize)
    }
}

impl fmt::Display for LinearFunc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:.2} us + {:.3} ns a byte",
            self.fixed / 1000.0,
            self.per_byte
        )
    }
}
