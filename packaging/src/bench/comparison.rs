//! Pairs of runs, and their statistics.

use anyhow::Result;

/// The nanoseconds that a message took on this library and on upstream's, pair by pair.
pub struct Comparison {
    pairs: Vec<(f64, f64)>,
}

impl Comparison {
    /// How many pairs it takes for upstream, compared with itself, to read close to 1.
    pub const ENOUGH_PAIRS: u16 = 9;

    /// Takes turns at going first, so that neither library gains from a drift.
    pub fn measure(
        count: u16,
        ours: impl Fn() -> Result<f64>,
        theirs: impl Fn() -> Result<f64>,
    ) -> Result<Self> {
        let pair = |index| {
            if index % 2 == 0 {
                Ok((ours()?, theirs()?))
            } else {
                let first = theirs()?;
                Ok((ours()?, first))
            }
        };
        let pairs = (0..count).map(pair).collect::<Result<_>>()?;
        Ok(Self { pairs })
    }

    /// The median of this library's times.
    pub fn ours(&self) -> f64 {
        median(self.pairs.iter().map(|pair| pair.0))
    }

    /// The median of upstream's times.
    pub fn theirs(&self) -> f64 {
        median(self.pairs.iter().map(|pair| pair.1))
    }

    /// How many times faster this library is: the median over the pairs.
    pub fn ratio(&self) -> f64 {
        median(self.ratios())
    }

    /// The lowest and the highest ratio of a pair.
    pub fn range(&self) -> (f64, f64) {
        let lowest = self.ratios().fold(f64::INFINITY, f64::min);
        (lowest, self.ratios().fold(0.0, f64::max))
    }

    /// The target, and whether the ratio reaches it.
    pub fn verdict(&self, target: f64) -> String {
        let outcome = if self.pairs.len() < Self::ENOUGH_PAIRS.into() {
            "too few pairs"
        } else if self.ratio() >= target {
            "met"
        } else {
            "MISSED"
        };
        format!(">= {target:.1}: {outcome}")
    }

    fn ratios(&self) -> impl Iterator<Item = f64> {
        self.pairs.iter().map(|(ours, theirs)| theirs / ours)
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::Comparison;

    #[test]
    fn the_ratio_is_taken_pair_by_pair() {
        let pairs = vec![(10.0, 20.0), (100.0, 200.0), (50.0, 25.0)];
        let comparison = Comparison { pairs };
        assert_eq!((comparison.ours(), comparison.theirs()), (50.0, 25.0));
        assert_eq!(comparison.ratio(), 2.0);
        assert_eq!(comparison.range(), (0.5, 2.0));
        assert_eq!(comparison.verdict(1.5), ">= 1.5: too few pairs");
    }

    #[test]
    fn the_libraries_take_turns_at_going_first() {
        let order = RefCell::new(String::new());
        let run = |letter, time| {
            order.borrow_mut().push(letter);
            Ok(time)
        };
        let comparison = Comparison::measure(9, || run('o', 4.0), || run('t', 5.0)).unwrap();
        assert!(order.borrow().starts_with("ottootto"));
        assert_eq!(comparison.verdict(1.0), ">= 1.0: met");
        assert_eq!(comparison.verdict(1.5), ">= 1.5: MISSED");
    }
}
