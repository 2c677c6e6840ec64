//! What a worker has on one port.

#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use ucx_module::transport::MAX_MESSAGE;
use ucx_ucs::config::Config;
use ucx_ucs::span::Span;

use super::Key;
use crate::pending::{Pending, Wait};
use crate::verbs::{Buffers, CompletionQueue, Path, Port, QueuePair, Request, SharedQueue, Work};
use crate::wire::{MAX_NOTE, Place};

/// The top byte of a request's id says what it was. The rest is a buffer's number, or a token.
pub const KIND_MASK: u64 = 0xff << 56;
pub const NOTE: u64 = 0;
pub const DATAGRAM: u64 = 1 << 56;
pub const MESSAGE: u64 = 2 << 56;
pub const RELIABLE_WORK: u64 = 3 << 56;
/// It is added to the first two for a send.
pub const SENT: u64 = 4 << 56;

/// The bytes to ask a device to take inline.
pub const INLINE: u32 = 128;
/// A received datagram follows this much room for a routing header.
const ROUTING_HEADER: usize = 40;
/// The sends and receives for notes. A call that finds none is repeated.
const NOTE_DEPTHS: [u32; 2] = [64, 256];
/// The most signalled requests of all reliable queue pairs together.
const SIGNALS: u32 = 512;
/// The same for unsignalled ones, each of which has a completion too if its queue pair fails.
const SILENCES: u32 = 2048;
/// How long a port that was not found is not looked for again. A search blocks the worker for
/// seconds, and each repeated call from that port would start another.
const MISSING_FOR: Duration = Duration::from_secs(15);

/// The sizes of the queues.
#[derive(Clone, Copy)]
pub struct Depths {
    pub sends: u32,
    pub receives: u32,
    /// The entries of each reliable send queue.
    pub requests: u32,
}

impl Depths {
    pub fn new(port: &Port, config: &Config) -> Self {
        let limits = &port.device.limits;
        // Datagrams take twice as many entries as messages, and all end in one completion queue.
        let mut most = (limits.max_qp_wr / 2).min(limits.max_cqe / 8);
        if limits.max_srq > 0 {
            most = most.min(limits.max_srq_wr);
        }
        let fit = |wanted: u32| wanted.min(most as u32).max(8);
        Self {
            sends: fit(config.ib_tx_queue_len.or(128)),
            receives: fit(config.ib_rx_queue_len.or(256)),
            requests: fit(128),
        }
    }
}

/// A queue pair for datagrams, and its buffers.
pub struct Mailbox {
    pub pair: QueuePair,
    kind: u64,
    outgoing: Buffers,
    free: Vec<u32>,
    /// The path of each send that is under way.
    paths: Vec<Option<Arc<Path>>>,
    incoming: Buffers,
    spent: Vec<u32>,
}

impl Mailbox {
    fn new(
        (port, completions): (&Arc<Port>, &Arc<CompletionQueue>),
        kind: u64,
        [sends, receives]: [u32; 2],
        size: usize,
    ) -> io::Result<Self> {
        let mut mailbox = Self {
            pair: QueuePair::for_datagrams(port, completions, [sends, receives, INLINE])?,
            kind,
            outgoing: Buffers::new(port, sends, size)?,
            free: (0..sends).collect(),
            paths: vec![None; sends as usize],
            incoming: Buffers::new(port, receives, ROUTING_HEADER + size)?,
            spent: (0..receives).collect(),
        };
        mailbox.refill();
        Ok(mailbox)
    }

    /// How many datagrams it can take now.
    pub fn room(&self) -> usize {
        self.free.len()
    }

    pub fn is_idle(&self) -> bool {
        self.free.len() == self.paths.len()
    }

    /// Sends the parts as one datagram. If that fails, it is lost like any other.
    pub fn send(&mut self, path: &Arc<Path>, queue_pair: u32, parts: &[&[u8]]) {
        let Some(number) = self.free.pop() else {
            return;
        };
        let room = self.outgoing.span_mut(number);
        let len = (parts.iter()).fold(0, |len, &part| {
            len + room.skip(len).copy_from(Span::from(part))
        });
        let request = Request {
            id: self.kind + SENT + u64::from(number),
            work: Work::Datagram(path, queue_pair),
            bytes: self.outgoing.segment(number, len),
            is_signalled: true,
        };
        // SAFETY: the buffer is not free until its completion, and outlasts the queue pair.
        match unsafe { self.pair.post(request) } {
            Ok(()) => self.paths[number as usize] = Some(Arc::clone(path)),
            Err(error) => {
                tracing::debug!("a datagram is lost: {error}");
                self.free.push(number);
            }
        }
    }

    pub fn on_sent(&mut self, number: u32, has_failed: bool) {
        self.paths[number as usize] = None;
        self.free.push(number);
        if has_failed && self.is_idle() {
            let _ = self.pair.resume();
        }
    }

    /// The datagram of a completion. Its buffer is posted again at the next refill.
    pub fn take(&mut self, number: u32, len: usize) -> &[u8] {
        self.spent.push(number);
        let bytes = self.incoming.bytes(number, len);
        bytes.get(ROUTING_HEADER..).unwrap_or_default()
    }

    fn refill(&mut self) {
        self.pair
            .post_receives(&self.incoming, &mut self.spent, self.kind);
    }
}

/// The receives that all reliable queue pairs share.
pub struct Inlet {
    pub queue: Arc<SharedQueue>,
    pub buffers: Buffers,
    pub spent: Vec<u32>,
}

/// The buffers of messages and short transfers.
pub struct Pool {
    pub buffers: Buffers,
    pub free: Vec<u32>,
}

/// All but the mailbox for notes is made on first use.
pub struct Station {
    pub port: Arc<Port>,
    pub depths: Depths,
    pub notes: Mailbox,
    pub datagrams: Option<Mailbox>,
    pub inlet: Option<Inlet>,
    pub pool: Option<Pool>,
    /// How many more requests may be signalled.
    pub signals_left: u32,
    /// How many more may be unsignalled.
    pub silences_left: u32,
    /// The link of each queue pair that takes messages.
    pub links: FxHashMap<u32, Key>,
    pub pending: Pending<Key>,
    paths: FxHashMap<([u8; 16], u16), Arc<Path>>,
    missing_since: FxHashMap<([u8; 16], u16), Instant>,
    pub completions: Arc<CompletionQueue>,
}

impl Station {
    pub fn open(port: &Arc<Port>, config: &Config, can_wake: bool) -> io::Result<Self> {
        let depths = Depths::new(port, config);
        // A destroyed queue pair may leave completions behind, so there is room to spare.
        let capacity = NOTE_DEPTHS.iter().sum::<u32>()
            + 3 * depths.receives
            + 2 * depths.sends
            + 2 * SIGNALS
            + SILENCES;
        let capacity = capacity.min(port.device.limits.max_cqe as u32);
        let completions = CompletionQueue::new(&port.device, capacity, can_wake)?;
        Ok(Self {
            port: Arc::clone(port),
            depths,
            notes: Mailbox::new((port, &completions), NOTE, NOTE_DEPTHS, MAX_NOTE)?,
            datagrams: None,
            inlet: None,
            pool: None,
            signals_left: SIGNALS,
            silences_left: SILENCES,
            links: FxHashMap::default(),
            pending: Pending::default(),
            paths: FxHashMap::default(),
            missing_since: FxHashMap::default(),
            completions,
        })
    }

    pub fn place(&self) -> Place {
        Place {
            control: self.notes.pair.number,
            ..self.port.place
        }
    }

    /// The next connection that has something to send, and can.
    #[inline]
    pub fn next_pending(&mut self, is_tick: bool) -> Option<(Key, Wait)> {
        self.pending.pop(|wait| match wait {
            Wait::Cq => self.signals_left > 0,
            Wait::Buffer => self.pool.as_ref().is_some_and(|it| !it.free.is_empty()),
            Wait::UdQp => self.datagrams.as_ref().is_some_and(|it| it.room() > 0),
            Wait::Tick => is_tick,
            Wait::Turn | Wait::OwnQp => true,
        })
    }

    pub fn path_to(&mut self, place: &Place) -> io::Result<Arc<Path>> {
        let address = (place.gid, place.lid);
        if let Some(path) = self.paths.get(&address) {
            return Ok(Arc::clone(path));
        }
        self.missing_since
            .retain(|_, since| since.elapsed() < MISSING_FOR);
        if self.missing_since.contains_key(&address) {
            let cause = "cannot find a path: the search has just timed out";
            return Err(io::Error::new(io::ErrorKind::TimedOut, cause));
        }
        let path = Path::new(&self.port, place).inspect_err(|error| {
            if error.kind() == io::ErrorKind::TimedOut {
                self.missing_since.insert(address, Instant::now());
            }
        })?;
        self.paths.insert(address, Arc::clone(&path));
        Ok(path)
    }

    pub fn need_datagrams(&mut self) -> io::Result<&Mailbox> {
        let Depths {
            sends, receives, ..
        } = self.depths;
        let (owner, mtu) = ((&self.port, &self.completions), self.port.place.mtu.into());
        match &mut self.datagrams {
            Some(mailbox) => Ok(mailbox),
            none => Ok(none.insert(Mailbox::new(
                owner,
                DATAGRAM,
                [2 * sends, 2 * receives],
                mtu,
            )?)),
        }
    }

    pub fn need_pool(&mut self) -> io::Result<()> {
        if self.pool.is_none() {
            self.pool = Some(Pool {
                buffers: Buffers::new(&self.port, self.depths.sends, MAX_MESSAGE)?,
                free: (0..self.depths.sends).collect(),
            });
        }
        Ok(())
    }

    pub fn need_inlet(&mut self) -> io::Result<Arc<SharedQueue>> {
        let inlet = match &mut self.inlet {
            Some(inlet) => inlet,
            none => none.insert(Inlet {
                queue: SharedQueue::new(&self.port, self.depths.receives)?,
                buffers: Buffers::new(&self.port, self.depths.receives, MAX_MESSAGE)?,
                spent: (0..self.depths.receives).collect(),
            }),
        };
        let queue = Arc::clone(&inlet.queue);
        self.refill();
        Ok(queue)
    }

    /// Posts the receives that have been used.
    pub fn refill(&mut self) {
        if let Some(inlet) = &mut self.inlet {
            inlet.queue.post(&inlet.buffers, &mut inlet.spent, MESSAGE);
        }
        self.notes.refill();
        self.datagrams.iter_mut().for_each(Mailbox::refill);
    }
}
