//! The presets. Most only make a [`Plan`], which is checked as a whole before any of it runs.

mod empty;
mod healthcheck;
mod nics;
mod patterns;
mod plan;
mod sites;
mod smoketest;
mod sweep;
#[cfg(test)]
mod tests;
mod tuning;

use anyhow::{Context, Error, Result};

use crate::bench::Bench;
use crate::job::Tuning;
use crate::machine::Machine;
use crate::settings::Settings;
use crate::settings::catalog::SHOW_DETAILS;
use crate::task::DEFAULT_BYTES;
use crate::transfer::Device;
use plan::Plan;
pub use sweep::choose_dump;

/// What a preset plans from.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    settings: &'a Settings,
    machine: &'a Machine,
    tuning: &'a Tuning,
    bytes: usize,
}

impl<'a> Inputs<'a> {
    fn of(bench: &'a Bench, bytes: usize) -> Self {
        Self {
            settings: bench.settings,
            machine: bench.machine(),
            tuning: &bench.tuning,
            bytes,
        }
    }
}

type Planner = fn(Inputs) -> Result<Plan>;

enum Method {
    Planned(Planner),
    /// It gets the size, if that is given.
    Own(fn(&mut Bench, Option<usize>) -> Result<()>),
}
use Method::{Own, Planned};

pub struct Preset {
    pub name: &'static str,
    pub summary: &'static str,
    /// What every rank must have.
    needs: Device,
    method: Method,
}

const fn preset(
    name: &'static str,
    needs: Device,
    method: Method,
    summary: &'static str,
) -> Preset {
    Preset {
        name,
        summary,
        needs,
        method,
    }
}

#[rustfmt::skip]
pub static ALL: &[Preset] = &[
    preset("p2p", Device::Node, Planned(patterns::pairs), "Each pair of devices in turn, one way and both ways"),
    preset("a2a", Device::Node, Planned(patterns::all_to_all), "Every device to every other at once"),
    preset("rings", Device::Node, Planned(patterns::rings), "Every device to the next at once"),
    preset("podp2p", Device::Node, Planned(patterns::pod_pairs), "p2p within a pod, with pairs of ranks in turn or at once"),
    preset("poda2a", Device::Node, Planned(patterns::pod_all_to_all), "a2a within each group of a pod's devices"),
    preset("one2all", Device::Node, Planned(patterns::one_to_all), "One device to each set of its peers"),
    preset("scaling", Device::Node, Planned(patterns::scaling), "One device to each device, by sub-executors"),
    preset("schmoo", Device::Node, Planned(patterns::schmoo), "Local and remote reads, writes and copies, by sub-executors"),
    preset("sweep", Device::Node, Own(sweep::in_order), "Every combination of transfers, in order"),
    preset("rsweep", Device::Node, Own(sweep::at_random), "Random combinations of transfers"),
    preset("smoketest", Device::Node, Own(smoketest::run), "Whether each executor moves the right data"),
    preset("healthcheck", Device::Node, Own(healthcheck::run), "Whether each link reaches a limit"),
    preset("memcpy", Device::Node, Own(tuning::memcpy), "The CPU executor's copy beside the C library's"),
    preset("nicrings", Device::Nic, Planned(nics::rings), "Every NIC to the same NIC of the next rank at once"),
    preset("nica2a", Device::Nic, Planned(nics::all_to_all), "Every NIC to every other at once"),
    preset("nicp2p", Device::Nic, Planned(nics::pairs), "Each pair of NICs"),
    preset("a2a_n", Device::Nic, Planned(nics::nearest_all_to_all), "a2a through the nearest NICs"),
    preset("a2asweep", Device::Gpu, Planned(tuning::all_to_all), "The slowest transfer of a2a, by the kernel's settings"),
    preset("gfxsweep", Device::Gpu, Planned(tuning::kernel), "One transfer, by the kernel's settings"),
    preset("tdmsweep", Device::Gpu, Planned(tuning::mover), "One transfer, by the tensor mover's settings"),
    preset("bmasweep", Device::Gpu, Planned(tuning::batches), "DMA beside batched DMA, from one GPU to the others"),
    preset("hbm", Device::Gpu, Own(tuning::local_reads), "Each GPU's reads of its own memory, by the kernel's settings"),
    preset("empty", Device::Gpu, Own(empty::run), "The time to launch a kernel that does nothing"),
];

/// TransferBench's presets that are not implemented.
pub const ABSENT: &[&str] = &["wallclock"];

pub fn run(preset: &Preset, bytes: Option<usize>, bench: &mut Bench) -> Result<()> {
    for rank in 0..bench.machine().ranks() {
        let present = bench
            .machine()
            .require(rank, preset.needs, 0)
            .map_err(Error::msg);
        present.with_context(|| format!("cannot run {}", preset.name))?;
    }
    bench.shows_tests = bench.settings.switch(&SHOW_DETAILS)?;
    match preset.method {
        Planned(planner) => plan::carry_out(planner, bytes.unwrap_or(DEFAULT_BYTES), bench),
        Own(run) => run(bench, bytes),
    }
}
