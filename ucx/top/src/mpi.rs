//! Who is who in a job, and what the MPI libraries put into a tag.

use std::collections::{HashMap, HashSet};

use ucx_inspect::{Entry, Hex, Worker};

use crate::Process;

/// The `tag_sender_mask` of Open MPI's point-to-point layer.
const OPEN_MPI: u64 = 0x8000_00ff_ffff_ffff;

/// What a tag and its mask say. `None` is a wildcard.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Envelope {
    pub(crate) tag: Option<i64>,
    /// A rank in the communicator.
    pub(crate) source: Option<u32>,
    /// 0 is `MPI_COMM_WORLD`.
    pub(crate) communicator: u32,
    pub(crate) is_collective: bool,
}

impl Envelope {
    /// `None` unless the worker is an MPI's.
    pub(crate) fn of(process: &Process, worker: &Worker, entry: &Entry) -> Option<Self> {
        let (bits, mask) = (entry.tag?.0, entry.mask.map_or(u64::MAX, |it| it.0));
        let field = |shift: u32, width: u32| (bits >> shift & ((1 << width) - 1)) as u32;
        // A wildcard leaves out at least the lowest bit of its field.
        let unless_wild = |shift, width| (mask >> shift & 1u64 != 0).then(|| field(shift, width));
        match worker.tag_sender_mask.0 {
            OPEN_MPI => {
                let tag = (mask >> 40 & 1 != 0).then_some(bits as i64 >> 40);
                Some(Self {
                    tag,
                    source: unless_wild(20, 20),
                    communicator: field(0, 20),
                    is_collective: tag.is_some_and(|tag| tag < 0),
                })
            }
            0 if process.uses_mpich => Some(Self {
                // The bits above those report errors.
                tag: unless_wild(0, 29).map(i64::from),
                source: unless_wild(32, 16),
                communicator: field(49, 15),
                is_collective: field(48, 1) == 1,
            }),
            _ => None,
        }
    }
}

/// The processes that are looked at, each known by its index.
pub(crate) struct Job<'a> {
    pub(crate) processes: &'a [Process],
    by_worker: HashMap<Hex, usize>,
    by_rank: HashMap<(Option<&'a str>, u32), usize>,
    /// Whether a rank alone says which process is meant.
    has_unique_ranks: bool,
}

impl<'a> Job<'a> {
    pub(crate) fn new(processes: &'a [Process]) -> Self {
        let (mut by_worker, mut by_rank, mut ranks) =
            (HashMap::new(), HashMap::new(), HashSet::new());
        let mut has_unique_ranks = true;
        for (index, process) in processes.iter().enumerate() {
            by_worker.extend(process.report.workers.iter().map(|it| (it.id, index)));
            if let Some(rank) = process.rank {
                by_rank.insert((process.job.as_deref(), rank), index);
                has_unique_ranks &= ranks.insert(rank);
            }
        }
        // A process that has given no report is still known to its peers.
        let silent = processes
            .iter()
            .enumerate()
            .filter(|(_, it)| it.trouble.is_some());
        let silent: HashMap<_, _> = silent.map(|(at, it)| ((&*it.host, it.pid), at)).collect();
        for peer in processes
            .iter()
            .flat_map(Process::peers)
            .filter(|_| !silent.is_empty())
        {
            let host = peer.host.as_deref().and_then(|host| host.split('.').next());
            by_worker.extend(
                host.zip(peer.pid)
                    .and_then(|key| Some((peer.id, *silent.get(&key)?))),
            );
        }
        Self {
            processes,
            by_worker,
            by_rank,
            has_unique_ranks,
        }
    }

    pub(crate) fn name(&self, index: usize) -> String {
        let Process {
            host,
            pid,
            program,
            rank,
            ..
        } = &self.processes[index];
        match rank {
            Some(rank) if self.has_unique_ranks => format!("rank {rank}"),
            Some(rank) => format!("rank {rank} ({host}:{pid})"),
            None => format!("{program} ({host}:{pid})"),
        }
    }

    pub(crate) fn owner_of(&self, worker: Hex) -> Option<usize> {
        self.by_worker.get(&worker).copied()
    }

    /// What to call a peer of `worker`, even one that is not looked at.
    pub(crate) fn name_of_peer(&self, worker: &Worker, peer: Hex) -> String {
        let elsewhere = || {
            let at = worker.peers.binary_search_by_key(&peer, |it| it.id).ok()?;
            Some(format!(
                "{}:{}",
                worker.peers[at].host.as_ref()?,
                worker.peers[at].pid?
            ))
        };
        let name = self
            .owner_of(peer)
            .map(|index| self.name(index))
            .or_else(elsewhere);
        name.unwrap_or_else(|| match peer {
            Hex(0) => "other peers".to_owned(),
            _ => format!("worker {peer}"),
        })
    }

    /// The process at the other end of an entry, and what to call it.
    pub(crate) fn other_end(
        &self,
        index: usize,
        worker: &Worker,
        entry: &Entry,
    ) -> (Option<usize>, Option<String>) {
        if let Some(peer) = entry.peer {
            return (self.owner_of(peer), Some(self.name_of_peer(worker, peer)));
        }
        let process = &self.processes[index];
        match Envelope::of(process, worker, entry) {
            Some(Envelope {
                source: Some(rank),
                communicator: 0,
                ..
            }) => {
                let found = self.by_rank.get(&(process.job.as_deref(), rank)).copied();
                (
                    found,
                    Some(found.map_or_else(|| format!("rank {rank}"), |it| self.name(it))),
                )
            }
            Some(Envelope {
                source: Some(rank), ..
            }) => (None, Some(format!("its rank {rank}"))),
            _ => (None, None),
        }
    }

    /// An entry's tag, as the program has written it.
    pub(crate) fn tag_of(&self, index: usize, worker: &Worker, entry: &Entry) -> Option<String> {
        let Some(envelope) = Envelope::of(&self.processes[index], worker, entry) else {
            return Some(match (entry.tag?.0, entry.mask) {
                (_, Some(Hex(0))) => "any tag".to_owned(),
                (tag, None | Some(Hex(u64::MAX))) => format!("tag {tag:#x}"),
                (tag, Some(Hex(mask))) => format!("tag {tag:#x} under mask {mask:#x}"),
            });
        };
        let tag = match envelope.tag {
            _ if envelope.is_collective => "a collective's message".to_owned(),
            Some(tag) => format!("tag {tag}"),
            None => "any tag".to_owned(),
        };
        Some(match envelope.communicator {
            0 => tag,
            other => format!("{tag} in communicator {other}"),
        })
    }
}
