//! The headers of the utilities, which `ucp.h`, `uct.h` and `ucm.h` do not include.

use ucx_tests::{Library, files_under};

use crate::interface::Aspect;

/// A source that includes all our headers, but for those that exclude others in upstream's tree.
pub fn prelude() -> String {
    let include = Library::ours().include();
    let mut source = String::new();
    for header in files_under(&include) {
        let name = header.strip_prefix(&include).unwrap();
        let is_for_one_architecture = name.starts_with("ucs/arch") && name.iter().count() > 3;
        if !is_for_one_architecture && !name.ends_with("profile_off.h") {
            source += &format!("#include <{}>\n", name.display());
        }
    }
    source
}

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
