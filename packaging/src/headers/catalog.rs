//! Which headers there are, and what goes into each.

use std::path::Path;

use super::utilities::{LIST, NUMA};

pub struct Header {
    /// Where it is installed, under `include/`.
    pub path: &'static str,
    /// Its opening comment.
    pub summary: &'static str,
    /// The module of `ucx/abi` and of `ucx/capi` that it declares, with the submodules that have
    /// no header of their own.
    pub module: Option<&'static str>,
    /// At least what upstream's header includes, since clients come to rely on that.
    pub includes: &'static [&'static str],
    /// C text to follow the declarations. `@NAME@` stands for a constant of `ucx/abi`.
    pub helpers: &'static str,
}

pub const COMPILER_DEF: &str = "ucs/sys/compiler_def.h";
pub const ASYNC_FWD: &str = "ucs/async/async_fwd.h";
const CALLBACKQ: &str = "ucs/datastruct/callbackq.h";
const CALLBACKQ_COMPAT: &str = "ucs/datastruct/callbackq_compat.h";
pub const CONFIG_TYPES: &str = "ucs/config/types.h";
const CPU_SET: &str = "ucs/type/cpu_set.h";
const LINEAR_FUNC: &str = "ucs/datastruct/linear_func.h";
pub const MEMORY_TYPE: &str = "ucs/memory/memory_type.h";
pub const STATS_FWD: &str = "ucs/stats/stats_fwd.h";
pub const STATUS: &str = "ucs/type/status.h";
const THREAD_MODE: &str = "ucs/type/thread_mode.h";
pub const TOPO: &str = "ucs/sys/topo/base/topo.h";
const UCP_COMPAT: &str = "ucp/api/ucp_compat.h";
const UCP_DEF: &str = "ucp/api/ucp_def.h";
const UCP_VERSION: &str = "ucp/api/ucp_version.h";
const UCT_DEF: &str = "uct/api/uct_def.h";
const UCT_TL: &str = "uct/api/tl.h";
const UCT_VERSION: &str = "uct/api/version.h";

pub const HEADERS: &[Header] = &[
    Header {
        path: "ucp/api/ucp.h",
        summary: "UCP: messages and remote memory access over whichever transports reach a peer.",
        module: Some("ucp"),
        includes: &[
            UCP_COMPAT,
            UCP_DEF,
            UCP_VERSION,
            CONFIG_TYPES,
            MEMORY_TYPE,
            COMPILER_DEF,
            CPU_SET,
            THREAD_MODE,
            "stdio.h",
            "sys/types.h",
        ],
        helpers: include_str!("c/ucp.h"),
    },
    Header {
        path: UCP_COMPAT,
        summary: "The older UCP functions. New code should prefer those in ucp.h.",
        module: Some("ucp/compat"),
        includes: &[UCP_DEF, COMPILER_DEF],
        helpers: "",
    },
    Header {
        path: UCP_DEF,
        summary: "The handles, callbacks and basic types of UCP.",
        module: Some("ucp/def"),
        includes: &[
            CONFIG_TYPES,
            MEMORY_TYPE,
            COMPILER_DEF,
            STATUS,
            "stddef.h",
            "stdint.h",
        ],
        helpers: "",
    },
    Header {
        path: UCP_VERSION,
        summary: "The level of the UCP API that these headers declare.",
        module: Some("ucp/version"),
        includes: &[],
        helpers: include_str!("c/ucp_version.h"),
    },
    Header {
        path: "uct/api/uct.h",
        summary: "UCT: messages and remote memory access over one transport at a time.",
        module: Some("uct"),
        includes: &[
            UCT_DEF,
            UCT_TL,
            UCT_VERSION,
            ASYNC_FWD,
            CALLBACKQ,
            CALLBACKQ_COMPAT,
            LINEAR_FUNC,
            MEMORY_TYPE,
            STATS_FWD,
            COMPILER_DEF,
            TOPO,
            CPU_SET,
            STATUS,
            THREAD_MODE,
            "sched.h",
            "stdio.h",
            "sys/socket.h",
        ],
        helpers: include_str!("c/uct.h"),
    },
    Header {
        path: UCT_DEF,
        summary: "The handles, callbacks and basic types of UCT.",
        module: Some("uct/def"),
        includes: &[
            CONFIG_TYPES,
            COMPILER_DEF,
            STATUS,
            "stddef.h",
            "stdint.h",
            "sys/types.h",
        ],
        helpers: include_str!("c/uct_def.h"),
    },
    Header {
        path: UCT_TL,
        summary: "The parts of UCT's objects that inline functions read.",
        module: Some("uct/tl"),
        includes: &[UCT_DEF, CALLBACKQ, COMPILER_DEF],
        helpers: include_str!("c/uct_tl.h"),
    },
    Header {
        path: UCT_VERSION,
        summary: "The release of UCX that these headers match.",
        module: None,
        includes: &[],
        helpers: include_str!("c/uct_version.h"),
    },
    Header {
        path: "ucm/api/ucm.h",
        summary: "UCM: notice of changes to the address space.",
        module: Some("ucm"),
        includes: &[
            CONFIG_TYPES,
            MEMORY_TYPE,
            COMPILER_DEF,
            TOPO,
            STATUS,
            "stddef.h",
            "stdint.h",
            "stdio.h",
            "sys/types.h",
        ],
        helpers: "",
    },
    Header {
        path: CALLBACKQ,
        summary: "Queues of functions that each progress call runs.",
        module: Some("ucs/callbackq"),
        includes: &[LIST, COMPILER_DEF, STATUS, "stddef.h", "stdint.h"],
        helpers: include_str!("c/callbackq.h"),
    },
    Header {
        path: CALLBACKQ_COMPAT,
        summary: "The flags of functions in such a queue.",
        module: Some("ucs/callbackq_compat"),
        includes: &[COMPILER_DEF],
        helpers: "",
    },
    Header {
        path: LINEAR_FUNC,
        summary: "Straight lines, for estimates of cost.",
        module: Some("ucs/linear_func"),
        includes: &[COMPILER_DEF, STATUS, "math.h"],
        helpers: include_str!("c/linear_func.h"),
    },
    Header {
        path: CONFIG_TYPES,
        summary: "The types of settings, and socket addresses.",
        module: Some("ucs/config"),
        includes: &[COMPILER_DEF, "sys/socket.h"],
        helpers: include_str!("c/config_types.h"),
    },
    Header {
        path: MEMORY_TYPE,
        summary: "Kinds of memory.",
        module: Some("ucs/memory_type"),
        includes: &[COMPILER_DEF],
        helpers: include_str!("c/memory_type.h"),
    },
    Header {
        path: COMPILER_DEF,
        summary: "Small tools for C, and names for the extensions of GCC and Clang.",
        module: None,
        includes: &["stddef.h", "stdint.h"],
        helpers: include_str!("c/compiler_def.h"),
    },
    Header {
        path: TOPO,
        summary: "The machine's devices, and the distances between them.",
        module: Some("ucs/topo"),
        includes: &[
            LIST,
            NUMA,
            COMPILER_DEF,
            CPU_SET,
            STATUS,
            "limits.h",
            "stdint.h",
            "stdio.h",
        ],
        helpers: include_str!("c/ucs/topo.h"),
    },
    Header {
        path: CPU_SET,
        summary: "Sets of CPUs.",
        module: Some("ucs/cpu_set"),
        includes: &["stddef.h", "stdint.h"],
        helpers: include_str!("c/cpu_set.h"),
    },
    Header {
        path: STATUS,
        summary: "Status codes, and pointers that may hold one.",
        module: Some("ucs/status"),
        includes: &[COMPILER_DEF, "stdint.h"],
        helpers: include_str!("c/status.h"),
    },
    Header {
        path: THREAD_MODE,
        summary: "Levels of thread safety.",
        module: Some("ucs/thread_mode"),
        includes: &[COMPILER_DEF],
        helpers: "",
    },
];

/// Whether a module holds what clients import from headers that upstream does not install.
pub fn is_private(module: &Path) -> bool {
    module.iter().any(|part| part == "private")
}

/// The path of the header that declares a module such as `ucp/compat/atomic`.
pub fn header_of(module: &Path) -> Option<&'static str> {
    if is_private(module) {
        return None;
    }
    module.ancestors().find_map(|module| {
        let declares = |header: &&Header| header.module.map(Path::new) == Some(module);
        Some(all().find(declares)?.path)
    })
}

/// Every header that is installed.
pub fn all() -> impl Iterator<Item = &'static Header> {
    HEADERS.iter().chain(super::utilities::HEADERS)
}
