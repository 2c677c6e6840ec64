//! What the processes of a trial do.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use clap::ValueEnum;
use ucx_api::{Access, Context, Endpoint, Request, Worker};

/// What the initiator prints if it reaches the target's memory by loads and stores.
pub const HAS_MAPPED: &str = "mapped";

const LENGTHS: [usize; 2] = [8, 1 << 20];
const MEMORY_LEN: usize = 100_000;
const DATA: u64 = 1;
const DONE: u64 = 2;

#[derive(Clone, Copy, ValueEnum)]
pub enum Role {
    /// Prints its address and the key of some memory, and receives.
    Target,
    /// Reads those, accesses the memory, and sends.
    Initiator,
    /// Does both with one worker.
    Alone,
    /// Reads an IP address, listens there, and connects to itself.
    Listener,
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8).collect()
}

/// Waits without spinning, and without the descriptors that sleeping would need.
fn finish<T, B: Send + 'static>(worker: &Worker, request: Request<T, B>) -> Result<T> {
    while !request.is_complete() {
        if !worker.progress() {
            thread::sleep(Duration::from_micros(100));
        }
    }
    Ok(request.wait().map_err(ucx_api::Error::from)?)
}

pub fn run(role: Role) -> Result<()> {
    let context = Context::new()?;
    let worker = context.worker()?;
    if matches!(role, Role::Listener) {
        return listen_and_connect(&worker);
    }
    if matches!(role, Role::Initiator) {
        let conn_info = io::stdin().lines().next().transpose()?;
        let conn_info = conn_info.context("the other process has ended")?;
        let (address, key): (Vec<u8>, Vec<u8>) = serde_json::from_str(&conn_info)?;
        return initiate(&worker.connect(&address)?, &key);
    }
    let memory = context.allocate(MEMORY_LEN, Access::ReadWrite)?;
    let receives = LENGTHS.map(|len| worker.receive_tag(DATA, vec![0_u8; len]));
    let done = worker.receive_tag(DONE, [0_u8; 0]);
    if matches!(role, Role::Alone) {
        initiate(&worker.connect(&worker.address())?, &memory.key())?;
    } else {
        let conn_info = serde_json::to_string(&(worker.address(), memory.key()))?;
        writeln!(io::stdout(), "{conn_info}")?;
    }
    for (receive, len) in receives.into_iter().zip(LENGTHS) {
        let received = finish(&worker, receive)?.buffer;
        ensure!(received == pattern(len), "a message was damaged");
    }
    finish(&worker, done).map(drop)
}

fn listen_and_connect(worker: &Worker) -> Result<()> {
    let ip = io::stdin()
        .lines()
        .next()
        .context("there is no address")??;
    let listener = worker.listen(SocketAddr::new(ip.parse()?, 0))?;
    let client = worker.dial(listener.address())?;
    let sent = client.send_tag(DATA, pattern(LENGTHS[0]));
    let mut server = None;
    while server.is_none() && !sent.is_complete() {
        if !worker.progress() {
            thread::sleep(Duration::from_micros(100));
        }
        server = listener
            .try_take()
            .map(|it| worker.accept(it))
            .transpose()?;
    }
    let sent = finish(worker, sent)?;
    let received = finish(worker, worker.receive_tag(DATA, vec![0_u8; sent.len()]))?;
    ensure!(received.buffer == sent, "a message was damaged");
    Ok(())
}

fn initiate(endpoint: &Endpoint, key: &[u8]) -> Result<()> {
    let (worker, memory) = (endpoint.worker(), endpoint.remote_memory(key)?);
    if memory.view().is_some() {
        writeln!(io::stdout(), "{HAS_MAPPED}")?;
    }
    let written = finish(&worker, memory.put(0, pattern(MEMORY_LEN)))?;
    finish(&worker, endpoint.flush())?;
    let read = finish(&worker, memory.get(0, vec![0_u8; MEMORY_LEN]))?;
    ensure!(read == written, "a put or a get was damaged");
    for len in LENGTHS {
        finish(&worker, endpoint.send_tag(DATA, pattern(len)))?;
    }
    finish(&worker, endpoint.send_tag(DONE, [0_u8; 0])).map(drop)
}
