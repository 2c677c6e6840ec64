//! Running tests, for a file or a preset, and keeping their results.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use signal_hook::consts::SIGINT;

use crate::check::check;
use crate::control::Coordinator;
use crate::executors::gpu::EmptyLaunches;
use crate::job::{Job, Tuning};
use crate::machine::Machine;
use crate::output::{Printer, Progress, log};
use crate::rank::{Reply, Request};
use crate::results::{Figure, TestResult};
use crate::settings::catalog::*;
use crate::settings::{Settings, environment};
use crate::timing::Timing;
use crate::transfer::{Device, ExecutorKind, Transfer, line_of};

#[derive(Clone, Copy, PartialEq)]
pub enum Validation {
    Never,
    AtTheEnd,
    Always,
}

/// How each test is run.
pub struct Schedule {
    /// As `NUM_ITERATIONS`.
    pub iterations: i64,
    pub warmups: usize,
    pub validation: Validation,
    pub continues_on_error: bool,
    validates_sources: bool,
    corrupt: Option<usize>,
    is_interactive: bool,
    percents: Vec<usize>,
    keeps_iterations: bool,
}

impl Schedule {
    fn read(settings: &Settings) -> Result<Self> {
        Ok(Self {
            iterations: match settings.number(&NUM_SUBITERATIONS)? {
                0_usize => 0,
                _ => settings.number(&NUM_ITERATIONS)?,
            },
            warmups: settings.number(&NUM_WARMUPS)?,
            validation: match settings.number::<i64>(&ALWAYS_VALIDATE)? {
                ..0 => Validation::Never,
                0 => Validation::AtTheEnd,
                1.. => Validation::Always,
            },
            continues_on_error: settings.switch(&CONTINUE_ON_ERROR)?,
            validates_sources: settings.switch(&VALIDATE_SOURCE)?,
            corrupt: settings.optional_number(&TB_CORRUPT_OFFSET)?,
            is_interactive: settings.switch(&USE_INTERACTIVE)?,
            percents: settings.list(&SHOW_PERCENTILES)?,
            keeps_iterations: settings.switch(&SHOW_ITERATIONS)?,
        })
    }

    /// The part of the timed iterations that is over, unless they have no end.
    fn done(&self, iterations: usize, start: Instant) -> Option<f64> {
        match self.iterations {
            0 => None,
            count @ 1.. => Some(iterations as f64 / count as f64),
            seconds => Some(start.elapsed().as_secs_f64() / -seconds as f64),
        }
    }
}

pub struct Bench<'a> {
    pub settings: &'a Settings,
    coordinator: &'a mut Coordinator,
    pub printer: &'a Printer,
    pub schedule: Schedule,
    pub tuning: Tuning,
    /// What a preset has changed in `tuning` for the next tests.
    pub variant: String,
    /// Whether the table of each test is printed.
    pub shows_tests: bool,
    pub dump_path: Option<PathBuf>,
    pub progress: Progress,
    pub tests: Vec<TestResult>,
    pub figures: Vec<Figure>,
    dump: Option<File>,
    has_begun: bool,
    is_interrupted: Arc<AtomicBool>,
    warnings: BTreeSet<String>,
}

impl<'a> Bench<'a> {
    pub fn new(
        settings: &'a Settings,
        coordinator: &'a mut Coordinator,
        printer: &'a Printer,
    ) -> Result<Self> {
        Ok(Self {
            settings,
            coordinator,
            printer,
            schedule: Schedule::read(settings)?,
            tuning: Tuning::read(settings)?,
            variant: String::new(),
            shows_tests: true,
            dump_path: settings.text(&TB_DUMP_CFG_FILE)?.map(PathBuf::from),
            progress: Progress::new(settings)?,
            tests: Vec::new(),
            figures: Vec::new(),
            dump: None,
            has_begun: false,
            is_interrupted: Arc::default(),
            warnings: BTreeSet::new(),
        })
    }

    pub fn machine(&self) -> &Machine {
        &self.coordinator.machine
    }

    /// Each warning is given once.
    pub fn warn(&mut self, warning: String) {
        if self.warnings.insert(warning.clone()) {
            log(&format!("[WARN] {warning}"));
        }
    }

    /// Lists the settings, once all of them have been read and nothing stands in the way.
    pub fn begin(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.has_begun, true) {
            return Ok(());
        }
        if let Some(path) = &self.dump_path {
            self.dump = Some(
                File::create(path).with_context(|| format!("cannot write {}", path.display()))?,
            );
        }
        for flag in self.settings.idle_flags() {
            self.warn(format!("--{flag} has no effect on this run"));
        }
        // The first interrupt ends the run with its results, and the second at once.
        signal_hook::flag::register_conditional_default(SIGINT, self.is_interrupted.clone())?;
        signal_hook::flag::register(SIGINT, self.is_interrupted.clone())?;
        self.printer
            .heading(self.settings, self.machine(), &self.tuning.fill)
    }

    pub fn show(&mut self, figure: Figure) -> Result<()> {
        self.printer.figure(&figure)?;
        self.figures.push(figure);
        Ok(())
    }

    /// How the run as a whole has gone, given that it came to its end.
    pub fn verdict(&self) -> Result<()> {
        let failed = self
            .tests
            .iter()
            .filter(|test| !test.mismatches.is_empty())
            .count();
        ensure!(
            failed == 0,
            "{failed} of {} tests found wrong data",
            self.tests.len()
        );
        ensure!(
            !self.is_interrupted.load(Relaxed) || self.schedule.iterations == 0,
            "interrupted"
        );
        Ok(())
    }

    /// Fails if the test cannot run.
    pub fn validate(&self, transfers: &[Transfer]) -> Result<()> {
        ensure!(
            !transfers.is_empty(),
            "these settings leave no transfer to run"
        );
        check(transfers, self.tuning.byte_offset, self.machine()).map_err(|refusal| {
            anyhow!(
                "cannot run {}: {}",
                transfers[refusal.transfer].describe(self.machine().ranks() > 1),
                refusal.cause
            )
        })?;
        refuse_absent_variables(transfers)
    }

    fn admit(&mut self, transfers: &[Transfer]) -> Result<()> {
        ensure!(!self.is_interrupted.load(Relaxed), "interrupted");
        self.validate(transfers)?;
        self.begin()?;
        for warning in oversubscription(transfers, self.machine()) {
            self.warn(warning);
        }
        let is_damaged = |offset, it: &Transfer| offset < it.bytes && !it.destinations.is_empty();
        if self.schedule.corrupt.is_some_and(|offset| {
            self.schedule.validation == Validation::Never
                || !transfers.iter().any(|it| is_damaged(offset, it))
        }) {
            self.warn("TB_CORRUPT_OFFSET is in no destination that a test checks".to_owned());
        }
        Ok(())
    }

    /// The mean time of a batch, in seconds.
    pub fn launch_empty(&mut self, rank: usize, launches: EmptyLaunches) -> Result<f64> {
        ensure!(!self.is_interrupted.load(Relaxed), "interrupted");
        self.begin()?;
        let request = |other| Request::LaunchEmpty((other == rank).then_some(launches));
        let spans = self.coordinator.ask_each(request)?.spans;
        Ok(spans.iter().map(|span| span.end - span.start).sum::<f64>() / spans.len() as f64)
    }

    pub fn run(&mut self, transfers: &[Transfer]) -> Result<&TestResult> {
        self.admit(transfers)?;
        let (number, line) = (
            self.tests.len() + 1,
            line_of(transfers, self.machine().ranks() > 1),
        );
        // Before the test, in case that brings the machine down.
        if let Some(dump) = &mut self.dump {
            dump.write_all(format!("{line}\n").as_bytes())
                .context("cannot write the dump")?;
        }
        let measured = self.measure(transfers);
        self.progress.clear();
        let result = TestResult {
            number,
            line,
            variant: self.variant.clone(),
            ..measured?
        };
        if self.shows_tests {
            self.printer.test(&result)?;
            if self.schedule.iterations <= 0 {
                self.printer
                    .line(&format!("Iterations: {}", result.iterations))?;
            }
        }
        let mismatches = result.mismatches.join("\n");
        self.tests.push(result);
        if !mismatches.is_empty() {
            ensure!(
                self.schedule.continues_on_error,
                "test {number}: {mismatches}"
            );
            log(&format!("[ERROR] test {number}: {mismatches}"));
        }
        Ok(&self.tests[number - 1])
    }

    fn ask(&mut self, request: impl Fn() -> Request) -> Result<Reply> {
        self.coordinator.ask_each(|_| request())
    }

    fn prepare(&mut self, transfers: &[Transfer]) -> Result<()> {
        let job = Job {
            transfers: transfers.to_vec(),
            tuning: self.tuning.clone(),
        };
        let shares = self.coordinator.shares_of_cores.clone();
        let prepared = self.coordinator.ask_each(|rank| Request::Prepare {
            job: job.clone(),
            share_of_cores: shares[rank],
        })?;
        let mut conn_infos = Vec::from_iter(shares.iter().map(|_| Vec::new()));
        for conn_info in prepared.conn_infos {
            conn_infos
                .get_mut(conn_info.rank)
                .context("a subtask names an unknown rank")?
                .push(conn_info);
        }
        self.coordinator
            .ask_each(|rank| Request::Connect(std::mem::take(&mut conn_infos[rank])))
            .map(drop)
    }

    fn pause(&self, moment: &str) -> Result<()> {
        if self.schedule.is_interactive {
            log(&format!("{moment}. Press Enter to go on."));
            io::stdin().read_line(&mut String::new())?;
        }
        Ok(())
    }

    fn measure(&mut self, transfers: &[Transfer]) -> Result<TestResult> {
        let Schedule {
            validation,
            corrupt,
            ..
        } = self.schedule;
        let (finished, check) = (self.tests.len(), || Request::CheckDestinations { corrupt });
        self.progress.show(finished, Some(0.0));
        self.prepare(transfers)?;
        let mut mismatches = Vec::new();
        if self.schedule.validates_sources {
            mismatches = self.ask(|| Request::CheckSources)?.mismatches;
        }
        for _ in 0..self.schedule.warmups {
            self.ask(|| Request::Iterate)?;
        }
        self.pause("The buffers are ready")?;

        let (mut timing, start) = (
            Timing::new(transfers, self.tuning.sub_iterations),
            Instant::now(),
        );
        loop {
            // What a warm-up wrote must not pass for the work of a timed iteration.
            if validation == Validation::Always {
                self.ask(|| Request::ClearDestinations)?;
            }
            let began = Instant::now();
            let spans = self.ask(|| Request::Iterate)?.spans;
            timing.add(&spans, began.elapsed().as_secs_f64());
            if validation == Validation::Always {
                mismatches.extend(self.ask(check)?.mismatches);
            }
            let done = self.schedule.done(timing.iterations, start);
            if done >= Some(1.0) || !mismatches.is_empty() || self.is_interrupted.load(Relaxed) {
                break;
            }
            self.progress.show(finished, done);
        }
        self.pause("The iterations are over")?;
        if validation == Validation::AtTheEnd {
            mismatches.extend(self.ask(check)?.mismatches);
        }

        mismatches.sort();
        let mut result = timing.result(
            self.machine().ranks() > 1,
            &self.schedule.percents,
            self.schedule.keeps_iterations,
        );
        for (transfer, route) in self.ask(|| Request::Routes)?.routes {
            result
                .transfers
                .get_mut(transfer)
                .context("a route names no transfer")?
                .route = Some(route);
        }
        self.ask(|| Request::Release)?;
        Ok(TestResult {
            validated: validation != Validation::Never,
            mismatches,
            ..result
        })
    }
}

pub fn refuse_absent_variables(transfers: &[Transfer]) -> Result<()> {
    if transfers
        .iter()
        .any(|transfer| transfer.executor.kind.device() == Device::Gpu)
    {
        for (name, harmless) in ABSENT_FOR_GPUS {
            if environment(name).is_some_and(|value| value != *harmless) {
                bail!("{name} is not implemented in ucx-rs; unset it");
            }
        }
    }
    Ok(())
}

/// Warnings about CPU executors that have more threads than cores.
fn oversubscription(transfers: &[Transfer], machine: &Machine) -> Vec<String> {
    let mut threads = std::collections::BTreeMap::<_, usize>::new();
    for transfer in transfers
        .iter()
        .filter(|transfer| transfer.executor.kind == ExecutorKind::Cpu)
    {
        *threads
            .entry((transfer.executor.rank, transfer.executor.index))
            .or_default() += transfer.sub_executors;
    }
    let warnings = threads.into_iter().filter_map(|((rank, node), threads)| {
        let cores = machine.host(rank).nodes[node].cores.len();
        (threads > cores).then(|| format!("CPU {node} of rank {rank} has more threads than its {cores} cores, so they take turns"))
    });
    warnings.collect()
}
