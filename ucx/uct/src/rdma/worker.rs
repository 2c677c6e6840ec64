//! The module's worker, behind safe calls.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use slotmap::{Key, KeyData};
use ucx_module::Callback;
use ucx_module::transport::{self as table, Card, Handle, Route, Transfer};
use ucx_ucs::Result;
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::status::result_of;

use super::domain::Domain;
use crate::address::{Identity, WorkerId};
use crate::link::Slot;

const _: () = assert!(crate::MAX_MESSAGE <= table::MAX_MESSAGE);

/// What a poll has found on a link.
pub(super) enum Event<'a> {
    Up(WorkerId, Route),
    Message(u8, Span<'a>),
    Transferred {
        token: u64,
        result: Result,
        value: u64,
    },
    Down {
        was_shared: bool,
        result: Result,
    },
}

#[derive(Debug)]
pub(super) struct Worker {
    domain: Arc<Domain>,
    handle: Handle,
    pub(super) card: Card,
}

// SAFETY: one thread at a time may use a module's worker.
unsafe impl Send for Worker {}

fn name_of(link: Slot) -> u64 {
    link.data().as_ffi()
}

fn for_module(identity: &Identity) -> table::Identity {
    table::Identity {
        id: identity.id.0,
        secret: identity.secret.0,
    }
}

impl Worker {
    /// Also returns the descriptor to sleep on, if it can sleep. The module logs its own failures.
    pub(super) fn open(
        domain: &Arc<Domain>,
        identity: &Identity,
    ) -> Option<(Self, Option<io::Result<OwnedFd>>)> {
        let (mut handle, mut card, mut descriptor) = (std::ptr::null_mut(), Card::new(&[]), -1);
        let (own, open) = (for_module(identity), domain.table.open_worker);
        // SAFETY: the domain is open.
        let status = unsafe {
            open(
                domain.handle,
                &own,
                identity.can_sleep,
                &mut handle,
                &mut card,
                &mut descriptor,
            )
        };
        result_of(status).ok()?;
        // SAFETY: the descriptor is open for as long as the worker.
        let copy = (descriptor >= 0)
            .then(|| unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned());
        let domain = Arc::clone(domain);
        Some((
            Self {
                domain,
                handle,
                card,
            },
            copy,
        ))
    }

    pub(super) fn route(&self, card: &Card) -> Option<Route> {
        // SAFETY: the worker is open.
        Some(unsafe { (self.domain.table.route)(self.handle, card) })
            .filter(|route| route.mode != 0)
    }

    pub(super) fn connect(&mut self, peer: &Identity, card: &Card) -> Result<(Slot, Route)> {
        let (mut link, mut route) = Default::default();
        // SAFETY: the worker is open.
        result_of(unsafe {
            (self.domain.table.connect)(self.handle, &for_module(peer), card, &mut link, &mut route)
        })?;
        Ok((KeyData::from_ffi(link).into(), route))
    }

    /// The message's length, if there was room.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        link: Slot,
        kind: u8,
        most: usize,
        fill: impl FnOnce(SpanMut<'_>) -> usize,
    ) -> Option<usize> {
        let (mut fill, mut len) = (Some(fill), 0);
        let mut fill = |room| {
            // SAFETY: the module lends that many bytes during the call.
            len = fill
                .take()
                .map_or(0, |fill| fill(unsafe { SpanMut::from_raw(room, most) }));
            len
        };
        // SAFETY: the worker is open.
        let sent = unsafe {
            (self.domain.table.send)(
                self.handle,
                name_of(link),
                kind,
                most,
                Callback::new(&mut fill),
            )
        };
        sent.then_some(len)
    }

    /// The local bytes must come from a `'static` span, whose owner waits for the event.
    pub(super) fn transfer(&mut self, link: Slot, transfer: &Transfer) -> bool {
        // SAFETY: the worker is open, and the bytes last.
        unsafe { (self.domain.table.transfer)(self.handle, name_of(link), transfer) == 0 }
    }

    pub(super) fn abort(&mut self, link: Slot) {
        // SAFETY: the worker is open.
        unsafe { (self.domain.table.abort)(self.handle, name_of(link)) };
    }

    pub(super) fn poll(&mut self, is_tick: bool, mut report: impl FnMut(Slot, Event<'_>)) -> usize {
        let mut report = |event| {
            let (link, event) = match event {
                table::Event::Up { link, peer, route } => (link, Event::Up(WorkerId(peer), route)),
                table::Event::Message {
                    link,
                    kind,
                    data,
                    len,
                } => {
                    // SAFETY: the module lends the bytes during the call.
                    (
                        link,
                        Event::Message(kind, unsafe { Span::from_raw(data, len) }),
                    )
                }
                table::Event::Transferred {
                    link,
                    token,
                    status,
                    value,
                } => (
                    link,
                    Event::Transferred {
                        token,
                        result: result_of(status),
                        value,
                    },
                ),
                table::Event::Down {
                    link,
                    was_shared,
                    status,
                } => (
                    link,
                    Event::Down {
                        was_shared,
                        result: result_of(status),
                    },
                ),
            };
            report(KeyData::from_ffi(link).into(), event);
        };
        // SAFETY: the worker is open.
        unsafe { (self.domain.table.poll)(self.handle, is_tick, Callback::new(&mut report)) }
    }

    pub(super) fn arm(&mut self) -> bool {
        // SAFETY: the worker is open.
        unsafe { (self.domain.table.arm)(self.handle) }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // SAFETY: the worker is open, and is used no more.
        unsafe { (self.domain.table.close_worker)(self.handle) };
    }
}
