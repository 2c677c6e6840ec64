//! Listeners and their clients, and the move from the lobby to a real link.

use std::net::SocketAddr;

use ucx_ucs::{Error, Result};

use super::Network;
use crate::contract::Receiver;
use crate::link::{Carrier, LinkId, Slot};
use crate::lobby::{Agreement, Caller, ListenerId, Lobby, Outcome};
use crate::tcp::Tcp;

fn in_lobby(slot: Slot) -> LinkId {
    LinkId {
        carrier: Carrier::Lobby,
        slot,
    }
}

impl Network {
    fn lobby(&mut self) -> &mut Lobby {
        // A failure may be known at once, and then no descriptor announces it.
        self.rouse();
        let keepalive = self.tcp.as_ref().and_then(Tcp::keepalive);
        self.lobby
            .get_or_insert_with(|| Lobby::new(&self.poller, keepalive, self.ways.clone()))
    }

    /// Starts to take clients, which polls report. Returns the address with its port filled in.
    pub fn listen(&mut self, at: SocketAddr) -> Result<(ListenerId, SocketAddr)> {
        self.lobby().listen(at)
    }

    /// Closes the port. Clients that were reported are not affected.
    pub fn stop_listening(&mut self, listener: ListenerId) {
        self.lobby().stop_listening(listener);
    }

    /// Calls a listener. The link takes nothing, and a later poll reports it moved or down.
    /// Returns our end's address too.
    pub fn call(
        &mut self,
        from: Option<SocketAddr>,
        to: SocketAddr,
        pairing: u64,
        client_id: Option<u64>,
    ) -> Result<(LinkId, SocketAddr)> {
        let client = self.address.clone();
        let (slot, local) = self.lobby().call((from, to), &client, pairing, client_id)?;
        Ok((in_lobby(slot), local))
    }

    /// Takes a client of any worker's listener. The link is like that of [`call`](Self::call).
    pub fn accept(&mut self, caller: Caller) -> Result<LinkId> {
        let server = self.address.clone();
        self.lobby().accept(caller, &server).map(in_lobby)
    }

    /// Acts on what has happened in the lobby, and returns how much that was.
    pub(super) fn settle_lobby(&mut self, receiver: &mut impl Receiver) -> usize {
        let outcomes = self
            .lobby
            .as_mut()
            .map(Lobby::take_outcomes)
            .unwrap_or_default();
        let count = outcomes.len();
        for outcome in outcomes {
            match outcome {
                Outcome::Called(listener, caller) => receiver.on_caller(listener, caller),
                Outcome::Ended(slot, agreement) => {
                    let moved = agreement.and_then(|agreement| {
                        Ok((agreement.peer.clone(), self.move_in(agreement)?))
                    });
                    match moved {
                        Ok((peer, link)) => receiver.on_link_moved(in_lobby(slot), link, peer),
                        Err(error) => receiver.on_link_down(in_lobby(slot), None, error),
                    }
                }
            }
        }
        count
    }

    fn move_in(&mut self, mut agreement: Agreement) -> Result<LinkId> {
        let (peer, choice) = (agreement.peer.worker(), agreement.has_link);
        let carriers = [Carrier::Loopback, Carrier::Shm, Carrier::Rdma, Carrier::Tcp];
        // A socket that is there already serves better than a new one.
        let carriers = &carriers[..carriers.len() - usize::from(agreement.has_socket())];
        if choice != Some(false) {
            match self.connect_by(carriers, &agreement.peer) {
                Ok(link) => {
                    agreement.conclude(true)?;
                    return Ok(link);
                }
                // The client has opened such a link, and is gone since.
                Err(_) if choice.is_some() => return Err(Error::ConnectionReset),
                Err(_) => {}
            }
        }
        let may_stay = agreement.has_socket() && !agreement.peer.tcp.is_empty();
        let Some(tcp) = self.tcp.as_mut().filter(|_| may_stay) else {
            tracing::error!(
                "worker {peer} shares neither memory nor RDMA with this one, and one of them may not use TCP; check UCX_TLS and UCX_NET_DEVICES on both sides"
            );
            return Err(Error::Unreachable);
        };
        agreement.conclude(false)?;
        Ok(LinkId {
            carrier: Carrier::Tcp,
            slot: tcp.adopt(peer, agreement.into_socket()?)?,
        })
    }
}
