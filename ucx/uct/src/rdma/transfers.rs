//! Accesses that the HCAs carry out, with no part for the peer's process.

use std::sync::Arc;

use slotmap::Key;
use ucx_module::transport::{self as table, Action, Keys, Transfer};
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result};

use super::Rdma;
use super::memory::{HcaKey, Pinned, Usage};
use crate::contract::{Receiver, Traffic};
use crate::link::{LinkId, Slot};

/// An access to a peer's registered memory. The local bytes are in use until it ends.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Access {
    Get(SpanMut<'static>),
    Put(Span<'static>),
    /// Of no more than a message's length.
    PutCopy(Arc<Vec<u8>>),
    /// On a word of eight bytes.
    Add(u64),
    /// Likewise.
    CompareSwap {
        expected: u64,
        new: u64,
    },
}

slotmap::new_key_type! {
    pub(super) struct TransferKey;
}

/// What is kept until a transfer ends.
#[derive(Debug)]
pub(super) struct Outstanding {
    token: u64,
    action: Action,
    len: usize,
    _pinned: Option<Pinned>,
    copy: Option<Arc<Vec<u8>>>,
}

impl Outstanding {
    pub(super) fn report(
        self,
        link: LinkId,
        outcome: Result<u64>,
        traffic: &mut Traffic,
        receiver: &mut impl Receiver,
    ) {
        let (len, token, action) = (
            outcome.map_or(0, |_| self.len as u64),
            self.token,
            self.action,
        );
        drop(self);
        match action {
            Action::Read | Action::StripedRead => {
                traffic.received += len;
                traffic.read_directly += len;
            }
            _ => traffic.sent += len,
        }
        match action {
            Action::StripedRead => receiver.on_read(link, token, outcome.is_ok()),
            _ => receiver.on_accessed(link, token, outcome),
        }
    }
}

impl Rdma {
    /// False if the link or the key does not allow it.
    pub(crate) fn access(
        &mut self,
        link: Slot,
        access: Access,
        (address, key): (u64, HcaKey),
        token: u64,
    ) -> bool {
        let (action, local, right, operands) = match access {
            Access::PutCopy(ref bytes) => (
                Action::Write,
                (bytes.as_ptr(), bytes.len()),
                table::REMOTE_WRITE,
                [0; 2],
            ),
            Access::Get(into) => (
                Action::Read,
                (into.as_ptr().cast_const(), into.len()),
                table::REMOTE_READ,
                [0; 2],
            ),
            Access::Put(from) => (
                Action::Write,
                (from.as_ptr(), from.len()),
                table::REMOTE_WRITE,
                [0; 2],
            ),
            Access::Add(operand) => (
                Action::Add,
                (std::ptr::null(), 8),
                table::REMOTE_ATOMIC,
                [operand, 0],
            ),
            Access::CompareSwap { expected, new } => (
                Action::CompareSwap,
                (std::ptr::null(), 8),
                table::REMOTE_ATOMIC,
                [new, expected],
            ),
        };
        if key.rights & right == 0 {
            return false;
        }
        let started = self.start(link, (action, operands), local, (address, key.keys), token);
        if let (Some(started), Access::PutCopy(bytes)) = (started, access) {
            self.links[link].outstanding[started].copy = Some(bytes);
        }
        started.is_some()
    }

    pub(super) fn start(
        &mut self,
        link: Slot,
        (action, [operand, compare]): (Action, [u64; 2]),
        (local, len): (*const u8, usize),
        (remote, remote_keys): (u64, Keys),
        token: u64,
    ) -> Option<TransferKey> {
        let state = (self.links.get_mut(link)).filter(|it| it.route.rma_ports > 0 && len > 0)?;
        state.outstanding.try_reserve(1).ok()?;
        let (local, usage) = (
            local.expose_provenance(),
            if action == Action::Write {
                Usage::Source
            } else {
                Usage::Target
            },
        );
        let pinned = match (len > table::MAX_MESSAGE).then(|| self.registry.pin(usage, local, len))
        {
            Some(None) => return None,
            pinned => pinned.flatten(),
        };
        let local_keys = pinned
            .as_ref()
            .map(|pinned| pinned.registration.registered.local)
            .unwrap_or_default();
        let key = state.outstanding.insert(Outstanding {
            token,
            action,
            len,
            _pinned: pinned,
            copy: None,
        });
        let transfer = Transfer {
            token: key.data().as_ffi(),
            action,
            local,
            len,
            local_keys,
            remote,
            remote_keys,
            operand,
            compare,
        };
        let Err(error) = self.worker.transfer(link, &transfer) else {
            return Some(key);
        };
        state.outstanding.remove(key);
        if error != Error::NoMemory {
            state.route.rma_ports = 0;
        }
        None
    }
}
