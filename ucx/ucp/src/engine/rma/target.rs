//! Carrying out a peer's puts, gets and atomics, and taking the answers to ours.

use slotmap::Key;
use ucx_ucs::span::{HeapBytes, Span, SpanMut};
use ucx_ucs::{Error, Result};
use ucx_uct::{LinkId, MAX_MESSAGE};

use super::{OPS, store_word};
use crate::datatype::Source;
use crate::engine::inbox::{Destination, Fetch, Inbox, Violation};
use crate::engine::outbox::{Done, Outgoing};
use crate::engine::{EndpointKey, Step, ack};
use crate::memory::{Access, ON_GPU, Readings};
use crate::wire::{Header, Target};

impl Inbox {
    fn refuse_write(&mut self, link: LinkId, error: Error) {
        if self.refused_writes.get(link).is_none() {
            self.refused_writes.insert(link, error);
        }
    }

    pub(in crate::engine) fn write_region(&mut self, link: LinkId, target: Target, data: Span<'_>) {
        let written = self
            .regions
            .access(target, data.len(), Access::WRITE, |window| {
                window.0.copy_from(data);
                Ok(())
            });
        let written = match written {
            Err(ON_GPU) => self.write_gpu(target, data),
            other => other,
        };
        written.unwrap_or_else(|error| self.refuse_write(link, error));
    }

    pub(in crate::engine) fn on_put(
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
        let allowed = match allowed {
            Err(ON_GPU) => Ok(Destination::Gpu(target, Vec::new())),
            other => other,
        };
        let destination = allowed
            .inspect_err(|&error| self.refuse_write(link, error))
            .unwrap_or(Destination::Discard);
        self.start_body(link, destination, len, first)
    }

    pub(in crate::engine) fn on_get(
        &mut self,
        link: LinkId,
        target: Target,
        len: usize,
        fetch: u64,
    ) {
        // A later put or an unmap may come before the answer has left.
        let source = match len {
            ..=MAX_MESSAGE => self.regions.access(target, len, Access::READ, |window| {
                HeapBytes::copy_of(window.read()).map(Source::owned)
            }),
            _ => self.regions.read(target, len).map(|reading| {
                if self.readings.get(link).is_none() {
                    self.readings.insert(link, Readings::default());
                }
                self.readings
                    .get(link)
                    .inspect(|readings| readings.watch(&reading));
                Source::mapped(reading)
            }),
        };
        let source = match source {
            Err(ON_GPU) => self.read_gpu(target, len),
            other => other,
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

    pub(in crate::engine) fn on_atomic(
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
                let old = self.regions.access(target, width.into(), wanted, |window| {
                    window.apply(op, operand, compare)
                });
                match old {
                    Err(ON_GPU) => {
                        self.apply_on_gpu((target, width, wanted), (op, operand, compare))
                    }
                    other => other,
                }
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

    pub(in crate::engine) fn on_fetched(&mut self, link: LinkId, fetch: u64, value: u64) {
        let Some(Fetch { receive, .. }) = self.take_fetch(link, fetch) else {
            return;
        };
        let width @ (1 | 2 | 4 | 8) = receive.sink.room() else {
            return receive.end(Ok(()), &mut self.events);
        };
        let mut word = [0; 8];
        store_word(SpanMut::from(&mut word[..width]), value);
        receive.fill(Span::from(&word[..width]), &mut self.events);
    }

    /// What comes next may tell someone that the memory is free to change.
    pub(in crate::engine) fn on_fence(&mut self, link: LinkId) {
        if let Some(readings) = self.readings.remove(link) {
            readings.preserve_all();
        }
    }

    pub(in crate::engine) fn on_flush(&mut self, link: LinkId, send: u64) {
        let result = self.refused_writes.remove(link).map_or(Ok(()), Err);
        self.reply(link, ack(send, result, 0));
    }
}
