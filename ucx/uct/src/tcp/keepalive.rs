//! Noticing that a peer's host can no longer be reached.
//!
//! It is the peer's kernel that answers, so a process that is stopped or slow is never taken for
//! dead. The kernel probes an idle connection by itself. One with data in flight would be retried
//! for a quarter of an hour, and `TCP_USER_TIMEOUT` would also end it when the peer merely does not
//! read, so we look at those ourselves.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::net::sockopt;
use ucx_ucs::config::Config;

use crate::sys::socket::{self, Delivery};

/// The kernel's limits for the two times, and for the count.
const LONGEST: Duration = Duration::from_secs(32767);
const MOST_PROBES: u32 = 127;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Keepalive {
    idle: Duration,
    pub(crate) interval: Duration,
    probes: u32,
}

/// What a connection's sent bytes have come to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Delivered,
    Waiting,
    Cut,
}

impl Keepalive {
    /// Nothing if it is turned off.
    pub(crate) fn new(config: &Config) -> Option<Self> {
        let seconds = |time: Option<Duration>, auto| {
            let time = time.unwrap_or(Duration::from_secs(auto));
            (time != Duration::MAX).then(|| time.clamp(Duration::from_secs(1), LONGEST))
        };
        Some(Self {
            idle: seconds(config.tcp_keepidle.0, 10)?,
            interval: seconds(config.tcp_keepintvl.0, 2)?,
            probes: config.tcp_keepcnt.0.unwrap_or(5).clamp(1, MOST_PROBES),
        })
    }

    pub(crate) fn apply(&self, socket: impl AsFd) -> io::Result<()> {
        sockopt::set_tcp_keepidle(&socket, self.idle)?;
        sockopt::set_tcp_keepintvl(&socket, self.interval)?;
        sockopt::set_tcp_keepcnt(&socket, self.probes)?;
        Ok(sockopt::set_socket_keepalive(&socket, true)?)
    }

    pub(crate) fn judge(&self, socket: impl AsFd) -> Verdict {
        socket::delivery(socket).map_or(Verdict::Delivered, |delivery| self.verdict(delivery))
    }

    fn verdict(&self, delivery: Delivery) -> Verdict {
        // A full window is probed ever more rarely, so silence alone proves nothing.
        if delivery.unanswered >= 2 && delivery.silence >= self.idle + self.interval * self.probes {
            Verdict::Cut
        } else if delivery.is_outstanding {
            Verdict::Waiting
        } else {
            Verdict::Delivered
        }
    }
}

#[cfg(test)]
mod tests {
    use rustix::net::{AddressFamily, SocketType};

    use super::*;

    #[test]
    fn the_settings_reach_the_socket() {
        let mut config = Config::default();
        for (name, value) in [("IDLE", "7s"), ("INTVL", "3s"), ("CNT", "4")] {
            config.modify(&format!("TCP_KEEP{name}"), value).unwrap();
        }
        let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        Keepalive::new(&config).unwrap().apply(&socket).unwrap();
        assert_eq!(sockopt::socket_keepalive(&socket), Ok(true));
        assert_eq!(sockopt::tcp_keepidle(&socket), Ok(Duration::from_secs(7)));
        assert_eq!(sockopt::tcp_keepintvl(&socket), Ok(Duration::from_secs(3)));
        assert_eq!(sockopt::tcp_keepcnt(&socket), Ok(4));
    }

    #[test]
    fn a_cut_takes_both_silence_and_tries_that_went_unanswered() {
        let keepalive = Keepalive::new(&Config::default()).unwrap();
        let verdict = |unanswered, seconds| {
            keepalive.verdict(Delivery {
                is_outstanding: true,
                unanswered,
                silence: Duration::from_secs(seconds),
            })
        };
        assert_eq!(
            [verdict(0, 100), verdict(5, 19), verdict(5, 20)],
            [Verdict::Waiting, Verdict::Waiting, Verdict::Cut]
        );
    }
}
