//! A listening socket of either family, and how long its peers wait for a free descriptor.

pub(crate) mod pending;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::SocketFlags;

use crate::poller::{Poller, Watched};
use crate::sys::{host, socket};
use crate::transport::TransportId;

/// Peers wait this long for a shortage to pass. Then they are turned away, so that they fail.
const SHORTAGE_TIMEOUT: Duration = Duration::from_secs(3);

/// Since when peers have had to wait.
#[derive(Debug, Default)]
pub(crate) struct Shortage(Option<Instant>);

impl Shortage {
    /// Reports `error` once, though each tick meets it again. False when it has lasted too long.
    pub(crate) fn may_pass(&mut self, error: &io::Error) -> bool {
        let since = self.0.get_or_insert_with(|| {
            tracing::error!("cannot accept a peer: {}", host::explain(error));
            Instant::now()
        });
        since.elapsed() < SHORTAGE_TIMEOUT
    }

    pub(crate) fn end(&mut self) {
        self.0 = None;
    }
}

#[derive(Debug)]
pub(crate) struct Listener {
    pub(crate) socket: Watched,
    poller: Arc<Poller>,
    tl: TransportId,
    shortage: Shortage,
}

impl Listener {
    pub(crate) fn new(socket: OwnedFd, poller: &Arc<Poller>, tl: TransportId) -> io::Result<Self> {
        Ok(Self {
            socket: Watched::new(socket, poller, tl)?,
            poller: Arc::clone(poller),
            tl,
            shortage: Shortage::default(),
        })
    }

    /// The next waiting connection. Without a free descriptor, it stays waiting for a while.
    pub(crate) fn accept(&mut self) -> Option<Watched> {
        let take =
            || rustix::net::accept_with(&self.socket, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK);
        let accepted = match take() {
            Ok(socket) => Watched::new(socket, &self.poller, self.tl).map(Some),
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => Ok(None),
            // The kernel looks for a descriptor before it looks for a connection.
            Err(_) if !socket::becomes(&self.socket, PollFlags::IN, Timespec::default()) => {
                Ok(None)
            }
            Err(error) => Err(error.into()),
        };
        match &accepted {
            Err(error) if self.shortage.may_pass(error) => return None,
            Err(_) => self
                .poller
                .with_spare_descriptor(|| while take().is_ok() {}),
            Ok(_) => {}
        }
        self.shortage.end();
        accepted.ok()?
    }
}
