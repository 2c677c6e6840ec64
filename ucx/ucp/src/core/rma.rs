//! Starting puts, gets and atomics, and what orders them.

use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result, memory};
use ucx_uct::md::{Atomic, Rkey, RkeyDesc};
use ucx_uct::{ResourceKind, Urgency};

use super::engine::Engine;
use super::protocols::{Op, Protocols};
use super::{Endpoint, Worker};
use crate::dt::{Sink, Source};
use crate::proto::{Done, Receive, Shares};
use crate::request::{Completion, Immediate, Notify, Outcome};
use crate::rma::{Remote, RmaOp};

impl Endpoint {
    /// Prepares a key of the peer's for use, which maps the memory here if that can be done.
    pub fn unpack_key(self, mut key: RkeyDesc) -> Result<Rkey> {
        self.worker().with_engine(|engine| {
            memory::admit("remote keys", 0, 0)?;
            let ep = engine.wireup.ep(self.key)?;
            let route = ep.route.filter(|_| !ep.is_connecting());
            if route.is_some_and(|it| it.kind != ResourceKind::Network || it.direct.is_none()) {
                key.hca = None;
            }
            let may_be_near =
                ep.is_connecting() || route.is_some_and(|it| it.kind != ResourceKind::Network);
            let rkey = match may_be_near {
                true => Rkey::nearby(key, engine.protocols.rma.regions()),
                false => key.into(),
            };
            Ok(rkey.generalized())
        })
    }

    /// The queued path. The CPU may still do the operation at once, if it has a datatype or a GPU.
    #[inline(never)]
    fn queue_rma(self, engine: &mut Engine, mut op: RmaOp, at: Remote<'_>) -> Result {
        let path = engine.path_to_send(self.key)?;
        let (Protocols { io, rma, .. }, len) = (&mut engine.protocols, op.len());
        match path.and_then(|path| rma.try_direct(&mut engine.transports, &path, &mut op, at, io)) {
            Some(outcome) => {
                if let Ok(ep) = engine.wireup.ep(self.key) {
                    ep.sent.count(op.method(), len);
                }
                op.end(outcome, &mut io.events);
            }
            None => {
                let access = rma.prepare(self.key, op, at);
                engine.start(self.key, Op::Rma(access))?;
            }
        }
        Ok(())
    }

    /// Does a put by stores, or returns false.
    #[inline(always)]
    pub fn try_put(self, data: Span<'_>, to: Remote<'_>) -> bool {
        self.try_inline(
            #[inline(always)]
            |engine| engine.try_put::<true>(self.key, data, to, Urgency::Now),
        )
    }

    /// Has the HCA take a put inline, or returns false.
    #[inline(always)]
    pub fn try_put_by_hca(self, data: Span<'_>, to: Remote<'_>) -> bool {
        self.try_inline(
            #[inline(always)]
            |engine| engine.try_put_by_hca(self.key, data, to),
        )
    }

    /// Writes the peer's memory. It ends when the source is free; a flush tells when it is done.
    pub fn put(self, source: Source, to: Remote<'_>, notify: &Notify) -> Outcome {
        let trace = self.trace("put", None, || Some(source.remaining()));
        let outcome = self.send(
            source,
            notify,
            to.memory.is_in_view(),
            |engine, data, urgency| engine.try_put::<false>(self.key, data, to, urgency),
            |engine, source, completion| {
                self.queue_rma(engine, RmaOp::Put(source, Done::Request(completion)), to)
            },
        );
        trace.end(outcome)
    }

    /// Several puts with one request.
    pub fn put_each(self, puts: Vec<(Source, Remote<'_>)>, notify: &Notify) -> Outcome {
        let worker = self.worker();
        let puts = Vec::from_iter(
            puts.into_iter()
                .map(|(data, to)| (worker.place_source(data), to)),
        );
        let begin = |engine: &mut Engine, completion: Completion| {
            if notify.immediate == Immediate::Required {
                return Err(Error::NoResource);
            }
            if let Some((first, _)) = puts.first() {
                completion.set_memory_type(first.memory_type());
            }
            let mut shares = Shares::of(Done::Request(completion));
            for (source, to) in puts {
                let share = shares.add(&mut engine.protocols.io.events);
                let spare = share.clone_share();
                if let Err(error) = self.queue_rma(engine, RmaOp::Put(source, share), to) {
                    engine.protocols.io.events.finish(spare, Err(error));
                }
            }
            shares.end(Ok(()), &mut engine.protocols.io.events);
            Ok(())
        };
        let _guard = worker.lock.enter();
        worker.start_locked(notify, |_| false, begin)
    }

    /// Does a get by loads, or returns false.
    #[inline(always)]
    pub fn try_get(self, buffer: SpanMut<'_>, from: Remote<'_>) -> bool {
        self.try_inline(
            #[inline(always)]
            |engine| engine.try_get::<true>(self.key, buffer, from),
        )
    }

    /// Reads the peer's memory.
    pub fn get(self, sink: Sink, from: Remote<'_>, notify: &Notify) -> Outcome {
        let sink = self.worker().place_sink(sink);
        let buffer = sink.borrowed();
        let trace = self.trace("get", None, || buffer.map(|it| it.len()));
        let outcome = self.start(
            notify,
            false,
            |engine, _| engine.try_get::<false>(self.key, buffer?, from),
            |engine, completion| {
                self.queue_rma(engine, RmaOp::Get(Receive::new(sink, completion)), from)
            },
        );
        trace.end(outcome)
    }

    /// Whether a buffer may lie on a GPU, where only the driver can read it.
    #[inline(always)]
    pub fn has_gpus(self) -> bool {
        self.worker().gpu.is_some()
    }

    /// Copies the operand of an atomic operation to the start of the result, from wherever it lies.
    #[cold]
    pub fn read_operand(self, word: Span<'static>) -> Result<[u8; 8]> {
        let mut source = self.worker().place_source(Source::contiguous(word.take(8)));
        let (mut bytes, len) = ([0; 8], source.remaining());
        let is_whole = source.pack_all(SpanMut::from(&mut bytes[..])) == len;
        is_whole.then_some(bytes).ok_or(Error::Io)
    }

    /// Does an atomic operation by an instruction, or returns false.
    #[inline(always)]
    pub fn try_atomic(
        self,
        (atomic, result): (Atomic, Option<SpanMut<'static>>),
        at: Remote<'_>,
    ) -> bool {
        self.try_inline(
            #[inline(always)]
            |engine| engine.try_atomic::<true>(self.key, atomic, result, at),
        )
    }

    /// Changes one word of the peer's memory, and puts the old one in `result`, if there is one.
    pub fn atomic(
        self,
        (atomic, result): (Atomic, Option<SpanMut<'static>>),
        at: Remote<'_>,
        notify: &Notify,
    ) -> Outcome {
        let (width, address) = (atomic.width, at.address);
        if !matches!(width, 1 | 2 | 4 | 8) || address & u64::from(width - 1) != 0 {
            tracing::error!(
                "an atomic operation needs an aligned word of 1, 2, 4 or 8 bytes, not {width} bytes at {address:#x}"
            );
            return self.worker().end_at_once(Err(Error::InvalidParam), notify);
        }
        let sink = result.map(|word| self.worker().place_sink(Sink::contiguous(word)));
        let is_on_host = sink.as_ref().is_none_or(|sink| sink.borrowed().is_some());
        let trace = self.trace("atomic", None, || Some(width.into()));
        let outcome = self.start(
            notify,
            true,
            |engine, _| {
                is_on_host.then(|| engine.try_atomic::<false>(self.key, atomic, result, at))?
            },
            |engine, completion| {
                let op = match sink {
                    Some(sink) => RmaOp::Fetch(atomic, Receive::new(sink, completion)),
                    None => RmaOp::Post(atomic, Done::Request(completion)),
                };
                self.queue_rma(engine, op, at)
            },
        );
        trace.end(outcome)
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
            engine.protocols.rma.fence(&mut engine.protocols.io);
            Ok(())
        })
    }
}
