//! The `tracing` subscriber behind `UCX_LOG_LEVEL` and `UCX_LOG_FILE`.

use std::fmt::{self, Write as _};
use std::fs::File;
use std::io::{self, Write as _};
use std::sync::{Once, OnceLock};
use std::time::SystemTime;

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Metadata, Subscriber, span};

use crate::config::{Config, LogLevel};
use crate::process;

/// Starts logging, unless the program has a subscriber of its own. Later calls do nothing.
pub fn init() {
    static INIT: Once = Once::new();
    INIT.call_once(|| {
        let config = Config::read_quietly();
        let logger = Logger {
            filter: filter(config.log_level),
            host: process::host_name(),
            destination: config.log_file,
            sink: OnceLock::new(),
        };
        // This fails only where there is a subscriber already, and that one should stay.
        let _ = tracing::subscriber::set_global_default(logger);
    });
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

/// A source file's name, with its folder where the name alone says nothing.
fn short_path(path: &str) -> &str {
    let parts = if path.ends_with("/mod.rs") { 2 } else { 1 };
    let slash = path.rmatch_indices('/').nth(parts - 1);
    slash.map_or(path, |(at, _)| &path[at + 1..])
}

struct Logger {
    filter: LevelFilter,
    host: String,
    destination: String,
    /// Opened by the first message, so that a silent job leaves no empty files.
    sink: OnceLock<Sink>,
}

impl Logger {
    fn line(&self, event: &Event<'_>) -> String {
        let metadata = event.metadata();
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let path = metadata.file().unwrap_or(metadata.target());
        let mut line = format!(
            "[{}.{:06}] [{}:{}:{}] {:>16}:{:<4} UCX  {:<5}",
            time.as_secs(),
            time.subsec_micros(),
            self.host,
            std::process::id(),
            rustix::thread::gettid().as_raw_nonzero(),
            short_path(path),
            metadata.line().unwrap_or(0),
            metadata.level().as_str(),
        );
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        // One message is one line, whatever text it quotes.
        line.replace(char::is_control, " ") + "\n"
    }
}

impl Subscriber for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= self.filter
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.filter)
    }

    fn event(&self, event: &Event<'_>) {
        self.sink
            .get_or_init(|| Sink::open(&self.destination, &self.host))
            .write(&self.line(event));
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

enum Sink {
    Stdout,
    Stderr,
    File(File),
}

impl Sink {
    fn open(destination: &str, host: &str) -> Self {
        if destination.is_empty() || destination.eq_ignore_ascii_case("stderr") {
            return Self::Stderr;
        }
        if destination.eq_ignore_ascii_case("stdout") {
            return Self::Stdout;
        }
        let path = destination
            .replace("%p", &std::process::id().to_string())
            .replace("%h", host);
        // Appending lets the ranks of a job share one file.
        match File::options().create(true).append(true).open(&path) {
            Ok(file) => Self::File(file),
            Err(error) => {
                Self::Stderr.write(&format!(
                    "UCX  WARN  cannot open UCX_LOG_FILE {path:?}: {error}; logging to stderr\n"
                ));
                Self::Stderr
            }
        }
    }

    /// Writes a line in one call, so that those of several processes do not mix.
    fn write(&self, line: &str) {
        // A log that cannot be written has nowhere to say so.
        let _ = match self {
            Self::Stdout => io::stdout().write_all(line.as_bytes()),
            Self::Stderr => io::stderr().write_all(line.as_bytes()),
            Self::File(file) => (&*file).write_all(line.as_bytes()),
        };
    }
}
