//! The state machine of one connection.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::Instant;

use rustix::net::{self, Shutdown};
use ucx_ucs::fork::WithheldFd;
use ucx_ucs::{Error, Result};

use super::channel::Channel;
use super::connect::Connect;
use super::msg::{CmMsg, Kind};
use super::{CmEvent, ConnEvent, ConnId, ConnManager};
use crate::sys::socket;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    /// A client whose channel is still connecting.
    Connecting,
    /// A client that waits for its owner to supply the request.
    Resolved,
    /// A client that waits for the server's decision.
    Requested,
    /// A server that waits for its client's notification.
    Accepted,
    Connected,
    /// This side has disconnected, and the other has not.
    Disconnecting,
    /// The other side has disconnected, and this one has not.
    PeerDisconnected,
    Closed,
}

#[derive(Debug)]
pub(super) struct CmConn {
    pub(super) stage: Stage,
    /// `None` once nothing more can arrive, and while a client waits to connect again.
    pub(super) channel: Option<Channel>,
    /// The socket after the peer's disconnect, which completes when this is closed.
    half_closed: Option<WithheldFd>,
    /// For the log. The kernel forgets it when the connection fails.
    pub(super) remote: SocketAddr,
    /// A client has it until it is accepted.
    pub(super) connect: Option<Box<Connect>>,
    /// When to probe an rdmacm channel next.
    pub(super) next_probe: Option<Instant>,
    pub(super) has_keepalive: bool,
}

impl ConnManager {
    pub(super) fn add(
        &mut self,
        channel: Channel<OwnedFd>,
        remote: SocketAddr,
        stage: Stage,
        connect: Option<Box<Connect>>,
    ) -> io::Result<ConnId> {
        let channel = self.watch(channel)?;
        let id = self.conns.insert(CmConn {
            stage,
            channel: None,
            half_closed: None,
            remote,
            connect,
            next_probe: None,
            has_keepalive: false,
        });
        self.set_channel(id, channel);
        Ok(id)
    }

    pub(super) fn set_channel(&mut self, id: ConnId, channel: Channel) {
        self.take_channel(id);
        self.by_fd.insert(channel.fd.raw(), id);
        self.conns[id].channel = Some(channel);
        self.schedule_probe(id);
    }

    pub(super) fn take_channel(&mut self, id: ConnId) -> Option<Channel> {
        let conn = self.conns.get_mut(id)?;
        let channel = conn.channel.take()?;
        conn.next_probe = None;
        self.by_fd.remove(&channel.fd.raw());
        Some(channel)
    }

    pub(crate) fn contains(&self, id: ConnId) -> bool {
        self.conns.contains_key(id)
    }

    /// Our address and the peer's. `None` if the channel is not a TCP socket.
    pub(crate) fn socket_ends(&self, id: ConnId) -> Result<Option<(SocketAddr, SocketAddr)>> {
        let channel = self.conns[id]
            .channel
            .as_ref()
            .ok_or(Error::ConnectionReset)?;
        let ends = channel.rdmacm.is_none().then(|| channel.ends());
        ends.transpose().or(Err(Error::ConnectionReset))
    }

    /// Makes a connection give up on an unreachable host within seconds.
    pub(crate) fn enable_keepalive(&mut self, id: ConnId) {
        if let Some(conn) = self.conns.get_mut(id) {
            conn.has_keepalive = true;
            if let Some(channel) = conn.channel.as_ref().filter(|it| it.rdmacm.is_none()) {
                self.timeouts.shorten(&channel.fd);
            }
        }
    }

    /// Tells the server that its client has been accepted.
    pub fn notify(&mut self, id: ConnId, data: &[u8]) -> Result {
        let conn = self.conns.get_mut(id).ok_or(Error::InvalidParam)?;
        let channel = conn.channel.as_mut().ok_or(Error::NotConnected)?;
        match conn.stage {
            Stage::Connected => Ok(channel.send(Kind::Notify, data).map(drop)?),
            _ => Err(Error::Busy),
        }
    }

    /// Starts or completes a disconnect. False if this side has started one before, and the other
    /// has yet to follow.
    pub fn disconnect(&mut self, id: ConnId) -> Result<bool> {
        let conn = self.conns.get_mut(id).ok_or(Error::InvalidParam)?;
        conn.stage = match conn.stage {
            Stage::Connected => Stage::Disconnecting,
            Stage::PeerDisconnected => Stage::Closed,
            Stage::Disconnecting => return Ok(false),
            Stage::Closed => return Err(Error::NotConnected),
            _ => return Err(Error::Busy),
        };
        if let Some(channel) = &conn.channel {
            // If this fails, the poller reports the socket.
            let _ = net::shutdown(&channel.fd, Shutdown::Write);
        }
        conn.half_closed = None;
        Ok(true)
    }

    /// Ends a connection in any stage, and forgets it.
    pub fn close(&mut self, id: ConnId) {
        self.take_channel(id);
        self.conns.remove(id);
    }

    /// Takes the TCP socket away from a connection, which is then good only for closing. `None` if
    /// the channel is not one.
    pub(crate) fn take_socket(&mut self, id: ConnId) -> Result<Option<OwnedFd>> {
        let channel = self.take_channel(id).ok_or(Error::ConnectionReset)?;
        Ok(channel
            .rdmacm
            .is_none()
            .then(|| channel.fd.into_fd())
            .transpose()?)
    }

    /// Handles at most one message, so that the owner can take the socket right after it.
    pub(super) fn advance(&mut self, id: ConnId) {
        let event = match self.conns[id].stage {
            Stage::Connecting => self.finish_connect(id),
            _ => self.receive(id),
        };
        match event {
            Ok(event) => self.events.extend(event.map(|it| CmEvent::Conn(id, it))),
            Err(error) => self.retry_or_fail(id, error),
        }
    }

    fn receive(&mut self, id: ConnId) -> io::Result<Option<ConnEvent>> {
        let conn = &mut self.conns[id];
        let channel = conn.channel.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        let Some(CmMsg { kind, data }) = channel.receive()? else {
            return Ok(None);
        };
        let event = match (conn.stage, kind) {
            (Stage::Requested, Kind::Accept) => ConnEvent::Accepted(Ok(data)),
            (Stage::Accepted, Kind::Notify) => ConnEvent::Notified(Ok(data)),
            (Stage::Connected | Stage::Disconnecting, Kind::Notify) => return Ok(None),
            (Stage::Requested, Kind::Reject) => {
                self.end(id, Error::Rejected);
                return Ok(None);
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        if channel.rdmacm.is_some() {
            tracing::info!("met {} over rdmacm", conn.remote);
        }
        (conn.stage, conn.connect, conn.next_probe) = (Stage::Connected, None, None);
        Ok(Some(event))
    }

    /// Logs why the channel has failed, and ends the connection.
    pub(super) fn fail(&mut self, id: ConnId, error: &io::Error) {
        use io::ErrorKind::{ConnectionRefused, ConnectionReset, InvalidData};
        let CmConn { stage, remote, .. } = self.conns[id];
        let status = match (stage, error.kind()) {
            (Stage::Connecting | Stage::Resolved | Stage::Requested, InvalidData) => {
                tracing::error!("cannot use the server at {remote}: {error}");
                Error::Unreachable
            }
            (Stage::Connecting, kind) => {
                tracing::info!("cannot connect to {remote}: {error}");
                match kind {
                    ConnectionRefused => Error::NotConnected,
                    _ => Error::Unreachable,
                }
            }
            (Stage::Requested, ConnectionReset) => {
                tracing::warn!(
                    "the server at {remote} closed the connection without an answer; it has ended, or it does not run on ucx-rs"
                );
                Error::ConnectionReset
            }
            _ => {
                if socket::is_outage(error) {
                    tracing::warn!("lost the connection to {remote}: {error}");
                }
                Error::ConnectionReset
            }
        };
        self.end(id, status);
    }

    /// Stops reading from the channel, and queues the event that the stage was waiting for.
    pub(crate) fn end(&mut self, id: ConnId, status: Error) {
        let channel = self.take_channel(id);
        let is_open = |conn: &&mut CmConn| channel.is_some() || conn.connect.is_some();
        let Some(conn) = self.conns.get_mut(id).filter(is_open) else {
            return;
        };
        conn.connect = None;
        let event = match std::mem::replace(&mut conn.stage, Stage::Closed) {
            Stage::Connecting | Stage::Resolved | Stage::Requested => {
                ConnEvent::Accepted(Err(status))
            }
            Stage::Accepted => ConnEvent::Notified(Err(status)),
            Stage::Connected => {
                conn.half_closed = channel.and_then(|it| Some(it.fd.into_fd().ok()?.into()));
                conn.stage = Stage::PeerDisconnected;
                ConnEvent::Disconnected
            }
            _ => ConnEvent::Disconnected,
        };
        self.events.push_back(CmEvent::Conn(id, event));
    }
}
