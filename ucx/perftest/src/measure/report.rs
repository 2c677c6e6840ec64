//! The output. Scripts cut it by column, so the layout is upstream's, and ours follow on the right.

use std::io::{self, Write};

use ucx_format::table::csv_field;

use super::{Measured, json};
use crate::options::{Format, Operation, Plan, Schedule, name};

const BOX_WIDTH: usize = 106;
const GROUP_WIDTHS: [usize; 5] = [14, 14, 30, 21, 23];
const COLUMN_WIDTHS: [usize; 9] = [14, 14, 10, 9, 9, 10, 10, 11, 11];
const EXTRA_WIDTH: usize = 11;

/// Where the count of iterations ends.
const STAGE_WIDTH: usize = 28;

fn rule(widths: &[usize]) -> String {
    let dashes: Vec<_> = widths.iter().map(|&width| "-".repeat(width)).collect();
    format!("+{}+", dashes.join("+"))
}

pub struct Report {
    format: Format,
    /// Those of the test that is running.
    names: Vec<String>,
}

impl Report {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            names: Vec::new(),
        }
    }

    fn is_table(&self) -> bool {
        !self.format.csv && !self.format.json
    }

    /// Describes the test in a box, whose bottom is left open if the columns are to follow.
    pub fn print_plan(&self, plan: &Plan, close: bool) -> io::Result<()> {
        if !self.is_table() {
            return Ok(());
        }
        let (sender, receiver) = plan.ucp_layouts();
        let (api, layout) = match plan.test().is_uct {
            true => ("transport layer", name(plan.uct_layout())),
            false => (
                "protocol layer",
                format!("{},{}", name(sender), name(receiver)),
            ),
        };
        let mut facts = vec![
            ("API:", api.to_owned()),
            ("Test:", plan.test().title.to_owned()),
            ("Data layout:", layout),
            ("Send memory:", name(plan.memory.0)),
            ("Recv memory:", name(plan.memory.1)),
            ("Message size:", plan.message_size().to_string()),
            ("Window size:", plan.window().to_string()),
        ];
        if plan.test().operation == Operation::Active {
            facts.push(("AM header size:", plan.header_size.to_string()));
        }
        let mut out = io::stdout().lock();
        writeln!(out, "{}", rule(&[BOX_WIDTH]))?;
        for (label, value) in facts {
            writeln!(out, "|{:<BOX_WIDTH$}|", format!(" {label:<13} {value}"))?;
        }
        if close {
            writeln!(out, "{}", rule(&[BOX_WIDTH]))?;
        }
        Ok(())
    }

    fn column_rule(&self) -> String {
        let extras = vec![EXTRA_WIDTH; self.format.percentiles.len()];
        rule(&[&COLUMN_WIDTHS, &extras[..]].concat())
    }

    pub fn print_columns(&self, schedule: &Schedule) -> io::Result<()> {
        let mut out = io::stdout().lock();
        let Format {
            percentile,
            percentiles,
            ..
        } = &self.format;
        if self.format.json {
            return Ok(());
        }
        if self.format.csv {
            let title = |&rank: &f64| format!("{}_percentile_lat", rank_text(rank));
            let mut titles: Vec<_> = schedule.titles.iter().map(|text| csv_text(text)).collect();
            titles.extend(["iterations".to_owned(), title(percentile)]);
            titles.push("avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr".to_owned());
            titles.extend(percentiles.iter().map(title));
            titles.extend(self.format.extra.then(|| "transports".to_owned()));
            return writeln!(out, "{}", titles.join(","));
        }
        let is_latency = schedule.plans().all(|plan| plan.test().is_latency());
        let time = if is_latency { "latency" } else { "overhead" };
        let first = if self.format.final_only {
            " Test"
        } else {
            "Stage"
        };
        let title = |&rank: &f64| format!("{}%ile |", rank_text(rank));
        let extra = |rank| format!("{:>1$}", title(rank), EXTRA_WIDTH + 1);
        writeln!(out, "{}", rule(&GROUP_WIDTHS))?;
        writeln!(
            out,
            "|{0:14}|{0:14}|{time:>15} (usec)        |   bandwidth (MB/s)  |  message rate (msg/s) |",
            ""
        )?;
        writeln!(out, "{}", self.column_rule())?;
        writeln!(
            out,
            "|    {first}     | # iterations |{:>11} average | overall \
             |  average |  overall |  average  |  overall  |{}",
            title(percentile),
            percentiles.iter().map(extra).collect::<String>(),
        )?;
        writeln!(out, "{}", self.column_rule())
    }

    /// Starts a test, whose names go into a rule unless they are to go into its row.
    pub fn begin(&mut self, names: &[String]) -> io::Result<()> {
        self.names = names.to_vec();
        if names.is_empty() || !self.is_table() || self.format.final_only {
            return Ok(());
        }
        let start = format!("+{}", names.join("/"));
        let rest: String = self
            .column_rule()
            .chars()
            .skip(start.chars().count())
            .collect();
        writeln!(io::stdout(), "{start}{rest}")
    }

    pub fn print_progress(&self, thread: u8, measure: impl FnOnce() -> Measured) -> io::Result<()> {
        if self.format.final_only || self.format.json {
            return Ok(());
        }
        writeln!(
            io::stdout(),
            "{}",
            self.line(&format!("[thread {thread}]"), &measure())
        )
    }

    pub fn print_final(&self, plan: &Plan, measured: &Measured) -> io::Result<()> {
        let line = match self.format {
            Format { json: true, .. } => {
                json::result(&self.names, plan, measured, &self.format).to_string()
            }
            Format {
                final_only: true, ..
            } => self.line(&self.names.join("/"), measured),
            _ => self.line("Final:", measured),
        };
        writeln!(io::stdout(), "{line}")
    }

    fn line(&self, stage: &str, measured: &Measured) -> String {
        let Measured {
            usec,
            messages_per_second,
            ..
        } = *measured;
        let megabytes_per_second = measured.megabytes_per_second();
        // Upstream's table has only the overall figures for the sum of several threads.
        let alone = |figure| (measured.threads == 1 || self.format.csv).then_some(figure);
        let count_width = STAGE_WIDTH.saturating_sub(stage.chars().count() + 1);
        // Each figure with its width and its decimals.
        let mut figures = vec![
            (Some(measured.iterations as f64), count_width, 0),
            (
                alone(measured.percentile_usec(self.format.percentile)),
                10,
                3,
            ),
            (alone(usec[0]), 9, 3),
            (Some(usec[1]), 9, 3),
            (alone(megabytes_per_second[0]), 11, 2),
            (Some(megabytes_per_second[1]), 10, 2),
            (alone(messages_per_second[0]), 11, 0),
            (Some(messages_per_second[1]), 11, 0),
        ];
        let extra = |&rank| (Some(measured.percentile_usec(rank)), EXTRA_WIDTH, 3);
        figures.extend(self.format.percentiles.iter().map(extra));

        let mut cells = match self.format.csv {
            true => self.names.iter().map(|name| csv_text(name)).collect(),
            false => vec![stage.to_owned()],
        };
        cells.extend(figures.into_iter().map(|(figure, width, decimals)| {
            let number = figure.map_or(String::new(), |figure| format!("{figure:.decimals$}"));
            match self.format {
                Format { csv: true, .. } => number,
                Format { grouped: true, .. } => format!("{:>width$}", group_thousands(number)),
                _ => format!("{number:>width$}"),
            }
        }));
        let transports = self.format.extra.then(|| measured.transports.join(" "));
        if self.format.csv {
            cells.extend(transports.as_deref().map(csv_text));
            cells.join(",")
        } else {
            cells.extend(transports.map(|transports| format!(" {transports}")));
            cells.join(" ")
        }
    }
}

/// With one decimal as upstream has it, or with as many as it needs.
fn rank_text(rank: f64) -> String {
    match rank.fract() {
        0.0 => format!("{rank:.1}"),
        _ => rank.to_string(),
    }
}

/// Keeps a name on one line and in one cell.
fn csv_text(text: &str) -> String {
    csv_field(&text.replace(char::is_control, "?"))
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

    fn line(grouped: bool, csv: bool, threads: u16) -> String {
        let report = Report::new(Format {
            grouped,
            csv,
            ..Format::default()
        });
        let mut measured = super::super::Meter::new(&report, 0, 32, 1).measured();
        (measured.iterations, measured.threads) = (4_000_000, threads);
        (measured.usec, measured.messages_per_second) = ([0.023; 2], [11_086_584.0, 44_346_334.0]);
        report.line("Final:", &measured)
    }

    #[test]
    fn rows_keep_their_columns() {
        assert_eq!(
            line(false, false, 1),
            "Final:               4000000      0.000     0.023     0.023      338.34    1353.34    11086584    44346334"
        );
        assert_eq!(
            line(false, false, 2),
            "Final:               4000000                          0.023                1353.34                44346334"
        );
        assert!(line(true, false, 1).ends_with(" 338.34   1,353.34  11,086,584  44,346,334"));
        assert_eq!(
            line(true, true, 2),
            "4000000,0.000,0.023,0.023,338.34,1353.34,11086584,44346334"
        );
    }

    #[test]
    fn names_stay_text_in_csv() {
        assert_eq!(
            ["8K", "=1+1", "a,\"b\""].map(csv_text),
            ["8K", "'=1+1", "\"a,\"\"b\"\"\""]
        );
    }
}
