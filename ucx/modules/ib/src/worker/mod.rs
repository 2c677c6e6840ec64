//! A worker's connections, and the loop that drives them.

mod calls;
mod connection;
mod endings;
mod lanes;
mod messages;
mod send_queue;
mod station;
mod timers;
mod wakeup;

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;
use slotmap::{Key as _, SlotMap};
use ucx_module::transport::{CONNECTED, DATAGRAM, Event, Identity};
use ucx_ucs::Error;

use self::connection::{Connection, Role, Stage};
use self::lanes::{Progress, TransferKey};
pub use self::station::Depths;
use self::station::{KIND_MASK, MESSAGE, NOTE, SENT, Station};
use self::wakeup::Wakeup;
use crate::addressing::ip_of;
use crate::domain::Domain;
use crate::pending::Wait;
use crate::reliable;
use crate::verbs::{Completion, Fault};
use crate::wire::{Card, Note, Wire};

slotmap::new_key_type! {
    /// A connection. That of a link is the core's name for it, and is kept until the core has
    /// heard of its end.
    pub struct Key;
}

/// What waits for the core's next poll.
enum Arrival {
    Up(Key),
    /// A message in a buffer of a station's inlet.
    Message {
        link: Key,
        station: usize,
        buffer: u32,
        kind: u8,
        len: usize,
    },
    Assembled(Key, reliable::Message),
    Transferred(Progress),
    /// It leads to `Down` in the next poll, so that the core first sees the link's last ACKs.
    Ending(Key, Error),
    Down(Key, Error),
}

pub struct Worker {
    /// First, so that the queue pairs are destroyed before the buffers that they use.
    connections: SlotMap<Key, Connection>,
    stations: Vec<Station>,
    domain: Arc<Domain>,
    identity: Identity,
    by_token: FxHashMap<u64, Key>,
    by_peer: FxHashMap<u64, Key>,
    /// The passive end of the link to this worker itself.
    from_self: Option<Key>,
    last_token: u64,
    reliable_links: u32,
    transfers: SlotMap<TransferKey, Progress>,
    arrivals: VecDeque<Arrival>,
    /// Each connection that is due for a review.
    timers: BTreeSet<(Instant, Key)>,
    /// The time of the last tick.
    now: Instant,
    was_polled: bool,
    /// The async thread is polling.
    is_unattended: bool,
    /// It has taken completions since the last `arm`, which may have brought ACKs or room.
    has_news: bool,
    is_closing: bool,
    has_warned: bool,
    has_warned_of_silence: bool,
    wakeup: Option<Wakeup>,
    completions: Vec<Completion>,
    scratch: Vec<u8>,
}

impl Worker {
    pub fn open(domain: &Arc<Domain>, identity: Identity, can_sleep: bool) -> io::Result<Self> {
        let open = |port| Station::open(port, &domain.config, can_sleep);
        let stations: Vec<_> = domain.ports.iter().map(open).collect::<Result<_, _>>()?;
        Ok(Self {
            connections: SlotMap::with_key(),
            wakeup: can_sleep.then(|| Wakeup::new(&stations)).transpose()?,
            stations,
            domain: Arc::clone(domain),
            identity,
            by_token: FxHashMap::default(),
            by_peer: FxHashMap::default(),
            // The id is random, so a worker that inherits a dead one's place knows none of its tokens.
            last_token: identity.id >> 9,
            reliable_links: 0,
            transfers: SlotMap::with_key(),
            arrivals: VecDeque::new(),
            from_self: None,
            timers: BTreeSet::new(),
            now: Instant::now(),
            was_polled: false,
            is_unattended: false,
            has_warned_of_silence: false,
            has_news: false,
            is_closing: false,
            has_warned: false,
            completions: Vec::new(),
            scratch: Vec::new(),
        })
    }

    pub fn card(&self) -> Card {
        Card {
            has_rc: self.domain.modes & CONNECTED != 0,
            has_ud: self.domain.modes & DATAGRAM != 0,
            places: self.stations.iter().map(Station::place).collect(),
        }
    }

    #[inline]
    pub fn poll(&mut self, is_tick: bool, mut report: impl FnMut(&Event<'_>)) -> usize {
        self.was_polled = true;
        let work = self.work(is_tick);
        let arrivals = self.arrivals.len();
        if arrivals > 0 {
            for _ in 0..arrivals {
                self.deliver(&mut report);
            }
            self.stations.iter_mut().for_each(Station::refill);
            self.serve_listed(false);
        }
        work.max(arrivals)
    }

    /// Does all that needs no application, unless that has polled since the last call.
    pub fn stand_in(&mut self) {
        if std::mem::take(&mut self.was_polled) {
            return;
        }
        self.is_unattended = true;
        // The application may be waiting for the lock.
        self.has_news |= (0..64).take_while(|_| self.work(true) > 0).count() > 0;
        self.is_unattended = false;
        self.wake_for_arrivals();
    }

    /// Returns how many completions there were.
    #[inline]
    fn work(&mut self, is_tick: bool) -> usize {
        if is_tick {
            self.now = Instant::now();
        }
        let work = (0..self.stations.len())
            .map(|station| self.drain(station))
            .sum();
        if is_tick {
            self.run_timers(work == 0);
        }
        if is_tick || work > 0 {
            self.serve_listed(is_tick);
        }
        work
    }

    #[inline]
    fn drain(&mut self, station: usize) -> usize {
        if let Err(error) = self.stations[station]
            .completions
            .poll(&mut self.completions)
        {
            self.give_up_station(station, &error);
        }
        let count = self.completions.len();
        if count > 0 {
            for index in 0..count {
                self.on_completion(station, self.completions[index]);
            }
            self.completions.clear();
            self.stations[station].refill();
        }
        count
    }

    fn on_completion(&mut self, index: usize, completion: Completion) -> Option<()> {
        let station = &mut self.stations[index];
        let (kind, number) = (completion.id & KIND_MASK, completion.id as u32);
        let mailbox = match kind & !SENT {
            MESSAGE => return self.on_message(index, completion),
            station::RELIABLE_WORK => return self.on_work_done(completion),
            NOTE => &mut station.notes,
            _ => station.datagrams.as_mut()?,
        };
        if kind & SENT != 0 {
            mailbox.on_sent(number, completion.fault.is_some());
            None
        } else if completion.fault.is_some_and(Fault::is_flush) {
            // Posted again, the buffer would come back at once, for ever.
            self.give_up_station(
                index,
                &io::Error::other("a queue pair for datagrams has failed"),
            );
            None
        } else if kind == NOTE {
            let note = Note::take(&mut mailbox.take(number, completion.len))?;
            self.on_note(index, note)
        } else {
            self.on_datagram(index, number, completion.len)
        }
    }

    fn on_work_done(&mut self, completion: Completion) -> Option<()> {
        let key = *self.by_token.get(&(completion.id & !KIND_MASK))?;
        if let Some(fault) = completion.fault {
            return self.on_fault(key, fault);
        }
        let connection = &mut self.connections[key];
        let station = connection.station;
        connection.watch.has_heard = true;
        let held = connection
            .queue
            .as_mut()?
            .complete(&mut self.stations[station])?;
        if connection.waits.take(Wait::OwnQp) {
            self.list(key);
        }
        self.on_piece_done(station, held)
    }

    fn deliver(&mut self, report: &mut impl FnMut(&Event<'_>)) -> Option<()> {
        let mut message = |link: Key, kind, bytes: &[u8]| {
            report(&Event::Message {
                link: link.data().as_ffi(),
                kind,
                data: bytes.into(),
            })
        };
        match self.arrivals.pop_front()? {
            Arrival::Up(key) => {
                let link = self.connections.get_mut(key)?.link()?;
                report(&Event::Up {
                    link: key.data().as_ffi(),
                    peer: link.peer,
                    route: link.route,
                });
            }
            Arrival::Message {
                link,
                station,
                buffer,
                kind,
                len,
            } => {
                let inlet = self.stations[station].inlet.as_mut()?;
                message(link, kind, inlet.buffers.bytes(buffer, len));
                inlet.spent.push(buffer);
                self.on_taken(link, 1);
            }
            Arrival::Assembled(link, whole) => {
                message(link, whole.kind, &whole.bytes);
                self.on_taken(link, whole.fragments);
            }
            Arrival::Transferred(progress) => report(&progress.event()),
            Arrival::Ending(key, error) => self.arrivals.push_back(Arrival::Down(key, error)),
            Arrival::Down(key, error) => {
                let mut connection = self.connections.remove(key)?;
                let (gid, port) = (
                    connection.place.gid,
                    &self.stations[connection.station].port,
                );
                let link = connection.link()?;
                if !link.cause.is_empty() {
                    link.cause += &format!(", on {}", port.name);
                }
                report(&Event::Down {
                    link: key.data().as_ffi(),
                    was_shared: link.is_shared,
                    is_delivered: link.is_delivered,
                    status: error.code(),
                    gid,
                    cause: link.cause.as_str().into(),
                });
            }
        }
        Some(())
    }

    /// The peer's address and the local port, for the log.
    fn describe(&self, key: Key) -> String {
        let connection = &self.connections[key];
        let port = &self.stations[connection.station].port.name;
        format!("{} through {port}", ip_of(connection.place.gid))
    }

    /// Notes that a connection has something to send.
    fn list(&mut self, key: Key) {
        self.wait_for(key, Some(Wait::Turn));
    }

    fn wait_for(&mut self, key: Key, wait: Option<Wait>) {
        if let Some((connection, wait)) = self.connections.get_mut(key).zip(wait) {
            let pending = &mut self.stations[connection.station].pending;
            pending.push(key, &mut connection.waits, wait);
        }
    }

    /// An ACK that could wait for a message to carry it leaves only if this `is_tick`.
    #[inline]
    fn serve_listed(&mut self, is_tick: bool) {
        for station in 0..self.stations.len() {
            while let Some((key, wait)) = self.stations[station].next_pending(is_tick) {
                self.serve(key, wait, is_tick);
            }
        }
    }

    fn serve(&mut self, key: Key, waited_for: Wait, is_tick: bool) {
        let Some(connection) = self.connections.get_mut(key) else {
            return;
        };
        connection.waits.take(waited_for);
        let wait = match (&connection.role, &connection.queue) {
            _ if connection.stage != Stage::Up => None,
            (Role::Lane { .. }, _) => self.post_pieces(key),
            (Role::Link(_), Some(_)) => self.post_control(key),
            (Role::Link(_), None) => self.post_datagrams(key, is_tick),
            (Role::Serving { .. }, _) => None,
        };
        self.wait_for(key, wait);
    }
}
