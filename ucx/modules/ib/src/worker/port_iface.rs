//! What a worker has on one port.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use ucx_module::transport::MAX_MESSAGE;
use ucx_ucs::config::Config;

use super::Key;
use super::ud_qp::UdQp;
use crate::pending::{Pending, Wait};
use crate::verbs::{Ah, Buffers, Cq, Port, Srq};
use crate::wire::{MAX_WIREUP_MSG, PortAddress};

/// The top byte of a WR's id says what it was. The rest is a buffer's number, or a token.
pub const KIND_MASK: u64 = 0xff << 56;
pub const WIREUP_WR: u64 = 0;
pub const UD_WR: u64 = 1 << 56;
pub const SRQ_WR: u64 = 2 << 56;
pub const RC_WR: u64 = 3 << 56;
/// It is added to the first two for a send.
pub const SENT: u64 = 4 << 56;

/// The bytes to ask a device to take inline.
pub const INLINE: u32 = 128;
/// The sends and receives for notes. A call that finds none is repeated.
const WIREUP_DEPTHS: [u32; 2] = [64, 256];
/// The most signalled WRs of all RC QPs together.
const MAX_SIGNALLED: u32 = 512;
/// The same for unsignalled ones, each of which has a completion too if its QP fails.
const MAX_UNSIGNALLED: u32 = 2048;
/// How long a port that was not found is not looked for again. A search blocks the worker for
/// seconds, and each repeated call from that port would start another.
const MISSING_FOR: Duration = Duration::from_secs(15);

/// The sizes of the queues.
#[derive(Clone, Copy)]
pub struct Depths {
    pub sends: u32,
    pub receives: u32,
    /// The entries of each reliable send queue.
    pub wrs: u32,
}

impl Depths {
    pub fn new(port: &Port, config: &Config) -> Self {
        let limits = &port.device.limits;
        // Datagrams take twice as many entries as messages, and all end in one CQ.
        let mut most = (limits.max_qp_wr / 2).min(limits.max_cqe / 8);
        if limits.max_srq > 0 {
            most = most.min(limits.max_srq_wr);
        }
        let fit = |wanted: u32| wanted.min(most as u32).max(8);
        Self {
            sends: fit(config.ib_tx_queue_len.or(128)),
            receives: fit(config.ib_rx_queue_len.or(256)),
            wrs: fit(128),
        }
    }
}

/// The receives that all RC QPs share.
pub struct SrqPool {
    pub queue: Arc<Srq>,
    pub buffers: Buffers,
    pub spent: Vec<u32>,
}

/// The buffers of messages and short transfers.
pub struct SendPool {
    pub buffers: Buffers,
    pub free: Vec<u32>,
}

/// All but the mailbox for notes is made on first use.
pub struct PortIface {
    pub port: Arc<Port>,
    pub depths: Depths,
    pub wireup_qp: UdQp,
    pub ud_qp: Option<UdQp>,
    pub srq: Option<SrqPool>,
    pub pool: Option<SendPool>,
    /// How many more WRs may be signalled.
    pub signalled_left: u32,
    /// How many more may be unsignalled.
    pub unsignalled_left: u32,
    /// The link of each QP that takes messages.
    pub links: FxHashMap<u32, Key>,
    pub pending: Pending<Key>,
    ahs: FxHashMap<([u8; 16], u16), Arc<Ah>>,
    missing_since: FxHashMap<([u8; 16], u16), Instant>,
    pub completions: Arc<Cq>,
}

impl PortIface {
    pub fn open(port: &Arc<Port>, config: &Config, can_wake: bool) -> io::Result<Self> {
        let depths = Depths::new(port, config);
        // A destroyed QP may leave completions behind, so there is room to spare.
        let capacity = WIREUP_DEPTHS.iter().sum::<u32>()
            + 3 * depths.receives
            + 2 * depths.sends
            + 2 * MAX_SIGNALLED
            + MAX_UNSIGNALLED;
        let capacity = capacity.min(port.device.limits.max_cqe as u32);
        let completions = Cq::new(&port.device, capacity, can_wake)?;
        Ok(Self {
            port: Arc::clone(port),
            depths,
            wireup_qp: UdQp::new(
                (port, &completions),
                WIREUP_WR,
                WIREUP_DEPTHS,
                MAX_WIREUP_MSG,
            )?,
            ud_qp: None,
            srq: None,
            pool: None,
            signalled_left: MAX_SIGNALLED,
            unsignalled_left: MAX_UNSIGNALLED,
            links: FxHashMap::default(),
            pending: Pending::default(),
            ahs: FxHashMap::default(),
            missing_since: FxHashMap::default(),
            completions,
        })
    }

    pub fn port_addr(&self) -> PortAddress {
        PortAddress {
            wireup_qpn: self.wireup_qp.qp.number,
            ..self.port.port_addr
        }
    }

    /// The next connection that has something to send, and can.
    #[inline]
    pub fn next_pending(&mut self, is_tick: bool) -> Option<(Key, Wait)> {
        self.pending.pop(|wait| match wait {
            Wait::Cq => self.signalled_left > 0,
            Wait::Buffer => self.pool.as_ref().is_some_and(|it| !it.free.is_empty()),
            Wait::UdQp => self.ud_qp.as_ref().is_some_and(|it| it.room() > 0),
            Wait::Tick => is_tick,
            Wait::Turn | Wait::OwnQp => true,
        })
    }

    pub fn path_to(&mut self, port_addr: &PortAddress) -> io::Result<Arc<Ah>> {
        let address = (port_addr.gid, port_addr.lid);
        if let Some(ah) = self.ahs.get(&address) {
            return Ok(Arc::clone(ah));
        }
        self.missing_since
            .retain(|_, since| since.elapsed() < MISSING_FOR);
        if self.missing_since.contains_key(&address) {
            let cause = "cannot find a path: the search has just timed out";
            return Err(io::Error::new(io::ErrorKind::TimedOut, cause));
        }
        let ah = Ah::new(&self.port, port_addr).inspect_err(|error| {
            if error.kind() == io::ErrorKind::TimedOut {
                self.missing_since.insert(address, Instant::now());
            }
        })?;
        self.ahs.insert(address, Arc::clone(&ah));
        Ok(ah)
    }

    pub fn need_ud_qp(&mut self) -> io::Result<&UdQp> {
        let Depths {
            sends, receives, ..
        } = self.depths;
        let (owner, mtu) = (
            (&self.port, &self.completions),
            self.port.port_addr.mtu.into(),
        );
        match &mut self.ud_qp {
            Some(ud_qp) => Ok(ud_qp),
            none => Ok(none.insert(UdQp::new(owner, UD_WR, [2 * sends, 2 * receives], mtu)?)),
        }
    }

    pub fn need_pool(&mut self) -> io::Result<()> {
        if self.pool.is_none() {
            self.pool = Some(SendPool {
                buffers: Buffers::new(&self.port, self.depths.sends, MAX_MESSAGE)?,
                free: (0..self.depths.sends).collect(),
            });
        }
        Ok(())
    }

    pub fn need_srq(&mut self) -> io::Result<Arc<Srq>> {
        let srq = match &mut self.srq {
            Some(srq) => srq,
            none => none.insert(SrqPool {
                queue: Srq::new(&self.port, self.depths.receives)?,
                buffers: Buffers::new(&self.port, self.depths.receives, MAX_MESSAGE)?,
                spent: (0..self.depths.receives).collect(),
            }),
        };
        let queue = Arc::clone(&srq.queue);
        self.refill();
        Ok(queue)
    }

    /// Posts the receives that have been used.
    pub fn refill(&mut self) {
        if let Some(srq) = &mut self.srq {
            srq.queue.post(&srq.buffers, &mut srq.spent, SRQ_WR);
        }
        self.wireup_qp.refill();
        self.ud_qp.iter_mut().for_each(UdQp::refill);
    }
}
