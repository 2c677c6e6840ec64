//! The one descriptor on which the application sleeps.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};

use super::Worker;
use super::port_iface::PortIface;

pub struct Wakeup {
    /// It has each port iface's channel, and the signal.
    set: OwnedFd,
    /// For what a timer has found, which no completion announces.
    signal: OwnedFd,
}

impl Wakeup {
    pub fn new(ifaces: &[PortIface]) -> io::Result<Self> {
        let set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let signal = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let channels = ifaces.iter().flat_map(|iface| iface.cq.fd());
        for member in channels.chain([signal.as_fd()]) {
            epoll::add(&set, member, EventData::new_u64(0), EventFlags::IN)?;
        }
        Ok(Self { set, signal })
    }
}

impl Worker {
    pub fn descriptor(&self) -> RawFd {
        self.wakeup
            .as_ref()
            .map_or(-1, |wakeup| wakeup.set.as_raw_fd())
    }

    pub fn arm(&mut self) -> bool {
        let Some(wakeup) = &self.wakeup else {
            return false;
        };
        let _ = rustix::io::read(&wakeup.signal, &mut [0; 8]);
        let is_armed = self.ifaces.iter().all(|iface| iface.cq.arm().is_ok());
        // Completions from before that announce nothing.
        self.work(true) == 0 && is_armed && !self.has_news && self.ready.is_empty()
    }

    pub(super) fn wake_if_ready(&self) {
        if let Some(wakeup) = self.wakeup.as_ref().filter(|_| !self.ready.is_empty()) {
            let _ = rustix::io::write(&wakeup.signal, &1u64.to_ne_bytes());
        }
    }
}
