//! Every variable. Each has a flag of the same name.

use std::ops::RangeInclusive;

/// What a variable's text may be.
#[derive(Debug)]
pub enum Kind {
    Switch,
    Number(RangeInclusive<i64>),
    /// Numbers with commas between them.
    List(RangeInclusive<i64>),
    /// Anything else, with its name in the help.
    Text(&'static str),
}
use Kind::{List, Number, Switch, Text};

#[derive(Debug)]
pub struct Variable {
    pub name: &'static str,
    pub kind: Kind,
    /// Empty where there is none, or where it depends on the preset or the machine.
    pub default: &'static str,
    pub help: &'static str,
    pub section: Section,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Common,
    Output,
    Ranks,
    Nic,
    Gpu,
    Preset,
}

impl Section {
    pub fn title(self) -> &'static str {
        ["Common", "Output", "Ranks", "NIC", "GPU", "Presets"][self as usize]
    }
}

const MOST: i64 = i32::MAX as i64;

macro_rules! variables {
    ($($section:ident { $($name:ident: $kind:expr, $default:literal, $help:literal;)* })*) => {
        $($(pub static $name: Variable = Variable {
            name: stringify!($name),
            kind: $kind,
            default: $default,
            help: $help,
            section: Section::$section,
        };)*)*
        pub static ALL: &[&Variable] = &[$($(&$name,)*)*];
    };
}

variables! {
    Common {
        NUM_ITERATIONS: Number(-MOST..=MOST), "10", "Timed iterations of each test; negative: seconds; 0: until interrupted";
        NUM_SUBITERATIONS: Number(0..=MOST), "1", "Repeats within an iteration; 0: as NUM_ITERATIONS=0";
        NUM_WARMUPS: Number(0..=MOST), "3", "Untimed iterations before the others";
        ALWAYS_VALIDATE: Number(-MOST..=MOST), "0", "Check destinations: 0 at the end; 1 after each iteration, and clear them; -1 never";
        VALIDATE_SOURCE: Switch, "0", "Check the sources before a test";
        BLOCK_BYTES: Number(4..=MOST), "256", "Sub-executors get multiples of this many bytes";
        BYTE_OFFSET: Number(0..=MOST), "0", "Bytes from the start of an allocation to its buffer";
        FILL_PATTERN: Text("HEX"), "", "Bytes to repeat in the sources, as in DEADBEEF";
        FILL_COMPRESS: List(0..=100), "", "Percentages of 64-byte lines: random, then with half of each 2, 4, 8 and 64 bytes zero";
        SWEEP_MIN_POW2: Number(2..=48), "10", "A size of 0 sweeps from 2 to this power";
        SWEEP_MAX_POW2: Number(2..=48), "29", "A size of 0 sweeps up to 2 to this power";
        SAMPLING_FACTOR: Number(1..=1024), "1", "Sizes of a sweep in each doubling";
        CONTINUE_ON_ERROR: Switch, "0", "Go on after a mismatch, and fail at the end";
        USE_INTERACTIVE: Switch, "0", "Wait for Enter before and after the iterations of each test";
        TB_CPU_COPY: Text("NAME"), "auto", "The CPU's copy routine: auto, libc, or one that `ucx_info -M` names";
        TB_SHOW_ALL_NUMA: Switch, "0", "Count NUMA nodes without cores too";
        TB_CORRUPT_OFFSET: Number(0..=i64::MAX), "", "Damage this byte of each destination, to show that validation sees it";
    }
    Output {
        HIDE_ENV: Switch, "0", "Do not list the settings";
        OUTPUT_TO_CSV: Switch, "0", "Print tables as CSV";
        SHOW_BORDERS: Switch, "1", "Draw the borders of tables";
        SHOW_ITERATIONS: Switch, "0", "Show each iteration, fastest first, and the standard deviation";
        SHOW_PERCENTILES: List(1..=99), "", "Show these percentiles of the iterations' times";
        TB_PROGRESS: Switch, "", "Show a progress bar on standard error; by default if that is a terminal";
        TB_DUMP_CFG_FILE: Text("FILE"), "", "Write each test there as a line that runs it again";
        TB_DUMP_LINES: Number(0..=16_384), "0", "Print this many 64-byte lines of the first source's data";
        TB_VERBOSE: Switch, "0", "Log each rank's steps on standard error";
    }
    Ranks {
        TB_NUM_RANKS: Number(1..=65_536), "", "The number of ranks, where no launcher gives it";
        TB_RANK: Number(0..=65_535), "0", "This process's rank, with TB_NUM_RANKS";
        TB_MASTER_ADDR: Text("HOST"), "", "Where rank 0 is";
        TB_MASTER_PORT: Number(0..=65_535), "29500", "The port of rank 0; with 0 it picks one and prints it";
        TB_MASTER_IFACE: Text("NAME"), "", "The interface whose address rank 0 gives to the others";
        TB_JOIN_SECONDS: Number(1..=MOST), "300", "How long ranks wait for each other at the start";
        TB_SINGLE_LOG: Switch, "0", "Only rank 0 logs";
        TB_SEND_USLEEP: Number(0..=MOST), "0", "Microseconds to wait after each message to another rank";
        TB_PAUSE: Switch, "0", "Stop at the start, until a debugger or SIGCONT continues the process";
    }
    Nic {
        IB_PORT_NUMBER: Number(1..=255), "1", "The port of each NIC";
        IB_GID_INDEX: Number(-1..=255), "-1", "The GID; -1 chooses by ROCE_VERSION and IP_ADDRESS_FAMILY";
        ROCE_VERSION: Number(1..=2), "2", "The version of RoCE to prefer";
        IP_ADDRESS_FAMILY: Number(4..=6), "4", "The version of IP to prefer";
        NIC_CHUNK_BYTES: Number(4..=1 << 31), "1073741824", "The most bytes in one work request";
        NIC_CQ_POLL_BATCH: Number(1..=1024), "4", "Completions to ask for in one poll";
        NIC_RELAX_ORDER: Switch, "1", "Register memory with relaxed ordering";
        NIC_SERVICE_LEVEL: Number(0..=15), "0", "The service level";
        NIC_TRAFFIC_CLASS: Number(0..=255), "0", "The traffic class, for RoCE";
        TB_NIC_FILTER: Text("REGEX"), "", "Count only the NICs whose names match";
    }
    Gpu {
        GFX_BLOCK_SIZE: Number(32..=1024), "256", "Threads in a block of the kernel";
        GFX_BLOCK_ORDER: Number(0..=2), "0", "The blocks of several transfers: 0 in sequence, 1 interleaved, 2 shuffled";
        GFX_UNROLL: Number(0..=32), "4", "Words that a thread loads before it stores them; 0: the default";
        GFX_WORD_SIZE: Number(1..=4), "4", "Values in a word: 1, 2 or 4";
        GFX_TEMPORAL: Number(0..=3), "0", "Bypass the cache in: 0 nothing, 1 loads, 2 stores, 3 both";
        GFX_SINGLE_TEAM: Switch, "0", "A transfer's blocks stride through all of it, and get no part each";
        TDM_BLOCK_SIZE: Number(32..=1024), "256", "Threads in a block of the tensor mover";
        TDM_BLOCK_ORDER: Number(0..=2), "0", "As GFX_BLOCK_ORDER, for the tensor mover";
        TDM_LDS_BYTES: Number(0..=1 << 20), "0", "Shared memory that a block of the tensor mover stages in; 0: the most";
        MIN_VAR_SUBEXEC: Number(1..=4096), "1", "The least blocks to try for a kernel with 0 sub-executors";
        MAX_VAR_SUBEXEC: Number(0..=4096), "0", "The most blocks to try; 0: as many as the GPU has units";
        USE_HIP_EVENTS: Switch, "1", "Time GPUs by their events, and not by the CPU's clock";
        USE_SINGLE_STREAM: Switch, "1", "One launch runs all transfers of a kernel executor";
        VALIDATE_ON_DEVICE: Switch, "0", "A kernel checks device memory, which is then not copied to the host";
    }
    Preset {
        NUM_CPU_DEVICES: Number(0..=MOST), "", "The most NUMA nodes of each rank to use; by default all";
        NUM_GPU_DEVICES: Number(0..=MOST), "", "The most GPUs of each rank to use; by default all";
        NUM_CPU_SE: Number(1..=4096), "4", "Threads of a CPU transfer";
        NUM_GPU_SE: Number(1..=4096), "", "Blocks of a GPU transfer; by default all units in p2p, enough to fill them in hbm, else 4";
        NUM_UCP_SE: Number(1..=4096), "1", "Pairs of workers of a transfer between ranks";
        NUM_SUB_EXEC: Number(1..=4096), "8", "a2a, rings: blocks of a GPU transfer; if given, also threads of a CPU transfer";
        NUM_QUEUE_PAIRS: Number(0..=4096), "", "Queue pairs of a NIC transfer, by default 1; in a2a and rings, adds a ring of those";
        CPU_MEM_TYPE: Number(0..=4), "0", "Host memory: 0 C, 1 B, 2 D, 3 K, 4 H";
        GPU_MEM_TYPE: Number(0..=3), "0", "Device memory: 0 G, 1 F, 2 U, 3 M";
        MEM_TYPE: Number(0..=4), "", "As one of those two, for presets with one kind of memory; by default 2 in a2a on GPUs, else 0";
        SRC_MEM_TYPE: Number(0..=4), "2", "nicp2p: MEM_TYPE for sources";
        DST_MEM_TYPE: Number(0..=4), "2", "nicp2p: MEM_TYPE for destinations";
        USE_REMOTE_READ: Switch, "0", "The destination executes, and not the source";
        USE_RDMA_READ: Switch, "0", "The same, for NICs";
        USE_GPU_DMA: Switch, "0", "p2p, podp2p: GPUs copy by DMA";
        USE_DMA_EXEC: Switch, "0", "a2a, rings: GPUs copy by DMA";
        USE_TDM_EXEC: Switch, "0", "GPUs copy with the tensor mover";
        USE_CPU_MEM: Switch, "0", "NICs use host memory even where there are GPUs";
        USE_CPU_SRC_MEM: Switch, "0", "nicp2p: the same, for sources";
        USE_CPU_DST_MEM: Switch, "0", "nicp2p: the same, for destinations";
        SHOW_DETAILS: Switch, "0", "Also print the table of each test";
        P2P_MODE: Number(0..=2), "0", "p2p, podp2p: 0 both, 1 one way, 2 both ways at once";
        A2A_MODE: Text("MODE"), "0", "a2a: 0 copy, 1 read, 2 write, or SOURCES:DESTINATIONS";
        A2A_LOCAL: Switch, "", "Each device also sends to itself; by default only one that is alone";
        A2A_DIRECT: Switch, "1", "a2a: leave out GPUs that cannot reach each other's memory";
        STRIDE: Number(1..=MOST), "1", "rings, poda2a: take the devices in steps of this many";
        RING_SIZE: Number(1..=MOST), "", "rings: devices in each; by default all";
        GROUP_SIZE: Number(1..=MOST), "", "poda2a: devices in each group; by default all";
        PARALLEL_LVL: Number(0..=1), "0", "podp2p: 0 one pair of devices at a time, 1 different pairs of ranks at once";
        NUM_PLANES: Number(1..=MOST), "1", "nica2a: planes to divide the NICs into";
        PLANE_STRIDE: Number(1..=MOST), "1", "nica2a: STRIDE for the planes";
        NUM_GROUPS: Number(1..=MOST), "1", "nica2a: groups in each plane";
        GROUP_STRIDE: Number(1..=MOST), "1", "nica2a: STRIDE for the groups";
        PARALLEL_NODE: Switch, "1", "nicp2p: all ranks send at the same time";
        NIC_PARALLEL_LEVEL: Number(1..=MOST), "", "nicp2p: NICs of a rank that send at the same time; by default all";
        SWEEP_SRC: Text("LETTERS"), "", "Kinds of source; by default CG in sweep, and the device's own in one2all";
        SWEEP_EXE: Text("LETTERS"), "", "Kinds of executor; by default CDGU in sweep";
        SWEEP_DST: Text("LETTERS"), "", "Kinds of destination, as SWEEP_SRC";
        SWEEP_MIN: Number(1..=4096), "1", "The least transfers at once; in scaling and schmoo, sub-executors";
        SWEEP_MAX: Number(0..=4096), "", "The most, or 0 for all; by default 24 in sweep, all peers in one2all, else 32 blocks or all cores";
        SWEEP_FILE: Text("FILE"), "lastSweep.cfg", "sweep: TB_DUMP_CFG_FILE, under its own name";
        SWEEP_TEST_LIMIT: Number(0..=MOST), "0", "sweep: stop after this many tests; 0: no limit";
        SWEEP_TIME_LIMIT: Number(0..=MOST), "0", "sweep: stop after this many seconds; 0: no limit";
        SWEEP_SEED: Number(0..=i64::MAX), "", "sweep: the random seed; by default the time";
        SWEEP_RAND_BYTES: Switch, "0", "sweep: random sizes up to BYTES";
        SWEEP_DIR: Number(0..=1), "0", "one2all: 0 outward, 1 inward";
        EXE_INDEX: Number(0..=MOST), "0", "one2all, bmasweep: the device that executes";
        LOCAL_IDX: Number(0..=MOST), "0", "scaling, schmoo, memcpy: the device that executes";
        REMOTE_IDX: Number(0..=MOST), "", "schmoo: the other device; by default the next";
        LOCAL_COPY: Switch, "0", "bmasweep: the GPU also copies to itself";
        SIZE_LIST: Text("SIZES"), "1K,16M,256M", "smoketest: the sizes, where BYTES is not given";
        GFX_SE_LIST: Text("COUNTS"), "1,all", "smoketest: sub-executors of CPUs and kernels";
        SE_MAX_BYTES: Text("SIZE"), "128M", "smoketest: leave out tests that give one block of a kernel more";
        TEST_LIST: Text("CHECKS"), "", "smoketest: numbers and ranges of checks, as in 1,3-5, or dma, gfx or fast; by default all";
        USE_BDMA: Switch, "0", "smoketest: the checks of DMA use batched DMA";
        NUM_ROUNDS: Number(1..=MOST), "5", "memcpy: turns that each routine gets";
        NUM_SUB_EXECS: List(1..=4096), "", "Tuning presets, memcpy: sub-executors to try";
        GFX_SUB_EXECS: List(1..=4096), "", "bmasweep: also try a kernel with these";
        BLOCKSIZES: List(32..=1024), "", "Tuning presets, hbm, empty: threads in a block";
        UNROLLS: List(1..=32), "", "a2asweep, gfxsweep, hbm: values of GFX_UNROLL";
        WORDSIZES: List(1..=4), "4", "gfxsweep: values of GFX_WORD_SIZE";
        TEMPORAL_MODES: List(0..=3), "0", "gfxsweep: values of GFX_TEMPORAL";
        LDS_BYTES: List(0..=1 << 20), "8192,16384,32768,65536,0", "tdmsweep: values of TDM_LDS_BYTES";
        BLOCK_ORDERS: List(0..=2), "0", "tdmsweep: values of TDM_BLOCK_ORDER";
        GFX_TRANSFER: Text("TRIPLET"), "R0G0->R0G0->R0G0", "gfxsweep: the transfer";
        TDM_TRANSFER: Text("TRIPLET"), "G0->T0->G0", "tdmsweep: the transfer";
        NUM_TRANSFERS: Number(1..=4096), "1", "gfxsweep, tdmsweep: copies of it that run at once";
        ELEM_BYTES: List(4..=16), "16,8", "hbm: bytes in a word: 4, 8 or 16";
        TEMPORAL_MASK: Number(1..=3), "3", "hbm: 1 usual loads, 2 loads that bypass the cache, 3 each";
        NUM_BUFFERS: Number(1..=1024), "2", "hbm: read this many times BYTES, so that no cache holds it";
        GPU_INDICES: List(0..=MOST), "", "hbm: the GPUs of each rank; by default all";
        BATCHSIZES: List(0..=65_536), "0,1,16,256", "empty: launches that are timed together";
        GRIDSIZES: List(1..=1 << 20), "", "empty: blocks in a launch; by default as many as the GPU has units";
        LIMIT_UDIR: Text("GB/S"), "", "healthcheck: the least for one way; by default 45 on an MI300X";
        LIMIT_BDIR: Text("GB/S"), "", "healthcheck: the least for both ways together; by default 91 on an MI300X";
        LIMIT_A2A: Text("GB/S"), "", "healthcheck: the least for each transfer of all to all; by default 42 on an MI300X";
    }
}

/// TransferBench's variables that would change what a GPU executor measures, but are not
/// implemented. Each comes with the value that asks for nothing.
pub const ABSENT_FOR_GPUS: &[(&str, &str)] = &[
    ("CU_MASK", ""),
    ("XCC_PREF_TABLE", ""),
    ("GFX_KERNEL", "0"),
    ("GFX_SE_TYPE", "0"),
    ("GFX_WAVE_ORDER", "0"),
    ("USE_HSA_DMA", "0"),
    ("USE_SPRAY", "0"),
    ("USE_FINE_GRAIN", "0"),
    ("CRITERIA", "1"),
    ("KERNELS", "0"),
    ("WAVE_ORDERS", "0"),
    ("SWEEP_XGMI_MIN", "0"),
    ("SWEEP_XGMI_MAX", "-1"),
];
