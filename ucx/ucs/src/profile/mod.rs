//! The profiler behind `UCX_PROFILE_MODE` and `ucs_profile_*`.

pub mod file;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, OnceLock};
use std::time::{Instant, SystemTime};

use self::file::{Location, Profile, Record, Thread, Total};
use crate::config::ProfileMode;
use crate::destination::substitute;
use crate::identity::ProcessId;
use crate::process;

/// The size of a log whose setting is `auto`.
pub const USUAL_LOG_SIZE: usize = 4 << 20;
/// Scopes that are nested more deeply are logged, but not timed.
const MOST_NESTED: usize = 64;

/// The library's own sample of a tagged send. It has the low half of the receiver's id, and the tag.
pub const TAG_SENT: &str = "tag_sent";
/// The same for the end of a receive.
pub const TAG_RECEIVED: &str = "tag_received";

/// What an event is. The values are those of `ucs_profile_type_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Kind {
    Sample,
    ScopeBegin,
    /// It has the scope's name.
    ScopeEnd,
    /// The larger parameter of these three is the request.
    RequestNew,
    RequestEvent,
    RequestFree,
}

impl Kind {
    /// The one with that value.
    pub fn of(value: usize) -> Option<Self> {
        use Kind::*;
        let all = [
            Sample,
            ScopeBegin,
            ScopeEnd,
            RequestNew,
            RequestEvent,
            RequestFree,
        ];
        all.get(value).copied()
    }
}

/// Where in a program an event is. Its texts are constants, and are told apart by their addresses.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Place<'a> {
    pub kind: Kind,
    pub name: &'a [u8],
    pub file: &'a [u8],
    pub function: &'a [u8],
    pub line: u32,
}

#[derive(Default)]
struct ThreadState {
    totals: Vec<Total>,
    /// When each open scope began, as far as they are timed, and how many there are.
    scopes: Vec<u64>,
    depth: usize,
    first_time: u64,
}

#[derive(Default)]
struct State {
    numbers: BTreeMap<(usize, usize, u32, Kind), u32>,
    locations: Vec<Location>,
    threads: BTreeMap<u32, ThreadState>,
    /// The latest events of all threads.
    log: VecDeque<(u32, Record)>,
}

struct Running {
    mode: ProfileMode,
    path: String,
    most_records: usize,
    /// A forked child records nothing: the lock may be held by a thread that it lacks.
    owner: ProcessId,
    /// Times are those of the wall clock at the start, so that the files of a job line up.
    start: (Instant, u64),
    state: Mutex<State>,
}

/// A profiler, which does nothing until it is started.
#[derive(Default)]
pub struct Profiler(OnceLock<Running>);

/// The one that the settings start.
pub static OWN: Profiler = Profiler(OnceLock::new());

std::thread_local!(static THREAD: u32 = rustix::thread::gettid().as_raw_nonzero().get() as u32);

impl Profiler {
    /// Starts it, unless `mode` is empty. `file` may have the marks of `UCX_LOG_FILE`.
    pub fn start(&self, mode: ProfileMode, file: &str, log_size: usize) {
        if mode.0 == 0 {
            return;
        }
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.0.get_or_init(|| Running {
            mode,
            path: substitute(file),
            most_records: (log_size / file::RECORD_LEN).max(1),
            owner: ProcessId::current(),
            start: (Instant::now(), since_epoch.as_nanos() as u64),
            state: Mutex::default(),
        });
    }

    fn running(&self) -> Option<&Running> {
        self.0.get().filter(|it| it.owner.is_current())
    }

    /// Whether it records.
    pub fn is_on(&self) -> bool {
        self.running().is_some()
    }

    /// Records an event of the calling thread, with its two parameters.
    pub fn record(&self, place: Place<'_>, small: u32, large: u64) {
        let Some(running) = self.running() else {
            return;
        };
        let (thread, time) = (THREAD.with(|&id| id), running.now());
        let mut state = running.state.lock().unwrap();
        let location = state.number_of(place);
        state.count(thread, (location, place.kind), time);
        if running.mode.0 & ProfileMode::LOG != 0 {
            if state.log.len() >= running.most_records || state.log.try_reserve(1).is_err() {
                state.log.pop_front();
            }
            let record = Record {
                time,
                large,
                small,
                location,
            };
            state.log.push_back((thread, record));
        }
    }

    /// Writes all that it has so far, in place of any earlier file. A failure is logged.
    pub fn write_file(&self) {
        let Some(running) = self.running() else {
            return;
        };
        let (path, bytes) = (&running.path, running.profile().to_bytes());
        if let Err(error) = std::fs::write(path, bytes) {
            tracing::error!("cannot write the profile {path:?}: {error}; set UCX_PROFILE_FILE");
        }
    }
}

impl State {
    fn number_of(&mut self, place: Place<'_>) -> u32 {
        let (name, file) = (place.name.as_ptr().addr(), place.file.as_ptr().addr());
        let number = self.numbers.entry((name, file, place.line, place.kind));
        *number.or_insert_with(|| {
            let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
            let file = place.file.rsplit(|&byte| byte == b'/').next();
            self.locations.push(Location {
                file: text(file.unwrap_or_default()),
                function: text(place.function),
                name: text(place.name),
                line: place.line,
                kind: place.kind,
            });
            self.locations.len() as u32 - 1
        })
    }

    fn count(&mut self, thread: u32, (location, kind): (u32, Kind), time: u64) {
        let thread = self.threads.entry(thread).or_insert_with(|| ThreadState {
            first_time: time,
            ..ThreadState::default()
        });
        thread.totals.resize(self.locations.len(), Total::default());
        let total = &mut thread.totals[location as usize];
        total.count += 1;
        if kind == Kind::ScopeBegin {
            thread
                .scopes
                .extend((thread.depth < MOST_NESTED).then_some(time));
            thread.depth += 1;
        } else if kind == Kind::ScopeEnd {
            thread.depth = thread.depth.saturating_sub(1);
            if thread.depth < thread.scopes.len() {
                total.time += thread.scopes.pop().map_or(0, |begun| time - begun);
            }
        }
    }
}

impl Running {
    fn now(&self) -> u64 {
        self.start.1 + self.start.0.elapsed().as_nanos() as u64
    }

    fn profile(&self) -> Profile {
        let command = std::fs::read("/proc/self/cmdline").unwrap_or_default();
        let library = process::library_path().unwrap_or_default();
        let (state, mut records) = (self.state.lock().unwrap(), BTreeMap::<_, Vec<_>>::new());
        for &(thread, record) in &state.log {
            records.entry(thread).or_default().push(record);
        }
        let threads = state.threads.iter().map(|(&id, thread)| Thread {
            id,
            times: (thread.first_time, self.now()),
            totals: thread.totals.clone(),
            records: records.remove(&id).unwrap_or_default(),
        });
        Profile {
            library: library.to_string_lossy().into_owned(),
            command: String::from_utf8_lossy(&command).replace('\0', " "),
            host: process::host_name(),
            pid: std::process::id(),
            mode: self.mode,
            one_second: 1_000_000_000,
            locations: state.locations.clone(),
            threads: threads.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_keeps_the_latest_events_and_the_totals_count_all() {
        let directory = tempfile::tempdir().unwrap();
        let (path, profiler) = (directory.path().join("a.prof"), Profiler::default());
        let mode = ProfileMode(ProfileMode::ACCUM | ProfileMode::LOG);
        profiler.start(mode, path.to_str().unwrap(), 4 * file::RECORD_LEN);
        for (number, kind) in (0..100).zip([Kind::ScopeBegin, Kind::ScopeEnd].iter().cycle()) {
            let place = Place {
                kind: *kind,
                name: b"step",
                file: b"src/a.c",
                function: b"f",
                line: 7,
            };
            profiler.record(place, number, 0);
        }
        profiler.write_file();

        let bytes = std::fs::read(path).unwrap();
        let profile = Profile::parse(&bytes).unwrap();
        let thread = &profile.threads[0];
        assert_eq!(
            Vec::from_iter(thread.records.iter().map(|it| it.small)),
            [96, 97, 98, 99]
        );
        assert_eq!([0, 1].map(|at| thread.totals[at].count), [50, 50]);
        assert_eq!(
            (&*profile.locations[1].file, &*profile.locations[1].name),
            ("a.c", "step")
        );
        assert!((0..bytes.len()).all(|len| Profile::parse(&bytes[..len]).is_err()));
    }
}
