//! Stopping in good order on Ctrl-C.
//!
//! The signal only sets a flag. The next command refuses to start, and the error unwinds through
//! everything that has a temporary file to remove.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on, `SIGINT` and `SIGTERM` do not end this process at once.
pub fn defer() -> Result<()> {
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, INTERRUPTED.clone())?;
    }
    Ok(())
}

/// Fails if such a signal has come.
pub fn check() -> Result<()> {
    ensure!(
        !INTERRUPTED.load(Ordering::Relaxed),
        "interrupted; no file is half written, and the same command carries on from here"
    );
    Ok(())
}
