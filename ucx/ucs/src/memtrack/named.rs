//! Counting the allocations that a program reports, by their names.

use std::collections::BTreeMap;

/// The allocations of one name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Usage {
    pub(super) bytes: usize,
    pub(super) peak_bytes: usize,
}

#[derive(Default)]
pub(super) struct Tracker {
    /// The size and the name of each, by address.
    live: BTreeMap<usize, (usize, String)>,
    by_name: BTreeMap<String, Usage>,
}

impl Tracker {
    pub(super) fn allocated(&mut self, address: usize, size: usize, name: &str) {
        self.live.insert(address, (size, name.to_owned()));
        let usage = self.by_name.entry(name.to_owned()).or_default();
        usage.bytes = usage.bytes.saturating_add(size);
        usage.peak_bytes = usage.peak_bytes.max(usage.bytes);
    }

    /// Returns its size, or `None` if it is not known.
    pub(super) fn released(&mut self, address: usize) -> Option<usize> {
        let (size, name) = self.live.remove(&address)?;
        let usage = self.by_name.get_mut(&name)?;
        usage.bytes = usage.bytes.saturating_sub(size);
        Some(size)
    }

    pub(super) fn usage(&self) -> impl Iterator<Item = (&str, Usage)> {
        self.by_name.iter().map(|(name, usage)| (&**name, *usage))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_has_its_own_sum_and_peak() {
        let mut tracker = Tracker::default();
        for (address, size, name) in [(1, 100, "a"), (2, 7, "b"), (3, 20, "a")] {
            tracker.allocated(address, size, name);
        }
        assert_eq!([1, 1].map(|it| tracker.released(it)), [Some(100), None]);
        let sums = tracker
            .usage()
            .map(|(name, it)| (name, it.bytes, it.peak_bytes));
        assert_eq!(Vec::from_iter(sums), [("a", 20, 120), ("b", 7, 7)]);
    }
}
