//! `ucx_top`: what running jobs wait for, and where their bytes go.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Parser};
use ucx_inspect::channel::LOG_LEVEL_PATH;
use ucx_top::probe::{self, Channel, Probe};
use ucx_top::{html, listing, live, prometheus, snapshot, why};

/// Show what this user's ucx-rs processes on this host wait for, and where their bytes go
///
/// Root sees those of all users. With no option it is a live view.
#[derive(Parser)]
#[command(name = "ucx_top", version, group(ArgGroup::new("view")))]
struct Options {
    /// Files of `ucx_top --json` to merge, in place of this host's processes; - is standard input
    files: Vec<PathBuf>,
    /// Print one look and exit, as each option below does too
    #[arg(short = '1', long)]
    once: bool,
    /// Add each worker's queues and peers
    #[arg(short = 'w', long, group = "view")]
    workers: bool,
    /// Print only the diagnosis
    #[arg(long, group = "view")]
    why: bool,
    /// Print everything as one line of JSON
    #[arg(long, group = "view")]
    json: bool,
    /// Print metrics for node_exporter's text file collector
    #[arg(long, group = "view")]
    prometheus: bool,
    /// Print a page with the diagnosis and a map of the traffic
    #[arg(long, group = "view")]
    html: bool,
    /// Write to this file, which is replaced in one step; %h stands for the host
    #[arg(short, long, value_name = "FILE")]
    output: Option<String>,
    /// Set the log level of the processes
    #[arg(long, value_name = "LEVEL", group = "view", conflicts_with_all = ["files", "output"], ignore_case = true)]
    #[arg(value_parser = ["fatal", "error", "warn", "diag", "info", "debug", "trace"])]
    log_level: Option<String>,
    /// Look only at these processes
    #[arg(
        short,
        long,
        value_delimiter = ',',
        value_name = "PID",
        conflicts_with = "files"
    )]
    pid: Vec<u32>,
    /// The seconds between the looks of the live view
    #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = parse_delay)]
    delay: Duration,
}

fn parse_delay(text: &str) -> Result<Duration> {
    let seconds: f64 = text.parse()?;
    ensure!(
        (0.1..=3600.0).contains(&seconds),
        "it has to be from 0.1 to 3600"
    );
    Ok(Duration::from_secs_f64(seconds))
}

fn channel_of(pid: u32) -> Result<Channel> {
    Channel::of(pid).with_context(|| {
        format!("process {pid} is another user's, has no ucx-rs worker, or has UCX_ASYNC_PROGRESS or UCX_VFS_ENABLE off")
    })
}

fn set_log_level(mut channels: Vec<Channel>, level: &str) -> Result<()> {
    if channels.is_empty() {
        channels = probe::channels();
    }
    ensure!(
        !channels.is_empty(),
        "no process of this user has a ucx-rs worker"
    );
    let failures = Vec::from_iter(channels.into_iter().filter_map(|it| {
        Some(format!(
            "process {} {}",
            it.pid(),
            it.write(LOG_LEVEL_PATH, level).err()?
        ))
    }));
    if !failures.is_empty() {
        bail!(failures.join("; "));
    }
    Ok(())
}

/// A collector must never find half a file.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    if path.symlink_metadata().is_ok_and(|it| !it.is_file()) {
        return std::fs::write(path, text);
    }
    let mut temporary = path.as_os_str().to_owned();
    temporary.push(format!(".{:x}.tmp", ucx_ucs::identity::random()));
    let written = std::fs::File::create_new(&temporary)?.write_all(text.as_bytes());
    let renamed = written.and_then(|()| std::fs::rename(&temporary, path));
    renamed.inspect_err(|_| _ = std::fs::remove_file(&temporary))
}

fn run(options: Options) -> Result<()> {
    let channels = options
        .pid
        .iter()
        .map(|&pid| channel_of(pid))
        .collect::<Result<_>>()?;
    if let Some(level) = &options.log_level {
        return set_log_level(channels, level);
    }
    let Options {
        once,
        workers,
        why,
        json,
        prometheus,
        html,
        ..
    } = options;
    let mut probe = Probe::new(options.pid);
    let processes = if !options.files.is_empty() {
        let each = options.files.iter().map(|file| snapshot::read(file));
        snapshot::in_order(each.collect::<Result<Vec<_>>>()?.concat())
    } else if once || workers || why || json || prometheus || html || options.output.is_some() {
        probe.look()
    } else {
        return live::run(probe, options.delay);
    };

    let diagnosis =
        || String::from_iter(why::sentences(&processes).into_iter().map(|it| it + "\n"));
    let text = match () {
        () if json => snapshot::to_json(&processes, &why::findings(&processes)),
        () if prometheus => prometheus::to_text(&processes),
        () if html => html::page(&processes),
        () if why || processes.is_empty() => diagnosis(),
        () => format!("{}\n{}", listing::to_text(&processes, workers), diagnosis()),
    };
    match options
        .output
        .map(|it| it.replace("%h", &ucx_ucs::process::host_name()))
    {
        Some(path) => replace(path.as_ref(), &text).with_context(|| format!("cannot write {path}")),
        None => Ok(std::io::stdout().write_all(text.as_bytes())?),
    }
}

fn main() -> ExitCode {
    ucx_command::finish("ucx_top", run(ucx_command::parse_arguments()))
}
