//! A transfer: one executor adds up its sources, and writes the sum to each destination.

use serde::{Deserialize, Serialize};
use ucx_ucs::config::Size;

/// The most sources, and the most destinations, of one transfer.
pub const MAX_BUFFERS: usize = 8;

/// Transfers move whole `f32` values.
pub const ELEMENT: usize = size_of::<f32>();

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemoryKind {
    Pinned,
    Coherent,
    NonCoherent,
    Uncached,
    Unpinned,
    /// Pinned host memory on the NUMA node of a GPU.
    NearGpu,
    Device,
    FineGrained,
    DeviceUncached,
    Managed,
}

impl MemoryKind {
    /// In the order of `CPU_MEM_TYPE`.
    pub const BY_NODE: [Self; 5] = [
        Self::Pinned,
        Self::Coherent,
        Self::NonCoherent,
        Self::Uncached,
        Self::Unpinned,
    ];
    /// In the order of `GPU_MEM_TYPE`.
    pub const ON_DEVICE: [Self; 4] = [
        Self::Device,
        Self::FineGrained,
        Self::DeviceUncached,
        Self::Managed,
    ];

    pub fn letter(self) -> char {
        b"CBDKHPGFUM"[self as usize].into()
    }

    pub fn from_letter(letter: char) -> Option<Self> {
        let mut all = Self::BY_NODE
            .into_iter()
            .chain([Self::NearGpu])
            .chain(Self::ON_DEVICE);
        all.find(|kind| kind.letter() == letter)
    }

    pub fn is_on_device(self) -> bool {
        Self::ON_DEVICE.contains(&self)
    }

    /// Whether it stays on its GPU, out of a CPU's reach.
    pub fn is_private(self) -> bool {
        self.is_on_device() && self != Self::Managed
    }

    /// What its index counts.
    pub fn device(self) -> Device {
        match Self::BY_NODE.contains(&self) {
            true => Device::Node,
            false => Device::Gpu,
        }
    }
}

/// The things that indices count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Node,
    Gpu,
    Nic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    pub rank: usize,
    pub kind: MemoryKind,
    pub index: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ExecutorKind {
    Cpu,
    Kernel,
    Dma,
    BatchedDma,
    TensorMover,
    Nic,
    Ucp,
}

impl ExecutorKind {
    pub const ALL: [Self; 7] = [
        Self::Cpu,
        Self::Kernel,
        Self::Dma,
        Self::BatchedDma,
        Self::TensorMover,
        Self::Nic,
        Self::Ucp,
    ];

    pub fn letter(self) -> char {
        b"CGDBTIU"[self as usize].into()
    }

    pub fn from_letter(letter: char) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.letter() == letter)
    }

    pub fn name(self) -> &'static str {
        ["CPU", "GPU", "DMA", "BMA", "TDM", "NIC", "UCP"][self as usize]
    }

    /// What its index counts.
    pub fn device(self) -> Device {
        match self {
            Self::Cpu | Self::Ucp => Device::Node,
            Self::Nic => Device::Nic,
            _ => Device::Gpu,
        }
    }

    pub fn crosses_ranks(self) -> bool {
        matches!(self, Self::Nic | Self::Ucp)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Executor {
    pub rank: usize,
    pub kind: ExecutorKind,
    pub index: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfer {
    pub sources: Vec<Memory>,
    pub executor: Executor,
    /// The NIC at the other end, for a NIC executor.
    pub peer_nic: Option<usize>,
    pub destinations: Vec<Memory>,
    pub sub_executors: usize,
    pub bytes: usize,
}

impl Transfer {
    /// A transfer by one sub-executor.
    pub fn copy(from: Memory, executor: Executor, to: Memory, bytes: usize) -> Self {
        Self {
            sources: vec![from],
            executor,
            peer_nic: None,
            destinations: vec![to],
            sub_executors: 1,
            bytes,
        }
    }

    pub fn memories(&self) -> impl Iterator<Item = &Memory> {
        self.sources.iter().chain(&self.destinations)
    }

    /// The rank at the other end from the executor.
    pub fn peer_rank(&self) -> usize {
        let mut ranks = self.memories().map(|memory| memory.rank);
        let own = self.executor.rank;
        ranks.find(|&rank| rank != own).unwrap_or(own)
    }

    /// Whether the executor is on the rank of the destination, and not on that of the source.
    pub fn pulls(&self) -> bool {
        (self.sources.iter()).any(|source| source.rank != self.executor.rank)
    }

    /// The sources, the executor and the destinations, as a file has them.
    pub fn spell(&self, with_ranks: bool) -> [String; 3] {
        let name = |rank, letter, index| match with_ranks {
            true => format!("R{rank}{letter}{index}"),
            false => format!("{letter}{index}"),
        };
        let list = |memories: &[Memory]| match memories {
            [] => "N".to_owned(),
            _ => (memories.iter())
                .map(|memory| name(memory.rank, memory.kind.letter(), memory.index))
                .collect(),
        };
        let Executor { rank, kind, index } = self.executor;
        let peer = self.peer_nic.map_or(String::new(), |nic| format!(".{nic}"));
        let executor = name(rank, kind.letter(), index) + &peer;
        [list(&self.sources), executor, list(&self.destinations)]
    }

    /// As a table of results has it.
    pub fn describe(&self, with_ranks: bool) -> String {
        let [from, executor, to] = self.spell(with_ranks);
        format!("{from} -> {executor}:{} -> {to}", self.sub_executors)
    }
}

/// The line that runs exactly these transfers.
pub fn line_of(transfers: &[Transfer], with_ranks: bool) -> String {
    let mut line = format!("-{}", transfers.len());
    for transfer in transfers {
        let triplet = transfer.spell(with_ranks).join("->");
        line += &format!(" ({triplet} {} {})", transfer.sub_executors, transfer.bytes);
    }
    line
}

/// Reads a size such as `256M`.
pub fn parse_size(text: &str) -> Result<usize, String> {
    match Size::parse_bytes(text) {
        Some(bytes) if bytes % ELEMENT == 0 => Ok(bytes),
        Some(bytes) => Err(format!(
            "a size must be a multiple of {ELEMENT}, and {bytes} is not"
        )),
        None => Err(format!(
            "{} is not a size; write one like 4096, 64K, 256M or 1G",
            quote(text)
        )),
    }
}

/// The shortest exact spelling that [`parse_size`] reads.
pub fn spell_size(bytes: usize) -> String {
    Size::Bytes(bytes).to_string()
}

/// A user's text as a message shows it: short, and with nothing for a terminal to act on.
pub fn quote(text: &str) -> String {
    const SHOWN: usize = 40;
    let start: String = text
        .chars()
        .take(SHOWN)
        .flat_map(char::escape_debug)
        .collect();
    let more = if text.chars().nth(SHOWN).is_some() {
        "..."
    } else {
        ""
    };
    format!("`{start}{more}`")
}
