//! The GPUs' share of `-d`.

use ucx_ucs::config::Config;
use ucx_uct::module::{CUDA, Known, ROCM};
use ucx_uct::{Resource, ResourceKind};

/// The two transports of each module that is on, which serve all its devices.
pub fn resources(config: &Config) -> Vec<Resource> {
    let of_module = |known: &Known| {
        let devices = known.gpu(config).ok()?.devices();
        let numbered = devices.iter().enumerate();
        let details = Vec::from_iter(numbered.map(|(number, it)| format!("{number}: {it}")));
        let reaches = [ResourceKind::Loopback, ResourceKind::IntraNode];
        let describe = |(&transport, kind)| Resource {
            transport,
            device: known.name.to_owned(),
            kind,
            details: details.iter().map(|it| ("gpu", it.clone())).collect(),
        };
        Some(Vec::from_iter(
            known.transports.iter().zip(reaches).map(describe),
        ))
    };
    [&CUDA, &ROCM]
        .into_iter()
        .filter_map(of_module)
        .flatten()
        .collect()
}
