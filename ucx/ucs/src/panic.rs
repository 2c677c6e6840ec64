//! A panic is a bug of ours, and ends the process: a half-changed worker could lose or corrupt data.

use std::io::{self, Write};

/// Makes every panic say that it is our bug, after Rust's own report of where and what, and abort.
///
/// This is for our libraries, modules and tools, each of which has its own copy of the standard
/// library. Code that shares one with the application uses [`abort_on_unwind`].
pub fn install_hook() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        abort();
    }));
}

/// Runs `work`, which must not call the application. If it panics, the process aborts once the
/// application's hook has reported that.
#[inline(always)]
pub fn abort_on_unwind<T>(work: impl FnOnce() -> T) -> T {
    struct AbortOnDrop;

    impl Drop for AbortOnDrop {
        fn drop(&mut self) {
            abort();
        }
    }

    let unwinding = AbortOnDrop;
    let value = work();
    std::mem::forget(unwinding);
    value
}

#[cold]
fn abort() -> ! {
    // Not through the log, whose lock this thread may hold.
    let line = format!(
        "[{}:{}] UCX  FATAL the panic above is a bug in ucx-rs {}, which aborts rather than risk \
         your data. Please report it with these lines and the output of `ucx_info -v`; \
         RUST_BACKTRACE=1 adds the stack.\n",
        crate::process::host_name(),
        std::process::id(),
        env!("CARGO_PKG_VERSION"),
    );
    let _ = io::stderr().write_all(line.as_bytes());
    std::process::abort()
}
