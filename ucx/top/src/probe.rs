//! The reader's end of [the channel](ucx_inspect::channel).
//!
//! Root reads the processes of users, so nothing that a process offers is trusted.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::fs::{FileType, FlockOperation, Mode, OFlags};
use ucx_inspect::channel::{FILE_NAME, HEADER_LEN, MAX_REQUEST_LEN, Reply, Request};

use crate::process::{Process, status};
use crate::snapshot;

const PIPEFS_MAGIC: u64 = 0x5049_5045;
const TMPFS_MAGIC: u64 = 0x0102_1994;
const MAX_REPLY_LEN: u64 = 64 << 20;
/// A process rests for up to 2 s after a reply, and waits up to 1 s for a busy worker.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(1);

/// The descriptors of a process's pipe and file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Channel {
    pid: u32,
    requests: u32,
    replies: u32,
}

fn numbers_in(directory: &str) -> impl Iterator<Item = (u32, PathBuf)> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|it| Some((it.file_name().to_str()?.parse().ok()?, it.path())))
}

/// The channel of each process that this user may look into.
pub fn channels() -> Vec<Channel> {
    numbers_in("/proc")
        .filter_map(|(pid, _)| Channel::of(pid))
        .collect()
}

impl Channel {
    /// `None` if the process has none, or is another user's.
    pub fn of(pid: u32) -> Option<Self> {
        numbers_in(&format!("/proc/{pid}/fd")).find_map(|(replies, path)| {
            let target = fs::read_link(path).ok()?;
            let name = target
                .to_str()?
                .strip_prefix("/memfd:")?
                .strip_prefix(FILE_NAME)?;
            let requests = name.strip_suffix(" (deleted)")?.parse().ok()?;
            Some(Self {
                pid,
                requests,
                replies,
            })
        })
    }

    /// Its process.
    pub fn pid(self) -> u32 {
        self.pid
    }

    /// Opens one of the process's descriptors, once it is known not to be a file of another kind.
    fn open(self, fd: u32, expected: (FileType, u64), access: OFlags) -> Result<File> {
        let open =
            |path: String, flags| rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty());
        let handle = open(format!("/proc/{}/fd/{fd}", self.pid), OFlags::PATH)?;
        let kind = FileType::from_raw_mode(rustix::fs::fstat(&handle)?.st_mode);
        let file_system = rustix::fs::fstatfs(&handle)?.f_type as u64;
        ensure!(
            (kind, file_system) == expected,
            "its descriptors are not the library's"
        );
        let path = format!("/proc/self/fd/{}", handle.as_raw_fd());
        Ok(open(path, access | OFlags::NONBLOCK)?.into())
    }

    /// Sends a request, and waits for its reply. An error completes a sentence about the process.
    pub fn ask(self, request: &Request) -> Result<Reply> {
        if status(self.pid, "State").is_some_and(|state| state.starts_with(['T', 't'])) {
            bail!("is stopped, by a signal or a debugger");
        }
        match self
            .exchange(request)
            .map_err(|why| anyhow!("does not answer: {why}"))?
        {
            Reply::Failed(why) => bail!("has refused: {}", crate::text::plain(&why)),
            reply => Ok(reply),
        }
    }

    fn exchange(self, request: &Request) -> Result<Reply> {
        let replies = self.open(
            self.replies,
            (FileType::RegularFile, TMPFS_MAGIC),
            OFlags::RDONLY,
        )?;
        let requests = self.open(
            self.requests,
            (FileType::Fifo, PIPEFS_MAGIC),
            OFlags::WRONLY,
        )?;
        // Readers take turns, but one that is stuck does not keep the others out.
        wait_for(|| rustix::fs::flock(&replies, FlockOperation::NonBlockingLockExclusive).ok());

        let id = ucx_ucs::identity::random() | 1;
        let line = format!("\n{}\n", serde_json::to_string(&(id, request))?);
        ensure!(
            line.len() <= MAX_REQUEST_LEN,
            "a request may have {MAX_REQUEST_LEN} bytes at most"
        );
        wait_for(|| rustix::io::write(&requests, line.as_bytes()).ok())
            .context("its pipe is full")?;
        let len = wait_for(|| {
            let mut header = [0; HEADER_LEN];
            replies.read_exact_at(&mut header, 0).ok()?;
            let header = u128::from_le_bytes(header);
            let is_gone = || status(self.pid, "State").is_none_or(|state| state.starts_with('Z'));
            (header as u64 == id)
                .then_some(Some((header >> 64) as u64))
                .or_else(|| is_gone().then_some(None))
        });
        let len = len
            .context("it has not replied in time")?
            .context("it has ended")?;
        ensure!(len <= MAX_REPLY_LEN, "its reply is too long");
        (&replies).seek(SeekFrom::Start(HEADER_LEN as u64))?;
        Ok(serde_json::from_reader(BufReader::new(replies.take(len)))?)
    }

    /// Gives one of its virtual files this text.
    pub fn write(self, path: &str, text: &str) -> Result<()> {
        let (path, text) = (path.to_owned(), text.to_owned());
        self.ask(&Request::Write { path, text }).map(drop)
    }
}

fn wait_for<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            None if start.elapsed() < PATIENCE => sleep(PAUSE.max(start.elapsed() / 8)),
            outcome => return outcome,
        }
    }
}

/// Asks processes again and again, and reads their facts once.
#[derive(Default)]
pub struct Probe {
    /// The processes to look at. If there are none, it looks for all.
    pub only: Vec<u32>,
    known: BTreeMap<u32, (Channel, Process)>,
}

impl Probe {
    /// One for these processes, or if there are none, for all.
    pub fn new(only: Vec<u32>) -> Self {
        Self {
            only,
            ..Self::default()
        }
    }

    /// What each process reports now, in the order of their ranks.
    pub fn look(&mut self) -> Vec<Process> {
        let channels = match self.only.is_empty() {
            true => channels(),
            false => self
                .only
                .iter()
                .filter_map(|&pid| Channel::of(pid))
                .collect(),
        };
        // Each has a thread that nothing joins, since even reading /proc can hang on a process.
        let (sender, receiver) = mpsc::channel();
        let mut earlier = std::mem::take(&mut self.known);
        let mut silent = BTreeSet::from_iter(channels.iter().map(|it| it.pid));
        for channel in channels {
            let (known, sender) = (
                earlier.remove(&channel.pid).filter(|it| it.0 == channel),
                sender.clone(),
            );
            let _ = thread::Builder::new().spawn(move || {
                let facts = known.map_or_else(|| Process::of(channel.pid), |it| it.1);
                sender
                    .send((channel, report(channel, &facts), facts))
                    .is_ok()
            });
        }
        drop(sender);
        let (deadline, mut processes) = (Instant::now() + 3 * PATIENCE, Vec::new());
        while let Ok((channel, process, facts)) =
            receiver.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            silent.remove(&channel.pid);
            processes.extend(process);
            self.known.insert(channel.pid, (channel, facts));
        }
        processes.extend(silent.into_iter().map(|pid| Process {
            host: ucx_ucs::process::host_name(),
            pid,
            program: "process".into(),
            trouble: Some("cannot be read in time".into()),
            ..Process::default()
        }));
        snapshot::in_order(processes)
    }
}

/// `None` if it has ended, or has destroyed its last worker.
fn report(channel: Channel, facts: &Process) -> Option<Process> {
    let mut process = facts.clone();
    match channel.ask(&Request::Report) {
        Ok(Reply::Report(report)) => process.report = report,
        outcome => {
            Channel::of(channel.pid)?;
            process.trouble =
                Some(outcome.map_or_else(|why| why.to_string(), |_| "gives no report".into()));
        }
    }
    process.time = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs_f64();
    snapshot::with_plain_text(serde_json::to_value(process).ok()?).ok()
}
