//! Listeners, and their callers up to the end of the request.

use std::io;
use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::sync::Arc;

use rustix::net;
use slotmap::SlotMap;
use ucx_ucs::Result;

use super::line::{Line, say};
use super::note::Note;
use super::{Caller, ListenerId, Outcome, bound_socket, refusal};
use crate::link::Carrier;
use crate::listener::Listener;
use crate::poller::Poller;
use crate::silent::Silent;
use crate::sys::{host, socket};
use crate::tcp;

#[derive(Debug, Default)]
pub(super) struct Reception {
    listeners: SlotMap<ListenerId, Listener>,
    /// Accepted sockets whose request is not whole yet.
    pub(super) strangers: Silent<(ListenerId, Line)>,
    /// Only the first bad caller draws a warning, so that a port scan does not fill the log.
    has_warned: bool,
}

impl Reception {
    pub(super) fn listen(
        &mut self,
        at: SocketAddr,
        poller: &Arc<Poller>,
    ) -> Result<(ListenerId, SocketAddr)> {
        let open = || {
            let socket = bound_socket(at)?;
            net::listen(&socket, i32::MAX)?;
            let address = tcp::local_address(&socket)?;
            io::Result::Ok((Listener::new(socket, poller, Carrier::Lobby)?, address))
        };
        let (listener, address) = open().map_err(|error| refusal("listen at", at, &error))?;
        Ok((self.listeners.insert(listener), address))
    }

    pub(super) fn stop_listening(&mut self, id: ListenerId) {
        self.listeners.remove(id);
        self.strangers.retain(|(listener, _)| *listener != id);
    }

    pub(super) fn on_ready(&mut self, fd: RawFd, outcomes: &mut Vec<Outcome>) {
        let mut next = self.strangers.remove(fd);
        while let Some((listener, line)) = next.take().or_else(|| self.accept_stranger(fd)) {
            match self.hear_stranger(listener, line) {
                Ok(caller) => {
                    outcomes.extend(caller.map(|caller| Outcome::Called(listener, caller)))
                }
                Err(error) => self.report(&error),
            }
        }
    }

    fn report(&mut self, error: &io::Error) {
        let complaint = format!("a listener has dropped a caller: {}", host::explain(error));
        let has_only_left = error.kind() == io::ErrorKind::ConnectionReset;
        match has_only_left || std::mem::replace(&mut self.has_warned, true) {
            true => tracing::debug!("{complaint}"),
            false => tracing::warn!("{complaint}"),
        }
    }

    fn accept_stranger(&mut self, fd: RawFd) -> Option<(ListenerId, Line)> {
        let (id, listener) = self
            .listeners
            .iter_mut()
            .find(|(_, listener)| listener.socket.raw() == fd)?;
        Some((id, Line::new(listener.accept()?)))
    }

    fn hear_stranger(
        &mut self,
        listener: ListenerId,
        mut line: Line,
    ) -> io::Result<Option<Caller>> {
        let heard = line.listen().inspect_err(|_| {
            // The answer's version tells a client of another release what is wrong.
            let _ = say(&line.socket, &Note::Reject);
        });
        match heard? {
            None => self.strangers.insert(line.socket.raw(), (listener, line)),
            Some(Note::Request {
                pairing,
                client_id,
                client,
            }) => {
                let caller = Caller {
                    client,
                    pairing,
                    client_id,
                    local: tcp::local_address(&line.socket)?,
                    remote: socket::remote_address(&line.socket)?,
                    socket: line.socket.into_fd()?,
                };
                return Ok(Some(caller));
            }
            Some(_) => return Err(io::ErrorKind::InvalidData.into()),
        }
        Ok(None)
    }
}
