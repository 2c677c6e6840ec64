//! A run beside a saved one.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::{Printer, Table};
use crate::results::{Report, median};
use crate::transfer::spell_size;

pub const HEADINGS: [&str; 7] = [
    "Test",
    "Transfer",
    "Bytes",
    "Saved GB/s",
    "New GB/s",
    "Change %",
    "Verdict",
];

/// A transfer is the same if its whole test is: the line, the variant, and its place in them.
type Key<'a> = (&'a str, &'a str, usize);

/// One transfer of the saved run. Where a run has it several times, its median counts.
pub struct Row {
    test: usize,
    transfer: String,
    bytes: u64,
    saved: f64,
    new: Option<f64>,
    pub is_regression: bool,
}

pub struct Comparison {
    pub rows: Vec<Row>,
    /// In percent.
    pub tolerance: f64,
    /// The settings that differ, and why the saved run failed if it did.
    pub changes: Vec<String>,
}

fn bandwidths(report: &Report) -> BTreeMap<Key<'_>, Vec<f64>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for test in &report.tests {
        for nth in 0..test.transfers.len() {
            all.entry((&*test.line, &*test.variant, nth))
                .or_default()
                .push(test.bandwidth(nth));
        }
    }
    all
}

impl Row {
    pub fn cells(&self) -> [String; 7] {
        let shown = |text: fn(f64, f64) -> String| {
            self.new
                .map_or("N/A".to_owned(), |new| text(new, self.saved))
        };
        let verdict = match (self.new, self.is_regression) {
            (None, _) => "MISSING",
            (_, true) => "SLOWER",
            (_, false) => "ok",
        };
        [
            self.test.to_string(),
            self.transfer.clone(),
            spell_size(self.bytes as usize),
            format!("{:.3}", self.saved),
            shown(|new, _| format!("{new:.3}")),
            shown(|new, saved| format!("{:+.1}", (new / saved - 1.0) * 100.0)),
            verdict.to_owned(),
        ]
    }
}

impl Comparison {
    pub fn new(saved: &Report, new: &Report, tolerance: f64) -> Self {
        let (mut before, mut after, mut rows) = (bandwidths(saved), bandwidths(new), Vec::new());
        for test in &saved.tests {
            for (nth, transfer) in test.transfers.iter().enumerate() {
                let key = (&*test.line, &*test.variant, nth);
                let Some(saved) = before.remove(&key).map(median) else {
                    continue;
                };
                let new = after.remove(&key).map(median);
                rows.push(Row {
                    test: test.number,
                    transfer: format!("{} {}", transfer.description, test.variant)
                        .trim_end()
                        .to_owned(),
                    bytes: transfer.rate.bytes,
                    saved,
                    new,
                    is_regression: new.is_none_or(|new| new < saved * (1.0 - tolerance / 100.0)),
                });
            }
        }
        let changes = saved.settings.iter().filter_map(|(name, before)| {
            let after = new.settings.get(name).filter(|after| *after != before)?;
            Some(format!("{name} was {before:?} and is now {after:?}"))
        });
        let failure = (saved.failure.iter()).map(|why| format!("The saved run had failed: {why}"));
        Self {
            rows,
            tolerance,
            changes: failure.chain(changes).collect(),
        }
    }

    pub fn print(&self, printer: &Printer) -> Result<()> {
        let mut table = Table::with_text_in(&[1, 6]).headed(HEADINGS);
        self.rows.iter().for_each(|row| _ = table.row(row.cells()));
        printer.line("")?;
        printer.line("Comparison with the saved result")?;
        self.changes
            .iter()
            .try_for_each(|change| printer.line(change))?;
        printer.table(&table)
    }

    pub fn verdict(&self) -> Result<()> {
        let missing = self.rows.iter().filter(|row| row.new.is_none()).count();
        let slower = self.rows.iter().filter(|row| row.is_regression).count() - missing;
        let (all, tolerance) = (self.rows.len(), self.tolerance);
        ensure!(
            missing < all,
            "the two runs have no test in common; use the same tests, size and ranks"
        );
        ensure!(
            slower + missing == 0,
            "regression: of {all} transfers, {slower} lost more than {tolerance}% and {missing} did not run"
        );
        Ok(())
    }
}
