//! The operations by which a worker takes messages.

use std::ffi::c_void;

use ucx_abi::ucp_tag_recv_info_t;
use ucx_ucs::{Error, Result};

use super::{AmHandler, Worker};
use crate::datatype::{Placeable, Sink};
use crate::engine::Message;
use crate::request::{Immediate, Notify, Outcome};

impl Worker {
    /// Receives the oldest message whose tag equals `tag` in the bits of `mask`.
    #[inline(always)]
    pub fn receive_tag(&self, tag: u64, mask: u64, sink: Sink, notify: &Notify) -> Outcome {
        let sink = sink.placed(self.gpus.as_ref());
        let _guard = self.lock.enter();
        let needs_request = notify.immediate == Immediate::Hidden || notify.storage.is_some();
        if let (Some(buffer), false, Ok(mut engine)) =
            (sink.borrowed(), needs_request, self.engine.try_borrow_mut())
        {
            if let Some((sender_tag, length)) = engine.receive_tag_at_once(tag, mask, buffer) {
                engine.rouse_for_deferred_work();
                return Outcome::Ended(Ok(()), ucp_tag_recv_info_t { sender_tag, length });
            }
        }
        self.start_locked(
            notify,
            #[inline(always)]
            |engine, completion| {
                if notify.immediate == Immediate::Required && !engine.has_whole_match(tag, mask) {
                    return Err(Error::NoResource);
                }
                engine.receive_tag(tag, mask, sink, completion);
                Ok(())
            },
        )
    }

    /// The tag and length of the message that such a receive would match now.
    pub fn probe(&self, tag: u64, mask: u64) -> Option<(u64, usize)> {
        self.with_engine(|engine| Ok(engine.probe(tag, mask)))
            .ok()?
    }

    /// Takes that message out of matching.
    pub fn take_message(&self, tag: u64, mask: u64) -> Option<Message> {
        self.with_engine(|engine| Ok(engine.take_message(tag, mask)))
            .ok()?
    }

    /// Receives a message that was taken out of matching.
    pub fn receive_message(&self, message: Message, sink: Sink, notify: &Notify) -> Outcome {
        let sink = sink.placed(self.gpus.as_ref());
        self.start(notify, |engine, completion| {
            engine.receive_message(message, sink, completion);
            Ok(())
        })
    }

    /// Sets or clears the handler of the active messages with number `id`.
    pub fn set_am_handler(&self, id: u16, handler: Option<AmHandler>) {
        let _guard = self.lock.enter();
        let mut handlers = self.am_handlers.borrow_mut();
        let len = handlers.len().max(usize::from(id) + 1);
        handlers.resize(len, None);
        handlers[usize::from(id)] = handler;
    }

    /// Receives the data that a handler was given or offered, and lets go of it.
    pub fn receive_active(&self, data: *mut c_void, sink: Sink, notify: &Notify) -> Outcome {
        let sink = sink.placed(self.gpus.as_ref());
        self.start(notify, |engine, completion| {
            engine.receive_active(data, sink, completion)
        })
    }

    /// Lets go of the data that a handler has kept.
    pub fn release_active(&self, data: *mut c_void) -> Result {
        self.with_engine(|engine| {
            engine
                .release_active(data)
                .inspect(|()| engine.rouse_for_deferred_work())
        })
    }
}
