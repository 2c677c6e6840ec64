//! The operations on streams.

use std::ffi::c_void;
use std::ptr::NonNull;

use ucx_ucs::Result;

use super::{Endpoint, Worker};
use crate::datatype::{Placeable, Sink, Source};
use crate::engine::StreamGoal;
use crate::request::{Immediate, Notify, Outcome};

impl Endpoint {
    /// Appends to the stream towards the endpoint's partner.
    #[inline(always)]
    pub fn send_stream(self, source: Source, notify: &Notify) -> Outcome {
        if source.remaining() == 0 {
            return self.do_nothing(notify);
        }
        self.send(
            source,
            notify,
            #[inline(always)]
            |engine, data, urgency| engine.send_stream_at_once(self.key, data, urgency),
            |engine, source, completion| engine.send_stream(self.key, source, completion),
        )
    }

    /// Takes bytes from the partner's stream. What arrived before a failure can still be taken.
    pub fn receive_stream(self, sink: Sink, goal: StreamGoal, notify: &Notify) -> Outcome {
        let sink = sink.placed(self.worker().gpus.as_ref());
        let may_wait = notify.immediate != Immediate::Required;
        self.worker().start(notify, |engine, completion| {
            engine.receive_stream(self.key, sink, goal, may_wait, completion)
        })
    }

    /// Lends the next bytes of the stream, if any have arrived, until they are released.
    pub fn borrow_stream_bytes(self) -> Result<Option<NonNull<[u8]>>> {
        self.worker().with_engine(|engine| {
            let bytes = engine.lend_stream_bytes(self.key);
            engine.rouse_for_deferred_work();
            bytes
        })
    }

    /// Gives back borrowed bytes, by the address of the first.
    pub fn release_stream_bytes(self, data: *mut c_void) -> Result {
        self.worker()
            .with_engine(|engine| engine.release_stream_bytes(data))
    }
}

impl Worker {
    /// An endpoint on which bytes have arrived since it was last reported, with its user data.
    pub fn next_ready_stream(&self) -> Result<Option<(NonNull<Endpoint>, *mut c_void)>> {
        self.with_engine(|engine| Ok(engine.next_ready_stream()))
    }
}
