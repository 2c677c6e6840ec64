//! A socket on which notes are exchanged.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};

use ucx_ucs::span::{Span, SpanMut};

use super::note::{Malformed, Note};
use crate::address::{Address, WorkerId};
use crate::poller::Watched;
use crate::sys::socket;

#[derive(Debug)]
pub(super) struct Line {
    pub(super) socket: Watched,
    heard: Vec<u8>,
}

impl Line {
    pub(super) fn new(socket: Watched) -> Self {
        Self {
            socket,
            heard: Vec::new(),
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
            match socket::receive(&self.socket, SpanMut::from(&mut more[..]), SpanMut::EMPTY)? {
                0 => return Ok(None),
                len => self.heard.extend(&more[..len]),
            }
        }
    }
}

/// Sends a note, which fits any idle socket. False while the socket is still connecting.
pub(super) fn say(socket: impl AsFd, note: &Note) -> io::Result<bool> {
    let packed = note.pack();
    match socket::send(socket, Span::from(&packed[..]), Span::EMPTY)? {
        0 => Ok(false),
        len if len == packed.len() => Ok(true),
        _ => Err(io::ErrorKind::WriteZero.into()),
    }
}

/// A client that waits for a listener's decision. It belongs to no worker, so any can accept it.
#[derive(Debug)]
pub struct Caller {
    pub(super) socket: OwnedFd,
    pub(super) client: Address,
    /// The number by which the client names the pair of endpoints.
    pub pairing: u64,
    /// The number that the client's application sent, if any.
    pub client_id: Option<u64>,
    /// Where the client connects from.
    pub remote: SocketAddr,
    /// Where it connects to.
    pub local: SocketAddr,
}

impl Caller {
    /// The client's worker.
    pub fn worker(&self) -> WorkerId {
        self.client.worker()
    }

    /// Turns the client away.
    pub fn reject(self) {
        // A client that has gone needs no answer.
        let _ = say(&self.socket, &Note::Reject);
    }
}
