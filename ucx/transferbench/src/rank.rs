//! One rank's part in a test, step by step as rank 0 asks.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use ucx_ucs::config::Config;

use crate::data::{Buffer, Fill, Mismatch, Pages, Storage, Tile};
use crate::executors::cpu::Cpus;
use crate::executors::gpu::{EmptyLaunches, Gpus};
use crate::executors::nic::Nics;
use crate::executors::pool::{self, Assignment, Pool};
use crate::executors::ucp::Ucp;
use crate::executors::{ConnInfo, ConnInfos, Ends, Engine, Halt, Setup, Span, Subtask};
use crate::job::Job;
use crate::machine::Host;
use crate::output::log;
use crate::settings::Settings;
use crate::settings::catalog::{TB_SHOW_ALL_NUMA, TB_SINGLE_LOG, TB_VERBOSE};
use crate::transfer::{Memory, MemoryKind};

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Allocate and fill the buffers, and make the subtasks.
    Prepare {
        job: Job,
        share_of_cores: (usize, usize),
    },
    Connect(Vec<ConnInfo>),
    Iterate,
    CheckSources,
    CheckDestinations {
        corrupt: Option<usize>,
    },
    ClearDestinations,
    /// Say what carried the transfers. Every rank still has its subtasks.
    Routes,
    Release,
    /// It is for one rank, and the others get nothing.
    LaunchEmpty(Option<EmptyLaunches>),
}

/// Each request fills at most one field.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    pub conn_infos: Vec<ConnInfo>,
    pub spans: Vec<Span>,
    pub mismatches: Vec<String>,
    pub routes: Vec<(usize, String)>,
}

/// The tiles of one fill, made when first needed.
#[derive(Default)]
struct Tiles {
    fill: Option<Fill>,
    sources: BTreeMap<usize, Tile>,
    sums: BTreeMap<usize, Tile>,
}

/// A test that is ready to run. The subtasks go before the buffers that they use.
#[derive(Default)]
struct Prepared {
    assignments: Vec<Assignment>,
    ends: Vec<Ends>,
    /// How many sources each transfer has, here or elsewhere.
    source_counts: Vec<usize>,
}

pub struct Rank {
    pub number: usize,
    pub host: Host,
    pub halt: Halt,
    is_verbose: bool,
    test: Prepared,
    tiles: Tiles,
    pool: Pool,
    ucp: Ucp,
    nics: Nics,
    gpus: Gpus,
}

impl Rank {
    pub fn new(number: usize, settings: &Settings) -> Result<Self> {
        // Each UCP worker holds several descriptors. Where this fails, the old limit may do.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: maximum,
                maximum,
            },
        );

        let mut gpus = Gpus::default();
        let found = gpus
            .find(&Config::read(None, None)?)
            .map_err(|error| format!("{error:#}"));
        let nics = Nics::find(settings)?;
        Ok(Self {
            number,
            host: Host::discover(
                Path::new("/"),
                settings.switch(&TB_SHOW_ALL_NUMA)?,
                found,
                nics.describe(),
            )?,
            halt: Halt::default(),
            is_verbose: settings.switch(&TB_VERBOSE)?
                && (number == 0 || !settings.switch(&TB_SINGLE_LOG)?),
            test: Prepared::default(),
            tiles: Tiles::default(),
            pool: Pool::default(),
            ucp: Ucp::default(),
            nics,
            gpus,
        })
    }

    pub fn handle(&mut self, request: Request) -> Result<Reply> {
        let mut reply = Reply::default();
        match request {
            Request::Prepare {
                job,
                share_of_cores,
            } => {
                self.prepare(&job, share_of_cores)?;
                self.each_subtask(|subtask| {
                    subtask
                        .conn_infos()
                        .map(|conn_infos| reply.conn_infos.extend(conn_infos))
                })?;
            }
            Request::Connect(conn_infos) => {
                let conn_infos = ConnInfos::new(conn_infos);
                self.each_subtask(|subtask| subtask.connect(&conn_infos))?;
            }
            Request::Iterate => reply.spans = pool::iterate(&self.test.assignments, &self.halt)?,
            Request::CheckSources => {
                reply.mismatches = self.mismatches("source", self.sources())?
            }
            Request::CheckDestinations { corrupt } => {
                if let Some(offset) = corrupt {
                    self.destinations()
                        .try_for_each(|(_, buffer, _)| buffer.corrupt(offset))?;
                }
                reply.mismatches = self.mismatches("destination", self.destinations())?;
            }
            Request::ClearDestinations => self.clear()?,
            Request::Routes => self.each_subtask(|subtask| {
                reply.routes.extend(subtask.routes());
                Ok(())
            })?,
            Request::Release => self.test = Prepared::default(),
            Request::LaunchEmpty(Some(launches)) => {
                reply.spans = self.gpus.launch_empty(&launches)?
            }
            Request::LaunchEmpty(None) => {}
        }
        Ok(reply)
    }

    fn say(&self, message: impl FnOnce() -> String) {
        if self.is_verbose {
            log(&format!("[rank {}] {}", self.number, message()));
        }
    }

    fn each_subtask(&self, mut visit: impl FnMut(&mut dyn Subtask) -> Result<()>) -> Result<()> {
        (self.test.assignments.iter())
            .try_for_each(|assignment| visit(&mut **assignment.subtask.lock().unwrap()))
    }

    fn allocate(&self, memory: &Memory, len: usize, job: &Job) -> Result<Buffer> {
        let (offset, name) = (
            job.tuning.byte_offset,
            format!("{}{}", memory.kind.letter(), memory.index),
        );
        let storage = if memory.kind.is_on_device() {
            self.gpus.allocate(memory, offset + len, &job.tuning.gpu)
        } else {
            let node = &self.host.nodes[self.host.node_of(memory)];
            Pages::new(offset + len, node, memory.kind != MemoryKind::Unpinned)
                .map(|pages| Arc::new(pages) as Arc<dyn Storage>)
        };
        let buffer = Buffer::new(
            storage.with_context(|| format!("cannot allocate {len} bytes of {name}"))?,
            offset,
            len,
        );
        self.say(|| format!("{len} bytes of {name} at {:#x}", buffer.address()));
        Ok(buffer)
    }

    fn prepare(&mut self, job: &Job, share_of_cores: (usize, usize)) -> Result<()> {
        let fill = &job.tuning.fill;
        if self.tiles.fill.as_ref() != Some(fill) {
            self.tiles = Tiles {
                fill: Some(fill.clone()),
                ..Tiles::default()
            };
        }
        self.test = Prepared::default();
        for transfer in &job.transfers {
            let allocate = |memories: &[Memory]| {
                let own = memories.iter().filter(|memory| memory.rank == self.number);
                own.map(|memory| self.allocate(memory, transfer.bytes, job))
                    .collect::<Result<_>>()
            };
            let ends = Ends {
                sources: allocate(&transfer.sources)?,
                destinations: allocate(&transfer.destinations)?,
            };
            let count = transfer.sources.len();
            for nth in 0..count {
                self.tiles
                    .sources
                    .entry(nth)
                    .or_insert_with(|| fill.source(nth));
            }
            self.tiles
                .sums
                .entry(count)
                .or_insert_with(|| fill.sum(count));
            self.test.ends.push(ends);
            self.test.source_counts.push(count);
        }
        self.sources()
            .try_for_each(|(_, buffer, tile)| buffer.fill(tile.bytes()))?;
        self.clear()?;

        let setup = Setup {
            host: &self.host,
            job,
            ends: &self.test.ends,
        };
        let mut subtasks = Vec::new();
        for engine in [
            &mut Cpus as &mut dyn Engine,
            &mut self.ucp,
            &mut self.nics,
            &mut self.gpus,
        ] {
            subtasks.extend(engine.subtasks(&setup)?);
        }
        self.test.assignments = self.pool.assign(subtasks, &self.host, share_of_cores)?;
        self.say(|| format!("prepared {} subtasks", self.test.assignments.len()));
        Ok(())
    }

    /// Each source, by the numbers of its transfer and of itself, and what it should hold.
    fn sources(&self) -> impl Iterator<Item = ((usize, usize), &Buffer, &Tile)> {
        self.test
            .ends
            .iter()
            .enumerate()
            .flat_map(move |(transfer, ends)| {
                (ends.sources.iter().enumerate())
                    .map(move |(nth, buffer)| ((transfer, nth), buffer, &self.tiles.sources[&nth]))
            })
    }

    /// The same, for destinations.
    fn destinations(&self) -> impl Iterator<Item = ((usize, usize), &Buffer, &Tile)> {
        self.test
            .ends
            .iter()
            .enumerate()
            .flat_map(move |(transfer, ends)| {
                let sum = &self.tiles.sums[&self.test.source_counts[transfer]];
                (ends.destinations.iter().enumerate())
                    .map(move |(nth, buffer)| ((transfer, nth), buffer, sum))
            })
    }

    fn clear(&self) -> Result<()> {
        self.destinations()
            .try_for_each(|(_, buffer, tile)| buffer.clear(tile))
    }

    fn mismatches<'a>(
        &self,
        role: &str,
        buffers: impl Iterator<Item = ((usize, usize), &'a Buffer, &'a Tile)>,
    ) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for ((transfer, nth), buffer, tile) in buffers {
            if let Some(Mismatch {
                offset,
                expected,
                actual,
            }) = buffer.first_mismatch(tile)?
            {
                let [expected, actual] = [expected, actual]
                    .map(|bits| format!("{:?} ({bits:#010x})", f32::from_bits(bits)));
                let rank = self.number;
                found.push(format!(
                    "transfer {transfer}: mismatch at byte offset {offset} of {role} {nth} on rank {rank}: expected {expected}, found {actual}"
                ));
            }
        }
        Ok(found)
    }
}
