//! The one table of settings. Reading, printing and the manual all derive from it.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::value::{Problem, Value};
use super::{
    AddressType, ConnectionManager, Count, CrashActions, Devices, Family, FenceMode, HookMode,
    LogLevel, Modules, OrAuto, OtherNames, PathMtu, ProfileMode, Reachability, Scoped, Signal,
    Size, StatsTrigger, SubnetPrefix, Subnets, Transports, UpTo,
};

/// One row of the table.
#[derive(Debug)]
pub struct Setting {
    /// The name, without `UCX_`.
    pub name: &'static str,
    /// The default, as it is printed.
    pub default: &'static str,
    /// What a value looks like.
    pub syntax: &'static str,
    /// What the setting does, line by line, each with a leading space.
    pub help: &'static [&'static str],
    pub(super) set: fn(&mut Config, &str) -> Result<(), Problem>,
    pub(super) show: fn(&Config) -> String,
}

macro_rules! settings {
    ($($(#[doc = $help:literal])+ $name:ident, $field:ident: $type:ty = $default:literal;)*) => {
        /// The value of every setting.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Config {
            $($(#[doc = $help])+ pub $field: $type,)*
            /// Only for printing.
            pub other_names: OtherNames,
        }

        impl Default for Config {
            fn default() -> Self {
                Self {
                    $($field: Value::parse($default).expect("every default is valid"),)*
                    other_names: OtherNames::default(),
                }
            }
        }

        /// Every setting, in the order of printing.
        pub static SETTINGS: &[Setting] = &[$(Setting {
            name: stringify!($name),
            default: $default,
            syntax: <$type as Value>::SYNTAX,
            help: &[$($help),+],
            set: |config, text| Value::parse(text).map(|value| config.$field = value),
            show: |config| config.$field.show(),
        },)*];
    };
}

settings! {
    /// The least severe messages to log.
    LOG_LEVEL, log_level: LogLevel = "WARN";

    /// Where the log goes: stderr (also when empty), stdout, or a file to append to.
    /// In a file's name, %p stands for the process id, %h for the host, %e for the program,
    /// %u and %i for the user's name and id, and %t for the time in seconds.
    LOG_FILE, log_file: String = "";

    /// The size at which the log file is rotated.
    LOG_FILE_SIZE, log_file_size: Size = "inf";

    /// How many full log files to keep, as NAME.1 (the newest), NAME.2 and so on.
    LOG_FILE_ROTATE, log_file_rotate: u32 = "0";

    /// Log only the messages of the source files whose path matches this pattern.
    LOG_FILE_FILTER, log_file_filter: String = "*";

    /// What to do before an error signal ends the process: print a backtrace, or wait for
    /// a debugger. With none, no signal is caught.
    HANDLE_ERRORS, handle_errors: CrashActions = "none";

    /// The signals to which UCX_HANDLE_ERRORS applies.
    ERROR_SIGNALS, error_signals: Vec<Signal> = "ILL,SEGV,BUS,FPE";

    /// Let ucx_top and ucx_vfs of the same user, and of root, look into the process.
    VFS_ENABLE, vfs_enable: bool = "y";

    /// Where statistics go: stdout, stderr, or file:NAME, with the marks of UCX_LOG_FILE.
    STATS_DEST, stats_dest: String = "";

    /// When they are written, besides at the end of each worker.
    STATS_TRIGGER, stats_trigger: StatsTrigger = "exit";

    /// Where the report of the library's memory goes at exit, likewise.
    MEMTRACK_DEST, memtrack_dest: String = "";

    /// The amount of that memory at which the report is written, and the process aborts.
    MEMTRACK_LIMIT, memtrack_limit: Size = "inf";

    /// What the profiler keeps: accum is the count and time of each call, and log the latest events.
    PROFILE_MODE, profile_mode: ProfileMode = "";

    /// The file that it writes at exit, with the marks of UCX_LOG_FILE.
    PROFILE_FILE, profile_file: String = "ucx_%h_%p.prof";

    /// The size of its log, in which new events replace old ones.
    PROFILE_LOG_SIZE, profile_log_size: Size = "4M";

    /// Warn about variables that start with UCX_ and have no effect.
    WARN_UNUSED_ENV_VARS, warn_unused_env_vars: bool = "y";

    /// Warn about named devices that this host lacks.
    WARN_INVALID_CONFIG, warn_invalid_config: bool = "y";

    /// The transports to use, in any order: self, posix (shared memory), cma (single
    /// copy on top of posix), tcp, rc, ud, srd, cuda and rocm. sm and shm mean posix,cma; mm and sysv
    /// mean posix; ib means rc,ud,srd.
    TLS, tls: Transports = "all";

    /// The network interfaces and RDMA ports to use, such as eth0 and mlx5_0:1, in any order.
    /// An RDMA device's name alone means all its ports.
    NET_DEVICES, net_devices: Devices = "all";

    /// The devices of posix and cma. The only one is memory, so a list without it turns both off.
    SHM_DEVICES, shm_devices: Devices = "all";

    /// The devices of self, likewise.
    SELF_DEVICES, self_devices: Devices = "all";

    /// The connection managers, in the order in which a client tries them. A listener accepts
    /// on all of them. Loopback addresses always use tcp.
    SOCKADDR_TLS_PRIORITY, sockaddr_tls_priority: Vec<ConnectionManager> = "rdmacm,tcp";

    /// The local address of rdmacm's clients. If it is empty, the route chooses.
    RDMA_CM_SOURCE_ADDRESS, rdma_cm_source_address: Option<IpAddr> = "";

    /// How many peers a worker will have. auto takes the application's estimate.
    NUM_EPS, num_eps: OrAuto<u32> = "auto";

    /// How many of the job's processes share this host's HCAs. auto takes the application's estimate,
    /// then the launcher's count, then the number of CPUs.
    NUM_PPN, num_ppn: OrAuto<u32> = "auto";

    /// This process's number among those, which spreads them over equally good RDMA ports. auto takes
    /// the application's, then the launcher's, then the process id.
    NODE_LOCAL_ID, node_local_id: OrAuto<u32> = "auto";

    /// Colon-separated directories that are searched for hardware modules before the
    /// library's own lib/ucx.
    MODULE_DIR, module_dir: String = "";

    /// The modules that may be used: ib, rdmacm, cuda, rocm and the built-in cma.
    MODULES, modules: Modules = "all";

    /// The message size from which data waits at the sender until the receive is posted
    /// (rendezvous). intra applies within a node and inter between nodes.
    RNDV_THRESH, rndv_thresh: Scoped<Size> = "intra:auto,inter:auto";

    /// The rendezvous threshold of sends that ask for fast local completion, as blocking
    /// MPI sends do. It applies where UCX_RNDV_THRESH is auto.
    RNDV_SEND_NBR_THRESH, rndv_send_nbr_thresh: Size = "256K";

    /// How much tagged data a worker keeps for receives that are not posted, and how much each
    /// stream keeps unread. Past it, sends wait for their receiver. auto is half of the memory that
    /// the host, the cgroup and ulimit allow the process.
    UNEXPECTED_LIMIT, unexpected_limit: Size = "auto";

    /// Let a thread serve peers and finish transfers while the application computes. With n,
    /// operations move only inside the application's calls.
    ASYNC_PROGRESS, async_progress: bool = "y";

    /// Let a cancel reach a send that already waits for its match at the receiver, which then
    /// decides. With n such a send goes on, as on upstream's UCX.
    CANCEL_AT_RECEIVER, cancel_at_receiver: bool = "y";

    /// The most network devices that one rendezvous is striped over.
    MAX_RNDV_RAILS, max_rndv_rails: u32 = "2";

    /// A rendezvous is striped over one device for each this many bytes, at most.
    MIN_RNDV_CHUNK_SIZE, min_rndv_chunk_size: Size = "16K";

    /// A device that is more than this many times slower than the fastest gets no stripes.
    MULTI_LANE_MAX_RATIO, multi_lane_max_ratio: f64 = "4";

    /// Log the protocols that are chosen, why, and what was measured: y, n, auto (at the debug level), or a
    /// pattern for the operations, such as *tag*.
    PROTO_INFO, proto_info: String = "auto";

    /// A weak fence orders the puts, gets and atomics of each endpoint, and never waits.
    /// A strong one orders those of all endpoints, by flushing the worker.
    FENCE_MODE, fence_mode: FenceMode = "weak";

    /// The shared memory that a worker's sends to all its peers may bring into use. Each peer
    /// gets an equal part, but at least 20K and at most 256K.
    SHM_RING_BUDGET, shm_ring_budget: Size = "1536K";

    /// The message size from which the sender and the receiver each copy a part of a
    /// single-copy transfer. inf leaves all of it to the receiver. With auto, each link times those two
    /// ways and the ring, and uses the fastest.
    CMA_SPLIT_THRESH, cma_split_thresh: Size = "auto";

    /// Where Yama restricts ptrace, let the other processes of the job reach this one's
    /// memory, which single copy needs.
    CMA_ALLOW_PTRACE, cma_allow_ptrace: bool = "y";

    /// The address families that TCP may use, the preferred one first.
    TCP_AF_PRIO, tcp_af_prio: Vec<Family> = "inet,inet6";

    /// The ports on which TCP may listen. With 0 the kernel chooses.
    TCP_PORT_RANGE, tcp_port_range: RangeInclusive<u16> = "0";

    /// Send small segments at once, without Nagle's algorithm.
    TCP_NODELAY, tcp_nodelay: bool = "y";

    /// The size of a socket's send buffer. With auto the kernel tunes it.
    TCP_SNDBUF, tcp_sndbuf: Size = "auto";

    /// The size of a socket's receive buffer. With auto the kernel tunes it.
    TCP_RCVBUF, tcp_rcvbuf: Size = "auto";

    /// How long a connection may be idle before keepalive probes it; inf turns keepalive off.
    TCP_KEEPIDLE, tcp_keepidle: OrAuto<Duration> = "auto";

    /// The time between keepalive's probes.
    TCP_KEEPINTVL, tcp_keepintvl: OrAuto<Duration> = "auto";

    /// How many probes may go unanswered before the peer counts as lost.
    TCP_KEEPCNT, tcp_keepcnt: OrAuto<u32> = "auto";

    /// How long sent data may stay unacknowledged before the peer counts as lost; inf leaves
    /// it to the kernel.
    TCP_USER_TIMEOUT, tcp_user_timeout: OrAuto<Duration> = "auto";

    /// Use bridge interfaces too.
    TCP_BRIDGE_ENABLE, tcp_bridge_enable: bool = "n";

    /// Let the later sends of a burst wait for the next poll, where they share
    /// one system call.
    TCP_COALESCE, tcp_coalesce: bool = "y";

    /// The size of each of the two pinned buffers through which a transfer between a GPU and
    /// a link passes. It is kept between 64K and 64M.
    GPU_STAGING_SIZE, gpu_staging_size: Size = "512K";

    /// How many GPU allocations of other processes stay mapped between transfers. Their owners
    /// cannot reuse that memory meanwhile.
    GPU_IPC_CACHE, gpu_ipc_cache: u32 = "64";

    /// n is the same as UCX_GPU_IPC_CACHE=0, for NVIDIA's GPUs.
    CUDA_IPC_CACHE, cuda_ipc_cache: bool = "y";

    /// The same for AMD's GPUs.
    ROCM_IPC_CACHE_IPC_HANDLES, rocm_ipc_cache_ipc_handles: bool = "y";

    /// The index in an RDMA port's GID table, up to 255. auto prefers a routable
    /// address, then RoCE v2, then IPv4.
    IB_GID_INDEX, ib_gid_index: UpTo<255> = "auto";

    /// Use only the InfiniBand ports on this subnet. Empty allows any.
    IB_SUBNET_PREFIX, ib_subnet_prefix: SubnetPrefix = "";

    /// Use only the RoCE GIDs on these subnets.
    IB_ROCE_SUBNETS, ib_roce_subnets: Subnets = "all";

    /// Which RoCE v2 peers count as within a port's reach: those to which its network interface has
    /// a route, those on its own subnet, or all.
    IB_ROCE_REACHABILITY_MODE, ib_roce_reachability_mode: Reachability = "route";

    /// y is the same as UCX_IB_ROCE_REACHABILITY_MODE=local_subnet.
    IB_ROCE_LOCAL_SUBNET, ib_roce_local_subnet: bool = "n";

    /// The prefix length of that subnet. auto is the interface's.
    IB_ROCE_SUBNET_PREFIX_LEN, ib_roce_subnet_prefix_len: Count<128> = "auto";

    /// Send a GRH on InfiniBand, and count other subnets as within reach.
    IB_IS_GLOBAL, ib_is_global: bool = "n";

    /// ib_site_local and ib_global are the same as UCX_IB_IS_GLOBAL=y.
    IB_ADDR_TYPE, ib_addr_type: AddressType = "auto";

    /// Reach other InfiniBand subnets by the FLID in a peer's GID, where both sides have one.
    IB_FLID_ROUTE, ib_flid_route: bool = "y";

    /// The LID of the router to other InfiniBand subnets, for peers with no FLID. It brings those within reach.
    IB_ROUTER_LID, ib_router_lid: UpTo<0xbfff> = "auto";

    /// The longest RDMA packet, for a path that carries less than its ports say.
    IB_PATH_MTU, ib_path_mtu: PathMtu = "default";

    /// The PKey of the InfiniBand partition. auto takes the first of which the port is a full member.
    IB_PKEY, ib_pkey: UpTo<0xffff> = "auto";

    /// The service level, up to 15. auto is 0.
    IB_SL, ib_sl: UpTo<15> = "auto";

    /// The traffic class, up to 255, which on RoCE v2 holds the DSCP. There auto is the
    /// port's global class, or else 106. Elsewhere it is 0.
    IB_TRAFFIC_CLASS, ib_traffic_class: UpTo<255> = "auto";

    /// How many routers an RDMA packet may pass, up to 255. auto is 255.
    IB_HOP_LIMIT, ib_hop_limit: Count<255> = "auto";

    /// Let the HCA reorder its PCIe writes to the buffers of RDMA reads. auto means y.
    IB_PCI_RELAXED_ORDERING, ib_pci_relaxed_ordering: OrAuto<bool> = "auto";

    /// Let the HCA read and write GPU memory itself, by dma-buf or nvidia-peermem.
    /// With y as with auto, what it cannot reach goes through the host.
    IB_GPU_DIRECT_RDMA, ib_gpu_direct_rdma: OrAuto<bool> = "auto";

    /// Let the HCA do peers' 64-bit additions and compare-and-swaps on this process's memory.
    /// auto does so if they are atomic with the CPU's. y is only for programs that
    /// change those words in no other way.
    IB_ATOMICS, ib_atomics: OrAuto<bool> = "auto";

    /// A worker's receive buffers on each port, of 16K each, up to 65535. auto grows from 128
    /// to 4096, with its peers and their bursts.
    IB_RX_QUEUE_LEN, ib_rx_queue_len: Count<0xffff> = "auto";

    /// How many sends may be in flight on each port, up to 65535, before each peer is held to two.
    /// auto is 512.
    IB_TX_QUEUE_LEN, ib_tx_queue_len: Count<0xffff> = "auto";

    /// How many peers a worker reaches by RC before it uses UD, if UCX_TLS allows both.
    /// auto is 256, or fewer if the HCA's QPs would not do for all processes of the host.
    RC_MAX_NUM_EPS, rc_max_num_eps: Count<{ u32::MAX }> = "auto";

    /// How long the HCA waits before it retransmits an RC packet. auto is 1s for an endpoint
    /// that handles errors, and otherwise 8s on RoCE and 32s on InfiniBand.
    RC_TIMEOUT, rc_timeout: OrAuto<Duration> = "auto";

    /// How often RC retransmits a packet before the peer counts as lost, up to 7. auto is 6,
    /// since Soft-RoCE takes 7 to mean for ever.
    RC_RETRY_COUNT, rc_retry_count: Count<7> = "auto";

    /// How long a peer may leave UD, or an RC wireup, unanswered before it counts as lost.
    /// auto is 30s for an endpoint that handles errors, and otherwise 15m.
    UD_TIMEOUT, ud_timeout: OrAuto<Duration> = "auto";

    /// How long a peer may be silent over RDMA before it is probed. auto is 20s for an endpoint
    /// that handles errors, and otherwise 15m.
    KEEPALIVE_INTERVAL, keepalive_interval: OrAuto<Duration> = "auto";

    /// How much memory stays registered for RDMA after use, in each registration cache.
    /// With 0, no memory calls are hooked for it.
    RCACHE_MAX_SIZE, rcache_max_size: Size = "inf";

    /// Cache RDMA registrations. n is the same as UCX_RCACHE_MAX_SIZE=0, and auto means y.
    RCACHE_ENABLE, rcache_enable: OrAuto<bool> = "auto";

    /// Allow hooks for memory events. n is the same as UCX_MEM_MMAP_HOOK_MODE=none.
    MEM_EVENTS, mem_events: bool = "y";

    /// How memory calls are hooked, once something asks for their events: bistro patches
    /// the C library's code, and reloc the dynamic linker's tables.
    MEM_MMAP_HOOK_MODE, mem_mmap_hook_mode: HookMode = "bistro";
}
