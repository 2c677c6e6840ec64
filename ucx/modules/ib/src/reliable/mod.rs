//! Reliable, ordered messages over datagrams. It has no socket and no clock.
//!
//! The receiver takes datagrams only in order, and reports a gap at once; the sender then goes
//! back to it. A loss at the end shows no gap, so a sender that [waits](Stream::is_waiting) for too
//! long has to ask for a report in some other way.

#![forbid(unsafe_code)]

#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use ucx_module::transport::MAX_MESSAGE;
use ucx_ucs::{Error, Result};

use crate::wire::{Header, Report, widen};

/// The most datagrams of one message, at the smallest MTU.
const MAX_FRAGMENTS: u64 = MAX_MESSAGE.div_ceil(256 - Header::LEN) as u64;
/// The datagrams on their way: at first, and at least.
const FIRST_FLIGHT: u64 = 32;
const LEAST_FLIGHT: u64 = 4;
/// One datagram in this many asks for a report.
const ASK_EVERY: u64 = 16;

/// A whole message.
#[derive(Debug, PartialEq, Eq)]
pub struct Message {
    /// Its kind.
    pub kind: u8,
    /// Its bytes.
    pub bytes: Vec<u8>,
    /// How many datagrams it came in, for [`Stream::take`].
    pub fragments: u32,
}

/// A copy on the heap, if there is memory for it.
pub fn try_copy(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut copy = Vec::new();
    (copy.try_reserve_exact(bytes.len())).map_err(|_| Error::NoMemory)?;
    copy.extend(bytes);
    Ok(copy)
}

#[derive(Debug)]
struct Fragment {
    kind: u8,
    is_last: bool,
    bytes: Vec<u8>,
}

/// Both directions of a connection. All counts are of datagrams.
#[derive(Debug, Default)]
pub struct Stream {
    payload: usize,
    /// What is not confirmed, of which the first has the number `confirmed`.
    queue: VecDeque<Fragment>,
    confirmed: u64,
    /// The next to send, which goes back after a loss, and the furthest that it has been.
    next: u64,
    furthest: u64,
    /// What `furthest` was when a report was last asked for from outside.
    furthest_when_asked: u64,
    limit: u64,
    /// How many may be on their way. It halves at a loss, and then grows by one for each flight.
    flight: u64,
    growth: u64,
    is_starved: bool,
    wants_report: bool,
    /// A full flight asks for one report, however often it is tried.
    has_asked_at_end: bool,

    window: u64,
    arrived: u64,
    taken: u64,
    partial: Vec<u8>,
    partial_fragments: u32,
    /// The last one that came too early, since one came in order.
    early: Option<u64>,
    told: Report,
    /// The flags of a report that must not wait.
    owed: Option<u8>,
}

impl Stream {
    /// A stream that keeps about `window` datagrams that have not been taken.
    pub fn new(window: u16) -> Self {
        let mut stream = Self {
            window: window.into(),
            flight: FIRST_FLIGHT,
            ..Self::default()
        };
        stream.told = stream.report();
        stream
    }

    /// Allows sending, now that the peer's window and the path's MTU are known.
    pub fn open(&mut self, window: u16, mtu: u16) {
        self.limit = self.limit.max(self.confirmed + u64::from(window));
        self.payload = usize::from(mtu) - Header::LEN;
    }

    /// How many have been pushed.
    pub fn end(&self) -> u64 {
        self.confirmed + self.queue.len() as u64
    }

    /// How many of them are known to have arrived.
    pub fn acked(&self) -> u64 {
        self.confirmed
    }

    /// Makes the peer acknowledge the last of them at once.
    pub fn request_ack(&mut self) {
        self.wants_report = !self.queue.is_empty();
    }

    /// The datagrams of a message of `len` bytes.
    pub fn fragments(&self, len: usize) -> usize {
        len.div_ceil(self.payload).max(1)
    }

    /// Whether a message of `len` bytes may be pushed. If not, the stream waits for the peer.
    pub fn has_room(&mut self, len: usize) -> bool {
        self.is_starved = self.end() >= self.limit;
        let fits = self.queue.len() + self.fragments(len) <= self.flight as usize;
        self.wants_report |= !fits && !self.has_asked_at_end && !self.queue.is_empty();
        self.has_asked_at_end |= !fits;
        !self.is_starved && (fits || self.queue.is_empty())
    }

    /// Queues a message. After an error the stream is of no more use.
    pub fn push(&mut self, kind: u8, mut bytes: &[u8]) -> Result {
        self.has_asked_at_end = false;
        loop {
            let first;
            (first, bytes) = bytes.split_at(bytes.len().min(self.payload));
            self.queue.try_reserve(1).map_err(|_| Error::NoMemory)?;
            self.queue.push_back(Fragment {
                kind,
                is_last: bytes.is_empty(),
                bytes: try_copy(first)?,
            });
            if bytes.is_empty() {
                return Ok(());
            }
        }
    }

    /// Whether it depends on a report that has not come.
    pub fn is_waiting(&self) -> bool {
        !self.queue.is_empty() || self.is_starved
    }

    /// A number that rises with every useful report.
    pub fn progress(&self) -> u64 {
        self.confirmed + self.limit
    }

    /// How far this side has come as a receiver.
    pub fn report(&self) -> Report {
        Report {
            arrived: self.arrived as u32,
            limit: (self.taken + self.window) as u32,
        }
    }

    fn has_data(&self) -> bool {
        self.next < self.end().min(self.confirmed + self.flight)
    }

    /// Whether there is something to send. A report that could wait for data to carry it counts
    /// only if the caller `is_eager`.
    pub fn has_datagram(&self, is_eager: bool) -> bool {
        let widening = u64::from(self.report().limit.wrapping_sub(self.told.limit));
        self.has_data()
            || self.owed.is_some()
            || self.wants_report && self.next == self.end()
            || widening >= self.window / 2
            || is_eager && self.report().arrived != self.told.arrived
    }

    /// The next datagram, which counts as sent.
    pub fn next_datagram(&mut self) -> (Header, &[u8]) {
        self.told = self.report();
        let mut header = Header {
            number: self.next as u32,
            report: self.told,
            kind: 0,
            flags: self.owed.take().unwrap_or(0),
        };
        let mut bytes = &[][..];
        if self.has_data() {
            let fragment = &self.queue[(self.next - self.confirmed) as usize];
            (header.kind, bytes) = (fragment.kind, &fragment.bytes);
            header.flags |= Header::DATA | if fragment.is_last { Header::LAST } else { 0 };
            self.next += 1;
            self.furthest = self.furthest.max(self.next);
            if self.next % ASK_EVERY == 0 || self.next == self.confirmed + self.flight {
                header.flags |= Header::ASK;
            }
        }
        if self.next == self.end() && std::mem::take(&mut self.wants_report) {
            header.flags |= Header::ASK;
        }
        (header, bytes)
    }

    /// Takes in a datagram, which may end a message. After an error the stream is of no more use.
    pub fn on_datagram(&mut self, header: Header, bytes: &[u8]) -> Result<Option<Message>> {
        let has = |flag| header.flags & flag != 0;
        if self.on_report(header.report) && has(Header::GAP) {
            self.go_back();
        }
        if has(Header::ASK) {
            self.owed.get_or_insert(0);
        }
        if !has(Header::DATA) || !self.accepts(header.number) {
            return Ok(None);
        }
        if self.partial.len() + bytes.len() > MAX_MESSAGE {
            return Err(Error::Io);
        }
        (self.partial.try_reserve(bytes.len())).map_err(|_| Error::NoMemory)?;
        self.partial.extend(bytes);
        self.partial_fragments += 1;
        Ok(has(Header::LAST).then(|| Message {
            kind: header.kind,
            bytes: std::mem::take(&mut self.partial),
            fragments: std::mem::take(&mut self.partial_fragments),
        }))
    }

    fn accepts(&mut self, number: u32) -> bool {
        match widen(number, self.arrived) {
            // The report of it may be lost.
            None => _ = self.owed.get_or_insert(0),
            // A number that does not rise shows that the sender has gone back, in vain.
            Some(number) if number > self.arrived => {
                if self.early.replace(number).is_none_or(|last| number <= last) {
                    self.owed = Some(Header::GAP);
                }
            }
            // The last message within the limit may run past it.
            Some(number) if number >= self.taken + self.window + MAX_FRAGMENTS => {}
            Some(_) => {
                (self.arrived, self.early) = (self.arrived + 1, None);
                self.owed = self.owed.map(|_| 0);
                return true;
            }
        }
        false
    }

    /// Makes room for more, because the application has taken a message.
    pub fn take(&mut self, fragments: u32) {
        self.taken += u64::from(fragments);
    }

    /// Takes in the peer's report. False if it is out of date, or impossible.
    pub fn on_report(&mut self, report: Report) -> bool {
        let arrived = widen(report.arrived, self.confirmed);
        let Some(arrived) = arrived.filter(|&arrived| arrived <= self.furthest) else {
            return false;
        };
        let more = arrived - self.confirmed;
        self.queue.drain(..more as usize);
        (self.confirmed, self.next) = (arrived, self.next.max(arrived));
        self.growth += more;
        if self.growth >= self.flight {
            (self.growth, self.flight) = (0, (self.flight + 1).min(u16::MAX.into()));
        }
        let limit = widen(report.limit, self.limit).unwrap_or(self.limit);
        self.limit = limit.min(self.limit.max(arrived + u64::from(u16::MAX)));
        self.is_starved &= self.end() >= self.limit;
        self.wants_report &= !self.queue.is_empty();
        true
    }

    /// Notes that a report is being asked for from outside.
    pub fn ask(&mut self) {
        self.furthest_when_asked = self.furthest;
    }

    /// Takes in that report. What it lacks of the datagrams from before the question is lost.
    pub fn on_answer(&mut self, report: Report) {
        let asked_about = std::mem::take(&mut self.furthest_when_asked);
        if self.on_report(report) && self.confirmed < asked_about {
            self.go_back();
        }
    }

    fn go_back(&mut self) {
        let on_their_way = self.next - self.confirmed;
        if on_their_way > 0 {
            self.flight = (self.flight.min(on_their_way.max(FIRST_FLIGHT)) / 2).max(LEAST_FLIGHT);
            self.next = self.confirmed;
        }
    }
}
