//! The module's side: its start, and the relay of its log to the core's.

use std::fmt::{self, Write as _};

use tracing::field::Field;
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Subscriber, span};
use ucx_ucs::status::status;
use ucx_ucs::{Error, Result};

use crate::{Level, Services, Status, Writer};

/// The body of a module's `start`, for [`export`](crate::export).
pub fn start(
    services: &'static Services,
    mut why_not: Writer<'_>,
    own_part: impl FnOnce() -> Result<(), String>,
) -> Status {
    if !services.head.fits::<Services>() {
        why_not.write("it is newer than the library");
        return Error::Unsupported.code();
    }
    // A module has its own copy of `tracing` and of the standard library, so neither call
    // touches the application's.
    let _ = tracing::subscriber::set_global_default(Relay(services));
    ucx_ucs::panic::install_hook();
    status(|| {
        own_part().map_err(|reason| {
            why_not.write(&reason);
            Error::NoDevice
        })
    })
}

struct Relay(&'static Services);

fn level_of(metadata: &Metadata<'_>) -> Level {
    match *metadata.level() {
        tracing::Level::ERROR => 0,
        tracing::Level::WARN => 1,
        tracing::Level::INFO => 2,
        tracing::Level::DEBUG => 3,
        tracing::Level::TRACE => 4,
    }
}

impl Subscriber for Relay {
    // The application can change the core's level at any time.
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && (self.0.is_logged)(level_of(metadata))
    }

    fn event(&self, event: &Event<'_>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        (self.0.log)(level_of(event.metadata()), message.as_str().into());
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
