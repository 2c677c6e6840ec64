//! The output. Scripts cut it by column, so the layout is upstream's.

use std::io::{self, Write};

use crate::options::{Format, Plan, name};

/// The figures of one line. In each pair, the latest interval comes before the whole run.
pub struct Row {
    pub iterations: u64,
    pub percentile_usec: f64,
    pub usec: [f64; 2],
    pub megabytes_per_second: [f64; 2],
    pub messages_per_second: [f64; 2],
}

const BOX_WIDTH: usize = 106;
const GROUP_WIDTHS: [usize; 5] = [14, 14, 30, 21, 23];
const COLUMN_WIDTHS: [usize; 9] = [14, 14, 10, 9, 9, 10, 10, 11, 11];

fn rule(widths: &[usize]) -> String {
    let dashes: Vec<_> = widths.iter().map(|&width| "-".repeat(width)).collect();
    format!("+{}+", dashes.join("+"))
}

#[derive(Clone, Copy)]
pub struct Report {
    format: Format,
}

impl Report {
    pub fn new(format: Format) -> Self {
        Self { format }
    }

    pub fn percentile(&self) -> f64 {
        self.format.percentile
    }

    /// Describes the test in a box, whose bottom is left open if the columns are to follow.
    pub fn print_plan(&self, plan: &Plan, close: bool) -> io::Result<()> {
        if self.format.csv {
            return Ok(());
        }
        let kind = if plan.is_synchronous() {
            "tag sync"
        } else {
            "tag"
        };
        let measure = if plan.is_ping_pong() {
            "latency"
        } else {
            "bandwidth"
        };
        let (sender, receiver) = plan.layouts;
        let mut out = io::stdout().lock();
        writeln!(out, "{}", rule(&[BOX_WIDTH]))?;
        for (label, value) in [
            ("API:", "protocol layer".to_owned()),
            ("Test:", format!("{kind} match {measure}")),
            (
                "Data layout:",
                format!("{},{}", name(sender), name(receiver)),
            ),
            ("Send memory:", "host".to_owned()),
            ("Recv memory:", "host".to_owned()),
            ("Message size:", plan.message_size().to_string()),
            ("Window size:", plan.window().to_string()),
        ] {
            writeln!(out, "|{:<BOX_WIDTH$}|", format!(" {label:<13} {value}"))?;
        }
        if close {
            writeln!(out, "{}", rule(&[BOX_WIDTH]))?;
        }
        Ok(())
    }

    pub fn print_columns(&self, plan: &Plan) -> io::Result<()> {
        let mut out = io::stdout().lock();
        let rank = self.format.percentile;
        if self.format.csv {
            let rest = "avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr";
            return writeln!(out, "iterations,{rank:.1}_percentile_lat,{rest}");
        }
        let time = if plan.is_ping_pong() {
            "latency"
        } else {
            "overhead"
        };
        let first = if self.format.final_only {
            " Test"
        } else {
            "Stage"
        };
        let percentile = format!("{rank:.1}%ile");
        writeln!(out, "{}", rule(&GROUP_WIDTHS))?;
        writeln!(
            out,
            "|{0:14}|{0:14}|{time:>15} (usec)        |   bandwidth (MB/s)  |  message rate (msg/s) |",
            ""
        )?;
        writeln!(out, "{}", rule(&COLUMN_WIDTHS))?;
        writeln!(
            out,
            "|    {first}     | # iterations |{percentile:>9} | average | overall \
             |  average |  overall |  average  |  overall  |"
        )?;
        writeln!(out, "{}", rule(&COLUMN_WIDTHS))
    }

    pub fn print_progress(&self, row: impl FnOnce() -> Row) -> io::Result<()> {
        if self.format.final_only {
            return Ok(());
        }
        writeln!(io::stdout(), "{}", self.line("[thread 0]", &row()))
    }

    pub fn print_final(&self, row: &Row) -> io::Result<()> {
        let stage = if self.format.final_only { "" } else { "Final:" };
        writeln!(io::stdout(), "{}", self.line(stage, row))
    }

    fn line(&self, stage: &str, row: &Row) -> String {
        // Each figure with its width and its decimals.
        let figures = [
            (row.iterations as f64, 17, 0),
            (row.percentile_usec, 10, 3),
            (row.usec[0], 9, 3),
            (row.usec[1], 9, 3),
            (row.megabytes_per_second[0], 11, 2),
            (row.megabytes_per_second[1], 10, 2),
            (row.messages_per_second[0], 11, 0),
            (row.messages_per_second[1], 11, 0),
        ];
        let cells = figures.map(|(figure, width, decimals)| {
            let number = format!("{figure:.decimals$}");
            match self.format {
                Format { csv: true, .. } => number,
                Format { grouped: true, .. } => format!("{:>width$}", group_thousands(number)),
                _ => format!("{number:>width$}"),
            }
        });
        if self.format.csv {
            cells.join(",")
        } else {
            format!("{stage:<10} {}", cells.join(" "))
        }
    }
}

fn group_thousands(mut number: String) -> String {
    let mut group_end = number.find('.').unwrap_or(number.len());
    while group_end > 3 {
        group_end -= 3;
        number.insert(group_end, ',');
    }
    number
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(grouped: bool, csv: bool) -> String {
        let row = Row {
            iterations: 4_000_000,
            percentile_usec: 0.02,
            usec: [0.023; 2],
            megabytes_per_second: [338.34, 1338.34],
            messages_per_second: [44_346_334.0; 2],
        };
        Report::new(Format {
            percentile: 50.0,
            grouped,
            final_only: false,
            csv,
        })
        .line("Final:", &row)
    }

    #[test]
    fn rows_keep_their_columns() {
        assert_eq!(
            line(false, false),
            "Final:               4000000      0.020     0.023     0.023      338.34    1338.34    44346334    44346334"
        );
        assert!(line(true, false).ends_with(" 338.34   1,338.34  44,346,334  44,346,334"));
        assert_eq!(
            line(true, true),
            "4000000,0.020,0.023,0.023,338.34,1338.34,44346334,44346334"
        );
    }
}
