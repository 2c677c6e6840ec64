//! Telling upstream UCX's listener from a slow one of ours, since neither answers a request.
//!
//! A second connection sends a header that is too short for upstream to act on, and later ends its
//! side. Ours refuses that header whenever it reads it, and resets a connection that it drops unread.
//! So only a foreign listener closes it in order without a word.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;

use rustix::net::{self, RecvFlags, Shutdown};
use ucx_ucs::fork::WithheldFd;

use super::msg::Api;
use crate::sys::socket;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Connecting,
    Asked,
    ShutDown,
}

/// What a step has found out.
pub(super) enum Finding {
    NothingYet,
    /// The listener is ours, or there is no telling.
    NotForeign,
    Foreign,
}

/// The second connection.
#[derive(Debug)]
pub(super) struct Identification {
    socket: WithheldFd,
    step: Step,
}

impl Identification {
    pub(super) fn start(mut from: SocketAddr, to: SocketAddr) -> io::Result<Self> {
        from.set_port(0);
        let socket = socket::bound_tcp(from)?;
        socket::start_connect(&socket, to)?;
        Ok(Self {
            socket: socket.into(),
            step: Step::Connecting,
        })
    }

    /// Takes the next step. The listener needs time between two of them.
    pub(super) fn advance(&mut self, api: Api) -> Finding {
        self.try_advance(api).unwrap_or(Finding::NotForeign)
    }

    fn try_advance(&mut self, api: Api) -> io::Result<Finding> {
        let socket = self.socket.as_fd();
        if self.step == Step::Connecting {
            if socket::send_whole(socket, &api.identification())? {
                self.step = Step::Asked;
            }
            return Ok(Finding::NothingYet);
        }
        match (net::recv(socket, &mut [0], RecvFlags::empty()), self.step) {
            (Ok((0, _)), Step::ShutDown) => Ok(Finding::Foreign),
            (Err(rustix::io::Errno::AGAIN), step) => {
                // Only now, since a proxy may answer this by closing.
                if step == Step::Asked {
                    net::shutdown(socket, Shutdown::Write)?;
                    self.step = Step::ShutDown;
                }
                Ok(Finding::NothingYet)
            }
            _ => Ok(Finding::NotForeign),
        }
    }
}
