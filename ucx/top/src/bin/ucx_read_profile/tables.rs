//! A profile as text.

use std::io::{self, Write};

use ucx_format::table::{Style, Table};
use ucx_ucs::config::ProfileMode;
use ucx_ucs::profile::file::{Profile, Thread};
use ucx_ucs::profile::{Kind, TAG_RECEIVED, TAG_SENT};

/// Deeper scopes are not indented further.
const MOST_INDENTED: usize = 32;

/// `unit` is how many of it make a second, and its symbol.
pub fn write(out: &mut impl Write, profile: &Profile, unit: (f64, &str)) -> io::Result<()> {
    let Profile {
        command,
        host,
        pid,
        library,
        ..
    } = profile;
    writeln!(
        out,
        "{command}\n{host}:{pid}, with {library}; times are in {}",
        unit.1
    )?;
    let time = |ticks: u64| ticks as f64 / profile.one_second as f64 * unit.0;
    if profile.mode.0 & ProfileMode::ACCUM != 0 {
        writeln!(out, "\n{}", totals(profile, time))?;
    }
    let logged = profile.threads.iter().filter(|it| !it.records.is_empty());
    logged
        .into_iter()
        .try_for_each(|thread| write_log(out, profile, thread, time))
}

fn totals(profile: &Profile, time: impl Fn(u64) -> f64) -> String {
    let mut rows = Vec::from_iter(
        profile
            .locations
            .iter()
            .enumerate()
            .map(|(index, location)| {
                let totals = || {
                    profile
                        .threads
                        .iter()
                        .map(move |thread| thread.totals[index])
                };
                let count: f64 = totals().map(|it| it.count as f64).sum();
                (
                    totals().map(|it| time(it.time)).sum::<f64>(),
                    count,
                    location,
                )
            }),
    );
    rows.retain(|(_, count, it)| *count > 0.0 && !it.name.is_empty());
    rows.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut table =
        Table::with_text_in(&[0, 4]).headed(["Name", "Count", "Total", "Mean", "Where"]);
    for (total, count, it) in rows {
        let timed = |time: f64| {
            if it.kind == Kind::ScopeEnd {
                format!("{time:.3}")
            } else {
                String::new()
            }
        };
        let name = if it.kind == Kind::RequestNew {
            format!("{} (requests)", it.name)
        } else {
            it.name.clone()
        };
        let place = format!("{}:{} {}", it.file, it.line, it.function);
        table.row([
            name,
            count.to_string(),
            timed(total),
            timed(total / count),
            place,
        ]);
    }
    table.render(Style::Plain)
}

/// For each record that begins a scope, the index of the one that ends it.
pub fn scope_ends(profile: &Profile, thread: &Thread) -> Vec<Option<usize>> {
    let (mut ends, mut open) = (vec![None; thread.records.len()], Vec::new());
    for (index, record) in thread.records.iter().enumerate() {
        match profile.locations[record.location as usize].kind {
            Kind::ScopeBegin => open.push(index),
            Kind::ScopeEnd => open
                .pop()
                .into_iter()
                .for_each(|begin| ends[begin] = Some(index)),
            _ => {}
        }
    }
    ends
}

fn write_log(
    out: &mut impl Write,
    profile: &Profile,
    thread: &Thread,
    time: impl Fn(u64) -> f64,
) -> io::Result<()> {
    writeln!(out, "\nThread {}", thread.id)?;
    let (records, mut depth) = (&thread.records, 0usize);
    for (record, end) in records.iter().zip(scope_ends(profile, thread)) {
        let (location, indent) = (
            &profile.locations[record.location as usize],
            2 * depth.min(MOST_INDENTED),
        );
        let (name, small, large) = (&location.name, record.small, record.large);
        let text = match location.kind {
            Kind::ScopeEnd => {
                depth = depth.saturating_sub(1);
                continue;
            }
            Kind::ScopeBegin => {
                depth += 1;
                end.map_or("a scope that has not ended".to_owned(), |end| {
                    let (end, locations) = (records[end], &profile.locations);
                    format!(
                        "{} takes {:.3}",
                        locations[end.location as usize].name,
                        time(end.time.saturating_sub(record.time))
                    )
                })
            }
            Kind::Sample if [TAG_SENT, TAG_RECEIVED].contains(&&**name) => {
                format!("{name} {large:#x}")
            }
            Kind::Sample => name.clone(),
            Kind::RequestNew => format!("request {large:#x} starts: {name} {small}"),
            Kind::RequestEvent => format!("request {large:#x}: {name} {small}"),
            Kind::RequestFree => format!("request {large:#x} ends"),
        };
        writeln!(
            out,
            "{:14.3}  {:indent$}{text}",
            time(record.time.saturating_sub(records[0].time)),
            ""
        )?;
    }
    Ok(())
}
