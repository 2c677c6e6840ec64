//! What `uct.h` adds: a CM with a poller of its own, and the sender's device address in front of
//! the application's private data.

use std::net::IpAddr;
use std::sync::Arc;

use ucx_ucs::config::Config;
use ucx_ucs::span::Span;
use ucx_ucs::{Error, Result};

use super::{Api, ConnManager, DEVICE_ADDRESS_LEN, MAX_PRIVATE_DATA, Priority};
use crate::poller::Poller;
use crate::sys::interfaces;
use crate::tl::tcp::Timeouts;

impl ConnManager {
    /// A CM for `uct.h`, which uses only TCP.
    pub fn standalone(config: &Config) -> Result<Self> {
        let (poller, timeouts) = (Arc::new(Poller::new(false)?), Timeouts::new(config));
        Ok(Self::new(Api::Uct, &poller, timeouts, Priority::TCP_ONLY))
    }

    /// Makes a standalone CM look at its descriptors and timers, at most once a tick.
    pub fn poll(&mut self) {
        let is_idle = self.backlog.listeners.is_empty() && self.by_fd.is_empty();
        if !is_idle && self.interval.is_due() {
            Arc::clone(&self.poller).for_each_ready(|_, fd| self.on_ready(fd));
            self.tick();
        }
    }
}

/// The private data for a request or an accept that carries the application's `data`.
pub fn with_device_address(device: [u8; DEVICE_ADDRESS_LEN], data: Span<'_>) -> Result<Vec<u8>> {
    let len = data.len();
    if len > MAX_PRIVATE_DATA {
        tracing::error!(
            "{len} bytes of private data are more than max_conn_priv, {MAX_PRIVATE_DATA}"
        );
        return Err(Error::BufferTooSmall);
    }
    let mut bytes = device.to_vec();
    data.append_to(&mut bytes);
    Ok(bytes)
}

/// The device that has the address `ip`, or else its subnet.
pub fn device_at(ip: IpAddr) -> String {
    let (ip, present) = (ip.to_canonical(), interfaces::list().unwrap_or_default());
    let candidates = present.into_iter().filter(|device| device.is_neighbour(ip));
    (candidates.max_by_key(|device| device.ip == ip)).map_or_else(String::new, |device| device.name)
}
