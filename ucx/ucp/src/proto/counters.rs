//! What an endpoint has sent, and what waits in a worker.

use ucx_inspect::{Kind, SIZES, Sent};
use ucx_uct::LinkId;

use super::{EpKey, Stamp};

/// How an operation moves its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    Eager,
    Rendezvous,
    Put,
    Get,
    Atomic,
}

const NAMES: [&str; 5] = ["eager", "rendezvous", "put", "get", "atomic"];

#[derive(Clone, Copy, Default)]
struct Tally {
    bytes: u64,
    by_size: [u64; SIZES.len()],
}

/// The operations that have been started, by method and size.
#[derive(Clone, Default)]
pub(crate) struct Counters([Tally; NAMES.len()]);

#[inline(always)]
fn size_class(len: usize) -> usize {
    match len {
        ..=64 => 0,
        _ => (((len - 1).ilog2() as usize - 2) / 4).min(SIZES.len() - 1),
    }
}

impl Counters {
    #[inline(always)]
    pub(crate) fn count(&mut self, method: Method, len: usize) {
        let tally = &mut self.0[method as usize];
        let count = &mut tally.by_size[size_class(len)];
        (*count, tally.bytes) = (count.wrapping_add(1), tally.bytes.wrapping_add(len as u64));
    }

    pub(crate) fn add(&mut self, other: &Self) {
        for (own, other) in self.0.iter_mut().zip(&other.0) {
            own.bytes = own.bytes.wrapping_add(other.bytes);
            (own.by_size.iter_mut().zip(other.by_size)).for_each(|(own, other)| *own += other);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.iter().all(|tally| tally.by_size == [0; SIZES.len()])
    }

    pub(crate) fn report(&self) -> Vec<Sent> {
        let all = NAMES.iter().zip(self.0).map(|(name, tally)| Sent {
            name: (*name).to_owned(),
            bytes: tally.bytes,
            by_size: tally.by_size,
        });
        all.filter(|sent| sent.messages() > 0).collect()
    }
}

/// One thing that waits, as its protocol knows it.
#[derive(Clone, Copy)]
pub(crate) struct Waiting {
    pub(crate) kind: Kind,
    pub(crate) since: Stamp,
    pub(crate) tag: Option<u64>,
    pub(crate) mask: Option<u64>,
    pub(crate) len: Option<usize>,
    pub(crate) link: Option<LinkId>,
    /// The endpoint of a flush, which is a close if that is gone.
    pub(crate) ep: Option<EpKey>,
}

impl Waiting {
    pub(crate) fn new(kind: Kind, since: Stamp) -> Self {
        Self {
            kind,
            since,
            tag: None,
            mask: None,
            len: None,
            link: None,
            ep: None,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_class_ends_at_its_name() {
        for class in 0..5 {
            let end = 64 << (4 * class);
            assert_eq!([end, end + 1].map(super::size_class), [class, class + 1]);
        }
        assert_eq!([0, usize::MAX].map(super::size_class), [0, 5]);
    }
}
