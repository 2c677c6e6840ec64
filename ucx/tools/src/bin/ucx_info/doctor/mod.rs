//! `--doctor`: tries everything, and says what works, what does not, why, and what to change.

mod finding;
mod gpus;
mod host;
mod rdma;
mod transports;
pub mod trial;

use std::io::Write;

use anyhow::{Result, ensure};
use ucx_ucs::config::Config;

use self::finding::{Finding, Verdict};

/// Each looks at one part of the machine. The report has their findings in this order.
const EXAMINERS: &[fn(&Config) -> Vec<Finding>] = &[
    transports::own_worker,
    transports::shared_memory,
    transports::tcp,
    rdma::ports,
    rdma::manager,
    gpus::modules,
    host::limits,
];

/// Prints the report. It is an error if no job could run with the settings in force.
pub fn print(out: &mut dyn Write, as_json: bool) -> Result<()> {
    let (config, findings) = match Config::read_with_warnings() {
        Ok((config, warnings)) => {
            let findings = host::settings(&config, warnings);
            (Some(config), findings)
        }
        Err(error) => (None, vec![host::bad_settings(&error)]),
    };
    let examined = config
        .iter()
        .flat_map(|config| EXAMINERS.iter().flat_map(|examine| examine(config)));
    let findings: Vec<_> = findings.into_iter().chain(examined).collect();
    let is_usable = findings
        .iter()
        .any(|finding| finding.reaches_peers && finding.verdict == Verdict::Works);
    if as_json {
        writeln!(out, "{:#}", finding::to_json(&findings, is_usable))?;
    } else {
        finding::print(out, &findings)?;
    }
    ensure!(is_usable, "no transport reaches another process");
    Ok(())
}
