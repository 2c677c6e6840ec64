//! The JSON of `ucx_top --json`: writing it, and merging that of many hosts.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Process;
use crate::text::plain;

const FORMAT: &str = "ucx_top";
/// Later releases keep reading this one. A field may be added without changing it.
const VERSION: u64 = 1;

/// One line. Those of several hosts may follow each other in a file.
pub fn to_json(processes: &[Process], findings: &[String]) -> String {
    let all =
        json!({"format": FORMAT, "version": VERSION, "findings": findings, "processes": processes});
    format!("{all}\n")
}

/// Every text from a process or a file passes here, so no view has to mind control characters.
pub(crate) fn with_plain_text<T: DeserializeOwned>(mut value: Value) -> serde_json::Result<T> {
    fn clean(value: &mut Value) {
        match value {
            Value::String(text) => *text = plain(text),
            Value::Array(items) => items.iter_mut().for_each(clean),
            Value::Object(fields) => fields.values_mut().for_each(clean),
            _ => {}
        }
    }
    clean(&mut value);
    serde_json::from_value(value)
}

/// Sorts them by job and rank, and keeps the latest report of each.
pub fn in_order(mut processes: Vec<Process>) -> Vec<Process> {
    processes.sort_by(|a, b| a.time.total_cmp(&b.time));
    let key = |it: &Process| (it.job.clone(), it.rank, it.host.clone(), it.pid);
    let latest: BTreeMap<_, _> = processes.into_iter().map(|it| (key(&it), it)).collect();
    latest.into_values().collect()
}

pub(crate) fn parse(text: &str) -> Result<Vec<Process>> {
    let text = text.replace('\u{feff}', "");
    ensure!(!text.trim().is_empty(), "it is empty");
    let mut processes = Vec::new();
    for document in serde_json::Deserializer::from_str(&text).into_iter::<Value>() {
        let mut document = match document {
            Ok(document) => document,
            Err(error) if error.is_eof() => bail!("it is cut off"),
            Err(error) => {
                bail!("it is damaged, or a launcher has mixed or labelled its lines: {error}")
            }
        };
        ensure!(
            document["format"] == FORMAT,
            "it is not from `ucx_top --json`"
        );
        let version = &document["version"];
        ensure!(
            *version == VERSION,
            "it has version {version}; use the ucx_top that wrote it"
        );
        let more = with_plain_text::<Vec<_>>(document["processes"].take());
        processes.extend(more.context("it is damaged")?);
    }
    Ok(processes)
}

/// The processes of a file, or with `-`, of standard input.
pub fn read(path: &Path) -> Result<Vec<Process>> {
    let text = match path.as_os_str() == "-" {
        true => std::io::read_to_string(std::io::stdin()),
        false => std::fs::read_to_string(path),
    };
    let parsed = text.map_err(Into::into).and_then(|text| parse(&text));
    parsed.with_context(|| format!("cannot read {}", plain(&path.to_string_lossy())))
}
