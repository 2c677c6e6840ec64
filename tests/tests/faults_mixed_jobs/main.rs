//! Jobs in which one process runs on upstream's UCX. Ours must end promptly, and say why.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};
use ucx_tests::{CProgram, Library, Namespace, Run, Running, skip};

const REMEDY: &str = "load ucx-rs in every process of the job";
/// Each job has a network namespace to itself.
const PORT: &str = "13337";

/// A library, and `peer.c` as built for it.
struct Side(Library, PathBuf);

impl Side {
    fn build(name: &str, library: Library) -> Self {
        let program = CProgram::new(&format!("mixed-{name}"));
        let peer = program.source("tests/tests/faults_mixed_jobs/peer.c");
        let executable = peer.build(&library);
        Self(library, executable)
    }

    fn command(&self, namespace: &Namespace, part: &str, argument: &str) -> Command {
        namespace.enter(self.0.command(&self.1).args([part, argument]))
    }
}

static OURS: LazyLock<Side> = LazyLock::new(|| Side::build("ours", Library::ours()));

fn listening(mut command: Command) -> Running {
    let server = command.start();
    server.await_printed("listening");
    server
}

fn signal(process: &Running, signal: Signal) {
    kill_process(Pid::from_raw(process.id() as i32).unwrap(), signal).unwrap();
}

fn address_and_rkey(upstream: &Side, namespace: &Namespace) {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("published");
    let file = file.to_str().unwrap();
    // Over TCP alone, upstream's rkey is all but empty.
    for transports in ["all", "tcp"] {
        let mut publish = upstream.command(namespace, "publish", file);
        let published = publish.env("UCX_TLS", transports).run().success();
        published.assert_printed("ended with: Success");
        for part in ["address", "rkey"] {
            let finished = OURS.command(namespace, part, file).run().success();
            assert!(!finished.stdout.contains("Success"), "{finished}");
            finished.assert_logged("was not made by ucx-rs");
            finished.assert_logged(REMEDY);
        }
    }
}

fn our_client(upstream: &Side, namespace: &Namespace) {
    let server = listening(upstream.command(namespace, "listen", PORT));
    signal(&server, Signal::USR1);
    let client = OURS.command(namespace, "connect", PORT).run().success();
    client.assert_printed("ended with: Destination is unreachable");
    client.assert_logged(REMEDY);
    // The server has come to no harm.
    let client = upstream.command(namespace, "connect", PORT).run().success();
    client.assert_printed("ended with: Success");
}

fn our_listener(upstream: &Side, namespace: &Namespace) {
    let server = listening(OURS.command(namespace, "listen", PORT));
    signal(&server, Signal::USR1);
    let client = upstream.command(namespace, "connect", PORT).run().success();
    assert!(!client.stdout.contains("ended with: Success"), "{client}");
    server.await_logged(REMEDY);
    let client = OURS.command(namespace, "connect", PORT).run().success();
    client.assert_printed("ended with: Success");
}

fn with(upstream: &Result<Side, String>, job: fn(&Side, &Namespace)) {
    match (upstream, &Namespace::new()) {
        (Ok(upstream), Ok(namespace)) => job(upstream, namespace),
        (Err(reason), _) | (_, Err(reason)) => skip(reason),
    }
}

macro_rules! upstreams {
    ($($name:ident: $library:expr,)*) => {$(
        mod $name {
            use super::*;

            static UPSTREAM: LazyLock<Result<Side, String>> =
                LazyLock::new(|| $library.map(|it| Side::build(stringify!($name), it)));

            #[test]
            fn its_address_and_rkey_are_refused() {
                with(&UPSTREAM, address_and_rkey);
            }

            #[test]
            fn our_client_gives_up_on_its_listener() {
                with(&UPSTREAM, our_client);
            }

            #[test]
            fn our_listener_turns_its_client_away() {
                with(&UPSTREAM, our_listener);
            }
        }
    )*};
}

upstreams! {
    current_upstream: Library::upstream(),
    distributions_upstream: Library::of_distribution(),
}

/// Whether the server's async thread reads for it, or nothing does.
#[test]
fn a_slow_server_of_ours_is_waited_for() {
    let namespace = match Namespace::new() {
        Ok(namespace) => namespace,
        Err(reason) => return skip(&reason),
    };
    let jobs = [("13337", "y"), ("13338", "n")].map(|(port, has_async_thread)| {
        let mut server = OURS.command(&namespace, "listen", port);
        server.env("UCX_ASYNC_PROGRESS", has_async_thread);
        let server = listening(server);
        (server, OURS.command(&namespace, "connect", port).start())
    });
    for (server, client) in jobs {
        client.await_logged("still waiting for the server");
        signal(&server, Signal::USR1);
        let client = client.finish().success();
        client.assert_printed("ended with: Success");
        signal(&server, Signal::TERM);
        let server = server.finish();
        assert_eq!(server.stdout.matches("a request has come").count(), 1);
        assert!(!server.stderr.contains("dropped a client"), "{server}");
    }
}
