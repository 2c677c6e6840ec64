//! Profiles as one trace in Chrome's JSON format, which Perfetto opens.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use serde_json::{Value, json};
use ucx_ucs::profile::file::Profile;
use ucx_ucs::profile::{Kind, TAG_RECEIVED, TAG_SENT};

use crate::tables::scope_ends;

/// A time in microseconds, a process and a thread.
type Point = (f64, usize, u32);

fn event((time, process, thread): Point, phase: &str, name: &str, more: Value) -> Value {
    let mut event = more;
    for (key, value) in [
        ("ph", json!(phase)),
        ("name", json!(name)),
        ("cat", json!("ucx")),
        ("ts", json!(time)),
        ("pid", json!(process)),
        ("tid", json!(thread)),
    ] {
        event[key] = value;
    }
    event
}

/// Pairs the sends and the receives of one tag and receiver, in order. Logs lose their oldest events,
/// so it counts from the last. A send that comes after its supposed receive was never received.
fn pairs(mut sends: Vec<Point>, mut receives: Vec<Point>) -> Vec<(Point, Point)> {
    for points in [&mut sends, &mut receives] {
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
    }
    let mut sends = sends.into_iter().rev();
    let pair = |receive: Point| Some((sends.find(|send| send.0 <= receive.0)?, receive));
    receives.into_iter().rev().map_while(pair).collect()
}

pub fn write(out: &mut impl Write, profiles: &[Profile]) -> io::Result<()> {
    let nanoseconds = |profile: &Profile, ticks: u64| {
        u128::from(ticks) * 1_000_000_000 / u128::from(profile.one_second)
    };
    let firsts = profiles.iter().flat_map(|profile| {
        let records = profile.threads.iter().flat_map(|it| &it.records);
        records.map(move |it| nanoseconds(profile, it.time))
    });
    let (start, mut separator) = (firsts.min().unwrap_or(0), "{\"traceEvents\":[");
    let mut emit =
        |event: Value| write!(out, "{}\n{event}", std::mem::replace(&mut separator, ","));
    let mut messages = BTreeMap::<_, [Vec<Point>; 2]>::new();

    for (process, profile) in (1..).zip(profiles) {
        let title = format!("{}:{} {}", profile.host, profile.pid, profile.command);
        emit(event(
            (0.0, process, 0),
            "M",
            "process_name",
            json!({"args": {"name": title}}),
        ))?;
        let time = |ticks| (nanoseconds(profile, ticks) - start) as f64 / 1e3;
        let mut records = Vec::new();
        for thread in &profile.threads {
            let ends = scope_ends(profile, thread)
                .into_iter()
                .map(|end| end.map(|at| thread.records[at]));
            records.extend(
                thread
                    .records
                    .iter()
                    .zip(ends)
                    .map(|(record, end)| (thread.id, record, end)),
            );
        }
        // A request may end on another thread.
        records.sort_by_key(|it| it.1.time);
        let mut requests = HashMap::new();
        for (thread, record, end) in records {
            let (point, location) = (
                (time(record.time), process, thread),
                &profile.locations[record.location as usize],
            );
            let (name, large) = (&*location.name, format!("{:#x}", record.large));
            let of_request = || json!({"id2": {"local": large}});
            match (location.kind, end) {
                (Kind::ScopeBegin, Some(end)) => {
                    let name = &profile.locations[end.location as usize].name;
                    emit(event(
                        point,
                        "X",
                        name,
                        json!({"dur": (time(end.time) - point.0).max(0.0)}),
                    ))?;
                }
                // An arrow needs a slice at each end.
                (Kind::Sample, _) if [TAG_SENT, TAG_RECEIVED].contains(&name) => {
                    emit(event(
                        point,
                        "X",
                        name,
                        json!({"dur": 0.001, "args": {"tag": large}}),
                    ))?;
                    messages.entry((record.small, record.large)).or_default()
                        [usize::from(name == TAG_RECEIVED)]
                    .push(point);
                }
                (Kind::Sample, _) => emit(event(point, "i", name, json!({"s": "t"})))?,
                (Kind::RequestNew, _) => {
                    requests.insert(record.large, name);
                    emit(event(point, "b", name, of_request()))?;
                }
                (Kind::RequestEvent, _) => emit(event(point, "n", name, of_request()))?,
                (Kind::RequestFree, _) => {
                    if let Some(name) = requests.remove(&record.large) {
                        emit(event(point, "e", name, of_request()))?;
                    }
                }
                _ => {}
            }
        }
    }
    let arrows = messages
        .into_values()
        .flat_map(|[sends, receives]| pairs(sends, receives));
    for (id, (send, receive)) in (1..).zip(arrows) {
        emit(event(send, "s", "message", json!({"id": id})))?;
        emit(event(receive, "f", "message", json!({"id": id, "bp": "e"})))?;
    }
    writeln!(out, "\n]}}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_log_that_has_lost_its_start_or_ends_early_still_pairs() {
        let points = |times: &[f64]| Vec::from_iter(times.iter().map(|&time| (time, 0, 0)));
        let pairs = super::pairs(points(&[3.0, 5.0, 9.0]), points(&[2.0, 4.0, 6.0]));
        assert_eq!(
            Vec::from_iter(pairs.iter().map(|(a, b)| (a.0, b.0))),
            [(5.0, 6.0), (3.0, 4.0)]
        );
    }
}
