//! Listeners, and their callers up to the end of the request.

use std::io;
use std::os::fd::RawFd;

use slotmap::SlotMap;

use super::doors::Doors;
use super::line::Line;
use super::note::Note;
use super::{ConnRequest, ListenerId, Outcome};
use crate::accept::pending::Silent;
use crate::sys::host;

#[derive(Debug, Default)]
pub(super) struct Reception {
    pub(super) listeners: SlotMap<ListenerId, Doors>,
    /// Accepted lines whose request is not whole yet.
    pub(super) strangers: Silent<(ListenerId, Line)>,
    /// Only the first bad caller draws a warning, so that a port scan does not fill the log.
    has_warned: bool,
}

impl Reception {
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
        let mut listeners = self.listeners.iter_mut();
        let (id, line) = listeners.find_map(|(id, doors)| Some((id, doors.admit(fd)?)))?;
        Some((id, line.map_err(|error| self.report(&error)).ok()?))
    }

    fn hear_stranger(
        &mut self,
        listener: ListenerId,
        mut line: Line,
    ) -> io::Result<Option<ConnRequest>> {
        let heard = line.listen().inspect_err(|_| {
            // The answer's version tells a client of another release what is wrong.
            let _ = line.say(&Note::Reject);
        });
        match heard? {
            None => self
                .strangers
                .insert(line.descriptor.raw(), (listener, line)),
            Some(Note::Request {
                pairing,
                client_id,
                client,
            }) => {
                let caller = ConnRequest {
                    client,
                    pairing,
                    client_id,
                    local: line.local()?,
                    remote: line.remote()?,
                    line: line.release()?,
                };
                return Ok(Some(caller));
            }
            Some(_) => return Err(io::ErrorKind::InvalidData.into()),
        }
        Ok(None)
    }
}
