//! The core's side of the services that modules borrow.

use tracing::level_filters::LevelFilter;
use ucx_module::{Head, Level, Module, Services, Text, Writer};

static SERVICES: Services = Services {
    head: Head::of::<Services>(),
    is_logged,
    log,
};

/// Starts a module, or says why it cannot work here.
pub(super) fn start(module: &Module) -> Result<(), String> {
    let mut why_not = String::new();
    match (module.start)(&SERVICES, Writer::to(&mut why_not)) {
        0 => Ok(()),
        _ if why_not.is_empty() => Err("it failed to start".to_owned()),
        _ => Err(why_not),
    }
}

extern "C" fn is_logged(level: Level) -> bool {
    let filter = match level {
        0 => LevelFilter::ERROR,
        1 => LevelFilter::WARN,
        2 => LevelFilter::INFO,
        3 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    };
    filter <= LevelFilter::current()
}

extern "C" fn log(level: Level, message: Text<'_>) {
    let message = message.read();
    match level {
        0 => tracing::error!("{message}"),
        1 => tracing::warn!("{message}"),
        2 => tracing::info!("{message}"),
        3 => tracing::debug!("{message}"),
        _ => tracing::trace!("{message}"),
    }
}
