//! A connection on which notes are exchanged.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use ucx_ucs::span::{Span, SpanMut};

use super::note::{Malformed, Note};
use super::rdmacm::Connection;
use crate::address::{Address, WorkerId};
use crate::poller::{Poller, Watched};
use crate::sys::socket;
use crate::tl::tcp;
use crate::transport::TransportId;

/// With an `OwnedFd`, it belongs to no worker.
#[derive(Debug)]
pub(super) struct Line<Descriptor = Watched> {
    /// A TCP socket, unless there is a connection of rdmacm, whose news it then announces.
    pub(super) descriptor: Descriptor,
    pub(super) rdmacm: Option<Connection>,
    heard: Vec<u8>,
}

impl<Descriptor: AsFd> Line<Descriptor> {
    pub(super) fn new(descriptor: Descriptor, rdmacm: Option<Connection>) -> Self {
        Self {
            descriptor,
            rdmacm,
            heard: Vec::new(),
        }
    }

    pub(super) fn local(&self) -> io::Result<SocketAddr> {
        match &self.rdmacm {
            Some(connection) => Ok(connection.local()),
            None => tcp::local_address(&self.descriptor),
        }
    }

    pub(super) fn remote(&self) -> io::Result<SocketAddr> {
        match &self.rdmacm {
            Some(connection) => Ok(connection.remote()),
            None => socket::remote_address(&self.descriptor),
        }
    }

    /// The next note, once it is whole. Reads nothing past it.
    pub(super) fn listen(&mut self) -> io::Result<Option<Note>> {
        let invalid = |why| io::Error::new(io::ErrorKind::InvalidData, why);
        loop {
            let missing = Note::missing(&self.heard).map_err(invalid)?;
            if missing == 0 {
                let note = Note::unpack(&std::mem::take(&mut self.heard));
                return note.map(Some).ok_or_else(|| invalid(Malformed::Damaged));
            }
            let mut more = vec![0; missing];
            match self.receive(&mut more)? {
                0 => return Ok(None),
                len => self.heard.extend(&more[..len]),
            }
        }
    }

    fn receive(&mut self, into: &mut [u8]) -> io::Result<usize> {
        match &mut self.rdmacm {
            Some(connection) => connection.receive(into),
            None => socket::receive(&self.descriptor, SpanMut::from(into), SpanMut::EMPTY),
        }
    }

    /// Sends a note, which fits any idle line. False while the line is still connecting.
    pub(super) fn say(&mut self, note: &Note) -> io::Result<bool> {
        let packed = note.pack();
        if let Some(connection) = &mut self.rdmacm {
            return connection.send(&packed);
        }
        match socket::send(&self.descriptor, Span::from(&packed[..]), Span::EMPTY)? {
            0 => Ok(false),
            len if len == packed.len() => Ok(true),
            _ => Err(io::ErrorKind::WriteZero.into()),
        }
    }
}

impl Line<OwnedFd> {
    pub(super) fn of_rdmacm((connection, descriptor): (Connection, OwnedFd)) -> Self {
        Self::new(descriptor, Some(connection))
    }

    pub(super) fn watch(self, poller: &Arc<Poller>) -> io::Result<Line> {
        let descriptor = Watched::new(self.descriptor, poller, TransportId::Cm)?;
        Ok(Line::new(descriptor, self.rdmacm))
    }
}

impl Line {
    /// Takes it out of the poller, between two notes.
    pub(super) fn release(self) -> io::Result<Line<OwnedFd>> {
        Ok(Line::new(self.descriptor.into_fd()?, self.rdmacm))
    }
}

/// A client that waits for a listener's decision. It belongs to no worker, so any can accept it.
#[derive(Debug)]
pub struct ConnRequest {
    pub(super) line: Line<OwnedFd>,
    pub(crate) client: Address,
    /// The number by which the client names the pair of endpoints.
    pub pairing: u64,
    /// The number that the client's application sent, if any.
    pub client_id: Option<u64>,
    /// Where the client connects from.
    pub remote: SocketAddr,
    /// Where it connects to.
    pub local: SocketAddr,
}

impl ConnRequest {
    /// The client's worker.
    pub fn worker(&self) -> WorkerId {
        self.client.worker()
    }

    /// Turns the client away.
    pub fn reject(mut self) {
        // A client that has gone needs no answer.
        let _ = self.line.say(&Note::Reject);
    }
}
