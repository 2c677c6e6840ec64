//! The module's worker, behind safe calls.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use slotmap::{Key, KeyData};
use ucx_module::Callback;
use ucx_module::transport::{self as table, Event, Handle, IfaceAddress, Route, Transfer};
use ucx_ucs::Result;
use ucx_ucs::span::SpanMut;
use ucx_ucs::status::result_of;

use super::domain::Domain;
use crate::address::Identity;
use crate::link::Slot;

const _: () = assert!(crate::MAX_MESSAGE <= table::MAX_MESSAGE);

#[derive(Debug)]
pub(super) struct Worker {
    domain: Arc<Domain>,
    handle: Handle,
    pub(super) address: IfaceAddress,
}

// SAFETY: one thread at a time may use a module's worker.
unsafe impl Send for Worker {}

fn name_of(link: Slot) -> u64 {
    link.data().as_ffi()
}

pub(super) fn slot_of(link: u64) -> Slot {
    KeyData::from_ffi(link).into()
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
        let (mut handle, mut address, mut descriptor) =
            (std::ptr::null_mut(), IfaceAddress::new(&[]), -1);
        let (own, open) = (for_module(identity), domain.table.open_worker);
        // SAFETY: the domain is open.
        let status = unsafe {
            open(
                domain.handle,
                &own,
                identity.can_sleep,
                &mut handle,
                &mut address,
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
                address,
            },
            copy,
        ))
    }

    pub(super) fn route(&self, address: &IfaceAddress) -> Option<Route> {
        // SAFETY: the worker is open.
        Some(unsafe { (self.domain.table.route)(self.handle, address) })
            .filter(|route| route.mode != 0)
    }

    pub(super) fn connect(
        &mut self,
        peer: &Identity,
        address: &IfaceAddress,
    ) -> Result<(Slot, Route)> {
        let (mut link, mut route) = Default::default();
        // SAFETY: the worker is open.
        result_of(unsafe {
            (self.domain.table.connect)(
                self.handle,
                &for_module(peer),
                address,
                &mut link,
                &mut route,
            )
        })?;
        Ok((slot_of(link), route))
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
    pub(super) fn transfer(&mut self, link: Slot, transfer: &Transfer) -> Result {
        // SAFETY: the worker is open, and the bytes last.
        result_of(unsafe { (self.domain.table.transfer)(self.handle, name_of(link), transfer) })
    }

    pub(super) fn abort(&mut self, link: Slot) {
        // SAFETY: the worker is open.
        unsafe { (self.domain.table.abort)(self.handle, name_of(link)) };
    }

    pub(super) fn confirm(&mut self, link: Slot) -> u64 {
        // SAFETY: the worker is open.
        unsafe { (self.domain.table.confirm)(self.handle, name_of(link)) }
    }

    pub(super) fn acked(&mut self, link: Slot) -> u64 {
        // SAFETY: the worker is open.
        unsafe { (self.domain.table.acked)(self.handle, name_of(link)) }
    }

    pub(super) fn enable_keepalive(&mut self, link: Slot) {
        // SAFETY: the worker is open.
        unsafe { (self.domain.table.enable_keepalive)(self.handle, name_of(link)) };
    }

    pub(super) fn poll(&mut self, is_tick: bool, mut report: impl FnMut(Event<'_>)) -> usize {
        // SAFETY: the module lends the event, and what it refers to, until this returns.
        let mut report = |event: *const Event<'_>| report(unsafe { *event });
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
