//! Counting the allocations that a program reports, by their names.

use std::collections::BTreeMap;

/// The allocations of one name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// How many are live.
    pub count: usize,
    /// Their total size.
    pub bytes: usize,
    /// The most that `bytes` has been.
    pub peak_bytes: usize,
}

/// Live allocations, and their sums.
pub struct Tracker {
    /// The size and the name of each, by address.
    live: BTreeMap<usize, (usize, String)>,
    by_name: BTreeMap<String, Usage>,
}

impl Tracker {
    /// One that has seen nothing.
    pub const EMPTY: Self = Self {
        live: BTreeMap::new(),
        by_name: BTreeMap::new(),
    };

    /// Counts an allocation, in place of any at that address. Returns the usage of its name.
    pub fn allocated(&mut self, address: usize, size: usize, name: &str) -> Usage {
        self.released(address);
        self.live.insert(address, (size, name.to_owned()));
        let usage = self.by_name.entry(name.to_owned()).or_default();
        usage.count += 1;
        usage.bytes = usage.bytes.saturating_add(size);
        usage.peak_bytes = usage.peak_bytes.max(usage.bytes);
        *usage
    }

    /// Stops counting one. Returns its name and that name's usage, or `None` if it is not known.
    pub fn released(&mut self, address: usize) -> Option<(String, Usage)> {
        let (size, name) = self.live.remove(&address)?;
        let usage = self.by_name.get_mut(&name)?;
        usage.count -= 1;
        usage.bytes = usage.bytes.saturating_sub(size);
        Some((name, *usage))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_has_its_own_sum_and_peak() {
        let usage = |count, bytes, peak_bytes| Usage {
            count,
            bytes,
            peak_bytes,
        };
        let mut tracker = Tracker::EMPTY;
        tracker.allocated(1, 100, "a");
        assert_eq!(tracker.allocated(2, 7, "b"), usage(1, 7, 7));
        assert_eq!(tracker.allocated(3, 20, "a"), usage(2, 120, 120));
        assert_eq!(tracker.released(1), Some(("a".into(), usage(1, 20, 120))));
        assert_eq!(tracker.released(1), None);
        assert_eq!(tracker.allocated(3, 5, "a"), usage(1, 5, 120));
    }
}
