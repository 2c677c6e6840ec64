//! Starting and ending what the settings ask for beside the log.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::config::{Config, LogLevel, StatsTrigger};
use crate::destination::Destination;
use crate::{memtrack, profile};

/// How the process lets others see into it.
#[derive(Debug)]
pub struct Inspection {
    /// Whether it answers `ucx_top`.
    pub answers: bool,
    /// Where statistics go, and when.
    pub stats: Option<(Destination, StatsTrigger)>,
}

static INSPECTION: OnceLock<Inspection> = OnceLock::new();
static FOLLOWS_REQUESTS: AtomicBool = AtomicBool::new(false);

/// It is fixed when the library is first used.
pub fn inspection() -> &'static Inspection {
    crate::log::init();
    INSPECTION.get().expect("starting the log sets it")
}

/// Whether each operation is logged or profiled. Workers then make no inline attempts, so those need
/// not ask.
#[inline(always)]
pub fn follows_requests() -> bool {
    FOLLOWS_REQUESTS.load(Relaxed)
}

pub(crate) fn on_log_level(level: LogLevel) {
    FOLLOWS_REQUESTS.store(level >= LogLevel::Trace || profile::OWN.is_on(), Relaxed);
}

/// Comes once, as soon as the log works. Returns a warning, if a setting has no effect.
#[allow(unsafe_code)]
pub(crate) fn start(config: &Config) -> Option<&'static str> {
    let dest = &config.stats_dest;
    let is_binary = dest.starts_with("udp:") || dest.ends_with(":bin");
    let stats = Destination::named(dest).filter(|_| !is_binary);
    let trigger = stats.as_ref().map(|_| config.stats_trigger);
    if let Some(StatsTrigger::Signal(signal)) = trigger {
        // SAFETY: it needs no handler. The async thread sets one for as long as it runs, and at other
        // times the signal must not end the process.
        unsafe { libc::signal(signal.0, libc::SIG_IGN) };
    }
    INSPECTION.get_or_init(|| Inspection {
        answers: config.vfs_enable,
        stats: stats.map(|to| (to, config.stats_trigger)),
    });
    let log_size = config.profile_log_size.or(profile::USUAL_LOG_SIZE);
    profile::OWN.start(config.profile_mode, &config.profile_file, log_size);
    on_log_level(config.log_level);
    if memtrack::start(config) || profile::OWN.is_on() {
        // SAFETY: the C library runs the handler before it unloads this code.
        unsafe { libc::atexit(at_exit) };
    }
    match trigger {
        _ if is_binary => Some("UCX_STATS_DEST is ignored: statistics are text; use file:NAME"),
        Some(StatsTrigger::Timer(_) | StatsTrigger::Signal(_)) if !config.async_progress => {
            Some("UCX_STATS_TRIGGER is ignored: it needs UCX_ASYNC_PROGRESS=y")
        }
        _ => None,
    }
}

extern "C" fn at_exit() {
    memtrack::write_report();
    profile::OWN.write_file();
}
