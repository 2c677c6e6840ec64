//! `-d`: the transports and their devices.

use std::io::Write;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use ucx_ucs::config::{Config, closest};
use ucx_uct::{Resource, ResourceKind};

pub fn find(config: &Config, only: Option<&str>) -> Result<Vec<Resource>> {
    // People run this to learn what these settings can name, so they do not narrow it.
    let Config {
        tls,
        net_devices,
        shm_devices,
        self_devices,
        ..
    } = Config::default();
    let mut resources = ucx_uct::resources(&Config {
        tls,
        net_devices,
        shm_devices,
        self_devices,
        ..config.clone()
    });
    resources.extend(crate::gpus::resources(config));

    if let Some(wanted) = only {
        let mut present: Vec<_> = resources.iter().map(|r| r.transport).collect();
        present.dedup();
        if !present.contains(&wanted) {
            match closest(wanted, present.iter().copied()) {
                Some(meant) => bail!("no transport is named {wanted:?}; did you mean {meant}?"),
                None => bail!(
                    "{wanted:?} has no device here; these do: {}",
                    present.join(", ")
                ),
            }
        }
        resources.retain(|resource| resource.transport == wanted);
    }
    Ok(resources)
}

fn reach(resource: &Resource) -> &'static str {
    match resource.kind {
        ResourceKind::Loopback => "loopback",
        ResourceKind::IntraNode => "intra-node",
        ResourceKind::Network => "network",
    }
}

pub fn to_json(resources: &[Resource]) -> Value {
    let describe = |resource: &Resource| {
        let details = resource
            .details
            .iter()
            .map(|(name, value)| (*name, value.as_str()));
        json!({
            "transport": resource.transport,
            "device": resource.device,
            "type": reach(resource),
            "capabilities": crate::report::labelled(details),
        })
    };
    resources.iter().map(describe).collect()
}

pub fn print(out: &mut dyn Write, resources: &[Resource]) -> Result<()> {
    for group in resources.chunk_by(|a, b| a.transport == b.transport) {
        let transport = group[0].transport;
        writeln!(
            out,
            "#\n# Memory domain: {transport}\n#     Component: {transport}"
        )?;
        for resource in group {
            writeln!(out, "#\n#      Transport: {transport}")?;
            writeln!(out, "#         Device: {}", resource.device)?;
            writeln!(out, "#           Type: {}", reach(resource))?;
            if !resource.details.is_empty() {
                writeln!(out, "#\n#      capabilities:")?;
            }
            for (name, value) in &resource.details {
                writeln!(out, "# {name:>20}: {value}")?;
            }
        }
        writeln!(out, "#")?;
    }
    Ok(())
}
