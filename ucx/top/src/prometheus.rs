//! Prometheus's text format, for the text file collector of node_exporter.
//!
//! Peers are summed, since a series for each pair would swamp the server.

use std::collections::BTreeMap;
use std::fmt::Write;

use ucx_inspect::{Queue, Worker};

use crate::Process;
use crate::text::sum;

/// The name and the help of each metric. The counters end in `_total`.
const METRICS: [(&str, &str); 8] = [
    ("ucx_process_answers", "Whether the process has answered."),
    (
        "ucx_progress_age_seconds",
        "The time since the application last polled the worker.",
    ),
    (
        "ucx_transport_sent_bytes_total",
        "Bytes sent, with headers.",
    ),
    (
        "ucx_transport_received_bytes_total",
        "Bytes received, with headers.",
    ),
    (
        "ucx_operations_total",
        "Sends, puts, gets and atomics that were started.",
    ),
    (
        "ucx_operation_bytes_total",
        "The payload of those operations.",
    ),
    (
        "ucx_queue_length",
        "Posted receives, unexpected messages, or open operations.",
    ),
    ("ucx_queue_age_seconds", "The age of the oldest of those."),
];

fn label(name: &str, value: &str) -> String {
    format!(
        "{name}=\"{}\"",
        value.replace('\\', "\\\\").replace('"', "\\\"")
    )
}

/// For each of the metrics after the first, further labels and values.
fn samples(worker: &Worker) -> [Vec<(Option<String>, f64)>; METRICS.len() - 1] {
    let mut protocols = BTreeMap::<&str, [u64; 2]>::new();
    for sent in worker.peers.iter().flat_map(|peer| &peer.sent) {
        let totals = protocols.entry(&sent.name).or_default();
        *totals = [
            sum([totals[0], sent.messages()]),
            sum([totals[1], sent.bytes]),
        ];
    }
    let by_protocol = |at: usize| {
        protocols
            .iter()
            .map(|(name, it)| (Some(label("protocol", name)), it[at] as f64))
            .collect()
    };
    let by_transport = |at: usize| {
        let all = worker.transports.iter();
        all.map(|it| {
            (
                Some(label("transport", &it.name)),
                [it.sent_bytes, it.received_bytes][at] as f64,
            )
        })
        .collect()
    };
    let queues = [
        ("posted", &worker.posted),
        ("unexpected", &worker.unexpected),
        ("open", &worker.open),
    ];
    let by_queue = |value: fn(&Queue) -> f64| {
        queues
            .map(|(name, it)| (Some(label("queue", name)), value(it)))
            .into()
    };
    [
        vec![(None, worker.idle_seconds)],
        by_transport(0),
        by_transport(1),
        by_protocol(0),
        by_protocol(1),
        by_queue(|it| it.count as f64),
        by_queue(|it| it.oldest.first().map_or(0.0, |it| it.seconds)),
    ]
}

/// The metrics of these processes.
pub fn to_text(processes: &[Process]) -> String {
    let mut families = METRICS.map(|(name, help)| {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")
    });
    let mut add = |metric: usize, labels: &str, value: f64| {
        let _ = writeln!(
            families[metric],
            "{}{{{labels}}} {value}",
            METRICS[metric].0
        );
    };
    for process in processes {
        let rank = process.rank.map_or_else(String::new, |it| it.to_string());
        let own = [
            ("host", &process.host),
            ("pid", &process.pid.to_string()),
            ("program", &process.program),
            ("rank", &rank),
        ];
        let own = own.map(|(name, value)| label(name, value)).join(",");
        add(0, &own, f64::from(u8::from(process.trouble.is_none())));
        for worker in &process.report.workers {
            for (index, samples) in samples(worker).into_iter().enumerate() {
                for (more, value) in samples {
                    let labels = [own.clone(), label("worker", &worker.id.to_string())]
                        .into_iter()
                        .chain(more);
                    add(index + 1, &Vec::from_iter(labels).join(","), value);
                }
            }
        }
    }
    families.concat()
}
