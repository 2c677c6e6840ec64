//! One side's part in a test: its threads, and the stages that each goes through.

mod exchange;
mod in_flight;
mod one_sided;
mod support;
mod transport;
mod waiter;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::thread;

use anyhow::{Context as _, Result, ensure};

use self::exchange::Exchange;
use self::waiter::Waiter;
use crate::control::Control;
use crate::measure::{Measured, Meter, Report};
use crate::options::{Operation, Plan, Shape};
use crate::ucp::{Context, Endpoint, Remote, Worker, select_gpus};

/// Comes before a plan that the client only asks about.
pub const QUESTION: &str = "? ";

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// Sends first, and measures.
    Client,
    Server,
    /// Both at once.
    Loopback,
}

/// What the threads of one side share.
struct Side<'a> {
    plan: &'a Plan,
    role: Role,
    control: Option<&'a Control>,
    /// How many threads have warmed up.
    ready: AtomicUsize,
    /// The first failure, which ends the other threads too.
    failure: OnceLock<anyhow::Error>,
}

/// Why this host or the server cannot run a test, if so.
pub fn ask(plan: &Plan, control: Option<&Control>) -> Result<Option<String>> {
    let Some(server) = control else {
        return support::obstacle(plan, Role::Loopback, None);
    };
    server.send(0, format!("{QUESTION}{}", plan.encode()).as_bytes())?;
    support::obstacle(plan, Role::Client, control)
}

/// The server's part in [`ask`].
pub fn answer(plan: &Plan, control: &Control) -> Result<()> {
    support::obstacle(plan, Role::Server, Some(control)).map(drop)
}

/// Runs a test as the client, or with no connection as both sides.
pub fn measure(plan: &Plan, control: Option<&Control>, report: &Report) -> Result<Measured> {
    let (role, messages) = match (control, plan.test().shape) {
        (None, _) => (Role::Loopback, 1),
        (_, Shape::PingPong) => (Role::Client, 2),
        _ => (Role::Client, 1),
    };
    control.map_or(Ok(()), |control| control.send(0, plan.encode().as_bytes()))?;
    if let (true, Some(name)) = (plan.test().is_uct, &plan.transport) {
        let mut meter = Meter::new(report, 0, plan.message_size(), messages);
        transport::run(plan, role, control, Some(&mut meter))?;
        let mut measured = meter.measured();
        measured.transports = vec![format!("{name}/{}", plan.device)];
        return Ok(measured);
    }
    let all = Mutex::new(Vec::new());
    run_threads(plan, role, control, |side, context, thread| {
        let mut meter = Meter::new(report, thread, plan.message_size(), messages);
        let transports = side.run(context, thread, Some(&mut meter))?;
        let mut measured = meter.measured();
        measured.transports = transports;
        all.lock().unwrap().push(measured);
        Ok(())
    })?;
    let all = all.into_inner().unwrap();
    all.into_iter()
        .reduce(Measured::merge)
        .context("no thread ran")
}

pub fn serve(plan: &Plan, control: &Control) -> Result<()> {
    if plan.test().is_uct {
        return transport::run(plan, Role::Server, Some(control), None);
    }
    run_threads(
        plan,
        Role::Server,
        Some(control),
        |side, context, thread| side.run(context, thread, None).map(drop),
    )
}

fn run_threads(
    plan: &Plan,
    role: Role,
    control: Option<&Control>,
    body: impl Fn(&Side<'_>, &Context, u8) -> Result<()> + Sync,
) -> Result<()> {
    let side = Side {
        plan,
        role,
        control,
        ready: AtomicUsize::new(0),
        failure: OnceLock::new(),
    };
    match Context::new(plan) {
        Err(error) => side.fail(error),
        Ok(context) => {
            let run =
                |thread| body(&side, &context, thread).unwrap_or_else(|error| side.fail(error));
            thread::scope(|scope| {
                for thread in 1..plan.threads {
                    if let Err(error) =
                        thread::Builder::new().spawn_scoped(scope, move || run(thread as u8))
                    {
                        return side
                            .fail(anyhow::Error::new(error).context("cannot start a thread"));
                    }
                }
                run(0);
            });
        }
    }
    side.failure.into_inner().map_or(Ok(()), Err)
}

impl Side<'_> {
    fn fail(&self, error: anyhow::Error) {
        if let (Ok(()), Some(error), Some(control)) =
            (self.failure.set(error), self.failure.get(), self.control)
        {
            control.report_failure(error);
        }
    }

    /// Takes one thread from start to end, and returns the transports that it used.
    fn run(
        &self,
        context: &Context,
        thread: u8,
        meter: Option<&mut Meter<'_>>,
    ) -> Result<Vec<String>> {
        select_gpus(self.plan, self.role == Role::Server)?;
        let worker = Worker::new(context, self.plan)?;
        // Otherwise the peer would see the worker go before it is told why.
        self.run_on(&worker, thread, meter).map_err(|error| {
            self.fail(error);
            anyhow::anyhow!("reported already")
        })
    }

    fn run_on(
        &self,
        worker: &Worker<'_>,
        thread: u8,
        meter: Option<&mut Meter<'_>>,
    ) -> Result<Vec<String>> {
        let waiter = Waiter::new(self, worker, thread);
        worker.outgoing.fill(0);
        if let (Some(target), Operation::Get) = (&worker.target, self.plan.test().operation) {
            target.fill();
        }
        let endpoint = Endpoint::new(
            worker,
            &waiter.swap(worker.address()?)?,
            self.plan.handles_errors,
        )?;
        let remote = match &worker.target {
            Some(target) => Some(Remote::new(&endpoint, &waiter.swap(target.describe()?)?)?),
            None => None,
        };
        self.run_stages(
            Exchange::new(&waiter, &endpoint, remote.as_ref()),
            &waiter,
            meter,
            remote.as_ref(),
        )?;
        let transports = endpoint.transports()?;
        drop(remote);
        waiter
            .complete(endpoint.close())
            .context("cannot close the endpoint")?;
        waiter.barrier()?;
        Ok(transports)
    }

    fn run_stages(
        &self,
        mut exchange: Exchange<'_>,
        waiter: &Waiter<'_>,
        meter: Option<&mut Meter<'_>>,
        remote: Option<&Remote<'_, '_>>,
    ) -> Result<()> {
        let plan = self.plan;
        exchange.prepare(plan.validate)?;
        exchange.run(plan.warm_up(), || Ok(()))?;
        waiter.serve_until_barrier()?;
        ensure!(
            !plan.has_passive_server()
                || self.role != Role::Client
                || remote.is_some_and(Remote::is_direct),
            "-o needs shared memory; over this transport the server has to carry out each operation"
        );

        self.ready.fetch_add(1, Relaxed);
        waiter.spin_until(|| Ok(self.ready.load(Relaxed) == usize::from(plan.threads)))?;
        exchange.prepare(plan.validate)?;
        if let Some(meter) = meter {
            meter.start();
            exchange.run(plan.iterations(), || Ok(meter.lap()?))?;
            meter.stop();
        } else {
            exchange.run(plan.iterations(), || Ok(()))?;
        }
        match self.role == Role::Server && plan.has_passive_server() {
            true => waiter.sleep_until_barrier()?,
            false => waiter.serve_until_barrier()?,
        }

        // One checked iteration shows that the test moves data, and costs the measurement nothing.
        exchange.prepare(true)?;
        exchange.run(1, || Ok(()))?;
        waiter.serve_until_barrier()
    }
}
