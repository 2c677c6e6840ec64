//! The NIC executor: a sub-executor is a QP, which writes or reads its part by RDMA. One
//! thread drives all the QPs of a NIC.

mod rdma;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use regex_lite::Regex;
use ucx_verbs::{Cq, Wc};

use super::{ConnInfo, ConnInfos, EndId, Engine, Iteration, Setup, Span, Subtask, parts};
use crate::data::Buffer;
use crate::job::NicTuning;
use crate::machine::Nic;
use crate::settings::Settings;
use crate::settings::catalog::*;
use crate::transfer::{ExecutorKind, Transfer};
use rdma::{Choice, Port, Region, RegionQp, Remote};

/// The most WRs that a QP has under way.
const WINDOW: usize = 16;

pub struct Nics(Result<Vec<Arc<Port>>>);

impl Nics {
    /// It fails only for a bad setting.
    pub fn find(settings: &Settings) -> Result<Self> {
        let filter = settings.read(&TB_NIC_FILTER, |text| {
            Regex::new(text).map_err(|error| error.to_string())
        })?;
        let choice = Choice {
            port: settings.number(&IB_PORT_NUMBER)?,
            gid_index: settings.number::<i64>(&IB_GID_INDEX)?.try_into().ok(),
            roce_version: settings.number(&ROCE_VERSION)?,
            prefers_ipv4: settings.read_or(
                &IP_ADDRESS_FAMILY,
                IP_ADDRESS_FAMILY.default,
                |text| match text {
                    "4" | "6" => Ok(text == "4"),
                    _ => Err("expected 4 or 6".to_owned()),
                },
            )?,
        };
        Ok(Self(rdma::ports(
            |name| filter.as_ref().is_none_or(|filter| filter.is_match(name)),
            &choice,
        )))
    }

    /// The NICs, or why there is none.
    pub fn describe(&self) -> Result<Vec<Nic>, String> {
        let describe = |port: &Arc<Port>| Nic {
            name: port.name.clone(),
            is_active: port.is_active,
            ..Nic::default()
        };
        let ports = self.0.as_ref().map_err(|error| format!("{error:#}"))?;
        Ok(ports.iter().map(describe).collect())
    }
}

/// One buffer of a transfer, as the NIC at that end sees it.
struct Side<'a> {
    number: usize,
    transfer: &'a Transfer,
    buffer: &'a Buffer,
    is_source: bool,
    is_active: bool,
}

impl Engine for Nics {
    fn subtasks(&mut self, setup: &Setup) -> Result<Vec<Box<dyn Subtask>>> {
        let mut by_nic = BTreeMap::<usize, Vec<Side>>::new();
        for (number, transfer, ends) in setup.transfers(ExecutorKind::Nic) {
            for (buffers, is_source) in [(&ends.sources, true), (&ends.destinations, false)] {
                let is_active = is_source != transfer.pulls();
                let nic = transfer
                    .peer_nic
                    .filter(|_| !is_active)
                    .unwrap_or(transfer.executor.index);
                for buffer in buffers {
                    by_nic.entry(nic).or_default().push(Side {
                        number,
                        transfer,
                        buffer,
                        is_source,
                        is_active,
                    });
                }
            }
        }
        let subtask = |(nic, sides): (usize, Vec<Side>)| -> Result<Box<dyn Subtask>> {
            let port = (self.0.iter().flatten().nth(nic)).context("the NIC has gone")?;
            let driver = Driver::new(port, setup.host.nics[nic].node, &sides, setup);
            Ok(Box::new(driver.with_context(|| port.name.clone())?))
        };
        by_nic.into_iter().map(subtask).collect()
    }
}

/// One end of one part of a transfer.
struct End {
    end_id: EndId,
    peer_rank: usize,
    is_active: bool,
    /// The context of its errors.
    failure: String,
    range: Range<usize>,
    qp: RegionQp,
    remote: Remote,
    chunk: usize,
}

impl End {
    fn chunks(&self) -> usize {
        self.range.len().div_ceil(self.chunk)
    }

    /// Starts the `nth` WR of an iteration. Its completion will have the `number`.
    fn post(&self, number: usize, nth: usize) -> Result<()> {
        let offset = self.range.start + nth % self.chunks() * self.chunk;
        let (reads, len) = (
            !self.end_id.is_source,
            self.chunk.min(self.range.end - offset),
        );
        let posted = self
            .qp
            .post(number as u64, reads, &self.remote, offset, len);
        posted.with_context(|| self.failure.clone())
    }
}

struct Driver {
    port: Arc<Port>,
    node: usize,
    tuning: NicTuning,
    repeats: usize,
    ends: Vec<End>,
    cq: Arc<Cq>,
}

impl Driver {
    fn new(port: &Arc<Port>, node: usize, sides: &[Side], setup: &Setup) -> Result<Self> {
        let (tuning, mut ends) = (&setup.job.tuning, Vec::new());
        let qps: usize = sides
            .iter()
            .filter(|side| side.is_active)
            .map(|side| side.transfer.sub_executors)
            .sum();
        let cq = Cq::new(&port.pd.device, (qps.max(1) * WINDOW).try_into()?, false)?;
        for &Side {
            number,
            transfer,
            buffer,
            is_source,
            is_active,
        } in sides
        {
            let [own, other] = if is_source {
                [transfer.sources[0], transfer.destinations[0]]
            } else {
                [transfer.destinations[0], transfer.sources[0]]
            };
            let region = Region::new(port, buffer, &tuning.nic).with_context(|| {
                let remedy = if own.kind.is_on_device() {
                    "device memory needs the vendor's peer-memory driver"
                } else {
                    "see `ulimit -l`"
                };
                format!(
                    "cannot register {} bytes for transfer {number} ({remedy})",
                    buffer.len()
                )
            })?;
            let (name, rank) = (&port.name, other.rank);
            let failure = format!("transfer {number} on {name} with rank {rank} failed");
            for (part, range) in parts(transfer, tuning).into_iter().enumerate() {
                ends.push(End {
                    end_id: EndId {
                        transfer: number,
                        part,
                        is_source,
                    },
                    peer_rank: other.rank,
                    is_active,
                    failure: failure.clone(),
                    range,
                    qp: RegionQp::new(&cq, &region, if is_active { WINDOW } else { 1 })?,
                    remote: Remote::default(),
                    chunk: tuning.nic.chunk_bytes,
                });
            }
        }
        Ok(Self {
            port: port.clone(),
            node,
            tuning: tuning.nic,
            repeats: tuning.sub_iterations,
            ends,
            cq,
        })
    }
}

impl Subtask for Driver {
    fn node(&self) -> Option<usize> {
        self.ends
            .iter()
            .any(|end| end.is_active)
            .then_some(self.node)
    }

    fn conn_infos(&self) -> Result<Vec<ConnInfo>> {
        self.ends
            .iter()
            .map(|end| ConnInfo::new(end.end_id, end.peer_rank, end.qp.describe()))
            .collect()
    }

    fn connect(&mut self, conn_infos: &ConnInfos) -> Result<()> {
        for end in &mut self.ends {
            end.remote = conn_infos.to(end.end_id)?;
            let longest = self.port.address.max_wr_len.min(end.remote.port.max_wr_len);
            end.chunk = end.chunk.min(longest).max(1);
            let connected = end.qp.connect(&end.remote, &self.tuning);
            connected.with_context(|| end.failure.clone())?;
        }
        Ok(())
    }

    fn run(&mut self, iteration: &Iteration) -> Result<Vec<Span>> {
        let wrs = |end: &End| usize::from(end.is_active) * end.chunks() * self.repeats;
        let (mut ended, mut spans) = (vec![0; self.ends.len()], Vec::new());
        let mut room = vec![Wc::default(); self.tuning.poll_batch];
        let active = self.ends.iter().filter(|end| end.is_active).count();
        let start = iteration.now();
        for nth in 0..WINDOW {
            for (number, end) in self.ends.iter().enumerate() {
                if nth < wrs(end) {
                    end.post(number, nth)?;
                }
            }
        }
        iteration.wait(|| {
            let count = self.cq.poll(&mut room)?;
            for wc in &room[..count] {
                let number = wc.wr_id() as usize;
                let end = &self.ends[number];
                if let Some(failure) = wc.error() {
                    bail!("{}: {failure}", end.failure);
                }
                let next = ended[number] + WINDOW;
                ended[number] += 1;
                if next < wrs(end) {
                    end.post(number, next)?;
                } else if ended[number] == wrs(end) {
                    spans.push(Span {
                        transfer: end.end_id.transfer,
                        start,
                        end: iteration.now(),
                    });
                }
            }
            Ok(spans.len() == active)
        })?;
        Ok(spans)
    }

    fn routes(&self) -> Vec<(usize, String)> {
        let firsts = self
            .ends
            .iter()
            .filter(|end| end.is_active && end.end_id.part == 0);
        let route = |end: &End| {
            let verb = if end.end_id.is_source {
                "write"
            } else {
                "read"
            };
            format!("{}, RDMA {verb}", self.port.name)
        };
        firsts
            .map(|end| (end.end_id.transfer, route(end)))
            .collect()
    }
}
