//! Puts, gets and atomics, and what orders them.

use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result};

use super::{Endpoint, Worker};
use crate::datatype::{Placeable, Sink, Source};
use crate::engine::{Atomic, Attempt, Done, Remote};
use crate::memory::{RemoteKey, RemoteMemory};
use crate::request::{Immediate, Notify, Outcome};

impl Endpoint {
    /// Prepares a key of the peer's for use, which maps the memory here if that can be done.
    pub fn unpack_key(self, key: RemoteKey) -> Result<RemoteMemory> {
        self.worker()
            .with_engine(|engine| engine.unpack_key(self.key, key))
    }

    /// Writes the peer's memory. It ends when the source is free; a flush tells when it is done.
    pub fn put(self, source: Source, to: Remote<'_>, notify: &Notify) -> Outcome {
        self.send(
            source,
            notify,
            |engine, data, urgency| engine.put_at_once(self.key, data, to, urgency),
            |engine, source, completion| {
                engine.put(self.key, source, to, Done::Request(completion))
            },
        )
    }

    /// Several puts with one request.
    pub fn put_each(self, puts: Vec<(Source, Remote<'_>)>, notify: &Notify) -> Outcome {
        let gpus = self.worker().gpus.as_ref();
        let puts = Vec::from_iter(puts.into_iter().map(|(data, to)| (data.placed(gpus), to)));
        self.worker()
            .start(notify, |engine, completion| match notify.immediate {
                Immediate::Required => Err(Error::NoResource),
                _ => engine.put_each(self.key, puts, completion),
            })
    }

    /// Reads the peer's memory.
    pub fn get(self, sink: Sink, from: Remote<'_>, notify: &Notify) -> Outcome {
        let sink = sink.placed(self.worker().gpus.as_ref());
        let buffer = sink.borrowed();
        self.attempt(
            notify,
            |engine, _| {
                buffer.map_or(Ok(Attempt::NotSent), |buffer| {
                    engine.get_at_once(self.key, buffer, from)
                })
            },
            |engine, completion| engine.get(self.key, sink, from, completion),
        )
    }

    /// Whether a buffer may lie on a GPU, where only the driver can read it.
    #[inline(always)]
    pub fn has_gpus(self) -> bool {
        self.worker().gpus.is_some()
    }

    /// Copies the operand of an atomic operation to the start of the result, from wherever it lies.
    #[cold]
    pub fn read_operand(self, word: Span<'static>) -> Result<[u8; 8]> {
        let mut source = Source::contiguous(word.take(8)).placed(self.worker().gpus.as_ref());
        let (mut bytes, len) = ([0; 8], source.remaining());
        let is_whole = source.pack_all(SpanMut::from(&mut bytes[..])) == len;
        is_whole.then_some(bytes).ok_or(Error::Io)
    }

    /// Changes one word of the peer's memory.
    pub fn atomic(self, atomic: Atomic, at: Remote<'_>, notify: &Notify) -> Outcome {
        self.attempt(
            notify,
            |engine, _| engine.atomic_at_once(self.key, atomic, at),
            |engine, completion| engine.atomic(self.key, atomic, at, completion),
        )
    }
}

impl Worker {
    /// Orders each endpoint's later puts, gets and atomics after its earlier ones. A strong fence
    /// orders those of different endpoints too, by progressing until the earlier ones are done.
    pub fn fence(&self) -> Result {
        if self.has_strong_fences {
            return self.flush_blocking();
        }
        self.with_engine(|engine| {
            engine.fence();
            Ok(())
        })
    }
}
