//! The settings that belong to the process and not to a context, as `ucs_global_opts_*` has them.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::error::Origin;
use super::source::{self, Assignment};
use super::{Config, FIXED_AT_START, Variables};
use crate::{Error, Result, glob, log};

/// Those of our table.
const OURS: &str = "LOG_LEVEL LOG_FILE LOG_FILE_SIZE LOG_FILE_ROTATE LOG_FILE_FILTER \
    HANDLE_ERRORS ERROR_SIGNALS WARN_UNUSED_ENV_VARS MODULE_DIR MODULES VFS_ENABLE STATS_DEST \
    STATS_TRIGGER MEMTRACK_DEST MEMTRACK_LIMIT PROFILE_MODE PROFILE_FILE PROFILE_LOG_SIZE";

/// Upstream's others, which are checked and remembered, with the default that describes ucx-rs.
const OTHERS: &str = "LOG_BUFFER=1K LOG_DATA_SIZE=0 LOG_PRINT_ENABLE=n LOG_LEVEL_TRIGGER=FATAL \
    ERROR_MAIL_TO= ERROR_MAIL_FOOTER= GDB_COMMAND= DEBUG_SIGNO=0 ASYNC_SIGNO=0 MEMTYPE_CACHE=try \
    RCACHE_CHECK_PFN=0 MODULE_LOG_LEVEL=DEBUG PLUGIN_PATH= \
    TOPO_PRIO=sysfs";

/// What the program has set, which beats the environment.
static CHANGES: Mutex<BTreeMap<&str, String>> = Mutex::new(BTreeMap::new());

fn others() -> impl Iterator<Item = (&'static str, &'static str)> {
    OTHERS.split(' ').filter_map(|pair| pair.split_once('='))
}

/// The name of each, without `UCX_`.
pub fn names() -> impl Iterator<Item = &'static str> {
    OURS.split(' ').chain(others().map(|(name, _)| name))
}

/// Whether a setting cannot change once the library has started.
pub fn is_fixed(name: &str) -> bool {
    FIXED_AT_START.contains(&name)
}

/// Changes those that `pattern` matches, at once and for every configuration that is read later.
/// A bad value is logged. [`Error::NoElem`] says that none matches.
pub fn set(pattern: &str, value: &str) -> Result {
    let mut outcome = Err(Error::NoElem);
    for name in names().filter(|name| glob::matches(pattern, name)) {
        Config::read_quietly()
            .modify(name, value)
            .map_err(|error| {
                log::init();
                tracing::error!("{error}");
                error.status()
            })?;
        CHANGES.lock().unwrap().insert(name, value.trim().into());
        outcome = Ok(());
    }
    outcome
}

/// The value of one, as it is printed.
pub fn get(name: &str) -> Option<String> {
    let Some((_, default)) = others().find(|&(other, _)| other == name) else {
        let is_global = names().any(|known| known == name);
        return is_global.then(|| Config::read_quietly().value_of(name))?;
    };
    let changed = CHANGES.lock().unwrap().get(name).cloned();
    let given = changed.or_else(|| Variables::read().peek(&format!("UCX_{name}")));
    Some(given.unwrap_or_else(|| default.to_owned()))
}

/// The environment's assignments, and then the program's.
pub(super) fn assignments() -> Vec<Assignment> {
    let mut all = source::from_environment();
    let changes = CHANGES.lock().unwrap();
    all.extend(changes.iter().map(|(name, value)| Assignment {
        variable: format!("UCX_{name}"),
        value: value.clone(),
        origin: Origin::Process,
        is_trusted: true,
    }));
    all
}
