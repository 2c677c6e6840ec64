//! The end of `-d`: each hardware module, and why it is off.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};
use ucx_ucs::config::Config;
use ucx_uct::module;

pub fn print(out: &mut dyn Write, config: &Config) -> Result<()> {
    for known in module::ALL {
        let state = match (known.check(config), known.path()) {
            (Err(off), _) => format!("off: {off}"),
            (Ok(()), Some(path)) => format!("on: {}", path.display()),
            (Ok(()), None) => "on".to_owned(),
        };
        writeln!(out, "# Module {} is {state}", known.name)?;
    }
    for (interface, ip) in ucx_uct::rdmacm_addresses(config) {
        writeln!(out, "# rdmacm can listen at {ip} on {interface}")?;
    }
    Ok(writeln!(out, "#")?)
}

pub fn to_json(config: &Config) -> Value {
    let modules = module::ALL.iter().map(|known| {
        let reason = known.check(config).err().map(|off| off.to_string());
        let path = known.path().map(|path| path.display().to_string());
        json!({ "name": known.name, "on": reason.is_none(), "path": path, "reason": reason })
    });
    modules.collect()
}
