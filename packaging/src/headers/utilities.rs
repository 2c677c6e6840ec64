//! The headers of which we have only the part that UCX's clients use.

use super::catalog::{COMPILER_DEF, CONFIG_TYPES, Header, STATUS};

const ARCH_OPTS: &str = "ucs/arch/global_opts.h";
const GLOBAL_OPTS: &str = "ucs/config/global_opts.h";
const LIST: &str = "ucs/datastruct/list.h";
const STRING_BUFFER: &str = "ucs/datastruct/string_buffer.h";
const TIME_DEF: &str = "ucs/time/time_def.h";

pub const HEADERS: &[Header] = &[
    Header {
        path: "ucp/api/device/ucp_host.h",
        summary: "Operations that a GPU starts by itself, which this library does not offer.",
        module: Some("ucp/device"),
        includes: &["ucp/api/ucp_def.h", COMPILER_DEF, STATUS, "sys/types.h"],
        helpers: "",
    },
    Header {
        path: ARCH_OPTS,
        summary: "Options that depend on the CPU.",
        module: Some("ucs/arch_opts"),
        includes: &[COMPILER_DEF],
        helpers: "",
    },
    Header {
        path: "ucs/async/async_fwd.h",
        summary: "Contexts for asynchronous events.",
        module: Some("ucs/async_fwd"),
        includes: &[CONFIG_TYPES, COMPILER_DEF, TIME_DEF, STATUS],
        helpers: "",
    },
    Header {
        path: GLOBAL_OPTS,
        summary: "The options of the whole process.",
        module: Some("ucs/global_opts"),
        includes: &[ARCH_OPTS, CONFIG_TYPES, COMPILER_DEF, STATUS],
        helpers: "",
    },
    Header {
        path: "ucs/config/parser.h",
        summary: "Tables of a client's own settings.",
        module: Some("ucs/parser"),
        includes: &[
            CONFIG_TYPES,
            LIST,
            STRING_BUFFER,
            COMPILER_DEF,
            STATUS,
            "stdio.h",
        ],
        helpers: include_str!("c/ucs/parser.h"),
    },
    Header {
        path: LIST,
        summary: "Circular lists whose links are inside their elements.",
        module: Some("ucs/list"),
        includes: &[COMPILER_DEF],
        helpers: include_str!("c/ucs/list.h"),
    },
    Header {
        path: "ucs/datastruct/mpool.h",
        summary: "Pools of objects of one size.",
        module: Some("ucs/mpool"),
        includes: &[STRING_BUFFER, COMPILER_DEF, STATUS],
        helpers: "",
    },
    Header {
        path: "ucs/datastruct/pgtable.h",
        summary: "Tables of address ranges that do not overlap.",
        module: Some("ucs/pgtable"),
        includes: &[CONFIG_TYPES, COMPILER_DEF, STATUS],
        helpers: include_str!("c/ucs/pgtable.h"),
    },
    Header {
        path: STRING_BUFFER,
        summary: "Strings that are built piece by piece.",
        module: Some("ucs/string_buffer"),
        includes: &[COMPILER_DEF, STATUS],
        helpers: include_str!("c/ucs/string_buffer.h"),
    },
    Header {
        path: "ucs/datastruct/string_set.h",
        summary: "Sets of strings.",
        module: Some("ucs/string_set"),
        includes: &[STRING_BUFFER, COMPILER_DEF, STATUS],
        helpers: include_str!("c/ucs/string_set.h"),
    },
    Header {
        path: "ucs/debug/log_def.h",
        summary: "A client's messages in the library's log.",
        module: Some("ucs/log"),
        includes: &[GLOBAL_OPTS, COMPILER_DEF, "stdarg.h"],
        helpers: include_str!("c/ucs/log_def.h"),
    },
    Header {
        path: "ucs/profile/profile_defs.h",
        summary: "Profiling, which this library does not do.",
        module: Some("ucs/profile"),
        includes: &[GLOBAL_OPTS, COMPILER_DEF, STATUS],
        helpers: "",
    },
    Header {
        path: "ucs/stats/stats_fwd.h",
        summary: "Statistics, of which this library keeps none.",
        module: Some("ucs/stats_fwd"),
        includes: &[COMPILER_DEF, "stdint.h"],
        helpers: "",
    },
    Header {
        path: "ucs/sys/sock.h",
        summary: "Sockets and their addresses.",
        module: Some("ucs/sock"),
        includes: &[
            COMPILER_DEF,
            STATUS,
            "arpa/inet.h",
            "net/if.h",
            "netinet/in.h",
            "sys/socket.h",
        ],
        helpers: include_str!("c/ucs/sock.h"),
    },
    Header {
        path: "ucs/sys/string.h",
        summary: "Copying and formatting strings.",
        module: Some("ucs/string"),
        includes: &[
            STRING_BUFFER,
            COMPILER_DEF,
            STATUS,
            "string.h",
            "sys/types.h",
        ],
        helpers: include_str!("c/ucs/string.h"),
    },
    Header {
        path: "ucs/sys/stubs.h",
        summary: "Functions to put in tables where there is nothing to do.",
        module: Some("ucs/stubs"),
        includes: &[COMPILER_DEF, STATUS],
        helpers: "",
    },
    Header {
        path: "ucs/sys/uid.h",
        summary: "Telling hosts apart.",
        module: Some("ucs/uid"),
        includes: &[COMPILER_DEF],
        helpers: "",
    },
    Header {
        path: TIME_DEF,
        summary: "Time.",
        module: Some("ucs/time_def"),
        includes: &[COMPILER_DEF],
        helpers: "",
    },
    Header {
        path: "ucs/type/class.h",
        summary: "Structures with constructors, destructors and single inheritance.",
        module: Some("ucs/class"),
        includes: &[COMPILER_DEF, STATUS],
        helpers: include_str!("c/ucs/class.h"),
    },
    Header {
        path: "ucs/type/spinlock.h",
        summary: "Spin locks. They need POSIX.1-2001, which strict C hides.",
        module: Some("ucs/spinlock"),
        includes: &[COMPILER_DEF, STATUS, "pthread.h"],
        helpers: include_str!("c/ucs/spinlock.h"),
    },
];
