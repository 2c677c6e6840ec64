//! Where a client runs: a private network, with the library under test.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::TempDir;
use ucx_tests::{Library, Namespace, Traffic, prefix, skip};

/// Several clients pass over loopback when they look for an address.
pub const ADDRESS: &str = "10.0.0.1";

/// Clients spin while they wait, so two at once would be slower than one after another.
static TURN: Mutex<()> = Mutex::new(());

pub struct Host {
    pub library: Library,
    transport: &'static str,
    namespace: Namespace,
    _far_end: Namespace,
    directory: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Host {
    /// One whose clients use `transport`, which is `posix` or `tcp`. `None` is a skip.
    pub fn new(transport: &'static str) -> Option<Self> {
        let prepare = || {
            let namespace = Namespace::new()?;
            let far_end = namespace.neighbour()?;
            namespace.link(&far_end, "eth0")?;
            for change in [
                &format!("address add {ADDRESS}/24 dev eth0"),
                "route add default dev eth0",
            ] {
                namespace.ip(change).success();
            }
            Ok(Self {
                library: Library::under_test(),
                transport,
                namespace,
                _far_end: far_end,
                directory: tempfile::tempdir().unwrap(),
                _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner),
            })
        };
        prepare().inspect_err(|reason: &String| skip(reason)).ok()
    }

    /// The temporary directory in which its commands run.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// `program`, switched to the library as the manual says.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.namespace.command("env");
        if self.library.is_ours() {
            command.arg(prefix().join("bin/ucx-rs-run"));
            command.env("UCX_LOG_LEVEL", "info");
            command.env_remove("LD_LIBRARY_PATH");
        } else {
            command.env("LD_LIBRARY_PATH", self.library.lib());
        }
        if self.transport == "tcp" {
            command.env("UCX_TLS", "tcp");
        }
        command
            .arg(program)
            .current_dir(self.directory())
            .env("TMPDIR", self.directory());
        command
    }

    /// Asserts that, by `log`, ucx-rs and not the client's own UCX moved at least `payload` bytes.
    #[track_caller]
    pub fn assert_carried(&self, payload: u64, log: &str) {
        if self.library.is_ours() {
            Traffic::assert_carried(self.transport, payload, log);
        }
    }
}

/// Defines a test for each transport, from a function that takes a [`Host`].
macro_rules! over_each_transport {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            fn posix() {
                $crate::host::Host::new("posix").inspect(super::$test);
            }

            #[test]
            fn tcp() {
                $crate::host::Host::new("tcp").inspect(super::$test);
            }
        }
    )*};
}
pub(crate) use over_each_transport;
