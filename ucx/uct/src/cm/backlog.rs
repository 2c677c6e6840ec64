//! The passive side: listeners, and their clients up to the end of the request.

use std::collections::VecDeque;
use std::io;
use std::os::fd::RawFd;

use slotmap::SlotMap;

use super::channel::Channel;
use super::listener::CmListener;
use super::msg::{Api, CmMsg, Kind, Malformed, NO_WIRE_VERSION};
use super::request::{Request, Requests};
use super::{CmEvent, ConnManager, ListenerId};
use crate::accept::pending::PendingAccepts;
use crate::sys::host;

#[derive(Debug, Default)]
pub(super) struct Backlog {
    pub(super) listeners: SlotMap<ListenerId, CmListener>,
    /// Accepted channels whose request is not whole yet.
    pub(super) pending: PendingAccepts<(ListenerId, Channel)>,
    requests: Requests,
    /// Only the first bad client draws a warning, so that a port scan does not fill the log.
    has_warned: bool,
}

impl ConnManager {
    /// Rejects a request whose private data the owner cannot read.
    pub(crate) fn reject_damaged(&mut self, request: Request) {
        self.backlog.report(&Malformed::Damaged.into());
        request.reject();
    }
}

impl Backlog {
    pub(super) fn stop_listening(&mut self, id: ListenerId) {
        self.listeners.remove(id);
        self.pending.retain(|(listener, _)| *listener != id);
    }

    pub(super) fn on_ready(&mut self, fd: RawFd, api: Api, events: &mut VecDeque<CmEvent>) {
        let mut next = self.pending.remove(fd);
        while let Some((listener, channel)) = next.take().or_else(|| self.accept(fd, api)) {
            match self.read_request(listener, channel) {
                Ok(request) => events.extend(request.map(|it| CmEvent::Request(listener, it))),
                Err(error) => self.report(&error),
            }
        }
    }

    fn report(&mut self, error: &io::Error) {
        let complaint = format!("a listener has dropped a client: {}", host::explain(error));
        let why = error.get_ref().and_then(|it| it.downcast_ref());
        let is_harmless = error.kind() == io::ErrorKind::ConnectionReset
            || why == Some(&Malformed::WireVersion(NO_WIRE_VERSION));
        match is_harmless || std::mem::replace(&mut self.has_warned, true) {
            true => tracing::debug!("{complaint}"),
            false => tracing::warn!("{complaint}"),
        }
    }

    fn accept(&mut self, fd: RawFd, api: Api) -> Option<(ListenerId, Channel)> {
        let mut listeners = self.listeners.iter_mut();
        let (id, channel) = listeners.find_map(|(id, it)| Some((id, it.accept(fd, api)?)))?;
        Some((id, channel.map_err(|error| self.report(&error)).ok()?))
    }

    fn read_request(
        &mut self,
        listener: ListenerId,
        mut channel: Channel,
    ) -> io::Result<Option<Request>> {
        let received = channel.receive().inspect_err(|_| {
            // The answer's header tells a client of another release or API what is wrong.
            let _ = channel.send(Kind::Reject, &[]);
        });
        let Some(CmMsg { kind, data }) = received? else {
            self.pending.insert(channel.fd.raw(), (listener, channel));
            return Ok(None);
        };
        match kind {
            Kind::Request => self.requests.add(channel, data).map(Some),
            Kind::RelayedReject => {
                self.requests.on_relayed_reject(&data);
                Ok(None)
            }
            _ => Err(Malformed::Damaged.into()),
        }
    }
}
