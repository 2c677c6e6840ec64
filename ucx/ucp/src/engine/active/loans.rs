//! The active messages that the application holds: during their handler, or because it kept them.

use std::ffi::c_void;

use rustc_hash::FxHashMap;
use ucx_ucs::{Error, Result};

use super::ActiveMessage;
use crate::datatype::Sink;
use crate::engine::inbox::Receive;
use crate::engine::outbox::Outgoing;
use crate::engine::{Engine, ack};
use crate::request::Completion;

/// What a handler sees of a message. It is good until the loan is ended.
pub(crate) struct Loan {
    pub(crate) header: *const c_void,
    pub(crate) header_len: usize,
    pub(crate) data: *mut c_void,
    pub(crate) len: usize,
    pub(crate) is_offer: bool,
}

#[derive(Default)]
pub(in crate::engine) struct Loans {
    /// The messages whose handlers are running, the innermost last. Each says whether its data is
    /// still to be dealt with; its header stays either way.
    in_handlers: Vec<(Box<ActiveMessage>, bool)>,
    /// By the address that the application knows them by.
    kept: FxHashMap<usize, Box<ActiveMessage>>,
}

impl Engine {
    #[inline(always)]
    pub(crate) fn lend(&mut self, mut message: Box<ActiveMessage>) -> Loan {
        let loan = Loan {
            header: message.header(),
            header_len: message.envelope.header_len.into(),
            data: message.handle(),
            len: message.len,
            is_offer: message.offer.is_some(),
        };
        self.loans.in_handlers.push((message, true));
        loan
    }

    /// Ends the latest loan with its handler's verdict. With none, the handler keeps the data.
    #[inline(always)]
    pub(crate) fn end_loan(&mut self, verdict: Option<Result>) {
        let Some((message, is_open)) = self.loans.in_handlers.pop() else {
            return;
        };
        if verdict.is_some() && message.offer.is_none() {
            self.inbox.spare_messages.keep(message);
        } else {
            self.settle_loan(message, is_open, verdict);
        }
    }

    #[inline(never)]
    fn settle_loan(
        &mut self,
        mut message: Box<ActiveMessage>,
        is_open: bool,
        verdict: Option<Result>,
    ) {
        match (is_open, verdict) {
            (true, None) => return drop(self.loans.kept.insert(message.handle().addr(), message)),
            (true, Some(verdict)) => self.decline(&message, verdict),
            (false, _) => {}
        }
        self.inbox.spare_messages.keep(message);
    }

    /// Ends the send of an offer whose data nobody wants.
    #[inline(always)]
    fn decline(&mut self, message: &ActiveMessage, verdict: Result) {
        if let Some(offer) = message.offer {
            self.send(message.link, Outgoing::control(ack(offer.send, verdict, 0)));
        }
    }

    /// Does `work` with the message whose handle is `data`, after which that handle is spent.
    fn redeem(
        &mut self,
        data: *mut c_void,
        work: impl FnOnce(&mut Self, &ActiveMessage),
    ) -> Result {
        let mut running = self.loans.in_handlers.iter_mut();
        if let Some(depth) =
            running.position(|(message, is_open)| *is_open && message.handle() == data)
        {
            let (message, _) = self.loans.in_handlers.remove(depth);
            work(self, &message);
            self.loans.in_handlers.insert(depth, (message, false));
        } else if let Some(message) = self.loans.kept.remove(&data.addr()) {
            work(self, &message);
            self.inbox.spare_messages.keep(message);
        } else {
            tracing::error!("{data:p} is not the data of an active message that this worker holds");
            return Err(Error::InvalidParam);
        }
        Ok(())
    }

    pub(crate) fn release_active(&mut self, data: *mut c_void) -> Result {
        self.redeem(data, |engine, message| engine.decline(message, Ok(())))
    }

    pub(crate) fn receive_active(
        &mut self,
        data: *mut c_void,
        sink: Sink,
        completion: Completion,
    ) -> Result {
        self.redeem(data, |engine, message| {
            completion.set_info(0, message.len);
            let receive = Receive { sink, completion };
            match message.offer {
                Some(offer) => engine.inbox.accept_offer(message.link, offer, receive),
                None => receive.fill(message.data(), &mut engine.inbox.events),
            }
        })?;
        self.take_steps();
        Ok(())
    }
}
