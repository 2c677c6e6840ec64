//! The stored samples, and the fuzz targets on seeded changes of them.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};
use ucx_fuzz::{Client, TARGETS, sample};
use ucx_ucp::{Address, RkeyDesc};
use ucx_uct::iface::UctRkey;

/// Replaces up to `len` bytes at a place.
type Edit = (Index, usize, Vec<u8>);

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let overwrite = |bytes: Vec<u8>| (bytes.len(), bytes);
    let extreme = select(&[0, 1, 1 << 31, 1 << 40, 1 << 63, u64::MAX][..]);
    let change = prop_oneof![
        any::<u8>().prop_map(|byte| (1, vec![byte])),
        extreme.prop_map(move |number| overwrite(number.to_le_bytes().into())),
        (0..9_usize, prop::collection::vec(b' '..=b'~', 0..5)),
    ];
    let edit = (any::<Index>(), change).prop_map(|(at, (len, bytes))| (at, len, bytes));
    prop::collection::vec(edit, 1..4)
}

fn withstands_changes(name: &str, cases: u32) {
    let target = TARGETS.iter().find(|target| target.name == name).unwrap();
    let seeds = (target.seeds)();
    seeds.iter().for_each(|seed| (target.check)(seed));
    let mut runner = TestRunner::new(ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    });
    let outcome = runner.run(&(select(seeds), edits()), |(mut input, edits)| {
        for (at, len, bytes) in edits {
            let start = at.index(input.len() + 1);
            input.splice(start..input.len().min(start + len), bytes);
        }
        (target.check)(&input);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn changed_addresses() {
    withstands_changes("address", 2000);
}

#[test]
fn changed_keys() {
    withstands_changes("key", 2000);
}

#[test]
fn changed_messages() {
    withstands_changes("wire", 200);
    withstands_changes("uct", 100);
}

#[test]
fn changed_configurations() {
    withstands_changes("configuration", 300);
}

#[test]
fn the_stored_address_opens() {
    let address = Address::unpack(&sample("address-1")).unwrap();
    assert_eq!(address.worker().0, 0x0123_4567_89ab_cdef);
    let offers = "shared memory, tcp 192.0.2.1:4000, tcp [2001:db8::1]:4001";
    assert_eq!(address.offers(), offers);
    let stored = sample("rdma-address-1");
    let address = Address::unpack(&stored).unwrap();
    assert_eq!((address.offers(), address.pack()), ("RDMA".into(), stored));
}

#[test]
fn the_stored_keys_open() {
    for stored in ["key-4", "hca-key-4", "gpu-key-4", "uct-key-4"].map(sample) {
        let key = RkeyDesc::unpack(stored[..].into()).unwrap();
        assert_eq!((key.start, key.len), (0x7f00_0000_1000, 256));
        assert_eq!(key.pack(), stored, "a section was skipped");
    }
    // SAFETY: a key of this reach touches no memory here.
    #[allow(unsafe_code)]
    unsafe { UctRkey::unpack(ucx_fuzz::uct::tcp(), sample("uct-key-4")[..].into()) }.unwrap();
}

#[test]
fn the_stored_messages_arrive_and_get_the_stored_answers() {
    assert_eq!(ucx_uct::WIRE_VERSION, 3, "store samples of the new version");
    let mut client = Client::with_worker(true);
    client.introduce(true);
    let receives = [1, 2, 3].map(|tag| client.host.worker.receive_tag(tag, [0_u8; 8]));
    let inbox = client.host.worker.inbox(5).unwrap();
    let endpoint = client.host.endpoint.clone().unwrap();
    let stream = endpoint.receive_stream_exact([0_u8; 6]);

    client.say(&sample("messages-3"));
    let answers = sample("answers-3");
    client.wait(|client| client.heard.len() >= answers.len() && endpoint.failure().is_some());
    assert_eq!(client.heard, answers);
    for (receive, text) in receives.into_iter().zip(["short", "in parts", "sync"]) {
        assert_eq!(receive.wait().unwrap().bytes(), text.as_bytes());
    }
    let active = inbox.try_take().unwrap();
    assert_eq!(
        (active.header(), active.data()),
        (&b"hd"[..], Some(&b"data"[..]))
    );
    assert_eq!(&stream.wait().unwrap(), b"stream");
    assert!(client.host.worker.probe(4).is_none());
}

#[test]
fn the_stored_messages_of_uct_get_the_stored_answers() {
    let mut client = Client::with_interface();
    client.say(&sample("uct-messages-3"));
    let answers = sample("uct-answers-3");
    client.wait(|client| client.heard.len() >= answers.len());
    assert_eq!((client.heard, client.host.arrived), (answers, vec![5]));
}
