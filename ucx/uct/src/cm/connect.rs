//! The active side: a client's attempts to get its request to the listener.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use ucx_ucs::{Error, Result};

use super::channel::Channel;
use super::conn::Stage;
use super::identify::{Finding, Identification};
use super::msg::{Api, Kind, Malformed};
use super::priority::Backend;
use super::rdmacm::{self, Connection};
use super::{ConnEvent, ConnId, ConnManager};
use crate::accept::pending::{HandshakeTimer, await_connection};
use crate::sys::socket;
use crate::tl::tcp::{LONGEST_OUTAGE, may_be_outage};

/// How long rdmacm may take while TCP is left to try. A host that has no RDMA does not answer at
/// all, and the kernel gives up only after a minute or more.
const HEAD_START: Duration = Duration::from_secs(2);

/// What a client needs to connect, or to connect again.
#[derive(Debug)]
pub(super) struct Connect {
    /// The request's private data, once the owner has supplied it.
    request: Option<Vec<u8>>,
    /// The owner has had [`ConnEvent::Resolved`].
    is_resolved: bool,
    local: SocketAddr,
    backend: Backend,
    fallback: Option<Backend>,
    handshake: HandshakeTimer,
    started: Instant,
    /// How many attempts have failed in what looks like an outage.
    retries: u32,
    identification: Option<Identification>,
}

impl Connect {
    /// How long the current backend may take to connect.
    pub(super) fn head_start(&self) -> Option<Duration> {
        matches!((self.backend, self.fallback), (Backend::Rdmacm(_), Some(_))).then_some(HEAD_START)
    }
}

impl ConnManager {
    /// Starts a client, and returns its local address too. With no `request`, it reports
    /// [`ConnEvent::Resolved`] and waits for [`send_request`](Self::send_request).
    pub fn connect(
        &mut self,
        from: Option<SocketAddr>,
        to: SocketAddr,
        request: Option<Vec<u8>>,
    ) -> Result<(ConnId, SocketAddr)> {
        let (mut backend, mut fallback) = match to.ip().is_unspecified() {
            true => (Backend::Tcp, None),
            false => self.priority.at(to.ip()),
        };
        if matches!(fallback, Some(Backend::Tcp)) && rdmacm::is_crowded() {
            (backend, fallback) = (Backend::Tcp, None);
        }
        let (channel, started) = loop {
            if let Backend::Tcp = backend {
                let socket = match from {
                    Some(from) => socket::bound_tcp(from)
                        .map_err(|error| backend.report("connect from", from, &error)),
                    None => socket::new_tcp(to.ip())
                        .map_err(|error| backend.report("connect to", to, &error)),
                }?;
                let started = socket::start_connect(&socket, to);
                break (Channel::new(self.api, socket, None), started);
            }
            let from = from.or(self.priority.source_address(to));
            match source(from, to).and_then(|from| self.open_channel(backend, from, to)) {
                Ok(channel) => break (channel, Ok(())),
                Err(error) => {
                    let next = fallback.take();
                    let next = next.ok_or_else(|| backend.report("connect to", to, &error))?;
                    tracing::debug!("{backend:?} cannot connect to {to}: {error}");
                    backend = next;
                }
            }
        };
        let (local, has_request) = (channel.local()?, request.is_some());
        let connect = Connect {
            request,
            is_resolved: false,
            local,
            backend,
            fallback,
            handshake: HandshakeTimer::start(),
            started: Instant::now(),
            retries: 0,
            identification: None,
        };
        let id = self.add(channel, to, Stage::Connecting, Some(Box::new(connect)))?;
        if has_request {
            self.schedule_slow_server_checks(id);
        }
        match started {
            Ok(()) => self.advance(id),
            Err(error) => self.retry_or_fail(id, error),
        }
        Ok((id, local))
    }

    /// Supplies the request of a client that has reported [`ConnEvent::Resolved`].
    pub fn send_request(&mut self, id: ConnId, data: Vec<u8>) -> Result {
        let conn = self.conns.get_mut(id).ok_or(Error::InvalidParam)?;
        conn.channel.as_ref().ok_or(Error::NotConnected)?;
        let connect = conn.connect.as_mut();
        let connect = connect.filter(|it| it.is_resolved && it.request.is_none());
        connect.ok_or(Error::Busy)?.request = Some(data);
        self.schedule_slow_server_checks(id);
        if let Err(error) = self.finish_connect(id) {
            self.retry_or_fail(id, error);
        }
        Ok(())
    }

    /// Once the channel is connected, sends the request or asks the owner for it.
    pub(super) fn finish_connect(&mut self, id: ConnId) -> io::Result<Option<ConnEvent>> {
        let conn = &mut self.conns[id];
        let (Some(channel), Some(connect)) = (&mut conn.channel, &mut conn.connect) else {
            return Ok(None);
        };
        let is_connected = match &connect.request {
            Some(request) => channel.send(Kind::Request, request)?,
            None => socket::is_connected(&channel.fd)?,
        };
        (channel.fd).want_write(!is_connected && channel.rdmacm.is_none());
        if is_connected && connect.request.is_some() {
            conn.stage = Stage::Requested;
            connect.handshake.stop();
        } else if is_connected {
            conn.stage = Stage::Resolved;
            let is_first = !std::mem::replace(&mut connect.is_resolved, true);
            return Ok(is_first.then_some(ConnEvent::Resolved(connect.local)));
        }
        Ok(None)
    }

    /// Connects again if that may help, and otherwise ends the connection.
    pub(super) fn retry_or_fail(&mut self, id: ConnId, error: io::Error) {
        let conn = &mut self.conns[id];
        let Some(connect) = &mut conn.connect else {
            return self.fail(id, &error);
        };
        let (backend, remote) = (connect.backend, conn.remote);
        // Once the request has left, the server's application may have it.
        let fallback = (connect.fallback).take_if(|_| conn.stage == Stage::Connecting);
        let retried = if let Some(next) = fallback {
            tracing::info!("{backend:?} does not reach {remote}: {error}; trying {next:?}");
            self.reconnect(id, next, false).map_err(|_| error)
        } else if connect.handshake.may_have_expired(&error) {
            self.reconnect(id, backend, true)
        } else {
            Err(error)
        };
        if let Err(error) = retried {
            self.pause_or_fail(id, &error);
        }
    }

    /// A client of UCP that has not asked for keepalive waits out an outage, as a link would.
    fn pause_or_fail(&mut self, id: ConnId, error: &io::Error) {
        let conn = &mut self.conns[id];
        let is_patient = conn.stage == Stage::Connecting
            && !conn.has_keepalive
            && self.api == Api::Ucp
            && !self.timeouts.is_always_short;
        let Some(connect) = conn.connect.as_mut().filter(|it| {
            is_patient
                && it.started.elapsed() < LONGEST_OUTAGE
                && may_be_outage(error, it.retries > 0, &self.interfaces)
        }) else {
            return self.fail(id, error);
        };
        connect.retries += 1;
        // The first failure can come before the owner has had the chance to ask for keepalive.
        if connect.retries == 2 {
            tracing::warn!(
                "the server at {} does not answer ({error}); trying for {} minutes, in case the network is down. If it is not, check the address and the firewall",
                conn.remote,
                LONGEST_OUTAGE.as_secs() / 60,
            );
        }
        self.take_channel(id);
        self.schedule_retry(id);
    }

    /// Takes a step towards learning whether a server that has not answered ever will.
    pub(super) fn identify_server(&mut self, id: ConnId) {
        let conn = &mut self.conns[id];
        let Some(connect) = &mut conn.connect else {
            return;
        };
        let is_asking = conn.stage == Stage::Requested && matches!(connect.backend, Backend::Tcp);
        let mut identification = connect.identification.take().filter(|_| is_asking);
        if is_asking && identification.is_none() {
            identification = Identification::start(connect.local, conn.remote).ok();
        }
        match identification.as_mut().map(|it| it.advance(self.api)) {
            Some(Finding::Foreign) => self.fail(id, &Malformed::Foreign.into()),
            Some(Finding::NothingYet) => {
                let waited = connect.started.elapsed();
                connect.identification = identification;
                self.schedule_identification(id, waited);
            }
            None if conn.stage != Stage::Requested => {
                let waited = connect.started.elapsed();
                self.schedule_identification(id, waited);
            }
            Some(Finding::NotForeign) | None => {}
        }
    }

    /// Ends a client's pause.
    pub(super) fn retry(&mut self, id: ConnId) {
        let backend = self.conns[id].connect.as_ref().map(|it| it.backend);
        if let Some(Err(error)) = backend.map(|it| self.reconnect(id, it, false)) {
            self.pause_or_fail(id, &error);
        }
    }

    /// Replaces a client's channel.
    fn reconnect(&mut self, id: ConnId, backend: Backend, was_late: bool) -> io::Result<()> {
        let conn = &mut self.conns[id];
        let connect = conn.connect.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        (connect.backend, connect.handshake) = (backend, HandshakeTimer::start());
        // The same port if it is free, since the application may have chosen it or asked for it.
        let (local, mut any_port, remote) = (connect.local, connect.local, conn.remote);
        any_port.set_port(0);
        let channel = (self.open_channel(backend, local, remote))
            .or_else(|_| self.open_channel(backend, any_port, remote))?;
        if was_late && channel.rdmacm.is_none() {
            await_connection(&channel.fd);
        }
        let channel = self.watch(channel)?;
        self.conns[id].stage = Stage::Connecting;
        self.set_channel(id, channel);
        if self.conns[id].has_keepalive {
            self.enable_keepalive(id);
        }
        self.advance(id);
        Ok(())
    }

    fn open_channel(
        &self,
        backend: Backend,
        from: SocketAddr,
        to: SocketAddr,
    ) -> io::Result<Channel<OwnedFd>> {
        if let Backend::Rdmacm(table) = backend {
            let (connection, fd) = Connection::connect(table, from, to)?;
            return Ok(Channel::new(self.api, fd, Some(connection)));
        }
        let socket = socket::bound_tcp(from)?;
        socket::start_connect(&socket, to)?;
        Ok(Channel::new(self.api, socket, None))
    }
}

/// The local address. rdmacm would choose too, but only after the application has been told.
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
