//! Plain-text tables for summaries.

use std::fmt;
use std::ops::Range;

/// Rows of `N` cells under a heading, shown in aligned columns.
pub struct Table<const N: usize> {
    rows: Vec<[String; N]>,
    numeric: Range<usize>,
}

impl<const N: usize> Table<N> {
    /// An empty table, whose `numeric` columns are aligned to the right.
    pub fn new(heading: [&str; N], numeric: Range<usize>) -> Self {
        let rows = vec![heading.map(str::to_owned)];
        Self { rows, numeric }
    }

    /// Appends a row.
    pub fn add(&mut self, row: [String; N]) {
        self.rows.push(row);
    }
}

impl<const N: usize> fmt::Display for Table<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width_of = |column: usize| self.rows.iter().map(|row| row[column].len()).max();
        for row in &self.rows {
            let cells = row.iter().enumerate().map(|(column, cell)| {
                let width = width_of(column).unwrap_or_default();
                if self.numeric.contains(&column) {
                    format!("{cell:>width$}")
                } else {
                    format!("{cell:width$}")
                }
            });
            writeln!(f, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}
