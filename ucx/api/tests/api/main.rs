//! The API as a program uses it, over each transport. All traffic stays on the loopback interface.
#![forbid(unsafe_code)]

mod active;
mod lifetimes;
mod memory;
mod streams;
mod tags;
mod threads;

use std::time::{Duration, Instant};

use ucx_api::{Context, Endpoint, Failed, Request, ThreadMode, Worker};

/// Only a hang takes this long.
const HANG: Duration = Duration::from_secs(120);

/// Enough for a rendezvous on every transport.
const LARGE: usize = 1 << 20;

fn context(transports: &str) -> Context {
    let builder = Context::builder()
        .set("TLS", transports)
        .set("NET_DEVICES", "lo");
    builder.wakeup(true).build().unwrap()
}

/// Never zero, and with a prime period, so that missing or shifted parts show.
fn pattern(len: usize) -> Vec<u8> {
    (1..=251).cycle().take(len).collect()
}

/// Two workers that one thread drives, and an endpoint from the first to the second.
struct Pair<M: ThreadMode = ucx_api::Single> {
    context: Context,
    sender: Worker<M>,
    receiver: Worker<M>,
    endpoint: Endpoint<M>,
}

/// A pair over each transport that joins two workers.
fn pairs<M: ThreadMode>() -> impl Iterator<Item = Pair<M>> {
    [("sm", "posix"), ("tcp", "tcp")]
        .into_iter()
        .map(|(setting, transport)| {
            let context = context(setting);
            let [sender, receiver] = [(); 2].map(|()| Worker::new(&context).unwrap());
            let endpoint = sender.connect(&receiver.address()).unwrap();
            assert_eq!(endpoint.transports().unwrap()[0].0, transport);
            Pair {
                context,
                sender,
                receiver,
                endpoint,
            }
        })
}

fn each_pair(test: impl Fn(Pair)) {
    pairs().for_each(test);
}

impl<M: ThreadMode> Pair<M> {
    fn until<T>(&self, mut look: impl FnMut() -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            if let Some(found) = look() {
                return found;
            }
            assert!(start.elapsed() < HANG, "it hangs");
            self.sender.progress();
            self.receiver.progress();
        }
    }

    fn finish<T, B: Send>(&self, request: Request<T, B, M>) -> Result<T, Failed<B>> {
        self.until(|| request.is_complete().then_some(()));
        request.wait()
    }
}
