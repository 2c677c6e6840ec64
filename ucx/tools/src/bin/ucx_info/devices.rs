//! `-d`: the transports and their devices.

use std::io::Write;

use anyhow::{Result, bail};
use ucx_ucs::config::{Config, closest};
use ucx_uct::ResourceKind;

pub fn print(out: &mut dyn Write, config: &Config, only: Option<&str>) -> Result<()> {
    // People run this to learn what these two settings can name, so they do not narrow it.
    let Config {
        tls, net_devices, ..
    } = Config::default();
    let mut resources = ucx_uct::resources(&Config {
        tls,
        net_devices,
        ..config.clone()
    });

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

    for group in resources.chunk_by(|a, b| a.transport == b.transport) {
        let transport = group[0].transport;
        writeln!(
            out,
            "#\n# Memory domain: {transport}\n#     Component: {transport}"
        )?;
        for resource in group {
            let kind = match resource.kind {
                ResourceKind::Loopback => "loopback",
                ResourceKind::IntraNode => "intra-node",
                ResourceKind::Network => "network",
            };
            writeln!(out, "#\n#      Transport: {transport}")?;
            writeln!(out, "#         Device: {}", resource.device)?;
            writeln!(out, "#           Type: {kind}")?;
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
