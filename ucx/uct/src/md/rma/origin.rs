//! The origin's side of one link: which replies are due, and how far requests may run ahead.
//!
//! Requests are numbered from 1 in the order of issue. A request's *gate* is the number of the
//! request whose reply must have come before it leaves. Gates bound the memory that the target
//! spends on replies, and keep a write from changing what an earlier long get still reads.

use std::collections::VecDeque;

use super::RmaMsg;
use crate::MAX_MESSAGE;
use crate::md::Target;

/// The most that a target holds for the replies on one link.
pub(crate) const WINDOW: usize = 1 << 20;
/// About what a queued reply takes, besides its data.
const REPLY_OVERHEAD: usize = 256;

/// What a reply with `len` bytes of copied data counts against the window.
pub(crate) fn reply_cost(len: usize) -> usize {
    REPLY_OVERHEAD + len
}

/// `W` is whatever waits for a reply.
#[derive(Debug)]
pub struct Origin<W> {
    issued: u64,
    answered: u64,
    awaited: VecDeque<(u64, W)>,
    /// The newest requests with replies that fit the window together, and what each costs.
    window: VecDeque<(u64, usize)>,
    load: usize,
    /// The long gets among those. The target sends them from the region, with no copy.
    long_gets: VecDeque<(u64, Target, usize)>,
    gate: u64,
}

impl<W> Default for Origin<W> {
    fn default() -> Self {
        Self {
            issued: 0,
            answered: 0,
            awaited: VecDeque::new(),
            window: VecDeque::new(),
            load: 0,
            long_gets: VecDeque::new(),
            gate: 0,
        }
    }
}

impl<W> Origin<W> {
    /// The number of the latest request.
    pub fn issued(&self) -> u64 {
        self.issued
    }

    /// The number of the latest request that has its reply. The target has done all before it.
    pub fn answered(&self) -> u64 {
        self.answered
    }

    /// Numbers a request, and returns its gate. A request that has a reply comes with its `waiter`.
    pub fn issue(&mut self, request: &RmaMsg, waiter: Option<W>) -> u64 {
        self.issued += 1;
        self.gate = self.gate_of(request);
        if let Some(waiter) = waiter {
            self.awaited.push_back((self.issued, waiter));
            let mut cost = REPLY_OVERHEAD;
            if let RmaMsg::Get { target, len } = *request {
                cost += len.min(MAX_MESSAGE);
                self.long_gets
                    .extend((len > MAX_MESSAGE).then_some((self.issued, target, len)));
            }
            self.window.push_back((self.issued, cost));
            self.load += cost;
            while self.load > WINDOW {
                self.gate = self.gate.max(self.shift_window());
            }
        }
        self.gate
    }

    /// Whether a reply with `len` bytes of copied data fits the window beside those that are due.
    pub(crate) fn has_room(&self, len: usize) -> bool {
        self.load + reply_cost(len) <= WINDOW
    }

    /// Whether a put or a post could leave at once.
    pub fn may_write(&self, request: &RmaMsg) -> bool {
        self.gate_of(request) <= self.answered
    }

    fn gate_of(&self, request: &RmaMsg) -> u64 {
        let (written, len) = match *request {
            RmaMsg::Put { target, len } => (target.address, len),
            RmaMsg::Post { target, atomic } | RmaMsg::Fetch { target, atomic } => {
                (target.address, atomic.width.into())
            }
            _ => return self.gate,
        };
        // Regions may overlap each other, so only addresses count.
        let overlaps = |&&(_, read, read_len): &&(u64, Target, usize)| {
            written < read.after(read_len).address
                && read.address < written.saturating_add(len as u64)
        };
        let conflict = self.long_gets.iter().rfind(overlaps);
        conflict.map_or(self.gate, |&(number, ..)| number.max(self.gate))
    }

    /// Makes whatever is sent next wait for the long gets so far. Returns the gate.
    pub fn fence(&mut self) -> u64 {
        let last = self.long_gets.back().map_or(0, |&(number, ..)| number);
        self.gate = self.gate.max(last);
        self.gate
    }

    /// Takes the oldest request out of the window, and returns its number.
    fn shift_window(&mut self) -> u64 {
        let (number, cost) = self.window.pop_front().unwrap_or_default();
        self.load -= cost;
        if self.long_gets.front().is_some_and(|get| get.0 == number) {
            self.long_gets.pop_front();
        }
        number
    }

    /// What waits for the next reply.
    pub fn oldest(&mut self) -> Option<&mut W> {
        self.awaited.front_mut().map(|(_, waiter)| waiter)
    }

    /// The next reply has arrived whole. `None` if none was due.
    pub fn complete(&mut self) -> Option<W> {
        let waiter;
        (self.answered, waiter) = self.awaited.pop_front()?;
        if self
            .window
            .front()
            .is_some_and(|oldest| oldest.0 == self.answered)
        {
            self.shift_window();
        }
        Some(waiter)
    }

    /// Everything that waits, oldest first.
    pub fn waiters(&mut self) -> impl ExactSizeIterator<Item = &mut W> {
        self.awaited.iter_mut().map(|(_, waiter)| waiter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: usize = 2 * MAX_MESSAGE;

    fn get(address: u64, len: usize) -> RmaMsg {
        RmaMsg::Get {
            target: Target { region: 1, address },
            len,
        }
    }

    fn put(address: u64) -> RmaMsg {
        RmaMsg::Put {
            target: Target { region: 1, address },
            len: 8,
        }
    }

    #[test]
    fn the_replies_in_flight_never_outgrow_the_window() {
        let mut origin = Origin::default();
        let in_flight = WINDOW / (4096 + REPLY_OVERHEAD);
        for number in 1..1000 {
            let gate = origin.issue(&get(0, 4096), Some(()));
            assert_eq!(gate, (number as u64).saturating_sub(in_flight as u64));
        }
    }

    #[test]
    fn a_write_waits_only_for_a_long_get_that_it_overlaps_or_that_a_fence_follows() {
        let mut origin = Origin::default();
        origin.issue(&get(0, 8), Some(()));
        assert_eq!((origin.issue(&put(0), None), origin.fence()), (0, 0));
        origin.issue(&get(100, LONG), Some(()));
        assert!(origin.may_write(&put(92)) && origin.may_write(&put(100 + LONG as u64)));
        assert!(!origin.may_write(&put(93)));
        assert_eq!(origin.fence(), 3);
        assert!(!origin.may_write(&put(0)));
        while origin.complete().is_some() {}
        assert!(origin.may_write(&put(93)));
    }
}
