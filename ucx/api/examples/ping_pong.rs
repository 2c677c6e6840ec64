//! Two workers pass a vector back and forth, and reuse it each time that it comes back.
//!
//! Threads stand in for processes here. Between processes, only the addresses travel differently.

use std::sync::mpsc::channel;
use std::thread;

use ucx_api::{Context, Result};

const TAG: u64 = 1;
const ROUNDS: u32 = 100;

fn main() -> Result {
    let context = Context::builder()
        .set("NET_DEVICES", "lo")
        .wakeup(true)
        .build()?;
    let worker = context.worker()?;
    let (address, (publish, published)) = (worker.address(), channel());

    let peer = thread::spawn(move || -> Result {
        let worker = context.worker()?;
        publish
            .send(worker.address())
            .expect("the other side waits");
        let endpoint = worker.connect(&address)?;
        let mut numbers = vec![0.0_f64; 1000];
        for _ in 0..ROUNDS {
            numbers = worker.receive_tag(TAG, numbers).wait()?.buffer;
            numbers.iter_mut().for_each(|number| *number += 0.5);
            numbers = endpoint.send_tag(TAG, numbers).wait()?;
        }
        Ok(endpoint.close().wait()?)
    });

    let endpoint = worker.connect(&published.recv().expect("the peer starts"))?;
    let mut numbers = vec![0.0_f64; 1000];
    for _ in 0..ROUNDS {
        numbers = endpoint.send_tag(TAG, numbers).wait()?;
        numbers = worker.receive_tag(TAG, numbers).wait()?.buffer;
    }
    assert_eq!(numbers, [f64::from(ROUNDS) / 2.0; 1000]);
    println!("{ROUNDS} round trips over {:?}", endpoint.transports()?);
    peer.join().expect("the peer does not panic")
}

#[test]
fn runs() -> Result {
    main()
}
