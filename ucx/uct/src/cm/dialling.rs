//! A client's attempts to get its request to the listener.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net;
use ucx_ucs::Result;

use super::line::Line;
use super::note::Note;
use super::rdmacm::{self, Connection};
use super::ways::Way;
use super::{Lobby, Meeting, Stage, bound_socket, calling_socket, refusal_by};
use crate::accept::pending::{self as silent, Punctuality};
use crate::address::Address;
use crate::transport::Slot;
use crate::transport::Transport;

/// How long rdmacm may take while TCP is left to try. A host that has no RDMA does not answer at
/// all, and the kernel gives up only after a minute or more.
const HEAD_START: Duration = Duration::from_secs(2);

/// What a client needs to call, or to call again.
#[derive(Debug)]
pub(super) struct Call {
    pub(super) request: Note,
    local: SocketAddr,
    way: Way,
    next_way: Option<Way>,
    pub(super) punctuality: Punctuality,
}

impl Call {
    /// How long its present way may take to connect.
    pub(super) fn head_start(&self) -> Option<Duration> {
        matches!((self.way, self.next_way), (Way::Rdmacm(_), Some(_))).then_some(HEAD_START)
    }
}

impl Lobby {
    /// Starts a call, and returns its link and our end's address.
    pub(crate) fn call(
        &mut self,
        (from, to): (Option<SocketAddr>, SocketAddr),
        client: &Address,
        pairing: u64,
        client_id: Option<u64>,
    ) -> Result<(Slot, SocketAddr)> {
        let (mut way, mut next_way) = match to.ip().is_unspecified() {
            true => (Way::Tcp, None),
            false => self.ways.at(to.ip()),
        };
        if matches!(next_way, Some(Way::Tcp)) && rdmacm::is_crowded() {
            (way, next_way) = (Way::Tcp, None);
        }
        let (line, started) = loop {
            if let Way::Tcp = way {
                let socket = calling_socket(from, to)?;
                let started = connect(&socket, to);
                break (Line::new(socket, None), started);
            }
            match source(from, to).and_then(|from| dial(way, from, to)) {
                Ok(line) => break (line, Ok(())),
                Err(error) => {
                    let next = next_way.take();
                    let next = next.ok_or_else(|| refusal_by(way, "connect to", to, &error))?;
                    tracing::debug!("{way:?} cannot call {to}: {error}");
                    way = next;
                }
            }
        };
        let local = line.local()?;
        let call = Call {
            request: Note::Request {
                pairing,
                client_id,
                client: client.clone(),
            },
            local,
            way,
            next_way,
            punctuality: Punctuality::start(),
        };
        let slot = self.add(line, to, Stage::Dialling, Some(Box::new(call)))?;
        self.calls.push_back((slot, Instant::now()));
        match started {
            Ok(()) => self.advance(slot),
            Err(error) => self.on_failure(slot, error),
        }
        Ok((slot, local))
    }

    /// Calls again if that may help, and otherwise ends the meeting.
    pub(super) fn on_failure(&mut self, slot: Slot, error: io::Error) {
        let Some(Some(Meeting {
            remote,
            stage,
            call: Some(call),
            ..
        })) = self.links.get_mut(slot)
        else {
            return self.end(slot, Err(error));
        };
        // Once the request has left, the server's application may have it.
        let next_way = call.next_way.take_if(|_| matches!(stage, Stage::Dialling));
        let outcome = if let Some(next) = next_way {
            tracing::info!(
                "{:?} does not reach {remote}: {error}; trying {next:?}",
                call.way
            );
            self.call_again(slot, next, false).map_err(|_| error)
        } else if call.punctuality.excuses(&error) {
            // The server has tired of waiting for the request.
            let way = call.way;
            self.call_again(slot, way, true)
        } else {
            Err(error)
        };
        if let Err(error) = outcome {
            self.end(slot, Err(error));
        }
    }

    /// Replaces a client's line.
    fn call_again(&mut self, slot: Slot, way: Way, was_late: bool) -> io::Result<()> {
        let Some(Some(Meeting {
            remote,
            call: Some(call),
            ..
        })) = self.links.get(slot)
        else {
            return Ok(());
        };
        // The same port if it can be had, since the application may have chosen it or asked for it.
        let mut any_port = call.local;
        any_port.set_port(0);
        let line = dial(way, call.local, *remote).or_else(|_| dial(way, any_port, *remote))?;
        if was_late && line.rdmacm.is_none() {
            silent::await_connection(&line.descriptor);
        }
        let line = self.watch(line)?;
        if let Some(Some(meeting)) = self.links.get_mut(slot) {
            self.by_descriptor.remove(&meeting.line.descriptor.raw());
            self.by_descriptor.insert(line.descriptor.raw(), slot);
            (meeting.line, meeting.stage) = (line, Stage::Dialling);
            if let Some(call) = &mut meeting.call {
                (call.way, call.punctuality) = (way, Punctuality::start());
            }
            if meeting.is_short {
                self.enable_keepalive(slot);
            }
        }
        self.schedule(slot);
        self.advance(slot);
        Ok(())
    }
}

fn connect(socket: &OwnedFd, to: SocketAddr) -> io::Result<()> {
    match net::connect(socket, &to) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn dial(way: Way, from: SocketAddr, to: SocketAddr) -> io::Result<Line<OwnedFd>> {
    match way {
        Way::Rdmacm(table) => Connection::call(table, from, to).map(Line::of_rdmacm),
        Way::Tcp => {
            let socket = bound_socket(from)?;
            connect(&socket, to)?;
            Ok(Line::new(socket, None))
        }
    }
}

/// Where to call from. rdmacm would choose too, but only after the application has been told.
fn source(from: Option<SocketAddr>, to: SocketAddr) -> io::Result<SocketAddr> {
    if let Some(from) = from.filter(|from| !from.ip().is_unspecified()) {
        return Ok(from);
    }
    // This asks the routing table, and sends nothing.
    let socket = match to {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
    }?;
    socket.connect(to)?;
    let mut source = socket.local_addr()?;
    source.set_port(from.map_or(0, |from| from.port()));
    Ok(source)
}
