//! A server at a socket address, which hands each client to a thread with a worker of its own.

use std::net::{Ipv4Addr, SocketAddr};
use std::thread;

use ucx_api::{ConnectionRequest, Context, Error, Result, Status, Worker};

const CLIENTS: u64 = 3;

fn main() -> Result {
    let context = &Context::builder()
        .set("NET_DEVICES", "lo")
        .wakeup(true)
        .build()?;
    let listener = context.worker()?.listen((Ipv4Addr::LOCALHOST, 0).into())?;
    let address = listener.address();
    thread::scope(|scope| {
        for id in 0..CLIENTS {
            scope.spawn(move || call(context, address, id).expect("a client succeeds"));
            let request = listener.take();
            scope.spawn(move || echo(context, request).expect("the server succeeds"));
        }
    });
    Ok(())
}

fn echo(context: &Context, request: ConnectionRequest) -> Result {
    println!(
        "client {:?} calls from {}",
        request.client_id(),
        request.address()
    );
    let client = context.worker()?.accept(request)?;
    let mut room = vec![0_u8; 4096];
    loop {
        let received = match client.receive_stream(room).wait().map_err(Error::from) {
            Err(Error::Status(Status::ConnectionReset)) => return Ok(()),
            other => other?,
        };
        client.send_stream(received.bytes().to_vec()).wait()?;
        room = received.buffer;
    }
}

fn call(context: &Context, address: SocketAddr, id: u64) -> Result {
    let worker: Worker = Worker::with_client_id(context, id)?;
    let server = worker.dial(address)?;
    let text = server
        .send_stream(format!("hello from {id}. ").repeat(1000))
        .wait()?;
    let echo = server.receive_stream_exact(vec![0_u8; text.len()]).wait()?;
    assert_eq!(echo, text.as_bytes());
    Ok(server.close().wait()?)
}

#[test]
fn runs() -> Result {
    main()
}
