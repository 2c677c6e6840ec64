//! Active messages.

use ucx_api::{Active, Error, MAX_AM_HEADER, Protocol, Status};

use crate::{LARGE, each_pair, pattern};

#[test]
fn each_protocol_delivers_and_can_be_answered() {
    each_pair(|pair| {
        let (calls, answers) = (
            pair.receiver.inbox(1).unwrap(),
            pair.sender.inbox(2).unwrap(),
        );
        for (protocol, len, is_here) in [
            (Protocol::Automatic, 0, true),
            (Protocol::Automatic, LARGE, false),
            (Protocol::Eager, LARGE, true),
            (Protocol::Rendezvous, 5, false),
        ] {
            let active = Active {
                id: 1,
                header: b"head",
                wants_reply: true,
                protocol,
            };
            let send = pair.endpoint.send_active(active, pattern(len));
            let call = pair.until(|| calls.try_take());
            assert_eq!((call.header(), call.data_len()), (&b"head"[..], len));
            assert_eq!(call.data().is_some(), is_here);

            let back = call.reply_endpoint().unwrap();
            let data = pair.finish(call.into_data()).unwrap();
            pair.finish(send).unwrap();
            let _answering = back.send_active(2, data);
            let answer = pair.until(|| answers.try_take());
            assert!(answer.reply_endpoint().is_none());
            let received = pair.finish(answer.receive(vec![0; len + 1])).unwrap();
            assert!(received.bytes() == pattern(len));
        }
    });
}

#[test]
fn too_little_room_is_the_same_error_in_each_protocol() {
    each_pair(|pair| {
        let inbox = pair.receiver.inbox(1).unwrap();
        for len in [10, LARGE] {
            let send = pair.endpoint.send_active(1, pattern(len));
            let receive = pair.until(|| inbox.try_take()).receive(([0_u8], [0_u8; 2]));
            let failed = pair.finish(receive).unwrap_err();
            assert_eq!(
                (failed.error, failed.buffer),
                (Error::Truncated { len }, ([1], [2, 3]))
            );
            pair.finish(send).unwrap();
        }
    });
}

#[test]
fn what_is_dropped_lets_its_sender_go_on() {
    each_pair(|pair| {
        let inbox = pair.receiver.inbox(1).unwrap();
        assert_eq!(
            pair.receiver.inbox(1).unwrap_err(),
            Status::AlreadyExists.into()
        );
        let [taken, queued] = [(); 2].map(|()| pair.endpoint.send_active(1, pattern(LARGE)));
        pair.finish(pair.endpoint.send_tag(1, "both have arrived"))
            .unwrap();
        pair.until(|| pair.receiver.probe(1));
        drop(inbox.take());
        pair.finish(taken).unwrap();
        assert!(!queued.is_complete());
        drop(inbox);
        pair.finish(queued).unwrap();
        assert!(pair.receiver.inbox(1).unwrap().try_take().is_none());
    });
}

#[test]
fn a_header_over_the_limit_is_refused() {
    each_pair(|pair| {
        let active = Active {
            header: &[0; MAX_AM_HEADER + 1],
            ..Active::default()
        };
        let failed = pair
            .endpoint
            .send_active(active, "data")
            .wait()
            .unwrap_err();
        assert_eq!(
            (failed.error, failed.buffer),
            (Status::InvalidParam.into(), "data")
        );
    });
}
