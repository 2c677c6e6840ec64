//! Starting puts, gets and atomics: by loads and stores where that is allowed, or else as messages.

use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result};
use ucx_uct::{LinkId, MAX_MESSAGE, Urgency};

use super::{Atomic, OPS, Remote};
use crate::datatype::{Placeable, Sink, Source};
use crate::engine::inbox::{Fetch, Purpose, Receive};
use crate::engine::outbox::{Attempt, Done, Outgoing};
use crate::engine::{EndpointKey, Engine, id_of};
use crate::memory::{Access, Window};
use crate::request::Completion;
use crate::wire::Header;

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
            window.0.copy_from(data);
            Ok(())
        };
        if let Some(result) = self.directly(endpoint, to, data.len(), Access::WRITE, store) {
            return result.map(|()| Attempt::Sent);
        }
        let link = self.path(endpoint)?.link;
        if self.accesses.concern(to) {
            if let Some(attempt) = self.put_copy((endpoint, link), data, to) {
                return Ok(attempt);
            }
        }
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

    pub(super) fn put_by_processor(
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
        let mut stored = self.directly(endpoint, to, len, Access::WRITE, store);
        if stored.is_none() && self.inbox.regions.gpus().is_some() {
            stored = self.put_on_gpu(endpoint, &mut source, to);
        }
        if let Some(result) = stored {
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
        let mut question =
            Outgoing::new(question(id_of(key)), Source::EMPTY, endpoint, Done::Nobody);
        // The application has to come back for the answer.
        question.urgency = Urgency::Burst;
        self.send(link, question);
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

    pub(super) fn get_by_processor(
        &mut self,
        endpoint: EndpointKey,
        mut sink: Sink,
        from: Remote<'_>,
        completion: Completion,
    ) -> Result {
        let len = sink.room();
        let mut loaded = self.directly(endpoint, from, len, Access::READ, |window| {
            sink.write(window.read())
        });
        if loaded.is_none() && self.inbox.regions.gpus().is_some() {
            loaded = self.get_on_gpu(endpoint, &mut sink, from);
        }
        let receive = Receive { sink, completion };
        if let Some(result) = loaded {
            receive.end(result, &mut self.inbox.events);
            return Ok(());
        }
        let link = self.path(endpoint)?.link;
        if len > MAX_MESSAGE && !self.long_gets.contains(&link) {
            self.long_gets.push(link);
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
        let reply = self.inbox.regions.gpus().zip(atomic.result);
        if reply.is_some_and(|(gpus, word)| gpus.locate(word.as_ptr(), word.len()).is_some()) {
            return Ok(Attempt::NotSent);
        }
        Attempt::of(
            self.directly(endpoint, at, width.into(), atomic.access(), |window| {
                atomic.apply(window)
            }),
        )
    }

    /// For an operation that [`atomic_at_once`](Self::atomic_at_once) has checked.
    pub(super) fn atomic_by_processor(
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
            let sink = Sink::contiguous(result).placed(self.inbox.regions.gpus());
            return self.ask(endpoint, at, Receive { sink, completion }, header);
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
