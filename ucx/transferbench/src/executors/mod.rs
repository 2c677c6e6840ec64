//! The executors, behind one interface. Each turns its transfers into subtasks, and in an iteration
//! all subtasks of all ranks run at the same time.

pub mod cpu;
pub mod gpu;
pub mod nic;
pub mod pool;
pub mod ucp;

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::data::Buffer;
use crate::job::{Job, Tuning};
use crate::machine::Host;
use crate::transfer::{ExecutorKind, Transfer};

/// What runs one or more kinds of executor on a rank. It lasts from test to test.
pub trait Engine {
    /// This rank's share of the work, as the executor or as its peer.
    fn subtasks(&mut self, setup: &Setup) -> Result<Vec<Box<dyn Subtask>>>;
}

/// What one thread does in an iteration.
pub trait Subtask: Send {
    /// The NUMA node to run near, or `None` for a subtask that only has to exist.
    fn node(&self) -> Option<usize>;

    /// What the subtasks at the other end need in order to connect.
    fn conn_infos(&self) -> Result<Vec<ConnInfo>> {
        Ok(Vec::new())
    }

    fn connect(&mut self, _offers: &ConnInfos) -> Result<()> {
        Ok(())
    }

    /// Does one iteration, and says when it worked on which transfer.
    fn run(&mut self, iteration: &Iteration) -> Result<Vec<Span>>;

    /// Transfers, and what carried each.
    fn routes(&self) -> Vec<(usize, String)> {
        Vec::new()
    }
}

/// The buffers of a transfer that are on this rank.
#[derive(Clone, Default)]
pub struct Ends {
    pub sources: Vec<Buffer>,
    pub destinations: Vec<Buffer>,
}

pub struct Setup<'a> {
    pub host: &'a Host,
    pub job: &'a Job,
    /// For each transfer.
    pub ends: &'a [Ends],
}

impl Setup<'_> {
    /// The transfers of a kind of executor in which this rank has a part, with their numbers.
    pub fn transfers(&self, kind: ExecutorKind) -> impl Iterator<Item = (usize, &Transfer, &Ends)> {
        let all = self.job.transfers.iter().zip(self.ends).enumerate();
        all.map(|(number, (transfer, ends))| (number, transfer, ends))
            .filter(move |(_, transfer, ends)| {
                transfer.executor.kind == kind
                    && !(ends.sources.is_empty() && ends.destinations.is_empty())
            })
    }
}

/// Divides a transfer evenly among its sub-executors, in whole blocks. No part is empty.
pub fn parts(transfer: &Transfer, tuning: &Tuning) -> Vec<Range<usize>> {
    split(transfer.bytes, transfer.sub_executors, tuning.block_bytes)
}

fn split(bytes: usize, count: usize, block: usize) -> Vec<Range<usize>> {
    let blocks = bytes.div_ceil(block);
    let count = count.min(blocks);
    let start = |nth: usize| bytes.min((blocks / count * nth + nth.min(blocks % count)) * block);
    (0..count).map(|nth| start(nth)..start(nth + 1)).collect()
}

/// One end of one part of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EndId {
    pub transfer: usize,
    pub part: usize,
    pub is_source: bool,
}

/// What one end tells the other, which is on `rank`.
#[derive(Debug, Serialize, Deserialize)]
pub struct ConnInfo {
    pub rank: usize,
    from: EndId,
    content: serde_json::Value,
}

impl ConnInfo {
    pub fn new(from: EndId, rank: usize, content: impl Serialize) -> Result<Self> {
        let content = serde_json::to_value(content)?;
        Ok(Self {
            rank,
            from,
            content,
        })
    }
}

pub struct ConnInfos(Vec<ConnInfo>);

impl ConnInfos {
    pub fn new(mut conn_infos: Vec<ConnInfo>) -> Self {
        conn_infos.sort_by_key(|conn_info| conn_info.from);
        Self(conn_infos)
    }

    /// What the opposite of `end_id` has sent.
    pub fn to<T: DeserializeOwned>(&self, end_id: EndId) -> Result<T> {
        let opposite = EndId {
            is_source: !end_id.is_source,
            ..end_id
        };
        let found = self
            .0
            .binary_search_by_key(&opposite, |conn_info| conn_info.from)
            .ok();
        let nth =
            found.with_context(|| format!("transfer {} has no other end", end_id.transfer))?;
        Ok(T::deserialize(&self.0[nth].content)?)
    }
}

/// Why the job cannot go on, once that is so. Whatever waits for another rank looks here.
#[derive(Clone, Default)]
pub struct Halt(Arc<OnceLock<String>>);

impl Halt {
    /// The first reason stays.
    pub fn raise(&self, reason: String) {
        self.0.get_or_init(|| reason);
    }

    pub fn check(&self) -> Result<()> {
        self.0
            .get()
            .map_or(Ok(()), |reason| Err(anyhow!("{reason}")))
    }
}

/// A time of work on a transfer, in seconds since its rank began the iteration.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Span {
    pub transfer: usize,
    pub start: f64,
    pub end: f64,
}

pub struct Iteration {
    began: Instant,
    pub halt: Halt,
}

impl Iteration {
    pub fn now(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    /// Times some work on one transfer.
    pub fn time(&self, transfer: usize, work: impl FnOnce() -> Result<()>) -> Result<Vec<Span>> {
        let start = self.now();
        work()?;
        let end = self.now();
        Ok(vec![Span {
            transfer,
            start,
            end,
        }])
    }

    /// Polls until `is_done`, and lets other threads have the core when that takes long.
    pub fn wait(&self, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
        const SPINS: usize = 64;
        loop {
            for _ in 0..SPINS {
                if is_done()? {
                    return Ok(());
                }
            }
            self.halt.check()?;
            std::thread::yield_now();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn parts_are_even_whole_blocks_that_cover_the_transfer() {
        assert_eq!(
            split(1284, 4, 256),
            [0..512, 512..1024, 1024..1280, 1280..1284]
        );
        assert_eq!(split(300, 8, 256), [0..256, 256..300]);
    }
}
