//! The headers of which we have only the part that UCX's clients use.

use crate::interface::Aspect;

pub const PRELUDE: &str = "\
#include <ucp/api/ucp.h>
#include <ucp/api/device/ucp_host.h>
#include <ucs/arch/global_opts.h>
#include <ucs/async/async_fwd.h>
#include <ucs/config/global_opts.h>
#include <ucs/config/parser.h>
#include <ucs/datastruct/list.h>
#include <ucs/datastruct/mpool.h>
#include <ucs/datastruct/pgtable.h>
#include <ucs/datastruct/string_buffer.h>
#include <ucs/datastruct/string_set.h>
#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>
#include <ucs/debug/memtrack.h>
#include <ucs/memory/memtype_cache.h>
#include <ucs/profile/profile_defs.h>
#include <ucs/stats/stats_fwd.h>
#include <ucs/sys/sock.h>
#include <ucs/sys/string.h>
#include <ucs/sys/stubs.h>
#include <ucs/sys/uid.h>
#include <ucs/type/class.h>
#include <ucs/type/spinlock.h>
";

/// Ours count the format among their `...`, which standard C needs for a message without values.
const LOGGING: &str = "ucs_debug ucs_diag ucs_error ucs_info ucs_log ucs_log_component ucs_print \
    ucs_trace ucs_trace_async ucs_trace_data ucs_trace_poll ucs_trace_req ucs_warn";

/// Whether a fact of ours may differ from upstream's, which is `theirs`.
pub fn is_own(aspect: Aspect, subject: &str, theirs: Option<&String>) -> bool {
    match aspect {
        Aspect::Typedef => theirs.is_none() && subject.starts_with("ucs_mpool_"),
        Aspect::Field => subject.starts_with("ucs_global_opts_t.reserved_"),
        Aspect::Macro => theirs.is_some() && LOGGING.split(' ').any(|name| name == subject),
        _ => false,
    }
}
