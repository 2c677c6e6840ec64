//! Listeners and their clients, and the move from the lobby to a real link.

use std::net::SocketAddr;

use ucx_ucs::{Error, Result};

use super::Transports;
use crate::address::Address;
use crate::cm::{Agreement, Choice, ConnRequest, ListenerId, Lobby, Outcome};
use crate::tl::tcp::Tcp;
use crate::transport::Receiver;
use crate::transport::{LinkId, Slot, TransportId};

fn in_lobby(slot: Slot) -> LinkId {
    LinkId {
        tl: TransportId::Cm,
        slot,
    }
}

impl Transports {
    fn lobby(&mut self) -> &mut Lobby {
        // A failure may be known at once, and then no descriptor announces it.
        self.wake();
        let timeouts = self.tcp.as_ref().map(Tcp::timeouts);
        self.lobby.get_or_insert_with(|| {
            Lobby::new(
                &self.poller,
                timeouts.unwrap_or_default(),
                self.ways.clone(),
            )
        })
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
    pub fn connect_sockaddr(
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

    /// Takes a client of any worker's listener. The link is like that of [`connect_sockaddr`](Self::connect_sockaddr).
    pub fn accept(&mut self, caller: ConnRequest) -> Result<LinkId> {
        let server = self.address.clone();
        let may_stay = self.may_stay(&caller.client, (caller.local, caller.remote));
        self.lobby().accept(caller, &server, may_stay).map(in_lobby)
    }

    /// Whether our settings let the socket on which we have met `peer` carry data.
    fn may_stay(&self, peer: &Address, ends: (SocketAddr, SocketAddr)) -> bool {
        (self.tcp.as_ref()).is_some_and(|tcp| tcp.may_adopt(peer, ends))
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
                Outcome::Called(listener, caller) => receiver.on_conn_request(listener, caller),
                Outcome::Ended(slot, agreement) => {
                    let moved = agreement.and_then(|agreement| {
                        Ok((agreement.peer.clone(), self.move_in(agreement)?))
                    });
                    match moved {
                        Ok((peer, link)) => receiver.on_connected(in_lobby(slot), link, peer),
                        Err(error) => receiver.on_link_down(in_lobby(slot), None, error),
                    }
                }
            }
        }
        count
    }

    fn move_in(&mut self, mut agreement: Agreement) -> Result<LinkId> {
        let peer = agreement.peer.worker();
        // A socket that is there already serves better than a new one.
        let may_stay = match agreement.choice {
            Some(choice) => choice != Choice::TcpLink,
            None => {
                let ends = agreement.ends().map_err(|_| Error::ConnectionReset)?;
                agreement.peer_may_stay && self.may_stay(&agreement.peer, ends)
            }
        } && agreement.has_socket();
        let tls = [
            TransportId::Self_,
            TransportId::Shm,
            TransportId::Rdma,
            TransportId::Tcp,
        ];
        let tls = &tls[..tls.len() - usize::from(may_stay)];
        if agreement.choice != Some(Choice::Socket) {
            match self.connect_by(tls, &agreement.peer) {
                Ok(link) => {
                    agreement.conclude(match link.tl {
                        TransportId::Tcp => Choice::TcpLink,
                        _ => Choice::Link,
                    })?;
                    return Ok(link);
                }
                // The client has opened such a link, and is gone since.
                Err(_) if agreement.choice.is_some() => return Err(Error::ConnectionReset),
                Err(_) => {}
            }
        }
        let Some(tcp) = self.tcp.as_mut().filter(|_| may_stay) else {
            tracing::error!(
                "no route to worker {peer} that both sides allow: it offers {}, and this worker has {}; check UCX_TLS and UCX_NET_DEVICES on both sides",
                agreement.peer.offers(),
                self.address.offers(),
            );
            return Err(Error::Unreachable);
        };
        agreement.conclude(Choice::Socket)?;
        Ok(LinkId {
            tl: TransportId::Tcp,
            slot: tcp.adopt(peer, agreement.into_socket()?)?,
        })
    }
}
