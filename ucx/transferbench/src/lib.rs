//! `ucx_transferbench`: the bandwidth of many transfers that run at the same time.
//!
//! A file (`grammar`, `script`) or a preset (`presets`) yields tests. Rank 0 checks each (`check`),
//! has all ranks run it (`bench`, `control`, `rank`, `executors`), and shows what it found
//! (`output`).

mod bench;
mod check;
mod control;
mod data;
mod executors;
mod grammar;
mod job;
mod machine;
mod output;
mod presets;
mod rank;
mod results;
mod script;
mod settings;
mod task;
mod timing;
mod transfer;

use std::time::SystemTime;

use anyhow::Result;
use rustix::process::{Signal, getpid, kill_process};

use bench::Bench;
use control::{Coordinator, Launch};
use grammar::Script;
use output::{Files, Printer, log};
use rank::Rank;
use results::Report;
use settings::catalog::TB_PAUSE;
pub use settings::command::Arguments;
use task::{Task, Tests};

/// Does what the command line asks.
pub fn run(arguments: &Arguments) -> Result<()> {
    let settings = &arguments.settings;
    let printer = Printer::new(arguments)?;
    let task = Task::parse(&arguments.words);
    match &task {
        Ok(Task::List(listing)) => return listing(&printer),
        Ok(Task::Compare { saved, new }) => {
            let files = Files::open(arguments, Some(saved), &[new], None)?;
            return files.finish(Report::load(new)?, &printer);
        }
        _ => {}
    }

    let launch = Launch::detect(settings)?;
    if settings.switch(&TB_PAUSE)? {
        log(&format!(
            "Rank {} stops as process {}, until it is continued.",
            launch.rank,
            std::process::id()
        ));
        kill_process(getpid(), Signal::STOP)?;
    }
    let rank = Rank::new(launch.rank, settings)?;
    if launch.rank > 0 {
        return control::serve(rank, &launch);
    }
    // Even a mistake waits for the other ranks, which would otherwise wait for this one.
    let mut coordinator = Coordinator::gather(rank, &launch)?;
    let outcome = task.and_then(|task| coordinate(task, arguments, &mut coordinator, &printer));
    outcome.inspect_err(|error| coordinator.failure = Some(format!("{error:#}")))
}

fn coordinate(
    task: Task,
    arguments: &Arguments,
    coordinator: &mut Coordinator,
    printer: &Printer,
) -> Result<()> {
    let settings = &arguments.settings;
    let (tests, bytes) = match task {
        Task::Run(tests, bytes) => (tests, bytes),
        Task::DryRun(line, bytes) => {
            let script = Script::parse(task::LINE_NAME.into(), &line, &coordinator.machine)?;
            return script::dry_run(&script, bytes, &coordinator.machine, printer);
        }
        _ => return printer.introduction(&coordinator.machine),
    };
    let script = match &tests {
        Tests::File(path) => Some(path.as_path()),
        _ => None,
    };
    let mut bench = Bench::new(settings, coordinator, printer)?;
    if matches!(&tests, Tests::Preset(preset) if matches!(preset.name, "sweep" | "rsweep")) {
        presets::choose_dump(&mut bench)?;
    }
    let (saved, dump) = (arguments.compare.as_deref(), bench.dump_path.as_deref());
    let files = Files::open(arguments, saved, script.as_slice(), dump)?;
    let started = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs();
    let size = bytes.unwrap_or(task::DEFAULT_BYTES);
    let outcome = match tests {
        Tests::Preset(preset) => presets::run(preset, bytes, &mut bench),
        Tests::Line(line) => script::run(
            &Script::parse(task::LINE_NAME.into(), &line, bench.machine())?,
            size,
            &mut bench,
        ),
        Tests::File(path) => script::run(&Script::read(&path, bench.machine())?, size, &mut bench),
    };
    let outcome = outcome.and_then(|()| bench.verdict());
    if bench.tests.is_empty() && bench.figures.is_empty() {
        return outcome;
    }

    let words = arguments.words.iter().map(|word| word.to_string_lossy());
    let report = Report {
        format: results::FORMAT,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        command: Vec::from_iter(words).join(" "),
        started,
        settings: output::relevant(settings, bench.machine())
            .map(|(variable, value)| (variable.name.to_owned(), value))
            .collect(),
        ranks: bench.machine().clone(),
        tests: bench.tests,
        figures: bench.figures,
        failure: outcome.as_ref().err().map(|error| format!("{error:#}")),
    };
    let saved = files.finish(report, printer);
    outcome.and(saved)
}
