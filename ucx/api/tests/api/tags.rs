//! Contexts, endpoints and tagged messages.

use std::sync::Arc;
use std::time::Duration;

use ucx_api::{AddressError, Context, Envelope, Error, Iov, Status, TagFilter};

use crate::{LARGE, context, each_pair, pattern};

#[test]
fn every_size_arrives_and_its_buffers_come_back() {
    each_pair(|pair| {
        for len in [0, 8, 20_000, LARGE] {
            let (data, room) = (pattern(len), vec![0_u8; len + 1]);
            let places = (data.as_ptr(), room.as_ptr());
            let receive = pair.receiver.receive_tag(5, room);
            let data = pair.finish(pair.endpoint.send_tag(5, data)).unwrap();
            let received = pair.finish(receive).unwrap();
            assert!(received.bytes() == data && received.buffer[len] == 0);
            assert_eq!((data.as_ptr(), received.buffer.as_ptr()), places);
        }
    });
}

#[test]
fn pieces_and_numbers_make_one_message() {
    each_pair(|pair| {
        let shared: Arc<[u32]> = (0..100_000).collect();
        let send = pair
            .endpoint
            .send_tag(9, ([7_u32], Iov(vec![shared.clone(), shared])));
        let room = (
            vec![0_u32; 100_001],
            vec![0_u32; 100_000].into_boxed_slice(),
        );
        let filter = TagFilter { tag: 1, mask: 1 };
        let received = pair
            .finish(pair.receiver.receive_tag(filter, room))
            .unwrap();
        assert_eq!((received.tag, received.len), (9, 800_004));
        let (first, second) = received.buffer;
        assert!(first[0] == 7 && first[1..] == *second && second.iter().copied().eq(0..100_000));
        pair.finish(send).unwrap();
    });
}

#[test]
fn a_truncated_receive_gives_back_the_start() {
    each_pair(|pair| {
        for len in [100, LARGE] {
            let send = pair.endpoint.send_tag(1, pattern(len));
            let failed = pair
                .finish(pair.receiver.receive_tag(1, [0_u8; 3]))
                .unwrap_err();
            assert_eq!(
                (failed.error, failed.buffer),
                (Error::Truncated { len }, [1, 2, 3])
            );
            pair.finish(send).unwrap();
        }
    });
}

#[test]
fn a_probed_message_is_received_or_discarded() {
    each_pair(|pair| {
        let kept = pair.endpoint.send_tag_sync(1, "kept");
        let discarded = pair.endpoint.send_tag(2, pattern(LARGE));
        let envelope = pair.until(|| pair.receiver.probe(2));
        assert_eq!(envelope, Envelope { tag: 2, len: LARGE });
        assert!(!kept.is_complete());

        let message = pair.receiver.take_message(TagFilter::ANY);
        assert_eq!(pair.receiver.probe(1), None);
        let room = vec![0_u8; message.envelope().len];
        assert_eq!(pair.finish(message.receive(room)).unwrap().bytes(), b"kept");
        drop(pair.receiver.try_take_message(2).unwrap());
        pair.finish(kept).unwrap();
        pair.finish(discarded).unwrap();
    });
}

#[test]
fn a_receive_can_time_out_and_be_cancelled() {
    let receive = context("self").worker().unwrap().receive_tag(1, [4_u8]);
    assert!(!receive.completes_within(Duration::from_millis(20)));
    receive.cancel();
    let failed = receive.wait().unwrap_err();
    assert_eq!(
        (failed.error, failed.buffer),
        (Status::Canceled.into(), [4])
    );
}

#[test]
fn an_abort_gives_back_what_was_outstanding() {
    each_pair(|pair| {
        let send = pair.endpoint.send_tag(1, pattern(LARGE));
        pair.until(|| pair.receiver.probe(1));
        pair.endpoint.clone().abort();
        let failed = send.wait().unwrap_err();
        assert!(failed.error == Status::Canceled.into() && failed.buffer == pattern(LARGE));
        let late = pair.endpoint.send_tag(1, "late").wait().unwrap_err();
        assert_eq!(late.error, Status::NotConnected.into());
    });
}

#[test]
fn a_peer_that_goes_away_fails_its_endpoint() {
    each_pair(|pair| {
        let send = pair.endpoint.send_tag(1, pattern(LARGE));
        pair.until(|| pair.receiver.probe(1));
        assert_eq!(pair.endpoint.failure(), None);
        drop(pair.receiver);
        let failed = send.wait().unwrap_err();
        assert_eq!(pair.endpoint.failure(), Some(failed.error));
    });
}

#[test]
fn bad_input_has_its_own_error() {
    let error = Context::builder()
        .set("TCP_NODELAY", "yse")
        .build()
        .unwrap_err();
    assert!(matches!(error, Error::Config(_)) && error.to_string().contains("\"yes\"?"));

    let worker = Context::builder()
        .set("TLS", "self")
        .build()
        .unwrap()
        .worker()
        .unwrap();
    let address = worker.address();
    let refusal = |bytes| worker.connect(bytes).unwrap_err();
    assert_eq!(
        refusal(&address[..address.len() - 1]),
        AddressError::Damaged.into()
    );
    assert_eq!(refusal(&[7; 64]), AddressError::Foreign.into());
    let endpoint = worker.connect(&address).unwrap();
    assert_eq!(
        endpoint.remote_memory(b"key").unwrap_err(),
        Status::InvalidParam.into()
    );
    assert_eq!(worker.sleep(None), Err(Error::NoWakeup));
    assert_eq!(worker.arm(), Err(Error::NoWakeup));
}
