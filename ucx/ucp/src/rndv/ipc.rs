//! The rendezvous of data that a GPU copies in one step: from another process by an IPC handle, or
//! within a worker.
//!
//! The sender acknowledges an IPC copy after it is made, since a forced close may have given the
//! buffer back to its owner meanwhile.

use slotmap::Key;
use ucx_ucs::Result;
use ucx_ucs::codec::Field;
use ucx_ucs::span::{HeapBytes, Span};
use ucx_uct::{LinkId, ResourceKind};

use super::Rndv;
use super::recv::FetchKey;
use crate::dt::Source;
use crate::proto::{Done, EpKey, Io, Links, Outgoing, RndvMsg, id_of};

/// Each has a copy stream of its own. Any further one is waited for at once.
const MOST_COPIES: usize = 8;

impl Rndv {
    pub(super) fn on_ipc_rtr(
        &mut self,
        net: &mut dyn Links,
        (link, send): (LinkId, u64),
        fetch: u64,
        io: &mut Io,
    ) {
        let source = self.sends.source(send, |its| its == link);
        let handle = (io.gpu.as_ref().zip(source)).and_then(|(gpu, source)| gpu.ipc_export(source));
        match handle.and_then(|it| HeapBytes::copy_of(it.to_bytes()[..].into()).ok()) {
            Some(bytes) => {
                let (msg, handle) = (RndvMsg::IpcHandle { fetch }, Source::owned(bytes));
                io.send(
                    link,
                    Outgoing::new(msg, handle, EpKey::null(), Done::Nobody),
                );
            }
            None => self.sends.on_rtr(net, (link, send), fetch, io),
        }
    }

    /// `None` if the message is malformed.
    pub(super) fn on_ipc_handle(
        &mut self,
        link: LinkId,
        key: FetchKey,
        mut data: Span<'_>,
        io: &mut Io,
    ) -> Option<()> {
        let handle = Field::get(&mut data)?;
        let Some(fetch) = self.fetches.get_mut(key).filter(|it| it.link == link) else {
            return Some(());
        };
        let gpu = io.gpu.as_ref().filter(|_| !fetch.is_reading)?;
        let sink = &mut fetch.receive.sink;
        match gpu.ipc_start(sink, &handle, fetch.rts.len) {
            None => self.fetches.send_rtr(key, io),
            Some(Ok(())) if self.ipc_copies.len() < MOST_COPIES => {
                (fetch.is_reading, io.is_busy) = (true, true);
                self.ipc_copies.push(key);
            }
            Some(started) => {
                let copied = gpu.ipc_finish(sink, true)?;
                self.end_ipc_copy(key, started.and(copied), io);
            }
        }
        Some(())
    }

    /// Ends the copies that are done, and returns how many those were.
    pub(super) fn poll_ipc_copies(&mut self, io: &mut Io) -> usize {
        let count = self.ipc_copies.len();
        for key in std::mem::take(&mut self.ipc_copies) {
            if let (Some(gpu), Some(fetch)) = (&io.gpu, self.fetches.get_mut(key)) {
                match gpu.ipc_finish(&mut fetch.receive.sink, false) {
                    Some(copied) => self.end_ipc_copy(key, copied, io),
                    None => self.ipc_copies.push(key),
                }
            }
        }
        count - self.ipc_copies.len()
    }

    fn end_ipc_copy(&mut self, key: FetchKey, copied: Result, io: &mut Io) {
        match self.fetches.get_mut(key).filter(|_| copied.is_ok()) {
            Some(fetch) => {
                fetch.is_reading = false;
                io.control(
                    fetch.link,
                    RndvMsg::IpcDone {
                        send: fetch.rts.send,
                        fetch: id_of(key),
                    },
                );
            }
            None => self.fetches.end(key, copied, io),
        }
    }

    pub(super) fn on_ipc_done(
        &mut self,
        net: &mut dyn Links,
        id: (LinkId, u64),
        fetch: u64,
        io: &mut Io,
    ) {
        let gpu = io.gpu.clone();
        self.sends.answer(net, id, fetch, io, |mut source| {
            let len = source.remaining();
            gpu.inspect(|gpu| gpu.count_read(&mut source, len, false));
            (RndvMsg::IpcAck { fetch }, Source::EMPTY)
        });
    }

    pub(super) fn on_ipc_ack(&mut self, link: LinkId, fetch: u64, io: &mut Io) {
        if let Some(fetch) = self.fetches.take(link, fetch) {
            fetch.end_copied(Ok(()), io);
        }
    }

    /// Serves an RTS that this very worker has sent, if a GPU has either buffer. `None` if not.
    pub(super) fn copy_within_worker(
        &mut self,
        net: &mut dyn Links,
        link: LinkId,
        key: FetchKey,
        io: &mut Io,
    ) -> Option<()> {
        let gpu = io.gpu.as_ref()?;
        let mut is_own = |link| {
            net.describe(link)
                .is_some_and(|(_, it)| it.kind == ResourceKind::Loopback)
        };
        let fetch = self.fetches.get_mut(key).filter(|_| is_own(link))?;
        match gpu.copy(
            self.sends.source(fetch.rts.send, is_own)?,
            &mut fetch.receive.sink,
        )? {
            Ok(()) => self.fetches.on_read(key, true, io),
            failed => self.fetches.end(key, failed, io),
        }
        Some(())
    }
}
