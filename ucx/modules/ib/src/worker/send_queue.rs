//! A reliable queue pair, and the account of what has been posted to it.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;

use super::lanes::Piece;
use super::station::{INLINE, RELIABLE_WORK, Station};
use crate::pending::Wait;
use crate::verbs::{QueuePair, Request, Segment, Work};

/// A request that holds nothing is signalled once in this many.
const SIGNAL_EVERY: u64 = 16;

/// What a request keeps until it ends.
#[derive(Default)]
pub struct Held {
    /// Its number in the station's pool.
    pub buffer: Option<u32>,
    pub piece: Option<Piece>,
}

pub struct SendQueue {
    pub pair: QueuePair,
    id: u64,
    depth: u64,
    pub posted: u64,
    pub completed: u64,
    /// What `posted` was after the last probe.
    probed: u64,
    /// A probe is waiting for room.
    pub wants_probe: bool,
    /// For each signalled request, the count of those up to it.
    signalled: VecDeque<(u64, Held)>,
}

/// What a queue pair is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Duty {
    Messages,
    Transfers,
    /// The far end of a lane, where the device does everything.
    Serving,
}

impl SendQueue {
    pub fn new(station: &mut Station, token: u64, duty: Duty) -> io::Result<Self> {
        let shared = (duty == Duty::Messages)
            .then(|| station.need_inlet())
            .transpose()?;
        let depths = match duty {
            Duty::Serving => [1, 0],
            _ => station
                .need_pool()
                .map(|()| [station.depths.requests, INLINE])?,
        };
        Ok(Self {
            pair: QueuePair::reliable(
                &station.port,
                &station.completions,
                shared.as_ref(),
                depths,
            )?,
            id: RELIABLE_WORK + token,
            depth: depths[0].into(),
            posted: 0,
            completed: 0,
            probed: 0,
            wants_probe: false,
            signalled: VecDeque::new(),
        })
    }

    /// What keeps a WR from being posted. A peer that takes nothing can hold only half of the pool.
    #[inline]
    pub fn obstacle(&self, station: &Station) -> Option<Wait> {
        let is_full = self.posted - self.completed >= self.depth
            || self.signalled.len() >= station.depths.sends as usize / 2;
        match is_full {
            true => Some(Wait::OwnQp),
            false => (station.signals_left == 0).then_some(Wait::Cq),
        }
    }

    fn unsignalled(&self) -> u64 {
        self.posted - self.signalled.back().map_or(self.completed, |last| last.0)
    }

    /// Posts a request, for which there must be room. After an error the queue is of no more use.
    ///
    /// # Safety
    /// The bytes must be those of the held buffer or piece, or few enough to be copied at once.
    #[inline]
    pub unsafe fn post(
        &mut self,
        station: &mut Station,
        (work, bytes): (Work<'_>, Segment),
        held: Option<Held>,
    ) -> io::Result<()> {
        let is_due = self.unsignalled() + 1 >= SIGNAL_EVERY.min(self.depth / 2)
            || station.silences_left == 0;
        let held = held.or_else(|| is_due.then(Held::default));
        let request = Request {
            id: self.id,
            work,
            bytes,
            is_signalled: held.is_some(),
        };
        self.posted += 1;
        if let Some(held) = held {
            station.signals_left -= 1;
            self.signalled.push_back((self.posted, held));
        } else {
            station.silences_left -= 1;
        }
        // SAFETY: what is held is given up only at its completion, or after the queue pair.
        unsafe { self.pair.post(request) }
    }

    /// Posts an empty write, for which there must be room. Its completion shows that the peer's HCA
    /// has everything, and it makes that HCA report a lost last packet before the ACK timeout.
    pub fn probe(&mut self, station: &mut Station) -> io::Result<()> {
        self.wants_probe = false;
        if self.probed == self.posted && self.completed < self.posted {
            return Ok(());
        }
        self.probed = self.posted + 1;
        let nothing = (Work::Write((0, 0)), Segment::default());
        // SAFETY: it has no bytes.
        unsafe { self.post(station, nothing, Some(Held::default())) }
    }

    /// Ends the oldest signalled request. Its buffer keeps its bytes until the next post.
    #[inline]
    pub fn complete(&mut self, station: &mut Station) -> Option<Held> {
        let (count, held) = self.signalled.pop_front()?;
        station.silences_left += (count - self.completed - 1) as u32;
        self.completed = count;
        Some(release(station, held))
    }

    /// Destroys the queue pair, and returns the pieces that had not ended, oldest first.
    pub fn destroy(self, station: &mut Station) -> Vec<Piece> {
        station.links.remove(&self.pair.number);
        drop(self.pair);
        station.silences_left +=
            (self.posted - self.completed) as u32 - self.signalled.len() as u32;
        let held = self.signalled.into_iter();
        held.filter_map(|(_, held)| release(station, held).piece)
            .collect()
    }
}

fn release(station: &mut Station, held: Held) -> Held {
    station.signals_left += 1;
    if let Some(pool) = &mut station.pool {
        pool.free.extend(held.buffer);
    }
    held
}
