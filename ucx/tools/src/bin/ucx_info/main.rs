//! `ucx_info`: the library's version, build, devices and settings.

mod devices;
mod doctor;
mod memcpy;
mod modules;
mod system;
mod version;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgGroup, Parser};
use ucx_ucs::config::{self, Config, flags};

/// Shows the library's version, build, devices and settings.
#[derive(Parser)]
#[command(
    name = "ucx_info",
    arg_required_else_help = true,
    args_override_self = true
)]
#[command(group(ArgGroup::new("topic").required(true).multiple(true)))]
struct Options {
    /// Show the version
    #[arg(short = 'v', group = "topic")]
    version: bool,
    /// Show how the library was built
    #[arg(short = 'b', group = "topic")]
    build: bool,
    /// Show the transports and their devices
    #[arg(short = 'd', group = "topic")]
    devices: bool,
    /// With -d, show only this transport
    #[arg(short = 't', value_name = "NAME", requires = "devices")]
    transport: Option<String>,
    /// Show the CPU and its clock
    #[arg(short = 's', group = "topic")]
    system: bool,
    /// Measure memory copies
    #[arg(short = 'M', group = "topic")]
    memcpy: bool,
    /// Show the settings in force
    #[arg(short = 'c', group = "topic")]
    config: bool,
    /// Show the settings with their help, as a ucx.conf
    #[arg(short = 'f', group = "topic")]
    documented: bool,
    /// Show the settings, with those at their default as comments
    #[arg(short = 'C', group = "topic")]
    comment_defaults: bool,
    /// Show only the settings whose name contains this
    #[arg(short = 'F', value_name = "TEXT", group = "topic")]
    filter: Option<String>,
    /// Show the settings, hidden ones too (there are none)
    #[arg(short = 'a', group = "topic")]
    hidden: bool,
    /// Try every transport and module, and say what works, why not, and what to change
    #[arg(long, group = "topic")]
    doctor: bool,
    /// With --doctor, report as JSON
    #[arg(long, requires = "doctor")]
    json: bool,
    /// Be a process of one of the doctor's trials
    #[arg(long, group = "topic", hide = true)]
    doctor_role: Option<doctor::trial::Role>,
}

const MISSING: &[(&str, &str)] = &[
    ("-y", "sizes of internal types"),
    ("-p", "context information"),
    ("-w", "worker information"),
    ("-e", "endpoint information"),
    ("-m", "memory mapping information"),
    ("-u", "context features"),
    ("-n", "estimated endpoints"),
    ("-N", "estimated endpoints per node"),
    ("-D", "device types"),
    ("-P", "peer placement"),
    ("-A", "client/server address"),
    ("-6", "IPv6 client/server address"),
    ("-T", "system topology"),
];

fn main() -> ExitCode {
    let options: Options = ucx_tools::parse_arguments(MISSING);
    ucx_ucs::log::init();
    if let Some(role) = options.doctor_role {
        return ucx_tools::finish("the trial", doctor::trial::play(role));
    }
    ucx_tools::finish("ucx_info", show(&options, &mut io::stdout().lock()))
}

fn show(options: &Options, out: &mut dyn Write) -> Result<()> {
    // These four must work whatever the settings are.
    if options.version {
        version::print_version(out)?;
    }
    if options.build {
        version::print_defines(out)?;
    }
    if options.system {
        system::print(out)?;
    }
    if options.memcpy {
        memcpy::print(out)?;
    }
    if options.devices {
        let config = Config::read(None, None)?;
        devices::print(out, &config, options.transport.as_deref())?;
        if options.transport.is_none() {
            modules::print(out, &config)?;
        }
    }
    if options.config
        || options.documented
        || options.comment_defaults
        || options.hidden
        || options.filter.is_some()
    {
        print_settings(options, out)?;
    }
    if options.doctor {
        doctor::print(out, options.json)?;
    }
    Ok(())
}

fn print_settings(options: &Options, out: &mut dyn Write) -> Result<()> {
    let config = Config::read(None, None)?;
    let mut flags = flags::CONFIG;
    if options.documented {
        flags |= flags::HEADER | flags::DOC;
        for path in config::search_path() {
            writeln!(out, "# Read from {path:?}")?;
        }
    }
    if options.comment_defaults {
        flags |= flags::COMMENT_DEFAULT;
    }
    let filter = options.filter.as_deref().unwrap_or_default();
    Ok(config.print_matching(out, "ucx-rs settings", flags, filter)?)
}
