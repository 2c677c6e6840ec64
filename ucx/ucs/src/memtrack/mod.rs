//! `UCX_MEMTRACK_DEST` and `UCX_MEMTRACK_LIMIT`: how much memory the library and its clients hold.

mod named;

use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};
use std::sync::{Mutex, OnceLock};

use self::named::Tracker;
use crate::config::Config;
use crate::destination::Destination;
use crate::identity::{PerProcess, ProcessId};

/// What memory is for.
#[derive(Clone, Copy, Debug)]
pub enum Use {
    /// Requests, endpoints, unexpected messages and the like.
    Heap,
    /// Shared memory, and what `ucp_mem_map` allocates. Untouched pages count too.
    Mappings,
    /// What a program reports by name.
    Clients,
}

/// It is signed, since memory from before the start may be freed.
struct Level {
    bytes: AtomicIsize,
    peak: AtomicIsize,
}

impl Level {
    const fn new() -> Self {
        Self {
            bytes: AtomicIsize::new(0),
            peak: AtomicIsize::new(0),
        }
    }

    fn change(&self, by: isize) -> isize {
        let bytes = self.bytes.fetch_add(by, Relaxed).wrapping_add(by);
        self.peak.fetch_max(bytes, Relaxed);
        bytes
    }
}

struct Settings {
    destination: Destination,
    limit: usize,
    owner: ProcessId,
}

static IS_ON: AtomicBool = AtomicBool::new(false);
static SETTINGS: OnceLock<Settings> = OnceLock::new();
static TOTAL: Level = Level::new();
static LEVELS: [Level; 3] = [const { Level::new() }; 3];
static NAMED: PerProcess<Mutex<Tracker>> = PerProcess::new();

/// Returns whether there is to be a report at exit.
pub(crate) fn start(config: &Config) -> bool {
    let destination = Destination::named(&config.memtrack_dest);
    let (reports, limit) = (destination.is_some(), config.memtrack_limit.or(usize::MAX));
    if reports || limit != usize::MAX {
        SETTINGS.get_or_init(|| Settings {
            destination: destination.unwrap_or(Destination::Stderr),
            limit,
            owner: ProcessId::current(),
        });
        IS_ON.store(true, Relaxed);
    }
    reports
}

/// Counts bytes that were taken, or with a negative number, given back. An allocator may call it.
#[inline(always)]
pub fn count(what: Use, bytes: isize) {
    if IS_ON.load(Relaxed) {
        add(what, bytes);
    }
}

#[cold]
fn add(what: Use, bytes: isize) {
    LEVELS[what as usize].change(bytes);
    let total = TOTAL.change(bytes).max(0) as usize;
    let limit = SETTINGS.get().map_or(usize::MAX, |it| it.limit);
    if total > limit && IS_ON.swap(false, Relaxed) {
        write_report();
        // Not to the log, whose lock this thread may hold.
        let _ = Destination::Stderr.append(&format!(
            "UCX  FATAL the library holds {total} bytes, which is above UCX_MEMTRACK_LIMIT={limit}\n"
        ));
        std::process::abort();
    }
}

/// Counts a client's allocation under a name.
pub fn allocated(address: usize, size: usize, name: &str) {
    crate::log::init();
    if IS_ON.load(Relaxed) {
        released(address);
        NAMED.get().lock().unwrap().allocated(address, size, name);
        count(Use::Clients, size as isize);
    }
}

/// Stops counting one.
pub fn released(address: usize) {
    if IS_ON.load(Relaxed) {
        let size = NAMED.get().lock().unwrap().released(address);
        count(Use::Clients, -(size.unwrap_or(0) as isize));
    }
}

pub(crate) fn write_report() {
    let Some(settings) = SETTINGS.get().filter(|it| it.owner.is_current()) else {
        return;
    };
    // First, since the text takes memory too.
    let read =
        |level: &Level| [&level.bytes, &level.peak].map(|it| it.load(Relaxed).max(0) as usize);
    let (total, levels) = (read(&TOTAL), LEVELS.each_ref().map(read));
    let (host, pid) = (crate::process::host_name(), std::process::id());
    let mut text = format!(
        "{:<32} {:>14} {:>14}\n",
        format!("memory of {host}:{pid}"),
        "bytes",
        "peak"
    );
    let mut row = |name: &str, bytes: usize, peak: usize| {
        let name = name.replace(char::is_control, " ");
        let _ = writeln!(text, "{name:<32} {bytes:>14} {peak:>14}");
    };
    let names = ["total", "heap", "mappings", "clients"];
    for (name, [bytes, peak]) in names.into_iter().zip([total].into_iter().chain(levels)) {
        row(name, bytes, peak);
    }
    // The limit may have been reached by this table's own growth.
    if let Some(Ok(named)) = NAMED.existing().map(Mutex::try_lock) {
        for (name, usage) in named.usage() {
            row(&format!("  {name}"), usage.bytes, usage.peak_bytes);
        }
    }
    if let Err(error) = settings.destination.append(&text) {
        let _ =
            Destination::Stderr.append(&format!("UCX  WARN  UCX_MEMTRACK_DEST: {error}\n{text}"));
    }
}
