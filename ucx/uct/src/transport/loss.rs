//! Logging lost peers.
//!
//! A worker that is destroyed says so, and is no loss. A process that exits looks the same as one
//! that is killed, so its end is logged only when something here has depended on it.

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::fmt;
use std::net::IpAddr;

use crate::address::{Address, ProcessName, WorkerId};

/// How many peers are remembered, so that each is logged once however many links it had.
const REMEMBERED: usize = 256;

/// The end of a link that the peer has not announced.
#[derive(Clone, Debug)]
pub struct Loss {
    peer: WorkerId,
    pub(crate) ip: Option<IpAddr>,
    pub(crate) process: Option<ProcessName>,
    /// `None` if the peer's process has ended.
    fault: Option<String>,
}

impl Loss {
    pub(crate) fn new(peer: WorkerId, fault: Option<String>) -> Self {
        Self {
            peer,
            ip: None,
            process: None,
            fault,
        }
    }

    /// The worker that is lost.
    pub fn peer(&self) -> WorkerId {
        self.peer
    }

    /// Takes the host's name and the process id from the peer's address.
    pub fn identify(&mut self, peer: &Address) {
        self.process = peer.process.clone().or(self.process.take());
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lost worker {}", self.peer)?;
        if let Some(ProcessName { host, pid }) = &self.process {
            write!(f, " on host {}", host.escape_debug())?;
            if *pid != 0 {
                write!(f, ", pid {pid}")?;
            }
        }
        if let Some(ip) = self.ip {
            write!(f, " at {ip}")?;
        }
        let ended = "its process has ended, or has reset the connection";
        write!(f, ": {}", self.fault.as_deref().unwrap_or(ended))
    }
}

/// The peers that a worker has lost lately, each with whether it has drawn its warning.
#[derive(Debug, Default)]
pub struct LossLog(VecDeque<(Loss, bool)>);

impl LossLog {
    /// Records a loss, and warns of it if it is a fault or `is_needed`.
    pub fn record(&mut self, loss: Loss, is_needed: bool) {
        let (peer, is_fault) = (loss.peer, loss.fault.is_some());
        if !self.0.iter().any(|(known, _)| known.peer == peer) {
            if !is_fault && !is_needed {
                tracing::debug!("{loss}; nothing was outstanding");
            }
            self.0.truncate(REMEMBERED - 1);
            self.0.push_front((loss, false));
        }
        if is_fault || is_needed {
            self.warn_of(peer);
        }
    }

    /// Warns of the loss of `peer`, unless that was done or it has ended in order.
    pub fn warn_of(&mut self, peer: WorkerId) {
        let entry = self.0.iter_mut().find(|(loss, _)| loss.peer == peer);
        if let Some((loss, has_warned @ false)) = entry {
            *has_warned = true;
            tracing::warn!("{loss}");
        }
    }
}
