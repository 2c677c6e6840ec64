//! Values by address range.

use std::collections::BTreeMap;
use std::ops::Range;

/// Each value and the end of its range, by the start. No two ranges overlap.
pub struct RangeMap<T>(BTreeMap<usize, (usize, T)>);

impl<T> RangeMap<T> {
    /// A map with no ranges.
    pub const EMPTY: Self = Self(BTreeMap::new());

    /// How many ranges it holds.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The value whose range holds `address`.
    pub fn get(&self, address: usize) -> Option<&T> {
        let (_, (end, value)) = self.0.range(..=address).next_back()?;
        (*end > address).then_some(value)
    }

    /// The lowest entry that holds any address from `first` to `last`, which must not be less.
    pub fn first_in(&self, first: usize, last: usize) -> Option<(Range<usize>, &T)> {
        let below = self.0.range(..first).next_back();
        let candidates = below.into_iter().chain(self.0.range(first..=last));
        let mut entries = candidates.map(|(&start, (end, value))| (start..*end, value));
        entries.find(|(range, _)| range.end > first)
    }

    /// Adds a range, which must not be empty or overlap another.
    pub fn insert(&mut self, range: Range<usize>, value: T) {
        self.0.insert(range.start, (range.end, value));
    }

    /// Removes every entry that overlaps `range`.
    pub fn remove(&mut self, range: Range<usize>) {
        while !range.is_empty() {
            let Some((found, _)) = self.first_in(range.start, range.end - 1) else {
                break;
            };
            self.0.remove(&found.start);
        }
    }

    /// The values, in the order of their ranges.
    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.0.into_values().map(|(_, value)| value)
    }
}
