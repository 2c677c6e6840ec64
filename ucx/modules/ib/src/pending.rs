//! Connections that have something to send, queued by what they wait for.
//!
//! A queue is served only while its resource is available, so a blocked connection adds nothing to
//! the cost of a poll.

use std::collections::VecDeque;

/// What a connection needs before it can send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Room in the CQ for a signalled WR.
    Cq,
    /// A send buffer.
    Buffer,
    /// Room in the UD QP.
    UdQp,
    /// Only its turn.
    Turn,
    /// The next tick, unless a message carries its ACK before that.
    Tick,
    /// A completion of its own QP, which then queues it for its turn.
    OwnQp,
}

/// Those that have a queue, in the order of service.
const QUEUED: [Wait; 5] = [Wait::Cq, Wait::Buffer, Wait::UdQp, Wait::Turn, Wait::Tick];

/// What one connection waits for, so that it is in no queue twice.
#[derive(Default)]
pub struct Waits([bool; QUEUED.len() + 1]);

impl Waits {
    /// Ends a wait, and says whether there was one.
    pub fn take(&mut self, wait: Wait) -> bool {
        std::mem::take(&mut self.0[wait as usize])
    }
}

/// The queues of one port.
#[derive(Default)]
pub struct Pending<K> {
    queues: [VecDeque<K>; QUEUED.len()],
    len: usize,
}

impl<K> Pending<K> {
    /// Queues a connection, unless it already waits for that.
    pub fn push(&mut self, key: K, waits: &mut Waits, wait: Wait) {
        if !std::mem::replace(&mut waits.0[wait as usize], true) && wait != Wait::OwnQp {
            self.queues[wait as usize].push_back(key);
            self.len += 1;
        }
    }

    /// The oldest connection whose resource `is_available`.
    #[inline]
    pub fn pop(&mut self, is_available: impl Fn(Wait) -> bool) -> Option<(K, Wait)> {
        if self.len == 0 {
            return None;
        }
        let mut open = QUEUED.into_iter().filter(|&wait| is_available(wait));
        let first = open.find_map(|wait| Some((self.queues[wait as usize].pop_front()?, wait)))?;
        self.len -= 1;
        Some(first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocked_connections_are_not_visited() {
        let (mut pending, mut waits) = (Pending::default(), Waits::default());
        for key in 0..1000 {
            pending.push(key, &mut Waits::default(), Wait::Buffer);
            pending.push(key, &mut Waits::default(), Wait::OwnQp);
        }
        pending.push(1000, &mut waits, Wait::Turn);
        pending.push(1000, &mut waits, Wait::Turn);
        let no_buffer = |wait| wait != Wait::Buffer;
        assert_eq!(pending.pop(no_buffer), Some((1000, Wait::Turn)));
        assert_eq!(pending.pop(no_buffer), None);
        assert_eq!(pending.pop(|_| true), Some((0, Wait::Buffer)));
    }
}
