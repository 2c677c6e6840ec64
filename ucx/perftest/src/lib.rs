//! `ucx_perftest`: latency and bandwidth between two processes, or within one.

mod control;
mod library;
mod local;
mod measure;
mod options;
mod pattern;
mod traffic;
mod ucp;
mod uct;

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use ucx_ucs::config::Config;

use control::Control;
use measure::Report;
use options::{Job, Options, Plan, Schedule};

/// Runs the command with the `words` of its line. There must be no other thread yet.
pub fn main(words: &[OsString]) -> ExitCode {
    let options: Options = ucx_command::parse(words, options::MISSING);
    if options.format.quiet {
        local::silence_log();
        return ExitCode::from(u8::from(run(&options).is_err()));
    }
    ucx_command::finish("ucx_perftest", run(&options))
}

fn run(options: &Options) -> Result<()> {
    // A server would otherwise find a bad setting only once a client has come.
    Config::read(None, None)?;
    pin(&options.cpus)?;
    if options.server.is_none() && !options.loopback && !options.local {
        return run_server(options);
    }
    let schedule = Schedule::new(options)?;
    match &options.server {
        Some(server) => {
            let control = Control::connect(server, options.port, options.ipv6)?;
            run_client(options, &schedule, Some(&control))
        }
        None if options.loopback => run_client(options, &schedule, None),
        None => run_both(options, &schedule),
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

fn run_both(options: &Options, schedule: &Schedule) -> Result<()> {
    // A lone CPU stays with both.
    let (first, second) = options.cpus.split_at(options.cpus.len().div_ceil(2));
    local::run(
        |socket| pin(second).and_then(|()| serve(&Control::handshake(socket)?, |_| Ok(()))),
        |socket| {
            pin(first)
                .and_then(|()| run_client(options, schedule, Some(&Control::handshake(socket)?)))
        },
    )
}

/// Without a connection, this process is the server too.
fn run_client(options: &Options, schedule: &Schedule, control: Option<&Control>) -> Result<()> {
    let mut format = options.format.clone();
    format.final_only |= options.sweep.is_some();
    let mut report = Report::new(format);
    // Between two commands, the server describes the test.
    if let ([Job { plan: Ok(plan), .. }], None) = (&schedule.jobs[..], &options.server) {
        report.print_plan(plan, false)?;
    }
    report.print_columns(schedule)?;

    let is_misplaced = |plan: &Plan| !plan.test().is_uct && plan.names_transport();
    if schedule.plans().any(is_misplaced) && !options.format.quiet {
        let warning = "a UCP test ignores -x and -d; use UCX_TLS and UCX_NET_DEVICES";
        writeln!(io::stderr(), "{warning}")?;
    }
    let mut run = 0;
    for Job { names, plan } in &schedule.jobs {
        let obstacle = match plan {
            Ok(plan) if !names.is_empty() => traffic::ask(plan, control)?,
            _ => None,
        };
        match obstacle.as_ref().map_or(plan.as_ref(), Err) {
            Ok(plan) => {
                report.begin(names)?;
                let measured =
                    traffic::measure(plan, control, &report).map_err(|error| match &names[..] {
                        [] => error,
                        _ => error.context(names.join("/")),
                    })?;
                report.print_final(plan, &measured)?;
                run += 1;
            }
            Err(_) if options.format.quiet => {}
            Err(reason) => writeln!(io::stderr(), "skipping {}: {reason}", names.join("/"))?,
        }
    }
    // An empty frame stands for the end.
    control.map_or(Ok(()), |control| control.send(0, &[]))?;
    let all = schedule.jobs.len();
    ensure!(run == all, "{} of {all} tests were skipped", all - run);
    Ok(())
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
    let (control, client) = Control::accept(listener)?;
    writeln!(io::stdout(), "Accepted connection from {client}")?;
    let report = Report::new(options.format.clone());
    serve(&control, |plan| report.print_plan(plan, true))
}

fn serve(control: &Control, announce: impl Fn(&Plan) -> io::Result<()>) -> Result<()> {
    let mut request = control.receive(true)?;
    while !request.is_empty() {
        let text = String::from_utf8_lossy(&request);
        let question = text.strip_prefix(traffic::QUESTION);
        let plan = Plan::decode(question.unwrap_or(&text))
            .map_err(anyhow::Error::from)
            .and_then(|plan| {
                plan.check()
                    .map(|()| plan)
                    .map_err(|reason| anyhow!(reason))
            })
            .context("the client asks for a test that this server does not know")
            .inspect_err(|error| control.report_failure(error))?;
        if question.is_some() {
            traffic::answer(&plan, control)?;
        } else {
            announce(&plan)?;
            traffic::serve(&plan, control)?;
        }
        request = control.receive(false)?;
    }
    Ok(())
}
