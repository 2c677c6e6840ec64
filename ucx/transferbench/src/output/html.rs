//! The report: one page, with no script and nothing to fetch.

use std::time::{Duration, SystemTime};

use ucx_format::escape;

use super::compare::{self, Comparison};
use super::plot;
use crate::results::{Figure, Report, Shape};
use crate::transfer::spell_size;

/// A browser is slow to lay out more. The JSON has them all.
const MOST_ROWS: usize = 5000;

/// Rows come with whether they are bad.
fn table(
    headings: &[&str],
    text_columns: &[usize],
    rows: impl Iterator<Item = (Vec<String>, bool)>,
) -> String {
    let row = |tag: &str, cells: &[&str], is_bad: bool| {
        let cell = |(column, text): (usize, &&str)| {
            let class = if text_columns.contains(&column) {
                " class=text"
            } else {
                ""
            };
            format!("<{tag}{class}>{}</{tag}>", escape(text))
        };
        let cells = Vec::from_iter(cells.iter().enumerate().map(cell)).concat();
        format!(
            "<tr{}>{cells}</tr>\n",
            if is_bad { " class=bad" } else { "" }
        )
    };
    let (mut html, mut left_out) = (format!("<table>\n{}", row("th", headings, false)), 0);
    for (nth, (cells, is_bad)) in rows.enumerate() {
        match nth < MOST_ROWS || is_bad {
            true => {
                html += &row(
                    "td",
                    &Vec::from_iter(cells.iter().map(String::as_str)),
                    is_bad,
                )
            }
            false => left_out += 1,
        }
    }
    match left_out {
        0 => html + "</table>\n",
        _ => html + &format!("</table>\n<p class=faint>{left_out} more rows are left out.</p>\n"),
    }
}

/// Cells darken from zero to the greatest value.
fn matrix(figure: &Figure) -> String {
    let greatest = figure.values().fold(f64::MIN_POSITIVE, f64::max);
    let heading = |text: &String| format!("<th>{}</th>", escape(text));
    let cell = |value: &Option<f64>| match value {
        None => "<td class=faint>N/A</td>".to_owned(),
        Some(value) if figure.fails(*value) => format!("<td class=bad>{value:.2} ✗</td>"),
        Some(value) => {
            let lightness = 96.0 - 62.0 * value / greatest;
            let ink = if lightness < 50.0 { "#fff" } else { "#000" };
            format!(
                "<td style=\"background:hsl(212 70% {lightness:.0}%);color:{ink}\">{value:.2}</td>"
            )
        }
    };
    let headings: String = [&figure.corner]
        .into_iter()
        .chain(&figure.columns)
        .map(heading)
        .collect();
    let mut html = format!("<table class=matrix>\n<tr>{headings}</tr>\n");
    for (label, cells) in figure.rows.iter().zip(&figure.cells) {
        html += &format!(
            "<tr>{}{}</tr>\n",
            heading(label),
            String::from_iter(cells.iter().map(cell))
        );
    }
    html + "</table>\n"
}

fn figure(figure: &Figure) -> String {
    let (caption, matrix) = (escape(&figure.caption()), matrix(figure));
    match figure.shape {
        Shape::Curves => format!(
            "<figure>{}<details><summary class=faint>Values</summary>\n{matrix}</details></figure>\n",
            plot::curves(figure)
        ),
        _ => format!("<figure><figcaption>{caption}</figcaption>\n{matrix}</figure>\n"),
    }
}

/// The transfers of a test, by the memory that they connect, if they make a matrix.
fn matrix_of(test: &crate::results::TestResult) -> Option<Figure> {
    let mut figure = Figure::new(Shape::Totalled, format!("Test {}", test.number), "SRC\\DST");
    for transfer in &test.transfers {
        let mut ends = transfer.description.split(" -> ");
        figure.set(
            ends.next()?,
            ends.last()?,
            transfer.rate.gigabytes_per_second,
        );
    }
    (test.transfers.len() > 1 && figure.values().count() == test.transfers.len()).then_some(figure)
}

fn transfers(report: &Report) -> String {
    let rows = report.tests.iter().flat_map(|test| {
        test.transfers.iter().map(move |transfer| {
            let data = match (test.validated, test.mismatches.is_empty()) {
                (_, false) => "wrong in this test",
                (true, _) => "right",
                (false, _) => "not checked",
            };
            let cells = vec![
                test.number.to_string(),
                format!("{} {}", transfer.description, test.variant),
                spell_size(transfer.rate.bytes as usize),
                format!("{:.3}", transfer.rate.gigabytes_per_second),
                format!(
                    "{:.3} ± {:.3}",
                    transfer.rate.milliseconds, transfer.deviation_milliseconds
                ),
                test.iterations.to_string(),
                data.to_owned(),
                transfer.route.clone().unwrap_or_default(),
            ];
            (cells, !test.mismatches.is_empty())
        })
    });
    table(
        &[
            "Test",
            "Transfer",
            "Bytes",
            "GB/s",
            "ms",
            "Iterations",
            "Data",
            "Route",
        ],
        &[1, 6, 7],
        rows,
    )
}

/// As `2026-03-01 12:00 UTC`.
fn date(seconds: u64) -> String {
    const END_OF_9999: u64 = 253_402_300_799;
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.min(END_OF_9999));
    let text = humantime::format_rfc3339_seconds(time).to_string();
    format!("{} {} UTC", &text[..10], &text[11..16])
}

pub fn page(report: &Report, comparison: Option<&Comparison>) -> String {
    const MOST_MATRICES: usize = 24;
    let title = escape(&format!("ucx_transferbench {}", report.command));
    let regression = comparison
        .and_then(|it| it.verdict().err())
        .map(|error| error.to_string());
    let verdict = match report.failure.as_ref().or(regression.as_ref()) {
        Some(failure) => format!("<p class=bad>Failed: {}</p>", escape(failure)),
        None if report.tests.is_empty() => "<p class=good>Passed.</p>".to_owned(),
        None if report.tests.iter().all(|test| test.validated) => {
            "<p class=good>Passed, and the data was right.</p>".to_owned()
        }
        None => "<p class=good>Passed, but the data was not checked.</p>".to_owned(),
    };
    let mut figures = report.figures.clone();
    if figures
        .iter()
        .all(|figure| figure.title.starts_with("Line "))
    {
        // A file's tests have no matrix of their own. Of a sweep, the last size stands for all.
        let mut tests = Vec::from_iter(report.tests.iter().rev().filter_map(matrix_of));
        tests.dedup_by(|one, other| {
            !figures.is_empty() && (&one.rows, &one.columns) == (&other.rows, &other.columns)
        });
        figures.extend(tests.into_iter().rev().take(MOST_MATRICES));
    }

    let mut html = format!(
        "<!DOCTYPE html>\n<html lang=en>\n<meta charset=utf-8>\n\
         <meta name=viewport content=\"width=device-width, initial-scale=1\">\n\
         <title>{title}</title>\n<style>\n{}</style>\n<h1>{title}</h1>\n\
         <p class=faint>{} · ucx-rs {} · ranks: {} · tests: {}</p>\n{verdict}\n<div class=figures>\n{}</div>\n",
        include_str!("report.css"),
        date(report.started),
        escape(&report.version),
        report.ranks.ranks(),
        report.tests.len(),
        String::from_iter(figures.iter().map(figure)),
    );
    if let Some(comparison) = comparison {
        html += &format!(
            "<h2>Comparison, with a tolerance of {}%</h2>\n",
            comparison.tolerance
        );
        for change in &comparison.changes {
            html += &format!("<p class=faint>{}</p>\n", escape(change));
        }
        html += &table(
            &compare::HEADINGS,
            &[1, 6],
            comparison
                .rows
                .iter()
                .map(|row| (row.cells().to_vec(), row.is_regression)),
        );
    }
    html += &format!("<h2>Transfers</h2>\n{}", transfers(report));
    let devices = report.ranks.0.iter().enumerate().flat_map(|(rank, host)| {
        let row = move |[device, text]: [String; 2]| {
            (
                vec![rank.to_string(), host.name.clone(), device, text],
                false,
            )
        };
        host.describe().into_iter().map(row)
    });
    html += &format!(
        "<h2>Devices</h2>\n{}",
        table(&["Rank", "Host", "Device", ""], &[1, 2, 3], devices)
    );
    let settings = report
        .settings
        .iter()
        .map(|(name, value)| (vec![name.clone(), value.clone()], false));
    html + &format!(
        "<h2>Settings</h2>\n{}</html>\n",
        table(&["Variable", "Value"], &[0, 1], settings)
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn dates_follow_the_calendar() {
        let expected = [
            "1970-01-01 00:00 UTC",
            "2000-02-29 23:59 UTC",
            "2100-03-01 00:00 UTC",
        ];
        assert_eq!([0, 951_868_799, 4_107_542_400].map(super::date), expected);
    }
}
