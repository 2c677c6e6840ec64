//! The ring under every interleaving that `loom` can find.
//!
//! x86 and its emulators order memory more strongly than the other CPUs do, so only the model
//! shows that the orderings in `ring.rs` are enough. Its verdict is the same on every CPU.

use loom::sync::Arc;
use loom::sync::atomic::AtomicU64;

use super::*;

/// Four lines, each reduced to its first word and one word of payload. `loom` fails the test if
/// two accesses to a payload are not ordered.
#[derive(Default)]
struct Modelled {
    first_words: [AtomicU64; 4],
    payloads: [loom::cell::Cell<u8>; 4],
    consumed: AtomicU64,
}

impl RingMemory for Modelled {
    const CAPACITY: usize = 4 * LINE;
    const WINDOW: usize = LINE;

    fn load_header(&self, offset: usize, order: Ordering) -> u64 {
        self.first_words[offset / LINE].load(order)
    }

    fn store_header(&self, offset: usize, word: u64, order: Ordering) {
        self.first_words[offset / LINE].store(word, order);
    }

    fn load_consumed(&self, order: Ordering) -> u64 {
        self.consumed.load(order)
    }

    fn store_consumed(&self, position: u64, order: Ordering) {
        self.consumed.store(position, order);
    }
}

#[test]
fn every_interleaving_orders_each_payload_between_its_writes() {
    /// The first record covers two lines with a payload that looks like a header, and the last two follow a wrap.
    const LENGTHS: [usize; 4] = [LINE, 8, 8, 8];
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let memory = Arc::new(Modelled::default());
        let shared = Arc::clone(&memory);
        let sender = loom::thread::spawn(move || {
            let mut producer = Producer::default();
            for (serial, len) in (1..).zip(LENGTHS) {
                let offset = wait_for(|| producer.reserve(&*shared, len));
                shared.payloads[offset / LINE].set(serial);
                if len == LINE {
                    shared.store_header(offset + len, PRESENT, Relaxed);
                }
                producer.commit(&*shared, serial, len, len);
            }
        });
        let mut consumer = Consumer::default();
        for (serial, len) in (1..).zip(LENGTHS) {
            let record = wait_for(|| {
                consumer
                    .next_short(&*memory, 0x1f)
                    .or_else(|| consumer.next(&*memory).unwrap())
            });
            assert_eq!((record.kind, record.len), (serial, len));
            assert_eq!(memory.payloads[record.offset / LINE].get(), serial);
            consumer.release(&*memory);
        }
        sender.join().unwrap();
    });
}

fn wait_for<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(value) => return value,
            None => loom::thread::yield_now(),
        }
    }
}
