//! The presets about a pattern of traffic. Where there is no GPU, their devices are the NUMA nodes
//! of all ranks.

use anyhow::{Result, ensure};

use super::plan::{Metric, Plan};
use super::sites::{Copier, Site, matrix, pairs_of, ring_of, strided};
use super::sweep::{Combinations, letters};
use super::{Inputs, nics};
use crate::results::{Figure, Shape};
use crate::settings::catalog::*;
use crate::transfer::{Device, ExecutorKind, MAX_BUFFERS, MemoryKind};

const MAX_SUBSETS: usize = 4096;

pub fn pairs(inputs: Inputs) -> Result<Plan> {
    pairs_among(inputs, &inputs.cpus_and_gpus()?, false)
}

pub fn pod_pairs(inputs: Inputs) -> Result<Plan> {
    let level: usize = inputs.settings.number(&PARALLEL_LVL)?;
    pairs_among(inputs, &pod(inputs)?, level == 1)
}

/// With `is_parallel`, a test has several pairs, no two of which share a rank.
fn pairs_among(inputs: Inputs, sites: &[Site], is_parallel: bool) -> Result<Plan> {
    let copier = Copier::read(inputs, &USE_GPU_DMA)?;
    let mode: usize = inputs.settings.number(&P2P_MODE)?;
    let round = |&(from, to): &(Site, Site)| {
        let ranks = (from.rank + to.rank) % inputs.machine.ranks();
        is_parallel.then_some((ranks, from.rank > to.rank, from.index, to.index))
    };
    let mut plan = Plan::default();
    for (title, has_both, left_out_by) in [
        ("One way", false, 2),
        ("Each way, with both at once", true, 1),
    ] {
        let is_wanted = |&(from, to): &(Site, Site)| {
            let [from, to] = [from, to].map(|it| (it.rank, it.device as usize, it.index));
            mode != left_out_by && (!has_both || from < to)
        };
        let mut pairs = Vec::from_iter(pairs_of(sites).filter(is_wanted));
        pairs.sort_by_key(round);
        plan.begin(matrix(Shape::Matrix, title, sites));
        for together in pairs.chunk_by(|one, other| is_parallel && round(one) == round(other)) {
            let trial = plan.trial([]);
            for &(one, other) in together {
                match (copier.possible(one, other), copier.possible(other, one)) {
                    (Some(there), _) if !has_both => trial.add(there, one, other),
                    (Some(there), Some(back)) => {
                        trial.add(there, one, other);
                        trial.add(back, other, one);
                    }
                    _ => {}
                }
            }
        }
    }
    Ok(plan)
}

/// The copier of the presets in which all devices are alike.
pub fn uniform_copier<'a>(
    inputs: Inputs<'a>,
    device: Device,
    gpu_memory: usize,
) -> Result<Copier<'a>> {
    let (settings, mut copier) = (inputs.settings, Copier::read(inputs, &USE_DMA_EXEC)?);
    if device == Device::Gpu {
        copier.blocks = Some(settings.number(&NUM_SUB_EXEC)?);
        if settings.is_given(&MEM_TYPE) || !settings.is_given(&GPU_MEM_TYPE) {
            copier.gpu_memory = inputs.memory_kind(device, &MEM_TYPE, gpu_memory)?;
        }
        return Ok(copier);
    }
    if settings.is_given(&NUM_SUB_EXEC) {
        copier.threads = settings.number(&NUM_SUB_EXEC)?;
    }
    if settings.is_given(&MEM_TYPE) {
        copier.cpu_memory = inputs.memory_kind(device, &MEM_TYPE, 0)?;
    }
    Ok(copier)
}

/// The sets of sites within which all can reach each other: each rank's GPUs, or all CPUs.
pub fn peer_groups(sites: &[Site]) -> impl Iterator<Item = &[Site]> {
    sites.chunk_by(|one, other| one.device == Device::Node || one.rank == other.rank)
}

/// All devices of the job, if they reach each other.
fn pod(inputs: Inputs) -> Result<Vec<Site>> {
    let sites = inputs.main_sites()?;
    ensure!(
        peer_groups(&sites).count() == 1,
        "a pod of several ranks' GPUs is not implemented in ucx-rs; \
         start one rank, or set NUM_GPU_DEVICES=0 to use host memory"
    );
    Ok(sites)
}

/// Each peer group, taken in steps of `STRIDE` and cut into groups of the `size`.
fn groups(inputs: Inputs, sites: &[Site], size: &Variable) -> Result<Vec<Vec<Site>>> {
    let (stride, mut groups) = (inputs.settings.number(&STRIDE)?, Vec::new());
    let wanted = inputs.settings.optional_number(size)?;
    for peer_group in peer_groups(sites) {
        let (all, each) = (peer_group.len(), wanted.unwrap_or(peer_group.len()));
        ensure!(
            all % each == 0,
            "{} is {each}, which does not divide the {all} devices",
            size.name
        );
        groups.extend(strided(peer_group, stride).chunks(each).map(Vec::from));
    }
    Ok(groups)
}

/// How many sources and destinations each transfer has.
fn parse_mode(text: &str) -> Result<(usize, usize), String> {
    let counts = match text.split_once(':') {
        Some((sources, destinations)) => sources.parse().ok().zip(destinations.parse().ok()),
        None => text
            .parse()
            .ok()
            .and_then(|mode: usize| [(1, 1), (1, 0), (0, 1)].get(mode).copied()),
    };
    let fits = |&(sources, destinations): &(usize, usize)| {
        (1..=MAX_BUFFERS).contains(&sources.max(destinations))
    };
    counts.filter(fits).ok_or(format!(
        "expected 0, 1, 2, or two counts up to {MAX_BUFFERS} as in 2:1"
    ))
}

/// One test within each of the `groups` of the `sites`, without the NICs' ring.
pub fn exchange(
    inputs: Inputs,
    sites: &[Site],
    groups: &[&[Site]],
    copier: Copier,
) -> Result<Plan> {
    let settings = inputs.settings;
    let (sources, destinations) = settings.read_or(&A2A_MODE, A2A_MODE.default, parse_mode)?;
    let includes_self =
        settings.switch_or(&A2A_LOCAL, groups.iter().all(|group| group.len() == 1))?;
    let is_direct = settings.switch(&A2A_DIRECT)?;
    let mut plan = Plan::new(matrix(Shape::Totalled, "All to all", sites));
    let trial = plan.trial([]);
    for (from, to) in (groups.iter().copied())
        .flat_map(pairs_of)
        .filter(|(from, to)| from != to || includes_self)
    {
        if is_direct
            && from.device == Device::Gpu
            && !inputs.machine.host(from.rank).gpus[from.index]
                .reaches
                .contains(&to.index)
        {
            continue;
        }
        let mut transfer = copier.copy(from, to);
        transfer.sources = transfer.sources.repeat(sources);
        transfer.destinations = transfer.destinations.repeat(destinations);
        trial.add(transfer, from, to);
    }
    Ok(plan)
}

pub fn all_to_all(inputs: Inputs) -> Result<Plan> {
    let sites = inputs.main_sites()?;
    all_to_all_within(inputs, &sites, &Vec::from_iter(peer_groups(&sites)))
}

pub fn pod_all_to_all(inputs: Inputs) -> Result<Plan> {
    let sites = pod(inputs)?;
    let groups = groups(inputs, &sites, &GROUP_SIZE)?;
    all_to_all_within(
        inputs,
        &sites,
        &Vec::from_iter(groups.iter().map(Vec::as_slice)),
    )
}

fn all_to_all_within(inputs: Inputs, sites: &[Site], groups: &[&[Site]]) -> Result<Plan> {
    let copier = uniform_copier(inputs, sites[0].device, 2)?;
    let mut plan = exchange(inputs, sites, groups, copier)?;
    let mut tuning = inputs.tuning.clone();
    if sites[0].device == Device::Gpu {
        tuning.gpu.shape.unroll = inputs.settings.positive_or(&GFX_UNROLL, 2, 2)?;
    }
    plan.trials[0].vary("", &tuning);
    nics::add_ring(inputs, sites, copier, &mut plan.trials[0])?;
    Ok(plan)
}

pub fn rings(inputs: Inputs) -> Result<Plan> {
    let sites = inputs.main_sites()?;
    let copier = uniform_copier(inputs, sites[0].device, 0)?;
    let mut plan = Plan::new(matrix(Shape::Totalled, "Rings", &sites));
    let trial = plan.trial([]);
    for ring in groups(inputs, &sites, &RING_SIZE)? {
        ring_of(&ring).for_each(|(from, to)| trial.add(copier.copy(from, to), from, to));
    }
    nics::add_ring(inputs, &sites, copier, trial)?;
    Ok(plan)
}

pub fn one_to_all(inputs: Inputs) -> Result<Plan> {
    let (settings, sites) = (inputs.settings, inputs.main_sites()?);
    let centre = inputs.chosen(&sites, &EXE_INDEX, 0)?;
    let peer_group = peer_groups(&sites)
        .find(|peer_group| peer_group.contains(&centre))
        .unwrap_or(&sites);
    let peers = Vec::from_iter(
        peer_group
            .iter()
            .copied()
            .filter(|&peer| peer != centre || peer_group.len() == 1),
    );
    let mut copier = Copier::read(inputs, &USE_DMA_EXEC)?;
    copier.blocks = copier.blocks.or(Some(4));
    copier.pulls = settings.number::<usize>(&SWEEP_DIR)? == 1;

    let (own, memories, executors) = if centre.device == Device::Gpu {
        ("G", "GFUMPN", "GDBT")
    } else {
        ("C", "CBDKHN", "C")
    };
    let sources = letters(settings, &SWEEP_SRC, own, memories)?;
    let destinations = letters(settings, &SWEEP_DST, own, memories)?;
    let executors = letters(settings, &SWEEP_EXE, own, executors)?;
    let least: usize = settings.number(&SWEEP_MIN)?;
    let most = settings
        .positive_or(&SWEEP_MAX, peers.len().min(MAX_SUBSETS), usize::MAX)?
        .min(peers.len());
    let subsets = Vec::from_iter(
        (least..=most)
            .flat_map(|count| Combinations::new(peers.len(), count))
            .take(MAX_SUBSETS + 1),
    );
    ensure!(
        subsets.len() <= MAX_SUBSETS,
        "the peers have more than {MAX_SUBSETS} sets; narrow SWEEP_MIN and SWEEP_MAX"
    );

    let mut plan = Plan::default();
    let ends = sources.iter().flat_map(|&source| {
        destinations
            .iter()
            .map(move |&destination| (source, destination))
    });
    for ((source, destination), executor) in
        ends.flat_map(|ends| executors.iter().map(move |&executor| (ends, executor)))
    {
        let title = format!(
            "{centre} {} its peers, {source} -> {executor} -> {destination}",
            if copier.pulls { "from" } else { "to" }
        );
        plan.begin(Figure::new(Shape::Matrix, title, "Set"));
        copier.gpu_executor = ExecutorKind::from_letter(executor).unwrap_or(copier.gpu_executor);
        for (number, subset) in (1..).zip(&subsets) {
            let trial = plan.trial([]);
            for peer in subset.iter().map(|&nth| peers[nth]) {
                let (from, to) = if copier.pulls {
                    (peer, centre)
                } else {
                    (centre, peer)
                };
                let memory = |site: Site, letter| {
                    Vec::from_iter(MemoryKind::from_letter(letter).map(|kind| site.memory(kind)))
                };
                let mut transfer = copier.copy(from, to);
                (transfer.sources, transfer.destinations) =
                    (memory(from, source), memory(to, destination));
                if inputs.can_run(&transfer) {
                    trial.add(transfer, number, peer);
                }
            }
        }
    }
    Ok(plan)
}

/// A copier for each number of sub-executors to try on `site`.
fn by_count<'a>(inputs: Inputs<'a>, site: Site) -> Result<impl Iterator<Item = Copier<'a>>> {
    let copier = Copier::read(inputs, &USE_DMA_EXEC)?;
    let (settings, all) = (inputs.settings, site.units(inputs.machine).max(1));
    let usual_most = if site.device == Device::Gpu { 32 } else { all };
    let counts =
        settings.number(&SWEEP_MIN)?..=settings.positive_or(&SWEEP_MAX, usual_most, all)?;
    Ok(counts.map(move |count| {
        let mut copier = copier;
        (copier.threads, copier.blocks, copier.workers, copier.pulls) =
            (count, Some(count), count, false);
        copier
    }))
}

pub fn scaling(inputs: Inputs) -> Result<Plan> {
    let local = inputs.chosen(&inputs.main_sites()?, &LOCAL_IDX, 0)?;
    let sites = inputs.cpus_and_gpus()?;
    let mut plan = Plan::new(Figure::new(
        Shape::Curves,
        format!("{local} to each device"),
        "Sub-executors",
    ));
    for copier in by_count(inputs, local)? {
        for &to in &sites {
            plan.trial(copier.possible(local, to))
                .show(copier.threads, to, Metric::Sum);
        }
    }
    Ok(plan)
}

pub fn schmoo(inputs: Inputs) -> Result<Plan> {
    let sites = inputs.main_sites()?;
    let local = inputs.chosen(&sites, &LOCAL_IDX, 0)?;
    let next = sites
        .iter()
        .position(|&site| site == local)
        .map_or(0, |nth| (nth + 1) % sites.len());
    let remote = inputs.chosen(&sites, &REMOTE_IDX, next)?;
    let mut plan = Plan::new(Figure::new(
        Shape::Curves,
        format!("{local}, with {remote} as the remote"),
        "Sub-executors",
    ));
    for copier in by_count(inputs, local)? {
        for (place, other) in [("Local", local), ("Remote", remote)] {
            for (action, reads, writes) in [
                ("read", Some(other), None),
                ("write", None, Some(other)),
                ("copy", Some(local), Some(other)),
            ] {
                let mut transfer = copier.copy(local, other);
                [transfer.sources, transfer.destinations] = [reads, writes]
                    .map(|site| Vec::from_iter(site.map(|site| copier.memory(site))));
                let trial = plan.trial(inputs.can_run(&transfer).then_some(transfer));
                trial.show(copier.threads, format!("{place} {action}"), Metric::Sum);
            }
        }
    }
    Ok(plan)
}
