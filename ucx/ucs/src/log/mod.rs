//! The `tracing` subscriber behind `UCX_LOG_LEVEL` and `UCX_LOG_FILE`.

mod sink;

use std::cell::{Cell, RefCell};
use std::fmt::{self, Write as _};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, Once, OnceLock, RwLock};
use std::time::SystemTime;

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Metadata, Subscriber, span};

use self::sink::Sink;
use crate::config::{Config, LogLevel};
use crate::{crash, diagnostics, glob, process};

/// The least severe level to log, and the pattern for source files. `tracing` remembers the
/// verdict for each message, so this is read once for each.
static SELECTION: RwLock<(LevelFilter, String)> = RwLock::new((LevelFilter::OFF, String::new()));

static LEVEL: AtomicU8 = AtomicU8::new(LogLevel::Warn as u8);

static LEVEL_OBSERVER: OnceLock<fn(LogLevel)> = OnceLock::new();

static DIVERSION: OnceLock<fn(&Message<'_>)> = OnceLock::new();

/// Deeper indentation is counted, but not shown.
const MAX_INDENT: i32 = 32;

thread_local! {
    static INDENT: Cell<i32> = const { Cell::new(0) };
    static THREAD_NAME: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// A message, and where it is from.
#[derive(Debug)]
pub struct Message<'a> {
    /// The source file.
    pub file: &'a str,
    /// The line in it.
    pub line: u32,
    /// Whose it is, such as `UCX`.
    pub component: &'a str,
    /// The name of its level.
    pub level: &'a str,
    /// What it says.
    pub text: &'a str,
}

impl Message<'_> {
    fn to_line(&self, host: &str) -> String {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        // A thread that is ending has lost its name.
        let name = THREAD_NAME.try_with(|name| name.borrow().clone());
        let number = || rustix::thread::gettid().as_raw_nonzero().to_string();
        let line = format!(
            "[{}.{:06}] [{host}:{}:{}] {:>16}:{:<4} {:<4} {:<5} {}{}",
            time.as_secs(),
            time.subsec_micros(),
            std::process::id(),
            name.ok().flatten().unwrap_or_else(number),
            short_path(self.file),
            self.line,
            self.component,
            self.level,
            "  ".repeat(INDENT.get().clamp(0, MAX_INDENT) as usize),
            self.text,
        );
        // One message is one line, whatever text it quotes.
        line.replace(char::is_control, " ") + "\n"
    }
}

/// Starts logging, unless the program has a subscriber of its own, and catches crashes if the
/// settings ask for it. Later calls do nothing.
pub fn init() {
    static INIT: Once = Once::new();
    let mut warning = None;
    INIT.call_once(|| {
        let config = Config::read_quietly();
        crash::watch(&config);
        set_level(config.log_level);
        set_file_filter(&config.log_file_filter);
        let logger = Logger {
            host: process::host_name(),
            config: config.clone(),
            sink: Mutex::default(),
        };
        // This fails only where there is a subscriber already, and that one should stay.
        let _ = tracing::subscriber::set_global_default(logger);
        warning = diagnostics::start(&config);
    });
    // Only now, since a client's log handler may call back here.
    warning.inspect(|warning| tracing::warn!("{warning}"));
}

/// Changes the level for the whole process.
pub fn set_level(level: LogLevel) {
    SELECTION.write().unwrap().0 = filter(level);
    tracing::callsite::rebuild_interest_cache();
    diagnostics::on_log_level(level);
    LEVEL.store(level as u8, Relaxed);
    LEVEL_OBSERVER.get().inspect(|observer| observer(level));
}

/// The level that is in force.
pub fn level() -> LogLevel {
    LogLevel::numbered(LEVEL.load(Relaxed))
}

/// Has `observer` told of each level that is set from now on. There can be only one.
pub fn observe_level(observer: fn(LogLevel)) {
    LEVEL_OBSERVER.get_or_init(|| observer);
}

/// From now on gives the library's messages to `handler`, which may [`relay`] them to the log.
/// There can be only one.
pub fn divert(handler: fn(&Message<'_>)) {
    DIVERSION.get_or_init(|| handler);
}

/// Moves the calling thread's messages right by `steps`. Returns the sum so far.
pub fn indent(steps: i32) -> i32 {
    INDENT.set(INDENT.get().saturating_add(steps));
    INDENT.get()
}

/// Shows `name` in the calling thread's lines, in place of its number.
pub fn name_thread(name: &str) {
    let _ = THREAD_NAME.try_with(|own| own.replace(Some(name.to_owned())));
}

/// Writes a client's message to the log, whatever its level. Each of its lines becomes one.
pub fn relay(message: &Message<'_>) {
    init();
    let host = process::host_name();
    let line = |text| Message { text, ..*message }.to_line(&host);
    print(&message.text.lines().map(line).collect::<String>());
}

/// Writes lines that the user has asked for to the log, whatever its level.
pub fn print(text: &str) {
    let is_written = tracing::dispatcher::get_default(|current| {
        current
            .downcast_ref::<Logger>()
            .map(|logger| logger.write(text))
            .is_some()
    });
    if !is_written {
        tracing::info!("{text}");
    }
}

pub(crate) fn set_file_filter(pattern: &str) {
    SELECTION.write().unwrap().1 = pattern.to_owned();
    tracing::callsite::rebuild_interest_cache();
}

fn filter(level: LogLevel) -> LevelFilter {
    match level {
        LogLevel::Fatal => LevelFilter::OFF,
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn | LogLevel::Diag => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    }
}

/// A source file's name, with its directory where the name alone says nothing.
fn short_path(path: &str) -> &str {
    let parts = if path.ends_with("/mod.rs") { 2 } else { 1 };
    let slash = path.rmatch_indices('/').nth(parts - 1);
    slash.map_or(path, |(at, _)| &path[at + 1..])
}

struct Logger {
    config: Config,
    host: String,
    /// Opened by the first message, so that a silent job leaves no empty files.
    sink: Mutex<Option<Sink>>,
}

impl Logger {
    fn write(&self, text: &str) {
        let mut sink = self.sink.lock().unwrap();
        sink.get_or_insert_with(|| Sink::open(&self.config))
            .write(text);
    }

    fn log(&self, event: &Event<'_>) {
        let metadata = event.metadata();
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(text, " {value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        let message = Message {
            file: metadata.file().unwrap_or(metadata.target()),
            line: metadata.line().unwrap_or(0),
            component: "UCX",
            level: metadata.level().as_str(),
            text: text.strip_prefix(' ').unwrap_or_default(),
        };
        match DIVERSION.get() {
            Some(handler) => handler(&message),
            None => self.write(&message.to_line(&self.host)),
        }
    }
}

impl Subscriber for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let (level, files) = &*SELECTION.read().unwrap();
        metadata.is_event()
            && metadata.level() <= level
            && glob::matches(files, metadata.file().unwrap_or_default())
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(SELECTION.read().unwrap().0)
    }

    fn event(&self, event: &Event<'_>) {
        self.log(event);
    }

    // Spans are never enabled.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
