//! Everything that the user sees. Results go to standard output, and all else to standard error.

mod compare;
mod files;
mod html;
mod listings;
mod plot;
mod progress;

use std::io::{self, Write};

use anyhow::Result;
pub use ucx_format::table::Table;
use ucx_format::table::{Style, csv_field};

use crate::machine::Machine;
use crate::results::{Figure, Rate, Shape, TestResult, TransferResult};
use crate::settings::Settings;
use crate::settings::catalog::{OUTPUT_TO_CSV, SHOW_BORDERS, Section, Variable};
use crate::settings::command::Arguments;
use crate::transfer::Device;
pub use files::Files;
pub use progress::Progress;

/// One write, because ranks often share a terminal.
pub fn log(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// The settings in force, without those for hardware or ranks that are not there.
pub fn relevant(
    settings: &Settings,
    machine: &Machine,
) -> impl Iterator<Item = (&'static Variable, String)> {
    settings
        .in_force()
        .into_iter()
        .filter(|(variable, _)| match variable.section {
            Section::Gpu => machine.has(Device::Gpu),
            Section::Nic => machine.has(Device::Nic),
            Section::Ranks => machine.ranks() > 1,
            _ => true,
        })
}

pub struct Printer {
    /// `None` where standard output is kept for JSON.
    style: Option<Style>,
}

fn rate_cells(label: String, rate: Rate) -> [String; 4] {
    let Rate {
        gigabytes_per_second,
        milliseconds,
        bytes,
    } = rate;
    [
        label,
        format!("{gigabytes_per_second:7.3} GB/s"),
        format!("{milliseconds:7.3} ms"),
        format!("{bytes:11} bytes"),
    ]
}

fn transfer_rows(table: &mut Table, number: usize, transfer: &TransferResult) {
    let route = transfer
        .route
        .as_ref()
        .map_or(String::new(), |route| format!(" over {route}"));
    let cells = rate_cells(format!("Transfer {number:<4}"), transfer.rate);
    table.row(
        cells
            .into_iter()
            .chain([format!("{}{route}", transfer.description)]),
    );

    let timed = |label, time| {
        rate_cells(label, Rate::new(transfer.rate.bytes, time))
            .into_iter()
            .take(3)
    };
    let mut iterations = Vec::from_iter((1..).zip(&transfer.iteration_milliseconds));
    iterations.sort_by(|one, other| one.1.total_cmp(other.1));
    for &(iteration, &time) in &iterations {
        table.row(timed(format!("Iter {iteration:03}    "), time));
    }
    if !iterations.is_empty() {
        let (gigabytes_per_second, milliseconds) = (
            transfer.deviation_gigabytes_per_second,
            transfer.deviation_milliseconds,
        );
        let deviation = Rate {
            gigabytes_per_second,
            milliseconds,
            bytes: 0,
        };
        table.row(
            rate_cells("StandardDev ".to_owned(), deviation)
                .into_iter()
                .take(3),
        );
    }
    for (percent, &time) in &transfer.percentile_milliseconds {
        table.row(timed(format!("p{percent:<7}"), time));
    }
}

impl Printer {
    pub fn new(arguments: &Arguments) -> Result<Self> {
        let settings = &arguments.settings;
        let style = match (
            settings.switch(&OUTPUT_TO_CSV)?,
            settings.switch(&SHOW_BORDERS)?,
        ) {
            (true, _) => Style::Csv,
            (false, true) => Style::Borders,
            (false, false) => Style::Plain,
        };
        let is_silent = [&arguments.json, &arguments.html]
            .into_iter()
            .flatten()
            .any(|path| files::is_standard_output(path));
        Ok(Self {
            style: (!is_silent).then_some(style),
        })
    }

    fn write(&self, text: impl FnOnce(Style) -> String) -> Result<()> {
        Ok(self.style.map_or(Ok(()), |style| {
            io::stdout().write_all(text(style).as_bytes())
        })?)
    }

    pub fn line(&self, text: &str) -> Result<()> {
        self.write(|style| if style == Style::Csv { csv_field(text) } else { text.to_owned() } + "\n")
    }

    pub fn table(&self, table: &Table) -> Result<()> {
        self.write(|style| table.render(style))
    }

    pub fn test(&self, test: &TestResult) -> Result<()> {
        let mut table = Table::with_text_in(&[4]);
        for executor in &test.executors {
            let sum: f64 = executor
                .transfers
                .iter()
                .map(|&number| test.bandwidth(number))
                .sum();
            let cells = rate_cells(format!(" Executor: {}", executor.name), executor.rate);
            table.row(cells.into_iter().chain([format!("{sum:7.3} GB/s (sum)")]));
            table.rule();
            for &number in &executor.transfers {
                transfer_rows(&mut table, number, &test.transfers[number]);
            }
            table.rule();
        }
        let slowest = test
            .executors
            .iter()
            .map(|executor| executor.rate.milliseconds)
            .fold(0.0, f64::max);
        let overhead = format!("Overhead {:.3} ms", test.aggregate.milliseconds - slowest);
        table.row(
            rate_cells("Aggregate (CPU)".to_owned(), test.aggregate)
                .into_iter()
                .chain([overhead]),
        );
        self.line(format!("Test {}: {}", test.number, test.variant).trim_end())?;
        self.table(&table)
    }

    pub fn figure(&self, figure: &Figure) -> Result<()> {
        let number =
            |value: Option<f64>| value.map_or("N/A".to_owned(), |value| format!("{value:.2}"));
        let sum = |cells: &mut dyn Iterator<Item = Option<f64>>| {
            number(cells.flatten().reduce(|one, other| one + other))
        };
        let has_totals = figure.shape == Shape::Totalled;
        let last = has_totals.then(|| "STotal".to_owned());
        let titles = [&figure.corner].into_iter().chain(&figure.columns);
        let mut table = Table::default().headed(titles.chain(&last));
        for (label, cells) in figure.rows.iter().zip(&figure.cells) {
            let total = has_totals.then(|| sum(&mut cells.iter().copied()));
            table.row(
                [label.clone()]
                    .into_iter()
                    .chain(cells.iter().copied().map(number))
                    .chain(total),
            );
        }
        if has_totals {
            let totals = (0..figure.columns.len()).map(|nth| sum(&mut figure.column(nth)));
            table.rule();
            table.row(
                ["RTotal".to_owned()]
                    .into_iter()
                    .chain(totals)
                    .chain([sum(&mut figure.values().map(Some))]),
            );
        }
        self.line("")?;
        self.line(&figure.caption())?;
        self.table(&table)
    }
}
