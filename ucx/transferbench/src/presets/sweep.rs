//! `sweep` and `rsweep`: combinations of all the transfers that the machine can do.

use std::time::{Instant, SystemTime};

use anyhow::{Result, bail, ensure};

use super::Inputs;
use super::sites::Site;
use crate::bench::Bench;
use crate::check::check;
use crate::settings::Settings;
use crate::settings::catalog::*;
use crate::task::DEFAULT_BYTES;
use crate::transfer::{Device, ELEMENT, ExecutorKind, Memory, MemoryKind, Transfer};

const MAX_CANDIDATES: usize = 1 << 22;

/// Each way to pick so many of some things, as rising indices.
pub struct Combinations {
    things: usize,
    next: Option<Vec<usize>>,
}

impl Combinations {
    pub fn new(things: usize, count: usize) -> Self {
        Self {
            things,
            next: (count <= things).then(|| (0..count).collect()),
        }
    }
}

impl Iterator for Combinations {
    type Item = Vec<usize>;

    fn next(&mut self) -> Option<Vec<usize>> {
        let picked = self.next.take()?;
        let count = picked.len();
        let movable = (0..count).rfind(|&nth| picked[nth] + count - nth < self.things);
        self.next = movable.map(|nth| {
            picked[..nth]
                .iter()
                .copied()
                .chain(picked[nth] + 1..)
                .take(count)
                .collect()
        });
        Some(picked)
    }
}

/// The distinct letters of a variable, in upper case.
pub fn letters(
    settings: &Settings,
    variable: &Variable,
    default: &str,
    allowed: &str,
) -> Result<Vec<char>> {
    settings.read_or(variable, default, |text| {
        let text = text.to_ascii_uppercase();
        match text.chars().all(|letter| allowed.contains(letter)) {
            true => Ok(allowed
                .chars()
                .filter(|&letter| text.contains(letter))
                .collect()),
            false => Err(format!("expected some of the letters {allowed}")),
        }
    })
}

/// Each list of at most one memory that the letters of `variable` stand for.
fn ends(inputs: Inputs, variable: &Variable) -> Result<Vec<Vec<Memory>>> {
    let mut ends = Vec::new();
    for letter in letters(inputs.settings, variable, "CG", "CBDKHPGFUMN")? {
        match MemoryKind::from_letter(letter) {
            Some(kind) => ends.extend(
                inputs
                    .sites(kind.device())?
                    .iter()
                    .map(|site| vec![site.memory(kind)]),
            ),
            None => ends.push(Vec::new()),
        }
    }
    Ok(ends)
}

pub fn candidates(inputs: Inputs) -> Result<Vec<Transfer>> {
    let settings = inputs.settings;
    let (sources, destinations) = (ends(inputs, &SWEEP_SRC)?, ends(inputs, &SWEEP_DST)?);
    let usual = if inputs.machine.ranks() > 1 {
        "CDGU"
    } else {
        "CDG"
    };
    let mut all = Vec::new();
    for kind in letters(settings, &SWEEP_EXE, usual, "CDGBTU")?
        .into_iter()
        .filter_map(ExecutorKind::from_letter)
    {
        let sub_executors = match (kind, kind.device()) {
            (ExecutorKind::Ucp, _) => settings.number(&NUM_UCP_SE)?,
            (_, Device::Node) => settings.number(&NUM_CPU_SE)?,
            _ => settings.number_or(&NUM_GPU_SE, 4)?,
        };
        for site in inputs.sites(kind.device())? {
            let is_at =
                |end: &[Memory], site: Site| end.iter().all(|memory| memory.rank == site.rank);
            for sources in &sources {
                for destinations in destinations
                    .iter()
                    .filter(|end| is_at(end, site) || is_at(sources, site))
                {
                    let (sources, destinations) = (sources.clone(), destinations.clone());
                    let transfer = Transfer {
                        sources,
                        executor: site.executor(kind),
                        peer_nic: None,
                        destinations,
                        sub_executors,
                        bytes: inputs.bytes,
                    };
                    all.extend(inputs.can_run(&transfer).then_some(transfer));
                }
                ensure!(
                    all.len() <= MAX_CANDIDATES,
                    "there are more than {MAX_CANDIDATES} transfers to combine; use fewer letters or devices"
                );
            }
        }
    }
    ensure!(
        !all.is_empty(),
        "this machine can do no transfer from SWEEP_SRC by SWEEP_EXE to SWEEP_DST"
    );
    Ok(all)
}

/// A sweep always writes its tests to a file.
pub fn choose_dump(bench: &mut Bench) -> Result<()> {
    if bench.dump_path.is_none() {
        bench.dump_path = bench.settings.text(&SWEEP_FILE)?.map(Into::into);
    } else if bench.settings.is_given(&SWEEP_FILE) {
        bail!("SWEEP_FILE and TB_DUMP_CFG_FILE name the same output; set only one");
    }
    Ok(())
}

pub fn in_order(bench: &mut Bench, bytes: Option<usize>) -> Result<()> {
    run(bench, bytes, false)
}

pub fn at_random(bench: &mut Bench, bytes: Option<usize>) -> Result<()> {
    run(bench, bytes, true)
}

fn run(bench: &mut Bench, bytes: Option<usize>, is_random: bool) -> Result<()> {
    let (settings, bytes) = (bench.settings, bytes.unwrap_or(DEFAULT_BYTES));
    ensure!(
        bytes > 0,
        "a sweep of transfers needs one size; SWEEP_RAND_BYTES=1 varies it"
    );
    let candidates = candidates(Inputs::of(bench, bytes))?;
    let least: usize = settings.number(&SWEEP_MIN)?;
    let most = settings
        .positive_or(&SWEEP_MAX, 24, usize::MAX)?
        .min(candidates.len());
    ensure!(
        least <= most,
        "SWEEP_MIN is {least}, but at most {most} transfers can be combined"
    );
    bench.validate(&candidates[..least])?;

    let limit = |variable| {
        settings
            .number(variable)
            .map(|limit: usize| (limit > 0).then_some(limit))
    };
    let (test_limit, time_limit) = (limit(&SWEEP_TEST_LIMIT)?, limit(&SWEEP_TIME_LIMIT)?);
    let varies_size = settings.switch(&SWEEP_RAND_BYTES)?;
    let now = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs();
    let mut random = fastrand::Rng::with_seed(settings.number_or(&SWEEP_SEED, now)?);
    (bench.shows_tests, bench.progress.tests) = (true, test_limit);

    let mut ordered = (least..=most).flat_map(|count| Combinations::new(candidates.len(), count));
    let start = Instant::now();
    while test_limit.is_none_or(|limit| bench.tests.len() < limit)
        && time_limit.is_none_or(|limit| start.elapsed().as_secs() < limit as u64)
    {
        let count = random.usize(least..=most);
        let picked = if is_random {
            Some(random.choose_multiple(0..candidates.len(), count))
        } else {
            ordered.next()
        };
        let Some(picked) = picked else { break };
        let mut transfers = Vec::from_iter(picked.into_iter().map(|nth| candidates[nth].clone()));
        if varies_size {
            transfers
                .iter_mut()
                .for_each(|transfer| transfer.bytes = ELEMENT * random.usize(1..=bytes / ELEMENT));
        }
        if let Err(refusal) = check(&transfers, bench.tuning.byte_offset, bench.machine()) {
            bench.warn(
                "some combinations are cut short, because this machine has no room for them"
                    .to_owned(),
            );
            transfers.truncate(refusal.transfer.max(1));
        }
        bench.run(&transfers)?;
    }
    Ok(())
}
