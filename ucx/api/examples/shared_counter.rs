//! Writers claim slots of one table with fetch-and-add, and fill them with puts.

use std::thread;

use ucx_api::{Access, Atomic, Context, Result};

const WRITERS: u64 = 3;
const DONE: u64 = 1;

fn main() -> Result {
    let context = Context::builder()
        .set("NET_DEVICES", "lo")
        .wakeup(true)
        .build()?;
    let worker = context.worker()?;
    // The first word counts the slots that are taken.
    let table = context.map(vec![0_u64; 1 + WRITERS as usize], Access::ReadWrite)?;
    let (context, address, key) = (&context, &worker.address(), &table.key());

    thread::scope(|scope| -> Result {
        for id in 1..=WRITERS {
            scope.spawn(move || write(context, address, key, id).expect("a writer succeeds"));
        }
        // Waiting progresses the worker, which serves the writers.
        for _ in 0..WRITERS {
            worker.receive_tag(DONE, [0_u8; 0]).wait()?;
        }
        Ok(())
    })?;

    assert_eq!(table.view().load::<u64>(0)?, WRITERS);
    let mut slots = table.unmap().split_off(1);
    println!("the writers came in the order {slots:?}");
    slots.sort_unstable();
    assert_eq!(slots, [1, 2, 3]);
    Ok(())
}

fn write(context: &Context, address: &[u8], key: &[u8], id: u64) -> Result {
    let endpoint = context.worker()?.connect(address)?;
    let table = endpoint.remote_memory(key)?;
    let slot = table.fetch_update(0, Atomic::Add(1_u64)).wait()?;
    table.put(8 * (1 + slot as usize), [id]).wait()?;
    endpoint.flush().wait()?;
    endpoint.send_tag(DONE, "").wait()?;
    Ok(())
}

#[test]
fn runs() -> Result {
    main()
}
