//! Remote calls by active messages. Four threads share one worker, and everyone sleeps when idle.

use std::thread;

use ucx_api::{Active, Context, Endpoint, Multi, Result, Worker};

const SUM: u16 = 1;
const CALLERS: u64 = 4;

fn main() -> Result {
    let context = Context::builder()
        .set("NET_DEVICES", "lo")
        .wakeup(true)
        .build()?;
    let (server, client) = (context.shared_worker()?, context.shared_worker()?);
    let endpoint = &client.connect(&server.address())?;
    thread::scope(|scope| {
        let callers: Vec<_> = (0..CALLERS)
            .map(|id| scope.spawn(move || call(endpoint, id)))
            .collect();
        serve(&server)?;
        callers
            .into_iter()
            .try_for_each(|caller| caller.join().expect("no caller panics"))
    })
}

fn serve(worker: &Worker<Multi>) -> Result {
    let inbox = worker.inbox(SUM)?;
    for _ in 0..CALLERS {
        let call = inbox.take();
        let id = u64::from_le_bytes(call.header().try_into().expect("the header is an id"));
        let caller = call.reply_endpoint().expect("callers ask for a reply");
        // Large data waits at the caller until there is room for it here.
        let room = vec![0_u64; call.data_len() / 8];
        let sum: u64 = call.receive(room).wait()?.buffer.iter().sum();
        caller.send_tag(id, [sum]).wait()?;
    }
    Ok(())
}

fn call(server: &Endpoint<Multi>, id: u64) -> Result {
    let last = 100 << (4 * id);
    let answer = server.worker().receive_tag(id, [0_u64]);
    let active = Active {
        id: SUM,
        header: &id.to_le_bytes(),
        wants_reply: true,
        ..Active::default()
    };
    server
        .send_active(active, (1..=last).collect::<Vec<u64>>())
        .wait()?;
    let [sum] = answer.wait()?.buffer;
    assert_eq!(sum, last * (last + 1) / 2);
    println!("1 + ... + {last} = {sum}");
    Ok(())
}

#[test]
fn runs() -> Result {
    main()
}
