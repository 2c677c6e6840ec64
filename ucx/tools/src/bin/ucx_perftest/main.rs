//! `ucx_perftest`: latency and bandwidth between two processes, or within one.

mod buffer;
mod control;
mod meter;
mod options;
mod report;
mod traffic;
mod ucp;

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::process::ExitCode;

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use ucx_ucs::config::Config;

use control::Control;
use meter::Meter;
use options::{Options, Plan};
use report::Report;
use traffic::Role;

fn main() -> ExitCode {
    let options = ucx_tools::parse_arguments(options::MISSING);
    ucx_ucs::log::init();
    ucx_tools::finish("ucx_perftest", run(&options))
}

fn run(options: &Options) -> Result<()> {
    // A server would otherwise find a bad setting only once a client has come.
    Config::read(None, None)?;
    pin(&options.cpus)?;
    match &options.server {
        Some(server) => run_client(options, server),
        None if options.loopback => run_loopback(options),
        None => run_server(options),
    }
}

fn pin(cpus: &[u16]) -> Result<()> {
    if cpus.is_empty() {
        return Ok(());
    }
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu.into()));
    // The kernel is content if one CPU of the set exists.
    let granted = sched_setaffinity(None, &set).and_then(|()| sched_getaffinity(None));
    let granted = granted.unwrap_or_default();
    match cpus.iter().find(|&&cpu| !granted.is_set(cpu.into())) {
        Some(cpu) => anyhow::bail!("-c: CPU {cpu} is not available to this process"),
        None => Ok(()),
    }
}

fn run_loopback(options: &Options) -> Result<()> {
    let (plan, report) = (&options.plan, Report::new(options.format));
    report.print_plan(plan, false)?;
    report.print_columns(plan)?;
    let mut meter = Meter::new(plan, 1, report);
    traffic::run(plan, Role::Loopback, None, Some(&mut meter))?;
    Ok(meter.print_result()?)
}

fn run_client(options: &Options, server: &str) -> Result<()> {
    let (plan, report) = (&options.plan, Report::new(options.format));
    let mut control = Control::connect(server, options.port, options.ipv6)?;
    control.send(plan.encode().as_bytes())?;
    report.print_columns(plan)?;
    let mut meter = Meter::new(plan, if plan.is_ping_pong() { 2 } else { 1 }, report);
    traffic::run(plan, Role::Client, Some(&mut control), Some(&mut meter))
        .inspect_err(|error| control.report_failure(error))?;
    Ok(meter.print_result()?)
}

fn run_server(options: &Options) -> Result<()> {
    let everywhere = if options.ipv6 {
        IpAddr::from(Ipv6Addr::UNSPECIFIED)
    } else {
        IpAddr::from(Ipv4Addr::UNSPECIFIED)
    };
    let address = SocketAddr::new(options.bind.unwrap_or(everywhere), options.port);
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    if options.port == 0 {
        writeln!(
            io::stdout(),
            "Listening on port {}",
            listener.local_addr()?.port()
        )?;
    }
    writeln!(io::stdout(), "Waiting for connection...")?;
    let (mut control, client) = Control::accept(listener)?;
    writeln!(io::stdout(), "Accepted connection from {client}")?;
    serve(&mut control, Report::new(options.format))
        .inspect_err(|error| control.report_failure(error))
}

fn serve(control: &mut Control, report: Report) -> Result<()> {
    let plan = Plan::decode(&String::from_utf8_lossy(&control.receive_promptly()?))
        .context("the client asks for a test that this server does not know")?;
    report.print_plan(&plan, true)?;
    traffic::run(&plan, Role::Server, Some(control), None)
}
