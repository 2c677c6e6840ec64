//! The tables that the terminal, `--once` and the HTML page all show.

use std::collections::HashMap;

use ucx_format::table::{Style, Table};
use ucx_inspect::{Activity, Kind, Peer, SIZES, Worker};

use crate::Process;
use crate::mpi::Job;
use crate::text::{self, bytes, count, sum, time};

/// Rows under a heading.
pub(crate) struct Listing {
    pub(crate) heading: Vec<&'static str>,
    /// The columns that hold text. The others hold figures.
    pub(crate) text_columns: &'static [usize],
    pub(crate) rows: Vec<Vec<String>>,
}

impl Listing {
    fn to_text(&self) -> String {
        let mut table = Table::with_text_in(self.text_columns).headed(&self.heading);
        self.rows.iter().for_each(|row| _ = table.row(row));
        table.render(Style::Plain)
    }
}

fn or_blank(value: Option<impl ToString>) -> String {
    value.map_or_else(String::new, |it| it.to_string())
}

pub(crate) fn state(activity: Activity, idle_seconds: f64) -> String {
    match activity {
        Activity::Polling => "polling".to_owned(),
        Activity::Asleep => format!("asleep {}", time(idle_seconds)),
        Activity::Away => format!("away {}", time(idle_seconds)),
    }
}

/// One row for each process. It has rates if there is an `earlier` look, and otherwise totals.
pub(crate) fn processes(processes: &[Process], earlier: Option<&[Process]>) -> Listing {
    let before: HashMap<_, _> = earlier
        .unwrap_or_default()
        .iter()
        .map(|it| (it.pid, it))
        .collect();
    let row = |process: &Process| {
        let mut figures = process.totals().map(|total| total as f64);
        if earlier.is_some() {
            let before = before.get(&process.pid).filter(|it| it.trouble.is_none());
            let (totals, seconds) = before.map_or((figures, 1.0), |it| {
                (it.totals().map(|it| it as f64), process.time - it.time)
            });
            figures = [0, 1, 2].map(|at| ((figures[at] - totals[at]) / seconds).max(0.0));
        }
        let activity = process
            .activity()
            .map(|(activity, idle)| state(activity, idle));
        let silence = if process.trouble.is_some() {
            "no answer"
        } else {
            "in a call"
        };
        vec![
            or_blank(process.rank),
            process.host.clone(),
            process.pid.to_string(),
            process.program.clone(),
            activity.unwrap_or_else(|| silence.to_owned()),
            bytes(figures[0]),
            bytes(figures[1]),
            count(figures[2]),
            process.count(|it| &it.posted).to_string(),
            process.count(|it| &it.unexpected).to_string(),
            process.count(|it| &it.open).to_string(),
        ]
    };
    let figures = match earlier {
        Some(_) => ["Sent/s", "Received/s", "Ops/s"],
        None => ["Sent", "Received", "Ops"],
    };
    Listing {
        heading: [
            &["Rank", "Host", "PID", "Program", "State"][..],
            &figures,
            &["Posted", "Unexpected", "Open"],
        ]
        .concat(),
        text_columns: &[1, 3, 4],
        rows: processes.iter().map(row).collect(),
    }
}

pub(crate) fn bytes_sent(peer: &Peer) -> u64 {
    sum(peer.sent.iter().map(|it| it.bytes))
}

/// One row for each peer.
pub(crate) fn peers(job: &Job<'_>, worker: &Worker) -> Listing {
    let row = |peer: &Peer| {
        vec![
            job.name_of_peer(worker, peer.id),
            or_blank(peer.host.as_ref()),
            or_blank(peer.pid),
            peer.transport.clone(),
            bytes(bytes_sent(peer) as f64),
            peer.queued.to_string(),
            peer.failure
                .as_ref()
                .map_or_else(|| peer.reason.clone(), |why| format!("lost: {why}")),
        ]
    };
    Listing {
        heading: vec![
            "Peer",
            "Host",
            "PID",
            "Transport",
            "Sent",
            "Queued",
            "Why that transport",
        ],
        text_columns: &[0, 1, 3, 6],
        rows: worker.peers.iter().map(row).collect(),
    }
}

/// The operations towards some peers, by protocol and size.
pub(crate) fn sizes<'a>(
    job: &Job<'_>,
    worker: &Worker,
    peers: impl Iterator<Item = &'a Peer>,
) -> Listing {
    let mut rows = Vec::new();
    for peer in peers {
        rows.extend(peer.sent.iter().map(|sent| {
            let first = [
                job.name_of_peer(worker, peer.id),
                sent.name.clone(),
                bytes(sent.bytes as f64),
            ];
            first
                .into_iter()
                .chain(sent.by_size.map(|it| text::count(it as f64)))
                .collect()
        }));
    }
    Listing {
        heading: [&["To", "Protocol", "Bytes"][..], &SIZES].concat(),
        text_columns: &[0, 1],
        rows,
    }
}

/// The oldest receives, messages and operations that wait.
pub(crate) fn waiting(job: &Job<'_>, index: usize, worker: &Worker) -> Listing {
    let mut rows = Vec::new();
    for queue in [&worker.posted, &worker.unexpected, &worker.open] {
        for entry in &queue.oldest {
            let kind = match entry.kind {
                Kind::Receive => "posted receive",
                Kind::Eager => "unexpected",
                Kind::Rts => "unexpected RTS",
                Kind::Send => "unmatched send",
                Kind::Fetch => "fetch",
                Kind::Flush => "flush",
                Kind::Close => "close",
            };
            rows.push(vec![
                kind.to_owned(),
                or_blank(job.tag_of(index, worker, entry)),
                or_blank(job.other_end(index, worker, entry).1),
                or_blank(entry.bytes.map(|it| bytes(it as f64))),
                time(entry.seconds),
            ]);
        }
        let more = queue.count.saturating_sub(queue.oldest.len());
        if more > 0 {
            rows.push(
                [&format!("and {more} more"), "", "", "", ""]
                    .map(str::to_owned)
                    .into(),
            );
        }
    }
    Listing {
        heading: vec!["Waiting", "Tag", "Peer", "Size", "Age"],
        text_columns: &[0, 1, 2],
        rows,
    }
}

pub(crate) fn title(job: &Job<'_>, index: usize, worker: &Worker) -> String {
    format!(
        "{}, worker {}: {}",
        job.name(index),
        worker.name,
        state(worker.activity, worker.idle_seconds)
    )
}

/// The table of processes. With `details`, those of each worker follow.
pub fn to_text(all: &[Process], details: bool) -> String {
    let (job, mut text) = (Job::new(all), processes(all, None).to_text());
    for (index, process) in all.iter().enumerate().filter(|_| details) {
        for worker in &process.report.workers {
            text += &format!("\n{}\n", title(&job, index, worker));
            let listings = [
                waiting(&job, index, worker),
                peers(&job, worker),
                sizes(&job, worker, worker.peers.iter()),
            ];
            for listing in listings.iter().filter(|it| !it.rows.is_empty()) {
                text += &format!("\n{}", listing.to_text());
            }
        }
    }
    text
}
