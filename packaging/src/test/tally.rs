//! Counting outcomes, and the closing summary.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;
use std::time::Duration;

use anyhow::Result;
use ucx_format::table::{Style, Table};

use super::suite::Suite;

/// The outcomes of some tests.
#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub passed: usize,
    /// The names of those that failed.
    pub failed: Vec<String>,
    /// `name: reason` for those that could not run, wholly or in part.
    pub skipped: Vec<String>,
}

impl Tally {
    /// The outcome of one test that this program runs itself.
    pub fn of_check(name: &str, outcome: Result<()>) -> Self {
        let mut tally = Self::default();
        match outcome {
            Ok(()) => {
                println!("test {name} ... ok");
                tally.passed = 1;
            }
            Err(error) => {
                println!("test {name} ... FAILED\n{error:#}");
                tally.failed.push(name.to_owned());
            }
        }
        tally
    }

    /// One test that cannot run.
    pub fn of_skip(name: &str, reason: impl fmt::Display) -> Self {
        Self {
            skipped: vec![format!("{name}: {reason}")],
            ..Self::default()
        }
    }

    /// Reads the report of one run of Rust's test harness, if it reached its end.
    ///
    /// A test that starts its own program again nests a report in this one, so only the last
    /// result counts.
    pub fn of_report(report: &str) -> Option<Self> {
        let (body, result) = report.rsplit_once("test result: ")?;
        let count = |label: &str| {
            let mut counts = result
                .split(';')
                .filter_map(|part| part.strip_suffix(label));
            counts
                .next()?
                .split_whitespace()
                .last()?
                .parse::<usize>()
                .ok()
        };
        let listed = body
            .rsplit_once("\nfailures:\n")
            .map_or("", |(_, list)| list);
        let mut failed: Vec<_> = listed.lines().map(|name| name.trim().to_owned()).collect();
        failed.resize(count(" failed")?, "(unnamed)".to_owned());
        let mut skipped: Vec<_> = body
            .lines()
            .filter_map(|line| line.strip_prefix("test ")?.split_once(" ... ignored"))
            .map(|(name, reason)| format!("{name}: ignored{reason}"))
            .collect();
        skipped.resize(count(" ignored")?, "(unnamed): ignored".to_owned());
        Some(Self {
            passed: count(" passed")?,
            failed,
            skipped,
        })
    }

    /// Takes the tests that wrote `name: reason` lines out of those that passed.
    pub fn apply_skips(&mut self, lines: &str) {
        let mut by_name = BTreeMap::new();
        for line in lines.lines() {
            let name = line.split_once(": ").map_or(line, |(name, _)| name);
            by_name.entry(name).or_insert(line);
        }
        by_name.retain(|name, _| !self.failed.iter().any(|failed| failed == name));
        self.passed = self.passed.saturating_sub(by_name.len());
        self.skipped
            .extend(by_name.into_values().map(str::to_owned));
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.passed += other.passed;
        self.failed.extend(other.failed);
        self.skipped.extend(other.skipped);
    }
}

/// One suite on one CPU.
pub struct Row {
    pub arch: String,
    /// The emulated CPU, or `native`.
    pub cpu: String,
    pub suite: Suite,
    pub tally: Tally,
    pub time: Duration,
}

/// A whole run. It displays as a table, the tests that did not pass, and a closing line.
#[derive(Default)]
pub struct Summary {
    pub rows: Vec<Row>,
}

impl Summary {
    /// How many tests passed, failed and were skipped.
    pub fn totals(&self) -> [usize; 3] {
        let sum = |count: fn(&Tally) -> usize| self.rows.iter().map(|row| count(&row.tally)).sum();
        [
            sum(|t| t.passed),
            sum(|t| t.failed.len()),
            sum(|t| t.skipped.len()),
        ]
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading = [
            "Architecture",
            "CPU",
            "Suite",
            "Passed",
            "Failed",
            "Skipped",
            "Seconds",
        ];
        let mut table = Table::with_text_in(&[0, 1, 2]).headed(heading);
        for row in &self.rows {
            table.row([
                row.arch.clone(),
                row.cpu.clone(),
                row.suite.to_string(),
                row.tally.passed.to_string(),
                row.tally.failed.len().to_string(),
                row.tally.skipped.len().to_string(),
                row.time.as_secs().to_string(),
            ]);
        }
        writeln!(f, "{}", table.render(Style::Compact))?;
        for Row {
            arch, suite, tally, ..
        } in &self.rows
        {
            for skip in &tally.skipped {
                writeln!(f, "skipped ({arch}, {suite}) {skip}")?;
            }
        }
        for Row {
            arch, suite, tally, ..
        } in &self.rows
        {
            for name in &tally.failed {
                writeln!(f, "FAILED ({arch}, {suite}) {name}")?;
            }
        }
        let [passed, failed, skipped] = self.totals();
        writeln!(f, "{passed} passed, {failed} failed, {skipped} skipped")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPORT: &str = "
running 5 tests
test result: ok. 1 passed; 0 failed; 0 ignored; 0 measured; 4 filtered out; finished in 0.00s
test slow ... ignored, takes an hour
test a::broken ... FAILED

failures:

---- a::broken stdout ----
assertion failed

failures:
    a::broken

test result: FAILED. 3 passed; 1 failed; 1 ignored; 0 measured; 0 filtered out; finished in 1.00s
";

    #[test]
    fn only_the_outermost_result_counts() {
        let expected = Tally {
            passed: 3,
            failed: vec!["a::broken".into()],
            skipped: vec!["slow: ignored, takes an hour".into()],
        };
        assert_eq!(Tally::of_report(REPORT), Some(expected));
        assert_eq!(Tally::of_report("running 5 tests\n"), None);
    }

    #[test]
    fn a_skipping_test_counts_once_and_a_failing_one_stays_failed() {
        let mut tally = Tally::of_report(REPORT).unwrap();
        tally.apply_skips("b::ipv6: no address\nb::ipv6: no route\na::broken: no tool\n");
        assert_eq!((tally.passed, tally.failed.len()), (2, 1));
        assert_eq!(tally.skipped[1..], ["b::ipv6: no address"]);
    }
}
