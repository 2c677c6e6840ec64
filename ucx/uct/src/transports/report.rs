//! What the transports tell someone who looks into the worker.

use std::time::Instant;

use super::Transports;
use crate::address::Address;
use crate::transport::{Profile, ResourceKind, Transport};

impl Transports {
    /// About when the application last polled.
    pub fn last_poll(&self) -> Instant {
        self.last_poll
    }

    /// Whether it has armed the worker since.
    pub fn is_armed(&self) -> bool {
        self.may_be_asleep && self.must_tick
    }

    /// Whether the peer is known to run on this host.
    pub fn shares_host_with(&self, peer: &Address) -> bool {
        peer.host() != 0 && peer.host() == self.address.host()
    }

    /// Why `route` is the one to a peer. It completes "the transport is used because".
    pub fn reason_for(&self, route: &Profile, peer: Option<&Address>) -> &'static str {
        let Some(peer) = peer else {
            return "the peer chose it";
        };
        let is_rdma = crate::tl::rdma::MODES
            .iter()
            .any(|mode| mode.1 == route.transport);
        if route.kind != ResourceKind::Network {
            return match peer.worker() == self.address.worker() {
                true => "the peer is this worker",
                false => "the peer is on this host",
            };
        }
        if self.shares_host_with(peer) {
            return match &self.shm {
                None if !self.wants_shm => "UCX_TLS or UCX_SHM_DEVICES leaves out shared memory",
                None => "shared memory could not be opened; the log says why",
                Some(_) if !peer.shm && peer.sysv.is_none() => {
                    "the peer offers no shared memory; check its UCX_TLS"
                }
                Some(shm) if !shm.reaches(peer) => "their namespaces keep them from sharing memory",
                Some(_) => "shared memory was tried and failed, as it does between users",
            };
        }
        match &self.rdma {
            _ if is_rdma => "an HCA reaches the peer's host",
            None => {
                "this process uses no HCA; check UCX_TLS, UCX_NET_DEVICES and `ucx_info --doctor`"
            }
            Some(_) if peer.rdma.is_none() => "the peer uses no HCA",
            Some(_) => "no HCA could connect to the peer; the log says why",
        }
    }
}
