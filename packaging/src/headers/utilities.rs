//! The headers of the utilities in `libucs`, which `ucp.h` and `uct.h` do not need.

use super::catalog::{
    ASYNC_FWD, COMPILER_DEF, CONFIG_TYPES, Header, MEMORY_TYPE, STATS_FWD, STATUS, TOPO,
};

const ARCH_OPTS: &str = "ucs/arch/global_opts.h";
const ARRAY: &str = "ucs/datastruct/array.h";
const ATOMIC: &str = "ucs/arch/atomic.h";
const BITOPS: &str = "ucs/arch/bitops.h";
const DEBUG: &str = "ucs/debug/debug.h";
const EVENT_SET: &str = "ucs/sys/event_set.h";
const GLOBAL_OPTS: &str = "ucs/config/global_opts.h";
const KHASH: &str = "ucs/datastruct/khash.h";
pub const LIST: &str = "ucs/datastruct/list.h";
const MATH: &str = "ucs/sys/math.h";
const MPOOL: &str = "ucs/datastruct/mpool.h";
pub const NUMA: &str = "ucs/memory/numa.h";
const PARSER: &str = "ucs/config/parser.h";
const PGTABLE: &str = "ucs/datastruct/pgtable.h";
const PREPROCESSOR: &str = "ucs/sys/preprocessor.h";
const PROFILE_DEFS: &str = "ucs/profile/profile_defs.h";
const PROFILE_ON: &str = "ucs/profile/profile_on.h";
const QUEUE_TYPES: &str = "ucs/datastruct/queue_types.h";
const SPINLOCK: &str = "ucs/type/spinlock.h";
const STRING_BUFFER: &str = "ucs/datastruct/string_buffer.h";
const STUBS: &str = "ucs/sys/stubs.h";
const TIME_DEF: &str = "ucs/time/time_def.h";

/// One header: its path, its summary, the module that it declares, its file under `c/ucs`, and
/// what it includes.
macro_rules! header {
    ($path:expr, $summary:literal $(, mod $module:literal)? $(, c $file:literal)?; $($include:expr),*) => {
        Header {
            path: $path,
            summary: $summary,
            module: [$(Some($module),)? None][0],
            includes: &[$($include),*],
            helpers: concat!($(include_str!(concat!("c/ucs/", $file)))?),
        }
    };
}

/// A path that upstream has for one architecture. Ours is the same for all, and includes `common`.
const fn for_architecture(path: &'static str, common: &'static [&'static str]) -> Header {
    Header {
        path,
        summary: "Another name for the header that every architecture shares.",
        module: None,
        includes: common,
        helpers: "",
    }
}

pub const HEADERS: &[Header] = &[
    header! { "ucp/api/device/ucp_host.h", "Operations that a GPU starts by itself, which this library does not offer.",
    mod "ucp/device";
    "ucp/api/ucp_def.h", COMPILER_DEF, STATUS, "sys/types.h" },
    header! { "ucs/algorithm/crc.h", "Checksums.",
    mod "ucs/crc";
    COMPILER_DEF },
    header! { "ucs/algorithm/qsort_r.h", "Sorting.",
    mod "ucs/qsort_r", c "qsort_r.h";
    COMPILER_DEF },
    header! { "ucs/algorithm/string_distance.h", "How alike two strings are.",
    mod "ucs/string_distance";
    COMPILER_DEF },
    header! { ATOMIC, "Atomic operations on integers.",
    c "atomic.h";
    "stdint.h" },
    header! { BITOPS, "Finding and counting bits.",
    c "bitops.h";
    COMPILER_DEF, "string.h" },
    header! { ARCH_OPTS, "Options that depend on the CPU.",
    mod "ucs/arch_opts";
    PARSER, COMPILER_DEF },
    header! { ASYNC_FWD, "Handlers of descriptors and timers, which run in the background.",
    mod "ucs/async_fwd", c "async_fwd.h";
    CONFIG_TYPES, COMPILER_DEF, EVENT_SET, TIME_DEF, STATUS },
    header! { GLOBAL_OPTS, "The options of the whole process.",
    mod "ucs/global_opts";
    ARCH_OPTS, CONFIG_TYPES, STATS_FWD, COMPILER_DEF, TOPO, STATUS, "stdio.h" },
    header! { PARSER, "Tables of a client's own settings.",
    mod "ucs/parser", c "parser.h";
    CONFIG_TYPES, LIST, STRING_BUFFER, COMPILER_DEF, STUBS, STATUS, "stdio.h" },
    header! { ARRAY, "Arrays that grow, or that fill storage of the caller's.",
    mod "ucs/array", c "array.h";
    COMPILER_DEF, MATH, PREPROCESSOR, STATUS, "limits.h", "string.h" },
    header! { "ucs/datastruct/hlist.h", "Lists whose head is one pointer, and can be moved.",
    c "hlist.h";
    LIST },
    header! { KHASH, "Hash tables.",
    c "khash.h";
    "limits.h", "stdint.h", "stdlib.h", "string.h" },
    header! { LIST, "Circular lists whose links are inside their elements.",
    mod "ucs/list", c "list.h";
    DEBUG, COMPILER_DEF },
    header! { MPOOL, "Pools of objects of one size.",
    mod "ucs/mpool";
    STRING_BUFFER, COMPILER_DEF, STATUS },
    header! { "ucs/datastruct/mpool_set.h", "Pools for several sizes.",
    mod "ucs/mpool_set";
    MPOOL, COMPILER_DEF },
    header! { PGTABLE, "Tables of address ranges that do not overlap.",
    mod "ucs/pgtable", c "pgtable.h";
    CONFIG_TYPES, COMPILER_DEF, STATUS },
    header! { QUEUE_TYPES, "The types of singly linked queues.",
    c "queue_types.h"; },
    header! { STRING_BUFFER, "Strings that are built piece by piece.",
    mod "ucs/string_buffer", c "string_buffer.h";
    ARRAY, COMPILER_DEF, STATUS, "stdarg.h", "stdio.h", "sys/socket.h", "sys/uio.h" },
    header! { "ucs/datastruct/string_set.h", "Sets of strings.",
    mod "ucs/string_set", c "string_set.h";
    KHASH, STRING_BUFFER, COMPILER_DEF, STATUS },
    header! { DEBUG, "Signal handlers and memory checkers.",
    mod "ucs/debug", c "debug.h";
    COMPILER_DEF },
    header! { "ucs/debug/log_def.h", "A client's messages in the library's log, and handlers for both.",
    mod "ucs/log", c "log_def.h";
    GLOBAL_OPTS, COMPILER_DEF, "stdarg.h" },
    header! { "ucs/debug/memtrack.h", "Counting a client's allocations.",
    mod "ucs/memtrack";
    COMPILER_DEF },
    header! { "ucs/memory/memtype_cache.h", "The kinds of memory that a client has recorded.",
    mod "ucs/memtype_cache", c "memtype_cache.h";
    LIST, PGTABLE, MEMORY_TYPE, STATS_FWD, COMPILER_DEF, TOPO, SPINLOCK },
    header! { NUMA, "NUMA nodes.",
    mod "ucs/numa";
    COMPILER_DEF },
    header! { "ucs/memory/rcache.h", "Caches of a client's own registrations.",
    mod "ucs/rcache", c "rcache.h";
    PARSER, LIST, MPOOL, PGTABLE, QUEUE_TYPES, STATS_FWD, COMPILER_DEF, TIME_DEF, "sys/mman.h" },
    header! { PROFILE_DEFS, "Profiling a client's own code.",
    mod "ucs/profile", c "profile_defs.h";
    GLOBAL_OPTS, COMPILER_DEF, TIME_DEF, STATUS, "limits.h", "unistd.h" },
    header! { PROFILE_ON, "The macros of a program that is built for profiling.",
    c "profile_on.h";
    PROFILE_DEFS, PREPROCESSOR },
    header! { "ucs/profile/profile_off.h", "The macros of a program that is not built for profiling.",
    c "profile_off.h";
    PROFILE_DEFS, PREPROCESSOR },
    header! { "ucs/vfs/base/vfs_cb.h", "Functions that show a variable as a virtual file.",
    mod "ucs/vfs_cb";
    STRING_BUFFER, COMPILER_DEF, "stdint.h" },
    header! { "ucs/vfs/base/vfs_obj.h", "A client's own files in the file system of ucx_vfs.",
    mod "ucs/vfs_obj";
    STRING_BUFFER, COMPILER_DEF, STATUS, "stdint.h" },
    header! { STATS_FWD, "The type of upstream's statistics. Those of this library go to UCX_STATS_DEST.",
    mod "ucs/stats_fwd";
    COMPILER_DEF, "stdint.h" },
    header! { EVENT_SET, "Waiting for any of several descriptors.",
    mod "ucs/event_set";
    COMPILER_DEF, STATUS },
    header! { MATH, "Small arithmetic.",
    mod "ucs/math", c "math.h";
    BITOPS, COMPILER_DEF, PREPROCESSOR, STATUS, "math.h" },
    header! { PREPROCESSOR, "Tools for writing macros.",
    c "preprocessor.h"; },
    header! { "ucs/sys/sock.h", "Sockets, their addresses, and network interfaces.",
    mod "ucs/sock", c "sock.h";
    PARSER, COMPILER_DEF, STATUS, "arpa/inet.h", "dirent.h", "net/if.h", "netinet/in.h", "sys/ioctl.h" },
    header! { "ucs/sys/string.h", "Strings and paths.",
    mod "ucs/string", c "string.h";
    STRING_BUFFER, COMPILER_DEF, MATH, STATUS, "string.h", "sys/types.h" },
    header! { STUBS, "Functions to put in tables where there is nothing to do.",
    mod "ucs/stubs";
    COMPILER_DEF, STATUS, "stdlib.h", "sys/types.h" },
    header! { "ucs/sys/uid.h", "Telling hosts apart.",
    mod "ucs/uid";
    COMPILER_DEF },
    header! { TIME_DEF, "Time.",
    mod "ucs/time_def";
    COMPILER_DEF },
    header! { "ucs/type/class.h", "Structures with constructors, destructors and single inheritance.",
    mod "ucs/class", c "class.h";
    COMPILER_DEF, PREPROCESSOR, STATUS },
    header! { "ucs/type/init_once.h", "Setting something up once, whichever thread comes first.",
    c "init_once.h";
    "pthread.h" },
    header! { "ucs/type/param.h", "Reading structures that have a field mask.",
    c "param.h";
    COMPILER_DEF, PREPROCESSOR },
    header! { SPINLOCK, "Spin locks.",
    mod "ucs/spinlock", c "spinlock.h";
    ASYNC_FWD, COMPILER_DEF, STATUS, "errno.h", "pthread.h" },
    for_architecture("ucs/arch/generic/atomic.h", &[ATOMIC]),
    for_architecture("ucs/arch/x86_64/atomic.h", &[ATOMIC]),
    for_architecture("ucs/arch/aarch64/bitops.h", &[BITOPS]),
    for_architecture("ucs/arch/ppc64/bitops.h", &[BITOPS]),
    for_architecture("ucs/arch/rv64/bitops.h", &[BITOPS]),
    for_architecture("ucs/arch/x86_64/bitops.h", &[BITOPS]),
    for_architecture("ucs/arch/aarch64/global_opts.h", &[ARCH_OPTS]),
    for_architecture("ucs/arch/ppc64/global_opts.h", &[ARCH_OPTS]),
    for_architecture("ucs/arch/rv64/global_opts.h", &[ARCH_OPTS]),
    for_architecture("ucs/arch/x86_64/global_opts.h", &[ARCH_OPTS]),
];
