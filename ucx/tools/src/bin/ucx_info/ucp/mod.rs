//! `-p`, `-w`, `-e` and `-m`: what the C interface prints about the objects that a client makes.

mod cost;
mod objects;
mod options;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use self::cost::Cost;
use self::objects::{Context, Worker};
pub use self::options::Options;
use self::options::{Features, Peer};
use crate::report::Report;

pub fn show(report: &mut Report, options: &Options) -> Result<()> {
    let is_wanted =
        options.context || options.worker || options.endpoint || options.memory.is_some();
    let Some(features) = options.features.filter(|_| is_wanted) else {
        return Ok(());
    };
    let mut add =
        |key, text: String, json| report.add(key, |out| out.write_all(text.as_bytes()), || json);

    let (context, cost) = Cost::of(|| Context::new(options, features))?;
    if let Some(size_and_type) = &options.memory {
        let text = context.describe_allocation(size_and_type)?;
        // The function returns nothing, and prints its complaint where the allocation would be.
        if !text.contains("rkey size:") {
            bail!("{}", lines(&text).last().unwrap_or_default().trim());
        }
        add(
            "memory",
            text.clone(),
            json!({ "report": Value::from_iter(lines(&text)) }),
        )?;
    }
    if options.context {
        let text = context.describe()?;
        let json = json!({ "resources": routes(&text, " resource ") });
        add("context", text + &cost.text(), cost.add_to(json))?;
    }
    if !options.worker && !options.endpoint {
        return Ok(());
    }
    let (worker, cost) = Cost::of(|| Worker::new(&context))?;
    if options.worker {
        let text = worker.describe()?;
        let json = crate::report::from_comments(&text);
        add("worker", text + &cost.text(), cost.add_to(json))?;
    }
    if options.endpoint {
        let text = describe_endpoint(&context, &worker, options, features)?;
        let json =
            json!({ "lanes": routes(&text, " lane["), "report": Value::from_iter(lines(&text)) });
        add("endpoint", text, json)?;
    }
    Ok(())
}

fn describe_endpoint<'c>(
    context: &'c Context,
    worker: &Worker<'c>,
    options: &Options,
    features: Features,
) -> Result<String> {
    let other = (options.peer != Peer::Itself)
        .then(|| Worker::new(context))
        .transpose()?;
    let peer = other.as_ref().unwrap_or(worker);
    match options.listener {
        Some(_) if options.peer == Peer::Inter => {
            bail!("-A listens on this host, so it cannot go with -P inter")
        }
        Some(host) => worker.describe_client(peer, host, features),
        None => worker.describe_endpoint(peer, options.peer == Peer::Inter, features),
    }
}

/// The lines of a report that say something, without their `#`.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| line.strip_prefix("# "))
}

/// The `TRANSPORT/DEVICE` at the end of each line that has `marker`.
fn routes(text: &str, marker: &str) -> Value {
    let marked = text.lines().filter(|line| line.contains(marker));
    let routes = marked.filter_map(|line| line.rsplit(' ').next()?.split_once('/'));
    routes
        .map(|(transport, device)| json!({ "transport": transport, "device": device }))
        .collect()
}
