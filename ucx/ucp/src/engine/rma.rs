//! Puts, gets and atomics, carried by messages and done by the worker that owns the memory,
//! unless `direct.rs` can do them here.

use slotmap::Key;
use ucx_arch::Reader;
use ucx_arch::atomic::Op;
use ucx_ucs::span::{HeapBytes, Span, SpanMut};
use ucx_ucs::{Error, Result};
use ucx_uct::{LinkId, MAX_MESSAGE, Urgency};

use super::inbox::{Destination, Fetch, Inbox, Purpose, Receive, Violation};
use super::outbox::{Attempt, Done, Outgoing};
use super::{EndpointKey, Engine, Step, ack, id_of};
use crate::datatype::{Sink, Source};
use crate::memory::{Access, RemoteMemory, Window};
use crate::request::Completion;
use crate::wire::{Header, Target};

/// The operations by their number on the wire.
const OPS: [Op; 6] = [Op::Add, Op::Swap, Op::CompareSwap, Op::And, Op::Or, Op::Xor];

/// A place in a peer's mapped memory.
#[derive(Clone, Copy, Debug)]
pub struct Remote<'a> {
    /// The peer's address.
    pub address: u64,
    /// The region that holds it.
    pub memory: &'a RemoteMemory,
}

impl Remote<'_> {
    fn target(self) -> Target {
        Target {
            region: self.memory.key().region,
            address: self.address,
        }
    }
}

/// An atomic operation on one word.
#[derive(Clone, Copy, Debug)]
pub struct Atomic {
    /// What to do.
    pub op: Op,
    /// The word's size: 1, 2, 4 or 8.
    pub width: u8,
    /// The value to combine with the word, or to store.
    pub operand: u64,
    /// What a compare-and-swap expects to find.
    pub compare: u64,
    /// Where to put the old word, if anywhere.
    pub result: Option<SpanMut<'static>>,
}

impl Atomic {
    #[inline(always)]
    pub(crate) fn access(&self) -> Access {
        Access {
            read: self.result.is_some(),
            write: true,
        }
    }

    #[inline(always)]
    pub(crate) fn apply(self, word: Window<'_>) -> Result {
        let old = word.apply(self.op, self.operand, self.compare)?;
        if let Some(result) = self.result {
            store_word(result, old);
        }
        Ok(())
    }
}

/// Fills a buffer of 1, 2, 4 or 8 bytes.
#[inline(always)]
fn store_word(mut buffer: SpanMut<'_>, value: u64) {
    match buffer.len() {
        1 => buffer.push([value as u8]),
        2 => buffer.push((value as u16).to_ne_bytes()),
        4 => buffer.push((value as u32).to_ne_bytes()),
        _ => buffer.push(value.to_ne_bytes()),
    }
}

impl Inbox {
    fn refuse_write(&mut self, link: LinkId, error: Error) {
        if self.refused_writes.get(link).is_none() {
            self.refused_writes.insert(link, error);
        }
    }

    pub(super) fn write_region(&mut self, link: LinkId, target: Target, data: Span<'_>) {
        let written = self
            .regions
            .access(target, data.len(), Access::WRITE, |window| {
                window.0.copy_from(data);
                Ok(())
            });
        written.unwrap_or_else(|error| self.refuse_write(link, error));
    }

    pub(super) fn on_put(
        &mut self,
        link: LinkId,
        target: Target,
        len: usize,
        first: Span<'_>,
    ) -> Result<(), Violation> {
        if first.len() == len {
            self.write_region(link, target, first);
            return Ok(());
        }
        // A put that would run over the end writes nothing at all.
        let allowed = self.regions.access(target, len, Access::WRITE, |_| {
            Ok(Destination::Region(target))
        });
        let destination = allowed
            .inspect_err(|&error| self.refuse_write(link, error))
            .unwrap_or(Destination::Discard);
        self.start_body(link, destination, len, first)
    }

    pub(super) fn on_get(&mut self, link: LinkId, target: Target, len: usize, fetch: u64) {
        // A later put or an unmap may come before the answer has left.
        let source = match len {
            ..=MAX_MESSAGE => self.regions.access(target, len, Access::READ, |window| {
                HeapBytes::copy_of(window.read()).map(Source::owned)
            }),
            _ => self.regions.read(target, len).map(Source::mapped),
        };
        match source {
            Ok(source) => {
                let answer = Outgoing::new(
                    Header::Data { fetch, len },
                    source,
                    EndpointKey::null(),
                    Done::Nobody,
                );
                self.steps.push_back((link, Step::Send(answer)));
            }
            Err(error) => self.reply(
                link,
                Header::Refuse {
                    fetch,
                    status: error.code(),
                },
            ),
        }
    }

    pub(super) fn on_atomic(
        &mut self,
        link: LinkId,
        target: Target,
        (op, width): (u8, u8),
        (operand, compare): (u64, u64),
        fetch: u64,
    ) {
        let old = OPS
            .get(usize::from(op))
            .ok_or(Error::InvalidParam)
            .and_then(|&op| {
                let wanted = Access {
                    read: fetch != 0,
                    write: true,
                };
                self.regions.access(target, width.into(), wanted, |window| {
                    window.apply(op, operand, compare)
                })
            });
        match (old, fetch) {
            (Ok(_), 0) => {}
            (Err(error), 0) => self.refuse_write(link, error),
            (Ok(value), _) => self.reply(link, Header::Fetched { fetch, value }),
            (Err(error), _) => self.reply(
                link,
                Header::Refuse {
                    fetch,
                    status: error.code(),
                },
            ),
        }
    }

    pub(super) fn on_fetched(&mut self, link: LinkId, fetch: u64, value: u64) {
        let Some(Fetch { receive, .. }) = self.take_fetch(link, fetch) else {
            return;
        };
        if let Some(buffer) = receive
            .sink
            .borrowed()
            .filter(|buffer| matches!(buffer.len(), 1 | 2 | 4 | 8))
        {
            store_word(buffer, value);
        }
        receive.end(Ok(()), &mut self.events);
    }

    pub(super) fn on_flush(&mut self, link: LinkId, send: u64) {
        let result = self.refused_writes.remove(link).map_or(Ok(()), Err);
        self.reply(link, ack(send, result, 0));
    }
}

impl Engine {
    /// Counts a write that gets no answer, so that the next flush asks about it.
    fn count_write(&mut self, endpoint: EndpointKey, link: LinkId) {
        self.note_message(endpoint, link);
        if let Some(channel) = self.outbox.channel(&self.network, link) {
            channel.writes += 1;
            self.endpoints.states[endpoint].last_write = channel.writes;
        }
    }

    pub(crate) fn put_at_once(
        &mut self,
        endpoint: EndpointKey,
        data: Span<'_>,
        to: Remote<'_>,
        urgency: Urgency,
    ) -> Result<Attempt> {
        let store = |window: Window<'_>| {
            window.0.copy_for(Reader::OtherCore, data);
            Ok(())
        };
        if let Some(result) = self.directly(endpoint, to, data.len(), Access::WRITE, store) {
            return result.map(|()| Attempt::Sent);
        }
        let link = self.path(endpoint)?.link;
        let header = Header::Put {
            target: to.target(),
            len: data.len(),
        };
        let attempt = self.send_at_once(link, header, Span::EMPTY, data, urgency);
        if !matches!(attempt, Attempt::NotSent) {
            self.count_write(endpoint, link);
            self.probe_if_held(endpoint, link, to);
        }
        Ok(attempt)
    }

    pub(crate) fn put(
        &mut self,
        endpoint: EndpointKey,
        mut source: Source,
        to: Remote<'_>,
        done: Done,
    ) -> Result {
        let (link, len) = (self.path(endpoint)?.link, source.remaining());
        let store = |window: Window<'_>| {
            (source.pack_all(window.0) == len)
                .then_some(())
                .ok_or(Error::InvalidParam)
        };
        if let Some(result) = self.directly(endpoint, to, len, Access::WRITE, store) {
            drop(source);
            self.finish(done, result);
            return Ok(());
        }
        self.count_write(endpoint, link);
        self.send(
            link,
            Outgoing::new(
                Header::Put {
                    target: to.target(),
                    len,
                },
                source,
                endpoint,
                done,
            ),
        );
        self.probe_if_held(endpoint, link, to);
        Ok(())
    }

    pub(crate) fn put_each(
        &mut self,
        endpoint: EndpointKey,
        puts: Vec<(Source, Remote<'_>)>,
        completion: Completion,
    ) -> Result {
        let group = self.start_group(Done::Request(completion));
        for (source, to) in puts {
            let share = self.add_share(group);
            if let Err(error) = self.put(endpoint, source, to, share) {
                self.finish_share(group, Err(error));
            }
        }
        self.finish_share(group, Ok(()));
        Ok(())
    }

    fn ask(
        &mut self,
        endpoint: EndpointKey,
        at: Remote<'_>,
        receive: Receive,
        question: impl FnOnce(u64) -> Header,
    ) -> Result {
        let link = self.path(endpoint)?.link;
        self.note_message(endpoint, link);
        // A flush looks only at links that have a channel.
        self.outbox.channel(&self.network, link);
        let key = self.inbox.fetches.insert(Fetch {
            link,
            receive,
            purpose: Purpose::Remote(endpoint),
        });
        self.send(
            link,
            Outgoing::new(question(id_of(key)), Source::EMPTY, endpoint, Done::Nobody),
        );
        self.probe_if_held(endpoint, link, at);
        Ok(())
    }

    pub(crate) fn get_at_once(
        &mut self,
        endpoint: EndpointKey,
        buffer: SpanMut<'_>,
        from: Remote<'_>,
    ) -> Result<Attempt> {
        let load = |window: Window<'_>| {
            buffer.copy_from(window.read());
            Ok(())
        };
        Attempt::of(self.directly(endpoint, from, buffer.len(), Access::READ, load))
    }

    pub(crate) fn get(
        &mut self,
        endpoint: EndpointKey,
        mut sink: Sink,
        from: Remote<'_>,
        completion: Completion,
    ) -> Result {
        let len = sink.room();
        let loaded = self.directly(endpoint, from, len, Access::READ, |window| {
            sink.write(window.read())
        });
        let receive = Receive { sink, completion };
        if let Some(result) = loaded {
            receive.end(result, &mut self.inbox.events);
            return Ok(());
        }
        self.ask(endpoint, from, receive, |fetch| Header::Get {
            target: from.target(),
            len,
            fetch,
        })
    }

    pub(crate) fn atomic_at_once(
        &mut self,
        endpoint: EndpointKey,
        atomic: Atomic,
        at: Remote<'_>,
    ) -> Result<Attempt> {
        let width = atomic.width;
        if !matches!(width, 1 | 2 | 4 | 8) || at.address & u64::from(width - 1) != 0 {
            return Err(refuse_word(width, at.address));
        }
        Attempt::of(
            self.directly(endpoint, at, width.into(), atomic.access(), |window| {
                atomic.apply(window)
            }),
        )
    }

    /// For an operation that [`atomic_at_once`](Self::atomic_at_once) has checked.
    pub(crate) fn atomic(
        &mut self,
        endpoint: EndpointKey,
        atomic: Atomic,
        at: Remote<'_>,
        completion: Completion,
    ) -> Result {
        let Atomic {
            op,
            width,
            operand,
            compare,
            result,
        } = atomic;
        let op = OPS
            .iter()
            .position(|&known| known == op)
            .ok_or(Error::InvalidParam)? as u8;
        let header = |fetch| Header::Atomic {
            target: at.target(),
            op,
            width,
            operand,
            compare,
            fetch,
        };
        if let Some(result) = result {
            return self.ask(
                endpoint,
                at,
                Receive {
                    sink: Sink::contiguous(result),
                    completion,
                },
                header,
            );
        }
        let link = self.path(endpoint)?.link;
        self.count_write(endpoint, link);
        self.send(
            link,
            Outgoing::new(
                header(0),
                Source::EMPTY,
                endpoint,
                Done::Request(completion),
            ),
        );
        self.probe_if_held(endpoint, link, at);
        Ok(())
    }
}

impl Attempt {
    #[inline(always)]
    fn of(direct_access: Option<Result>) -> Result<Self> {
        direct_access.map_or(Ok(Self::NotSent), |result| result.map(|()| Self::Sent))
    }
}

#[cold]
fn refuse_word(width: u8, address: u64) -> Error {
    tracing::error!(
        "an atomic operation needs an aligned word of 1, 2, 4 or 8 bytes, not {width} bytes at {address:#x}"
    );
    Error::InvalidParam
}
