//! The ranks of a job. Rank 0 reads the command line and coordinates; the others do as it asks.
//! Only requests and results pass through it, never the transfers' data.

mod launch;
mod pmi;
mod pmix;
mod wire;

use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, bail, ensure};

use crate::machine::{Host, Machine};
use crate::output::log;
use crate::rank::{Rank, Reply, Request};
pub use launch::Launch;
use wire::{Answer, ControlMsg, Hello, MessageReader, MessageWriter};

const RETRY: Duration = Duration::from_millis(20);
const REMINDER_DELAY: Duration = Duration::from_secs(10);
const HELLO_TIMEOUT: Duration = Duration::from_secs(20);

/// Rank 0's view of the job. Dropping it ends the other ranks.
pub struct Coordinator {
    local: Rank,
    other_ranks: Vec<(usize, MessageWriter)>,
    answers: Receiver<Answer>,
    pub machine: Machine,
    /// [`Machine::share_of_cores`], for each rank.
    pub shares_of_cores: Vec<(usize, usize)>,
    /// What the others are told at the end, if the job has failed.
    pub failure: Option<String>,
}

impl Coordinator {
    /// Waits for the other ranks.
    pub fn gather(local: Rank, launch: &Launch) -> Result<Self> {
        let (sender, answers) = channel();
        let machine = Machine(vec![local.host.clone()]);
        let mut coordinator = Self {
            local,
            other_ranks: Vec::new(),
            answers,
            machine,
            shares_of_cores: Vec::new(),
            failure: None,
        };
        if launch.ranks > 1 {
            let joined = coordinator.accept_all(&launch.listen()?, launch, &sender);
            joined.inspect_err(|error| coordinator.failure = Some(format!("{error:#}")))?;
        }
        coordinator.shares_of_cores = (0..launch.ranks)
            .map(|rank| coordinator.machine.share_of_cores(rank))
            .collect();
        Ok(coordinator)
    }

    fn accept_all(
        &mut self,
        listener: &TcpListener,
        launch: &Launch,
        sender: &Sender<Answer>,
    ) -> Result<()> {
        let mut hosts: Vec<Option<Host>> = vec![None; launch.ranks];
        hosts[0] = Some(self.local.host.clone());
        let deadline = Instant::now() + launch.timeout;
        let mut reminder = Some(Instant::now() + REMINDER_DELAY);
        listener.set_nonblocking(true)?;
        while let Some(missing) = hosts.iter().position(Option::is_none) {
            self.local.halt.check()?;
            let (stream, address) = match listener.accept() {
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::WouldBlock | ErrorKind::ConnectionAborted
                    ) =>
                {
                    let seconds = launch.timeout.as_secs();
                    ensure!(
                        Instant::now() < deadline,
                        "rank {missing} has not joined in {seconds} s (TB_JOIN_SECONDS)"
                    );
                    // A shell that `srun` has started looks like one of several ranks.
                    if reminder.take_if(|due| Instant::now() > *due).is_some() {
                        log(&format!(
                            "Waiting for rank {missing} of {}. To run alone, set TB_NUM_RANKS=1.",
                            launch.ranks
                        ));
                    }
                    thread::sleep(RETRY);
                    continue;
                }
                accepted => accepted.context("cannot accept a rank")?,
            };
            match handshake(stream, launch, &hosts) {
                Ok((hello, writer, reader)) => {
                    self.listen_to(
                        format!("rank {} ({})", hello.rank, hello.host.name),
                        reader,
                        sender.clone(),
                    )?;
                    self.other_ranks.push((hello.rank, writer));
                    hosts[hello.rank] = Some(hello.host);
                }
                Err(error) => log(&format!("[WARN] rejected {address}: {error:#}")),
            }
        }
        self.machine = Machine(hosts.into_iter().flatten().collect());
        Ok(())
    }

    /// A thread of its own hears of a rank's failure even while this rank's subtasks wait for it.
    fn listen_to(
        &self,
        who: String,
        mut reader: MessageReader,
        sender: Sender<Answer>,
    ) -> Result<()> {
        let halt = self.local.halt.clone();
        let listen = move || {
            loop {
                let answer = match reader.receive::<Answer>() {
                    Ok(answer) => answer.map_err(|cause| format!("{who}: {cause}")),
                    Err(error) => Err(format!("{who} has died: {error:#}")),
                };
                let answer = answer.inspect_err(|reason| halt.raise(reason.clone()));
                let has_failed = answer.is_err();
                if sender.send(answer).is_err() || has_failed {
                    return;
                }
            }
        };
        thread::Builder::new()
            .spawn(listen)
            .map(drop)
            .context("cannot start a thread")
    }

    /// Has every rank carry out its request at the same time, and merges their replies.
    pub fn ask_each(&mut self, mut request_for: impl FnMut(usize) -> Request) -> Result<Reply> {
        self.local.halt.check()?;
        for (rank, writer) in &mut self.other_ranks {
            let sent = writer.send(&ControlMsg::Do(request_for(*rank).into()));
            sent.with_context(|| format!("rank {rank} has died"))?;
        }
        let mut all = self.local.handle(request_for(0))?;
        for _ in &self.other_ranks {
            let reply = self.answers.recv()?.map_err(Error::msg)?;
            all.conn_infos.extend(reply.conn_infos);
            all.spans.extend(reply.spans);
            all.mismatches.extend(reply.mismatches);
            all.routes.extend(reply.routes);
        }
        Ok(all)
    }
}

impl Drop for Coordinator {
    fn drop(&mut self) {
        let end = ControlMsg::End(self.failure.take());
        for (_, writer) in &mut self.other_ranks {
            // A rank that cannot be told has gone already.
            let _ = writer.send(&end);
        }
    }
}

fn handshake(
    stream: TcpStream,
    launch: &Launch,
    hosts: &[Option<Host>],
) -> Result<(Hello, MessageWriter, MessageReader)> {
    let (mut writer, mut reader) = wire::open(stream, launch.delay)?;
    let hello: Hello = reader
        .receive_within(HELLO_TIMEOUT)
        .context("it is no rank")?;
    let Hello {
        protocol,
        rank,
        ranks,
        ..
    } = &hello;
    let refusal = if *protocol != wire::protocol() {
        format!(
            "rank {rank} is {protocol}, but rank 0 is {}",
            wire::protocol()
        )
    } else if *ranks != launch.ranks {
        format!(
            "rank {rank} expects {ranks} ranks, but rank 0 expects {}",
            launch.ranks
        )
    } else if !matches!(hosts.get(*rank), Some(None)) {
        format!("rank {rank} has joined already; give each process its own TB_RANK")
    } else {
        return Ok((hello, writer, reader));
    };
    writer.send(&ControlMsg::End(Some(refusal.clone())))?;
    bail!(refusal)
}

/// Does what rank 0 asks, until that ends the job.
pub fn serve(mut rank: Rank, launch: &Launch) -> Result<()> {
    let (host, port) = launch.find_rank_0()?;
    let deadline = Instant::now() + launch.timeout;
    let stream = loop {
        match TcpStream::connect((host.as_str(), port)) {
            Ok(stream) => break stream,
            Err(error) if Instant::now() > deadline => {
                bail!(
                    "cannot reach rank 0 at {host}, port {port}: {error}; see TB_MASTER_ADDR and TB_MASTER_IFACE"
                )
            }
            Err(_) => thread::sleep(5 * RETRY),
        }
    };
    let (mut writer, mut reader) = wire::open(stream, launch.delay)?;
    writer.send(&Hello {
        protocol: wire::protocol(),
        rank: rank.number,
        ranks: launch.ranks,
        host: rank.host.clone(),
    })?;

    let ((sender, requests), halt) = (channel(), rank.halt.clone());
    let listener = thread::Builder::new().spawn(move || {
        let failure = loop {
            match reader.receive() {
                Ok(ControlMsg::Do(request)) => drop(sender.send(*request)),
                Ok(ControlMsg::End(failure)) => break failure,
                Err(error) => break Some(format!("rank 0 has died: {error:#}")),
            }
        };
        failure.inspect(|reason| halt.raise(reason.clone()))
    })?;
    for request in requests {
        let answer: Answer = rank.handle(request).map_err(|error| format!("{error:#}"));
        // If this fails, the listening thread finds out why.
        let _ = writer.send(&answer);
    }
    match listener.join().unwrap() {
        Some(reason) => bail!("rank {} stops: {reason}", rank.number),
        None => Ok(()),
    }
}
