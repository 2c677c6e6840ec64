//! One page that needs no other file and runs no script.

use std::collections::BTreeMap;
use std::fmt::Write;

use ucx_format::escape;

use crate::listing::{self, Listing, bytes_sent};
use crate::mpi::Job;
use crate::text::{bytes, sum};
use crate::{Process, why};

/// With more processes than this, a cell of the map stands for several.
const MOST_CELLS: usize = 128;

const HEAD: &str = r#"<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><title>ucx_top</title>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px system-ui, sans-serif; margin: 2em; color-scheme: light dark }
table { border-collapse: collapse; margin: 1em 0 }
td, th { padding: .2em .7em; text-align: right; border-bottom: 1px solid #8884 }
.text { text-align: left }
svg { width: min(36em, 100%); background: #8881; fill: #1565c0 }
summary { cursor: pointer }
</style>
"#;

fn table(listing: &Listing) -> String {
    let row = |tag: &str, cells: Vec<&str>| {
        let cell = |(at, text)| {
            let class = if listing.text_columns.contains(&at) {
                " class=text"
            } else {
                ""
            };
            format!("<{tag}{class}>{}", escape(text))
        };
        format!(
            "<tr>{}\n",
            String::from_iter(cells.into_iter().enumerate().map(cell))
        )
    };
    let rows = listing
        .rows
        .iter()
        .map(|it| row("td", it.iter().map(|it| &**it).collect()));
    format!(
        "<table>{}{}</table>\n",
        row("th", listing.heading.clone()),
        String::from_iter(rows)
    )
}

fn traffic_map(job: &Job<'_>) -> String {
    let count = job.processes.len();
    let (width, mut cells) = (count.div_ceil(MOST_CELLS).max(1), BTreeMap::new());
    for (from, process) in job.processes.iter().enumerate() {
        for (to, peer) in process
            .peers()
            .filter_map(|it| Some((job.owner_of(it.id)?, it)))
        {
            let cell = cells.entry((from / width, to / width)).or_insert(0);
            *cell = sum([*cell, bytes_sent(peer)]);
        }
    }
    cells.retain(|_, &mut sent| sent > 0);
    let (most, side) = (
        cells.values().max().map_or(0.0, |&it| it as f64),
        count.div_ceil(width),
    );
    let name = |cell: usize| match width {
        1 => job.name(cell),
        _ => format!(
            "{} and the next {}",
            job.name(cell * width),
            width.min(count - cell * width) - 1
        ),
    };
    let mut map = format!(
        "<p>Rows send and columns receive, in the order of the table below. The darkest cell has {}, and \
         the scale is logarithmic. Point at a cell for its figure.</p>\n<svg viewBox=\"0 0 {side} {side}\" role=img \
         aria-label=\"Traffic between ranks\">\n",
        bytes(most)
    );
    for (&(from, to), &sent) in &cells {
        // Four powers of ten span the shades.
        let shade = (1.0 + (sent as f64 / most).log10() / 4.0).max(0.1);
        let title = escape(&format!(
            "{} to {}: {}",
            name(from),
            name(to),
            bytes(sent as f64)
        ));
        let _ = writeln!(
            map,
            "<rect x=\"{to}\" y=\"{from}\" width=\".95\" height=\".95\" opacity=\"{shade:.2}\"><title>{title}</title></rect>"
        );
    }
    map + "</svg>\n"
}

/// The diagnosis, the traffic between each two processes, and what each waits for.
pub fn page(processes: &[Process]) -> String {
    let (job, mut page) = (
        Job::new(processes),
        format!("{HEAD}<h1>Diagnosis</h1>\n<ul>\n"),
    );
    for sentence in why::sentences(processes) {
        let _ = writeln!(page, "<li>{}", escape(&sentence));
    }
    page += &format!(
        "</ul>\n<h1>Traffic</h1>\n{}<h1>Processes</h1>\n",
        traffic_map(&job)
    );
    page += &table(&listing::processes(processes, None));
    for (index, process) in processes.iter().enumerate() {
        for worker in &process.report.workers {
            let (title, waiting) = (
                listing::title(&job, index, worker),
                listing::waiting(&job, index, worker),
            );
            if !waiting.rows.is_empty() {
                let _ = writeln!(
                    page,
                    "<details><summary>{}</summary>{}</details>",
                    escape(&title),
                    table(&waiting)
                );
            }
        }
    }
    page + "</html>\n"
}
